"""A thread's working memory, and the tile's grid on it."""

from typing import Any, NamedTuple

from numba.extending import register_jitable
from numpy.typing import NDArray

from lcn.kernels.blocks import REGISTER_BYTES, ROWS, width_of
from lcn.kernels.jit import inline
from lcn.kernels.plans import Plan
from lcn.kernels.strips import Along, Down, Grid
from lcn.kernels.views import CACHE_LINE, first_aligned, view_of

Array = NDArray[Any]


class Scratch(NamedTuple):
    # One value for each column of the tile.
    totals: Any
    means: Any  # c.
    from_means: Any  # Its gradient, shared out.
    strips: tuple[Any, Any, Any]
    # Fields, with one value for each pixel. A kernel that has no use for the last gets no room.
    level: Any  # The first map.
    excess: Any  # Of the level over the local mean.
    spread: Any  # s.
    map_excess: Any  # Of the level over the mean of the maps.
    map_variance: Any
    factor: Any  # The reciprocal of the divisor.
    # The gradient's line. They start as the sums over the maps of g * v and of g.
    slope: Any
    shift: Any


@register_jitable
def _sizes(p: Plan, lanes: int) -> tuple[int, int, int]:
    """Of a strip, of the margin into which masked reads may stray, and of a field."""
    t = p.tiling
    margin = t.pitch + p.radii[1] // lanes * lanes
    # An odd number of registers keeps the fields from sharing cache sets.
    return (t.rows + 2 * (p.radii[0] + ROWS)) * lanes, margin, (t.rows + ROWS) * t.pitch | lanes


def scratch_size(p: Plan, several: bool, gradient: bool) -> int:
    strip, margin, field = _sizes(p, REGISTER_BYTES // p.along.itemsize)
    fields = 8 if gradient else 5 if several else 3
    return CACHE_LINE + 3 * (p.tiling.pitch + strip) + 2 * margin + fields * field


@inline
def carve(memory: Array, p: Plan) -> Scratch:
    memory, pitch = memory[first_aligned(memory) :], p.tiling.pitch
    strip, margin, field = _sizes(p, width_of(memory))
    first_row = 3 * pitch + (p.radii[0] + ROWS) * width_of(memory)
    start = 3 * (pitch + strip) + margin
    memory[:start] = 0
    return Scratch(
        view_of(memory, 0),
        view_of(memory, pitch),
        view_of(memory, 2 * pitch),
        (
            view_of(memory, first_row),
            view_of(memory, first_row + strip),
            view_of(memory, first_row + 2 * strip),
        ),
        view_of(memory, start),
        view_of(memory, start + field),
        view_of(memory, start + 2 * field),
        view_of(memory, start + 3 * field),
        view_of(memory, start + 4 * field),
        view_of(memory, start + 5 * field),
        view_of(memory, start + 6 * field),
        view_of(memory, start + 7 * field),
    )


@inline
def _row(table: Array, number: int) -> Any:
    return view_of(table, number * table.shape[1])


@inline
def grid_of(p: Plan, scratch: Scratch, planes: int) -> Grid:
    a, d = p.along, p.down
    return Grid(
        p.tiling.rows,
        planes * p.tiling.columns,
        p.tiling.pitch,
        p.renormalize,
        Along(p.radii[1], _row(a, 0), _row(a, 1), _row(a, 2), _row(a, 3), _row(a, 4)),
        Down(p.radii[0], _row(d, 0), _row(d, 1), _row(d, 2), _row(d, 3), _row(d, 4)),
        p.scale,
        scratch.strips,
        view_of(p.offsets, 0),
        p.offsets.shape[1],
    )
