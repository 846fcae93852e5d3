"""The mean under the window, ``M``, as one pass along each axis."""

from typing import Any, NamedTuple

from lcn.kernels.simd.vectors import Vector, reciprocal, where
from lcn.kernels.window import walks
from lcn.kernels.window.recipe import Field, Operand, per_pixel, plane_mean, record


class Moments(NamedTuple):
    """Of the values that a pixel stands for. None is zero, but for ``share``, where it is one."""

    # Their mean is ``level - excess``. The level is one of the values, so the excess is small:
    # it keeps its digits under any offset, and is exactly zero where the values are equal.
    level: Field
    excess: Operand
    variance: Operand
    share: Operand  # How much of their weight is valid.


def _filter(axis: int, of: str, a: Field, excess: Operand = None, transposed: bool = False) -> Any:
    return record("filter", a, excess, axis=axis, of=of, transposed=transposed)


def _walk(axis: int, walk: walks.Walk, *inputs: Operand, transposed: bool = False) -> Any:
    return record("walk", *inputs, results=4, axis=axis, walk=walk, transposed=transposed)


class LocalMean:
    """``axes`` are those along which the window reaches other pixels, and ``x`` is the input."""

    def __init__(self, axes: tuple[int, ...], x: Moments) -> None:
        self._axes, self._x = axes, x
        self._gain: Field | None = None

    def moments(self, with_variance: bool) -> Moments:
        level, excess, variance, share = self._x
        if not self._axes:
            excess, variance = (_zero_or_nan_plus(level, a or 0.0) for a in (excess, variance))
        for axis in reversed(self._axes):
            if share is not None:
                inputs = level, excess, variance if with_variance else None, share
                level, excess, variance, share = _walk(axis, walks.MASKED_MOMENTS, *inputs)
            elif with_variance:
                _, excess, variance, _ = _walk(axis, walks.MOMENTS, level, excess, variance, None)
            else:
                excess = _filter(axis, "rises", level, excess)
        self._gain = None if share is None else _inverse_or_zero(share)
        return Moments(level, excess, variance, share)

    def mean(self, a: Field, squared: bool) -> Field:
        if squared and (self._gain or not self._axes):
            a, squared = _product(a, a), False
        a = self._weighted(a, self._x.share)
        for axis in self._axes:
            a = _filter(axis, "squares" if squared and axis == self._axes[0] else "values", a)
        return self._weighted(a, self._gain)

    def mean_grad(self, a: Field) -> Field:
        a = self._weighted(a, self._gain)
        for axis in self._axes:
            a = _filter(axis, "values", a, transposed=True)
        return a

    def line_grad(self, level: Field, slope: Field, shift: Field) -> tuple[Field, Field]:
        """`mean_grad` of the functions ``slope · (x - level) + shift``, in that same form."""
        slope, shift = (self._weighted(a, self._gain) for a in (slope, shift))
        for axis in self._axes:
            inputs = level, None, slope, shift
            _, _, slope, shift = _walk(axis, walks.LINE_GRAD, *inputs, transposed=True)
        return slope, shift

    def over_plane(self, a: Field) -> Field:
        """The mean over the valid pixels of a plane."""
        return self.per_valid(plane_mean(self._weighted(a, self._x.share)))

    def per_valid(self, mean: Field) -> Field:
        share = self._x.share
        return (
            _product(mean, _inverse_or_zero(plane_mean(share)))
            if isinstance(share, Field)
            else mean
        )

    @staticmethod
    def _weighted(a: Field, weight: Operand) -> Field:
        return a if weight is None else _product(a, weight)


@per_pixel
def _product(a: Vector, weight: Vector) -> Vector:
    """Zero under a weight of zero, even for NaN."""
    return where((weight <= 0) & (weight >= 0), 0, a * weight)


@per_pixel
def _inverse_or_zero(a: Vector) -> Vector:
    return where(a > 0, reciprocal(a), 0)


@per_pixel
def _zero_or_nan_plus(level: Vector, a: Vector) -> Vector:
    return (level - level) + a
