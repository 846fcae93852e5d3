"""Each method, as a user of another library would write it for speed.

These take the short forms, such as ``M(x²) - M(x)²``, that lcn avoids for accuracy.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from cases import Case

Blur = Callable[[Any], Any]


def banded(weights: np.ndarray, size: int) -> np.ndarray:
    radius = len(weights) // 2
    return sum(np.eye(size, k=k - radius, dtype=weights.dtype) * w for k, w in enumerate(weights))


def gains(case: Case) -> np.ndarray:
    """What renormalizes a blur that saw zeros outside the map."""
    inside = (np.convolve(np.ones(size), case.taps(), "same") for size in case.shape[2:])
    return (1 / np.outer(*inside)).astype(case.float_type)


def shifted_sum(padded: Any, weights: list[float], axis: int) -> Any:
    size = padded.shape[axis] - len(weights) + 1
    before = (slice(None),) * axis
    terms = [w * padded[(*before, slice(k, k + size))] for k, w in enumerate(weights)]
    return sum(terms[1:], terms[0])


def normalizer(case: Case, blur: Blur, xp: Any) -> Callable[[Any], Any]:
    """A function of float maps. For LRN, ``blur`` is 1e-4 times the sum over five maps."""
    method, across = case.method, case.shares_statistics
    root_of_patch = len(case.taps()) * math.sqrt(case.shape[1])

    def mean(a: Any, *axes: int) -> Any:
        return xp.mean(a, axis=axes, keepdims=True)

    def local_mean(a: Any) -> Any:
        return blur(mean(a, 1) if across else a)

    def normalize(x: Any) -> Any:
        if method == "gcn":
            v = x - mean(x, 1, 2, 3)
            return v / xp.clip(xp.sqrt(mean(v * v, 1, 2, 3)), 1e-8, None)
        if method == "lrn":
            root = xp.sqrt(2 + blur(x * x))
            return x / (root * xp.sqrt(root))

        centre = None if method == "divisive" else local_mean(x)
        v = x if centre is None else x - centre
        if method == "subtractive":
            return v
        if method in ("standardize", "pinto"):
            s = xp.sqrt(local_mean(x * x) - centre * centre)
        else:
            s = xp.sqrt(local_mean(v * v))
        if method == "pinto":
            return v / xp.clip(s * root_of_patch, 1.0, None)
        return v / xp.maximum(s, xp.clip(mean(s, 2, 3), 1e-4, None))

    return normalize
