"""Statistics of a data set, in NumPy or Dask, without a copy of all of it."""

import functools
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from lcn.backends import backend_for
from lcn.backends.base import float_type
from lcn.formulas import Tensor

Array = NDArray[Any]

_SAMPLES_AT_ONCE = 4096


def mean_sample(X: Tensor) -> Array:
    mean: Array = np.asarray(X.mean(axis=0, dtype=np.float64))
    if not np.isfinite(mean).all():
        raise ValueError("X contains NaN or infinity.")
    return mean


def _centred_rows(batch: Array, mean: Array) -> Array:
    centred: Array = np.subtract(batch, mean.astype(float_type(batch.dtype)), order="C")
    return centred.astype(float_type(batch.dtype), copy=False).reshape(len(batch), mean.size)


def _scatter(batch: Array, mean: Array) -> Array:
    """``centredᵀ · centred``, in its upper triangle."""
    total = np.zeros((mean.size, mean.size), float_type(batch.dtype), order="F")
    add_square = scipy.linalg.get_blas_funcs("syrk", [total])
    for start in range(0, len(batch), _SAMPLES_AT_ONCE):
        rows = _centred_rows(batch[start : start + _SAMPLES_AT_ONCE], mean)
        total = add_square(1.0, rows.T, beta=1.0, c=total, overwrite_c=True)
    return total


def principal_components(X: Tensor, mean: Array) -> tuple[Array, Array]:
    """The covariance's eigenvalues, largest first, and its eigenvectors as rows.

    With fewer samples than features there are as many as samples, and the covariance itself is
    never formed.
    """
    if len(X) < mean.size:
        rows = _centred_rows(np.asarray(X), mean)
        columns, lengths, _ = scipy.linalg.svd(rows.T, full_matrices=False, overwrite_a=True)
        return lengths.astype(np.float64) ** 2 / len(X), columns.T
    scatter = backend_for(X).sum_over_samples(functools.partial(_scatter, mean=mean), X)
    values, vectors = scipy.linalg.eigh(scatter, lower=False, overwrite_a=True, driver="evd")
    return np.maximum(values[::-1], 0).astype(np.float64) / len(X), vectors.T[::-1]
