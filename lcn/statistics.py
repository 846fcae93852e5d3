"""Statistics of a data set, in NumPy or Dask, without a copy of all of it."""

import functools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from lcn.backends import backend_for
from lcn.formulas import Tensor

Array = NDArray[Any]

_SAMPLES_AT_ONCE = 2048
_LAPACK_BYTES = 30 << 30  # Beyond this, its workspace outgrows a 32-bit index.


def blocks(batch: Array, values: int = 1 << 17) -> Iterator[Array]:
    """Views of whole samples, with about so many values in each."""
    count = max(1, values // max(1, math.prod(batch.shape[1:])))
    return (batch[start : start + count] for start in range(0, len(batch), count))


def mean_sample(X: Tensor) -> Array:
    mean: Array = np.asarray(X.mean(axis=0, dtype=np.float64))
    if not np.isfinite(mean).all():
        raise ValueError("X contains NaN or infinity.")
    return mean


def _scatter(batch: Array, mean: Array) -> Array:
    """``centredᵀ · centred``, in its upper triangle. float32 would lose the weak directions."""
    total = np.zeros((mean.size, mean.size), order="F")
    for samples in blocks(batch, _SAMPLES_AT_ONCE * mean.size):
        centred = np.subtract(samples, mean, order="C").reshape(len(samples), -1)
        total = scipy.linalg.blas.dsyrk(1.0, centred.T, 1.0, total, overwrite_c=True)
    return total


def check_memory(samples: int, features: int) -> None:
    """Refuse a size that `principal_components` cannot hold, before any data is read."""
    values = 4 * features**2 if samples >= features else 3 * samples * features + 5 * samples**2
    limit, cause = _LAPACK_BYTES, "LAPACK can index"
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        limit, cause = min((limit, cause), (memory, "this machine has"))
    if 8 * values > limit:
        raise ValueError(
            f"Whitening {samples:,} samples of {features:,} values takes {values / 2**27:,.0f} "
            f"GiB, and the limit is the {limit / 2**30:.0f} GiB that {cause}: any number of "
            f"samples of up to {math.isqrt(limit // 32):,} values, or fewer samples of more. "
            "Whiten patches or smaller images."
        )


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
    driver = "evd" if len(scatter) > 1 else "ev"  # SciPy 1.9's "evd" fails on one value.
    values, vectors = scipy.linalg.eigh(
        scatter, lower=False, overwrite_a=True, check_finite=False, driver=driver
    )
    return np.maximum(values[::-1], 0) / len(X), vectors.T[::-1]
