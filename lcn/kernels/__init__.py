"""Fused CPU code on plain arrays. Nothing here knows a graph library.

Arrays are (samples, maps, rows, columns), in native float32 or float64 and any memory order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels import local, response, whole_sample
from lcn.kernels.conversion import converted, is_image
from lcn.settings import Global, Local, Response, Settings

_MODULES: dict[type, Any] = {Local: local, Response: response, Global: whole_sample}


def normalize(settings: Settings, x: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """``x`` may have any real type. ``dtype`` is that of the result."""
    if x.size == 0:
        return np.empty(x.shape, dtype)
    if isinstance(settings, Local) and is_image(x, dtype):
        return local.forward(settings, x, dtype)
    return _MODULES[type(settings)].forward(settings, converted(x, dtype))


def normalize_gradient(settings: Settings, x: NDArray[Any], g: NDArray[Any]) -> NDArray[Any]:
    """The gradient with respect to ``x``, given the gradient ``g`` of the output."""
    if g.shape != x.shape:
        raise ValueError(f"The gradient has shape {g.shape}, but the output has {x.shape}.")
    if x.size == 0:
        return np.empty(x.shape, x.dtype)
    return _MODULES[type(settings)].backward(settings, *(converted(a, x.dtype) for a in (x, g)))
