"""The kernel of every method with a spatial window, and of its gradient.

Every method is ``y = (x - level + excess) / max(s, floor)``, less the parts that it lacks;
``level - excess`` is the local mean. The gradient of x is ``g / max(s, floor)`` plus a line in x.

``floor="mean"`` needs sums over a whole plane. A plane in one piece gets them on the way. A plane
in several is swept once for each sum before the sweep that writes the result, so that the scratch
stays the size of a tile.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels import stages, transfers
from lcn.kernels.filters import Totals, Upcoming, blur, blur_lines, pool_moments
from lcn.kernels.jit import frozen, kernel
from lcn.kernels.plans import Plan, grid_of, plan
from lcn.kernels.threads import Counter, claimed, share
from lcn.kernels.tiles import locate
from lcn.kernels.views import CACHE_LINE, first_aligned, view_of
from lcn.settings import Local

Array = NDArray[Any]

# What a sweep is for. The first two also number the plane means that they yield.
_SUM_SPREAD, _SUM_GRADIENT, _WRITE = range(3)


@functools.cache
def _kernel(centre: bool, power: bool, variance: bool, several: bool, gradient: bool) -> Any:
    """The arguments are constants in the kernel, so only the steps that run are compiled.

    ``several`` is whether a group has more than one map.
    """
    divide = power or variance

    @kernel
    def sweep(
        out_array: Array,
        x_array: Array,
        g_array: Array,
        p: Plan,
        purpose: int,
        means: Array,
        sums: Array,
        scratch: Array,
        counter: Counter,
    ) -> None:
        """For planes in pieces, ``sums`` gets each tile's share of the next row of ``means``."""
        out, x, g, t = view_of(out_array, 0), view_of(x_array, 0), view_of(g_array, 0), p.tiling
        groups = x_array.size // (t.maps * t.height * t.width)
        scratch = scratch[first_aligned(scratch) :]
        line, floors, from_floors = scratch, scratch[t.pitch :], scratch[2 * t.pitch :]
        strips, start = scratch[3 * t.pitch :], 3 * (t.pitch + p.strip) + p.margin
        # Stacked planes leave lanes unfilled. A denormal number there would slow all of them.
        scratch[: scratch.size if t.stack > 1 else start] = 0

        level, excess = view_of(scratch, start), view_of(scratch, start + p.field)
        spread = view_of(scratch, start + 2 * p.field)
        if centre and power and not several:
            spread = level  # Which is not needed again. Fewer fields stay in cache better.
        start += 3 * p.field
        map_excess, map_variance = view_of(scratch, start), view_of(scratch, start + p.field)
        start += 2 * p.field if several else 0
        factor, slope = view_of(scratch, start), view_of(scratch, start + p.field)
        shift = view_of(scratch, start + 2 * p.field)

        # The numerator is ``maps - less + plus``, where None stands for zero.
        maps = x if several else None
        less = (level if centre else None) if several else None
        plus = excess if centre else None if several else level
        pooled_excess = map_excess if several else None
        pooled_variance = (map_variance if divide else None) if several else None

        in_pieces, offsets, pairs = t.pieces > 1, view_of(p.offsets, 0), p.offsets.shape[1]
        # The first sweep leaves s in the output, which spares the second its filter.
        has_spread = p.mean_floor and in_pieces and purpose == _WRITE and not gradient

        for tile in claimed(counter):
            group, whole, core = locate(t, groups, tile)
            grid = grid_of(p, strips, whole.planes)
            totals = Totals(view_of(line, 0), core.top, core.top + core.rows)
            next_x = view_of(x_array, locate(t, groups, tile + 1)[1].start)
            this_out = view_of(out_array, whole.start)
            after = view_of(g_array, whole.start) if gradient else this_out
            for_x, for_after = (
                Upcoming((next_x,), offsets, pairs),
                Upcoming((after,), offsets, pairs),
            )
            for_both = Upcoming((next_x, after), offsets, pairs)
            for_out = Upcoming((this_out,), offsets, pairs)

            if gradient and not divide:  # A subtraction's gradient does not depend on x.
                transfers.gather_gradients(None, shift, g, maps, None, None, t, whole)
                stages.mean_gradient(shift, None, None, excess, None, grid)
                blur(slope, shift, grid, for_both, None, None)
                transfers.write_gradient(out, g, maps, None, None, None, None, slope, t, core)
                continue

            if not several:
                transfers.load(level, x, t, whole)
            elif centre:
                transfers.gather_moments(level, map_excess, pooled_variance, x, t, whole)
            elif not has_spread:
                transfers.gather_power(level, x, t, whole)

            if has_spread or not divide:
                if centre:
                    pool_moments(
                        excess, None, level, pooled_excess, None, grid, for_both, 1.0, totals
                    )
                if divide:
                    transfers.load(spread, out, t, core)
            elif variance:
                pool_moments(
                    excess,
                    spread,
                    level,
                    pooled_excess,
                    pooled_variance,
                    grid,
                    for_both,
                    p.scale,
                    totals,
                )
            elif centre:
                pool_moments(excess, None, level, pooled_excess, None, grid, for_x, 1.0, totals)
                if several:
                    stages.centred_power(map_variance, map_variance, excess, map_excess, grid)
                    blur(spread, map_variance, grid, for_after, None, totals)
                else:
                    blur(spread, excess, grid, for_after, True, totals)
            else:
                blur(spread, level, grid, for_both, None if several else True, totals)

            if not divide:
                transfers.write_output(out, maps, less, plus, None, None, t, core)
                continue
            if purpose == _SUM_SPREAD:
                sums[group, tile % t.pieces] = stages.plane_mean(line, t, core, 0)
                if not gradient:
                    transfers.store(out, spread, t, core)
                continue
            for plane in range(core.planes):
                mean = 0.0
                if p.mean_floor:
                    mean = (
                        means[_SUM_SPREAD, group]
                        if in_pieces
                        else stages.plane_mean(line, t, core, plane)
                    )
                stages.set_plane(floors, t, plane, p.threshold if mean < p.threshold else mean)
                if gradient:
                    from_floors[plane * t.columns] = 0 if mean < p.threshold else 1
            if not gradient:
                transfers.write_output(out, maps, less, plus, spread, view_of(floors, 0), t, core)
                continue

            transfers.gather_gradients(
                slope, shift if centre else None, g, maps, less, plus, t, whole
            )
            stages.divisor_gradient(factor, slope, spread, view_of(floors, 0), grid, totals)
            if purpose == _SUM_GRADIENT:
                sums[group, tile % t.pieces] = stages.plane_mean(line, t, core, 0)
                continue
            for plane in range(core.planes):
                mean = 0.0
                if from_floors[plane * t.columns]:
                    mean = (
                        means[_SUM_GRADIENT, group]
                        if in_pieces
                        else stages.plane_mean(line, t, core, plane)
                    )
                stages.set_plane(from_floors, t, plane, mean)
            stages.root_gradient(slope, spread, view_of(from_floors, 0), p.scale, grid)

            # From here on, `spread` holds the slope of the gradient's line.
            if variance:
                stages.variance_gradient(shift, factor, slope, excess, grid)
                blur_lines(spread, excess, slope, shift, level, grid, for_out)
                transfers.write_gradient(
                    out, g, maps, less, None, factor, spread if several else None, excess, t, core
                )
            elif centre:
                blur(spread, slope, grid, for_out, None, None)
                stages.mean_gradient(shift, factor, spread, excess, pooled_excess, grid)
                blur(slope, shift, grid, for_out, None, None)
                transfers.write_gradient(out, g, maps, less, plus, factor, spread, slope, t, core)
            else:
                blur(spread, slope, grid, for_out, None, None)
                transfers.write_gradient(out, g, maps, less, plus, factor, spread, None, t, core)

    return sweep


_NO_MEANS = np.empty((0, 0))


def _sweep(
    compiled: Any, fields: int, arrays: tuple[Array, ...], p: Plan, purpose: int, means: Array
) -> Array:
    t, x = p.tiling, arrays[1]
    groups = x.size // (t.maps * t.height * t.width)
    sums = _NO_MEANS if purpose == _WRITE else np.empty((groups, t.pieces))
    size = 3 * (t.pitch + p.strip) + 2 * p.margin + fields * p.field + CACHE_LINE

    def work(counter: Counter) -> None:
        compiled(*arrays, p, purpose, means, sums, np.empty(size, x.dtype), counter)

    share(work, -(-groups // t.stack) * t.pieces, x.size * max(1, sum(p.radii) // 8))
    return sums


def _run(settings: Local, x: Array, g: Array | None) -> Array:
    out, x = np.empty(x.shape, x.dtype), frozen(x)
    arrays, gradient = (out, x, x if g is None else frozen(g)), g is not None
    power, several = settings.spread == "power", settings.across_maps and x.shape[1] > 1
    compiled = _kernel(settings.centre, power, settings.spread == "variance", several, gradient)
    fields = 3 + 2 * several + 3 * gradient

    # One window radius for each filter in a row. The gradient passes through them all again.
    reach = 2 if settings.centre and power else 1
    p = plan(settings, x.shape[1:], x.dtype, 2 * reach if gradient else reach)
    means = _NO_MEANS
    if settings.mean_floor and p.tiling.pieces > 1:
        means = np.empty((2, len(x) * x.shape[1] // p.tiling.maps))
        summing = plan(settings, x.shape[1:], x.dtype, reach)
        for purpose in (_SUM_SPREAD, _SUM_GRADIENT)[: 1 + gradient]:
            means[purpose] = _sweep(compiled, fields, arrays, summing, purpose, means).sum(axis=1)
        if not gradient:
            p = plan(settings, x.shape[1:], x.dtype, 1)  # Only the local mean is left to find.
    _sweep(compiled, fields, arrays, p, _WRITE, means)
    return out


def forward(settings: Local, x: Array) -> Array:
    return _run(settings, x, None)


def backward(settings: Local, x: Array, g: Array) -> Array:
    return _run(settings, x, g)
