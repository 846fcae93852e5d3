"""Turns settings and a shape into the tables that the local kernel reads."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.blocks import REGISTER_BYTES, ROWS
from lcn.kernels.tiles import Tiling, round_up, tiling
from lcn.kernels.transfers import MAPS_AT_ONCE
from lcn.settings import Local

Array = NDArray[Any]

_WHOLE_BYTES = 256 * 1024
# With a mean floor, a plane in pieces is passed over again, so larger ones pay to keep whole.
_WHOLE_BYTES_WITH_MEAN = 1280 * 1024


class Plan(NamedTuple):
    tiling: Tiling
    radii: tuple[int, int]  # Cut to what a plane can hold.
    renormalize: bool
    mean_floor: bool
    threshold: float
    scale: float  # Of s².
    # The arrays of `strips.Along` and `strips.Down`, one to a row.
    along: Array
    down: Array
    # For `strips.fetch`: a row for each block of each pass of a filter.
    offsets: Array


def _table(rows: list[Any], dtype: np.dtype[Any]) -> Array:
    table = np.zeros((len(rows), round_up(max(map(len, rows)), REGISTER_BYTES)), dtype)
    for row, values in zip(table, rows, strict=True):
        row[: len(values)] = values
    return table


def _weights(window: Array, size: int, renormalize: bool) -> tuple[Array, Array, Array, Array]:
    """The taps from the centre outward, and their tails. Then for each pixel of an axis, the weight
    before the axis's start, and the gain.
    """
    taps = window[window.size // 2 :]
    if renormalize:
        taps = taps[:size] / (2 * taps[:size].sum() - taps[0])
    elif taps.size > size:  # All that is further than any pixel sees zeros.
        taps = np.append(taps[:size], taps[size:].sum())
    tails = np.cumsum(taps[::-1])[::-1]
    before = np.append(tails[1:], np.zeros(size))[:size]
    return taps, tails, before, 1 / (1 - before - before[::-1]) if renormalize else np.ones(size)


def _offsets(t: Tiling, lanes: int) -> Array:
    """The start of each pair of cache lines in a tile's first maps, in the order of memory."""
    area, maps = t.height * t.width, min(t.maps, MAPS_AT_ONCE)
    if t.pieces > 1:
        starts, run = np.add.outer(np.arange(maps) * area, np.arange(t.rows) * t.width), t.columns
    elif maps < t.maps:
        starts, run = np.arange(t.stack) * t.maps * area, maps * area
    else:
        starts, run = np.zeros(1, int), t.stack * maps * area
    offsets = np.add.outer(starts, np.arange(0, run + lanes - 1, 2 * lanes)).ravel()
    steps = 2 * -(-t.stack * t.columns // lanes) * -(-t.rows // ROWS)
    # A few lines are left to the hardware, rather than fetch others twice.
    return np.resize(offsets, (steps, max(1, round(offsets.size / steps))))


@functools.lru_cache(maxsize=32)
def plan(settings: Local, sample_shape: tuple[int, ...], dtype: np.dtype[Any], reach: int) -> Plan:
    """Plan a sweep whose results depend on pixels up to ``reach`` window radii away."""
    maps, height, width = sample_shape
    maps = maps if settings.across_maps else 1
    window, lanes = settings.window, REGISTER_BYTES // dtype.itemsize
    halo = reach * (window.rows // 2), reach * (window.columns // 2)
    whole_bytes = _WHOLE_BYTES_WITH_MEAN if settings.mean_floor else _WHOLE_BYTES // min(maps, 2)
    t = tiling(maps, height, width, halo, dtype.itemsize, whole_bytes)

    taps_down, taps_along = window.taps()
    taps, tails, before, gains = _weights(taps_down, t.rows, settings.renormalize)
    down = [taps, tails, before, before[::-1], gains]
    taps, _, before, gains = _weights(taps_along, t.columns, settings.renormalize)
    room, outside = np.arange(t.columns), (before + before[::-1]) * (not settings.renormalize)
    along = [taps, *np.tile([room, room[::-1], outside, gains], t.stack)]
    radii = len(down[0]) - 1, min(taps.size, t.columns) - 1

    return Plan(
        tiling=t,
        radii=radii,
        renormalize=settings.renormalize,
        mean_floor=settings.mean_floor,
        threshold=settings.threshold,
        scale=float(maps * window.rows * window.columns if settings.patch_length else 1),
        along=_table(along, dtype),
        down=_table(down, dtype),
        offsets=_offsets(t, lanes),
    )
