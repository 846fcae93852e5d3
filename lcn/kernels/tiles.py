"""Cuts a batch into tiles that stay in cache, and copies them in and out.

The batch is seen as (groups, maps, height, width), where the maps of a group share their
statistics. A tile is several whole planes side by side, or one piece of a large plane with a halo
around it. Either way the filters see small images with their own borders; what that gets wrong
lies in the halo, which is never written out. All tiles of a batch have the same shape.
"""

import math
from typing import Any, NamedTuple

from lcn.kernels.jit import inline, part
from lcn.kernels.simd import REGISTER_BYTES, width_of
from lcn.kernels.views import copy_few, copy_row

_STACK_BYTES = 9 * 1024  # Of one field, so that all of them fit in the first-level cache.
_PIECE_BYTES = 128 * 1024  # Likewise for the second level.


class Tiling(NamedTuple):
    maps: int
    height: int
    width: int
    large: bool  # Whether planes are cut into pieces.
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

    start: int  # In the batch, in the first map of the first plane.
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


def tiling(
    maps: int, height: int, width: int, halo: tuple[int, int], itemsize: int, whole_bytes: int
) -> Tiling:
    """Plan the tiles, keeping planes of up to ``whole_bytes`` in one piece.

    The plan does not depend on the batch size, so neither do the results.
    """
    lanes = REGISTER_BYTES // itemsize
    rows = core_rows = height
    columns = core_columns = width
    large = height * width * itemsize > whole_bytes
    if large:
        area = _PIECE_BYTES // itemsize
        # Wide pieces read memory in long runs.
        target = max(area // height, math.isqrt(2 * area))
        columns, core_columns = _cut(width, target, halo[1], lanes)
        rows, core_rows = _cut(height, area // columns, halo[0], 1)
    across = math.ceil(width / core_columns)
    pieces = across * math.ceil(height / core_rows)

    most = max(1, lanes // columns, _STACK_BYTES // (itemsize * rows * columns))
    stacks = [1] if large else range(most, max(most - lanes, 0), -1)
    stack = max(stacks, key=lambda planes: planes / round_up(planes * columns, lanes))
    return Tiling(
        maps=maps,
        height=height,
        width=width,
        large=large,
        stack=stack,
        rows=rows,
        columns=columns,
        pitch=round_up(stack * columns, lanes),
        core_rows=core_rows,
        core_columns=core_columns,
        pieces_across=across,
        pieces=pieces,
    )


@part
def locate(t: Tiling, groups: int, tile: int) -> tuple[int, Region, Region]:
    """A tile's first group, all that it reads, and the core that it writes."""
    group, piece = tile // t.pieces * t.stack, tile % t.pieces
    planes = min(t.stack, groups - group)
    row = piece // t.pieces_across * t.core_rows
    column = piece % t.pieces_across * t.core_columns
    # At the plane's edge the tile slides inward, so that its border is the plane's.
    top = min(max(row - (t.rows - t.core_rows) // 2, 0), t.height - t.rows)
    left = min(max(column - (t.columns - t.core_columns) // 2, 0), t.width - t.columns)
    plane = group * t.maps * t.height * t.width
    whole = Region(plane + top * t.width + left, 0, 0, t.rows, t.columns, planes)
    rows, columns = min(t.core_rows, t.height - row), min(t.core_columns, t.width - column)
    core = Region(plane + row * t.width + column, row - top, column - left, rows, columns, planes)
    return group, whole, core


@inline
def copy_rectangle(
    target: Any,
    to: int,
    to_pitch: int,
    source: Any,
    start: int,
    pitch: int,
    rows: int,
    columns: int,
) -> None:
    width = width_of(source)
    if columns < width:
        for row in range(rows):
            copy_few(target, to + row * to_pitch, source, start + row * pitch, columns)
        return
    for row in range(rows):
        into, out_of = to + row * to_pitch, start + row * pitch
        column = 0
        while column < columns - width:
            copy_row(target, into + column, source, out_of + column)
            column += width
        # The last register overlaps the one before it.
        copy_row(target, into + columns - width, source, out_of + columns - width)


@inline
def _starts(t: Tiling, region: Region, plane: int, map_: int) -> tuple[int, int]:
    return (
        region.start + (plane * t.maps + map_) * t.height * t.width,
        region.top * t.pitch + region.left + plane * t.columns,
    )


@part
def load(field: Any, batch: Any, t: Tiling, region: Region, map_: int) -> None:
    for plane in range(region.planes):
        in_batch, in_tile = _starts(t, region, plane, map_)
        copy_rectangle(
            field, in_tile, t.pitch, batch, in_batch, t.width, region.rows, region.columns
        )


@part
def store(batch: Any, field: Any, t: Tiling, region: Region, map_: int) -> None:
    for plane in range(region.planes):
        in_batch, in_tile = _starts(t, region, plane, map_)
        copy_rectangle(
            batch, in_batch, t.width, field, in_tile, t.pitch, region.rows, region.columns
        )
