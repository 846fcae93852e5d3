"""Lets a kernel treat denormal numbers as zero.

An x86 processor takes a hundred times as long over them, and the tails of a wide window make many
out of sparse input. Other processors are left as they are.
"""

from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from lcn.kernels.blocks import I32, call

_X86 = binding.get_process_triple().startswith("x86_64")
_AS_ZERO = 0x8040  # MXCSR's bits for denormal results and for denormal operands.


def _set_mode(builder: Any, mode: Any) -> None:
    if _X86:
        slot = cgutils.alloca_once_value(builder, mode)
        call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)


@intrinsic
def flush_denormals(typing: Any) -> Any:
    """Start to flush them on this thread, and return the mode to restore."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, I32(0))
        if _X86:
            call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
        mode = builder.load(slot)
        _set_mode(builder, builder.or_(mode, I32(_AS_ZERO)))
        return mode

    return types.int32(), lower


@intrinsic
def restore_mode(typing: Any, mode: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _set_mode(builder, arguments[0])
        return context.get_dummy_value()

    return types.none(types.int32), lower
