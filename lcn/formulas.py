"""Each normalization, written once over a handful of tensor operations.

These formulas are the definition, the path on devices and the source of higher derivatives.
``x`` is (samples, maps, rows, columns) and is float32 or float64.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lcn.settings import Global, Local, Response, Settings

Tensor = Any
Term = Callable[..., Tensor]

_MAPS, _ROWS, _COLUMNS = 1, 2, 3


class Operations(Protocol):
    """What a library must supply."""

    @property
    def xp(self) -> Any:
        """A module with NumPy's ``where``, ``sqrt``, ``mean`` and ``ones_like``."""

    def window_sum(self, term: Term, taps: NDArray[Any], axis: int, *arrays: Tensor) -> Tensor:
        """``Σ taps[k] · term(each array less its k-th neighbours)``, with zeros outside."""

    def blur(self, a: Tensor, taps: NDArray[Any], axis: int) -> Tensor:
        """``Σ taps[k] · the k-th neighbours``, with zeros outside."""


def normalize(ops: Operations, x: Tensor, settings: Settings) -> Tensor:
    if isinstance(settings, Local):
        return _local(ops, x, settings)
    if isinstance(settings, Response):
        return _response(ops, x, settings)
    return _global(ops, x, settings)


def _like(x: Tensor, value: Any) -> Any:
    """A constant that does not change the precision of ``x``."""
    return np.asarray(value, x.dtype)


def _root(xp: Any, square: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero."""
    zero = square <= 0
    return xp.where(zero, _like(square, 0), xp.sqrt(xp.where(zero, _like(square, 1), square)))


def _at_least(xp: Any, a: Tensor, threshold: float) -> Tensor:
    # Not `maximum`: libraries differ on its gradient at a tie, and it crashes Theano on OpenCL.
    return xp.where(a < _like(a, threshold), _like(a, threshold), a)


class _Axis:
    """Weighted means along one axis of the window, under the chosen border."""

    def __init__(
        self, ops: Operations, x: Tensor, taps: NDArray[Any], axis: int, renormalize: bool
    ) -> None:
        self.ops, self.taps, self.axis = ops, _like(x, taps), axis
        self.inside = None
        if renormalize:
            # A sum, unlike an index, also exists for an empty batch. Only its shape is used.
            self.inside = ops.xp.ones_like(x.sum(axis=(0, _MAPS), keepdims=True))
            self.weight = ops.blur(self.inside, self.taps, axis)

    def mean(self, a: Tensor) -> Tensor:
        blurred = self.ops.blur(a, self.taps, self.axis)
        return blurred if self.inside is None else blurred / self.weight

    def mean_of(self, term: Term, *arrays: Tensor) -> Tensor:
        """The mean of a function of the differences between each array and its neighbours."""
        if self.inside is None:
            return self.ops.window_sum(term, self.taps, self.axis, *arrays)

        def counted(is_outside: Tensor, *differences: Tensor) -> Tensor:
            return (1 - is_outside) * term(*differences)

        return (
            self.ops.window_sum(counted, self.taps, self.axis, self.inside, *arrays) / self.weight
        )

    def detail(self, a: Tensor) -> Tensor:
        """``a`` less its mean. A sum of differences is exactly zero where ``a`` is flat."""
        return self.mean_of(lambda difference: difference, a)

    def pool_excess(self, level: Tensor, excess: Tensor | None) -> Tensor:
        """Pool means that are held as ``level - excess``."""
        return self.detail(level) if excess is None else self.detail(level) + self.mean(excess)

    def pool_variance(self, level: Tensor, excess: Tensor | None, variance: Tensor) -> Tensor:
        """The law of total variance, with squares about the centre so that they stay small."""
        if excess is None:
            return self.mean_of(lambda d: d**2, level) - self.detail(level) ** 2
        squares = self.mean_of(lambda d, e: (d - e) ** 2, level, excess)
        return self.mean(variance) + (squares - (self.detail(level) - self.detail(excess)) ** 2)


def _local(ops: Operations, x: Tensor, settings: Local) -> Tensor:
    xp = ops.xp
    down, along = (
        _Axis(ops, x, taps, axis, settings.renormalize)
        for taps, axis in zip(settings.window.taps(), (_ROWS, _COLUMNS), strict=True)
    )

    def over_maps(a: Tensor) -> Tensor:
        return xp.mean(a, axis=_MAPS, keepdims=True) if settings.across_maps else a

    v, square = x, None
    if settings.centre:
        level, excess = x, None
        if settings.across_maps:
            level = x[:, 0][:, None, :, :]
            below_level = level - x
            excess = over_maps(below_level)
            square = over_maps((below_level - excess) ** 2)
        for axis in along, down:
            if settings.spread == "variance":
                square = axis.pool_variance(level, excess, square)
            excess = axis.pool_excess(level, excess)
        v = excess - below_level if settings.across_maps else excess
    if settings.spread is None:
        return v

    if settings.spread == "power":
        square = down.mean(along.mean(over_maps(v**2)))
    if settings.patch_length:
        maps = xp.ones_like(x).sum(axis=_MAPS, keepdims=True)
        square = square * maps * _like(x, settings.window.rows * settings.window.columns)
    s = _root(xp, square)
    if settings.mean_floor:
        c = xp.mean(s, axis=(_ROWS, _COLUMNS), keepdims=True)
        s = xp.where(s >= c, s, c)
    return v / _at_least(xp, s, settings.threshold)


def _response(ops: Operations, x: Tensor, settings: Response) -> Tensor:
    energy = ops.blur(x**2, _like(x, [settings.alpha] * settings.size), _MAPS)
    return x * (energy + _like(x, settings.k)) ** _like(x, -settings.beta)


def _global(ops: Operations, x: Tensor, settings: Global) -> Tensor:
    xp, sample = ops.xp, (_MAPS, _ROWS, _COLUMNS)
    shifted = x - x[:, 0, 0, 0][:, None, None, None]  # Exactly zero for a flat sample.
    v = shifted - xp.mean(shifted, axis=sample, keepdims=True)
    s = _root(xp, xp.mean(v**2, axis=sample, keepdims=True) + _like(x, settings.bias))
    return v * _like(x, settings.scale) / _at_least(xp, s, settings.threshold)
