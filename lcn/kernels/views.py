"""Moves blocks between memory and registers.

A view is a pointer into a contiguous array. ``view[n]`` is its n-th run of a block's size, for
work that does not care about rows. The functions here address rows and columns, in elements.
``NUMBA_BOUNDSCHECK=1`` checks every access against the array's ends.
"""

import operator
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from lcn.kernels.simd import (
    AVX512,
    I32,
    ROWS,
    Block,
    call,
    join_rows,
    splat,
    split_rows,
    suffix,
)

_INDEX = types.intp


class View(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"View({dtype})")


@register_model(View)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, view: View) -> None:
        members = [("data", types.CPointer(view.dtype))]
        if numba.config.BOUNDSCHECK:
            members += [("start", _INDEX), ("size", _INDEX)]
        super().__init__(manager, view, members)


@intrinsic
def view_of(typing: Any, array: Any, start: Any) -> Any:
    """View an array from element ``start`` on. The caller keeps the array alive."""
    kind = View(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(array)(context, builder, arguments[0])
        view = cgutils.create_struct_proxy(kind)(context, builder)
        view.data = builder.gep(source.data, [arguments[1]])
        if numba.config.BOUNDSCHECK:
            view.start, view.size = arguments[1], source.nitems
        return view._getvalue()

    return (kind(array, _INDEX), lower) if array.layout == "C" else None


class _Memory:
    """Emits accesses through the view that is an intrinsic's first argument."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = signature.args[0]
        self.context, self.builder = context, builder
        self.view = cgutils.create_struct_proxy(kind)(context, builder, arguments[0])
        self.width = Block(kind.dtype).width
        self.element = context.get_value_type(kind.dtype)
        self.row = ir.VectorType(self.element, self.width)

    def address(self, index: Any, count: Any, kind: Any) -> Any:
        builder = self.builder
        if numba.config.BOUNDSCHECK:
            first = builder.add(self.view.start, index)
            with builder.if_then(builder.icmp_signed(">", count, count.type(0))):
                for element in first, builder.add(first, builder.sub(count, count.type(1))):
                    cgutils.do_boundscheck(self.context, builder, element, self.view.size)
        return builder.bitcast(builder.gep(self.view.data, [index]), kind.as_pointer())

    def load(self, index: Any) -> Any:
        address = self.address(index, index.type(self.width), self.row)
        return self.builder.load(address, align=1, typ=self.row)

    def store(self, index: Any, row: Any) -> None:
        self.builder.store(row, self.address(index, index.type(self.width), self.row), align=1)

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
        return _Memory(context, builder, signature, arguments).load_block(*arguments[1:])

    return Block(view.dtype)(view, _INDEX, _INDEX), lower


@intrinsic
def put(typing: Any, view: Any, index: Any, pitch: Any, block: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _Memory(context, builder, signature, arguments).store_block(*arguments[1:])
        return context.get_dummy_value()

    return types.none(view, _INDEX, _INDEX, Block(view.dtype)), lower


@intrinsic
def copy_row(typing: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """Copy one row of a block."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        out_of = _Memory(context, builder, types.none(source), arguments[2:])
        _Memory(context, builder, signature, arguments).store(
            arguments[1], out_of.load(arguments[3])
        )
        return context.get_dummy_value()

    return types.none(target, _INDEX, source, _INDEX), lower


@intrinsic
def copy_few(typing: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """Copy fewer values than a block is wide, and touch no others."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, to, _, start, count = arguments
        into = _Memory(context, builder, signature, arguments)
        out_of = _Memory(context, builder, types.none(source), arguments[2:])
        limit = splat(builder, builder.trunc(count, I32), into.width)
        mask = builder.icmp_signed("<", limit.type(list(range(into.width))), limit)
        zeros = into.row(None)
        name = f"llvm.masked.{{}}.{suffix(zeros)}.p0"
        address = out_of.address(start, count, into.row)
        row = call(builder, name.format("load"), into.row, address, I32(1), mask, zeros)
        address = into.address(to, count, into.row)
        call(builder, name.format("store"), ir.VoidType(), row, address, I32(1), mask)
        return context.get_dummy_value()

    return types.none(target, _INDEX, source, _INDEX, _INDEX), lower


def _roll(on_top: bool) -> Any:
    def define(typing: Any, view: Any, index: Any, block: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            new = _Memory(context, builder, signature, arguments).load(arguments[1])
            rows = split_rows(builder, arguments[2])
            return join_rows(builder, [new, *rows[:-1]] if on_top else [*rows[1:], new])

        return block(view, _INDEX, block), lower

    define.__name__ = "roll_up" if on_top else "roll_down"
    return intrinsic(define)


# The block one row higher or lower, of which only the row at `index` has to be loaded.
roll_up, roll_down = _roll(True), _roll(False)


@intrinsic
def slide(
    typing: Any, view: Any, index: Any, pitch: Any, left: Any, right: Any, columns: Any
) -> Any:
    """``get(view, index, pitch)``, given that it lies ``columns`` into two adjacent blocks.

    A 64-byte load that is not aligned costs more than the permute that replaces it here.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = _Memory(context, builder, signature, arguments)
        _, index, pitch, left, right, columns = arguments
        if not AVX512:
            return memory.load_block(index, pitch)
        bits = view.dtype.bitwidth
        lane = ir.IntType(bits)
        counting = ir.ArrayType(lane, 2 * memory.width)(list(range(2 * memory.width)))
        table = context.insert_unique_const(builder.module, "lanes", counting)
        kind = ir.VectorType(lane, memory.width)
        address = builder.bitcast(builder.gep(table, [I32(0), columns]), kind.as_pointer())
        order = builder.load(address, align=1, typ=kind)
        name = f"llvm.x86.avx512.vpermi2var.{'ps' if bits == 32 else 'pd'}.512"
        pairs = zip(split_rows(builder, left), split_rows(builder, right), strict=True)
        return join_rows(builder, [call(builder, name, memory.row, a, order, b) for a, b in pairs])

    return left(view, _INDEX, _INDEX, left, right, _INDEX), lower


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
