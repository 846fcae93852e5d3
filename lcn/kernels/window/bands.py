"""A window along one axis, as a banded matrix. The border is in its first and last rows."""

import functools
from typing import NamedTuple

import numpy as np

from lcn.kernels.runtime.program import Array
from lcn.windows import REPEATING, Border, source_of


class Matrix(NamedTuple):
    """Row i weighs the inputs from ``i + first`` on, as far as they lie in ``span``."""

    rows: Array
    first: int
    span: range

    def by_input(self, taps: range) -> Array:
        """For each input, what those of the rows' columns give to each output, in their order."""
        columns = np.array(taps[::-1])
        outputs = np.arange(len(self.rows) + 1)[:, None] - self.first - columns
        inside = (outputs >= 0) & (outputs < len(self.rows))
        return self.rows[outputs * inside, columns] * inside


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


@functools.lru_cache(maxsize=32)
def matrix(
    taps: tuple[float, ...], border: Border, length: int, transposed: bool, of_rises: bool
) -> Matrix:
    """A matrix of rises gives a pixel less its mean. Input k is pixel k less the one before."""
    rows, ends = _weights(np.array(taps), border, length), int(border == "zero")
    radius = rows.shape[1] // 2
    if of_rises:
        ahead = -rows[:, :radius:-1].cumsum(axis=1)[:, ::-1]
        rows = np.hstack([rows[:, :radius].cumsum(axis=1), ahead])
        return Matrix(rows, 1 - radius, range(1 - ends, length + ends))
    found = Matrix(rows, -radius, range(length))
    return found._replace(rows=found.by_input(range(2 * radius + 1))[:-1]) if transposed else found
