"""The steps that read or write all maps of a sample. ``activate`` is applied to x as it is read."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from lcn.kernels.runtime.jit import inline
from lcn.kernels.runtime.program import Step
from lcn.kernels.simd.moves import Box
from lcn.kernels.simd.vectors import Vector, full, lanes_of, reciprocal, where
from lcn.kernels.simd.views import View, load_first, number, prefetch, step_of, store_first

Function = Callable[..., Vector]

AT_ONCE = 8  # Maps. Memory keeps up with so many streams, and the fields are loaded once for all.


class Batch(NamedTuple):
    """The maps of a call's array. A `Box` has the rest of the layout, as that of a plain array."""

    values: View
    plane: int
    map: int
    ahead: int  # Where the values that are needed soon lie.


@inline
def _row(batch: Batch | None, box: Box, plane: int, row: int, first: int) -> Any:
    if batch is None:
        return None
    at = plane * batch.plane + row * box.array_row * step_of(batch.values) + first * batch.map
    return Batch(batch.values + at, batch.plane, batch.map, batch.ahead)


@inline
def _pixels(row: Batch | None, c: int, i: int, box: Box, missing: Vector) -> Vector:
    if row is None:
        return missing
    at = c * row.map + i * step_of(row.values)
    prefetch(row.values, at + row.ahead)
    return load_first(row.values, at, box.columns - i)


@inline
def _or(field: View | None, at: int, missing: Vector) -> Vector:
    if field is None:
        return missing
    return field[at]


@functools.cache
def summarize(activate: Function) -> Step:
    def summarize_maps(
        level: View,
        excess: View,
        variance: View,
        share: View,
        x: Batch,
        mask: Batch | None,
        box: Box,
        maps: int,
        numbers: View,
    ) -> None:
        """Each few maps are taken about the mean of those before them, so that little cancels."""
        zero, centre = full(level, 0, 1), number(numbers, 0) > 0
        for plane in range(box.planes):
            for first in range(0, maps, AT_ONCE):
                some = min(AT_ONCE, maps - first)
                gain, finish = zero + 1 / (first + some), zero + 1 / maps
                for row in range(box.rows):
                    xs, masks = _row(x, box, plane, row, first), _row(mask, box, plane, row, first)
                    for i in range(0, box.columns, lanes_of(level)):
                        at = plane * box.scratch_plane + row * box.scratch_row + i
                        origin = mean = squares = count = total = zero
                        if first:
                            origin, mean, squares = level[at], excess[at], variance[at]
                            count = zero if mask is None else share[at]
                        elif centre and mask is None:
                            origin = activate(_pixels(xs, 0, i, box, zero))
                        for c in range(some):
                            value, valid = (
                                activate(_pixels(xs, c, i, box, zero)),
                                _pixels(masks, c, i, box, zero + 1) > 0,
                            )
                            if mask is not None:
                                origin = (
                                    where(valid & (count <= 0), value, origin) if centre else origin
                                )
                                count += where(valid, 1, zero)
                            below = where(valid, (origin - value) - mean, 0)
                            total += below
                            squares += below * below
                        if mask is not None:
                            gain = finish = where(count > 0, reciprocal(count), 0)
                            share[at] = count * (1 / maps) if first + some == maps else count
                        squares -= total * total * gain
                        level[at], excess[at] = origin, mean + total * gain
                        variance[at] = squares * finish if first + some == maps else squares

    return summarize_maps


@functools.cache
def sum_grads(activate: Function) -> Step:
    def sum_grads_maps(
        g_mean: View,
        product_mean: View,
        level: View,
        x: Batch,
        g: Batch,
        mask: Batch | None,
        box: Box,
        maps: int,
        numbers: View,
    ) -> None:
        zero, weight = full(level, 0, 1), full(level, 1 / maps, 1)
        for plane in range(box.planes):
            for first in range(0, maps, AT_ONCE):
                for row in range(box.rows):
                    xs, gs = _row(x, box, plane, row, first), _row(g, box, plane, row, first)
                    masks = _row(mask, box, plane, row, first)
                    for i in range(0, box.columns, lanes_of(level)):
                        at = plane * box.scratch_plane + row * box.scratch_row + i
                        origin, total, products = level[at], zero, zero
                        for c in range(min(AT_ONCE, maps - first)):
                            valid, grad = (
                                _pixels(masks, c, i, box, zero + 1) > 0,
                                _pixels(gs, c, i, box, zero),
                            )
                            total += where(valid, grad, 0)
                            products += where(
                                valid, grad * (activate(_pixels(xs, c, i, box, zero)) - origin), 0
                            )
                        g_mean[at] = (g_mean[at] if first else zero) + total * weight
                        product_mean[at] = (product_mean[at] if first else zero) + products * weight

    return sum_grads_maps


@functools.cache
def expand(activate: Function, activation_grad: Function) -> Step:
    def expand_maps(
        _: None,
        level: View | None,
        offset: View | None,
        slope: View | None,
        inverse: View | None,
        shift: View | None,
        out: Batch,
        x: Batch | None,
        g: Batch | None,
        activated: Batch | None,
        mask: Batch | None,
        box: Box,
        maps: int,
        numbers: View,
    ) -> None:
        """``((x - level + offset) · slope + g · inverse + shift) · scale``, at valid pixels.

        A gradient goes on through the activation of ``activated``.
        """
        zero, one, scale = full(numbers, 0, 1), full(numbers, 1, 1), number(numbers, 0)
        nothing = full(numbers, -0.0, 1)  # Adding this, unlike zero, compiles to nothing.
        for plane in range(box.planes):
            for first in range(0, maps, AT_ONCE):
                for row in range(box.rows):
                    xs, gs = _row(x, box, plane, row, first), _row(g, box, plane, row, first)
                    masks, outs = (
                        _row(mask, box, plane, row, first),
                        _row(out, box, plane, row, first),
                    )
                    for i in range(0, box.columns, lanes_of(numbers)):
                        at = plane * box.scratch_plane + row * box.scratch_row + i
                        origin, v, constant = (
                            _or(level, at, zero),
                            _or(offset, at, nothing),
                            _or(shift, at, nothing),
                        )
                        x_factor, g_factor = _or(slope, at, one), _or(inverse, at, one)
                        for c in range(min(AT_ONCE, maps - first)):
                            result = (
                                constant + _pixels(gs, c, i, box, nothing) * g_factor
                                if g is not None
                                else constant
                            )
                            if x is not None:
                                result += (
                                    activate(_pixels(xs, c, i, box, zero)) - origin + v
                                ) * x_factor
                            result *= scale
                            if activated is not None:
                                z = _pixels(
                                    _row(activated, box, plane, row, first), c, i, box, zero
                                )
                                result = activation_grad(z, result, zero + number(numbers, 1))
                            result = where(_pixels(masks, c, i, box, one) > 0, result, 0)
                            prefetch(outs.values, c * out.map + i + out.ahead)
                            store_first(outs.values, c * out.map + i, box.columns - i, result)

    return expand_maps
