"""Moves blocks between memory and registers.

A view is a pointer into a contiguous array. ``view[n]`` is its n-th run of a block's size, for
work that does not care about rows. The functions here address rows and columns, in elements.
``NUMBA_BOUNDSCHECK=1`` checks every access against the array's ends.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)

from lcn.kernels.blocks import (
    AVX512,
    I32,
    ROWS,
    Block,
    call,
    join_rows,
    shuffle,
    splat,
    split_rows,
    suffix,
)

CACHE_LINE = 64

_INDEX = types.intp


class View(types.Type):
    """Loads take every ``step``-th of the ``stored`` values, and convert them to ``dtype``."""

    def __init__(self, dtype: Any, stored: Any, step: int) -> None:
        self.dtype, self.stored, self.step = dtype, stored, step
        super().__init__(f"View({dtype}, {stored}, {step})")


@register_model(View)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, view: View) -> None:
        members = [("data", types.CPointer(view.stored))]
        if numba.config.BOUNDSCHECK:
            members += [("start", _INDEX), ("size", _INDEX)]
        super().__init__(manager, view, members)


def _make_view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    source = context.make_array(signature.args[0])(context, builder, arguments[0])
    view = cgutils.create_struct_proxy(signature.return_type)(context, builder)
    view.data = builder.gep(source.data, [arguments[1]])
    if numba.config.BOUNDSCHECK:
        view.start, view.size = arguments[1], source.nitems
    return view._getvalue()


@intrinsic
def view_of(typing: Any, array: Any, start: Any) -> Any:
    """View an array from element ``start`` on. The caller keeps the array alive."""
    kind = View(array.dtype, array.dtype, 1)
    return (kind(array, _INDEX), _make_view) if array.layout == "C" else None


@intrinsic(prefer_literal=True)
def image_view(typing: Any, array: Any, start: Any, like: Any, step: Any) -> Any:
    """Read unsigned integers or floats, of which ``step`` make a pixel, in another's precision."""
    kind = View(like.dtype, array.dtype, step.literal_value)
    return (kind(array, _INDEX, like, step), _make_view) if array.layout == "C" else None


@intrinsic
def step_of(typing: Any, view: Any) -> Any:
    return _INDEX(view), lambda context, *_: context.get_constant(_INDEX, view.step)


@register_jitable
def first_aligned(array: Any) -> Any:
    """Where a flat array's first cache line starts. A load that straddles two costs double."""
    return -np.intp(array.ctypes.data) % CACHE_LINE // array.itemsize


class _Memory:
    """Emits accesses through the view that is an intrinsic's first argument."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = signature.args[0]
        self.context, self.builder = context, builder
        self.view = cgutils.create_struct_proxy(kind)(context, builder, arguments[0])
        self.width = Block(kind.dtype).width
        self.step, self.element = kind.step, context.get_value_type(kind.stored)
        self.row = ir.VectorType(context.get_value_type(kind.dtype), self.width)

    def address(self, index: Any, count: Any, kind: Any) -> Any:
        builder = self.builder
        if numba.config.BOUNDSCHECK:
            first = builder.add(self.view.start, index)
            room = builder.sub(builder.sub(self.view.size, first), count)
            with builder.if_then(builder.icmp_signed("<", builder.or_(first, room), room.type(0))):
                self.context.call_conv.return_user_exc(builder, IndexError, ("outside the array",))
        return builder.bitcast(builder.gep(self.view.data, [index]), kind.as_pointer())

    def load(self, index: Any) -> Any:
        span = ir.VectorType(self.element, (self.width - 1) * self.step + 1)
        address = self.address(index, index.type(span.count), span)
        return self._converted(self.builder.load(address, align=1, typ=span))

    def _converted(self, span: Any) -> Any:
        row = shuffle(self.builder, span, span, range(0, self.width * self.step, self.step))
        return row if row.type == self.row else self.builder.uitofp(row, self.row)

    def store(self, index: Any, row: Any) -> None:
        self.builder.store(row, self.address(index, index.type(self.width), self.row), align=1)

    def load_value(self, index: Any) -> Any:
        return self.builder.load(self.address(index, index.type(1), self.element), typ=self.element)

    def load_few(self, index: Any, count: Any) -> Any:
        """Zeros stand for the values from ``count`` on, which are not touched."""
        step = count.type(self.step)
        count = self.builder.sub(self.builder.mul(count, step), count.type(self.step - 1))
        # Registers come in powers of two.
        span = ir.VectorType(self.element, self.width << (self.step - 1).bit_length())
        name = f"llvm.masked.load.{suffix(span(None))}.p0"
        address, mask = self.address(index, count, span), self._first_lanes(count, span.count)
        return self._converted(call(self.builder, name, span, address, I32(1), mask, span(None)))

    def store_few(self, index: Any, count: Any, row: Any) -> None:
        name = f"llvm.masked.store.{suffix(row)}.p0"
        address, mask = self.address(index, count, self.row), self._first_lanes(count, self.width)
        call(self.builder, name, ir.VoidType(), row, address, I32(1), mask)

    def _first_lanes(self, count: Any, lanes: int) -> Any:
        lane = ir.IntType(8) if isinstance(self.element, ir.IntType) else I32
        limit = splat(self.builder, self.builder.trunc(count, lane), lanes)
        return self.builder.icmp_signed("<", limit.type(list(range(lanes))), limit)

    def cropped_row_starts(self, index: Any, pitch: Any, rows: Any) -> list[Any]:
        """The last of ``rows`` rows stands in for those beyond it."""
        last = self.builder.mul(self.builder.sub(rows, rows.type(1)), pitch)
        first, *others = self.row_starts(self.opaque(index), pitch)
        return [first, *(call(self.builder, "llvm.smin.i64", last.type, a, last) for a in others)]

    def whole_or_few(self, count: Any, whole: Callable[[], None], few: Callable[[], None]) -> None:
        """Masks cost nothing on AVX-512, and much on some other processors."""
        if AVX512:
            return few()
        is_whole = self.builder.icmp_signed("==", count, count.type(self.width))
        with self.builder.if_else(is_whole) as branches:
            for branch, emit in zip(branches, (whole, few), strict=True):
                with branch:
                    emit()

    def row_starts(self, index: Any, pitch: Any) -> list[Any]:
        return [
            self.builder.add(index, self.builder.mul(pitch, index.type(r))) for r in range(ROWS)
        ]

    def load_block(self, index: Any, pitch: Any) -> Any:
        return join_rows(self.builder, [self.load(at) for at in self.row_starts(index, pitch)])

    def store_block(self, index: Any, pitch: Any, block: Any) -> None:
        rows = split_rows(self.builder, block)
        for at, row in zip(self.row_starts(index, pitch), rows, strict=True):
            self.store(at, row)

    def opaque(self, index: Any) -> Any:
        """Move the view to ``index`` in a way that the compiler cannot see through, and return 0.

        It would otherwise keep a pointer for each row of each block, and run out of registers.
        """
        pointer = self.builder.gep(self.view.data, [index])
        same = ir.FunctionType(pointer.type, [pointer.type])
        asm = ir.InlineAsm(same, "", "=r,0")
        self.view.data = self.builder.call(asm, [pointer], attrs=("readnone", "nounwind"))
        if numba.config.BOUNDSCHECK:
            self.view.start = self.builder.add(self.view.start, index)
        return index.type(0)

    def run(self, number: Any) -> tuple[Any, Any]:
        """The index and pitch that make a block of consecutive values."""
        return self.builder.mul(number, number.type(ROWS * self.width)), number.type(self.width)


@type_callable(operator.getitem)
def _infer_getitem(context: Any) -> Any:
    return lambda view, number: Block(view.dtype) if isinstance(view, View) else None


@type_callable(operator.setitem)
def _infer_setitem(context: Any) -> Any:
    return lambda view, number, block: types.none if isinstance(view, View) else None


@lower_builtin(operator.getitem, View, types.Integer)
def _getitem(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    memory = _Memory(context, builder, signature, arguments)
    return memory.load_block(*memory.run(arguments[1]))


@lower_builtin(operator.setitem, View, types.Integer, Block)
def _setitem(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    memory = _Memory(context, builder, signature, arguments)
    memory.store_block(*memory.run(arguments[1]), arguments[2])
    return context.get_dummy_value()


@intrinsic
def get(typing: Any, view: Any, index: Any, pitch: Any) -> Any:
    """The block whose rows start ``pitch`` apart. A pitch of 0 repeats one row."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = _Memory(context, builder, signature, arguments)
        return memory.load_block(memory.opaque(arguments[1]), arguments[2])

    return Block(view.dtype)(view, _INDEX, _INDEX), lower


@intrinsic
def put(typing: Any, view: Any, index: Any, pitch: Any, block: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = _Memory(context, builder, signature, arguments)
        memory.store_block(memory.opaque(arguments[1]), *arguments[2:])
        return context.get_dummy_value()

    return types.none(view, _INDEX, _INDEX, Block(view.dtype)), lower


@intrinsic
def get_run(typing: Any, view: Any, index: Any) -> Any:
    """The block of consecutive values from ``index`` on."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = _Memory(context, builder, signature, arguments)
        return memory.load_block(arguments[1], arguments[1].type(memory.width))

    return Block(view.dtype)(view, _INDEX), lower


@intrinsic
def put_run(typing: Any, view: Any, index: Any, block: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = _Memory(context, builder, signature, arguments)
        memory.store_block(arguments[1], arguments[1].type(memory.width), arguments[2])
        return context.get_dummy_value()

    return types.none(view, _INDEX, Block(view.dtype)), lower


@intrinsic
def get_cropped(typing: Any, view: Any, index: Any, pitch: Any, rows: Any, columns: Any) -> Any:
    """A block of which only some rows and columns exist. The rest are repeats or zeros."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory, columns = _Memory(context, builder, signature, arguments), arguments[4]
        starts = memory.cropped_row_starts(*arguments[1:4])
        block = cgutils.alloca_once(builder, context.get_value_type(signature.return_type))

        def load_with(load: Callable[[Any], Any]) -> None:
            builder.store(join_rows(builder, [load(at) for at in starts]), block)

        memory.whole_or_few(
            columns,
            lambda: load_with(memory.load),
            lambda: load_with(lambda at: memory.load_few(at, columns)),
        )
        return builder.load(block)

    return Block(view.dtype)(view, *[_INDEX] * 4), lower


@intrinsic
def put_cropped(
    typing: Any, view: Any, index: Any, pitch: Any, rows: Any, columns: Any, block: Any
) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory, columns = _Memory(context, builder, signature, arguments), arguments[4]
        starts = memory.cropped_row_starts(*arguments[1:4])

        def store_with(store: Callable[[Any, Any], None]) -> None:
            # Upward, so that the last row overwrites those that it stands in for.
            for at, row in zip(starts[::-1], split_rows(builder, arguments[5])[::-1], strict=True):
                store(at, row)

        memory.whole_or_few(
            columns,
            lambda: store_with(memory.store),
            lambda: store_with(lambda at, row: memory.store_few(at, columns, row)),
        )
        return context.get_dummy_value()

    return types.none(view, *[_INDEX] * 4, Block(view.dtype)), lower


@intrinsic
def get_row(typing: Any, view: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _Memory(context, builder, signature, arguments).load(arguments[1])

    return Block(view.dtype, rows=1)(view, _INDEX), lower


@intrinsic
def put_row(typing: Any, view: Any, index: Any, row: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _Memory(context, builder, signature, arguments).store(*arguments[1:])
        return context.get_dummy_value()

    return types.none(view, _INDEX, Block(view.dtype, rows=1)), lower


@intrinsic
def add_up(typing: Any, view: Any, index: Any, count: Any) -> Any:
    """The sum, in float64, of no more values than a block is wide."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = _Memory(context, builder, signature, arguments).load_few(*arguments[1:])
        row = builder.fpext(row, ir.VectorType(ir.DoubleType(), row.type.count))
        while (half := row.type.count // 2) > 0:
            row = builder.fadd(*(shuffle(builder, row, row, range(k, k + half)) for k in (0, half)))
        return builder.extract_element(row, I32(0))

    return types.float64(view, _INDEX, _INDEX), lower


@intrinsic
def get_value(typing: Any, view: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _Memory(context, builder, signature, arguments).load_value(arguments[1])

    return view.dtype(view, _INDEX), lower


@intrinsic
def get_column(typing: Any, view: Any, index: Any) -> Any:
    """The block whose rows repeat consecutive values."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = _Memory(context, builder, signature, arguments)
        values = map(memory.load_value, memory.row_starts(arguments[1], arguments[1].type(1)))
        return join_rows(builder, [splat(builder, value, memory.width) for value in values])

    return Block(view.dtype)(view, _INDEX), lower


@intrinsic
def copy_few(typing: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """Copy fewer values than a block is wide, and touch no others."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, to, _, start, count = arguments
        row = _Memory(context, builder, types.none(source), arguments[2:]).load_few(start, count)
        _Memory(context, builder, signature, arguments).store_few(to, count, row)
        return context.get_dummy_value()

    return types.none(target, _INDEX, source, _INDEX, _INDEX), lower


@intrinsic
def prefetch(typing: Any, view: Any, index: Any) -> Any:
    """Ask for a cache line ahead of its use. Any address is harmless."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(
            _Memory(context, builder, signature, arguments).view.data, arguments[1:]
        )
        address = builder.bitcast(address, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))
        return context.get_dummy_value()

    return types.none(view, _INDEX), lower
