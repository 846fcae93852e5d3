"""The mean over a plane: down its columns, and then along their sums.

The order of the additions is the same whatever is in the lanes, and so is the result.
"""

from collections.abc import Callable
from typing import Any

from lcn.kernels.runtime.jit import inline
from lcn.kernels.simd.moves import Box
from lcn.kernels.simd.vectors import full, lanes_of
from lcn.kernels.simd.views import View, load, number, set_number

_BLOCK = 4  # Registers.
_RUN = 32  # Values that are added before they join the total, which keeps long sums accurate.


def _summer(read: Callable[[View, int], Any]) -> Callable[[View, int, int], Any]:
    @inline
    def total_of(values: View, count: int, step: int) -> Any:
        total = read(values, 0)
        for first in range(1, count, _RUN):
            run = read(values, first * step)
            for i in range(first + 1, min(first + _RUN, count)):
                run += read(values, i * step)
            total += run
        return total

    return total_of


@inline
def _block(values: View, at: int) -> Any:
    return load(values, at, lanes_of(values), _BLOCK)


@inline
def _register(values: View, at: int) -> Any:
    return values[at]


@inline
def _number(values: View, at: int) -> Any:
    return number(values, at)


_sum_blocks, _sum_registers, _sum_numbers = map(_summer, (_block, _register, _number))


def column_sums(sums: View, field: View, box: Box) -> None:
    for i in range(0, box.columns, _BLOCK * lanes_of(field)):
        total = full(field, 0, _BLOCK)
        for plane in range(box.planes):
            total += _sum_blocks(field + (plane * box.scratch_plane + i), box.rows, box.scratch_row)
        sums[i] = total


def lane_means(sums: View, columns: int, step: int, weight: View) -> None:
    """With planes in the lanes: replace the sums of each one's columns by its mean."""
    for first in range(0, step, lanes_of(sums)):
        mean = _sum_registers(sums + first, columns, step) * number(weight, 0)
        for column in range(columns):
            sums[first + column * step] = mean


def row_mean(mean: View, sums: View, columns: int, weight: View) -> None:
    if columns:
        set_number(mean, 0, _sum_numbers(sums, columns, 1) * number(weight, 0))


def fill_row(row: View, value: View, columns: int) -> None:
    for i in range(0, columns, lanes_of(row)):
        row[i] = full(row, number(value, 0), 1)
