"""A window along one axis, as a banded matrix. The border is in its first and last rows."""

import functools
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels.runtime.program import Array
from lcn.windows import REPEATING, Border, source_of


class Matrix(NamedTuple):
    """Row i weighs those positions from ``i - before`` to ``i + after`` that lie in ``span``."""

    rows: Array
    before: int
    after: int
    span: range


def _weights(taps: Array, border: Border, length: int) -> Array:
    """A row for each pixel. All that a zero border supplies lies at positions -1 and ``length``."""
    radius = min(len(taps) // 2, length)
    pixel = np.arange(length)[:, None]
    position = pixel + np.arange(len(taps)) - len(taps) // 2
    inside = (position >= 0) & (position < length)
    if border in REPEATING:
        position = np.where(inside, position, source_of(np, position, length, border))
    weights = np.where(inside | (border != "renormalize"), taps, 0)
    entries = pixel * 2 * radius + radius + position.clip(-1, length)
    size = length * (2 * radius + 1)
    rows = np.bincount(entries.ravel(), weights.ravel(), size).reshape(length, -1)
    sums = rows.sum(axis=1, keepdims=True)
    return rows / np.where(sums > 0, sums, 1)


def _transposed(rows: Array) -> Array:
    length, radius = len(rows), rows.shape[1] // 2
    padded, k = np.pad(rows, [(radius, radius), (0, 0)]), np.arange(rows.shape[1])
    return padded[np.arange(length)[:, None] + k, 2 * radius - k]


@functools.lru_cache(maxsize=32)
def matrix(kind: str, taps: tuple[float, ...], border: Border, length: int) -> Matrix:
    """Of "weights" or "differences", perhaps "transposed". "outward" spans the differences."""
    rows: Any = _weights(np.array(taps), border, length)
    radius, ends = rows.shape[1] // 2, int(border == "zero")
    if kind == "differences":
        # A pixel less its mean, from the differences between each pixel and the one before it.
        ahead = -rows[:, :radius:-1].cumsum(axis=1)[:, ::-1]
        rows = np.hstack([rows[:, :radius].cumsum(axis=1), ahead])
        return Matrix(rows, radius - 1, radius, range(1 - ends, length + ends))
    if "transposed" in kind:
        rows, ends = _transposed(rows), 0
    span = range(1 - ends, length + ends) if "outward" in kind else range(length)
    return Matrix(rows, radius, radius, span)
