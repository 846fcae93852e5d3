"""Turns settings and a shape into what the local kernels read."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.simd import REGISTER_BYTES, ROWS
from lcn.kernels.tiles import Tiling, round_up, tiling
from lcn.settings import Local

# What a method divides by.
NOTHING, POWER, VARIANCE = range(3)

_CACHE_LINE = 64
_WHOLE_BYTES = 128 * 1024
# With a mean floor, a plane in pieces is passed over again, so larger ones pay to keep whole.
_WHOLE_BYTES_WITH_MEAN = 1280 * 1024


class Recipe(NamedTuple):
    centre: bool
    divisor: int
    renormalize: bool
    mean_floor: bool
    threshold: float
    scale: float  # Of s².


class Scratch(NamedTuple):
    """The layout of a thread's fields. Masked reads may stray by ``margin`` on either side."""

    margin: int
    stride: int


class Plan(NamedTuple):
    recipe: Recipe
    tiling: Tiling
    scratch: Scratch
    radii: tuple[int, int]
    # The contents of `filters.Grid`. The geometry is its rooms and gains, end to end.
    taps: NDArray[Any]
    geometry: NDArray[Any]


def aligned_empty(size: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A load that straddles two cache lines costs double."""
    raw = np.empty(size + _CACHE_LINE // dtype.itemsize, dtype)
    start = -raw.__array_interface__["data"][0] % _CACHE_LINE // dtype.itemsize
    return raw[start : start + size]


@functools.lru_cache(maxsize=32)
def plan(settings: Local, sample_shape: tuple[int, ...], dtype: np.dtype[Any], reach: int) -> Plan:
    """Plan a sweep whose results depend on pixels up to ``reach`` window radii away."""
    maps, height, width = sample_shape
    maps = maps if settings.across_maps else 1
    taps = settings.window.taps()
    recipe = Recipe(
        settings.centre,
        {None: NOTHING, "power": POWER, "variance": VARIANCE}[settings.spread],
        settings.renormalize,
        settings.mean_floor,
        settings.threshold,
        float(maps * taps[0].size * taps[1].size if settings.patch_length else 1),
    )

    radii = min(taps[0].size // 2, height - 1), min(taps[1].size // 2, width - 1)
    tiles = tiling(
        maps,
        height,
        width,
        (reach * radii[0], reach * radii[1]),
        dtype.itemsize,
        _WHOLE_BYTES_WITH_MEAN if recipe.mean_floor else _WHOLE_BYTES,
    )

    padded_rows = round_up(tiles.rows, ROWS)
    lanes = REGISTER_BYTES // dtype.itemsize
    tap_table = np.zeros((3, max(radii) + 2), dtype)
    tap_table[2] = np.arange(max(radii) + 2)
    gains = []
    for axis, size in enumerate((tiles.rows, tiles.columns)):
        outward, radius = taps[axis][taps[axis].size // 2 :], radii[axis]
        tap_table[axis, : radius + 1] = outward[: radius + 1]
        if not recipe.renormalize:
            tap_table[axis, radius + 1] = 2 * outward[radius + 1 :].sum()
        one_side = np.cumsum(outward)[np.minimum(np.arange(size), radius)]
        gains.append(1 / (one_side + one_side[::-1] - outward[0]) if recipe.renormalize else [1])

    room_left = np.arange(tiles.pitch) % tiles.columns
    geometry = np.concatenate(
        [
            room_left,
            tiles.columns - 1 - room_left,
            np.resize(gains[1], tiles.pitch),
            np.resize(gains[0], padded_rows).repeat(lanes) if recipe.renormalize else [],
        ],
        dtype=dtype,
    )
    # An odd number of registers keeps the fields from sharing cache sets.
    stride = (padded_rows + 1) * tiles.pitch | lanes
    margin = ROWS * tiles.pitch + round_up(radii[1], lanes)
    return Plan(recipe, tiles, Scratch(margin, stride), radii, tap_table, geometry)
