"""The fitted transformers that are linear: mean subtraction and whitening."""

import functools
import math
from typing import Any, Literal

import numpy as np

from lcn import checks
from lcn.backends import backend_for
from lcn.backends.base import float_type
from lcn.formulas import Tensor
from lcn.preprocessing.base import ImageTransformer, constant, maps_axis, training_set
from lcn.statistics import check_memory, mean_sample, principal_components


class MeanSubtraction(ImageTransformer):
    """Subtract the training set's mean image, or its mean colour.

    Parameters
    ----------
    per : {"pixel", "channel"}
        With ``"channel"``, later images may have any height and width.
    channel_axis : int, optional
        For ``per="channel"``: the axis of a 4-D batch that holds the maps. A 3-D batch is grey.

    Attributes
    ----------
    mean_ : array
        Broadcasts over one sample.
    """

    def __init__(
        self, per: Literal["pixel", "channel"] = "pixel", *, channel_axis: int | None = None
    ) -> None:
        self.per = per
        self.channel_axis = channel_axis

    def fit(self, X: Any, y: Any = None) -> "MeanSubtraction":
        """Find the mean of a NumPy or Dask batch."""
        X = training_set(X)
        pooled: tuple[int, ...] = ()
        if checks.choice("per", self.per, ("pixel", "channel")) == "channel":
            maps = maps_axis(X, self.channel_axis, "per='channel'")
            pooled = tuple(axis - 1 for axis in range(1, X.ndim) if axis != maps)
        self.mean_ = mean_sample(X).mean(axis=pooled, keepdims=True)
        self.sample_shape_ = tuple(None if i in pooled else n for i, n in enumerate(X.shape[1:]))
        return self

    def _add(self, X: Any, sign: int) -> Tensor:
        X = self._floats(X)
        return X + constant(sign * self.mean_, X)

    def transform(self, X: Any) -> Tensor:
        """Centre a batch, or a symbolic variable."""
        return self._add(X, -1)

    def inverse_transform(self, X: Any) -> Tensor:
        """Add the mean back."""
        return self._add(X, 1)


def _rescale(
    inverse: bool, mean: Tensor, components: Tensor, gains: Tensor, rest: Tensor, batch: Tensor
) -> Tensor:
    """Multiply each component by its gain, and the other directions by ``rest`` or else by 0."""
    dot = backend_for(batch).matmul
    rows = (batch if inverse else batch - mean).reshape((batch.shape[0], components.shape[1]))
    scores = dot(rows, components.T)
    if rest is None:
        result = dot(scores * gains, components)
    else:
        # Rounding leaves a trace of the components in the remainder, whose gain can be
        # thousands of times theirs. Projecting a second time removes it.
        remainder = (rows - dot(scores, components)) * rest
        result = remainder + dot(scores * gains - dot(remainder, components.T), components)
    result = result.reshape((batch.shape[0], *mean.shape))
    return result + mean if inverse else result


class ZCA(ImageTransformer):
    """Whiten images: ``(x - mean) · U diag((λ + epsilon)^-½) Uᵀ``.

    ``U diag(λ) Uᵀ`` is the covariance of the flattened training samples.

    Parameters
    ----------
    epsilon : float
        Added to every variance, in the squared units of the pixels.
    n_components : int, optional
        Keep only this many of the largest components. By default every direction counts, also
        those in which the training set never varied.

    Attributes
    ----------
    mean_ : array
        The mean sample.
    components_ : (components, features) array
        The rows of ``Uᵀ``, largest first; with few samples, only those that they span.
    explained_variance_ : (components,) array
        Their ``λ``.
    """

    def __init__(self, epsilon: float = 0.1, n_components: int | None = None) -> None:
        self.epsilon = epsilon
        self.n_components = n_components

    def fit(self, X: Any, y: Any = None) -> "ZCA":
        """Find the mean and the components of a NumPy or Dask batch."""
        X = training_set(X)
        epsilon, keep = checks.non_negative("epsilon", self.epsilon), self.n_components
        features = math.prod(X.shape[1:])
        if keep is not None and checks.integer("n_components", keep) > min(len(X), features):
            raise ValueError(
                f"n_components must be at most {min(len(X), features)}, the smaller of the numbers "
                f"of samples and features; got {keep}."
            )
        check_memory(len(X), features)
        mean = mean_sample(X)
        variances, components = principal_components(X, mean)
        variances, components = variances[:keep], components[:keep].copy()
        has_rest = keep is None and len(components) < features
        # What rounding leaves, in the decomposition or in the values of X.
        noise = variances[0] * 10 * max(np.finfo(float).eps, np.finfo(float_type(X.dtype)).eps ** 2)
        if epsilon == 0 and (has_rest or variances[-1] <= noise):
            raise ValueError(
                "epsilon=0 would divide by zero, because X does not vary in every direction. "
                "Use a positive epsilon, or fewer n_components."
            )
        self.mean_, self.components_, self.explained_variance_ = mean, components, variances
        self.sample_shape_ = mean.shape
        self._deviations = np.sqrt(variances + epsilon)
        # Of the directions that are not among the components, if they are kept.
        self._rest_deviation = epsilon**0.5 if has_rest else None
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "mean_" in state:  # Version 0.1.0 kept no shape.
            state["sample_shape_"] = state["mean_"].shape
        super().__setstate__(state)

    def _apply(self, X: Any, inverse: bool) -> Tensor:
        X = self._floats(X)
        power = 1 if inverse else -1
        rest = None if self._rest_deviation is None else np.asarray(self._rest_deviation**power)
        arrays = self.mean_, self.components_, self._deviations**power, rest
        constants = [a if a is None else constant(a, X) for a in arrays]
        return backend_for(X).map_samples(functools.partial(_rescale, inverse, *constants), X)

    def transform(self, X: Any) -> Tensor:
        """Whiten a batch, or a symbolic variable."""
        return self._apply(X, inverse=False)

    def inverse_transform(self, X: Any) -> Tensor:
        """Undo the whitening. With ``n_components``, the other components stay lost."""
        return self._apply(X, inverse=True)
