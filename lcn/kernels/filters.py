"""Window sums over a tile.

A tile is filtered in strips one register wide: along the rows into a small buffer, which stays in
the first-level cache, and from there down the columns. Along a row, neighbours in another plane
are masked. Down a column, the buffers have zeros at both ends.
"""

from typing import Any, NamedTuple

from lcn.kernels.jit import inline, part
from lcn.kernels.simd import ROWS, full, row_numbers, rows_above, sqrt, sum_rows, where, width_of
from lcn.kernels.views import get, get_column, get_row, get_value, prefetch, put, put_row


class Along(NamedTuple):
    """The window along a row. Taps run from the centre outward."""

    radius: int
    taps: Any
    distances: Any  # 0, 1, 2, ..., which spares a conversion for each tap.
    # For each column: how many neighbours it has in its plane, the weight that sees zeros, and
    # the factor that renormalizes.
    room_left: Any
    room_right: Any
    outside: Any
    gains: Any


class Down(NamedTuple):
    """The window down a column."""

    radius: int
    taps: Any
    tails: Any  # The sum of each tap and those beyond it.
    # For each row: the weights beyond the plane's top and bottom, and the factor that renormalizes.
    above: Any
    below: Any
    gains: Any


class Grid(NamedTuple):
    """What the filters know of a tile."""

    rows: int
    columns: int
    pitch: int
    renormalize: bool
    along: Along
    down: Down
    strips: tuple[Any, Any, Any]


class Upcoming(NamedTuple):
    """Parts of the batch that a filter fetches, so that waiting for them overlaps its work."""

    views: tuple[Any, ...]
    offsets: Any  # Of pairs of cache lines.
    pairs: int  # For each block of each pass.


class Totals(NamedTuple):
    """Where the sums down each column go, and the rows that count."""

    line: Any
    top: int
    bottom: int


@inline
def _fetch(upcoming: Upcoming, done: int, width: int) -> int:
    for view in upcoming.views:
        pair = done
        while pair < done + upcoming.pairs:
            offset = get_value(upcoming.offsets, pair)
            prefetch(view, offset)
            prefetch(view, offset + width)
            pair += 1
    return done + upcoming.pairs


@inline
def add_rows(running: tuple[Any, Any], block: Any, row: int, totals: Totals) -> tuple[Any, Any]:
    """Kahan's sum, so that tall planes lose nothing and equal values keep their mean."""
    if row < totals.top or row + ROWS > totals.bottom:
        number = row_numbers(block)
        block = where(number < totals.top - row, 0, where(number < totals.bottom - row, block, 0))
    total, lost = running
    term = sum_rows(block) - lost
    return total + term, total + term - total - term


@inline
def no_rows(like: Any) -> tuple[Any, Any]:
    zero = sum_rows(full(like, 0))
    return zero, zero


@inline
def with_gain(block: Any, grid: Grid, row: int, column: int) -> Any:
    if grid.renormalize:
        return block * get_column(grid.down.gains, row) * get_row(grid.along.gains, column)
    return block


@inline
def _has_neighbours(along: Along, column: int, k: int) -> tuple[Any, Any]:
    distance = get_value(along.distances, k)
    return (
        get_row(along.room_left, column) >= distance,
        get_row(along.room_right, column) >= distance,
    )


@inline
def _beside(field: Any, i: int, k: int, pitch: int, has: tuple[Any, Any]) -> tuple[Any, Any]:
    return where(has[0], get(field, i - k, pitch), 0), where(has[1], get(field, i + k, pitch), 0)


@inline
def _rows(strip: Any, row: int) -> Any:
    return get(strip, row * width_of(strip), width_of(strip))


@inline
def _set_rows(strip: Any, row: int, block: Any) -> None:
    put(strip, row * width_of(strip), width_of(strip), block)


@part
def blur(out: Any, field: Any, grid: Grid, upcoming: Upcoming, squares: Any, totals: Any) -> None:
    """The weighted sum of the neighbours inside the plane, or of their squares.

    Without ``totals`` the result is that sum, which is its own transpose. With them it is s: the
    root of the mean. Each option is left out by passing None.
    """
    along, down, strip, fetched = grid.along, grid.down, grid.strips[0], 0
    for column in range(0, grid.columns, width_of(field)):
        for row in range(0, grid.rows, ROWS):
            fetched = _fetch(upcoming, fetched, width_of(field))
            i = row * grid.pitch + column
            own = get(field, i, grid.pitch)
            result = get_value(along.taps, 0) * (own if squares is None else own * own)
            for k in range(1, along.radius + 1):
                low, high = _beside(field, i, k, grid.pitch, _has_neighbours(along, column, k))
                pair = low + high if squares is None else low * low + high * high
                result += get_value(along.taps, k) * pair
            _set_rows(strip, row, result)
        _set_rows(strip, grid.rows, full(strip, 0))

        running = no_rows(field)
        for row in range(0, grid.rows, ROWS):
            fetched = _fetch(upcoming, fetched, width_of(field))
            result = get_value(down.taps, 0) * _rows(strip, row)
            for k in range(1, down.radius + 1):
                result += get_value(down.taps, k) * (_rows(strip, row - k) + _rows(strip, row + k))
            if totals is not None:
                result = sqrt(with_gain(result, grid, row, column))
                running = add_rows(running, result, row, totals)
            put(out, row * grid.pitch + column, grid.pitch, result)
        if totals is not None:
            put_row(totals.line, column, running[0])


@inline
def _pool_along(
    level: Any, excess: Any, variance: Any, grid: Grid, row: int, column: int
) -> tuple[Any, Any]:
    along, pitch, i = grid.along, grid.pitch, row * grid.pitch + column
    own = get(level, i, pitch)
    own_excess = full(own, 0) if excess is None else get(excess, i, pitch)
    # Squares are taken about the centre's own mean, where they cannot cancel badly.
    to_zero = own if excess is None else own - own_excess
    steps = get_row(along.outside, column) * to_zero
    squares = steps * to_zero
    if variance is not None:
        squares += get_value(along.taps, 0) * get(variance, i, pitch)

    for k in range(1, along.radius + 1):
        has = _has_neighbours(along, column, k)
        to_low, to_high = own - get(level, i - k, pitch), own - get(level, i + k, pitch)
        if excess is not None:
            to_low -= own_excess - get(excess, i - k, pitch)
            to_high -= own_excess - get(excess, i + k, pitch)
        to_low, to_high = where(has[0], to_low, 0), where(has[1], to_high, 0)
        steps += get_value(along.taps, k) * (to_low + to_high)
        if variance is None:
            pair = to_low * to_low + to_high * to_high
        else:
            low, high = _beside(variance, i, k, pitch, has)
            pair = (to_low * to_low + low) + (to_high * to_high + high)
        squares += get_value(along.taps, k) * pair

    if grid.renormalize:
        steps *= get_row(along.gains, column)
        squares *= get_row(along.gains, column)
    return steps if excess is None else own_excess + steps, squares - steps * steps


@inline
def _pool_down(grid: Grid, row: int) -> tuple[Any, Any]:
    down, (excesses, rises, variances) = grid.down, grid.strips
    steps = to_low = to_high = full(rises, 0)
    squares = get_value(down.taps, 0) * _rows(variances, row)
    for k in range(1, down.radius + 1):
        low, high = _rows(rises, row - k + 1), _rows(rises, row + k)
        steps += get_value(down.tails, k) * (low - high)
        to_low, to_high = to_low + low, to_high - high
        low, high = _rows(variances, row - k), _rows(variances, row + k)
        squares += get_value(down.taps, k) * ((to_low * to_low + low) + (to_high * to_high + high))

    if grid.renormalize and not down.radius <= row <= grid.rows - ROWS - down.radius:
        # The sums above saw the edge rows repeated outside the plane. Take those out again.
        to_top = to_bottom = full(rises, 0)
        for k in range(1, down.radius + 1):
            to_top, to_bottom = (
                to_top + _rows(rises, row - k + 1),
                to_bottom - _rows(rises, row + k),
            )
        above, below = get_column(down.above, row) * to_top, get_column(down.below, row) * to_bottom
        gains = get_column(down.gains, row)
        steps = (steps - above - below) * gains
        squares = (squares - above * to_top - below * to_bottom) * gains
    return _rows(excesses, row) + steps, squares - steps * steps


@part
def pool_moments(
    out_excess: Any,
    out_spread: Any,
    level: Any,
    excess: Any,
    variance: Any,
    grid: Grid,
    upcoming: Upcoming,
    scale: float,
    totals: Totals,
) -> None:
    """Pool means over the window, and variances by the law of total variance.

    A mean is held as ``level - excess`` and only differences are summed, so a flat region gives
    exactly zero at any level. ``excess`` and ``variance`` may be None for zero. ``out_spread``
    gets the root of ``scale`` times the variance; if it is None, the compiler drops the squares.
    """
    (excesses, rises, variances), zero, fetched = grid.strips, full(level, 0), 0
    for column in range(0, grid.columns, width_of(level)):
        own_above = pooled_above = zero
        for row in range(0, grid.rows, ROWS):
            fetched = _fetch(upcoming, fetched, width_of(level))
            own = get(level, row * grid.pitch + column, grid.pitch)
            pooled, pooled_variance = _pool_along(level, excess, variance, grid, row, column)
            _set_rows(excesses, row, pooled)
            # How much each row's mean exceeds that of the row above.
            rise = (own - rows_above(own_above, own)) - (pooled - rows_above(pooled_above, pooled))
            _set_rows(rises, row, rise)
            own_above, pooled_above = own, pooled
            if out_spread is not None:
                _set_rows(variances, row, pooled_variance)

        _set_rows(variances, grid.rows, zero)
        _set_rows(rises, grid.rows, zero)
        if grid.renormalize:
            _set_rows(rises, 1 - ROWS, zero)
        else:
            last = grid.rows - 1
            fall = get_row(excesses, last * width_of(level))
            fall -= get_row(level, last * grid.pitch + column)
            put_row(rises, grid.rows * width_of(level), fall)

        running = no_rows(level)
        for row in range(0, grid.rows, ROWS):
            fetched = _fetch(upcoming, fetched, width_of(level))
            pooled, pooled_variance = _pool_down(grid, row)
            put(out_excess, row * grid.pitch + column, grid.pitch, pooled)
            if out_spread is not None:
                spread = sqrt(where(pooled_variance < 0, 0, pooled_variance) * scale)
                put(out_spread, row * grid.pitch + column, grid.pitch, spread)
                running = add_rows(running, spread, row, totals)
        if out_spread is not None:
            put_row(totals.line, column, running[0])


@part
def blur_lines(
    out_slope: Any,
    out_shift: Any,
    slope: Any,
    shift: Any,
    level: Any,
    grid: Grid,
    upcoming: Upcoming,
) -> None:
    """Blur the lines ``shift + slope * (t - level)``, moving each to its new centre's level.

    The gradient of a variance is such a sum. Expanded about zero instead, it would cancel.
    """
    along, down, (slopes, levels, shifts) = grid.along, grid.down, grid.strips
    pitch, fetched = grid.pitch, 0
    for column in range(0, grid.columns, width_of(level)):
        for row in range(0, grid.rows, ROWS):
            fetched = _fetch(upcoming, fetched, width_of(level))
            i, weight = row * pitch + column, get_value(along.taps, 0)
            own = get(level, i, pitch)
            line = weight * get(slope, i, pitch), weight * get(shift, i, pitch)
            for k in range(1, along.radius + 1):
                has = _has_neighbours(along, column, k)
                line = _add_lines(
                    line,
                    get_value(along.taps, k),
                    own,
                    _beside(slope, i, k, pitch, has),
                    _beside(shift, i, k, pitch, has),
                    _beside(level, i, k, pitch, has),
                )
            _set_rows(slopes, row, line[0])
            _set_rows(shifts, row, line[1])
            _set_rows(levels, row, own)
        for strip in grid.strips:
            _set_rows(strip, grid.rows, full(strip, 0))

        for row in range(0, grid.rows, ROWS):
            fetched = _fetch(upcoming, fetched, width_of(level))
            weight = get_value(down.taps, 0)
            line = weight * _rows(slopes, row), weight * _rows(shifts, row)
            for k in range(1, down.radius + 1):
                line = _add_lines(
                    line,
                    get_value(down.taps, k),
                    _rows(levels, row),
                    (_rows(slopes, row - k), _rows(slopes, row + k)),
                    (_rows(shifts, row - k), _rows(shifts, row + k)),
                    (_rows(levels, row - k), _rows(levels, row + k)),
                )
            put(out_slope, row * pitch + column, pitch, line[0])
            put(out_shift, row * pitch + column, pitch, line[1])


@inline
def _add_lines(
    line: tuple[Any, Any], weight: float, own: Any, slopes: Any, shifts: Any, levels: Any
) -> tuple[Any, Any]:
    low = shifts[0] + slopes[0] * (own - levels[0])
    high = shifts[1] + slopes[1] * (own - levels[1])
    return line[0] + weight * (slopes[0] + slopes[1]), line[1] + weight * (low + high)
