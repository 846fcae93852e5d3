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
from lcn.kernels.blurs import blur, blur_lines
from lcn.kernels.denormals import flush_denormals, restore_mode
from lcn.kernels.jit import frozen, kernel
from lcn.kernels.moments import pool_moments
from lcn.kernels.plans import Plan, plan
from lcn.kernels.scratch import carve, grid_of, scratch_size
from lcn.kernels.strips import Totals
from lcn.kernels.threads import Counter, claimed, share
from lcn.kernels.tiles import locate, start_of
from lcn.kernels.transfers import Floor
from lcn.kernels.views import image_view, view_of
from lcn.settings import Local

Array = NDArray[Any]

# What a sweep is for. The first two also number the plane means that they yield.
_SUM_SPREAD, _SUM_GRADIENT, _WRITE = range(3)
_NO_MEANS = np.empty((2, 0))


@functools.cache
def _kernel(
    centre: bool, power: bool, variance: bool, several: bool, gradient: bool, step: int, as_is: bool
) -> Any:
    """The arguments are constants in the kernel, so only the steps that run are compiled.

    ``several`` is whether a group has more than one map, ``step`` how many values of x make a
    pixel, and ``as_is`` whether x has the type and the layout of the output.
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
        memory: Array,
        counter: Counter,
    ) -> None:
        """For planes in pieces, ``sums`` gets each tile's share of the next row of ``means``."""
        out, g, t = view_of(out_array, 0), view_of(g_array, 0), p.tiling
        x = image_view(x_array, 0, out, step)
        groups = x_array.size // (t.maps * t.height * t.width)
        f = carve(memory, p)
        floor, level, excess = Floor(f.means, p.threshold), f.level, f.excess
        # Where the level is not needed again, s replaces it. Fewer fields stay in cache better.
        spread = level if centre and power and not several else f.spread
        map_excess = f.map_excess if several else None
        map_variance = f.map_variance if several and divide else None
        # The numerator is ``maps - less + plus``, where None stands for zero.
        maps = x if several else None
        less = level if several and centre else None
        plus = excess if centre else None if several else level
        # The first sweep leaves s in the output, which spares the second its filter.
        second = _SUM_GRADIENT if gradient else _WRITE
        has_spread = p.mean_floor and t.pieces > 1 and purpose == second

        mode = flush_denormals()
        for tile in claimed(counter):
            group, whole, core = locate(t, groups, tile)
            grid, totals = (
                grid_of(p, f, whole.planes),
                Totals(f.totals, core.top, core.top + core.rows),
            )
            # What the filters fetch meanwhile.
            this, following = start_of(t, whole), start_of(t, locate(t, groups, tile + 1)[1])
            this_out = view_of(out_array, this)
            next_x = view_of(x_array, following) if as_is else this_out
            after = view_of(g_array, this) if gradient else this_out
            both = next_x, after

            if gradient and not divide:  # A subtraction's gradient does not depend on x.
                transfers.gather_gradients(None, f.shift, g, maps, None, None, t, whole)
                stages.mean_gradient(f.shift, None, None, excess, None, grid)
                next_g = view_of(g_array, following)
                blur(f.slope, f.shift, grid, (next_g, this_out), None, None)
                transfers.write_gradient(out, g, maps, None, None, None, None, f.slope, t, core)
                continue

            # The local mean, and s.
            if not several:
                transfers.load(level, x, t, whole)
            elif centre:
                transfers.gather_moments(level, map_excess, map_variance, x, t, whole)
            elif not has_spread:
                transfers.gather_power(level, x, t, whole)
            if has_spread or not divide:
                if centre:
                    pool_moments(excess, None, level, map_excess, None, grid, both, totals)
                if divide:
                    transfers.load(spread, out, t, core)
            elif variance:
                pool_moments(excess, spread, level, map_excess, map_variance, grid, both, totals)
            elif centre:
                pool_moments(excess, None, level, map_excess, None, grid, (next_x,), totals)
                if several:
                    stages.centred_power(map_variance, excess, map_excess, grid)
                    blur(spread, map_variance, grid, (after,), None, totals)
                else:
                    blur(spread, excess, grid, (after,), True, totals)
            else:
                blur(spread, level, grid, both, None if several else True, totals)

            # c, and the output.
            if not divide:
                transfers.write_output(out, maps, less, plus, None, floor, t, core)
                continue
            if purpose == _SUM_SPREAD:
                sums[group, tile % t.pieces] = stages.plane_mean(f.totals, t, core, 0)
                transfers.store(out, spread, t, core)
                continue
            if p.mean_floor:
                stages.set_means(f.means, f.totals, t, core, means[_SUM_SPREAD], group)
            if not gradient:
                transfers.write_output(out, maps, less, plus, spread, floor, t, core)
                continue

            # The gradient of s².
            factor, slope, shift = f.factor, f.slope, f.shift
            pulls = shift if centre else None
            transfers.gather_gradients(slope, pulls, g, maps, less, plus, t, whole)
            stages.divisor_gradient(factor, slope, spread, floor, grid, totals)
            if purpose == _SUM_GRADIENT:
                sums[group, tile % t.pieces] = stages.plane_mean(f.totals, t, core, 0)
                continue
            if p.mean_floor:
                stages.set_means(f.from_means, f.totals, t, core, means[_SUM_GRADIENT], group)
            stages.root_gradient(slope, spread, f.from_means, grid)

            # Back through the filters. The blurred slope replaces s.
            if variance:
                stages.variance_gradient(shift, factor, slope, excess, grid)
                blur_lines(spread, excess, slope, shift, level, grid, (this_out,))
                tilt = spread if several else None
                transfers.write_gradient(out, g, maps, less, None, factor, tilt, excess, t, core)
            elif centre:
                blur(spread, slope, grid, (this_out,), None, None)
                stages.mean_gradient(shift, factor, spread, excess, map_excess, grid)
                blur(slope, shift, grid, (this_out,), None, None)
                transfers.write_gradient(out, g, maps, less, plus, factor, spread, slope, t, core)
            else:
                blur(spread, slope, grid, (this_out,), None, None)
                transfers.write_gradient(out, g, maps, less, plus, factor, spread, None, t, core)
        restore_mode(mode)

    return sweep


def _run(settings: Local, out: Array, x: Array, g: Array | None) -> Array:
    """``x`` is in C order, or is what `conversion.is_image` accepts."""
    step, gradient = 1 if x.flags.c_contiguous else x.shape[1], g is not None
    values = frozen(x if step == 1 else x.transpose(0, 2, 3, 1))
    pulls = frozen(out if g is None else g)
    power, several = settings.spread == "power", settings.across_maps and x.shape[1] > 1
    variance, as_is = settings.spread == "variance", step == 1 and x.dtype == out.dtype
    compiled = _kernel(settings.centre, power, variance, several, gradient, step, as_is)
    groups = len(x) if several else len(x) * x.shape[1]

    def planned(reach: int) -> Plan:
        return plan(settings, x.shape[1:], out.dtype, reach)

    def sweep(p: Plan, purpose: int, means: Array) -> Array:
        sums = _NO_MEANS if purpose == _WRITE else np.empty((groups, p.tiling.pieces))
        size = scratch_size(p, several, gradient)

        def work(counter: Counter) -> None:
            compiled(
                out, values, pulls, p, purpose, means, sums, np.empty(size, out.dtype), counter
            )

        tiles = -(-groups // p.tiling.stack) * p.tiling.pieces
        share(work, tiles, x.size * max(1, sum(p.radii) // 8))
        return sums

    # One window radius for each filter in a row. The gradient passes through them all again.
    reach = 2 if settings.centre and power else 1
    p, means = planned(2 * reach if gradient else reach), _NO_MEANS
    if settings.mean_floor and p.tiling.pieces > 1:
        means = np.empty((2, groups))
        means[_SUM_SPREAD] = sweep(planned(reach), _SUM_SPREAD, means).sum(axis=1)
        second = planned(1)  # Only the local mean is left to find.
        if gradient:
            means[_SUM_GRADIENT] = sweep(second, _SUM_GRADIENT, means).sum(axis=1)
        else:
            p = second
    sweep(p, _WRITE, means)
    return out


def forward(settings: Local, x: Array, dtype: np.dtype[Any] | None = None) -> Array:
    return _run(settings, np.empty(x.shape, x.dtype if dtype is None else dtype), x, None)


def backward(settings: Local, x: Array, g: Array) -> Array:
    return _run(settings, np.empty(x.shape, x.dtype), x, g)
