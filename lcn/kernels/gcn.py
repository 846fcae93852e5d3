"""Global contrast normalization, forward and backward.

Sums are of the values less the sample's first, in float64. A large sample is summed in pieces by
one program and normalized by another; a small one stays in cache between the two steps of one.
"""

import functools
import math
from typing import Any

import numpy as np

from lcn.kernels import forms
from lcn.kernels.runtime.jit import inline, summation
from lcn.kernels.runtime.program import Array, Program
from lcn.kernels.simd.vectors import lanes_of
from lcn.kernels.simd.views import View, load_first, number, set_number, store_first
from lcn.settings import Global

_THRESHOLD, _SCALE, _BIAS = range(3)
_SUMS = 4  # Of x, x², g and g·x.
_WHOLE, _PIECE = 1 << 18, 1 << 16  # The most values in a sample that is one item, and in a piece.


@summation
def _sums(x: View, g: View | None, origin: float, count: int) -> tuple[float, float, float, float]:
    total = squares = g_total = products = 0.0
    for i in range(count):
        value = number(x, i) - origin
        total += value
        squares += value * value
        if g is not None:
            g_total += number(g, i)
            products += number(g, i) * value
    return total, squares, g_total, products


def _sum_piece(sums: View, first: View, x: View, g: View | None, count: int) -> None:
    for k, total in enumerate(_sums(x, g, 1.0 * number(first, 0), count)):
        set_number(sums, k, total)


@inline
def _mean(sums: View, which: int, pieces: int, size: int) -> float:
    total = 0.0
    for piece in range(pieces):
        total += number(sums, piece * _SUMS + which)
    return total / size


def _apply(
    out: View,
    sums: View,
    first: View,
    x: View,
    g: View | None,
    count: int,
    pieces: int,
    size: int,
    constants: View,
) -> None:
    mean = _mean(sums, 0, pieces, size)
    variance = _mean(sums, 1, pieces, size) - mean * mean
    variance = 0.0 if variance < 0 else variance + (variance - variance)  # An overflow is NaN.
    std = math.sqrt(number(constants, _BIAS) + variance)
    floored = std < number(constants, _THRESHOLD)
    divisor = number(constants, _THRESHOLD) if floored else std
    origin, factor = number(first, 0), number(constants, _SCALE) / divisor
    g_mean = _mean(sums, 2, pieces, size)
    slope = 0.0 if floored else (_mean(sums, 3, pieces, size) - g_mean * mean) / divisor / divisor
    for i in range(0, count, lanes_of(out)):
        result = load_first(x, i, count - i) - origin - mean
        if g is not None:
            result = load_first(g, i, count - i) - g_mean - slope * result
        store_first(out, i, count - i, result * factor)


@functools.lru_cache(maxsize=64)
def _programs(
    settings: Global,
    dtype: np.dtype[Any],
    samples: int,
    size: int,
    stored: np.dtype[Any],
    gradient: bool,
) -> tuple[list[Program], int]:
    """Each takes the output, x, so many sums of pieces, and perhaps g."""
    piece = size if size <= _WHOLE else _PIECE
    sample, start = np.mgrid[0:samples, 0:size:piece].reshape(2, -1)
    pieces, count, at = (
        len(start) // samples,
        np.minimum(size - start, piece),
        sample * size + start,
    )
    all_sums = len(start) * _SUMS * (pieces > 1)
    programs = [Program(dtype, len(start), samples * size // 2) for _ in range(min(pieces, 2))]
    for program in programs:
        out, x = program.argument(samples * size), program.argument(samples * size, stored)
        sums = program.argument(all_sums, np.float64) + sample * pieces * _SUMS
        sums = sums if pieces > 1 else program.scratch(_SUMS, np.float64)
        inputs = (
            x + sample * size,
            x + at,
            program.argument(samples * size) + at if gradient else None,
        )
        if program is programs[0]:
            program.add(_sum_piece, sums + start // piece * _SUMS, *inputs, count)
        if program is programs[-1]:
            constants = program.constants(settings, np.float64)
            program.add(_apply, out + at, sums, *inputs, count, pieces, size, constants)
    return programs, all_sums


def run(settings: Global, out: Array, x: Array, g: Array | None) -> None:
    x = forms.readable(x, out.dtype)[0] if x.flags.c_contiguous else forms.plain(x, out.dtype)
    grads = [] if g is None else [forms.plain(g, out.dtype)]
    programs, count = _programs(settings, out.dtype, len(x), x.size // len(x), x.dtype, bool(grads))
    sums = np.empty(count)
    for program in programs:
        program.run(out, x, sums, *grads)
