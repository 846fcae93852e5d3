"""Cuts a batch into tiles that fit the cache, and lays their fields out.

Small planes go in the lanes: a field is rows of pixels that each hold one value of every plane.
Large or few ones keep their rows in the lanes, a few planes side by side. Every pixel sees the same
operations either way, so a result does not depend on the batch. The largest planes are cut into
overlapping pieces, one to a tile.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels.runtime.jit import FEATURES
from lcn.kernels.runtime.program import Array, round_up
from lcn.kernels.simd.vectors import REGISTER_BYTES, lanes_for
from lcn.kernels.window.lines import BLOCK

Shape = tuple[int, ...]

# The sizes of a field. On AMD's processors, which alone have SSE4a, the third cache is so near that
# a plane in it is faster than two sweeps over pieces.
WHOLE_BYTES = (1280 if "+sse4a" in FEATURES else 256) << 10
PIECE_BYTES = 208 << 10
IN_LANES_BYTES = 512 << 10
WAVE_BYTES = 8 << 20  # Of the planes that go through all sweeps together, if each is smaller.
_LONGEST_ROW = 1024  # Pixels of a piece.


class Pieces(NamedTuple):
    """Arrays have a row for each piece, and a column for each of the three axes."""

    shape: Shape
    origins: Array
    core_starts: Array  # What a piece has right, and writes; counted from its origin.
    core_shapes: Array


def uncut(plane: Shape) -> Pieces:
    return Pieces(plane, np.zeros((1, 3), int), np.zeros((1, 3), int), np.array([plane]))


def _counts(plane: Shape, halos: Shape, dtype: np.dtype[Any]) -> list[int]:
    """How many pieces there are along each axis."""
    counts, values = [1, 1, 1], PIECE_BYTES / dtype.itemsize
    narrow_first = sorted(range(3), key=lambda axis: plane[axis] * (1, 1, 2)[axis])
    for left, axis in zip((3, 2, 1), narrow_first, strict=True):
        size, halo = plane[axis], halos[axis]
        # Memory streams along rows, so a piece is no taller than its halo makes worthwhile.
        most = _LONGEST_ROW if axis == 2 else max(10 * halo, 32) if left > 1 else values
        side = max(min(values ** (1 / left), most), (16 if axis == 2 else 6) * halo, 1)
        if size > 1.25 * side:
            # An even number keeps two threads equally busy.
            counts[axis] = round_up(math.ceil(size / (side - 2 * halo)), 1 if axis == 2 else 2)
        length = min(size, size // counts[axis] + 2 * halo)
        values /= round_up(length, BLOCK * lanes_for(dtype) if axis == 2 else 1)
    return counts


def stays_whole(plane: Shape, halos: Shape, dtype: np.dtype[Any]) -> bool:
    small = math.prod(plane) * dtype.itemsize <= WHOLE_BYTES
    return small or max(_counts(plane, halos, dtype)) == 1


def keeps_fields(plane: Shape, dtype: np.dtype[Any]) -> bool:
    """Whether the sweeps over a plane keep fields for each other, or compute them again."""
    return math.prod(plane) * dtype.itemsize <= WAVE_BYTES


def pieces(plane: Shape, halos: Shape, dtype: np.dtype[Any]) -> Pieces:
    """All have one shape, and so have their cores, but for the last along each axis."""
    lengths, cuts = [], []
    for size, halo, count in zip(plane, halos, _counts(plane, halos, dtype), strict=True):
        core = -(-size // count)
        lengths.append(length := min(size, core + 2 * halo))
        origins = {
            start: min(max(start - halo, 0), size - length) for start in range(0, size, core)
        }
        cuts.append([(at, start - at, min(size - start, core)) for start, at in origins.items()])
    return Pieces(tuple(lengths), *np.array(list(itertools.product(*cuts))).transpose(2, 0, 1))


class Layout(NamedTuple):
    """Of a tile's fields. Distances are in elements."""

    in_lanes: bool
    planes: int
    rows: int  # Of a plane, times its depth.
    columns: int  # The elements of a row that are in use.
    pitch: int  # Between rows.
    along: int  # Between the pixels of a row.
    beside: int  # Between planes.

    @property
    def size(self) -> int:
        """A block of lines may reach past the last row."""
        return (self.rows + BLOCK - 1) * self.pitch


def _layout(shape: Shape, lanes: int, in_lanes: bool, stack: int) -> Layout:
    planes, beside = (stack * lanes, 1) if in_lanes else (stack, round_up(shape[2], lanes))
    columns = planes * (shape[2] if in_lanes else beside)
    pitch = round_up(columns, BLOCK * lanes)
    if pitch % (32 * lanes) == 0:  # Rows would share the sets of the cache.
        pitch += lanes
    return Layout(
        in_lanes, planes, shape[0] * shape[1], columns, pitch, planes if in_lanes else 1, beside
    )


def of_piece(shape: Shape, dtype: np.dtype[Any]) -> Layout:
    return _layout(shape, lanes_for(dtype), False, 1)


def _cycles(t: Layout, shape: Shape, planes: int, maps: int, lanes: int) -> float:
    """A rough estimate for a forward pass."""
    down = t.rows * round_up(t.columns, BLOCK * lanes) / lanes
    if t.in_lanes:
        rows = t.rows if t.planes % (BLOCK * lanes) == 0 else round_up(t.rows, BLOCK)
        tile = 30 * down + 11 * rows * t.columns / lanes
    else:
        tile = 42 * down + t.planes * (200 + 30 * t.rows)
    # Fields slow down as they outgrow the cache, and so do maps that are read a second time.
    tile *= 1 + down * REGISTER_BYTES / (1 << 20)
    read = t.planes * maps * math.prod(shape) / lanes
    tile += read * 10 * min(1, read * REGISTER_BYTES / (1 << 20)) * (maps > 1)
    return float((tile + 1000) * (-(-planes // t.planes) + 0.5))


def layout(
    shape: Shape, planes: int, maps: int, dtype: np.dtype[Any], in_lanes: bool | None
) -> Layout:
    """The fastest for so many planes, each standing for so many maps. None leaves the kind open."""
    lanes = lanes_for(dtype)
    kinds = [in_lanes] if in_lanes is not None else [False, True][: 1 + fits_lanes(shape)]
    options = [
        _layout(shape, lanes, kind, 1 << n)
        for kind in kinds
        for n in range(min(7, planes.bit_length() + 1))
    ]
    return min(options, key=lambda t: _cycles(t, shape, planes, maps, lanes))


def fits_lanes(shape: Shape) -> bool:
    return math.prod(shape) * REGISTER_BYTES <= IN_LANES_BYTES
