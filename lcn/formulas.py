"""Each normalization, written once over a handful of tensor operations.

These formulas are the definition, the path on devices and the source of higher derivatives.
``x`` is (samples, maps, one to three window axes) and is float32 or float64.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lcn.settings import Global, Local, Response, Settings
from lcn.windows import Border

Tensor = Any
Term = Callable[..., Tensor]
Taps = NDArray[np.float64]

_MAPS = 1
# A gradient passes through the inverse of each sum of squares, and must not underflow there.
_HEADROOM = 1e5


class Operations(Protocol):
    """What a library must supply. Both borders that repeat no pixels see zeros outside."""

    @property
    def xp(self) -> Any:
        """A module with NumPy's ``where``, ``sqrt`` and ``mean``."""

    def constant(self, value: float, like: Tensor) -> Tensor:
        """A number that does not change the precision of ``like``."""

    def largest(self, like: Tensor) -> float:
        """The largest finite number of that type."""

    def ones_along(self, like: Tensor, axis: int) -> Tensor:
        """A line of ones as long as that axis, which broadcasts along the others."""

    def blur(self, a: Tensor, taps: Taps, axis: int, border: Border) -> Tensor:
        """``Σ taps[k] · the k-th neighbours``."""

    def window_sum(
        self, term: Term, taps: Taps, axis: int, border: Border, *arrays: Tensor
    ) -> Tensor:
        """``Σ taps[k] · term(each array less its k-th neighbours)``."""


def normalize(ops: Operations, x: Tensor, settings: Settings, mask: Tensor | None = None) -> Tensor:
    """``mask`` is for windowed methods. It has as many axes as ``x``, and broadcasts to it."""
    if isinstance(settings, Response):
        return _response(ops, x, settings)
    if isinstance(settings, Global):
        return _global(ops, x, settings)
    if mask is None:
        return _local(ops, x, settings, None)
    where, zero = ops.xp.where, ops.constant(0, x)
    valid = where(mask, ops.constant(1, x), zero)
    return where(mask, _local(ops, where(mask, x, zero), settings, valid), zero)


def _local(ops: Operations, x: Tensor, settings: Local, valid: Tensor | None) -> Tensor:
    window = _Window(ops, x, settings, valid)
    if settings.output == "mean":
        return x - window.centred(x, with_variance=False)[0]
    v, square = window.centred(x, settings.spread == "variance") if settings.centre else (x, None)
    if settings.spread is None:
        return v

    s = _root(ops, window.mean(v**2) if settings.spread == "power" else square)
    if settings.patch_length:
        area = ops.constant(math.prod(settings.window.sizes), x)
        s = s * ops.xp.sqrt(ops.ones_along(x, _MAPS).sum() * area)
    if settings.output == "deviation":
        return s * ops.ones_along(x, _MAPS)
    if settings.mean_floor:
        c = _mean(ops, s, tuple(range(2, x.ndim)), window.valid_positions)
        s = ops.xp.where(s >= c, s, c)
    s = _at_least(ops, s, settings.threshold)
    return v / (s + ops.constant(settings.epsilon, x) if settings.epsilon else s)


def _response(ops: Operations, x: Tensor, settings: Response) -> Tensor:
    squares = (x * ops.constant(math.sqrt(settings.alpha), x)) ** 2
    energy = ops.blur(squares, np.ones(settings.size), _MAPS, "zero") + ops.constant(settings.k, x)
    # A power of the root, because the derivative of a power of the energy underflows sooner.
    root = ops.xp.sqrt(_nan_if_too_large(ops, energy, max(settings.beta + 0.5, 1)))
    return x * root ** ops.constant(-2 * settings.beta, x)


def _global(ops: Operations, x: Tensor, settings: Global) -> Tensor:
    sample = tuple(range(1, x.ndim))
    shifted = x - _first(x, len(sample))  # Exactly zero for a flat sample.
    v = shifted - _mean(ops, shifted, sample)
    s = _root(ops, _mean(ops, v**2, sample) + ops.constant(settings.bias, x))
    return v * ops.constant(settings.scale, x) / _at_least(ops, s, settings.threshold)


def _first(x: Tensor, axes: int) -> Tensor:
    """The first entry along so many axes after the samples, in a shape that broadcasts."""
    whole = (slice(None),)
    return x[whole + (0,) * axes][whole + (None,) * axes + whole * (x.ndim - 1 - axes)]


def _nonzero(ops: Operations, total: Tensor) -> Tensor:
    """A total weight to divide by. Where it is zero, so is the weighted sum."""
    return ops.xp.where(total > 0, total, ops.constant(1, total))


def _mean(
    ops: Operations, a: Tensor, axes: tuple[int, ...], weights: Tensor | None = None
) -> Tensor:
    if weights is None:
        return ops.xp.mean(a, axis=axes, keepdims=True)
    return _mean(ops, a * weights, axes) / _nonzero(ops, _mean(ops, weights, axes))


def _nan_if_too_large(ops: Operations, square: Tensor, power: float = 1) -> Tensor:
    """Dividing by an overflow would give a wrong zero. As a factor, NaN reaches gradients too."""
    limit = ops.constant((ops.largest(square) / _HEADROOM) ** (1 / power), square)
    one, nan = ops.constant(1, square), ops.constant(math.nan, square)
    return square * ops.xp.where(abs(square) < limit, one, nan)


def _root(ops: Operations, square: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero."""
    square = _nan_if_too_large(ops, square)
    root = ops.xp.sqrt(ops.xp.where(square <= 0, ops.constant(1, square), square))
    return ops.xp.where(square <= 0, ops.constant(0, square), root)


def _at_least(ops: Operations, a: Tensor, threshold: float) -> Tensor:
    # Not `maximum`: libraries differ on its gradient at a tie, and it crashes Theano on OpenCL.
    least = ops.constant(threshold, a)
    return ops.xp.where(a < least, least, a)


class _Window:
    """``M``, as one pass over the maps if it spans them, and one along each of its axes."""

    def __init__(self, ops: Operations, x: Tensor, settings: Local, valid: Tensor | None) -> None:
        self.ops, self.across_maps, self.valid = ops, settings.across_maps, valid
        if valid is not None and self.across_maps:
            valid = _mean(ops, valid, (_MAPS,))
        self.valid_positions = valid
        self.axes: list[_Axis] = []
        for axis, taps in reversed(list(enumerate(settings.window.taps(), 2))):
            self.axes.append(
                _Axis(ops, ops.ones_along(x, axis), taps, axis, settings.border, valid)
            )
            valid = None if valid is None else self.axes[-1].total

    def over_maps(self, a: Tensor) -> Tensor:
        return _mean(self.ops, a, (_MAPS,), self.valid) if self.across_maps else a

    def mean(self, a: Tensor) -> Tensor:
        a = self.over_maps(a)
        for axis in self.axes:
            a = axis.mean(a)
        return a

    def centred(self, x: Tensor, with_variance: bool) -> tuple[Tensor, Tensor | None]:
        """``x - M(x)``, and the window's variance.

        Each mean is held as ``level - excess``. The level is a value from the window and the
        excess a sum of differences, so it is exactly zero where ``x`` is flat.
        """
        level, excess, variance = x, None, None
        if self.across_maps:
            level = _first(x, 1)
            if self.valid is not None:  # The second step takes the rounding out of the first.
                level = self.over_maps(x)
                level = level - self.over_maps(level - x)
            below_level = level - x
            excess = self.over_maps(below_level)
            variance = self.over_maps((below_level - excess) ** 2)
        for axis in self.axes:
            if self.valid is not None and axis is not self.axes[-1]:
                level = axis.filled(level)
            if with_variance:
                variance = axis.pool_variance(level, excess, variance)
            excess = axis.pool_excess(level, excess)
        return (excess - below_level if self.across_maps else excess), variance


class _Axis:
    """Weighted means along one axis of the window.

    ``valid`` is how much of each pixel's value so far comes from valid pixels.
    """

    def __init__(
        self,
        ops: Operations,
        ones: Tensor,
        taps: Taps,
        axis: int,
        border: Border,
        valid: Tensor | None,
    ) -> None:
        self.ops, self.ones, self.line = ops, ones, (taps, axis, border)
        self.masked, self.outside_counts = valid is not None, border == "zero"
        self.rescales = self.masked or border == "renormalize"
        if self.rescales:
            self.weights = ones if valid is None else valid * ones
            self.total = ops.blur(self.weights, *self.line)
            if self.outside_counts:
                self.total += ops.window_sum(lambda is_outside: is_outside, *self.line, ones)
            self.divisor = _nonzero(ops, self.total)

    def mean(self, a: Tensor) -> Tensor:
        blurred = self.ops.blur(a * self.weights if self.masked else a, *self.line)
        return blurred / self.divisor if self.rescales else blurred

    def mean_of(self, term: Term, *arrays: Tensor) -> Tensor:
        """The mean of a function of the differences between each array and its neighbours."""
        if not self.rescales:
            return self.ops.window_sum(term, *self.line, *arrays)

        def weighted(is_outside: Tensor, lighter_by: Tensor, *differences: Tensor) -> Tensor:
            weight = self.weights - lighter_by
            if self.outside_counts:
                weight = weight + is_outside
            value = weight * term(*differences)
            if not self.masked:
                return value
            # A hole that was filled from a NaN must not pass it on.
            return self.ops.xp.where(weight > 0, value, self.ops.constant(0, value))

        total = self.ops.window_sum(weighted, *self.line, self.ones, self.weights, *arrays)
        return total / self.divisor

    def detail(self, a: Tensor) -> Tensor:
        """``a`` less its mean."""
        return self.mean_of(lambda difference: difference, a)

    def filled(self, a: Tensor) -> Tensor:
        """``a`` with its mean in each hole. The second step takes the rounding out of the first."""
        rough = self.ops.xp.where(self.weights > 0, a, self.mean(a))
        return self.ops.xp.where(self.weights > 0, a, rough - self.detail(rough))

    def pool_excess(self, level: Tensor, excess: Tensor | None) -> Tensor:
        return self.detail(level) if excess is None else self.detail(level) + self.mean(excess)

    def pool_variance(self, level: Tensor, excess: Tensor | None, variance: Tensor) -> Tensor:
        """The law of total variance, with squares about the centre so that they stay small."""
        if excess is None:
            return self.mean_of(lambda d: d**2, level) - self.detail(level) ** 2
        squares = self.mean_of(lambda d, e: (d - e) ** 2, level, excess)
        return self.mean(variance) + (squares - (self.detail(level) - self.detail(excess)) ** 2)


def gdn_gain(
    xp: Any, convolve: Callable[..., Tensor], inverse: bool, x: Tensor, weights: Tensor
) -> Tensor:
    """``weights`` is c, with b as a last column. ``convolve`` takes maps, filters and biases."""
    root = xp.sqrt(convolve(x * x, weights[:, :-1, None, None], weights[:, -1]))
    return root if inverse else 1 / root
