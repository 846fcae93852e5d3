"""A window along one axis, as a banded matrix. The border is in its first and last rows."""

import functools
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels.runtime.program import Array, Place, place_of, round_up
from lcn.kernels.window.filters import MAX_TAPS
from lcn.kernels.window.lines import Band
from lcn.windows import REPEATING, Border, source_of


class Use(NamedTuple):
    """A window, and how a pass applies it."""

    taps: tuple[float, ...]
    border: Border
    to: str  # "values", "rises" or a "walk".
    transposed: bool
    lanes: int  # The pixels of one line in a register.
    dtype: np.dtype[Any]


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


def _by_input(rows: Array, first: int) -> Array:
    """Row i weighs the inputs from ``i + first`` on. This is what each input gives each output."""
    columns = np.arange(rows.shape[1])[::-1]
    outputs = np.arange(len(rows) + 1)[:, None] - first - columns
    inside = (outputs >= 0) & (outputs < len(rows))
    return np.asarray(rows[outputs * inside, columns] * inside)


def _packed(rows: Array, use: Use) -> tuple[Place, Array]:
    """The weights of each register of a line, without repeats, and where those start."""
    padded = np.zeros((round_up(len(rows), use.lanes), rows.shape[1]), use.dtype)
    padded[: len(rows)] = rows
    registers = padded.reshape(-1, use.lanes, rows.shape[1]).swapaxes(1, 2)
    new = np.append(True, (registers[1:] != registers[:-1]).any(axis=(1, 2)))
    return place_of(np.ascontiguousarray(registers[new])), (new.cumsum() - 1) * registers[0].size


@functools.lru_cache(maxsize=256)
def _parts(use: Use, length: int) -> list[tuple[Place, Array, int, int]]:
    """For some of the taps each: `_packed`, and the first and the last input of output 0."""
    rows = _weights(np.array(use.taps), use.border, length)
    radius = rows.shape[1] // 2
    first = -radius
    if use.to == "rises":  # Their sum is a pixel less its mean.
        ahead = -rows[:, :radius:-1].cumsum(axis=1)[:, ::-1]
        rows, first = np.hstack([rows[:, :radius].cumsum(axis=1), ahead]), 1 - radius
    elif use.transposed:
        rows = _by_input(rows, first)[:-1]
    taps, found = rows.shape[1], []
    count = 1 if use.to == "walk" else -(-taps // MAX_TAPS)
    for start, stop in ((taps * i // count, taps * (i + 1) // count) for i in range(count)):
        some = rows[:, start:stop]
        if use.to != "walk" and use.lanes == 1:
            some = _by_input(some, first + start)
        found.append((*_packed(some, use), first + start, first + stop - 1))
    return found


@functools.lru_cache(maxsize=1024)
def bands(use: Use, length: int) -> list[Band]:
    """A wide filter has several. Those of a long line are a short one's, with a longer middle."""
    repeats = max(0, (length - 2 * len(use.taps)) // use.lanes - 4)
    ends = int(use.border == "zero" and not use.transposed)
    span = (0, length) if use.to == "values" else (1 - ends, length + ends)
    found = []
    for weights, starts, first, last in _parts(use, length - repeats * use.lanes):
        counts = np.ones_like(starts)
        counts[len(starts) // 2] += repeats
        found.append(Band(weights, place_of(starts.repeat(counts)), first, last, *span))
    return found
