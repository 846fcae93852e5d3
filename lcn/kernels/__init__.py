"""Fused CPU code on plain arrays. Nothing here knows a graph library.

Arrays are (samples, maps, ...), in native float32 or float64 and any memory order. A mask is
boolean, has as many axes, and broadcasts to them.
"""

from typing import Any

import numpy as np

from lcn.kernels import gcn, lrn, window
from lcn.kernels.runtime.program import Array, check_gradient, empty
from lcn.settings import Chain, Global, Local, Response, Settings

_MODULES: dict[type, Any] = {Response: lrn, Global: gcn}


def run(settings: Settings, out: Array, x: Array, g: Array | None, mask: Array | None) -> Array:
    """Fill ``out``, which is in C order, with the result, or given ``g``, with the gradient."""
    if g is not None:
        check_gradient(g, x.shape)
    if x.size and isinstance(settings, Local):
        window.run(Chain(None, settings, None), out, x, g, mask)
    elif x.size:
        _MODULES[type(settings)].run(settings, out, x, g)
    return out


def normalize(
    settings: Settings, x: Array, dtype: np.dtype[Any], mask: Array | None = None
) -> Array:
    """``x`` may have any real type. ``dtype`` is that of the result."""
    return run(settings, empty(x.shape, dtype), x, None, mask)


def normalize_gradient(settings: Settings, x: Array, g: Array, mask: Array | None = None) -> Array:
    """The gradient with respect to ``x``, given the gradient ``g`` of the output."""
    return run(settings, empty(x.shape, x.dtype), x, g, mask)
