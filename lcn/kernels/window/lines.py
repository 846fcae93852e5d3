"""The passes along an axis. Each is written for one line of pixels, and runs on a block of them.

Outputs may replace inputs. An input of None is zero, and an output of None is not stored.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from lcn.kernels.runtime.jit import inline
from lcn.kernels.runtime.program import CACHE_LINE
from lcn.kernels.simd.vectors import AVX512, Vector, full, lanes_of, reciprocal, shifted, where
from lcn.kernels.simd.views import Table, View, load, number, numbers, prefetch, store

Step = Callable[..., None]
Sums = tuple[Vector, Vector, Vector]

BLOCK = 2 if AVX512 else 1  # Registers, which share each weight.
MAX_TAPS = 13 if AVX512 else 11  # A block of sums for each must fit the processor's registers.


class Lines(NamedTuple):
    blocks: int
    starts: Table
    length: int
    step: int  # From pixel to pixel.
    pitch: int  # From register to register.


class Band(NamedTuple):
    """Part of a `bands.Matrix`. Output i weighs the inputs from ``i + first`` to ``i + last``."""

    weights: View
    first: int
    last: int
    low: int  # The inputs that exist.
    high: int


class Ahead(NamedTuple):
    """Memory that a later step needs, two cache lines a pixel. Asking now hides the wait."""

    start: View
    offsets: Table


@inline
def _get(field: View | None, at: int, lines: Lines, like: View) -> Vector:
    if field is None:
        return full(like, 0, BLOCK)
    return load(field, at, lines.pitch, BLOCK)


@inline
def _put(field: View | None, at: int, lines: Lines, value: Vector) -> None:
    if field is not None:
        store(field, at, lines.pitch, value)


@inline
def _put_sum(out: View, initial: View | None, at: int, lines: Lines, value: Vector) -> None:
    _put(out, at, lines, value if initial is None else value + _get(initial, at, lines, out))


@inline
def _held(buffer: View, k: int) -> Vector:
    return load(buffer, k * BLOCK * lanes_of(buffer), lanes_of(buffer), BLOCK)


@inline
def _hold(buffer: View, k: int, value: Vector) -> None:
    buffer[k * BLOCK * lanes_of(buffer)] = value


@inline
def _ask(ahead: Ahead, pixel: int) -> None:
    prefetch(ahead.start, ahead.offsets[pixel])
    prefetch(ahead.start, ahead.offsets[pixel] + CACHE_LINE)


@functools.cache
def weighted_sums(of: str, taps: int) -> Step:
    """Of the "values" of ``a``, their "squares", or the "rises" of the mean ``a - excess``.

    Each input is read once, and added to the running sums of all outputs that weigh it. So the
    band's weights lie by input.
    """
    rises, squares, registers = of == "rises", of == "squares", taps * BLOCK

    @inline
    def take(state: Sums, k: int, level: Vector, excess: Vector, band: Band) -> tuple[Vector, Sums]:
        """The output that input k completes; and the other sums, and that input."""
        sums, last_level, last_excess = state
        value = level * level if squares else level
        if rises:
            value = (level - last_level) - (excess - last_excess)
        done, sums = shifted(sums + numbers(band.weights, k * taps, taps, BLOCK) * value, BLOCK)
        return done, (sums, level, excess)

    def filter_lines(
        out: View,
        initial: View | None,
        a: View,
        excess: View | None,
        lines: Lines,
        band: Band,
        ahead: Ahead,
    ) -> None:
        start, stop = max(band.low, band.first), min(lines.length, lines.length + band.last)
        zero, step = full(a, 0, BLOCK), lines.step
        for block in range(lines.blocks):
            line, asked = lines.starts[block], block * lines.length
            for i in range(min(start - band.last, lines.length)):  # No input reaches these.
                _put_sum(out, initial, line + i * step, lines, zero)
            state = full(a, 0, registers), zero, zero
            if rises and 0 < start <= lines.length:
                at = line + (start - 1) * step
                state = state[0], _get(a, at, lines, a), _get(excess, at, lines, a)
            for k in range(start, min(band.last, stop)):  # No output is complete yet.
                _ask(ahead, asked + k)
                at = line + k * step
                state = take(state, k, _get(a, at, lines, a), _get(excess, at, lines, a), band)[1]
            for k in range(max(start, band.last), stop):
                _ask(ahead, asked + k)
                at = line + k * step
                done, state = take(
                    state, k, _get(a, at, lines, a), _get(excess, at, lines, a), band
                )
                _put_sum(out, initial, at - band.last * step, lines, done)
            sums = state[0]
            if rises and start <= stop == lines.length < band.high:  # The fall to a zero border.
                sums += numbers(band.weights, stop * taps, taps, BLOCK) * (state[2] - state[1])
            for i in range(max(start, stop) - band.last, lines.length):
                done, sums = shifted(sums, BLOCK)
                if i >= 0:
                    _put_sum(out, initial, line + i * step, lines, done)

    return filter_lines


@inline
def _held_pair(a: View | None, a_line: View, b_line: View, k: int) -> tuple[Vector, Vector]:
    return full(a_line, 0, BLOCK) if a is None else _held(a_line, k), _held(b_line, k)


@functools.cache
def _outward(
    term: Callable[..., Sums], finish: Callable[..., Sums], b_outside: float, fixed_radius: int
) -> Step:
    """A pass whose sums depend on how far each neighbour's mean lies below the centre's.

    ``term(sums, weight, that distance, a, b)`` adds a neighbour; ``finish(sums, excess)`` follows.
    A radius that is fixed, and not 0, lets the compiler write the neighbours out.
    """

    def outward(
        first: View | None,
        second: View | None,
        third: View | None,
        level: View,
        excess: View | None,
        a: View | None,
        b: View | None,
        lines: Lines,
        band: Band,
        ahead: Ahead,
        buffer: View,
    ) -> None:
        radius, zero = fixed_radius or band.last, full(level, 0, BLOCK)
        size, padded = BLOCK * lanes_of(level), lines.length + 2 * radius
        rises = buffer + radius * size
        a_line, b_line = rises + padded * size, rises + 2 * padded * size
        for k in range(2 * radius):
            outside = k - radius if k < radius else lines.length + k - radius
            _hold(rises, outside, zero)
            _hold(a_line, outside, zero)
            _hold(b_line, outside, zero + b_outside)
        for block in range(lines.blocks):
            line, last_level, last_excess = lines.starts[block], zero, zero
            for k in range(lines.length):
                at = line + k * lines.step
                own = _get(level, at, lines, level), _get(excess, at, lines, level)
                _hold(rises, k, (own[0] - last_level) - (own[1] - last_excess))
                last_level, last_excess = own
                if a is not None:
                    _hold(a_line, k, _get(a, at, lines, level))
                if b is not None:
                    _hold(b_line, k, _get(b, at, lines, level))
            if band.low:  # Only a zero border has a rise at each end.
                _hold(rises, 0, zero)
            else:
                _hold(rises, lines.length, last_excess - last_level)
            for i in range(lines.length):
                _ask(ahead, block * lines.length + i)
                weights, left, right = band.weights + (i * (2 * radius + 1) + radius), zero, zero
                others = _held_pair(a, a_line, b_line, i)
                sums = term((zero, zero, zero), number(weights, 0), zero, *others)
                for k in range(1, radius + 1):
                    left += _held(rises, i - k + 1)
                    right -= _held(rises, i + k)
                    sums = term(
                        sums, number(weights, -k), left, *_held_pair(a, a_line, b_line, i - k)
                    )
                    sums = term(
                        sums, number(weights, k), right, *_held_pair(a, a_line, b_line, i + k)
                    )
                at = line + i * lines.step
                results = finish(sums, _get(excess, at, lines, level))
                _put(first, at, lines, results[0])
                _put(second, at, lines, results[1])
                _put(third, at, lines, results[2])

    return outward


@inline
def _moments_term(sums: Sums, weight: Any, below: Vector, variance: Vector, _: Vector) -> Sums:
    """The law of total variance, with squares about the centre so that they stay small."""
    return sums[0] + weight * below, sums[1] + weight * (below * below + variance), sums[2]


@inline
def _moments(sums: Sums, excess: Vector) -> Sums:
    return excess + sums[0], sums[1] - sums[0] * sums[0], sums[2]


@inline
def _line_term(sums: Sums, weight: float, below: Vector, slope: Vector, shift: Vector) -> Sums:
    return sums[0] + weight * slope, sums[1] + weight * (slope * below + shift), sums[2]


# Each of the walks gives the step for a radius.
moments = functools.partial(_outward, _moments_term, _moments, 0.0)
line_grad = functools.partial(_outward, _line_term, inline(lambda sums, excess: sums), 0.0)


@functools.cache
def masked_moments(with_variance: bool) -> Callable[[int], Step]:
    @inline
    def term(sums: Sums, weight: float, below: Vector, variance: Vector, share: Vector) -> Sums:
        valid = weight * share
        pooled = _moments_term(sums, valid, where(share > 0, below, 0), variance, share)
        return pooled[0], pooled[1] if with_variance else sums[1], sums[2] + valid

    @inline
    def finish(sums: Sums, excess: Vector) -> Sums:
        gain = where(sums[2] > 0, reciprocal(sums[2]), 0)
        return _moments((sums[0] * gain, sums[1] * gain, sums[2]), excess)

    return functools.partial(_outward, term, finish, 1.0)  # The zeros of a zero border are valid.


@inline
def _nearest(found: Sums, level: View, excess: Any, share: View, at: int, lines: Lines) -> Sums:
    """The distance, level and excess of the last valid pixel, one pixel further on."""
    valid = _get(share, at, lines, level) > 0
    own = _get(level, at, lines, level), _get(excess, at, lines, level)
    return (
        where(valid, 0, found[0] + 1),
        where(valid, own[0], found[1]),
        where(valid, own[1], found[2]),
    )


def _fill_holes(
    new_level: View | None,
    new_excess: View | None,
    _: None,
    level: View,
    excess: View | None,
    variance: None,
    share: View,
    lines: Lines,
    band: Band,
    ahead: Ahead,
    buffer: View,
) -> None:
    """Give each invalid pixel the nearest valid mean in its window, to take differences from."""
    zero = full(level, 0, BLOCK)
    for block in range(lines.blocks):
        line = lines.starts[block]
        left = right = (zero + band.last, zero, zero)
        for k in range(lines.length):
            left = _nearest(left, level, excess, share, line + k * lines.step, lines)
            _hold(buffer, 3 * k, left[0])
            _hold(buffer, 3 * k + 1, left[1])
            _hold(buffer, 3 * k + 2, left[2])
        for k in range(lines.length - 1, -1, -1):
            at, to_left = line + k * lines.step, _held(buffer, 3 * k)
            right = _nearest(right, level, excess, share, at, lines)
            nearer, near = to_left <= right[0], (to_left <= band.last) | (right[0] <= band.last)
            _put(
                new_level,
                at,
                lines,
                where(near, where(nearer, _held(buffer, 3 * k + 1), right[1]), 0),
            )
            _put(
                new_excess,
                at,
                lines,
                where(near, where(nearer, _held(buffer, 3 * k + 2), right[2]), 0),
            )


def fill_holes(fixed_radius: int) -> Step:
    return _fill_holes
