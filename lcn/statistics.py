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


def _scatter(batch: Array, mean: Array) -> Array:
    """``centredᵀ · centred``, in its upper triangle. Only short sums are left to float32."""
    dtype = float_type(batch.dtype)
    total = np.zeros((mean.size, mean.size), order="F")
    part = np.zeros(total.shape, dtype, order="F")
    room = np.empty((min(len(batch), _SAMPLES_AT_ONCE), *mean.shape), dtype)
    square = scipy.linalg.get_blas_funcs("syrk", [part])
    for start in range(0, len(batch), _SAMPLES_AT_ONCE):
        samples = batch[start : start + _SAMPLES_AT_ONCE]
        centred = np.subtract(samples, mean.astype(dtype), out=room[: len(samples)])
        total += square(1.0, centred.reshape(len(samples), -1).T, c=part, overwrite_c=True)
    return total


def principal_components(X: Tensor, mean: Array) -> tuple[Array, Array]:
    """The covariance's eigenvalues, largest first, and its eigenvectors as rows.

    With fewer samples than features there are as many as samples, and the covariance itself is
    never formed. Both are float64: the variances of images span more than float32 resolves.
    """
    if len(X) < mean.size:
        rows = np.subtract(np.asarray(X), mean, order="C").reshape(len(X), -1)
        columns, lengths, _ = scipy.linalg.svd(rows.T, full_matrices=False, overwrite_a=True)
        return lengths**2 / len(X), columns.T
    scatter = backend_for(X).sum_over_samples(functools.partial(_scatter, mean=mean), X)
    values, vectors = scipy.linalg.eigh(
        scatter, lower=False, overwrite_a=True, check_finite=False, driver="evd"
    )
    return np.maximum(values[::-1], 0) / len(X), vectors.T[::-1]
