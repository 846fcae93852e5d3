"""Moves vectors between memory and registers.

A view is a pointer. ``view + n`` lies ``n`` elements on, and ``view[n]`` is the register of values
from there; in a table it is one integer. ``NUMBA_BOUNDSCHECK=1`` checks every access against the
ends of the view's array.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from lcn.kernels.simd.vectors import (
    AVX,
    AVX512,
    I32,
    Vector,
    VectorType,
    call,
    registers_of,
    shuffle,
    splat,
    suffix,
)

INDEX = types.int64
I64 = ir.IntType(64)


class View(Protocol):
    """`ViewType`'s values, as mypy sees those of floats."""

    def __add__(self, elements: int, /) -> "View": ...
    def __getitem__(self, index: int, /) -> Vector: ...
    def __setitem__(self, index: int, value: Vector, /) -> None: ...


class Table(Protocol):
    """Likewise for integers."""

    def __add__(self, elements: int, /) -> "Table": ...
    def __getitem__(self, index: int, /) -> int: ...


class ViewType(types.Type):
    """Loads take every ``step``-th of the ``stored`` values, and convert them to ``dtype``."""

    def __init__(self, dtype: Any, stored: Any, step: int) -> None:
        self.dtype, self.stored, self.step = dtype, stored, step
        self.itemsize = stored.bitwidth // 8
        super().__init__(f"View({dtype}, {stored}, {step})")


@register_model(ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, view: ViewType) -> None:
        members = [("data", types.CPointer(view.stored))]
        if numba.config.BOUNDSCHECK:
            members += [("low", INDEX), ("high", INDEX)]
        super().__init__(manager, view, members)


class Memory:
    """Emits accesses through a view."""

    def __init__(self, context: Any, builder: Any, kind: ViewType, view: Any) -> None:
        self.context, self.builder = context, builder
        self.data, *self.bounds = cgutils.unpack_tuple(builder, view)
        self.step, self.element = kind.step, context.get_value_type(kind.stored)
        self.itemsize, self.lanes = kind.itemsize, VectorType(kind.dtype).lanes
        self.register = ir.VectorType(context.get_value_type(kind.dtype), self.lanes)

    def address(self, index: Any, count: Any, kind: Any) -> Any:
        builder = self.builder
        pointer = builder.gep(self.data, [index])
        if self.bounds:
            first = builder.ptrtoint(pointer, I64)
            end = builder.add(first, builder.mul(count, I64(self.itemsize)))
            margins = builder.sub(first, self.bounds[0]), builder.sub(self.bounds[1], end)
            with builder.if_then(builder.icmp_signed("<", builder.or_(*margins), I64(0))):
                self.context.call_conv.return_user_exc(builder, IndexError, ("outside the array",))
        return builder.bitcast(pointer, kind.as_pointer())

    def load_value(self, index: Any) -> Any:
        return self.builder.load(self.address(index, I64(1), self.element))

    def load(self, index: Any) -> Any:
        span = ir.VectorType(self.element, (self.lanes - 1) * self.step + 1)
        return self._converted(
            self.builder.load(self.address(index, I64(span.count), span), align=1)
        )

    def _converted(self, span: Any) -> Any:
        if self.step > 1:
            span = shuffle(self.builder, span, span, range(0, self.lanes * self.step, self.step))
        return span if span.type == self.register else self.builder.uitofp(span, self.register)

    def store(self, index: Any, register: Any) -> None:
        self.builder.store(register, self.address(index, I64(self.lanes), self.register), align=1)

    def load_few(self, index: Any, count: Any) -> Any:
        """Zeros stand for the values from ``count`` on, which are not touched."""
        builder = self.builder
        count = builder.sub(builder.mul(count, I64(self.step)), I64(self.step - 1))
        # Registers come in powers of two.
        span = ir.VectorType(self.element, self.lanes << (self.step - 1).bit_length())
        address = self.address(index, count, span)
        if AVX512 or (AVX and span == self.register):
            name, mask = f"llvm.masked.load.{suffix(span)}.p0", self._first(count, span.count)
            return self._converted(call(builder, name, span, address, I32(1), mask, span(None)))
        slot = cgutils.alloca_once_value(builder, span(None))
        cgutils.raw_memcpy(builder, slot, address, count, self.itemsize)
        return self._converted(builder.load(slot))

    def store_few(self, index: Any, count: Any, register: Any) -> None:
        address = self.address(index, count, self.register)
        if AVX:
            name, mask = (
                f"llvm.masked.store.{suffix(self.register)}.p0",
                self._first(count, self.lanes),
            )
            call(self.builder, name, ir.VoidType(), register, address, I32(1), mask)
        else:
            slot = cgutils.alloca_once_value(self.builder, register)
            cgutils.raw_memcpy(self.builder, address, slot, count, self.itemsize)

    def _first(self, count: Any, lanes: int) -> Any:
        builder = self.builder
        if AVX512:
            unused = builder.sub(I64(64), count)
            bits = builder.trunc(builder.lshr(I64(-1), unused), ir.IntType(lanes))
            return builder.bitcast(bits, ir.VectorType(ir.IntType(1), lanes))
        limit = splat(builder, builder.trunc(count, I32), lanes)
        return builder.icmp_signed("<", limit.type(list(range(lanes))), limit)


def either(builder: Any, test: Any, *emitters: Callable[[], Any]) -> list[Any]:
    """Branch, and join the lists of values that the two emitters return, if they do."""
    found = []
    with builder.if_else(test, likely=True) as branches:
        for branch, emit in zip(branches, emitters, strict=True):
            with branch:
                found.append((emit() or [], builder.block))
    joined = [builder.phi(value.type) for value in found[0][0]]
    for values, block in found:
        for phi, value in zip(joined, values, strict=True):
            phi.add_incoming(value, block)
    return joined


def _memory(context: Any, builder: Any, signature: Any, arguments: Any) -> Memory:
    return Memory(context, builder, signature.args[0], arguments[0])


@type_callable(operator.add)
def _infer_add(context: Any) -> Any:
    return lambda view, elements: view if isinstance(view, ViewType) else None


@lower_builtin(operator.add, ViewType, types.Integer)
def _add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = builder.gep(builder.extract_value(arguments[0], 0), [arguments[1]])
    return builder.insert_value(arguments[0], data, 0)


@type_callable(operator.getitem)
def _infer_getitem(context: Any) -> Any:
    def typer(view: Any, index: Any) -> Any:
        if isinstance(view, ViewType):
            return INDEX if view.dtype == INDEX else VectorType(view.dtype)
        return None

    return typer


@lower_builtin(operator.getitem, ViewType, types.Integer)
def _getitem(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    memory = _memory(context, builder, signature, arguments)
    if signature.return_type == INDEX:
        return memory.load_value(arguments[1])
    return cgutils.pack_array(builder, [memory.load(arguments[1])])


@type_callable(operator.setitem)
def _infer_setitem(context: Any) -> Any:
    return lambda view, index, value: types.none if isinstance(view, ViewType) else None


@lower_builtin(operator.setitem, ViewType, types.Integer, VectorType)
def _setitem(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The registers of a value lie one after another."""
    memory = _memory(context, builder, signature, arguments)
    for r, register in enumerate(registers_of(builder, arguments[2])):
        memory.store(builder.add(arguments[1], I64(r * memory.lanes)), register)
    return context.get_dummy_value()


def _starts(builder: Any, index: Any, pitch: Any, registers: int) -> list[Any]:
    return [builder.add(index, builder.mul(pitch, I64(r))) for r in range(registers)]


@intrinsic(prefer_literal=True)
def load(typing: Any, view: Any, index: Any, pitch: Any, registers: Any) -> Any:
    """Several registers, whose values start ``pitch`` apart."""
    kind = VectorType(view.dtype, registers.literal_value)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = _memory(context, builder, signature, arguments)
        starts = _starts(builder, arguments[1], arguments[2], kind.registers)
        return cgutils.pack_array(builder, [memory.load(at) for at in starts])

    return kind(view, INDEX, INDEX, registers), lower


@intrinsic
def store(typing: Any, view: Any, index: Any, pitch: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = _memory(context, builder, signature, arguments)
        starts = _starts(builder, arguments[1], arguments[2], value.registers)
        for at, register in zip(starts, registers_of(builder, arguments[3]), strict=True):
            memory.store(at, register)
        return context.get_dummy_value()

    return types.none(view, INDEX, INDEX, value), lower


@intrinsic
def load_first(typing: Any, view: Any, index: Any, count: Any) -> Any:
    """A register with no more than ``count`` values, which is positive, and zeros after them."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory, (_, at, count) = _memory(context, builder, signature, arguments), arguments
        whole = builder.icmp_signed(">=", count, I64(memory.lanes))
        found = either(
            builder, whole, lambda: [memory.load(at)], lambda: [memory.load_few(at, count)]
        )
        return cgutils.pack_array(builder, found)

    return VectorType(view.dtype)(view, INDEX, INDEX), lower


@intrinsic
def store_first(typing: Any, view: Any, index: Any, count: Any, value: Any) -> Any:
    """Store no more than ``count`` values, which must reach into the last register."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = _memory(context, builder, signature, arguments)
        *starts, at = _starts(builder, arguments[1], I64(memory.lanes), value.registers)
        *registers, last = registers_of(builder, arguments[3])
        for start, register in zip(starts, registers, strict=True):
            memory.store(start, register)
        left = builder.sub(arguments[2], I64(len(starts) * memory.lanes))
        whole = builder.icmp_signed(">=", left, I64(memory.lanes))
        either(
            builder, whole, lambda: memory.store(at, last), lambda: memory.store_few(at, left, last)
        )
        return context.get_dummy_value()

    return types.none(view, INDEX, INDEX, value), lower


@intrinsic
def number(typing: Any, view: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _memory(context, builder, signature, arguments).load_value(arguments[1])

    return view.stored(view, INDEX), lower


@intrinsic(prefer_literal=True)
def numbers(typing: Any, view: Any, index: Any, count: Any, repeats: Any) -> Any:
    """Consecutive values, each of which fills so many registers."""
    kind = VectorType(view.dtype, count.literal_value * repeats.literal_value)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = _memory(context, builder, signature, arguments)
        starts = _starts(builder, arguments[1], I64(1), count.literal_value)
        each = [splat(builder, memory.load_value(at), kind.lanes) for at in starts]
        return cgutils.pack_array(builder, [a for a in each for _ in range(repeats.literal_value)])

    return kind(view, INDEX, count, repeats), lower


@intrinsic
def set_number(typing: Any, view: Any, index: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = _memory(context, builder, signature, arguments)
        builder.store(arguments[2], memory.address(arguments[1], I64(1), memory.element))
        return context.get_dummy_value()

    return types.none(view, INDEX, view.stored), lower


@intrinsic
def step_of(typing: Any, view: Any) -> Any:
    return INDEX(view), lambda context, *_: context.get_constant(INDEX, view.step)


@intrinsic
def prefetch(typing: Any, view: Any, index: Any) -> Any:
    """Ask for a cache line ahead of its use. Any address is harmless."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(builder.extract_value(arguments[0], 0), arguments[1:])
        address = builder.bitcast(address, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))
        return context.get_dummy_value()

    return types.none(view, INDEX), lower
