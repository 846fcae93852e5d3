"""Generalized divisive normalization, ``y = x · gain``, with ``gain = (b + c · x²) ** ∓½``.

The sums over maps are the convolution's product with pixels in the lanes. ``weights`` is c with b
as a last column, which meets a map of ones after the squares.
"""

import functools
import math
from typing import Any

import numpy as np

from lcn.kernels.convolution.product import MAX_REGISTERS, PRODUCTS_PER_COST, add_product, panels
from lcn.kernels.convolution.schedule import ENOUGH_ITEMS
from lcn.kernels.runtime.program import (
    Array,
    Place,
    Program,
    check_gradient,
    dense,
    empty,
    round_up,
)
from lcn.kernels.simd.moves import Box, add_transpose, copy
from lcn.kernels.simd.pointwise import Pointwise, Rows, pointwise
from lcn.kernels.simd.vectors import Vector, lanes_for, reciprocal, sqrt

Shape = tuple[int, ...]

_FIELD_BYTES = 128 << 10
_MOST_PIXELS, _MOST_SAMPLES = 2048, 16  # In an item.


@pointwise
def _square(x: Vector) -> Vector:
    return x * x


@functools.cache
def _steps(inverse: bool) -> tuple[Pointwise, Pointwise, Pointwise]:
    @pointwise
    def gain(sums: Vector) -> Vector:
        return sqrt(sums) if inverse else reciprocal(sqrt(sums))

    @pointwise
    def sums_grad(x: Vector, gain: Vector, g: Vector) -> Vector:
        """Twice the gradient."""
        return g * x * reciprocal(gain) if inverse else (0 - g) * (x * gain) * gain * gain

    gain_of = gain.at_one_pixel

    @pointwise
    def scaled(sums: Vector, x: Vector) -> Vector:
        return x * gain_of(sums)

    return gain, scaled, sums_grad


@pointwise
def _x_grad(squares_grad: Vector, x: Vector, gain: Vector, g: Vector) -> Vector:
    return g * gain + squares_grad * x


class _Runs:
    """An item is a run of pixels of every map: part of one sample, or a few samples side by side.

    With ``units``, the items form so many runs at most, each of which one thread takes in order.
    """

    def __init__(self, dtype: np.dtype[Any], shape: Shape, units: int | None = None) -> None:
        samples, self.maps, area = *shape[:2], math.prod(shape[2:])
        lanes, self._area, self._size = lanes_for(dtype), area, math.prod(shape)
        fitting = min(
            _FIELD_BYTES // (self.maps * dtype.itemsize), _MOST_PIXELS, samples * area // 4
        )
        most = round_up(max(fitting, 1), MAX_REGISTERS * lanes)
        together = max(1, min(most // area, _MOST_SAMPLES, samples))
        piece = min(area, round_up(-(-area // -(-area // most)), MAX_REGISTERS * lanes))
        sample, first = np.mgrid[0:samples:together, 0:area:piece].reshape(2, -1)
        self._starts = sample * self.maps * area + first
        self._pixels = [
            np.minimum(area - first, piece) * (sample + n < samples) for n in range(together)
        ]
        self.pixels, self.width = sum(self._pixels), together * piece
        self.pitch = (round_up(self.width, lanes) // lanes | 1) * lanes  # Rows share no cache sets.
        self.span = -(-len(first) // units) if units else 1
        cost = self._size * (1 + self.maps // PRODUCTS_PER_COST)
        self.program = Program(dtype, len(first), cost, flush=True, items_per_unit=self.span)

    def array(self) -> Place:
        return self.program.argument(self._size) + self._starts

    def field(self) -> Place:
        return self.program.scratch((self.maps + 1) * self.pitch)

    def apply(self, function: Pointwise, *operands: Place) -> None:
        """From fields and arrays to the first of them."""
        for n, pixels in enumerate(self._pixels):
            out, *inputs = (
                Rows(a + n * self._area, self.pitch)
                if a.varying is None
                else Rows(a + n * self.maps * self._area, self._area)
                for a in operands
            )
            self.program.add(function.step, (out,), tuple(inputs), self.maps, pixels)

    def squares(self, x: Place) -> Place:
        field, ones = self.field(), self.program.constants(np.ones(self.width))
        self.apply(_square, field, x)
        box = Box(1, 1, self.width, 0, 0, 0, 0)
        self.program.add(copy, field + self.maps * self.pitch, ones, box, False)
        return field

    def mixed(self, field: Place, transposed: bool) -> Place:
        """The weights, which are the program's next argument, or c transposed, times a field."""
        out, maps = self.field(), np.arange(self.maps)
        weights = self.program.argument(self.maps * (self.maps + 1))
        rows, columns = maps * (self.maps + 1), np.arange(self.maps + 1)
        factor = (weights, maps, rows) if transposed else (weights, rows, columns)
        for part in panels(self.width, self.program.dtype):
            target = out + part.start, maps * self.pitch, part.stop - part.start
            used = self.maps * (self.pixels > part.start)
            add_product(self.program, *target, factor, field + part.start, self.pitch, rows=used)
        return out


@functools.lru_cache(maxsize=64)
def _forward(inverse: bool, dtype: np.dtype[Any], shape: Shape, gain_alone: bool) -> Program:
    runs, (gain, scaled, _) = _Runs(dtype, shape), _steps(inverse)
    out, x = runs.array(), runs.array()
    sums = runs.mixed(runs.squares(x), transposed=False)
    runs.apply(*(gain, out, sums) if gain_alone else (scaled, out, sums, x))
    return runs.program


@functools.lru_cache(maxsize=64)
def _input_gradient(inverse: bool, dtype: np.dtype[Any], shape: Shape) -> Program:
    runs = _Runs(dtype, shape)
    sums_grad, (out, *inputs) = runs.field(), (runs.array() for _ in range(4))
    runs.apply(_steps(inverse)[2], sums_grad, *inputs)
    runs.apply(_x_grad, out, runs.mixed(sums_grad, transposed=True), *inputs)
    return runs.program


@functools.lru_cache(maxsize=64)
def _weight_gradient(inverse: bool, dtype: np.dtype[Any], shape: Shape) -> tuple[Program, Shape]:
    """It makes a fixed number of partial sums, transposed, in an array of this shape."""
    runs = _Runs(dtype, shape, units=ENOUGH_ITEMS // 2)
    program, maps, pixels = runs.program, np.arange(runs.maps + 1), np.arange(runs.width)
    (partial, turn), pitch = (
        np.divmod(np.arange(program.items), runs.span),
        round_up(runs.maps, lanes_for(dtype)),
    )
    partials = int(partial[-1]) + 1, len(maps), pitch
    sums = program.argument(math.prod(partials)) + partial * len(maps) * pitch
    sums_grad, inputs = runs.field(), [runs.array() for _ in range(3)]
    runs.apply(_steps(inverse)[2], sums_grad, *inputs)
    squares = runs.squares(inputs[0]), maps * runs.pitch, pixels
    turned = program.scratch(runs.width * MAX_REGISTERS * lanes_for(dtype))
    for part in panels(runs.maps, dtype):
        columns, width = part.stop - part.start, round_up(part.stop - part.start, lanes_for(dtype))
        source = sums_grad, maps[part] * runs.pitch
        add_transpose(program, turned, pixels * width, *source, columns=runs.pixels)
        target = sums + part.start, maps * pitch, columns
        add_product(
            program, *target, squares, turned, width, depth=runs.pixels, accumulate=turn > 0
        )
    return program, partials


def check_maps(x: Array, weights: Array) -> None:
    if weights.shape != (x.shape[1], x.shape[1] + 1):
        raise ValueError(f"The layer takes {len(weights)} maps, but the input has shape {x.shape}.")


def forward(inverse: bool, x: Array, weights: Array, gain_alone: bool = False) -> Array:
    check_maps(x, weights)
    out = empty(x.shape, x.dtype)
    if x.size:
        _forward(inverse, x.dtype, x.shape, gain_alone).run(out, dense(x), dense(weights))
    return out


def input_gradient(inverse: bool, x: Array, weights: Array, gain: Array, g: Array) -> Array:
    check_gradient(g, x.shape)
    out = empty(x.shape, x.dtype)
    if x.size:
        _input_gradient(inverse, x.dtype, x.shape).run(out, *map(dense, (x, gain, g, weights)))
    return out


def weight_gradient(inverse: bool, x: Array, weights: Array, gain: Array, g: Array) -> Array:
    check_gradient(g, x.shape)
    if not x.size:
        return np.zeros(weights.shape, x.dtype)
    program, shape = _weight_gradient(inverse, x.dtype, x.shape)
    partials = empty(shape, x.dtype)
    program.run(partials, *map(dense, (x, gain, g)))
    return np.ascontiguousarray(partials[..., : len(weights)].sum(axis=0).T) / 2
