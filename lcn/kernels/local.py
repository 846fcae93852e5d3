"""The forward and backward kernels of every method with a spatial window.

``floor="mean"`` needs sums over a whole plane. A plane in one piece gets them on the way. A plane
in several is swept once for each sum before the sweep that writes the result, so that the scratch
stays the size of a tile.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcn.kernels import stages
from lcn.kernels.filters import Grid
from lcn.kernels.jit import frozen, kernel, part
from lcn.kernels.plans import NOTHING, POWER, VARIANCE, Plan, aligned_empty, plan
from lcn.kernels.simd import ROWS, width_of
from lcn.kernels.stages import Fields
from lcn.kernels.threads import Counter, claim, share
from lcn.kernels.tiles import Region, Tiling, load, locate, store
from lcn.kernels.views import view_of
from lcn.settings import Local

Array = NDArray[Any]

# What a sweep is for. The first two also number the plane means that they yield.
_SUM_SPREAD, _SUM_GRADIENT, _WRITE = range(3)


class _Sweep(NamedTuple):
    purpose: int
    groups: int
    # For planes in pieces: a sum for each tile, and the means of earlier sweeps for each plane.
    sums: Array
    means: Array


@part
def _zero_row(t: Tiling) -> int:
    return -(-t.rows // ROWS) * ROWS


@part
def _unpack(p: Plan, scratch: Array) -> tuple[Fields, Array]:
    """The fields, and a line with one value for each column."""
    start, stride = p.scratch
    zero_row, pitch = _zero_row(p.tiling), p.tiling.pitch
    for field in range((scratch.size - 2 * start) // stride):
        for column in range(pitch):
            scratch[start + field * stride + zero_row * pitch + column] = 0
    line = scratch[:pitch]  # In the margin, from which only masked values are read.
    for column in range(pitch):
        line[column] = 0

    f = Fields(
        view_of(scratch, start),
        view_of(scratch, start + stride),
        view_of(scratch, start + 2 * stride),
        view_of(scratch, start + 3 * stride),
        view_of(scratch, start + 4 * stride),
        view_of(scratch, start + 5 * stride),
        view_of(scratch, start + 6 * stride),
        view_of(scratch, start + 7 * stride),
        view_of(scratch, start + 8 * stride),
        view_of(scratch, start + 9 * stride),
    )
    return f, line


@part
def _grid(p: Plan, upcoming: Any, upcoming_too: Any) -> Grid:
    t = p.tiling
    zero_row = _zero_row(t)
    return Grid(
        t.rows,
        t.pitch,
        zero_row * t.pitch // (ROWS * width_of(upcoming)),
        zero_row,
        p.radii,
        p.taps,
        view_of(p.geometry, 0),
        view_of(p.geometry, t.pitch),
        p.recipe.renormalize,
        (view_of(p.geometry, 3 * t.pitch), view_of(p.geometry, 2 * t.pitch)),
        (upcoming, upcoming_too),
        t.stack * t.width,
    )


@part
def _map(f: Fields, x: Any, t: Tiling, region: Region, map_: int) -> Any:
    """The field that holds a map of x."""
    if map_ == 0:
        return f.level
    load(f.spare, x, t, region, map_)
    return f.spare


@part
def _statistics(
    f: Fields,
    x: Any,
    t: Tiling,
    region: Region,
    grid: Grid,
    centre: bool,
    divisor: int,
    scale: float,
) -> None:
    """Fill ``level``; ``excess`` if the method centres; and ``spread`` if it divides."""
    load(f.level, x, t, region, 0)
    if centre:
        for c in range(1, t.maps):
            stages.add_moments(f, _map(f, x, t, region, c), c, t.maps, grid.blocks)
        if divisor == VARIANCE:
            stages.local_variance(f, grid, t.maps > 1)
        else:
            stages.local_mean(f, grid, t.maps > 1)
        if divisor == POWER:
            stages.centred_power(f, t.maps > 1, grid.blocks)
    elif divisor != NOTHING:
        for c in range(t.maps):
            stages.add_square(f, _map(f, x, t, region, c), c, t.maps, grid.blocks)
    if divisor == POWER:
        stages.blur_plane(f.spread, f.spare, grid)
        stages.apply_gain(f.spread, grid)
    if divisor != NOTHING:
        stages.take_root(f.spread, scale, grid.blocks)


@part
def _plane_means(
    line: Array,
    field: Any,
    t: Tiling,
    core: Region,
    sweep: _Sweep,
    which: int,
    group: int,
    tile: int,
) -> None:
    """Give each column the mean of its plane, or record this piece's share of that mean."""
    known = t.large and sweep.purpose > which
    if not known:
        stages.sum_columns(view_of(line, 0), field, t.pitch, core)
    for first in range(0, core.planes * t.columns, t.columns):
        if known:
            mean = sweep.means[which, group]
        else:
            mean = 0.0
            for column in range(first + core.left, first + core.left + core.columns):
                mean += line[np.uintp(column)]
            mean /= t.height * t.width
            if t.large:
                sweep.sums[group, tile % t.pieces] = mean
        for column in range(first, first + t.columns):
            line[np.uintp(column)] = mean


@kernel
def _forward(
    out_array: Array, x_array: Array, p: Plan, sweep: _Sweep, scratch: Array, counter: Counter
) -> None:
    out, x = view_of(out_array, 0), view_of(x_array, 0)
    f, line = _unpack(p, scratch)
    recipe, t = p.recipe, p.tiling
    # The first sweep leaves s in the output, which spares the second its filters.
    has_spread = recipe.mean_floor and t.large and sweep.purpose == _WRITE
    divisor = NOTHING if has_spread else recipe.divisor
    while True:
        first, last = claim(counter)
        if first >= last:
            return
        for tile in range(first, last):
            group, whole, core = locate(t, sweep.groups, tile)
            following = locate(t, sweep.groups, tile + 1)[1].start
            grid = _grid(p, view_of(x_array, following), view_of(out_array, whole.start))
            _statistics(f, x, t, whole, grid, recipe.centre, divisor, recipe.scale)
            if recipe.mean_floor:
                _plane_means(line, f.spread, t, core, sweep, _SUM_SPREAD, group, tile)
            if sweep.purpose == _SUM_SPREAD:
                store(out, f.spread, t, core, 0)
                continue
            if has_spread:
                load(f.spread, out, t, core, 0)

            if recipe.divisor != NOTHING:
                stages.floored_factor(f, view_of(line, 0), recipe.threshold, grid)
            for c in range(t.maps):
                values = _map(f, x, t, core, c)
                stages.normalize(f, values, recipe.centre, recipe.divisor != NOTHING, grid.blocks)
                store(out, f.spare, t, core, c)


@kernel
def _backward(
    out_array: Array,
    x_array: Array,
    g_array: Array,
    p: Plan,
    sweep: _Sweep,
    scratch: Array,
    counter: Counter,
) -> None:
    out, x, g = view_of(out_array, 0), view_of(x_array, 0), view_of(g_array, 0)
    f, line = _unpack(p, scratch)
    recipe, t = p.recipe, p.tiling
    while True:
        first, last = claim(counter)
        if first >= last:
            return
        for tile in range(first, last):
            group, whole, core = locate(t, sweep.groups, tile)
            following = view_of(x_array, locate(t, sweep.groups, tile + 1)[1].start)
            grid = _grid(p, following, view_of(g_array, whole.start))
            _statistics(f, x, t, whole, grid, recipe.centre, recipe.divisor, recipe.scale)
            if recipe.mean_floor:
                _plane_means(line, f.spread, t, core, sweep, _SUM_SPREAD, group, tile)
            if sweep.purpose == _SUM_SPREAD:
                continue
            for c in range(t.maps):
                load(f.pull, g, t, whole, c)
                stages.add_gradient(f, _map(f, x, t, whole, c), c, recipe.centre, grid.blocks)

            if recipe.divisor == NOTHING:
                stages.fill(f.factor, 1.0, grid.blocks)
                stages.fill(f.slope, 0.0, grid.blocks)
            else:
                stages.floored_factor(f, view_of(line, 0), recipe.threshold, grid)
                stages.split_divisor_gradient(f, view_of(line, 0), recipe.threshold, grid)
                if recipe.mean_floor:
                    _plane_means(line, f.spare, t, core, sweep, _SUM_GRADIENT, group, tile)
                if sweep.purpose == _SUM_GRADIENT:
                    continue
                stages.root_gradient(f, view_of(line, 0), recipe.scale, grid)

            grid = _grid(p, following, view_of(out_array, whole.start))
            if recipe.divisor == VARIANCE:
                stages.variance_gradient(f, grid)
            else:
                if recipe.divisor != NOTHING:
                    stages.apply_gain(f.slope, grid)
                    stages.blur_plane(f.slope, f.spare, grid)
                if recipe.centre:
                    stages.mean_gradient(f, grid, t.maps > 1)
            for c in range(t.maps):
                if t.maps > 1:
                    load(f.pull, g, t, core, c)
                stages.input_gradient(f, _map(f, x, t, core, c), recipe.centre, t.maps, grid.blocks)
                store(out, f.spare, t, core, c)


def _sweep(compiled: Any, purpose: int, p: Plan, arrays: list[Array], means: Array) -> Array:
    t = p.tiling
    groups = arrays[0].size // (t.maps * t.height * t.width)
    sweep = _Sweep(purpose, groups, np.empty((groups if t.large else 0, t.pieces)), means)

    # The forward kernel uses only the first few.
    last = "pull" if compiled is _backward else "map_variance" if t.maps > 1 else "factor"
    fields = Fields._fields.index(last) + 1

    def work(counter: Counter) -> None:
        scratch = aligned_empty(2 * p.scratch.margin + fields * p.scratch.stride, p.taps.dtype)
        compiled(*arrays, p, sweep, scratch, counter)

    share(work, -(-groups // t.stack) * t.pieces, arrays[0].size)
    return sweep.sums


def _run(compiled: Any, settings: Local, x: Array, *gradient: Array) -> Array:
    out = np.empty(x.shape, x.dtype)
    arrays = [out, frozen(x), *map(frozen, gradient)]
    # One window radius for each filter in a row. The gradient passes through them all again.
    reach = 2 if settings.centre and settings.spread == "power" else 1
    p = plan(settings, x.shape[1:], x.dtype, 2 * reach if gradient else reach)
    means = np.empty((2, 0))
    if p.recipe.mean_floor and p.tiling.large:
        means = np.empty((2, x.size // (p.tiling.maps * p.tiling.height * p.tiling.width)))
        summing = plan(settings, x.shape[1:], x.dtype, reach)
        for purpose in (_SUM_SPREAD, _SUM_GRADIENT)[: 1 + len(gradient)]:
            means[purpose] = _sweep(compiled, purpose, summing, arrays, means).sum(axis=1)
        if not gradient:
            p = plan(settings, x.shape[1:], x.dtype, 1)  # Only the local mean is left to find.
    _sweep(compiled, _WRITE, p, arrays, means)
    return out


def forward(settings: Local, x: Array) -> Array:
    return _run(_forward, settings, x)


def backward(settings: Local, x: Array, g: Array) -> Array:
    return _run(_backward, settings, x, g)
