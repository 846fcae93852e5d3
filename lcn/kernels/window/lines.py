"""The passes along an axis. Each is written for one line of pixels, and runs on a block of them.

Outputs may replace inputs. An input of None is zero, and an output of None is not stored.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from lcn.kernels.runtime.jit import inline
from lcn.kernels.runtime.program import CACHE_LINE
from lcn.kernels.simd.vectors import Vector, full, lanes_of, reciprocal, where
from lcn.kernels.simd.views import Table, View, load, number, prefetch, store

Step = Callable[..., None]
Sums = tuple[Vector, Vector, Vector]

BLOCK = 4  # Registers: with two outputs at a time, enough sums to hide the latency of each.


class Lines(NamedTuple):
    blocks: int
    starts: Table
    length: int
    step: int  # From pixel to pixel.
    pitch: int  # From register to register.


class Band(NamedTuple):
    """A `bands.Matrix` with one spare row, and a buffer of ``capacity`` blocks, a power of two."""

    weights: View
    before: int
    after: int
    low: int
    high: int
    buffer: View
    capacity: int


class Ahead(NamedTuple):
    """Rows of bytes that a later step needs. Asking for them meanwhile hides the wait."""

    start: View
    run: int
    pitch: int
    lines: int  # Of the cache, for every two pixels.


@inline
def _ask(ahead: Ahead, at: int, end: int) -> tuple[int, int]:
    for _ in range(ahead.lines):
        prefetch(ahead.start, at)
        at += CACHE_LINE
        if at >= end:
            at, end = end - ahead.run + ahead.pitch, end + ahead.pitch
    return at, end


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
def _held(buffer: View, k: int) -> Vector:
    return load(buffer, k * BLOCK * lanes_of(buffer), lanes_of(buffer), BLOCK)


@inline
def _hold(buffer: View, k: int, value: Vector) -> None:
    buffer[k * BLOCK * lanes_of(buffer)] = value


@inline
def _two_sums(band: Band, i: int) -> tuple[Vector, Vector]:
    """Rows i and i + 1 of the band, times the line's values in the buffer, which is a ring."""
    ring, wrap, width = band.buffer, band.capacity - 1, band.before + band.after
    first_row = band.weights + (i * width + band.before)
    second_row = first_row + width
    start, stop = max(i - band.before, band.low), min(i + band.after + 1, band.high)
    first = second = full(ring, 0, BLOCK)
    if i - band.before >= band.low:
        first, start = number(first_row, start) * _held(ring, start & wrap), start + 1
    for k in range(start, stop):
        value = _held(ring, k & wrap)
        first += number(first_row, k) * value
        second += number(second_row, k) * value
    if stop < band.high:
        second += number(second_row, stop) * _held(ring, stop & wrap)
    return first, second


@functools.cache
def blur(squared: bool) -> Step:
    def weighted_sums(out: View, a: View, lines: Lines, band: Band, ahead: Ahead) -> None:
        asked = 0, ahead.run
        for block in range(lines.blocks):
            line, read = lines.starts[block], 0
            for i in range(0, lines.length, 2):
                while read < min(i + band.after + 2, band.high):
                    value = _get(a, line + read * lines.step, lines, a)
                    _hold(
                        band.buffer, read & band.capacity - 1, value * value if squared else value
                    )
                    read += 1
                asked = _ask(ahead, *asked)
                first, second = _two_sums(band, i)
                _put(out, line + i * lines.step, lines, first)
                if i + 1 < lines.length:
                    _put(out, line + (i + 1) * lines.step, lines, second)

    return weighted_sums


@inline
def _rise(level: View, excess: View | None, line: int, k: int, lines: Lines) -> Vector:
    """The mean at pixel k less that at the pixel before it, with zeros beyond the line's ends."""
    here, before = line + k * lines.step, line + (k - 1) * lines.step
    if k == 0:
        return _get(level, here, lines, level) - _get(excess, here, lines, level)
    if k == lines.length:
        return _get(excess, before, lines, level) - _get(level, before, lines, level)
    levels = _get(level, here, lines, level) - _get(level, before, lines, level)
    return levels - (_get(excess, here, lines, level) - _get(excess, before, lines, level))


def detail(
    out: View, level: View, excess: View | None, lines: Lines, band: Band, ahead: Ahead
) -> None:
    """The excess of the window's mean. A sum of differences is exactly zero where it is flat."""
    asked = 0, ahead.run
    for block in range(lines.blocks):
        line, read = lines.starts[block], band.low
        for i in range(0, lines.length, 2):
            while read < min(i + band.after + 2, band.high):
                _hold(
                    band.buffer, read & band.capacity - 1, _rise(level, excess, line, read, lines)
                )
                read += 1
            asked, at = _ask(ahead, *asked), line + i * lines.step
            first, second = _two_sums(band, i)
            _put(
                out, at, lines, first if excess is None else first + _get(excess, at, lines, level)
            )
            if i + 1 < lines.length:
                at += lines.step
                _put(
                    out,
                    at,
                    lines,
                    second if excess is None else second + _get(excess, at, lines, level),
                )


def _outward(term: Callable[..., Sums], finish: Callable[..., Sums], b_outside: float) -> Step:
    """A pass whose sums depend on how far each neighbour's mean lies below the centre's.

    ``term(sums, weight, that distance, a, b)`` adds a neighbour; ``finish(sums, excess)`` follows.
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
    ) -> None:
        radius, zero, asked = band.before, full(level, 0, BLOCK), (0, ahead.run)
        size, padded = BLOCK * lanes_of(level), lines.length + 2 * radius + 1
        rises = band.buffer + radius * size
        a_line, b_line = rises + padded * size, rises + 2 * padded * size
        for k in range(-radius, padded - radius):
            _hold(rises, k, zero)
            _hold(a_line, k, zero)
            _hold(b_line, k, zero + b_outside)
        for block in range(lines.blocks):
            line = lines.starts[block]
            for k in range(band.low, band.high):
                _hold(rises, k, _rise(level, excess, line, k, lines))
            for k in range(lines.length):
                if a is not None:
                    _hold(a_line, k, _get(a, line + k * lines.step, lines, level))
                if b is not None:
                    _hold(b_line, k, _get(b, line + k * lines.step, lines, level))
            for i in range(lines.length):
                if i & 1 == 0:
                    asked = _ask(ahead, *asked)
                weights, left, right = band.weights + (i * (2 * radius + 1) + radius), zero, zero
                sums = (zero, zero, zero)
                sums = term(sums, number(weights, 0), zero, _held(a_line, i), _held(b_line, i))
                for k in range(1, radius + 1):
                    left += _held(rises, i - k + 1)
                    right -= _held(rises, i + k)
                    sums = term(
                        sums, number(weights, -k), left, _held(a_line, i - k), _held(b_line, i - k)
                    )
                    sums = term(
                        sums, number(weights, k), right, _held(a_line, i + k), _held(b_line, i + k)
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


moments = _outward(_moments_term, _moments, 0.0)
line_grad = _outward(_line_term, inline(lambda sums, excess: sums), 0.0)


@functools.cache
def masked_moments(with_variance: bool) -> Step:
    @inline
    def term(sums: Sums, weight: float, below: Vector, variance: Vector, share: Vector) -> Sums:
        valid = weight * share
        pooled = _moments_term(sums, valid, where(share > 0, below, 0), variance, share)
        return pooled[0], pooled[1] if with_variance else sums[1], sums[2] + valid

    @inline
    def finish(sums: Sums, excess: Vector) -> Sums:
        gain = where(sums[2] > 0, reciprocal(sums[2]), 0)
        return _moments((sums[0] * gain, sums[1] * gain, sums[2]), excess)

    return _outward(term, finish, 1.0)  # The zeros of a zero border are valid.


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


def fill_holes(
    new_level: View | None,
    new_excess: View | None,
    level: View,
    excess: View | None,
    share: View,
    lines: Lines,
    band: Band,
    ahead: Ahead,
) -> None:
    """Give each invalid pixel the nearest valid mean in its window, to take differences from."""
    zero = full(level, 0, BLOCK)
    for block in range(lines.blocks):
        line = lines.starts[block]
        left = right = (zero + band.before, zero, zero)
        for k in range(lines.length):
            left = _nearest(left, level, excess, share, line + k * lines.step, lines)
            _hold(band.buffer, 3 * k, left[0])
            _hold(band.buffer, 3 * k + 1, left[1])
            _hold(band.buffer, 3 * k + 2, left[2])
        for k in range(lines.length - 1, -1, -1):
            at, to_left = line + k * lines.step, _held(band.buffer, 3 * k)
            right = _nearest(right, level, excess, share, at, lines)
            nearer, near = to_left <= right[0], (to_left <= band.before) | (right[0] <= band.before)
            _put(
                new_level,
                at,
                lines,
                where(near, where(nearer, _held(band.buffer, 3 * k + 1), right[1]), 0),
            )
            _put(
                new_excess,
                at,
                lines,
                where(near, where(nearer, _held(band.buffer, 3 * k + 2), right[2]), 0),
            )
