"""Window sums down the columns or along the rows of a tile.

A tile's planes stand side by side, so small planes fill the registers together. Along a row,
neighbours in another plane are masked to zero. Down a column, those outside are read from the
row of zeros that follows each field.
"""

from typing import Any, NamedTuple

from lcn.kernels.jit import inline
from lcn.kernels.simd import ROWS, full, row_numbers, where, width_of
from lcn.kernels.views import get, prefetch, put, roll_down, roll_up, slide

DOWN, ALONG = 0, 1


class Grid(NamedTuple):
    """What the filters know of a tile. Pairs are indexed by the axis."""

    rows: int
    pitch: int
    blocks: int
    zero_row: int
    radii: tuple[int, int]  # Cut to what a plane can hold.
    # From the centre outward, then the total weight of those cut off. A third row counts
    # 0, 1, 2, ..., which spares a conversion for each tap.
    taps: Any
    # For each column, how many neighbours it has in its plane.
    room_left: Any
    room_right: Any
    renormalize: bool
    # The reciprocal of the weight inside the plane: a block for each ROWS rows, and one row.
    gains: tuple[Any, Any]
    # Parts of the batch that are needed next, and their pitch. Each axis's filters fetch one of
    # them, so that waiting for memory overlaps with arithmetic.
    upcoming: tuple[Any, Any]
    upcoming_pitch: int


@inline
def gain(grid: Grid, axis: int, row: int, column: int) -> Any:
    return grid.gains[DOWN][row // ROWS] if axis == DOWN else get(grid.gains[ALONG], column, 0)


@inline
def _fetch_ahead(grid: Grid, axis: int, row: int, column: int) -> None:
    for r in range(ROWS):
        start = (row + r) * grid.upcoming_pitch
        prefetch(grid.upcoming[axis], start + column)
        if column == 0:  # A row that starts within a cache line ends within another.
            prefetch(grid.upcoming[axis], start + grid.pitch - 1)


@inline
def _has_neighbours(grid: Grid, axis: int, row: int, column: int, k: int) -> tuple[Any, Any]:
    if axis == DOWN:
        number = row_numbers(grid.room_left)
        return number >= k - row, number < grid.rows - row - k
    distance = grid.taps[2, k]
    return get(grid.room_left, column, 0) >= distance, get(grid.room_right, column, 0) >= distance


@inline
def _start(field: Any, grid: Grid, axis: int, row: int, column: int) -> tuple[Any, Any, Any]:
    """A block, between the two that its neighbours will be made from."""
    i = row * grid.pitch + column
    own = get(field, i, grid.pitch)
    if axis == DOWN:
        return own, own, where(row_numbers(own) < grid.rows - row, own, 0)
    return get(field, i - width_of(own), grid.pitch), own, get(field, i + width_of(own), grid.pitch)


@inline
def _step(
    field: Any, held: tuple[Any, Any, Any], grid: Grid, axis: int, row: int, column: int, k: int
) -> tuple[Any, Any, Any]:
    """What to hold for the next step, and the two neighbours at distance k = 1, 2, ..."""
    low, own, high = held
    if axis == DOWN:
        above, below = row - k, row + ROWS - 1 + k
        low = roll_up(field, (above if above >= 0 else grid.zero_row) * grid.pitch + column, low)
        below = below if below < grid.rows else grid.zero_row
        high = roll_down(field, below * grid.pitch + column, high)
        return (low, own, high), low, high
    i = row * grid.pitch + column
    if grid.radii[ALONG] <= width_of(own):
        low = slide(field, i - k, grid.pitch, low, own, width_of(own) - k)
        high = slide(field, i + k, grid.pitch, own, high, k)
    else:
        low, high = get(field, i - k, grid.pitch), get(field, i + k, grid.pitch)
    has_low, has_high = _has_neighbours(grid, axis, row, column, k)
    return held, where(has_low, low, 0), where(has_high, high, 0)


@inline
def blur(out: Any, field: Any, grid: Grid, axis: int) -> None:
    """The weighted sum of the neighbours inside the plane. It is its own transpose."""
    for row in range(0, grid.rows, ROWS):
        for column in range(0, grid.pitch, width_of(field)):
            _fetch_ahead(grid, axis, row, column)
            held = _start(field, grid, axis, row, column)
            result = grid.taps[axis, 0] * held[1]
            for k in range(1, grid.radii[axis] + 1):
                held, low, high = _step(field, held, grid, axis, row, column, k)
                result += grid.taps[axis, k] * (low + high)
            put(out, row * grid.pitch + column, grid.pitch, result)


@inline
def pool_moments(
    out_excess: Any,
    out_variance: Any,
    level: Any,
    excess: Any,
    variance: Any,
    grid: Grid,
    axis: int,
) -> None:
    """Pool means, and variances by the law of total variance, over the window.

    A mean is held as ``level - excess`` and only differences are summed, so a flat region gives
    exactly zero at any level. ``excess`` and ``variance`` may be None for zero, and
    ``out_variance`` None if it is not wanted.
    """
    zero = full(level, 0)
    for row in range(0, grid.rows, ROWS):
        for column in range(0, grid.pitch, width_of(level)):
            _fetch_ahead(grid, axis, row, column)
            levels = _start(level, grid, axis, row, column)
            excesses = variances = zero, zero, zero
            if excess is not None:
                excesses = _start(excess, grid, axis, row, column)
            if variance is not None:
                variances = _start(variance, grid, axis, row, column)
            # Squares are taken about the centre's own mean, where they cannot cancel badly.
            pivot = zero if out_variance is None else excesses[1]
            # Taps that were cut off see zeros, or are dropped.
            to_zero = levels[1] - pivot
            cut_off = grid.taps[axis, grid.radii[axis] + 1] * to_zero
            steps = cut_off + grid.taps[axis, 0] * (excesses[1] - pivot)
            squares = cut_off * to_zero + grid.taps[axis, 0] * variances[1]

            for k in range(1, grid.radii[axis] + 1):
                weight = grid.taps[axis, k]
                levels, low, high = _step(level, levels, grid, axis, row, column, k)
                to_low, to_high = levels[1] - low, levels[1] - high
                if excess is not None:
                    excesses, low, high = _step(excess, excesses, grid, axis, row, column, k)
                    to_low += low - pivot
                    to_high += high - pivot
                if grid.renormalize:
                    has_low, has_high = _has_neighbours(grid, axis, row, column, k)
                    to_low, to_high = where(has_low, to_low, 0), where(has_high, to_high, 0)
                steps += weight * (to_low + to_high)
                pair = to_low * to_low + to_high * to_high
                if variance is not None:
                    variances, low, high = _step(variance, variances, grid, axis, row, column, k)
                    pair += low + high
                squares += weight * pair

            if grid.renormalize:
                steps *= gain(grid, axis, row, column)
                squares *= gain(grid, axis, row, column)
            i = row * grid.pitch + column
            put(out_excess, i, grid.pitch, pivot + steps)
            if out_variance is not None:
                variance_here = squares - steps * steps
                put(out_variance, i, grid.pitch, where(variance_here < 0, 0, variance_here))


@inline
def blur_lines(
    out_slope: Any, out_value: Any, slope: Any, value: Any, level: Any, grid: Grid, axis: int
) -> None:
    """Blur the lines ``value + slope * (t - level)``, moving each to its new centre's level.

    The gradient of a variance is such a sum. Expanded about zero instead, it would cancel.
    """
    for row in range(0, grid.rows, ROWS):
        for column in range(0, grid.pitch, width_of(level)):
            _fetch_ahead(grid, axis, row, column)
            levels = _start(level, grid, axis, row, column)
            slopes = _start(slope, grid, axis, row, column)
            values = _start(value, grid, axis, row, column)
            new_slope, new_value = grid.taps[axis, 0] * slopes[1], grid.taps[axis, 0] * values[1]
            for k in range(1, grid.radii[axis] + 1):
                slopes, low_slope, high_slope = _step(slope, slopes, grid, axis, row, column, k)
                new_slope += grid.taps[axis, k] * (low_slope + high_slope)
                levels, low, high = _step(level, levels, grid, axis, row, column, k)
                pair = low_slope * (levels[1] - low) + high_slope * (levels[1] - high)
                values, low, high = _step(value, values, grid, axis, row, column, k)
                new_value += grid.taps[axis, k] * (pair + low + high)
            put(out_slope, row * grid.pitch + column, grid.pitch, new_slope)
            put(out_value, row * grid.pitch + column, grid.pitch, new_value)
