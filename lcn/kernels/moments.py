"""The mean and the variance of the window. `strips` describes the order of the work."""

from typing import Any

from lcn.kernels.blocks import (
    ROWS,
    full,
    rows_above,
    sqrt,
    where,
    width_of,
)
from lcn.kernels.jit import inline, part
from lcn.kernels.strips import (
    Down,
    Grid,
    Pair,
    Totals,
    above_and_below,
    add_rows,
    beside,
    beside_held,
    fetch,
    hold,
    inside,
    no_rows,
    over_taps,
    room_of,
    rows_at,
    set_rows,
)
from lcn.kernels.views import (
    get,
    get_column,
    get_row,
    get_value,
    put,
    put_row,
)


@inline
def _add_along(
    sums: Pair,
    k: int,
    held: Any,
    level: Any,
    excess: Any,
    own_excess: Any,
    variance: Any,
    i: int,
    grid: Grid,
    room: Pair,
) -> Pair:
    low, high = beside_held(held, level, i, k, grid, None)
    to_low, to_high = held[1] - low, held[1] - high
    if excess is not None:
        low, high = beside(excess, i, k, grid, None)
        to_low, to_high = to_low - (own_excess - low), to_high - (own_excess - high)
    to_low, to_high = inside((to_low, to_high), room, k)
    if variance is None:
        pair = to_low * to_low + to_high * to_high
    else:
        low, high = inside(beside(variance, i, k, grid, None), room, k)
        pair = (to_low * to_low + low) + (to_high * to_high + high)
    weight = get_value(grid.along.taps, k)
    return sums[0] + weight * (to_low + to_high), sums[1] + weight * pair


@inline
def _pool_along(
    level: Any, excess: Any, variance: Any, grid: Grid, room: Pair, row: int, column: int
) -> tuple[Any, Any, Any]:
    along, i = grid.along, row * grid.pitch + column
    held = hold(level, i, grid, None)
    own_excess = full(level, 0) if excess is None else get(excess, i, grid.pitch)
    # Squares are taken about the centre's own mean, where they cannot cancel badly.
    to_zero = held[1] - own_excess
    steps = get_row(along.outside, column) * to_zero
    squares = steps * to_zero
    if variance is not None:
        squares += get_value(along.taps, 0) * get(variance, i, grid.pitch)
    operands = held, level, excess, own_excess, variance, i, grid, room
    steps, squares = over_taps(_add_along, along.radius, (steps, squares), operands)
    if grid.renormalize:
        steps *= get_row(along.gains, column)
        squares *= get_row(along.gains, column)
    return held[1], steps if excess is None else own_excess + steps, squares - steps * steps


@inline
def _add_down(sums: Any, k: int, rises: Any, variances: Any, row: int, down: Down) -> Any:
    steps, squares, to_low, to_high = sums
    low, high = rows_at(rises, row - k + 1), rows_at(rises, row + k)
    steps += get_value(down.tails, k) * (low - high)
    to_low, to_high = to_low + low, to_high - high
    low, high = above_and_below(variances, row, k)
    squares += get_value(down.taps, k) * ((to_low * to_low + low) + (to_high * to_high + high))
    return steps, squares, to_low, to_high


@inline
def _pool_down(grid: Grid, row: int) -> Pair:
    down, (excesses, rises, variances) = grid.down, grid.strips
    zero = full(rises, -0.0)  # Adding it changes nothing, so the compiler leaves that out.
    sums = zero, get_value(down.taps, 0) * rows_at(variances, row), zero, zero
    steps, squares, _, _ = over_taps(_add_down, down.radius, sums, (rises, variances, row, down))

    if grid.renormalize and not down.radius <= row <= grid.rows - ROWS - down.radius:
        # The sums above saw the edge rows repeated outside the plane. Take those out again.
        to_top = to_bottom = zero
        for k in range(1, down.radius + 1):
            to_top += rows_at(rises, row - k + 1)
            to_bottom -= rows_at(rises, row + k)
        above, below = get_column(down.above, row) * to_top, get_column(down.below, row) * to_bottom
        gains = get_column(down.gains, row)
        steps = (steps - above - below) * gains
        squares = (squares - above * to_top - below * to_bottom) * gains
    return rows_at(excesses, row) + steps, squares - steps * steps


@part
def pool_moments(
    out_excess: Any,
    out_spread: Any,
    level: Any,
    excess: Any,
    variance: Any,
    grid: Grid,
    upcoming: Any,
    totals: Totals,
) -> None:
    """Pool means over the window, and variances by the law of total variance.

    A mean is held as ``level - excess`` and only differences are summed, so a flat region gives
    exactly zero at any level. ``excess`` and ``variance`` may be None for zero. ``out_spread``
    gets s; if it is None, the compiler drops the squares.
    """
    (excesses, rises, variances), zero, fetched = grid.strips, full(level, 0), 0
    for column in range(0, grid.columns, width_of(level)):
        room, own_above, pooled_above = room_of(grid.along, column), zero, zero
        for row in range(0, grid.rows, ROWS):
            fetched = fetch(upcoming, fetched, grid)
            own, pooled, pooled_variance = _pool_along(
                level, excess, variance, grid, room, row, column
            )
            set_rows(excesses, row, pooled)
            # How much each row's mean exceeds that of the row above.
            rise = (own - rows_above(own_above, own)) - (pooled - rows_above(pooled_above, pooled))
            set_rows(rises, row, rise)
            own_above, pooled_above = own, pooled
            if out_spread is not None:
                set_rows(variances, row, pooled_variance)

        set_rows(variances, grid.rows, zero)
        set_rows(rises, grid.rows, zero)
        if grid.renormalize:
            set_rows(rises, 1 - ROWS, zero)
        else:
            last = grid.rows - 1
            fall = get_row(excesses, last * width_of(level))
            fall -= get_row(level, last * grid.pitch + column)
            put_row(rises, grid.rows * width_of(level), fall)

        running = no_rows(level)
        for row in range(0, grid.rows, ROWS):
            fetched = fetch(upcoming, fetched, grid)
            pooled, pooled_variance = _pool_down(grid, row)
            put(out_excess, row * grid.pitch + column, grid.pitch, pooled)
            if out_spread is not None:
                spread = sqrt(where(pooled_variance < 0, 0, pooled_variance) * grid.scale)
                put(out_spread, row * grid.pitch + column, grid.pitch, spread)
                running = add_rows(running, spread, row, totals)
        if out_spread is not None:
            put_row(totals.line, column, running[0])
