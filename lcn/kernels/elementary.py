"""Powers and tanh on blocks. LLVM's own call the C library lane by lane."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.jit import frozen, inline, kernel
from lcn.kernels.simd import (
    AVX512,
    REGISTER_BYTES,
    ROWS,
    exponent,
    full,
    reciprocal,
    rint,
    rough_inverse_root,
    sqrt,
    two_to,
    where,
    width_of,
)
from lcn.kernels.threads import Counter, claimed, run_units
from lcn.kernels.views import view_of


@inline
def _is_double(block: Any) -> bool:
    return bool(width_of(block) * 8 == REGISTER_BYTES)


@inline
def _exp2(power: Any) -> tuple[Any, Any]:
    """``2**power`` as ``scale * (1 + small)``."""
    whole = rint(power)
    rest = (power - whole) * math.log(2)
    series = full(power, 1)
    for n in range(13 if _is_double(power) else 7, 1, -1):
        series = 1 + series * (rest * (1 / n))
    return two_to(whole), series * rest


@inline
def _to_minus_three_quarters(base: Any) -> Any:
    if not AVX512:
        root = sqrt(base)
        return reciprocal(root * sqrt(root))
    # Correcting a rough fourth root once is much shorter than correcting each of those steps.
    rough = rough_inverse_root(base * rough_inverse_root(base))
    square = rough * rough
    error = 1 - base * square * square
    series = full(base, 1)  # The binomial series of (1 - error) ** -0.75.
    for n in range(4 if _is_double(base) else 2, 0, -1):
        series = 1 + series * (error * (1 - 0.25 / n))
    return where(base >= math.inf, 0, square * rough * series)


@inline
def inverse_power(base: Any, beta: float) -> Any:
    """``base ** -beta`` for positive ``base``."""
    if beta == 0.75:  # Nearly every network's choice.
        return _to_minus_three_quarters(base)

    octave = exponent(base * math.sqrt(2))
    mantissa = base * two_to(0 - octave)
    # log(m) = 2 atanh(z), and |z| < 0.18.
    z = (mantissa - 1) / (mantissa + 1)
    series = full(base, 0)
    for n in range(21 if _is_double(base) else 9, 0, -2):
        series = series * (z * z) + 1 / n
    scale, small = _exp2(-beta * (octave + (2 / math.log(2)) * z * series))
    return scale * (1 + small)


@kernel
def _tanh(out_array: NDArray[Any], x_array: NDArray[Any], counter: Counter) -> None:
    out, x = view_of(out_array, 0), view_of(x_array, 0)
    for i in claimed(counter):
        # Beyond 20 the result is 1 in any precision.
        clipped = where(x[i] < -20, -20, where(x[i] >= 20, 20, x[i]))
        scale, small = _exp2(clipped * (2 / math.log(2)))
        expm1 = scale * small + (scale - 1)
        out[i] = expm1 / (expm1 + 2)


def tanh(x: NDArray[Any]) -> NDArray[Any]:
    out = np.empty(x.shape, x.dtype)
    values, results = frozen(x).reshape(-1), out.reshape(-1)
    blocks, left = divmod(x.size, ROWS * REGISTER_BYTES // x.itemsize)
    run_units(_tanh, blocks, x.size // 4, results, values)
    np.tanh(values[x.size - left :], out=results[x.size - left :])
    return out
