"""Local response normalization, forward and backward.

An item is one piece of each plane of a sample. Each step takes a run of values whose neighbouring
maps lie equally far away: one map's piece, or several whole maps.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels import forms
from lcn.kernels.forms import Form
from lcn.kernels.runtime.jit import inline
from lcn.kernels.runtime.program import Array, PerItem, Program, Step, round_up
from lcn.kernels.simd.elementary import inverse_power, to_minus_three_quarters
from lcn.kernels.simd.vectors import Vector, full, lanes_for, lanes_of, reciprocal
from lcn.kernels.simd.views import View, load_first, number, prefetch, step_of, store_first
from lcn.settings import Response

_K, _ALPHA, _BETA, _LIFT, _WEIGHT = range(5)
_PIECE = 4096  # The most pixels in a piece.
_GRADIENT_BYTES = 256 << 10  # The most scratch that the gradient's pieces should need.
_MOST_FIXED = 5  # Neighbours.
_AHEAD = 1024  # How many values early a long run asks for memory.


class Run(NamedTuple):
    values: int
    first: int  # The neighbours, in maps from here.
    last: int
    ahead: int  # Where the values that are needed soon lie.


class Steps(NamedTuple):
    normalize: Step
    direct_grad: Step
    add_base_grad: Step


@functools.cache
def _steps(usual_beta: bool, fixed_count: int) -> Steps:
    """A count of neighbours that is fixed, and not 0, lets the compiler write them out."""

    @inline
    def neighbours(run: Run) -> range:
        return range(run.first, run.first + fixed_count if fixed_count else run.last + 1)

    @inline
    def sum_of_squares(x: View, pitch: int, run: Run, left: int) -> Vector:
        prefetch(x, run.ahead + run.last * pitch)
        squares = full(x, 0, 1)
        for neighbour in neighbours(run):
            value = load_first(x, neighbour * pitch, left)
            squares += value * value
        return squares

    @inline
    def gain(base: Vector, beta: float) -> Vector:
        return to_minus_three_quarters(base) if usual_beta else inverse_power(base, beta)

    def normalize(out: View, x: View, pitch: int, run: Run, constants: View) -> None:
        k, alpha, beta = number(constants, _K), number(constants, _ALPHA), number(constants, _BETA)
        for i in range(0, run.values, lanes_of(out)):
            here, left = x + i * step_of(x), run.values - i
            prefetch(out, i + run.ahead)
            base = k + alpha * sum_of_squares(here, pitch, run, left)
            store_first(out, i, left, load_first(here, 0, left) * gain(base, beta))

    def direct_grad(
        out: View, base_grad: View, x: View, g: View, pitch: int, run: Run, constants: View
    ) -> None:
        """The gradient with the base held fixed, and the base's own but for a constant factor."""
        k, alpha, beta = number(constants, _K), number(constants, _ALPHA), number(constants, _BETA)
        for i in range(0, run.values, lanes_of(out)):
            left = run.values - i
            prefetch(out, i + run.ahead)
            prefetch(g, i + run.ahead)
            base = k + alpha * sum_of_squares(x + i, pitch, run, left)
            direct = load_first(g, i, left) * gain(base, beta)
            ratio = load_first(x, i, left) * reciprocal(base)
            store_first(out, i, left, direct)
            store_first(base_grad, i, left, direct * number(constants, _LIFT) * ratio)

    def add_base_grad(
        out: View, base_grad: View, x: View, pitch: int, run: Run, constants: View
    ) -> None:
        for i in range(0, run.values, lanes_of(out)):
            left, total = run.values - i, full(x, 0, 1)
            for neighbour in neighbours(run):
                total += load_first(base_grad, i + neighbour * pitch, left)
            through_base = total * load_first(x, i, left) * number(constants, _WEIGHT)
            store_first(out, i, left, load_first(out, i, left) - through_base)

    return Steps(normalize, direct_grad, add_base_grad)


def _steps_for(settings: Response, run: Run) -> Steps:
    count = run.last - run.first + 1
    return _steps(settings.beta == 0.75, count if count <= _MOST_FIXED else 0)


def _runs(
    maps: int, radius: int, pixels: PerItem, area: int, joins: bool
) -> Iterator[tuple[int, Run]]:
    """Each run's first map, and the run."""
    start = 0
    while start < maps:
        inner = joins and radius <= start < maps - radius
        count = min(maps - radius - start, 1 + _PIECE // area) if inner else 1
        neighbours = -min(start, radius), min(maps - start - count, radius)
        yield start, Run(pixels * count, *neighbours, _AHEAD if joins else area)
        start += count


@functools.lru_cache(maxsize=64)
def _program(
    settings: Response, dtype: np.dtype[Any], shape: tuple[int, ...], form: Form, gradient: bool
) -> Program:
    samples, maps, area, size = *shape[:2], math.prod(shape[2:]), math.prod(shape)
    most = (
        min(_PIECE, max(1024, _GRADIENT_BYTES // (maps * dtype.itemsize))) if gradient else _PIECE
    )
    piece = min(area, round_up(-(-area // -(-area // most)), lanes_for(dtype)))
    sample, first = np.mgrid[0:samples, 0:area:piece].reshape(2, -1)
    pixels = area if piece == area else np.minimum(area - first, piece)
    runs = list(_runs(maps, settings.size // 2, pixels, area, piece == area and form.step == 1))

    program = Program(dtype, len(first), size)
    out = program.argument(size) + (sample * maps * area + first)
    x, pitch = (
        form.argument(program, size) + (sample * maps * area + first * form.step),
        form.map_pitch(area),
    )
    # The base's gradient falls with a high power of x. Lifted, it stays in range wherever x² does.
    lift = 2.0 ** (np.finfo(dtype).maxexp // 2)
    weight = 2 * settings.alpha * settings.beta / lift
    constants = program.constants([settings.k, settings.alpha, settings.beta, lift, weight])
    if not gradient:
        for start, run in runs:
            places = out + start * area, x + start * pitch
            program.add(_steps_for(settings, run).normalize, *places, pitch, run, constants)
        return program

    g, base_grad = (
        program.argument(size) + (sample * maps * area + first),
        program.scratch(maps * piece),
    )
    ends, finished = [start for start, _ in runs[1:]] + [maps], 0
    for (start, run), end in zip(runs, ends, strict=True):
        inputs = x + start * area, g + start * area
        places = out + start * area, base_grad + start * piece
        program.add(_steps_for(settings, run).direct_grad, *places, *inputs, area, run, constants)
        # The second step follows as closely as it can, and so finds its values in cache.
        while finished < len(runs) and ends[finished] + runs[finished][1].last <= end:
            start, run = runs[finished]
            places = out + start * area, base_grad + start * piece
            step = _steps_for(settings, run).add_base_grad
            program.add(step, *places, x + start * area, piece, run, constants)
            finished += 1
    return program


def run(settings: Response, out: Array, x: Array, g: Array | None) -> None:
    if g is None:
        values, form = forms.readable(x, out.dtype)
        _program(settings, out.dtype, x.shape, form, False).run(out, values)
    else:
        inputs = (forms.plain(a, out.dtype) for a in (x, g))
        _program(settings, out.dtype, x.shape, Form(out.dtype), True).run(out, *inputs)
