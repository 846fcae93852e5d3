"""Each method with its defaults, as a user of another library would write it for speed.

These take the short forms, such as ``M(x²) - M(x)²``, that lcn avoids for accuracy.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Blur = Callable[[Any], Any]


def taps(method: str) -> np.ndarray:
    size, sigma = {"pinto": (3, math.inf), "jarrett": (9, 1.591)}.get(method, (9, 2.0))
    weights = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return (weights / weights.sum()).astype("float32")


def banded(weights: np.ndarray, size: int) -> np.ndarray:
    radius = len(weights) // 2
    return sum(np.eye(size, k=k - radius, dtype="float32") * w for k, w in enumerate(weights))


def shifted_sum(padded: Any, weights: list[float], axis: int) -> Any:
    size = padded.shape[axis] - len(weights) + 1
    before = (slice(None),) * axis
    terms = [w * padded[(*before, slice(k, k + size))] for k, w in enumerate(weights)]
    return sum(terms[1:], terms[0])


def normalize(method: str, x: Any, blur: Blur, xp: Any) -> Any:
    """For LRN, ``blur`` is 1e-4 times the sum over five maps."""

    def mean(a: Any, *axes: int) -> Any:
        return xp.mean(a, axis=axes, keepdims=True)

    if method == "gcn":
        v = x - mean(x, 1, 2, 3)
        return v / xp.clip(xp.sqrt(mean(v * v, 1, 2, 3)), 1e-8, None)
    if method == "lrn":
        root = xp.sqrt(2 + blur(x * x))
        return x / (root * xp.sqrt(root))

    def local_mean(a: Any) -> Any:
        return blur(mean(a, 1) if method in ("jarrett", "pinto") else a)

    centre = None if method == "divisive" else local_mean(x)
    v = x if centre is None else x - centre
    if method == "subtractive":
        return v
    if method in ("standardize", "pinto"):
        s = xp.sqrt(local_mean(x * x) - centre * centre)
    else:
        s = xp.sqrt(local_mean(v * v))
    if method == "pinto":
        return v / xp.clip(s * math.sqrt(9 * x.shape[1]), 1.0, None)
    return v / xp.maximum(s, xp.clip(mean(s, 2, 3), 1e-4, None))
