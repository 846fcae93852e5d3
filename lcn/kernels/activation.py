"""tanh, the absolute value and ReLU, and their gradients."""

import functools
from typing import Any

import numpy as np

from lcn.kernels.runtime.program import Array, Program, check_gradient, dense, empty
from lcn.kernels.simd import elementary
from lcn.kernels.simd.pointwise import Pointwise, Rows, pointwise
from lcn.kernels.simd.vectors import Vector, absolute, where
from lcn.settings import Activation

_CHUNK = 8192  # Values in an item of work.


@pointwise
def _tanh(x: Vector) -> Vector:
    return elementary.tanh(x)


@pointwise
def _tanh_grad(x: Vector, g: Vector, slope_at_zero: Vector) -> Vector:
    y = elementary.tanh(x)
    return g * (1 - y * y)


@pointwise
def _abs(x: Vector) -> Vector:
    return absolute(x)


@pointwise
def _abs_grad(x: Vector, g: Vector, slope_at_zero: Vector) -> Vector:
    return g * where(x > 0, 1, where(x < 0, -1, x + slope_at_zero))


@pointwise
def _relu(x: Vector) -> Vector:
    return where(x < 0, 0, x)


@pointwise
def _relu_grad(x: Vector, g: Vector, slope_at_zero: Vector) -> Vector:
    return where(x < 0, 0, g * where(x > 0, 1, x + slope_at_zero))


STEPS = {"tanh": (_tanh, _tanh_grad), "abs": (_abs, _abs_grad), "relu": (_relu, _relu_grad)}


@functools.lru_cache(maxsize=64)
def _program(
    function: Pointwise, dtype: np.dtype[Any], size: int, arrays: int, *constants: float
) -> Program:
    starts = np.arange(0, size, _CHUNK)
    counts = np.minimum(size - starts, _CHUNK)
    program = Program(dtype, len(starts), size // 2)
    out, *inputs = (Rows(program.argument(size) + starts, 0) for _ in range(1 + arrays))
    program.add(function.step, (out,), (*inputs, *map(program.constants, constants)), 1, counts)
    return program


def each_value(function: Pointwise, arrays: list[Array], *constants: float) -> Array:
    """Of arrays that have one shape and type."""
    x = arrays[0]
    out = empty(x.shape, x.dtype)
    if x.size:
        _program(function, x.dtype, x.size, len(arrays), *constants).run(out, *map(dense, arrays))
    return out


def forward(settings: Activation, x: Array) -> Array:
    return each_value(STEPS[settings.function][0], [x])


def backward(settings: Activation, x: Array, g: Array) -> Array:
    check_gradient(g, x.shape)
    return each_value(STEPS[settings.function][1], [x, g], settings.slope_at_zero)
