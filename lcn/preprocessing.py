"""scikit-learn transformers that take and return batches of images, in NumPy or Dask."""

from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from lcn import checks, functional
from lcn.backends import backend_for, graph_backend_for
from lcn.backends.base import float_type
from lcn.formulas import Tensor
from lcn.layout import channel_position
from lcn.statistics import mean_sample, principal_components

__all__ = ["ZCA", "MeanSubtraction", "Normalizer"]


def _batch(X: Any) -> Tensor:
    backend = backend_for(X)
    X = backend.as_tensor(X)
    if X.ndim < 2:
        raise ValueError(f"X must be a batch with samples on its first axis; got {X.ndim} axes.")
    return X


def _training_set(X: Any) -> Tensor:
    if backend_for(X).symbolic:
        raise TypeError("fit needs data, not a symbolic variable. Fit first, then transform it.")
    X = _batch(X)
    float_type(X.dtype)
    if X.size == 0:
        raise ValueError(f"X is empty: it has shape {X.shape}.")
    return X


def _floats(X: Any, sample_shape: tuple[int | None, ...], owner: str) -> Tensor:
    """X in its float type, if its samples have the fitted shape. None fits any size."""
    X = _batch(X)
    if backend_for(X).symbolic:
        backend = graph_backend_for(X, owner)
        X, shape = backend.as_float(X), backend.static_shape(X)[1:]
    else:
        X, shape = X.astype(float_type(X.dtype), copy=False), X.shape[1:]
    sizes = zip(shape, sample_shape, strict=False)
    if len(shape) != len(sample_shape) or any(
        None not in pair and pair[0] != pair[1] for pair in sizes
    ):
        raise ValueError(
            f"{owner} was fitted on samples of shape {sample_shape}, "
            f"but X has samples of shape {shape}."
        )
    return X


class _ImageTransformer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    pass


class Normalizer(_ImageTransformer):
    """Any method of `lcn.NormLayer` as a transformer. It learns nothing.

    Parameters
    ----------
    method : str
        A key of `lcn.METHODS`.
    **options
        Arguments of the method's function. ``set_params`` and grid searches reach them by name.
    """

    def __init__(self, method: str = "lcn", **options: Any) -> None:
        self.method = method
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"method": self.method, **self._options}

    def set_params(self, **params: Any) -> "Normalizer":
        self.method = params.pop("method", self.method)
        self._options = {**self._options, **params}
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any = None) -> "Normalizer":
        """Check the method and its options."""
        self.transform(_training_set(X)[:0])
        return self

    def transform(self, X: Any) -> Tensor:
        """Normalize a batch, or a symbolic variable. A 3-D batch is grey."""
        X = _batch(X)
        if X.ndim == 2 or (X.ndim == 3 and self._options.get("channel_axis") is not None):
            raise ValueError(
                f"X must be a batch of images: 4 axes, or 3 for grey images without channel_axis; "
                f"got {X.ndim}. Reshape flattened samples to (samples, maps, rows, columns)."
            )
        if X.ndim == 4:
            return functional.normalize(X, self.method, **self._options)
        options = {**self._options, "channel_axis": 1}
        return functional.normalize(X[:, None, :, :], self.method, **options)[:, 0]


class MeanSubtraction(_ImageTransformer):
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
        X = _training_set(X)
        pooled: tuple[int, ...] = ()
        if checks.choice("per", self.per, ("pixel", "channel")) == "channel":
            pooled = tuple(axis - 1 for axis in range(1, X.ndim) if axis != self._channels(X))
        self.mean_ = mean_sample(X).mean(axis=pooled, keepdims=True)
        self.sample_shape_ = tuple(None if i in pooled else n for i, n in enumerate(X.shape[1:]))
        return self

    def _channels(self, X: Tensor) -> int | None:
        if X.ndim == 3 and self.channel_axis is None:
            return None
        if X.ndim != 4 or (axis := channel_position(X, self.channel_axis, symbolic=False)) == 0:
            raise ValueError(
                "per='channel' needs 4 axes with samples first, or 3 for grey images without "
                f"channel_axis; got shape {X.shape} and channel_axis={self.channel_axis}."
            )
        return axis

    def _add(self, X: Any, sign: int) -> Tensor:
        check_is_fitted(self)
        X = _floats(X, self.sample_shape_, "MeanSubtraction")
        return X + (sign * self.mean_).astype(X.dtype)

    def transform(self, X: Any) -> Tensor:
        """Centre a batch, or a symbolic variable."""
        return self._add(X, -1)

    def inverse_transform(self, X: Any) -> Tensor:
        """Add the mean back."""
        return self._add(X, 1)


class ZCA(_ImageTransformer):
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
        X = _training_set(X)
        epsilon, keep = checks.non_negative("epsilon", self.epsilon), self.n_components
        features = int(np.prod(X.shape[1:]))
        if keep is not None and checks.integer("n_components", keep) > min(len(X), features):
            raise ValueError(
                f"n_components must be at most {min(len(X), features)}, the smaller of the numbers "
                f"of samples and features; got {keep}."
            )
        mean = mean_sample(X)
        variances, components = principal_components(X, mean)
        variances, components = variances[:keep], components[:keep].copy()
        has_rest = keep is None and len(components) < features
        noise = variances[0] * 10 * np.finfo(float_type(X.dtype)).eps
        if epsilon == 0 and (has_rest or variances[-1] <= noise):
            raise ValueError(
                "epsilon=0 would divide by zero, because X does not vary in every direction. "
                "Use a positive epsilon, or fewer n_components."
            )
        self.mean_, self.components_, self.explained_variance_ = mean, components, variances
        self._deviations = np.sqrt(variances + epsilon)
        # Of the directions that are not among the components, if they are kept.
        self._rest_deviation = epsilon**0.5 if has_rest else None
        return self

    def _apply(self, X: Any, inverse: bool) -> Tensor:
        check_is_fitted(self)
        X = _floats(X, self.mean_.shape, "ZCA")
        power = 1 if inverse else -1
        rest = self._rest_deviation and np.asarray(self._rest_deviation**power, X.dtype)
        gains, components, mean = (
            array.astype(X.dtype, copy=False)
            for array in (self._deviations**power, self.components_, self.mean_)
        )

        def rescale(batch: Tensor) -> Tensor:
            rows = (batch if inverse else batch - mean).reshape((batch.shape[0], mean.size))
            scores = rows.dot(components.T)
            if rest is None:
                result = (scores * gains).dot(components)
            else:
                # Rounding leaves a trace of the components in the remainder, whose gain can be
                # thousands of times theirs. Projecting a second time removes it.
                remainder = (rows - scores.dot(components)) * rest
                result = remainder + (scores * gains - remainder.dot(components.T)).dot(components)
            result = result.reshape((batch.shape[0], *mean.shape))
            return result + mean if inverse else result

        return backend_for(X).map_samples(rescale, X)

    def transform(self, X: Any) -> Tensor:
        """Whiten a batch, or a symbolic variable."""
        return self._apply(X, inverse=False)

    def inverse_transform(self, X: Any) -> Tensor:
        """Undo the whitening. With ``n_components``, the other components stay lost."""
        return self._apply(X, inverse=True)
