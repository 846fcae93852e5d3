"""Weighted sums over the window. `strips` describes the order of the work."""

from typing import Any

from lcn.kernels.blocks import (
    ROWS,
    full,
    sqrt,
    width_of,
)
from lcn.kernels.jit import inline, part
from lcn.kernels.strips import (
    Down,
    Grid,
    Pair,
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
    with_gain,
)
from lcn.kernels.views import (
    get,
    get_value,
    put,
    put_row,
)


@inline
def _blur_along(
    total: Any, k: int, held: Any, field: Any, i: int, grid: Grid, room: Pair, squares: Any
) -> Any:
    low, high = inside(beside_held(held, field, i, k, grid, squares), room, k)
    return total + get_value(grid.along.taps, k) * (low + high)


@inline
def _blur_down(total: Any, k: int, strip: Any, row: int, down: Down) -> Any:
    low, high = above_and_below(strip, row, k)
    return total + get_value(down.taps, k) * (low + high)


@part
def blur(out: Any, field: Any, grid: Grid, upcoming: Any, squares: Any, totals: Any) -> None:
    """The weighted sum of the neighbours inside the plane, or of their squares.

    Without ``totals`` the result is that sum, which is its own transpose. With them it is s: the
    root of the mean. Each option is left out by passing None.
    """
    along, down, strip, fetched = grid.along, grid.down, grid.strips[0], 0
    for column in range(0, grid.columns, width_of(field)):
        room = room_of(along, column)
        for row in range(0, grid.rows, ROWS):
            fetched = fetch(upcoming, fetched, grid)
            i = row * grid.pitch + column
            held = hold(field, i, grid, squares)
            result, operands = (
                get_value(along.taps, 0) * held[1],
                (held, field, i, grid, room, squares),
            )
            set_rows(strip, row, over_taps(_blur_along, along.radius, result, operands))
        set_rows(strip, grid.rows, full(strip, 0))

        running = no_rows(field)
        for row in range(0, grid.rows, ROWS):
            fetched = fetch(upcoming, fetched, grid)
            result = get_value(down.taps, 0) * rows_at(strip, row)
            result = over_taps(_blur_down, down.radius, result, (strip, row, down))
            if totals is not None:
                result = sqrt(with_gain(result, grid, row, column))
                running = add_rows(running, result, row, totals)
            put(out, row * grid.pitch + column, grid.pitch, result)
        if totals is not None:
            put_row(totals.line, column, running[0])


@inline
def _add_lines(
    line: Pair, weight: float, own: Any, slopes: Pair, shifts: Pair, levels: Pair
) -> Pair:
    low = shifts[0] + slopes[0] * (own - levels[0])
    high = shifts[1] + slopes[1] * (own - levels[1])
    return line[0] + weight * (slopes[0] + slopes[1]), line[1] + weight * (low + high)


@inline
def _lines_along(
    line: Pair,
    k: int,
    held: Any,
    slope: Any,
    shift: Any,
    level: Any,
    i: int,
    grid: Grid,
    room: Pair,
) -> Pair:
    slopes = inside(beside(slope, i, k, grid, None), room, k)
    shifts = inside(beside(shift, i, k, grid, None), room, k)
    levels = inside(beside_held(held, level, i, k, grid, None), room, k)
    return _add_lines(line, get_value(grid.along.taps, k), held[1], slopes, shifts, levels)


@inline
def _lines_down(
    line: Pair, k: int, slopes: Any, shifts: Any, levels: Any, row: int, down: Down
) -> Pair:
    return _add_lines(
        line,
        get_value(down.taps, k),
        rows_at(levels, row),
        above_and_below(slopes, row, k),
        above_and_below(shifts, row, k),
        above_and_below(levels, row, k),
    )


@part
def blur_lines(
    out_slope: Any,
    out_shift: Any,
    slope: Any,
    shift: Any,
    level: Any,
    grid: Grid,
    upcoming: Any,
) -> None:
    """Blur the lines ``shift + slope * (t - level)``, moving each to its new centre's level.

    The gradient of a variance is such a sum. Expanded about zero instead, it would cancel.
    """
    along, down, (slopes, levels, shifts) = grid.along, grid.down, grid.strips
    pitch, fetched = grid.pitch, 0
    for column in range(0, grid.columns, width_of(level)):
        room = room_of(along, column)
        for row in range(0, grid.rows, ROWS):
            fetched = fetch(upcoming, fetched, grid)
            i, weight = row * pitch + column, get_value(along.taps, 0)
            held = hold(level, i, grid, None)
            line = weight * get(slope, i, pitch), weight * get(shift, i, pitch)
            line = over_taps(
                _lines_along, along.radius, line, (held, slope, shift, level, i, grid, room)
            )
            set_rows(slopes, row, line[0])
            set_rows(shifts, row, line[1])
            set_rows(levels, row, held[1])
        for strip in grid.strips:
            set_rows(strip, grid.rows, full(strip, 0))

        for row in range(0, grid.rows, ROWS):
            fetched = fetch(upcoming, fetched, grid)
            weight = get_value(down.taps, 0)
            line = weight * rows_at(slopes, row), weight * rows_at(shifts, row)
            line = over_taps(_lines_down, down.radius, line, (slopes, shifts, levels, row, down))
            put(out_slope, row * pitch + column, pitch, line[0])
            put(out_shift, row * pitch + column, pitch, line[1])
