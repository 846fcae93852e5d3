"""NumPy arrays, and whatever converts to them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn import formulas, kernels
from lcn.backends.base import Backend, float_type, kernel_cannot_serve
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

    def normalize(
        self, x: NDArray[Any], settings: Settings, fused: bool, mask: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        dtype = float_type(x.dtype)
        if x.size == 0:
            return np.empty(x.shape, dtype)
        if fused and not kernel_cannot_serve(settings, mask):
            return kernels.normalize(settings, x, dtype, *([] if mask is None else [mask]))
        x = np.asarray(x, dtype, order="C")
        return np.asarray(formulas.normalize(EagerOperations(np), x, settings, mask))


BACKEND = NumPyBackend()
