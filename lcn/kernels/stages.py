"""The steps on a tile's fields that look at one pixel at a time, and the mean floor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.filters import Grid, Totals, add_rows, no_rows, with_gain
from lcn.kernels.jit import inline, part
from lcn.kernels.simd import ROWS, full, reciprocal, where, width_of
from lcn.kernels.tiles import Region, Tiling
from lcn.kernels.transfers import inverse_divisor
from lcn.kernels.views import get, get_row, put, put_row

Array = NDArray[Any]


@inline
def plane_mean(line: Array, t: Tiling, core: Region, plane: int) -> float:
    """From the sums down the columns. For a piece, it is the piece's share of that mean."""
    first, total = plane * t.columns + core.left, 0.0
    for column in range(first, first + core.columns):
        total += line[np.uintp(column)]
    return total / (t.height * t.width)


@inline
def set_plane(line: Array, t: Tiling, plane: int, value: float) -> None:
    for column in range(plane * t.columns, (plane + 1) * t.columns):
        line[np.uintp(column)] = value


@part
def centred_power(power: Any, variance: Any, excess: Any, map_excess: Any, grid: Grid) -> None:
    """The mean of v² over the maps, from their variance."""
    for row in range(0, grid.rows, ROWS):
        for i in range(row * grid.pitch, row * grid.pitch + grid.columns, width_of(power)):
            mean = get(excess, i, grid.pitch) - get(map_excess, i, grid.pitch)
            put(power, i, grid.pitch, get(variance, i, grid.pitch) + mean * mean)


@part
def divisor_gradient(
    factor: Any, slope: Any, spread: Any, floors: Any, grid: Grid, totals: Totals
) -> None:
    """Send the gradient of ``max(s, floor)`` to s, in ``slope``, or to the floor, in ``totals``.

    ``slope`` comes in as the sum over the maps of g times the numerator.
    """
    for column in range(0, grid.columns, width_of(spread)):
        floor, running = get_row(floors, column), no_rows(spread)
        for row in range(0, grid.rows, ROWS):
            i = row * grid.pitch + column
            own = get(spread, i, grid.pitch)
            inverse = inverse_divisor(own, floor)
            pull = 0 - get(slope, i, grid.pitch) * inverse * inverse
            put(factor, i, grid.pitch, inverse)
            put(slope, i, grid.pitch, where(own < floor, 0, pull))
            running = add_rows(running, where(own < floor, pull, 0), row, totals)
        put_row(totals.line, column, running[0])


@part
def root_gradient(slope: Any, spread: Any, from_floors: Any, scale: float, grid: Grid) -> None:
    """From the gradient of s to twice that of the window's sum, taken as zero where s is."""
    for row in range(0, grid.rows, ROWS):
        for column in range(0, grid.columns, width_of(spread)):
            i = row * grid.pitch + column
            own = get(spread, i, grid.pitch)
            pull = (get(slope, i, grid.pitch) + get_row(from_floors, column)) * scale
            pull = with_gain(where(own <= 0, 0, pull * reciprocal(own)), grid, row, column)
            put(slope, i, grid.pitch, pull)


@inline
def _or(field: Any, default: float, i: int, grid: Grid) -> Any:
    return full(grid.along.taps, default) if field is None else get(field, i, grid.pitch)


@part
def mean_gradient(
    shift: Any, factor: Any, slope: Any, excess: Any, map_excess: Any, grid: Grid
) -> None:
    """From the sum of g over the maps to the gradient of the local mean, ready to be blurred."""
    for row in range(0, grid.rows, ROWS):
        for column in range(0, grid.columns, width_of(shift)):
            i = row * grid.pitch + column
            pull = get(shift, i, grid.pitch) * _or(factor, 1, i, grid)
            if slope is not None:
                mean = get(excess, i, grid.pitch) - _or(map_excess, 0, i, grid)
                pull += get(slope, i, grid.pitch) * mean
            put(shift, i, grid.pitch, with_gain(0 - pull, grid, row, column))


@part
def variance_gradient(shift: Any, factor: Any, slope: Any, excess: Any, grid: Grid) -> None:
    """As `mean_gradient`, where the local mean is also the centre of the variance."""
    for row in range(0, grid.rows, ROWS):
        for column in range(0, grid.columns, width_of(shift)):
            i = row * grid.pitch + column
            pull = get(shift, i, grid.pitch) * get(factor, i, grid.pitch)
            line = get(slope, i, grid.pitch) * get(excess, i, grid.pitch)
            put(shift, i, grid.pitch, line - with_gain(pull, grid, row, column))
