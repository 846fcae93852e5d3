"""Fused CPU code on plain arrays. Nothing here knows a graph library.

Arrays are (samples, maps, ...), in native float32 or float64 and any memory order. A mask is
boolean, has as many axes, and broadcasts to them.
"""

from typing import Any

import numpy as np

from lcn.kernels import forms, gcn, lrn, window
from lcn.kernels.runtime.program import Array, check_gradient
from lcn.settings import Chain, Global, Local, Response, Settings

_MODULES: dict[type, Any] = {Response: lrn, Global: gcn}


def normalize(
    settings: Settings, x: Array, dtype: np.dtype[Any], mask: Array | None = None
) -> Array:
    """``x`` may have any real type. ``dtype`` is that of the result."""
    if x.size == 0:
        return np.empty(x.shape, dtype)
    if isinstance(settings, Local):
        return window.run(Chain(None, settings, None), x, dtype, mask)
    return _MODULES[type(settings)].forward(settings, x, dtype)


def normalize_gradient(settings: Settings, x: Array, g: Array, mask: Array | None = None) -> Array:
    """The gradient with respect to ``x``, given the gradient ``g`` of the output."""
    check_gradient(g, x.shape)
    if x.size == 0:
        return np.empty(x.shape, x.dtype)
    if isinstance(settings, Local):
        return window.run(Chain(None, settings, None), x, x.dtype, mask, g)
    return _MODULES[type(settings)].backward(settings, *(forms.plain(a, x.dtype) for a in (x, g)))
