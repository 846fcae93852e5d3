"""The steps of a local normalization on one tile, and of its gradient.

Every method is ``y = (x - level + excess) * factor``, or ``x * factor`` if it does not centre;
``level - excess`` is the local mean. The gradient of x is ``g * factor`` plus a line in x. These
fields are shared by the maps of a group, so the filters run once a group.
"""

from typing import Any, NamedTuple

from lcn.kernels.filters import ALONG, DOWN, Grid, blur, blur_lines, gain, pool_moments
from lcn.kernels.jit import inline, part
from lcn.kernels.simd import ROWS, full, row_numbers, sqrt, sum_rows, where, width_of
from lcn.kernels.tiles import Region
from lcn.kernels.views import get, put


class Fields(NamedTuple):
    """A thread's scratch: one value for each pixel of the tile."""

    level: Any  # The first map.
    excess: Any  # Of the level over the local mean.
    spread: Any  # s², then s.
    spare: Any
    factor: Any
    map_excess: Any  # Of the level over the mean of the maps.
    map_variance: Any
    # The gradient's line. They start as the sums over the maps of g * v and of g.
    slope: Any
    shift: Any
    pull: Any  # g, of one map.


@part
def fill(field: Any, value: float, blocks: int) -> None:
    for i in range(blocks):
        field[i] = full(field, value)


@part
def add_square(f: Fields, values: Any, map_: int, maps: int, blocks: int) -> None:
    """Gather the mean of x² over the maps in ``spread``."""
    for i in range(blocks):
        square = values[i] * values[i] * (1 / maps)
        f.spread[i] = f.spread[i] + square if map_ else square


@part
def add_moments(f: Fields, values: Any, map_: int, maps: int, blocks: int) -> None:
    """Gather the mean and variance over the maps, by Welford's updates. Map 0 is the level."""
    for i in range(blocks):
        excess = variance = full(values, 0)
        if map_ > 1:
            excess, variance = f.map_excess[i], f.map_variance[i]
        step = f.level[i] - values[i] - excess
        f.map_excess[i] = excess + step * (1 / (map_ + 1))
        f.map_variance[i] = variance + step * step * (map_ / (map_ + 1) / maps)


@part
def local_mean(f: Fields, grid: Grid, several_maps: bool) -> None:
    if several_maps:
        pool_moments(f.spare, None, f.level, f.map_excess, None, grid, ALONG)
    else:
        pool_moments(f.spare, None, f.level, None, None, grid, ALONG)
    pool_moments(f.excess, None, f.level, f.spare, None, grid, DOWN)


@part
def local_variance(f: Fields, grid: Grid, several_maps: bool) -> None:
    """The local mean too."""
    if several_maps:
        pool_moments(f.spare, f.factor, f.level, f.map_excess, f.map_variance, grid, ALONG)
    else:
        pool_moments(f.spare, f.factor, f.level, None, None, grid, ALONG)
    pool_moments(f.excess, f.spread, f.level, f.spare, f.factor, grid, DOWN)


@part
def centred_power(f: Fields, several_maps: bool, blocks: int) -> None:
    """The mean of v² over the maps, into ``spread``."""
    for i in range(blocks):
        if several_maps:
            mean = f.excess[i] - f.map_excess[i]
            f.spread[i] = f.map_variance[i] + mean * mean
        else:
            f.spread[i] = f.excess[i] * f.excess[i]


@part
def apply_gain(field: Any, grid: Grid) -> None:
    if grid.renormalize:
        for row in range(0, grid.rows, ROWS):
            for column in range(0, grid.pitch, width_of(field)):
                i = row * grid.pitch + column
                both = gain(grid, DOWN, row, column) * gain(grid, ALONG, row, column)
                put(field, i, grid.pitch, get(field, i, grid.pitch) * both)


@part
def blur_plane(field: Any, spare: Any, grid: Grid) -> None:
    blur(spare, field, grid, ALONG)
    blur(field, spare, grid, DOWN)


@part
def take_root(field: Any, scale: float, blocks: int) -> None:
    for i in range(blocks):
        field[i] = sqrt(field[i] * scale)


@part
def sum_columns(line: Any, field: Any, pitch: int, region: Region) -> None:
    """Kahan's sum, so that tall planes lose nothing and equal values keep their mean."""
    for column in range(0, pitch, width_of(field)):
        sums = lost = full(field, 0)
        for row in range(0, region.rows, ROWS):
            term = get(field, (region.top + row) * pitch + column, pitch)
            term = where(row_numbers(field) < region.rows - row, term, 0) - lost
            new_sums = sums + term
            lost = new_sums - sums - term
            sums = new_sums
        put(line, column, 0, sum_rows(sums))


@inline
def _floor(means: Any, column: int, threshold: float) -> Any:
    mean = get(means, column, 0)
    return where(mean < threshold, threshold, mean)


@part
def floored_factor(f: Fields, means: Any, threshold: float, grid: Grid) -> None:
    """``1 / max(s, c, threshold)``."""
    for row in range(0, grid.rows, ROWS):
        for column in range(0, grid.pitch, width_of(means)):
            i, floor = row * grid.pitch + column, _floor(means, column, threshold)
            spread = get(f.spread, i, grid.pitch)
            larger = where(spread < floor, floor, spread + 0 * floor)  # Keeps a NaN in either.
            put(f.factor, i, grid.pitch, 1 / larger)


@inline
def _numerator(f: Fields, values: Any, i: int, centre: bool) -> Any:
    return values[i] - f.level[i] + f.excess[i] if centre else values[i]


@part
def normalize(f: Fields, values: Any, centre: bool, divide: bool, blocks: int) -> None:
    """One map's output, into ``spare``."""
    for i in range(blocks):
        numerator = _numerator(f, values, i, centre)
        f.spare[i] = numerator * f.factor[i] if divide else numerator


@part
def add_gradient(f: Fields, values: Any, map_: int, centre: bool, blocks: int) -> None:
    for i in range(blocks):
        product = f.pull[i] * _numerator(f, values, i, centre)
        f.slope[i] = f.slope[i] + product if map_ else product
        f.shift[i] = f.shift[i] + f.pull[i] if map_ else f.pull[i]


@part
def split_divisor_gradient(f: Fields, means: Any, threshold: float, grid: Grid) -> None:
    """Send the gradient of ``max(s, c, threshold)`` to s (``slope``) or to c (``spare``)."""
    for row in range(0, grid.rows, ROWS):
        for column in range(0, grid.pitch, width_of(means)):
            i = row * grid.pitch + column
            factor = get(f.factor, i, grid.pitch)
            pull = (0 - get(f.slope, i, grid.pitch)) * factor * factor
            floored = get(f.spread, i, grid.pitch) < _floor(means, column, threshold)
            to_mean = where(get(means, column, 0) < threshold, 0, pull)
            put(f.spare, i, grid.pitch, where(floored, to_mean, 0))
            put(f.slope, i, grid.pitch, where(floored, 0, pull))


@part
def root_gradient(f: Fields, from_means: Any, scale: float, grid: Grid) -> None:
    """From the gradient of s to twice that of s², which is taken as zero where s is."""
    for row in range(0, grid.rows, ROWS):
        for column in range(0, grid.pitch, width_of(from_means)):
            i = row * grid.pitch + column
            spread = get(f.spread, i, grid.pitch)
            pull = (get(f.slope, i, grid.pitch) + get(from_means, column, 0)) * scale / spread
            put(f.slope, i, grid.pitch, where(spread <= 0, 0, pull))


@part
def variance_gradient(f: Fields, grid: Grid) -> None:
    """Carry the gradients of the local mean and variance back to the pixels of their windows."""
    for i in range(grid.blocks):
        f.shift[i] = f.slope[i] * f.excess[i] - f.shift[i] * f.factor[i]
    apply_gain(f.shift, grid)
    apply_gain(f.slope, grid)
    blur_lines(f.spare, f.spread, f.slope, f.shift, f.level, grid, ALONG)
    blur_lines(f.slope, f.shift, f.spare, f.spread, f.level, grid, DOWN)


@part
def mean_gradient(f: Fields, grid: Grid, several_maps: bool) -> None:
    """Carry the gradient of v back through the subtraction of the local mean."""
    for i in range(grid.blocks):
        mean = f.excess[i] - f.map_excess[i] if several_maps else f.excess[i]
        f.shift[i] = f.shift[i] * f.factor[i] + f.slope[i] * mean
    apply_gain(f.shift, grid)
    blur_plane(f.shift, f.spare, grid)
    for i in range(grid.blocks):
        f.shift[i] = f.slope[i] * f.excess[i] - f.shift[i]


@part
def input_gradient(f: Fields, values: Any, centre: bool, maps: int, blocks: int) -> None:
    """One map's gradient, into ``spare``."""
    for i in range(blocks):
        if centre:
            line = f.slope[i] * (values[i] - f.level[i]) + f.shift[i]
        else:
            line = f.slope[i] * values[i]
        f.spare[i] = f.pull[i] * f.factor[i] + line * (1 / maps)
