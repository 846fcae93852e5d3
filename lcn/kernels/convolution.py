"""Multi-map convolution and its gradients: patches are unfolded, and BLAS does the rest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.jit import frozen, kernel
from lcn.kernels.patches import Patches, fold, unfold
from lcn.settings import Convolution
from lcn.windows import positions

Array = NDArray[Any]

_PATCH_BYTES = 1 << 20  # Samples are unfolded a few at a time, so that the patches stay in cache.


@kernel
def _unfold(patches: Array, x: Array, shape: Patches) -> None:
    for n, c in np.ndindex(x.shape[:2]):
        unfold(patches[n, c], x[n, c], shape, 0, patches.shape[3] // shape.columns)


@kernel
def _fold(x: Array, patches: Array, shape: Patches) -> None:
    for n, c in np.ndindex(x.shape[:2]):
        fold(x[n, c], patches[n, c], shape, 0, patches.shape[3] // shape.columns)


def output_shape(settings: Convolution, x: Array, filters: Array) -> tuple[int, ...]:
    maps = settings.table.in_maps if settings.table else filters.shape[1]
    if x.shape[1] != maps:
        raise ValueError(f"The filters take {maps} maps, but the input has shape {x.shape}.")
    sizes = zip(x.shape[2:], filters.shape[2:], settings.stride, settings.padding, strict=True)
    return len(x), len(filters), *(positions("filter_shape", *axis) for axis in sizes)


def _padded(x: Array, settings: Convolution) -> Array:
    rows, columns = settings.padding
    return np.pad(x, [(0, 0), (0, 0), (rows, rows), (columns, columns)]) if rows or columns else x


def _chunks(
    settings: Convolution, x: Array, filters: Array
) -> Iterator[tuple[slice, Array, Array, Patches]]:
    """A few samples, room for their patches, that room as a matrix a sample, and its layout."""
    rows, columns = output_shape(settings, x, filters)[2:]
    layout = Patches((filters.shape[2], filters.shape[3]), settings.stride, columns)
    count = max(1, _PATCH_BYTES // (filters[0].size * rows * columns * x.itemsize))
    room = np.empty((min(count, len(x)), x.shape[1], filters[0, 0].size, rows * columns), x.dtype)
    for start in range(0, len(x), count):
        patches = room[: len(x) - start]
        matrices = patches.reshape(len(patches), -1, rows * columns)
        yield slice(start, start + count), patches, matrices, layout


def _matrix(filters: Array) -> Array:
    return filters.reshape(len(filters), -1)


def _planes_as_rows(maps: Array) -> Array:
    return np.ascontiguousarray(maps).reshape(*maps.shape[:2], maps.shape[2] * maps.shape[3])


def forward(settings: Convolution, x: Array, filters: Array) -> Array:
    out = np.empty(output_shape(settings, x, filters), x.dtype)
    padded, weights, rows = frozen(_padded(x, settings)), _matrix(filters), _planes_as_rows(out)
    for samples, patches, matrices, layout in _chunks(settings, x, filters):
        _unfold(patches, padded[samples], layout)
        np.matmul(weights, matrices, out=rows[samples])
    return out


def input_gradient(settings: Convolution, x: Array, filters: Array, g: Array) -> Array:
    padded = _padded(np.zeros(x.shape, x.dtype), settings)
    weights, rows = _matrix(filters), _planes_as_rows(g)
    for samples, patches, matrices, layout in _chunks(settings, x, filters):
        np.matmul(weights.T, rows[samples], out=matrices)
        _fold(padded[samples], patches, layout)
    top, left = settings.padding
    return np.ascontiguousarray(padded[:, :, top : top + x.shape[2], left : left + x.shape[3]])


def filter_gradient(settings: Convolution, x: Array, filters: Array, g: Array) -> Array:
    total = np.zeros((len(filters), filters[0].size), x.dtype)
    padded, rows = frozen(_padded(x, settings)), _planes_as_rows(g)
    for samples, patches, matrices, layout in _chunks(settings, x, filters):
        _unfold(patches, padded[samples], layout)
        total += (rows[samples] @ matrices.transpose(0, 2, 1)).sum(axis=0)
    return total.reshape(filters.shape)
