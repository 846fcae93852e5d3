"""Multi-map convolution and its gradients: patches are unfolded, and BLAS does the rest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.jit import frozen, kernel
from lcn.settings import Convolution
from lcn.windows import positions

Array = NDArray[Any]

_PATCH_BYTES = 1 << 20  # Samples are unfolded a few at a time, so that the patches stay in cache.


@kernel
def _unfold(patches: Array, x: Array, stride: tuple[int, int]) -> None:
    """``patches`` is (samples, maps, filter rows, filter columns, rows, columns)."""
    for n, c, p, q in np.ndindex(patches.shape[:4]):
        for i in range(patches.shape[4]):
            target, source = patches[n, c, p, q, i], x[n, c, i * stride[0] + p, q:]
            for j in range(target.size):
                target[j] = source[np.uintp(j * stride[1])]


@kernel
def _fold(x: Array, patches: Array, stride: tuple[int, int]) -> None:
    """Add each patch back where ``_unfold`` took it from."""
    for n, c, p, q in np.ndindex(patches.shape[:4]):
        for i in range(patches.shape[4]):
            target, source = x[n, c, i * stride[0] + p, q:], patches[n, c, p, q, i]
            for j in range(source.size):
                target[np.uintp(j * stride[1])] += source[j]


def output_shape(settings: Convolution, x: Array, filters: Array) -> tuple[int, ...]:
    if x.shape[1] != filters.shape[1]:
        raise ValueError(
            f"Filters of shape {filters.shape} take {filters.shape[1]} maps, "
            f"but the input has shape {x.shape}."
        )
    sizes = zip(x.shape[2:], filters.shape[2:], settings.stride, settings.padding, strict=True)
    return len(x), len(filters), *(positions("filter_shape", *axis) for axis in sizes)


def _padded(x: Array, settings: Convolution) -> Array:
    rows, columns = settings.padding
    return np.pad(x, [(0, 0), (0, 0), (rows, rows), (columns, columns)]) if rows or columns else x


def _chunks(
    settings: Convolution, x: Array, filters: Array
) -> Iterator[tuple[slice, Array, Array]]:
    """A few samples, with room for their patches, and that room as one matrix a sample."""
    shape = *filters.shape[1:], *output_shape(settings, x, filters)[2:]
    count = max(1, _PATCH_BYTES // (int(np.prod(shape)) * x.itemsize))
    room = np.empty((min(count, len(x)), *shape), x.dtype)
    for start in range(0, len(x), count):
        patches = room[: len(x) - start]
        yield (
            slice(start, start + count),
            patches,
            patches.reshape(len(patches), filters[0].size, -1),
        )


def _matrix(filters: Array) -> Array:
    return np.ascontiguousarray(filters[:, :, ::-1, ::-1]).reshape(len(filters), -1)


def _planes_as_rows(maps: Array) -> Array:
    return np.ascontiguousarray(maps).reshape(*maps.shape[:2], maps.shape[2] * maps.shape[3])


def forward(settings: Convolution, x: Array, filters: Array) -> Array:
    out = np.empty(output_shape(settings, x, filters), x.dtype)
    padded, weights, rows = frozen(_padded(x, settings)), _matrix(filters), _planes_as_rows(out)
    for samples, patches, matrices in _chunks(settings, x, filters):
        _unfold(patches, padded[samples], settings.stride)
        np.matmul(weights, matrices, out=rows[samples])
    return out


def input_gradient(settings: Convolution, x: Array, filters: Array, g: Array) -> Array:
    padded = _padded(np.zeros(x.shape, x.dtype), settings)
    weights, rows = _matrix(filters), _planes_as_rows(g)
    for samples, patches, matrices in _chunks(settings, x, filters):
        np.matmul(weights.T, rows[samples], out=matrices)
        _fold(padded[samples], patches, settings.stride)
    top, left = settings.padding
    return np.ascontiguousarray(padded[:, :, top : top + x.shape[2], left : left + x.shape[3]])


def filter_gradient(settings: Convolution, x: Array, filters: Array, g: Array) -> Array:
    total = np.zeros((len(filters), filters[0].size), x.dtype)
    padded, rows = frozen(_padded(x, settings)), _planes_as_rows(g)
    for samples, patches, matrices in _chunks(settings, x, filters):
        _unfold(patches, padded[samples], settings.stride)
        total += (rows[samples] @ matrices.transpose(0, 2, 1)).sum(axis=0)
    return _matrix(total.reshape(filters.shape)).reshape(filters.shape)
