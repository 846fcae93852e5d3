"""What the passes along an axis share. Each is written for one line, and runs on a block of them.

A line lies *across* the registers, so that each lane has a line of its own, or *along* them, as the
rows of a large plane do. Both ways round a pixel sees the same operations in the same order.

Outputs may replace inputs. An input of None is zero, and an output of None is not stored.
"""

from typing import NamedTuple

from lcn.kernels.runtime.jit import inline
from lcn.kernels.simd.vectors import AVX512, Vector, full, lane_numbers, lanes_of, where
from lcn.kernels.simd.views import Table, View, load, prefetch, store

BLOCK = 2 if AVX512 else 1  # Registers, which share each weight.


class Lines(NamedTuple):
    blocks: int
    starts: Table
    length: int
    step: int  # From pixel to pixel.
    pitch: int  # From register to register.


class Band(NamedTuple):
    """Part of a `bands.Matrix`. Output i weighs the inputs from ``i + first`` to ``i + last``."""

    weights: View
    starts: Table  # Of the weights, for each register of a line.
    first: int
    last: int
    low: int  # The inputs that exist.
    high: int


class Wanted(NamedTuple):
    """Memory that later steps need, in one array or two. Asking now hides the wait."""

    first: View
    second: View
    offsets: Table


@inline
def get(field: View | None, at: int, lines: Lines, like: View) -> Vector:
    if field is None:
        return full(like, 0, BLOCK)
    return load(field, at, lines.pitch, BLOCK)


@inline
def put(field: View | None, at: int, lines: Lines, value: Vector) -> None:
    if field is not None:
        store(field, at, lines.pitch, value)


@inline
def ask(wanted: Wanted, turn: int) -> None:
    prefetch(wanted.first, wanted.offsets[2 * turn])
    prefetch(wanted.second, wanted.offsets[2 * turn + 1])


@inline
def _clipped(value: Vector, k: int, low: int, high: int, outside: float, along: bool) -> Vector:
    """``value`` starts at pixel k. Those not in ``range(low, high)`` become ``outside``."""
    if low <= k <= high - (lanes_of(value) if along else 1):
        return value
    lane = lane_numbers(value) if along else full(value, 0, 1)
    return where((lane >= low - k) & (lane < high - k), value, outside)


@inline
def pixels(
    field: View | None, line: int, k: int, lines: Lines, like: View, outside: float, along: bool
) -> Vector:
    """From pixel k on, which may lie beyond the line's ends."""
    nearest = min(max(k, -lanes_of(like) if along else 0), lines.length - 1)
    value = get(field, line + nearest * lines.step, lines, like)
    return value if field is None else _clipped(value, k, 0, lines.length, outside, along)


@inline
def rise(level: View, excess: View | None, at: int, before: int, lines: Lines) -> Vector:
    """Of the mean ``level - excess``."""
    step = get(level, at, lines, level) - get(level, before, lines, level)
    return step - (get(excess, at, lines, level) - get(excess, before, lines, level))


@inline
def rises(
    level: View, excess: View | None, line: int, k: int, lines: Lines, band: Band, along: bool
) -> Vector:
    """The `rise` to pixel k from the one before. Either may lie beyond the line's ends."""
    if 0 < k <= lines.length - (lanes_of(level) if along else 1):
        return rise(level, excess, line + k * lines.step, line + (k - 1) * lines.step, lines)
    step = pixels(level, line, k, lines, level, 0.0, along)
    step -= pixels(level, line, k - 1, lines, level, 0.0, along)
    fall = pixels(excess, line, k, lines, level, 0.0, along)
    fall -= pixels(excess, line, k - 1, lines, level, 0.0, along)
    return _clipped(step - fall, k, band.low, band.high, 0.0, along)
