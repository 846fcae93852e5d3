"""Makes a step of a function that looks at one pixel at a time."""

import typing
from collections.abc import Callable
from typing import Any, NamedTuple

from numba.core import cgutils, types
from numba.extending import intrinsic

from lcn.kernels.runtime.jit import inline
from lcn.kernels.simd.vectors import VectorType, splat
from lcn.kernels.simd.views import I64, INDEX, Memory, View, ViewType


class Rows(NamedTuple):
    """An operand that varies. With a pitch of 0, one row stands for all."""

    values: View
    pitch: int


def _row_start(context: Any, builder: Any, kind: Any, operand: Any, row: Any, column: Any) -> Any:
    view, pitch = cgutils.unpack_tuple(builder, operand)
    return Memory(context, builder, kind[0], view), builder.add(builder.mul(row, pitch), column)


def _register_type(operands: Any) -> VectorType:
    return VectorType(next(kind for kind in operands if not isinstance(kind, ViewType))[0].dtype)


@intrinsic
def _lanes(typing: Any, operands: Any) -> Any:
    return INDEX(operands), lambda *_: I64(_register_type(operands).lanes)


@intrinsic
def _read(typing: Any, operands: Any, row: Any, column: Any, few: Any) -> Any:
    """A register of each operand, or so few values. A bare view points to a constant."""
    result = types.UniTuple(_register_type(operands), len(operands))

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        registers = []
        for kind, operand in zip(
            operands, cgutils.unpack_tuple(builder, arguments[0]), strict=True
        ):
            if isinstance(kind, ViewType):
                memory = Memory(context, builder, kind, operand)
                registers.append(splat(builder, memory.load_value(I64(0)), memory.lanes))
            else:
                memory, at = _row_start(context, builder, kind, operand, *arguments[1:3])
                whole = few == types.none
                registers.append(memory.load(at) if whole else memory.load_few(at, arguments[3]))
        vectors = [cgutils.pack_array(builder, [register]) for register in registers]
        return context.make_tuple(builder, result, vectors)

    return result(operands, INDEX, INDEX, few), lower


@intrinsic
def _write(typing: Any, operands: Any, row: Any, column: Any, few: Any, results: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single = isinstance(results, VectorType)
        vectors = [arguments[4]] if single else cgutils.unpack_tuple(builder, arguments[4])
        places = zip(operands, cgutils.unpack_tuple(builder, arguments[0]), vectors, strict=True)
        for kind, operand, vector in places:
            if kind != types.none:
                memory, at = _row_start(context, builder, kind, operand, *arguments[1:3])
                if few == types.none:
                    memory.store(at, builder.extract_value(vector, 0))
                else:
                    memory.store_few(at, arguments[3], builder.extract_value(vector, 0))
        return context.get_dummy_value()

    return types.none(operands, INDEX, INDEX, few, results), lower


class Pointwise(NamedTuple):
    step: Callable[..., None]
    results: int
    at_one_pixel: Callable[..., Any]


def pointwise(function: Callable[..., Any]) -> Pointwise:
    """From a function of vectors, which returns one or a tuple. Outputs may be inputs, or None."""
    at_one_pixel = inline(function)

    def each_pixel(
        outputs: tuple[Rows | None, ...], inputs: tuple[Rows | View, ...], rows: int, columns: int
    ) -> None:
        few = columns % _lanes(inputs)
        for row in range(rows):
            for i in range(0, columns - few, _lanes(inputs)):
                _write(outputs, row, i, None, at_one_pixel(*_read(inputs, row, i, None)))
            if few:
                i = columns - few
                _write(outputs, row, i, few, at_one_pixel(*_read(inputs, row, i, few)))

    each_pixel.__name__ = function.__name__
    return Pointwise(
        each_pixel, len(typing.get_args(function.__annotations__["return"])) or 1, at_one_pixel
    )
