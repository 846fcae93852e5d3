"""Reads and writes the pixels: of each map by itself, or of all maps of a sample together."""

from collections.abc import Callable
from typing import Any

from lcn.kernels import activation
from lcn.kernels.runtime.jit import inline
from lcn.kernels.simd.vectors import Vector, where
from lcn.kernels.window import over_maps
from lcn.kernels.window.means import Moments
from lcn.kernels.window.recipe import Field, Operand, apply, per_pixel, record
from lcn.settings import Activation

Divide = Callable[[Operand], Field]

_NO_ACTIVATION = inline(lambda x: x), inline(lambda x, g, slope_at_zero: g)


class OneMap:
    """The level is x itself. Writing returns the field to write, which may yet be pooled."""

    excess = 0.0

    def __init__(self, function: Activation | None, masked: bool) -> None:
        self._activation, self._raw = function, record("read", name="x")
        x = apply(activation.STEPS[function.function][0], self._raw) if function else self._raw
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
        if function := self._activation:
            step = activation.STEPS[function.function][1]
            total = apply(step, self._raw, total, function.slope_at_zero)
        return self._valid(total)


class AllMaps:
    """As `OneMap`. The level is the first valid map, or zero for a method that does not centre."""

    uncentred = 0.0

    def __init__(self, function: Activation | None, masked: bool, centre: bool) -> None:
        steps = activation.STEPS[function.function] if function else ()
        self._activation = function
        self._functions = [step.at_one_pixel for step in steps] or _NO_ACTIVATION
        step = over_maps.summarize(self._functions[0])
        fields = record("over_maps", results=4, step=step, arrays=("x", "mask"), numbers=(centre,))
        self.moments = Moments(*fields)._replace(share=fields[3] if masked else None)
        self.excess, self.share = self.moments.excess, self.moments.share or 1.0

    def square(self, v: Operand) -> tuple[Field, bool]:
        return _mean_square(v, self.excess, self.moments.variance), False

    def read_grad(self) -> tuple[Field, Operand]:
        step, arrays = over_maps.sum_grads(self._functions[0]), ("x", "g", "mask")
        g, g_times_x = record("over_maps", self.moments.level, results=2, step=step, arrays=arrays)
        return g, g_times_x

    def _write(self, *terms: Operand, grad_scale: float | None = None) -> Field:
        """The terms are the offset, slope, inverse and shift of `over_maps.expand`."""
        _, slope, inverse, _ = terms
        function = self._activation if grad_scale else None
        arrays = "out", slope and "x", inverse and "g", function and "x", "mask"
        numbers = grad_scale or 1.0, function.slope_at_zero if function else 0.0
        # The step takes a missing factor for 1 and a missing summand for 0, as the constants are.
        fields = (
            a if isinstance(a, Field) else None for a in (slope and self.moments.level, *terms)
        )
        step = over_maps.expand(*self._functions)
        return record("over_maps", *fields, step=step, arrays=arrays, numbers=numbers)

    def write(self, v: Operand, divide: Divide | None = None) -> Field:
        return self._write(v, divide(1.0) if divide else 1.0, None, None)

    def write_shared(self, a: Operand) -> Field:
        return self._write(None, None, None, a)

    def write_grad(
        self, total: Field, inverse: Operand, slope: Operand, shift: Field, scale: float = 1.0
    ) -> Field:
        return self._write(None, slope, inverse, shift, grad_scale=scale)


Maps = OneMap | AllMaps


@per_pixel
def _where_valid(mask: Vector, a: Vector) -> Vector:
    return where(mask > 0, a, 0)


@per_pixel
def _mean_square(v: Vector, excess: Vector, variance: Vector) -> Vector:
    return variance + (v - excess) * (v - excess)
