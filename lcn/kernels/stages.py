"""The steps on a tile's fields that look at one pixel at a time, and the mean floor."""

from typing import Any

from lcn.kernels.blocks import ROWS, full, full_row, reciprocal, where, width_of
from lcn.kernels.jit import inline, part
from lcn.kernels.strips import Grid, Totals, add_rows, no_rows, with_gain
from lcn.kernels.tiles import Region, Tiling
from lcn.kernels.transfers import Floor, floor_at, inverse_divisor
from lcn.kernels.views import add_up, get, get_row, put, put_row


@inline
def plane_mean(line: Any, t: Tiling, core: Region, plane: int) -> float:
    """From the sums down the columns. For a piece, it is the piece's share of that mean."""
    column, left, total = plane * t.columns + core.left, core.columns, 0.0
    while left > 0:
        total += add_up(line, column, min(left, width_of(line)))
        column, left = column + width_of(line), left - width_of(line)
    return total / (t.height * t.width)


@inline
def set_means(means: Any, line: Any, t: Tiling, core: Region, known: Any, group: int) -> None:
    """Give each column its plane's mean, which for a piece is ``known`` from an earlier sweep."""
    for plane in range(core.planes):
        mean = known[group] if t.pieces > 1 else plane_mean(line, t, core, plane)
        # What overhangs the plane is overwritten by the next one.
        for column in range(plane * t.columns, (plane + 1) * t.columns, width_of(line)):
            put_row(means, column, full_row(means, mean))


@part
def centred_power(variance: Any, excess: Any, map_excess: Any, grid: Grid) -> None:
    """From the variance over the maps to the mean of v² over them."""
    for row in range(0, grid.rows, ROWS):
        for i in range(row * grid.pitch, row * grid.pitch + grid.columns, width_of(variance)):
            mean = get(excess, i, grid.pitch) - get(map_excess, i, grid.pitch)
            put(variance, i, grid.pitch, get(variance, i, grid.pitch) + mean * mean)


@part
def divisor_gradient(
    factor: Any, slope: Any, spread: Any, floor: Floor, grid: Grid, totals: Totals
) -> None:
    """Send the gradient of ``max(s, c, threshold)`` to s, in ``slope``, or to c, in ``totals``.

    ``slope`` comes in as the sum over the maps of g times the numerator.
    """
    for column in range(0, grid.columns, width_of(spread)):
        least, running = floor_at(floor, column), no_rows(spread)
        for row in range(0, grid.rows, ROWS):
            i = row * grid.pitch + column
            own = get(spread, i, grid.pitch)
            inverse = inverse_divisor(own, least)
            pull = 0 - get(slope, i, grid.pitch) * inverse * inverse
            put(factor, i, grid.pitch, inverse)
            put(slope, i, grid.pitch, where(own < least, 0, pull))
            running = add_rows(running, where(own < least, pull, 0), row, totals)
        to_mean = where(get_row(floor.means, column) < floor.threshold, 0, running[0])
        put_row(totals.line, column, to_mean)


@part
def root_gradient(slope: Any, spread: Any, from_means: Any, grid: Grid) -> None:
    """From the gradient of s to twice that of the window's sum, taken as zero where s is."""
    for row in range(0, grid.rows, ROWS):
        for column in range(0, grid.columns, width_of(spread)):
            i = row * grid.pitch + column
            own = get(spread, i, grid.pitch)
            pull = (get(slope, i, grid.pitch) + get_row(from_means, column)) * grid.scale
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
