"""What the filters share: the window, and the ways to reach a block's neighbours.

A tile is filtered in strips one register wide: along the rows into a small buffer, which stays in
the first-level cache, and from there down the columns. Along a row, neighbours in another plane
are masked. Down a column, the buffers have zeros at both ends.
"""

from typing import Any, NamedTuple

from lcn.kernels.blocks import (
    AVX512,
    ROWS,
    full_row,
    row_numbers,
    slide,
    sum_rows,
    where,
    width_of,
)
from lcn.kernels.jit import inline
from lcn.kernels.views import (
    get,
    get_column,
    get_row,
    get_run,
    get_value,
    prefetch,
    put_run,
)

Pair = tuple[Any, Any]


class Along(NamedTuple):
    """The window along a row. Taps run from the centre outward."""

    radius: int
    taps: Any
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
    scale: float  # Of a variance.
    strips: tuple[Any, Any, Any]
    # Where a tile's pairs of cache lines lie in the batch, and how many to fetch for each block.
    offsets: Any
    pairs: int


class Totals(NamedTuple):
    """Where the sums down each column go, and the rows that count."""

    line: Any
    top: int
    bottom: int


@inline
def fetch(upcoming: tuple[Any, ...], done: int, grid: Grid) -> int:
    """Ask for the next share of some tiles of the batch, so that waiting overlaps the work."""
    for view in upcoming:
        pair = done
        while pair < done + grid.pairs:
            offset = get_value(grid.offsets, pair)
            prefetch(view, offset)
            prefetch(view, offset + width_of(view))
            pair += 1
    return done + grid.pairs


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
    return full_row(like, 0), full_row(like, 0)


@inline
def with_gain(block: Any, grid: Grid, row: int, column: int) -> Any:
    if grid.renormalize:
        return block * get_column(grid.down.gains, row) * get_row(grid.along.gains, column)
    return block


@inline
def over_taps(step: Any, radius: int, sums: Any, operands: Any) -> Any:
    """Apply ``sums = step(sums, k, *operands)`` for k from 1 to the radius.

    The nearest taps are written out. With k constant, they share their loads and masks.
    """
    if radius >= 1:
        sums = step(sums, 1, *operands)
        if radius >= 2:
            sums = step(sums, 2, *operands)
            if radius >= 3:
                sums = step(sums, 3, *operands)
                if radius >= 4:
                    sums = step(sums, 4, *operands)
                    for k in range(5, radius + 1):
                        sums = step(sums, k, *operands)
    return sums


@inline
def room_of(along: Along, column: int) -> Pair:
    return get_row(along.room_left, column), get_row(along.room_right, column)


@inline
def inside(neighbours: Pair, room: Pair, k: int) -> Pair:
    return where(room[0] >= k, neighbours[0], 0), where(room[1] >= k, neighbours[1], 0)


@inline
def beside(field: Any, i: int, k: int, grid: Grid, squares: Any) -> Pair:
    low, high = get(field, i - k, grid.pitch), get(field, i + k, grid.pitch)
    return (low, high) if squares is None else (low * low, high * high)


@inline
def hold(field: Any, i: int, grid: Grid, squares: Any) -> tuple[Any, Any, Any]:
    """A block, between the two that its neighbours will be made from."""
    own = get(field, i, grid.pitch)
    left, right = beside(field, i, width_of(field), grid, squares)
    return left, own if squares is None else own * own, right


@inline
def beside_held(held: Any, field: Any, i: int, k: int, grid: Grid, squares: Any) -> Pair:
    """A 64-byte load that is not aligned costs two permutes. Registers hold one field."""
    if AVX512 and k <= width_of(field):
        return slide(held[0], held[1], width_of(field) - k), slide(held[1], held[2], k)
    return beside(field, i, k, grid, squares)


@inline
def rows_at(strip: Any, row: int) -> Any:
    return get_run(strip, row * width_of(strip))


@inline
def above_and_below(strip: Any, row: int, k: int) -> Pair:
    return rows_at(strip, row - k), rows_at(strip, row + k)


@inline
def set_rows(strip: Any, row: int, block: Any) -> None:
    put_run(strip, row * width_of(strip), block)
