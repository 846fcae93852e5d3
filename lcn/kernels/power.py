"""A vector power function. LLVM's own calls the C library lane by lane."""

import math
from typing import Any

from lcn.kernels.jit import inline
from lcn.kernels.simd import REGISTER_BYTES, exponent, full, rint, sqrt, two_to, width_of


@inline
def inverse_power(base: Any, beta: float) -> Any:
    """``base ** -beta`` for positive ``base``."""
    if beta == 0.75:  # Nearly every network's choice.
        root = sqrt(base)
        return 1 / (root * sqrt(root))

    double = width_of(base) * 8 == REGISTER_BYTES
    octave = exponent(base * math.sqrt(2))
    mantissa = base * two_to(0 - octave)
    # log(m) = 2 atanh(z), and |z| < 0.18.
    z = (mantissa - 1) / (mantissa + 1)
    series = full(base, 0)
    for n in range(21 if double else 9, 0, -2):
        series = series * (z * z) + 1 / n
    log2 = -beta * (octave + (2 / math.log(2)) * z * series)

    whole = rint(log2)
    rest = (log2 - whole) * math.log(2)
    series = full(base, 1)
    for n in range(13 if double else 7, 0, -1):
        series = 1 + series * (rest * (1 / n))
    return series * two_to(whole)
