"""Global contrast normalization, forward and backward."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.jit import frozen, kernel, part, summation
from lcn.kernels.threads import Counter, claimed, run_units
from lcn.settings import Global

Array = NDArray[Any]


@summation
def _moments(a: Array, a_origin: float, b: Array, b_origin: float) -> tuple[float, float]:
    """The means of ``a`` and of ``a * b``, each taken from its origin, in float64."""
    plain = product = 0.0
    for i in range(a.size):
        difference = np.float64(a[i]) - a_origin
        plain += difference
        product += difference * (np.float64(b[i]) - b_origin)
    return plain / a.size, product / a.size


@part
def _statistics(x: Array, settings: Global) -> tuple[float, float, bool]:
    """The mean less the first value, the divisor, and whether that is the threshold."""
    offset, square = _moments(x, np.float64(x[0]), x, np.float64(x[0]))
    variance = square - offset * offset
    spread = math.sqrt(settings.bias + (0.0 if variance < 0 else variance))
    floored = spread < settings.threshold
    return offset, settings.threshold if floored else spread, floored


@kernel
def _forward(out: Array, x: Array, settings: Global, counter: Counter) -> None:
    rounded = x.dtype.type
    for n in claimed(counter):
        offset, divisor, _ = _statistics(x[n], settings)
        origin, factor = x[n, 0], rounded(settings.scale / divisor)
        for i in range(x.shape[1]):
            out[n, i] = (x[n, i] - origin - rounded(offset)) * factor


@kernel
def _backward(out: Array, x: Array, g: Array, settings: Global, counter: Counter) -> None:
    rounded = x.dtype.type
    for n in claimed(counter):
        offset, divisor, floored = _statistics(x[n], settings)
        origin, factor = x[n, 0], rounded(settings.scale / divisor)
        mean, covariance = _moments(g[n], 0.0, x[n], origin + offset)
        slope = rounded(0.0 if floored else covariance / divisor / divisor)
        for i in range(x.shape[1]):
            centred = x[n, i] - origin - rounded(offset)
            out[n, i] = (g[n, i] - rounded(mean) - slope * centred) * factor


def _run(compiled: Any, settings: Global, *inputs: Array) -> Array:
    x = inputs[0]
    out = np.empty(x.shape, x.dtype)
    rows = [array.reshape(len(x), -1) for array in (out, *map(frozen, inputs))]
    run_units(compiled, len(x), x.size // 4, *rows, settings)
    return out


def forward(settings: Global, x: Array) -> Array:
    return _run(_forward, settings, x)


def backward(settings: Global, x: Array, g: Array) -> Array:
    return _run(_backward, settings, x, g)
