"""Reads and writes the pixels: of each map by itself, or of all maps of a sample together."""

from collections.abc import Callable
from typing import Any, NamedTuple

from lcn.kernels.runtime.jit import inline
from lcn.kernels.simd.moves import Box
from lcn.kernels.simd.vectors import Vector, full, lanes_of, reciprocal, where
from lcn.kernels.simd.views import View, load_first, number, prefetch, step_of, store_first
from lcn.kernels.window.means import Moments
from lcn.kernels.window.recipe import Field, Operand, per_pixel, record

Divide = Callable[[Operand], Field]

_AT_ONCE = 8  # Maps. Memory keeps up with so many streams, and the fields are loaded once for all.


class OneMap:
    """The level is x itself. Writing returns the field to write, so that more steps can follow."""

    excess = 0.0

    def __init__(self, x: Field, masked: bool) -> None:
        self._mask = record("read", name="mask") if masked else None
        self.share, self.uncentred = self._mask or 1.0, self._valid(x)
        self.moments = Moments(self.uncentred, None, None, self._mask)
        self.g: Callable[[], Field] = lambda: record("read", name="g")

    def _valid(self, a: Field) -> Field:
        return a if self._mask is None else _where_valid(self._mask, a)

    def square(self, v: Any) -> tuple[Field, bool]:
        """The mean over the maps of the squared numerator, or if true, what to square for it."""
        return v, True

    def read_grad(self) -> tuple[Field, Operand]:
        """The means over the maps of g and of ``g · (x - level)``."""
        return self._valid(self.g()), 0.0

    def write(self, v: Any, divide: Divide | None = None) -> Field:
        return self._valid(divide(v) if divide else v)

    def write_shared(self, a: Any) -> Field:
        return self._valid(a)

    def write_grad(self, total: Field, *terms: Operand) -> Field:
        """``total`` is the gradient of a lone map. Several need its terms, and their scale."""
        return self._valid(total)


class AllMaps:
    """As `OneMap`. The level is the first valid map, or zero for a method that does not centre."""

    uncentred = 0.0

    def __init__(self, centre: bool, masked: bool) -> None:
        fields = record(
            "over_maps", results=4, step=_summarize, arrays=("x", "mask"), numbers=(centre,)
        )
        self.moments = Moments(*fields)._replace(share=fields[3] if masked else None)
        self.excess, self.share = self.moments.excess, self.moments.share or 1.0

    def square(self, v: Operand) -> tuple[Field, bool]:
        return _mean_square(v, self.excess, self.moments.variance), False

    def read_grad(self) -> tuple[Field, Operand]:
        arrays = "x", "g", "mask"
        g, g_times_x = record(
            "over_maps", self.moments.level, results=2, step=_sum_grads, arrays=arrays
        )
        return g, g_times_x

    def _write(
        self, offset: Operand, slope: Operand, inverse: Operand, shift: Operand, scale: float
    ) -> Field:
        arrays = "out", "x" if slope else None, "g" if inverse else None, "mask"
        # A constant's place can be filled by leaving the term out: it is 1 as a factor, else 0.
        terms = (a if isinstance(a, Field) else None for a in (offset, slope, inverse, shift))
        level = self.moments.level if slope else None
        return record("over_maps", level, *terms, step=_expand, arrays=arrays, numbers=(scale,))

    def write(self, v: Operand, divide: Divide | None = None) -> Field:
        return self._write(v, divide(1.0) if divide else 1.0, None, None, 1.0)

    def write_shared(self, a: Operand) -> Field:
        return self._write(None, None, None, a, 1.0)

    def write_grad(
        self, total: Field, inverse: Operand, slope: Operand, shift: Field, scale: float = 1.0
    ) -> Field:
        return self._write(None, slope, inverse, shift, scale)


Maps = OneMap | AllMaps


@per_pixel
def _where_valid(mask: Vector, a: Vector) -> Vector:
    return where(mask > 0, a, 0)


@per_pixel
def _mean_square(v: Vector, excess: Vector, variance: Vector) -> Vector:
    return variance + (v - excess) * (v - excess)


class Batch(NamedTuple):
    """The maps of a call's array. A `Box` has the rest of the layout, as that of a plain array."""

    values: View
    plane: int
    map: int


@inline
def _row(batch: Batch | None, box: Box, plane: int, row: int, first: int) -> Any:
    if batch is None:
        return None
    at = plane * batch.plane + row * box.array_row * step_of(batch.values) + first * batch.map
    return Batch(batch.values + at, batch.plane, batch.map)


@inline
def _pixels(row: Batch | None, c: int, i: int, box: Box, missing: Vector) -> Vector:
    if row is None:
        return missing
    at = c * row.map + i * step_of(row.values)
    prefetch(row.values, at + _AT_ONCE * row.map)
    return load_first(row.values, at, box.columns - i)


@inline
def _or(field: View | None, at: int, missing: Vector) -> Vector:
    if field is None:
        return missing
    return field[at]


def _summarize(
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
        for first in range(0, maps, _AT_ONCE):
            some = min(_AT_ONCE, maps - first)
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
                        origin = _pixels(xs, 0, i, box, zero)
                    for c in range(some):
                        value, valid = (
                            _pixels(xs, c, i, box, zero),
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


def _sum_grads(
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
        for first in range(0, maps, _AT_ONCE):
            for row in range(box.rows):
                xs, gs = _row(x, box, plane, row, first), _row(g, box, plane, row, first)
                masks = _row(mask, box, plane, row, first)
                for i in range(0, box.columns, lanes_of(level)):
                    at = plane * box.scratch_plane + row * box.scratch_row + i
                    origin, total, products = level[at], zero, zero
                    for c in range(min(_AT_ONCE, maps - first)):
                        valid, grad = (
                            _pixels(masks, c, i, box, zero + 1) > 0,
                            _pixels(gs, c, i, box, zero),
                        )
                        total += where(valid, grad, 0)
                        products += where(valid, grad * (_pixels(xs, c, i, box, zero) - origin), 0)
                    g_mean[at] = (g_mean[at] if first else zero) + total * weight
                    product_mean[at] = (product_mean[at] if first else zero) + products * weight


def _expand(
    _: None,
    level: View | None,
    offset: View | None,
    slope: View | None,
    inverse: View | None,
    shift: View | None,
    out: Batch,
    x: Batch | None,
    g: Batch | None,
    mask: Batch | None,
    box: Box,
    maps: int,
    numbers: View,
) -> None:
    """``((x - level + offset) · slope + g · inverse + shift) · scale``, where the mask is true."""
    zero, one, scale = full(numbers, 0, 1), full(numbers, 1, 1), number(numbers, 0)
    nothing = full(numbers, -0.0, 1)  # Adding this, unlike zero, compiles to nothing.
    for plane in range(box.planes):
        for first in range(0, maps, _AT_ONCE):
            for row in range(box.rows):
                xs, gs = _row(x, box, plane, row, first), _row(g, box, plane, row, first)
                masks, outs = _row(mask, box, plane, row, first), _row(out, box, plane, row, first)
                for i in range(0, box.columns, lanes_of(numbers)):
                    at = plane * box.scratch_plane + row * box.scratch_row + i
                    origin, v, constant = (
                        _or(level, at, zero),
                        _or(offset, at, nothing),
                        _or(shift, at, nothing),
                    )
                    x_factor, g_factor = _or(slope, at, one), _or(inverse, at, one)
                    for c in range(min(_AT_ONCE, maps - first)):
                        result = (
                            constant + _pixels(gs, c, i, box, nothing) * g_factor
                            if g is not None
                            else constant
                        )
                        if x is not None:
                            result += (_pixels(xs, c, i, box, zero) - origin + v) * x_factor
                        result = where(_pixels(masks, c, i, box, one) > 0, result * scale, 0)
                        prefetch(outs.values, (c + _AT_ONCE) * out.map + i)
                        store_first(outs.values, c * out.map + i, box.columns - i, result)
