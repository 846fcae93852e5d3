"""The passes along `lines` that are no weighted sums: moments, their gradient, and masks.

A walk copies three values of each pixel of a line to a buffer, and then looks round each pixel.
Its inputs are a mean, as ``level - excess``, and two fields ``a`` and ``b``.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from lcn.kernels.runtime.jit import inline
from lcn.kernels.runtime.program import Step
from lcn.kernels.simd.vectors import Vector, full, lanes_of, reciprocal, where
from lcn.kernels.simd.views import View, load, number, store
from lcn.kernels.window.lines import BLOCK, Band, Lines, Sums, Wanted, ask, get, pixels, put, rises

_FIRST, _A, _B = range(3)  # What the buffer holds.


class Walk(NamedTuple):
    look: Callable[..., Sums]  # From `Neighbours`, the radius and the centre's excess.
    of_rises: bool = True  # Whether the first value is the mean's rise. Otherwise it is the level.
    b_outside: float = 0.0


class Neighbours(NamedTuple):
    """Of one pixel. All but the views and ``size`` is known to the compiler."""

    held: View
    weights: View
    size: int  # Of one value of one line, in the buffer.
    along: bool
    has_a: bool


@inline
def _place(n: Neighbours, which: int, k: int) -> tuple[int, int]:
    """The index and the pitch."""
    if n.along:
        return which * BLOCK * n.size + k, n.size
    return (3 * k + which) * BLOCK * lanes_of(n.held), lanes_of(n.held)


@inline
def _held(n: Neighbours, which: int, k: int) -> Vector:
    if which == _A and not n.has_a:
        return full(n.held, -0.0, BLOCK)
    at, pitch = _place(n, which, k)
    return load(n.held, at, pitch, BLOCK)


@inline
def _hold(n: Neighbours, which: int, k: int, value: Vector) -> None:
    at, pitch = _place(n, which, k)
    store(n.held, at, pitch, value)


@inline
def _weight(n: Neighbours, k: int) -> Vector:
    return n.weights[k * lanes_of(n.held)] if n.along else full(n.held, number(n.weights, k), 1)


def buffer_size(length: int, radius: int, lanes: int, along: bool) -> int:
    return 3 * BLOCK * (length + 2 * radius + 4 * lanes) * (1 if along else lanes)


@functools.cache
def step(walk: Walk, along: bool, fixed_radius: int) -> Step:
    """A radius that is fixed, and not 0, lets the compiler write the neighbours out."""
    look, of_rises, b_outside = walk

    def walk_lines(
        first: View | None,
        second: View | None,
        third: View | None,
        level: View,
        excess: View | None,
        a: View | None,
        b: View | None,
        lines: Lines,
        band: Band,
        wanted: Wanted,
        buffer: View,
    ) -> None:
        radius, zero = fixed_radius or band.last, full(level, 0, BLOCK)
        stride = lanes_of(level) if along else 1  # The pixels of one line in a register.
        registers, rim = -(-lines.length // stride), -(-radius // stride) * stride
        size, has_a = (registers + 1) * stride + 2 * rim, a is not None
        start = buffer + _place(Neighbours(buffer, buffer, size, along, has_a), _FIRST, rim)[0]
        line = Neighbours(start, buffer, size, along, has_a)
        for k in range(0, 2 * rim, stride):
            outside = k - rim if k < rim else registers * stride + k - rim
            _hold(line, _FIRST, outside, zero)
            _hold(line, _A, outside, zero)
            _hold(line, _B, outside, zero + b_outside)
        for block in range(lines.blocks):
            origin = lines.starts[block]
            for k in range(0, lines.length + 1, stride):
                if of_rises:
                    _hold(line, _FIRST, k, rises(level, excess, origin, k, lines, band, along))
                else:
                    _hold(line, _FIRST, k, pixels(level, origin, k, lines, level, 0.0, along))
                if a is not None:
                    _hold(line, _A, k, pixels(a, origin, k, lines, level, 0.0, along))
                if b is not None:
                    _hold(line, _B, k, pixels(b, origin, k, lines, level, b_outside, along))
            for i in range(registers):
                ask(wanted, block * registers + i)
                held = start + _place(line, _FIRST, i * stride)[0]
                weights = band.weights + (band.starts[i] + radius * stride)
                at = origin + i * stride * lines.step
                own = get(excess, at, lines, level)
                results = look(Neighbours(held, weights, size, along, has_a), radius, own)
                put(first, at, lines, results[0])
                put(second, at, lines, results[1])
                put(third, at, lines, results[2])

    return walk_lines


def _outward(term: Callable[..., Sums], finish: Callable[..., Sums]) -> Callable[..., Sums]:
    """Sums that depend on how far each neighbour's mean lies below the centre's.

    ``term(sums, weight, that distance, a, b)`` adds a neighbour; ``finish(sums, excess)`` follows.
    """

    @inline
    def look(n: Neighbours, radius: int, excess: Vector) -> Sums:
        left = right = zero = full(n.held, -0.0, BLOCK)  # Adding this compiles to nothing.
        sums = term((zero, zero, zero), _weight(n, 0), zero, _held(n, _A, 0), _held(n, _B, 0))
        for k in range(1, radius + 1):
            left += _held(n, _FIRST, 1 - k)
            right -= _held(n, _FIRST, k)
            sums = term(sums, _weight(n, -k), left, _held(n, _A, -k), _held(n, _B, -k))
            sums = term(sums, _weight(n, k), right, _held(n, _A, k), _held(n, _B, k))
        return finish(sums, excess)

    return look


@inline
def _moments_term(sums: Sums, weight: Any, below: Vector, variance: Vector, _: Vector) -> Sums:
    """The law of total variance, with squares about the centre so that they stay small."""
    return sums[0] + weight * below, sums[1] + weight * (below * below + variance), sums[2]


@inline
def _moments(sums: Sums, excess: Vector) -> Sums:
    return excess + sums[0], sums[1] - sums[0] * sums[0], sums[2]


@inline
def _line_term(sums: Sums, weight: Vector, below: Vector, slope: Vector, shift: Vector) -> Sums:
    return sums[0] + weight * slope, sums[1] + weight * (slope * below + shift), sums[2]


@inline
def _nearest_valid(n: Neighbours, radius: int, _: Vector) -> Sums:
    """The level and ``a`` of the nearest pixel whose ``b`` is positive; on a tie, the earlier."""
    level = a = zero = full(n.held, 0, BLOCK)
    for turn in range(2 * radius + 1):
        k = turn // 2 - radius if turn % 2 else radius - turn // 2
        valid = _held(n, _B, k) > 0
        level, a = where(valid, _held(n, _FIRST, k), level), where(valid, _held(n, _A, k), a)
    return level, a, zero


MOMENTS = Walk(_outward(_moments_term, _moments))
LINE_GRAD = Walk(_outward(_line_term, inline(lambda sums, excess: sums)))
FILL_HOLES = Walk(_nearest_valid, of_rises=False)  # Gives a hole a mean to take differences from.


@functools.cache
def masked_moments(with_variance: bool) -> Walk:
    @inline
    def term(sums: Sums, weight: Vector, below: Vector, variance: Vector, share: Vector) -> Sums:
        valid = weight * share
        pooled = _moments_term(sums, valid, where(share > 0, below, 0), variance, share)
        return pooled[0], pooled[1] if with_variance else sums[1], sums[2] + valid

    @inline
    def finish(sums: Sums, excess: Vector) -> Sums:
        gain = where(sums[2] > 0, reciprocal(sums[2]), 0)
        return _moments((sums[0] * gain, sums[1] * gain, sums[2]), excess)

    return Walk(_outward(term, finish), b_outside=1.0)  # The zeros of a zero border are valid.
