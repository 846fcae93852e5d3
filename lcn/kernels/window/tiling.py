"""Cuts a batch into tiles that fit the cache, and lays their fields out.

Small planes go in the lanes: a field is rows of pixels that each hold one value of every plane.
Large or few ones keep their rows in the lanes, a few planes side by side, and are transposed for
the passes along a row. The largest are cut into overlapping pieces, which count as planes of their
own. Every pixel sees the same operations either way, so a result does not depend on the batch.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels.runtime.program import Array, round_up
from lcn.kernels.simd.vectors import REGISTER_BYTES, lanes_for
from lcn.kernels.window.lines import BLOCK

Shape = tuple[int, ...]

# The sizes of a field.
WHOLE_BYTES = 256 << 10
WHOLE_BYTES_WITH_MEAN = 1280 << 10  # A plane in pieces is swept again, so larger ones stay whole.
PIECE_BYTES = 192 << 10
WIDEST_WHOLE = 4096  # Pixels. A transposed strip of longer rows would leave the cache.
_LONGEST_ROW = 1024  # Of a piece.
IN_LANES_BYTES = 512 << 10


class Pieces(NamedTuple):
    """Arrays have a row for each piece, and a column for each of the three axes."""

    shape: Shape
    origins: Array
    core_starts: Array  # What a piece has right, and writes; counted from its origin.
    core_shapes: Array


def uncut(plane: Shape) -> Pieces:
    return Pieces(plane, np.zeros((1, 3), int), np.zeros((1, 3), int), np.array([plane]))


def pieces(plane: Shape, halos: Shape, values: float) -> Pieces:
    """Of about so many values, and all of one shape."""
    lengths = list(plane)
    for left, axis in zip(
        (3, 2, 1), np.argsort(np.multiply(plane, (1, 1, 2)), kind="stable"), strict=True
    ):
        # Memory streams along rows, so a piece is no taller than its halo makes worthwhile.
        most = _LONGEST_ROW if axis == 2 else max(12 * halos[axis], 32) if left > 1 else values
        side = max(min(values ** (1 / left), most), 6 * halos[axis], 1)
        if plane[axis] > 1.25 * side:
            count = math.ceil((plane[axis] - 2 * halos[axis]) / (side - 2 * halos[axis]))
            least = -(-(plane[axis] - 2 * halos[axis]) // count) + 2 * halos[axis]
            lengths[axis] = min(plane[axis], round_up(least, 16 if least > 64 else 1))
        values /= lengths[axis]
    cuts = []
    for size, length, halo in zip(plane, lengths, halos, strict=True):
        starts = np.append(np.arange(0, size - length, max(length - 2 * halo, 1)), size - length)
        edges = np.r_[0, starts[:-1] + length - halo, size]
        cuts.append(np.stack([starts, edges[:-1] - starts, np.diff(edges)]))
    grid = np.indices([cut.shape[1] for cut in cuts]).reshape(3, -1)
    found = np.stack([cut[:, index] for cut, index in zip(cuts, grid, strict=True)], axis=2)
    return Pieces(tuple(lengths), *found)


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
        return int(round_up(self.rows, BLOCK) * self.pitch)


def _layout(shape: Shape, lanes: int, in_lanes: bool, stack: int) -> Layout:
    planes, beside = (stack * lanes, 1) if in_lanes else (stack, round_up(shape[2], lanes))
    columns = planes * (shape[2] if in_lanes else beside)
    pitch = round_up(columns, BLOCK * lanes)
    if pitch % (32 * lanes) == 0:  # Rows would share the sets of the cache.
        pitch += lanes
    return Layout(
        in_lanes, planes, shape[0] * shape[1], columns, pitch, planes if in_lanes else 1, beside
    )


def _cycles(t: Layout, shape: Shape, planes: int, maps: int, lanes: int) -> float:
    """A rough estimate for a forward pass."""
    down = t.rows * round_up(t.columns, BLOCK * lanes) / lanes
    if t.in_lanes:
        rows = t.rows if t.planes % (BLOCK * lanes) == 0 else round_up(t.rows, BLOCK)
        tile = 30 * down + 11 * rows * t.columns / lanes
    else:
        turned = round_up(t.rows * t.planes, BLOCK * lanes) * shape[2] / lanes
        tile = 27 * down + 27 * turned + t.planes * (200 + 10 * t.rows)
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
