"""How every transformer reads a batch."""

import math
from typing import Any

from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from lcn.backends import backend_for, numpy
from lcn.backends.base import float_type
from lcn.estimators import BatchEstimator, check_not_empty, checked_array
from lcn.formulas import Tensor
from lcn.layout import channel_position


def is_dask(X: Any) -> bool:
    return hasattr(X, "compute_chunk_sizes")


def batch(X: Any, finite: bool = False) -> Tensor:
    """X in its own library. Only the values of a NumPy array can be checked at once."""
    if backend_for(X) is numpy.BACKEND:
        return checked_array(X, ensure_all_finite=finite, ensure_min_samples=0)
    X = backend_for(X).as_tensor(X)
    if X.ndim < 2:
        raise ValueError(f"X must be a batch with samples on its first axis; got {X.ndim} axes.")
    return X


def data(X: Any) -> Tensor:
    """A batch that holds values, in its own library."""
    if backend_for(X).symbolic:
        raise TypeError("fit needs data, not a symbolic variable. Fit first, then transform it.")
    X = batch(X)
    check_not_empty(X)
    return X


def training_set(X: Any) -> Tensor:
    """A NumPy or Dask batch of known shape. Its values are not read yet."""
    X = data(X)
    if not is_dask(X):
        return backend_for(X).to_numpy(X)
    float_type(X.dtype)
    return data(X.copy().compute_chunk_sizes()) if math.isnan(X.size) else X


def maps_axis(X: Tensor, channel_axis: int | None, user: str) -> int | None:
    """The axis of a batch of images that holds the maps, or None if they are grey."""
    if X.ndim == 3 and channel_axis is None:
        return None
    if X.ndim != 4 or (axis := channel_position(X, channel_axis, symbolic=False)) == 0:
        raise ValueError(
            f"{user} needs 4 axes with samples first, or 3 for grey images without "
            f"channel_axis; got shape {X.shape} and channel_axis={channel_axis}."
        )
    return axis


def constant(array: NDArray[Any], like: Tensor) -> Tensor:
    """``array`` in the type of ``like``."""
    return backend_for(like).constant(array, like)


class ImageTransformer(TransformerMixin, BatchEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _floats(self, X: Any) -> Tensor:
        """X in its float type, if its samples have the fitted shape."""
        check_is_fitted(self)
        X = batch(X, finite=True)
        backend = backend_for(X)
        self._check_samples(backend.static_shape(X)[1:])
        return backend.as_float(X)
