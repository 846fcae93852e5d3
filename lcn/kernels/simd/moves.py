"""The steps that only move values: clearing, copying and transposing."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba.core import types
from numba.extending import intrinsic

from lcn.kernels.runtime.program import PerItem, Place, Program
from lcn.kernels.simd.vectors import full, lanes_of, shuffle
from lcn.kernels.simd.views import (
    I64,
    INDEX,
    Memory,
    Table,
    View,
    either,
    load_first,
    step_of,
    store_first,
)


class Box(NamedTuple):
    """Planes of rows of consecutive values, in an array and in scratch."""

    planes: PerItem
    rows: PerItem
    columns: PerItem
    array_plane: int  # The distances between planes and between rows, in elements.
    array_row: int
    scratch_plane: int
    scratch_row: int


def clear(target: View, size: int) -> None:
    """The size is rounded up to whole registers."""
    zero = full(target, 0, 1)
    for i in range(0, size, lanes_of(target)):
        target[i] = zero


def copy(target: View, source: View, box: Box, to_array: int) -> None:
    array, scratch = (box.array_plane, box.array_row), (box.scratch_plane, box.scratch_row)
    (to_plane, to_row), (from_plane, from_row) = (array, scratch) if to_array else (scratch, array)
    for plane in range(box.planes):
        for row in range(box.rows):
            to = target + (plane * to_plane + row * to_row)
            values = source + (plane * from_plane + row * from_row)
            for i in range(0, box.columns, lanes_of(target)):
                left = box.columns - i
                store_first(to, i, left, load_first(values, i * step_of(source), left))


def add_transpose(
    program: Program,
    target: Place,
    target_rows: Any,
    source: Place,
    source_rows: Any,
    rows: PerItem = None,
    columns: PerItem = None,
    add: bool = False,
) -> None:
    """Add a `transpose` for two arrays of offsets. The counts limit how many of them are used."""
    rows = len(source_rows) if rows is None else rows
    columns = len(target_rows) if columns is None else columns
    places = target, program.table(target_rows), source, program.table(source_rows)
    program.add(transpose, *places, rows, columns, add or None)


def _transposed(builder: Any, registers: list[Any]) -> list[Any]:
    """Interleave within 128 bits and then across them, since those are single instructions."""
    lanes = len(registers)
    part = 2 if registers[0].type.element.intrinsic_name == "f64" else 4
    # Which column each register ends up holding is found by shuffling labels alongside.
    labelled = [(register, list(range(lanes))) for register in registers]
    for size in (1 << bit for bit in range(lanes.bit_length() - 1)):
        if size < part:
            starts = [p + k for p in range(0, lanes, part) for k in range(0, part // 2, size)]
            first = [side + at + i for at in starts for side in (0, lanes) for i in range(size)]
            second = [lane + part // 2 for lane in first]
        else:
            first = [at + i for at in range(0, 2 * lanes, 2 * part) for i in range(part)]
            second = [lane + part for lane in first]
        for i in (i for i in range(lanes) if not i & size):
            (a, a_labels), (b, b_labels) = labelled[i], labelled[i + size]
            labelled[i], labelled[i + size] = (
                (shuffle(builder, a, b, picks), [(a_labels + b_labels)[pick] for pick in picks])
                for picks in (first, second)
            )
    return [register for register, _ in sorted(labelled, key=lambda pair: pair[1][0])]


@intrinsic
def _transpose_square(
    typing: Any,
    target: Any,
    target_rows: Any,
    source: Any,
    source_rows: Any,
    rows: Any,
    columns: Any,
    add: Any,
) -> Any:
    """As much of the source as a register is wide and high."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, to_rows, values, from_rows = (
            Memory(context, builder, *pair)
            for pair in zip(signature.args, arguments[:4], strict=False)
        )
        lanes, adds = to.lanes, add != types.none
        rows, columns = (
            builder.select(builder.icmp_signed("<", n, I64(lanes)), n, I64(lanes))
            for n in arguments[4:6]
        )

        def read(load: Callable[[Any], Any], last: Any = None) -> list[Any]:
            numbers = [I64(r) for r in range(lanes)]
            if last is not None:  # The last row stands in for those beyond it.
                numbers = [
                    builder.select(builder.icmp_signed("<", r, last), r, last) for r in numbers
                ]
            return [load(from_rows.load_value(r)) for r in numbers]

        def write_whole() -> None:
            for r, register in enumerate(turned):
                at = to_rows.load_value(I64(r))
                to.store(at, builder.fadd(to.load(at), register) if adds else register)

        def write_part() -> None:
            for r, register in enumerate(turned):
                with builder.if_then(builder.icmp_signed("<", I64(r), columns)):
                    at = to_rows.load_value(I64(r))
                    value = builder.fadd(to.load_few(at, rows), register) if adds else register
                    to.store_few(at, rows, value)

        whole = builder.icmp_signed("==", builder.add(rows, columns), I64(2 * lanes))
        square = either(
            builder,
            whole,
            lambda: read(values.load),
            lambda: read(lambda at: values.load_few(at, columns), builder.sub(rows, I64(1))),
        )
        turned = _transposed(builder, square)
        either(builder, whole, write_whole, write_part)
        return context.get_dummy_value()

    return types.none(target, target_rows, source, source_rows, INDEX, INDEX, add), lower


def transpose(
    target: View,
    target_rows: Table,
    source: View,
    source_rows: Table,
    rows: int,
    columns: int,
    add: int | None,
) -> None:
    """``target[target_rows[c] + r] = source[source_rows[r] + c]``, or ``+=`` unless add is None."""
    lanes = lanes_of(target)
    # The shorter side goes outside, so that memory sees few streams, and long ones.
    for outer in range(0, min(rows, columns), lanes):
        for inner in range(0, max(rows, columns), lanes):
            r, c = (outer, inner) if rows <= columns else (inner, outer)
            _transpose_square(
                target + r,
                target_rows + c,
                source + c * step_of(source),
                source_rows + r,
                rows - r,
                columns - c,
                add,
            )
