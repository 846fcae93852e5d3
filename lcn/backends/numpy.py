"""NumPy arrays, and whatever converts to them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn import formulas, kernels
from lcn.backends.base import Backend, Shape, float_type
from lcn.backends.eager import EagerOperations
from lcn.backends.integers import keeping_digits
from lcn.settings import Settings

Array = NDArray[Any]


def normalize(
    settings: Settings,
    x: Array,
    dtype: np.dtype[Any],
    mask: Array | None = None,
    *,
    fused: bool = True,
) -> Array:
    """`kernels.normalize`, or its formula, with care for the digits of wide integers."""

    def compute(a: Array, precision: np.dtype[Any]) -> Array:
        if fused:
            return kernels.normalize(settings, a, precision, mask)
        a = np.asarray(a, precision, order="C")
        return formulas.normalize(EagerOperations(np), a, settings, mask) if a.size else a.copy()

    return keeping_digits(compute, x, dtype, settings, mask)


class NumPyBackend(Backend):
    def as_tensor(self, x: Any) -> Array:
        if type(x) is np.ndarray:
            return x
        if isinstance(x, np.ma.MaskedArray):
            raise TypeError(
                "The input is a masked array, and only the windowed methods can skip masked "
                "pixels. Choose values for them with x.filled(...)."
            )
        if getattr(x, "palette", None) is not None and x.mode in ("P", "PA"):
            raise TypeError(
                "The input is a palette image, whose pixels are indices and not brightness. "
                'Pass image.convert("RGB") or image.convert("L").'
            )
        array = np.asarray(x)
        if array.dtype.kind in "OSU" and not isinstance(x, np.ndarray):
            raise TypeError(f"The input must be an array of numbers; got {type(x).__name__}.")
        return array

    def static_shape(self, x: Array) -> Shape:
        return x.shape

    def normalize(
        self, x: Array, settings: Settings, fused: bool, mask: Array | None = None
    ) -> Array:
        return normalize(settings, x, float_type(x.dtype), mask, fused=fused)


BACKEND = NumPyBackend()
