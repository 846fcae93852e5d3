"""Weighted sums along `lines`: of the "values" of ``a``, their "squares", or their "rises".

A step takes a fixed number of taps, and adds its sums to ``initial``.
"""

import functools

from lcn.kernels.runtime.jit import inline
from lcn.kernels.runtime.program import Step
from lcn.kernels.simd.vectors import Vector, correlate, full, pushed, shifted
from lcn.kernels.simd.views import View, load, numbers
from lcn.kernels.window.lines import (
    BLOCK,
    Band,
    Lines,
    Wanted,
    ask,
    get,
    pixels,
    put,
    rise,
    rises,
)

State = tuple[Vector, Vector, Vector]  # The running sums, and the last level and excess.

MAX_TAPS = 9  # A weight and a block of sums for each must fit the processor's registers.


@inline
def _put_sum(out: View, initial: View | None, at: int, lines: Lines, value: Vector) -> None:
    put(out, at, lines, value if initial is None else value + get(initial, at, lines, out))


@functools.cache
def across(of: str, taps: int) -> Step:
    """Each input is read once, and added to the running sums of all outputs that weigh it.

    So the band's weights lie by input.
    """
    of_rises, of_squares, registers = of == "rises", of == "squares", taps * BLOCK

    @inline
    def take(
        state: State, k: int, level: Vector, excess: Vector, band: Band
    ) -> tuple[Vector, State]:
        """The output that input k completes; and the other sums, and that input."""
        sums, last_level, last_excess = state
        value = level * level if of_squares else level
        if of_rises:
            value = (level - last_level) - (excess - last_excess)
        weights = numbers(band.weights, band.starts[k], taps, BLOCK)
        done, sums = shifted(sums + weights * value, BLOCK)
        return done, (sums, level, excess)

    def filter_across(
        out: View,
        initial: View | None,
        a: View,
        excess: View | None,
        lines: Lines,
        band: Band,
        wanted: Wanted,
    ) -> None:
        start, stop = max(band.low, band.first), min(lines.length, lines.length + band.last)
        zero, step = full(a, 0, BLOCK), lines.step
        for block in range(lines.blocks):
            line, asked = lines.starts[block], block * lines.length
            for i in range(min(start - band.last, lines.length)):  # No input reaches these.
                _put_sum(out, initial, line + i * step, lines, zero)
            state = full(a, 0, registers), zero, zero
            if of_rises and 0 < start <= lines.length:
                at = line + (start - 1) * step
                state = state[0], get(a, at, lines, a), get(excess, at, lines, a)
            for k in range(start, min(band.last, stop)):  # No output is complete yet.
                ask(wanted, asked + k)
                at = line + k * step
                state = take(state, k, get(a, at, lines, a), get(excess, at, lines, a), band)[1]
            for k in range(max(start, band.last), stop):
                ask(wanted, asked + k)
                at = line + k * step
                done, state = take(state, k, get(a, at, lines, a), get(excess, at, lines, a), band)
                _put_sum(out, initial, at - band.last * step, lines, done)
            sums = state[0]
            if of_rises and start <= stop == lines.length < band.high:  # The fall to a zero border.
                weights = numbers(band.weights, band.starts[stop], taps, BLOCK)
                sums += weights * (state[2] - state[1])
            for i in range(max(start, stop) - band.last, lines.length):
                done, sums = shifted(sums, BLOCK)
                if i >= 0:
                    _put_sum(out, initial, line + i * step, lines, done)

    return filter_across


@functools.cache
def along(of: str, taps: int, lanes: int) -> Step:
    """Each input is read once, into a window of registers. A weight is a register, too."""
    of_rises, of_squares = of == "rises", of == "squares"
    lead = -(-(taps - 1) // lanes) * lanes  # How far the newest input lies beyond the oldest.
    registers = (lead // lanes + 1) * BLOCK

    def filter_along(
        out: View,
        initial: View | None,
        a: View,
        excess: View | None,
        lines: Lines,
        band: Band,
        wanted: Wanted,
    ) -> None:
        count, newest = -(-lines.length // lanes), lead + band.first
        # Between these outputs, the weights stay the same and no input lies at an end of the line.
        inner, outer = count // 2, count // 2
        while inner > 0 and band.starts[inner - 1] == band.starts[outer]:
            inner -= 1
        while outer < count and band.starts[outer] == band.starts[inner]:
            outer += 1
        inner, outer = (
            max(inner, -newest // lanes + 1),
            min(outer, (lines.length - newest) // lanes),
        )
        for block in range(lines.blocks):
            line, window, i = lines.starts[block], full(a, 0, registers), -lead // lanes
            while i < count:
                if i == inner:
                    weights = load(band.weights, band.starts[i], lanes, taps)
                    while i < outer:
                        ask(wanted, block * count + i)
                        at = line + i * lanes
                        value = get(a, at + newest, lines, a)
                        if of_rises:
                            value = rise(a, excess, at + newest, at + newest - 1, lines)
                        window = pushed(window, value * value if of_squares else value)
                        _put_sum(out, initial, at, lines, correlate(window, weights, BLOCK))
                        i += 1
                    if i == count:
                        break
                if of_rises:
                    value = rises(a, excess, line, i * lanes + newest, lines, band, True)
                else:
                    value = pixels(a, line, i * lanes + newest, lines, a, 0.0, True)
                window = pushed(window, value * value if of_squares else value)
                if i >= 0:
                    ask(wanted, block * count + i)
                    weights = load(band.weights, band.starts[i], lanes, taps)
                    _put_sum(
                        out, initial, line + i * lanes, lines, correlate(window, weights, BLOCK)
                    )
                i += 1

    return filter_along
