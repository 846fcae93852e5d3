"""The fixed normalizations as a transformer."""

from typing import Any

import numpy as np

from lcn import checks, functional
from lcn.formulas import Tensor
from lcn.preprocessing.base import ImageTransformer, batch, data

# The size and sigma of each windowed method in version 0.1.0, where neither followed the other.
_FIRST_WINDOWS = {
    **dict.fromkeys(["lcn", "subtractive", "divisive", "standardize"], (9, 2.0)),
    "jarrett": (9, 1.591),
    "pinto": (3, np.inf),
}


def _with_first_defaults(method: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that give today what these gave in version 0.1.0."""
    if method not in _FIRST_WINDOWS:
        return options
    size, sigma = _FIRST_WINDOWS[method]
    defaults: dict[str, Any] = {"border": "zero"}
    if options.keys() & {"kernel_shape", "sigma"}:
        defaults |= {"kernel_shape": size, "sigma": sigma}
    if options.get("channel_axis") in (2, -2):
        defaults["axes"] = 1, 3
    return defaults | options


class Normalizer(ImageTransformer):
    """`lcn.normalize` as a transformer. It learns nothing, and never mixes samples.

    Parameters
    ----------
    method : str
        A key of `lcn.METHODS`.
    **options
        Arguments of the method's function. Each becomes an attribute, and ``set_params`` and grid
        searches reach it by name. ``axes`` and ``channel_axis`` count the samples as axis 0.
    """

    def __init__(self, method: str = "lcn", **options: Any) -> None:
        self.method = method
        self.set_params(**options)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {n: v for n, v in vars(self).items() if n[0] != "_" and n != "sample_shape_"}

    def set_params(self, **params: Any) -> "Normalizer":
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (options := state.pop("_options", None)) is not None:
            state |= _with_first_defaults(state["method"], options)
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.allow_nan = False, True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any = None) -> "Normalizer":
        """Check the method and its options."""
        X = data(X.data if isinstance(X, np.ma.MaskedArray) else X)
        options = self.get_params()
        options.pop("mask", None)  # It may have a row for each sample.
        _normalize(np.empty((0, *X.shape[1:])), **options)
        self.sample_shape_ = tuple(X.shape[1:])
        return self

    def transform(self, X: Any) -> Tensor:
        """Normalize a batch of any size, or a symbolic variable. A 3-D batch is grey."""
        return _normalize(X if isinstance(X, np.ma.MaskedArray) else batch(X), **self.get_params())


def _normalize(X: Tensor, /, method: str, **options: Any) -> Tensor:
    checks.choice("method", method, functional.METHODS)
    axes, maps = options.get("axes"), options.get("channel_axis")
    spanned = [] if axes is None else list(checks.one_or_many(axes))
    for name, value, named in ("axes", axes, spanned), ("channel_axis", maps, [maps]):
        if 0 in named or -X.ndim in named:
            raise ValueError(f"{name}={value} would mix samples, which lie along axis 0 of X.")

    if maps is None and (X.ndim == 3 if axes is None else len(spanned) == X.ndim - 1):
        options["channel_axis"] = 1  # Nothing is left for the maps, so each sample has one.
        if axes is not None:
            options["axes"] = [axis + (axis > 0) for axis in spanned]
        if (mask := options.get("mask")) is not None:
            mask = mask if hasattr(mask, "ndim") else np.asarray(mask)
            options["mask"] = _with_one_map(mask) if mask.ndim == X.ndim else mask
        return functional.normalize(_with_one_map(X), method, **options)[:, 0]
    if axes is None and X.ndim < 4 and not (method == "lrn" and maps is not None):
        raise ValueError(
            "X must be a batch of images: 4 axes, or 3 for grey images without channel_axis; "
            f"got {X.ndim}. Reshape flattened samples to (samples, maps, rows, columns), or name "
            "the axes of a signal, as in axes=-1."
        )
    return functional.normalize(X, method, **options)


def _with_one_map(grey: Any) -> Tensor:
    # Theano cannot add an axis unless the index names all the others.
    return grey[(slice(None), None) + (slice(None),) * (grey.ndim - 1)]
