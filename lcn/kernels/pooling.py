"""Pooling, as a linear map and its transpose, with independent planes or bands in the lanes.

``gather`` pools ``values`` and ``scatter`` spreads them back. In max mode, ``x`` decides which
pixels of each pool count.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels.runtime.jit import inline
from lcn.kernels.runtime.program import (
    Array,
    PerItem,
    Place,
    Program,
    Step,
    check_gradient,
    dense,
    empty,
    offsets,
)
from lcn.kernels.simd.elementary import maximum
from lcn.kernels.simd.moves import add_transpose, clear
from lcn.kernels.simd.vectors import Vector, full, lanes_for, where
from lcn.kernels.simd.views import Table, View
from lcn.settings import Pooling
from lcn.windows import positions

_BAND_BYTES = 96 << 10


class Pools(NamedTuple):
    """Where pools lie among registers that each hold one pixel."""

    pools: int
    corners: Table
    results: Table
    area: int
    members: Table  # From the corner.


def _mean(pooled: View, x: None, values: View, p: Pools) -> None:
    share = 1 / p.area
    for i in range(p.pools):
        pool, total = values + p.corners[i], full(values, 0, 1)
        for k in range(p.area):
            total += pool[p.members[k]]
        pooled[p.results[i]] = total * share


def _spread_evenly(grad: View, x: None, g: View, p: Pools) -> None:
    share = 1 / p.area
    for i in range(p.pools):
        pool, each = grad + p.corners[i], g[p.results[i]] * share
        for k in range(p.area):
            pool[p.members[k]] += each


@functools.cache
def _max_steps(all_ties: bool) -> tuple[Step, Step, Step]:
    @inline
    def largest(pool: View, p: Pools) -> Vector:
        best = pool[0]
        for k in range(1, p.area):
            value = pool[p.members[k]]
            best = where(value > best, value, best) if all_ties else maximum(best, value)
        return best

    @inline
    def claim(value: Vector, best: Vector, share: Vector) -> tuple[Vector, Vector]:
        """A pixel's share of its pool's, and what is left for later pixels. A NaN is largest."""
        if all_ties:
            return where(value >= best, share, 0), share
        wins = (value >= best) | (value != value)
        return where(wins, share, 0), where(wins, 0, share)

    def pool_largest(pooled: View, x: View, values: View, p: Pools) -> None:
        for i in range(p.pools):
            pooled[p.results[i]] = largest(x + p.corners[i], p)

    def pick(pooled: View, x: View, values: View, p: Pools) -> None:
        for i in range(p.pools):
            best, left, total = largest(x + p.corners[i], p), full(x, 1, 1), full(x, 0, 1)
            for k in range(p.area):
                at = p.corners[i] + p.members[k]
                share, left = claim(x[at], best, left)
                total += where(share > 0, values[at], 0)
            pooled[p.results[i]] = total

    def spread_to_largest(grad: View, x: View, g: View, p: Pools) -> None:
        for i in range(p.pools):
            best, left = largest(x + p.corners[i], p), g[p.results[i]]
            for k in range(p.area):
                at = p.corners[i] + p.members[k]
                share, left = claim(x[at], best, left)
                grad[at] += share

    return pool_largest, pick, spread_to_largest


def steps(settings: Pooling) -> tuple[Step, Step, Step]:
    """To pool x, to pool other values, and to spread a gradient. Means take None for x."""
    return (
        _max_steps(settings.ties == "all")
        if settings.mode == "max"
        else (_mean, _mean, _spread_evenly)
    )


def pools_in(
    program: Program,
    settings: Pooling,
    counts: tuple[int, ...],
    pitches: tuple[int, ...],
    pooled_pitches: tuple[int, ...],
    used: PerItem = None,
) -> Pools:
    """Counts and pitches are of rows, of columns and of the registers that one pixel fills."""
    steps = np.multiply(pitches, (*settings.stride, 1)).tolist()
    tables = (
        offsets(counts, steps),
        offsets(counts, pooled_pitches),
        offsets(settings.shape, pitches[:2]),
    )
    corners, results, members = map(program.table, tables)
    used = math.prod(counts) if used is None else used
    return Pools(used, corners, results, len(tables[2]), members)


def pooled_shape(settings: Pooling, shape: tuple[int, ...]) -> tuple[int, ...]:
    sizes = zip(shape[2:], settings.shape, settings.stride, strict=True)
    return *shape[:2], *(positions("pool_shape", *axis) for axis in sizes)


class _Bands:
    """An item has a band of rows in each lane: of as many planes, or if those are few, of one."""

    def __init__(
        self, settings: Pooling, dtype: np.dtype[Any], shape: tuple[int, ...], spreads: bool
    ) -> None:
        planes, (height, width) = shape[0] * shape[1], shape[2:]
        (rows, columns), lanes = pooled_shape(settings, shape)[2:], lanes_for(dtype)
        tall, stride = settings.shape[0], settings.stride[0]
        if 2 * planes >= lanes or planes >= rows:
            fitting = (_BAND_BYTES // (width * lanes * dtype.itemsize) - tall) // stride + 1
            band = -(-rows // -(-rows // max(fitting, 2 * tall // stride, 1)))
            plane, top = np.mgrid[0:planes:lanes, 0:rows:band].reshape(2, -1)
            self._lanes, used = np.minimum(planes - plane, lanes), np.minimum(rows - top, band)
            lane_pitches = height * width, rows * columns
        else:
            band = 1
            plane, top = np.mgrid[0:planes, 0:rows:lanes].reshape(2, -1)
            self._lanes, used = np.minimum(rows - top, lanes), np.ones_like(top)
            lane_pitches = stride * width, columns
        # Whether bands overlap or leave gaps, so that they add to a gradient of zeros.
        self.adds = spreads and stride != tall and band < rows
        span = int((plane == 0).sum()) if self.adds else 1
        self.program = Program(dtype, len(top), math.prod(shape), items_per_unit=span)
        self._sizes = planes * height * width, planes * rows * columns
        self._starts = (plane * height + top * stride) * width, (plane * rows + top) * columns
        self._pixels = ((used - 1) * stride + tall) * width, used * columns
        self._lane_starts = [np.arange(lanes) * pitch for pitch in lane_pitches]
        self._places = [np.arange(pixels.max()) * lanes for pixels in self._pixels]
        self.pools = pools_in(
            self.program,
            settings,
            (band, columns, 1),
            (width * lanes, lanes, 0),
            (columns * lanes, lanes, 0),
            used * columns,
        )
        self.size = len(self._places[0]) * lanes

    def scratch(self, pooled: bool) -> Place:
        return self.program.scratch(len(self._places[pooled]) * len(self._lane_starts[0]))

    def read(self, pooled: bool = False) -> Place:
        """The program's next argument, in lanes."""
        array, held = self.program.argument(self._sizes[pooled]), self.scratch(pooled)
        source = array + self._starts[pooled], self._lane_starts[pooled]
        add_transpose(
            self.program, held, self._places[pooled], *source, self._lanes, self._pixels[pooled]
        )
        return held

    def write(self, held: Place, pooled: bool = False) -> None:
        array = self.program.argument(self._sizes[pooled])
        target = array + self._starts[pooled], self._lane_starts[pooled]
        counts = self._pixels[pooled], self._lanes
        add_transpose(self.program, *target, held, self._places[pooled], *counts, add=self.adds)


@functools.lru_cache(maxsize=64)
def _gather(
    settings: Pooling, dtype: np.dtype[Any], shape: tuple[int, ...], picks: bool
) -> Program:
    bands = _Bands(settings, dtype, shape, spreads=False)
    values, pooled = bands.read(), bands.scratch(pooled=True)
    x = bands.read() if picks else values if settings.mode == "max" else None
    bands.program.add(steps(settings)[picks], pooled, x, values, bands.pools)
    bands.write(pooled, pooled=True)
    return bands.program


def gather(settings: Pooling, x: Array, values: Array) -> Array:
    check_gradient(values, x.shape)
    out = empty(pooled_shape(settings, x.shape), x.dtype)
    # Only higher derivatives pool anything but x.
    picks = settings.mode == "max" and not (
        values is x or x.__array_interface__ == values.__array_interface__
    )
    if out.size:
        _gather(settings, x.dtype, x.shape, picks).run(*map(dense, [values, x][: 1 + picks]), out)
    return out


@functools.lru_cache(maxsize=64)
def _scatter(
    settings: Pooling, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> tuple[Program, bool]:
    bands = _Bands(settings, dtype, shape, spreads=True)
    g, grad = bands.read(pooled=True), bands.scratch(pooled=False)
    x = bands.read() if settings.mode == "max" else None
    bands.program.add(clear, grad, bands.size)
    bands.program.add(steps(settings)[2], grad, x, g, bands.pools)
    bands.write(grad)
    return bands.program, bands.adds


def scatter(settings: Pooling, x: Array, values: Array) -> Array:
    check_gradient(values, pooled_shape(settings, x.shape))
    out = empty(x.shape, x.dtype)
    if out.size:
        program, adds = _scatter(settings, x.dtype, x.shape)
        covered = (values.shape[2] - 1) * settings.stride[0] + settings.shape[0]
        out[:, :, 0 if adds else covered :] = 0
        program.run(*map(dense, [values, x] if settings.mode == "max" else [values]), out)
    return out
