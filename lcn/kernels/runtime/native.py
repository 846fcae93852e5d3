"""What the threads need below Numba's level: raw words, atomics, calls, the processor's mode."""

import os
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from lcn.kernels.simd.vectors import I32, call

# The most 64-bit words that a step's arguments may take.
MAX_WORDS = 64

_WORDS = types.CPointer(types.int64)
_X86 = binding.get_process_triple().startswith("x86_64")


@intrinsic
def words_at(typing: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(_WORDS))

    return _WORDS(types.int64), lower


@intrinsic
def stack_words(typing: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, ir.IntType(64), size=MAX_WORDS)

    return _WORDS(), lower


def _atomic(operation: str) -> Any:
    def change(typing: Any, words: Any, index: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            word = builder.gep(arguments[0], [arguments[1]])
            return builder.atomic_rmw(operation, word, arguments[2], "seq_cst")

        return types.int64(_WORDS, types.int64, types.int64), lower

    return intrinsic(change)


# Each returns the word's earlier value.
atomic_add, atomic_swap = _atomic("add"), _atomic("xchg")


@intrinsic
def atomic_read(typing: Any, words: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(builder.gep(arguments[0], [arguments[1]]), "seq_cst", 8)

    return types.int64(_WORDS, types.int64), lower


@intrinsic
def yield_core(typing: Any) -> Any:
    """Let any other thread run, so that waiting never holds up another library's pool."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if os.name == "posix":
            call(builder, "sched_yield", I32)
        return context.get_dummy_value()

    return types.none(), lower


@intrinsic(prefer_literal=True)
def call_step(typing: Any, address: Any, words: Any, count: Any) -> Any:
    """Call a compiled function whose arguments are words, and return whether it raised.

    Numba passes tuples and views member by member. In every C calling convention the caller
    removes the arguments, so words beyond the callee's last do no harm.
    """
    kinds = [types.int64] * count.literal_value

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.call_conv.get_function_type(types.none, kinds)
        callee = builder.inttoptr(arguments[0], kind.as_pointer())
        result, error = (cgutils.alloca_once(builder, a.pointee) for a in kind.args[:2])
        values = [builder.load(builder.gep(arguments[1], [I32(i)])) for i in range(len(kinds))]
        status = builder.call(callee, [result, error, *values])
        return context.call_conv._get_return_status(builder, status, builder.load(error)).is_error

    return types.boolean(types.int64, _WORDS, count), lower


@intrinsic
def swap_float_mode(typing: Any, keep: Any, add: Any) -> Any:
    """On x86, set MXCSR to ``old & keep | add``, and return ``old``."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, I32(0))
        address = builder.bitcast(slot, cgutils.voidptr_t)
        if _X86:
            call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), address)
        old = builder.load(slot)
        if _X86:
            builder.store(builder.or_(builder.and_(old, arguments[0]), arguments[1]), slot)
            call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), address)
        return old

    return types.int32(types.int32, types.int32), lower
