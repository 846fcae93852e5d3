"""Pooling, as a linear map and its transpose.

``gather`` pools ``values`` and ``scatter`` spreads them back. In max mode, ``x`` decides which
pixel of each pool counts: the first of the largest, or a NaN.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.jit import frozen, inline, kernel
from lcn.kernels.simd import REGISTER_BYTES, ROWS, where, width_of
from lcn.kernels.threads import Counter, claimed, share
from lcn.kernels.views import get, get_cropped, put, view_of
from lcn.settings import Pooling
from lcn.windows import positions

Array = NDArray[Any]
Pair = tuple[int, int]


@inline
def _largest(plane: Array, top: int, left: int, shape: Pair) -> tuple[Any, Any]:
    row: Any = np.uintp(top)
    column: Any = np.uintp(left)
    best = plane[row, column]
    for p in range(np.uintp(top), np.uintp(top + shape[0])):
        for q in range(np.uintp(left), np.uintp(left + shape[1])):
            value = plane[p, q]
            wins = (value > best) | np.isnan(value)
            best, row, column = (value, p, q) if wins else (best, row, column)
    return row, column


@inline
def _combine(a: Any, b: Any, largest: bool) -> Any:
    if largest:
        return where(a < b, b, where(b <= b, a, b))  # Keeps a NaN in either.
    return a + b


@kernel
def _pool(
    out: Array, x: Array, shape: Pair, stride: Pair, largest: bool, lines: Array, counter: Counter
) -> None:
    """Pool ``ROWS`` rows at a time: down into ``lines``, along them in place, and then skip."""
    (height, width), lanes, held, pitch = (
        x.shape[1:],
        width_of(x),
        view_of(lines, 0),
        lines.shape[1],
    )
    area = x.dtype.type(1 if largest else shape[0] * shape[1])
    for n in claimed(counter):
        for i in range(0, out.shape[1], ROWS):
            source, rows = view_of(x, (n * height + i * stride[0]) * width), out.shape[1] - i
            for j in range(0, width, lanes):
                cut = stride[0] * width, rows, min(lanes, width - j)
                block = get_cropped(source, j, *cut)
                for p in range(1, shape[0]):
                    block = _combine(block, get_cropped(source, j + p * width, *cut), largest)
                put(held, j, pitch, block)
            for j in range(0, width - shape[1] + 1, lanes):
                block = get(held, j, pitch)
                for q in range(1, shape[1]):
                    block = _combine(block, get(held, j + q, pitch), largest)
                put(held, j, pitch, block if largest else block / area)
            for row in range(min(rows, ROWS)):
                for j in range(out.shape[2]):
                    out[n, np.uintp(i + row), j] = lines[row, np.uintp(j * stride[1])]


@kernel
def _select(
    out: Array, x: Array, values: Array, shape: Pair, stride: Pair, counter: Counter
) -> None:
    for n in claimed(counter):
        for i, j in np.ndindex(out.shape[1:]):
            row, column = _largest(x[n], i * stride[0], j * stride[1], shape)
            out[n, i, j] = values[n, row, column]


@kernel
def _scatter(
    out: Array, x: Array, values: Array, shape: Pair, stride: Pair, line: Array, counter: Counter
) -> None:
    """An empty ``line`` asks for the maximum."""
    weight = x.dtype.type(1 / (shape[0] * shape[1]))
    for n in claimed(counter):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                out[n, i, j] = 0
        for i in range(values.shape[1]):
            top = i * stride[0]
            if line.size == 0:
                for j in range(values.shape[2]):
                    row, column = _largest(x[n], top, j * stride[1], shape)
                    out[n, row, column] += values[n, i, j]
                continue
            line[:] = 0
            for q in range(shape[1]):
                for j in range(values.shape[2]):
                    line[np.uintp(j * stride[1] + q)] += values[n, i, j] * weight
            for p in range(top, top + shape[0]):
                for q in range(line.size):
                    out[n, p, q] += line[q]


def output_shape(settings: Pooling, x: Array) -> tuple[int, ...]:
    sizes = zip(x.shape[2:], settings.shape, settings.stride, strict=True)
    return *x.shape[:2], *(positions("pool_shape", *axis) for axis in sizes)


def _planes(a: Array) -> Array:
    return a.reshape(-1, *a.shape[2:])


def _check_shape(values: Array, shape: tuple[int, ...]) -> None:
    if values.shape != shape:
        raise ValueError(f"Pooling expected a gradient of shape {shape}; got {values.shape}.")


def gather(settings: Pooling, x: Array, values: Array) -> Array:
    _check_shape(values, x.shape)
    out, (shape, stride, mode) = np.empty(output_shape(settings, x), x.dtype), settings
    selects = mode == "max" and x.__array_interface__ != values.__array_interface__
    results, values = _planes(out), _planes(frozen(values))
    guide = _planes(frozen(x)) if selects else None

    def work(counter: Counter) -> None:
        if selects:  # Only higher derivatives pool anything but x.
            _select(results, guide, values, shape, stride, counter)
        else:
            lines = np.zeros((ROWS, x.shape[3] + REGISTER_BYTES // x.itemsize), x.dtype)
            _pool(results, values, shape, stride, mode == "max", lines, counter)

    share(work, len(results), x.size)
    return out


def scatter(settings: Pooling, x: Array, values: Array) -> Array:
    _check_shape(values, output_shape(settings, x))
    out = np.empty(x.shape, x.dtype)
    planes = [_planes(a) for a in (out, frozen(x), frozen(values))]

    def work(counter: Counter) -> None:
        line = np.empty(x.shape[3] if settings.mode == "mean" else 0, x.dtype)
        _scatter(*planes, settings.shape, settings.stride, line, counter)

    share(work, len(planes[0]), x.size)
    return out
