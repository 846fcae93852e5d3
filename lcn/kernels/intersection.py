"""The histogram intersection kernel, ``Σ min(a, b)``, between all pairs of rows."""

import numpy as np

from lcn.kernels.runtime.jit import summation
from lcn.kernels.runtime.program import Array, Program, dense
from lcn.kernels.simd.views import View, number, set_number

_ROWS_AT_ONCE = 16  # Of the first array; they stay in cache while the second streams past.


@summation
def _overlap(a: View, b: View, length: int) -> float:
    total: float = min(number(a, 0), number(b, 0))
    for i in range(1, length):
        total += number(a, i) if number(a, i) < number(b, i) else number(b, i)
    return total


def _intersect(out: View, a: View, b: View, a_rows: int, b_rows: int, length: int) -> None:
    for j in range(b_rows):
        for i in range(a_rows):
            set_number(out, i * b_rows + j, _overlap(a + i * length, b + j * length, length))


def intersections(a: Array, b: Array) -> Array:
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"Rows of {a.shape[1]} and of {b.shape[1]} values cannot be compared.")
    out, top = np.zeros((len(a), len(b))), np.arange(0, len(a), _ROWS_AT_ONCE)
    if a.size and b.size:
        program = Program(a.dtype, len(top), a.size * len(b) // 4)
        results = program.argument(out.size, out.dtype) + top * len(b)
        rows = program.argument(a.size) + top * a.shape[1], program.argument(b.size)
        counts = np.minimum(len(a) - top, _ROWS_AT_ONCE), *b.shape
        program.add(_intersect, results, *rows, *counts)
        program.run(out, dense(a), dense(b.astype(a.dtype, copy=False)))
    return out
