"""The histogram intersection kernel, ``Σ min(a, b)``, between all pairs of rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.jit import frozen, kernel, summation
from lcn.kernels.threads import Counter, claimed, run_units

Array = NDArray[Any]

_ROWS_AT_ONCE = 16  # Of the first array; they stay in cache while the second streams past.


@summation
def _overlap(a: Array, b: Array) -> float:
    total = a.dtype.type(0)
    for i in range(a.size):
        total += a[i] if a[i] < b[i] else b[i]
    return float(total)


@kernel
def _intersections(out: Array, a: Array, b: Array, counter: Counter) -> None:
    for unit in claimed(counter):
        top = unit * _ROWS_AT_ONCE
        for j in range(len(b)):
            for i in range(top, min(top + _ROWS_AT_ONCE, len(a))):
                out[i, j] = _overlap(a[i], b[j])


def intersections(a: Array, b: Array) -> Array:
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"Rows of {a.shape[1]} and of {b.shape[1]} values cannot be compared.")
    out = np.empty((len(a), len(b)))
    run_units(
        _intersections, -(-len(a) // _ROWS_AT_ONCE), a.size * len(b), out, frozen(a), frozen(b)
    )
    return out
