"""``gain · tanh(x)`` with a gain for each map, as a filter bank ends, and its gradients."""

import functools
from typing import Any

import numpy as np

from lcn.kernels.runtime.program import Array, Program, check_gradient, dense, empty
from lcn.kernels.simd.elementary import tanh
from lcn.kernels.simd.vectors import full, lanes_of, sum_lanes
from lcn.kernels.simd.views import View, load_first, number, set_number, store_first

_CHUNK = 8192  # Values in an item of work, unless one plane has more.


def squash(
    out: View, x: View, g: View | None, gains: View | None, planes: int, pitch: int, pixels: int
) -> None:
    """With ``g``, the gradient of x; and then without ``gains``, that of each plane's gain."""
    for plane in range(planes):
        total = full(x, 0, 1)
        for i in range(0, pixels, lanes_of(x)):
            at, left = plane * pitch + i, pixels - i
            y = tanh(load_first(x, at, left))
            if g is not None:
                y = load_first(g, at, left) * (y if gains is None else 1 - y * y)
            if gains is None:
                total += y
            else:
                store_first(out, at, left, y * number(gains, plane))
        if gains is None:
            set_number(out, plane, sum_lanes(total))


@functools.lru_cache(maxsize=64)
def _program(dtype: np.dtype[Any], planes: int, area: int, has_g: bool, has_gains: bool) -> Program:
    at_once = 1 + _CHUNK // area
    first = np.arange(0, planes, at_once)
    program = Program(dtype, len(first), planes * area)

    def argument(size: int) -> Any:
        return program.argument(planes * size) + first * size

    out, x = argument(area if has_gains else 1), argument(area)
    optional = argument(area) if has_g else None, argument(1) if has_gains else None
    program.add(squash, out, x, *optional, np.minimum(planes - first, at_once), area, area)
    return program


def checked(gains: Array, maps: int) -> Array:
    if gains.shape != (maps,):
        raise ValueError(f"There are {maps} maps, but the gains have shape {gains.shape}.")
    return dense(gains)


def _run(x: Array, g: Array | None, gains: Array | None) -> Array:
    out = np.zeros(x.shape[:2], x.dtype) if gains is None else empty(x.shape, x.dtype)
    arrays = [x] if g is None else [x, g]
    check_gradient(arrays[-1], x.shape)
    if gains is not None:
        arrays.append(np.tile(checked(gains, x.shape[1]), len(x)))
    if x.size:
        planes, present = len(x) * x.shape[1], (g is not None, gains is not None)
        _program(x.dtype, planes, x.size // planes, *present).run(out, *map(dense, arrays))
    return out


def forward(x: Array, gains: Array) -> Array:
    return _run(x, None, gains)


def input_gradient(x: Array, gains: Array, g: Array) -> Array:
    return _run(x, g, gains)


def gain_gradient(x: Array, g: Array) -> Array:
    return np.asarray(_run(x, g, None).sum(axis=0, dtype=np.float64), x.dtype)
