"""Each method, as a user of another library would write it for speed.

These take the short forms, such as ``M(x²) - M(x)²``, that lcn avoids for accuracy.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from cases import Case
from scipy.ndimage import correlate1d

Blur = Callable[[Any], Any]

LRN_TAPS = np.full(5, 1e-4)
# A banded product costs a whole line for each pixel. On lines of more windows than this, it loses
# by an order of magnitude.
WIDEST_BANDED = 28
# Longer sums of slices take minutes to compile, and a matrix product does their work faster.
MOST_SLICES = 15


def extension(case: Case) -> str:
    """What a filter reads outside the map, as SciPy names it."""
    return "constant" if case.border in ("zero", "renormalize") else case.border


def gains(case: Case) -> list[np.ndarray]:
    """A factor for each axis, which together renormalize a blur that saw zeros outside the map."""
    if case.border != "renormalize" or case.masked or case.method in ("lrn", "gcn"):
        return []  # A mask's weights renormalize too.
    inside = [
        correlate1d(np.ones(size, case.float_type), case.taps(), mode="constant")
        for size in case.shape[2:]
    ]
    return [1 / weight for weight in np.ix_(*inside)]


def whole_gains(case: Case) -> list[np.ndarray]:
    """The same in one factor, for a library that makes a pass for each."""
    return [math.prod(factors)] if (factors := gains(case)) else []


def passes(case: Case) -> tuple[tuple[int, ...], np.ndarray]:
    """The axes to filter along, and the weights."""
    if case.method == "lrn":
        return (1,), LRN_TAPS.astype(case.float_type)
    return case.axes[::-1], case.taps()


def blur_count(case: Case) -> int:
    """How many blurs of the input the method takes, without the gradient."""
    return 1 if case.method in ("subtractive", "divisive", "lrn") else 2


def banded(weights: np.ndarray, size: int, mode: str = "constant") -> np.ndarray:
    """The matrix that filters a column."""
    return correlate1d(np.eye(size, dtype=weights.dtype), weights, 0, mode=mode)


def separable(case: Case, along: Callable[[Any, int], Any], factors: list[Any]) -> Blur:
    axes = passes(case)[0]

    def blur(a: Any) -> Any:
        for axis in axes:
            a = along(a, axis)
        for factor in factors:
            a = a * factor
        return a

    return blur


class Library(Protocol):
    def put(self, array: np.ndarray) -> Any: ...

    def pad(self, a: Any, axis: int, radius: int, mode: str) -> Any: ...

    def depthwise(self, a: Any, filters: Any, padding: str) -> Any: ...


def blurs(case: Case, library: Library, fuses: bool) -> dict[str, Blur]:
    """The ways in which a tensor library can filter."""
    if case.method == "gcn":
        return {"formula": lambda a: a}
    (axes, weights), mode, ndim = passes(case), extension(case), len(case.shape)
    values, radius = weights.tolist(), len(weights) // 2
    factors = list(map(library.put, gains(case) if fuses else whole_gains(case)))

    def slices(a: Any, axis: int) -> Any:
        padded, before = library.pad(a, axis, radius, mode), (slice(None),) * axis
        terms = [padded[(*before, slice(k, k + a.shape[axis]))] for k in range(len(values))]
        if case.method == "lrn":
            return values[0] * sum(terms[1:], terms[0])
        terms = [weight * term for weight, term in zip(values, terms, strict=True)]
        return sum(terms[1:], terms[0])

    def bank(axis: int) -> Any:
        tiled = np.tile(weights, (1 if case.shares_statistics else case.shape[1], 1))
        return library.put(np.expand_dims(tiled, [i for i in range(1, ndim) if i != axis]))

    def depthwise(banks: dict[int, Any], a: Any, axis: int) -> Any:
        if mode == "constant":
            return library.depthwise(a, banks[axis], "same")
        return library.depthwise(library.pad(a, axis, radius, mode), banks[axis], "valid")

    def band(axis: int) -> Any:
        matrix = banded(weights, case.shape[axis], mode)
        if factors:
            matrix /= matrix.sum(axis=1, keepdims=True)
        return library.put(matrix.T if axis == ndim - 1 else matrix)

    def product(bands: dict[int, Any], a: Any, axis: int) -> Any:
        if axis == ndim - 1:
            return a @ bands[axis]
        return (bands[axis] @ a.reshape(*a.shape[: axis + 1], -1)).reshape(a.shape)

    found = {}
    if len(weights) <= MOST_SLICES:
        found["slices"] = separable(case, slices, factors)
    if case.method != "lrn":
        banks = {axis: bank(axis) for axis in axes}
        found["depthwise"] = separable(case, functools.partial(depthwise, banks), factors)
    if case.method == "lrn" or max(case.shape[2:]) <= WIDEST_BANDED * max(9, len(weights)):
        bands = {axis: band(axis) for axis in axes}
        found["banded"] = separable(case, functools.partial(product, bands), [])
    return found


def normalizer(case: Case, blur: Blur, xp: Any) -> Callable[..., Any]:
    """A function of float maps, and of a mask of the same type if the case has one."""
    method, across, axes = case.method, case.shares_statistics, case.axes
    root_of_patch = math.sqrt(len(case.taps()) ** len(axes) * case.shape[1])

    def mean(a: Any, *axes: int) -> Any:
        return xp.mean(a, axis=axes, keepdims=True)

    def normalize(x: Any, mask: Any = None) -> Any:
        if method == "gcn":
            v = x - mean(x, 1, *axes)
            return v / xp.clip(xp.sqrt(mean(v * v, 1, *axes)), 1e-8, None)
        if method == "lrn":
            root = xp.sqrt(2 + blur(x * x))
            return x / (root * xp.sqrt(root))

        def valid(a: Any) -> Any:
            return a if mask is None else a * mask

        weight = None if mask is None else xp.clip(blur(mask), 1e-12, None)

        def local_mean(a: Any) -> Any:
            blurred = blur(mean(a, 1) if across else a)
            return blurred if weight is None else blurred / weight

        x = valid(x)
        centre = None if method == "divisive" else local_mean(x)
        v = x if centre is None else valid(x - centre)
        if method == "subtractive":
            return v
        if method in ("standardize", "pinto"):
            s = xp.sqrt(local_mean(x * x) - centre * centre)
        else:
            s = xp.sqrt(local_mean(v * v))
        if method == "pinto":
            return v / xp.clip(s * root_of_patch, 1.0, None)
        c = mean(s, *axes) if mask is None else mean(s * mask, *axes) / mean(mask, *axes)
        return v / xp.maximum(s, xp.clip(c, 1e-4, None))

    return normalize
