"""NumPy arrays, and whatever converts to them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn import formulas, kernels
from lcn.backends.base import Backend, float_type
from lcn.backends.eager import EagerOperations
from lcn.settings import Settings


class NumPyBackend(Backend):
    def as_tensor(self, x: Any) -> NDArray[Any]:
        if isinstance(x, np.ma.MaskedArray):
            raise TypeError(
                "The input is a masked array, and windows cannot skip masked pixels. "
                "Choose values for them with x.filled(...)."
            )
        return np.asarray(x)

    def normalize(self, x: NDArray[Any], settings: Settings, fused: bool) -> NDArray[Any]:
        dtype = float_type(x.dtype)
        if fused or x.size == 0:
            return kernels.normalize(settings, x, dtype)
        x = np.asarray(x, dtype, order="C")
        return np.asarray(formulas.normalize(EagerOperations(np), x, settings))


BACKEND = NumPyBackend()
