"""What the transformers and the classifiers share: how they read a batch and check its samples."""

import math
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

SampleShape = tuple[int | None, ...]  # None fits any size.


def checked_array(X: Any, **options: Any) -> Any:
    """A NumPy batch of real numbers, with scikit-learn's conversions and errors."""
    if isinstance(X, np.ma.MaskedArray):
        raise TypeError(
            "X is a masked array, and only Normalizer can skip masked pixels. "
            "Choose values for them with X.filled(...)."
        )
    return check_array(X, allow_nd=True, input_name="X", **options)


def check_not_empty(X: Any) -> None:
    if 0 in X.shape:
        raise ValueError(f"X is empty: it has shape {tuple(X.shape)}.")


class BatchEstimator(BaseEstimator):
    """An estimator whose samples may have any number of axes."""

    sample_shape_: SampleShape

    @property
    def n_features_in_(self) -> int:
        """The number of values in a sample, leaving out the axes that may have any size."""
        return math.prod(size for size in self.sample_shape_ if size is not None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _check_samples(self, shape: SampleShape) -> None:
        fitted, name = self.sample_shape_, type(self).__name__
        if len(shape) == len(fitted) and all(
            a == b or None in (a, b) for a, b in zip(shape, fitted, strict=True)
        ):
            return
        message = (
            f"{name} was fitted on samples of shape {fitted}, but X has samples of shape {shape}."
        )
        if len(shape) == len(fitted) == 1:  # In the words that scikit-learn's users know.
            message = f"X has {shape[0]} features, but {name} is expecting {fitted[0]} features"
            message += " as input."
        raise ValueError(message)
