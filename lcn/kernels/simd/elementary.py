"""Functions of vectors. LLVM's own powers and tanh call the C library lane by lane."""

import math

from lcn.kernels.runtime.jit import inline
from lcn.kernels.simd.vectors import (
    AVX512,
    REGISTER_BYTES,
    Vector,
    exponent,
    lanes_of,
    reciprocal,
    rint,
    rough_inverse_root,
    sqrt,
    two_to,
    where,
)


@inline
def maximum(a: Vector, b: Vector) -> Vector:
    """NaN if either is."""
    return where(b <= b, where(a < b, b, a), b)


@inline
def _is_double(like: Vector) -> bool:
    return bool(lanes_of(like) * 8 == REGISTER_BYTES)


@inline
def _exp2(power: Vector) -> tuple[Vector, Vector]:
    """``2**power`` as ``scale * (1 + small)``."""
    whole = rint(power)
    rest = (power - whole) * math.log(2)
    terms = 13 if _is_double(power) else 7
    coefficient = 1 / (6227020800 if _is_double(power) else 5040)  # Of the last term.
    series = rest * coefficient + coefficient * terms
    coefficient *= terms
    for n in range(terms - 1, 1, -1):
        coefficient *= n
        series = series * rest + coefficient
    return two_to(whole), series * rest


@inline
def to_minus_three_quarters(base: Vector) -> Vector:
    """For a positive base; NaN for infinity."""
    if not AVX512:
        root = sqrt(base)
        return reciprocal(root * sqrt(root))
    # Correcting a rough fourth root once is much shorter than correcting each of those steps.
    rough = rough_inverse_root(base * rough_inverse_root(base))
    square = rough * rough
    error = 1 - base * square * square
    # The binomial series of (1 - error) ** -0.75.
    series = 21 / 32 + error * (77 / 128 + error * (1155 / 2048))
    series = 0.75 + error * series if _is_double(base) else 0.75 + error * (21 / 32)
    power = square * rough
    return power + power * (error * series)


@inline
def inverse_power(base: Vector, beta: float) -> Vector:
    """``base ** -beta`` for a positive base; NaN for infinity."""
    octave = exponent(base * math.sqrt(0.5)) + 1
    mantissa = base * two_to(1 - octave) * 0.5
    # log(m) = 2 atanh(z), and |z| < 0.18.
    z = (mantissa - 1) / (mantissa + 1)
    series = base - base
    for n in range(21 if _is_double(base) else 9, 0, -2):
        series = series * (z * z) + 1 / n
    scale, small = _exp2(-beta * (octave + (2 / math.log(2)) * z * series))
    return scale * (1 + small)


@inline
def tanh(x: Vector) -> Vector:
    clipped = where(x < -20, -20, where(x > 20, 20, x))  # Beyond, it is ±1 in any precision.
    scale, small = _exp2(clipped * (2 / math.log(2)))
    expm1 = scale * small + (scale - 1)
    return expm1 / (expm1 + 2)
