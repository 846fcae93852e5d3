"""The passes along `lines` that are no weighted sums: moments, their gradient, and masks.

A walk copies a line to a buffer, and then looks round each pixel. It takes and returns four fields:
a mean, as ``level - excess``, and two others, ``a`` and ``b``.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from lcn.kernels.runtime.jit import inline
from lcn.kernels.runtime.program import Step
from lcn.kernels.simd.vectors import Vector, full, lanes_of, reciprocal, where
from lcn.kernels.simd.views import View, load, number, store
from lcn.kernels.window.lines import BLOCK, Band, Lines, Wanted, ask, get, pixels, put, rises

Results = tuple[Vector, Vector, Vector, Vector]

_LEVEL, _EXCESS, _A, _B = range(4)  # What the buffer holds.
_RISE = _LEVEL  # Instead of the level and the excess, for a walk that says so.


class Walk(NamedTuple):
    look: Callable[..., Results]  # From `Neighbours`, the radius and the centre's excess.
    of_rises: bool


class Neighbours(NamedTuple):
    """Of one pixel. The last two fields are known to the compiler."""

    held: View
    weights: View
    size: int  # In the buffer, of one field of one line.
    along: bool
    present: int  # A bit for each field that the buffer holds. The others are zero.


@inline
def _has(n: Neighbours, which: int) -> bool:
    return n.present >> which & 1 == 1


@inline
def _place(size: int, along: bool, lanes: int, which: int, k: int) -> tuple[int, int]:
    """The index and the pitch."""
    return (which * BLOCK * size + k, size) if along else ((4 * k + which) * BLOCK * lanes, lanes)


@inline
def _held(n: Neighbours, which: int, k: int) -> Vector:
    if not _has(n, which):
        return full(n.held, -0.0, BLOCK)  # Adding this, unlike zero, compiles to nothing.
    at, pitch = _place(n.size, n.along, lanes_of(n.held), which, k)
    return load(n.held, at, pitch, BLOCK)


@inline
def _hold(n: Neighbours, which: int, k: int, value: Vector) -> None:
    if _has(n, which):
        at, pitch = _place(n.size, n.along, lanes_of(n.held), which, k)
        store(n.held, at, pitch, value)


@inline
def _weight(n: Neighbours, k: int) -> Vector:
    return n.weights[k * lanes_of(n.held)] if n.along else full(n.held, number(n.weights, k), 1)


def buffer_size(length: int, radius: int, lanes: int, along: bool) -> int:
    return 4 * BLOCK * (length + 2 * radius + 4 * lanes) * (1 if along else lanes)


@functools.cache
def step(walk: Walk, along: bool, fixed_radius: int) -> Step:
    """A radius that is fixed, and not 0, lets the compiler write the neighbours out."""
    look, of_rises = walk

    def walk_lines(
        new_level: View | None,
        new_excess: View | None,
        new_a: View | None,
        new_b: View | None,
        level: View,
        excess: View | None,
        a: View | None,
        b: View | None,
        lines: Lines,
        band: Band,
        wanted: Wanted,
        buffer: View,
    ) -> None:
        radius, zero, lanes = fixed_radius or band.last, full(level, 0, BLOCK), lanes_of(level)
        stride = lanes if along else 1  # The pixels of one line in a register.
        registers, rim = -(-lines.length // stride), -(-radius // stride) * stride
        size = (registers + 1) * stride + 2 * rim
        present = 1 + 2 * (excess is not None and not of_rises)
        present += 4 * (a is not None) + 8 * (b is not None)
        start = buffer + _place(size, along, lanes, 0, rim)[0]
        line = Neighbours(start, buffer, size, along, present)
        b_outside = 1.0 - band.low  # The zeros of a zero border are valid.
        for k in range(0, 2 * rim, stride):
            outside = k - rim if k < rim else registers * stride + k - rim
            for which in range(4):
                _hold(line, which, outside, zero + b_outside if which == _B else zero)
        for block in range(lines.blocks):
            origin = lines.starts[block]
            for k in range(0, lines.length + 1, stride):
                if of_rises:
                    _hold(line, _RISE, k, rises(level, excess, origin, k, lines, band, along))
                else:
                    _hold(line, _LEVEL, k, pixels(level, origin, k, lines, level, 0.0, along))
                _hold(line, _EXCESS, k, pixels(excess, origin, k, lines, level, 0.0, along))
                _hold(line, _A, k, pixels(a, origin, k, lines, level, 0.0, along))
                _hold(line, _B, k, pixels(b, origin, k, lines, level, b_outside, along))
            for i in range(registers):
                ask(wanted, block * registers + i)
                held = start + _place(size, along, lanes, 0, i * stride)[0]
                weights = band.weights + (band.starts[i] + radius * stride)
                at = origin + i * stride * lines.step
                own = get(excess, at, lines, level)
                results = look(Neighbours(held, weights, size, along, present), radius, own)
                put(new_level, at, lines, results[0])
                put(new_excess, at, lines, results[1])
                put(new_a, at, lines, results[2])
                put(new_b, at, lines, results[3])

    return walk_lines


@inline
def _moments(n: Neighbours, radius: int, excess: Vector) -> Results:
    """The mean, and in ``a`` the variance, by the law of total variance.

    The sums are of how far each neighbour's mean lies below the centre's, so they stay small.
    """
    left = right = total = full(n.held, -0.0, BLOCK)
    squares = _weight(n, 0) * _held(n, _A, 0)
    for k in range(1, radius + 1):
        left += _held(n, _RISE, 1 - k)
        right -= _held(n, _RISE, k)
        total = total + _weight(n, -k) * left + _weight(n, k) * right
        squares += _weight(n, -k) * (left * left + _held(n, _A, -k))
        squares += _weight(n, k) * (right * right + _held(n, _A, k))
    return excess, excess + total, squares - total * total, excess


@inline
def _line_grad(n: Neighbours, radius: int, excess: Vector) -> Results:
    """The mean of the functions ``a · (x - level) + b``, in that same form."""
    left = right = full(n.held, -0.0, BLOCK)
    a, b = _weight(n, 0) * _held(n, _A, 0), _weight(n, 0) * _held(n, _B, 0)
    for k in range(1, radius + 1):
        left += _held(n, _RISE, 1 - k)
        right -= _held(n, _RISE, k)
        a = a + _weight(n, -k) * _held(n, _A, -k) + _weight(n, k) * _held(n, _A, k)
        b += _weight(n, -k) * (_held(n, _A, -k) * left + _held(n, _B, -k))
        b += _weight(n, k) * (_held(n, _A, k) * right + _held(n, _B, k))
    return excess, excess, a, b


@inline
def _masked_moments(n: Neighbours, radius: int, _: Vector) -> Results:
    """As `_moments`, with the valid share in ``b``. The nearest valid pixel is the centre."""
    level = excess = total = squares = share = full(n.held, 0, BLOCK)
    for distance in range(radius, -1, -1):
        for k in distance, -distance:
            valid = _held(n, _B, k) > 0
            level = where(valid, _held(n, _LEVEL, k), level)
            excess = where(valid, _held(n, _EXCESS, k), excess) if _has(n, _EXCESS) else excess
    for k in range(-radius, radius + 1):
        below = (level - _held(n, _LEVEL, k)) + (_held(n, _EXCESS, k) - excess)
        weight = _weight(n, k) * _held(n, _B, k)
        share += weight
        total += weight * below
        squares += weight * below * below
        squares = squares + weight * _held(n, _A, k) if _has(n, _A) else squares
    gain = where(share > 0, reciprocal(share), 0)
    total *= gain
    return level, excess + total, squares * gain - total * total, share


MOMENTS, LINE_GRAD = Walk(_moments, of_rises=True), Walk(_line_grad, of_rises=True)
MASKED_MOMENTS = Walk(_masked_moments, of_rises=False)
