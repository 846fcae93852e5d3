"""Integers with more digits than the result's type, which must survive until they are centred."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.backends.eager import EagerOperations
from lcn.formulas import Operations, Tensor
from lcn.settings import Global, Local, Settings, mixes_maps

Array = NDArray[Any]

_STEP = 2**11  # An integer's count of these is exact in a float of its own width.


def may_lose_digits(dtype: Any, result: Any, settings: Settings) -> bool:
    """Whether converting to the type of the result could spoil it. Both are NumPy's types."""
    given = np.dtype(dtype)
    if given.kind not in "iu" or given.itemsize < np.dtype(result).itemsize:
        return False
    if isinstance(settings, Local):
        return settings.centre and settings.output != "mean"
    return isinstance(settings, Global)


def _mixed_axes(x: Tensor, settings: Settings) -> tuple[int, ...]:
    return tuple(range(1 if mixes_maps(settings) else 2, x.ndim))


def as_floats(
    ops: Operations,
    x: Tensor,
    settings: Settings,
    mask: Tensor | None,
    cast: Callable[[Tensor], Tensor],
) -> Tensor:
    """Floats with the same result as ``x``, where `may_lose_digits`.

    ``cast`` converts to the library's widest float. Unless the zero border needs their level,
    values are first moved towards zero together, so that only their range must fit in it.
    """
    if isinstance(settings, Local) and settings.border == "zero":
        return cast(x)
    xp, step = ops.xp, ops.constant(_STEP, x)
    steps, remainder = cast(x // step), cast(x % step)

    def gap_to_zero(a: Tensor) -> Tensor:
        valid = a if mask is None else xp.where(mask, a, ops.constant(math.inf, a))
        least = getattr(xp, "amin", xp.min)(valid, axis=_mixed_axes(x, settings), keepdims=True)
        return xp.where(least > 0, least, ops.constant(0, a))

    offset = gap_to_zero(steps) - gap_to_zero(-steps)
    return (steps - offset) * ops.constant(_STEP, steps) + remainder


def keeping_digits(
    normalize: Callable[[Array, np.dtype[Any]], Array],
    x: Array,
    dtype: np.dtype[Any],
    settings: Settings,
    mask: Array | None,
) -> Array:
    """``normalize(x, dtype)``, by way of float64 for those samples that need it."""
    if not (may_lose_digits(x.dtype, dtype, settings) and x.size):
        return normalize(x, dtype)
    exact = 2 << np.finfo(dtype).nmant
    valid, axes = x if mask is None else x * mask, _mixed_axes(x, settings)
    wide = (valid.max(axes, keepdims=True) >= exact) | (valid.min(axes, keepdims=True) <= -exact)
    if not wide.any():
        return normalize(x, dtype)
    with np.errstate(invalid="ignore"):  # A map that is masked whole has no offset.
        floats = as_floats(EagerOperations(np), x, settings, mask, lambda a: a.astype(np.float64))
    y = normalize(floats, floats.dtype).astype(dtype, copy=False)
    return y if wide.all() else np.where(wide, y, normalize(x, dtype))
