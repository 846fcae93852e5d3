"""Generalized divisive normalization, ``y = x · gain``, with ``gain = (b + c · x²) ** ∓½``.

The sums over maps are the convolution's product with pixels in the lanes. ``weights`` is c with b
as a last column, which meets a map of ones after the squares. Each array is read only once, since
maps whose size is a power of two share the sets of the cache, and would not stay in it.
"""

import functools
import math
from typing import Any

import numpy as np

from lcn.kernels.activation import each_value
from lcn.kernels.convolution.product import MAX_REGISTERS, add_product, panels
from lcn.kernels.convolution.runs import Runs
from lcn.kernels.convolution.schedule import ENOUGH_ITEMS, Shape
from lcn.kernels.runtime.jit import inline
from lcn.kernels.runtime.program import (
    Array,
    Place,
    Program,
    check_gradient,
    dense,
    empty,
    round_up,
)
from lcn.kernels.simd.moves import add_transpose
from lcn.kernels.simd.pointwise import Pointwise, pointwise
from lcn.kernels.simd.vectors import Vector, lanes_for, reciprocal, sqrt


@pointwise
def _square(x: Vector) -> tuple[Vector, Vector]:
    return x * x, x


@pointwise
def _product(x: Vector, gain: Vector) -> Vector:
    return x * gain


@functools.cache
def _steps(inverse: bool) -> tuple[Pointwise, Pointwise]:
    @inline
    def gain_of(sums: Vector) -> Vector:
        return sqrt(sums) if inverse else reciprocal(sqrt(sums))

    @pointwise
    def divide(sums: Vector, x: Vector) -> tuple[Vector, Vector]:
        return x * gain_of(sums), gain_of(sums)

    @pointwise
    def divide_grad(x: Vector, gain: Vector, g: Vector) -> tuple[Vector, Vector, Vector, Vector]:
        """Twice the gradient of the sums, that of x under a fixed gain, x² and x."""
        to_sums = g * x * reciprocal(gain) if inverse else (0 - g) * (x * gain) * gain * gain
        return to_sums, g * gain, x * x, x

    return divide, divide_grad


@pointwise
def _square_grad(to_squares: Vector, x: Vector, direct: Vector) -> Vector:
    return direct + to_squares * x


def _mixed(runs: Runs, field: Place, transposed: bool, out: Place, *inputs: Place) -> Place:
    """The weights, which are the program's next argument, or c transposed, times a field."""
    sums, maps, parts = runs.field(), np.arange(runs.maps), panels(runs.width, runs.program.dtype)
    weights = runs.program.argument(runs.maps * (runs.maps + 1))
    rows, columns = maps * (runs.maps + 1), np.arange(runs.maps + 1)
    factor = (weights, maps, rows) if transposed else (weights, rows, columns)
    for part, ahead in zip(parts, runs.prefetches(len(parts), out, *inputs), strict=True):
        target = sums + part.start, maps * runs.pitch, part.stop - part.start
        operands = factor, field + part.start, runs.pitch
        used = runs.maps * (runs.pixels > part.start)
        add_product(runs.program, *target, *operands, rows=used, ahead=ahead)
    return sums


@functools.lru_cache(maxsize=64)
def _forward(inverse: bool, dtype: np.dtype[Any], shape: Shape, gain_alone: bool) -> Program:
    runs = Runs(dtype, shape)
    out, x, squares, kept = runs.array(), runs.array(), runs.field(with_ones=True), runs.field()
    runs.apply(_square, [squares, None if gain_alone else kept], [x])
    sums = _mixed(runs, squares, False, out, x)
    runs.apply(_steps(inverse)[0], [None, out] if gain_alone else [out, None], [sums, kept])
    return runs.program


@functools.lru_cache(maxsize=64)
def _input_gradient(inverse: bool, dtype: np.dtype[Any], shape: Shape) -> Program:
    runs = Runs(dtype, shape)
    out, *inputs = (runs.array() for _ in range(4))
    to_sums, direct, x = (runs.field() for _ in range(3))
    runs.apply(_steps(inverse)[1], [to_sums, direct, None, x], inputs)
    runs.apply(_square_grad, [out], [_mixed(runs, to_sums, True, out, *inputs), x, direct])
    return runs.program


@functools.lru_cache(maxsize=64)
def _weight_gradient(inverse: bool, dtype: np.dtype[Any], shape: Shape) -> tuple[Program, Shape]:
    """It makes a fixed number of partial sums, transposed, in an array of this shape."""
    runs, lanes = Runs(dtype, shape, units=ENOUGH_ITEMS // 2), lanes_for(dtype)
    program, rows, pixels = runs.program, np.arange(runs.maps + 1), np.arange(runs.width)
    partial, turn = np.divmod(np.arange(program.items), runs.span)
    partials = int(partial[-1]) + 1, len(rows), (pitch := round_up(runs.maps, lanes))
    sums = program.argument(math.prod(partials)) + partial * len(rows) * pitch
    inputs = [runs.array() for _ in range(3)]
    to_sums, squares = runs.field(), runs.field(with_ones=True)
    runs.apply(_steps(inverse)[1], [to_sums, None, squares, None], inputs)

    turned, parts = program.scratch(runs.width * MAX_REGISTERS * lanes), panels(runs.maps, dtype)
    third = round_up(-(-len(rows) // 3), 6)  # So that there is a product to prefetch each input.
    prefetches = runs.prefetches(3 * len(parts), None, *inputs)
    for part in parts:
        columns, width = part.stop - part.start, round_up(part.stop - part.start, lanes)
        source = to_sums, rows[part] * runs.pitch
        add_transpose(program, turned, pixels * width, *source, columns=runs.pixels)
        for some in np.split(rows, range(third, len(rows), third)):
            target = sums + part.start, some * pitch, columns
            factors = (squares, some * runs.pitch, pixels), turned, width
            options = dict(depth=runs.pixels, accumulate=turn > 0, ahead=prefetches.pop(0))
            add_product(program, *target, *factors, **options)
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


def apply_gain(x: Array, gain: Array) -> Array:
    return each_value(_product, [x, gain])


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
