"""Cuts a batch into tiles that stay in cache.

The batch is seen as (groups, maps, height, width), where the maps of a group share their
statistics. A tile is several whole planes side by side, or one piece of a large plane with a halo
around it. Either way the filters see small images with their own borders; what that gets wrong
lies in the halo, which is never written out. All tiles of a batch have the same shape.
"""

import math
from typing import NamedTuple

from lcn.kernels.blocks import REGISTER_BYTES
from lcn.kernels.jit import inline

_STACK_BYTES = 8 * 1024  # Of one field, so that all of them fit in the first-level cache.
_PIECE_BYTES = 96 * 1024  # Likewise for the second level.


class Tiling(NamedTuple):
    maps: int
    height: int
    width: int
    stack: int  # Planes in a tile.
    rows: int
    columns: int
    pitch: int
    core_rows: int
    core_columns: int
    pieces_across: int
    pieces: int


class Region(NamedTuple):
    """The same rectangle in each of a tile's planes."""

    # In the batch: the number of the first map of the first plane, and the first pixel in it.
    map: int
    pixel: int
    # In the tile.
    top: int
    left: int
    rows: int
    columns: int
    planes: int


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _cut(size: int, target: int, halo: int, multiple: int) -> tuple[int, int]:
    """Even pieces of about ``target``: their size with the halo, and without it."""
    core = math.ceil(size / math.ceil(size / max(target - 2 * halo, 6 * halo, 1)))
    whole = round_up(core + 2 * halo, multiple)
    return (size, size) if whole >= size else (whole, whole - 2 * halo)


def _pitch(columns: int, lanes: int) -> int:
    """Room for a register to overhang, and an odd number, so that rows share no cache sets."""
    return round_up(columns, lanes) + lanes | lanes


def tiling(
    maps: int, height: int, width: int, halo: tuple[int, int], itemsize: int, whole_bytes: int
) -> Tiling:
    """Plan the tiles, keeping planes of up to ``whole_bytes`` in one piece.

    The plan does not depend on the batch size, so neither do the results.
    """
    lanes = REGISTER_BYTES // itemsize
    rows = core_rows = height
    columns = core_columns = width
    if height * _pitch(width, lanes) * itemsize > whole_bytes:
        area = _PIECE_BYTES // itemsize // min(maps, 2)  # Several maps take twice the fields.
        # Wide pieces read memory in long runs.
        target = max(area // height, math.isqrt(2 * area))
        columns, core_columns = _cut(width, target, halo[1], lanes)
        rows, core_rows = _cut(height, area // _pitch(columns, lanes), halo[0], 4)
    across = math.ceil(width / core_columns)
    pieces = across * math.ceil(height / core_rows)

    most = max(1, lanes // columns, _STACK_BYTES // (itemsize * rows * columns))
    stacks = [1] if pieces > 1 else range(most, max(most - lanes, 0), -1)
    stack = max(stacks, key=lambda planes: planes / round_up(planes * columns, lanes))
    return Tiling(
        maps=maps,
        height=height,
        width=width,
        stack=stack,
        rows=rows,
        columns=columns,
        pitch=_pitch(stack * columns, lanes),
        core_rows=core_rows,
        core_columns=core_columns,
        pieces_across=across,
        pieces=pieces,
    )


@inline
def start_of(t: Tiling, region: Region) -> int:
    return region.map * t.height * t.width + region.pixel


@inline
def locate(t: Tiling, groups: int, tile: int) -> tuple[int, Region, Region]:
    """A tile's first group, all that it reads, and the core that it writes."""
    group, piece = tile // t.pieces * t.stack, tile % t.pieces
    planes = min(t.stack, groups - group)
    row = piece // t.pieces_across * t.core_rows
    column = piece % t.pieces_across * t.core_columns
    # At the plane's edge the tile slides inward, so that its border is the plane's.
    top = min(max(row - (t.rows - t.core_rows) // 2, 0), t.height - t.rows)
    left = min(max(column - (t.columns - t.core_columns) // 2, 0), t.width - t.columns)
    first = group * t.maps
    whole = Region(first, top * t.width + left, 0, 0, t.rows, t.columns, planes)
    rows, columns = min(t.core_rows, t.height - row), min(t.core_columns, t.width - column)
    core = Region(first, row * t.width + column, row - top, column - left, rows, columns, planes)
    return group, whole, core
