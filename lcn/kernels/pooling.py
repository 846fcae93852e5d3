"""Pooling, as a linear map and its transpose.

``gather`` pools ``values`` and ``scatter`` spreads them back. In max mode, ``x`` decides which
pixel of each pool counts: the first of the largest, or a NaN.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.jit import frozen, inline, kernel
from lcn.kernels.threads import Counter, claimed, share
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


@kernel
def _gather(
    out: Array, x: Array, values: Array, shape: Pair, stride: Pair, line: Array, counter: Counter
) -> None:
    """An empty ``line`` asks for the maximum. For the mean it holds the sums down a pool."""
    for n in claimed(counter):
        for i in range(out.shape[1]):
            top = i * stride[0]
            if line.size == 0:
                for j in range(out.shape[2]):
                    row, column = _largest(x[n], top, j * stride[1], shape)
                    out[n, i, j] = values[n, row, column]
                continue
            line[:] = 0
            for p in range(top, top + shape[0]):
                for q in range(line.size):
                    line[q] += values[n, p, q]
            out[n, i] = 0
            for q in range(shape[1]):
                for j in range(out.shape[2]):
                    out[n, i, j] += line[np.uintp(j * stride[1] + q)]
            for j in range(out.shape[2]):
                out[n, i, j] /= x.dtype.type(shape[0] * shape[1])


@kernel
def _scatter(
    out: Array, x: Array, values: Array, shape: Pair, stride: Pair, line: Array, counter: Counter
) -> None:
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


def _run(compiled: Any, settings: Pooling, out: Array, x: Array, values: Array) -> Array:
    planes = [a.reshape(-1, *a.shape[2:]) for a in (out, frozen(x), frozen(values))]

    def work(counter: Counter) -> None:
        line = np.empty(x.shape[3] if settings.mode == "mean" else 0, x.dtype)
        compiled(*planes, settings.shape, settings.stride, line, counter)

    share(work, len(planes[0]), x.size)
    return out


def _check_shape(values: Array, shape: tuple[int, ...]) -> None:
    if values.shape != shape:
        raise ValueError(f"Pooling expected a gradient of shape {shape}; got {values.shape}.")


def gather(settings: Pooling, x: Array, values: Array) -> Array:
    _check_shape(values, x.shape)
    return _run(_gather, settings, np.empty(output_shape(settings, x), x.dtype), x, values)


def scatter(settings: Pooling, x: Array, values: Array) -> Array:
    _check_shape(values, output_shape(settings, x))
    return _run(_scatter, settings, np.empty(x.shape, x.dtype), x, values)
