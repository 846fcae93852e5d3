"""The matrix product, on lcn's threads. BLAS's own would keep spinning, and fight them."""

import functools
from typing import Any

import numpy as np

from lcn.kernels.convolution.product import MAX_REGISTERS, PRODUCTS_PER_COST, add_product
from lcn.kernels.runtime.program import Array, Program, dense, empty, round_up
from lcn.kernels.simd.moves import Box, add_transpose, copy
from lcn.kernels.simd.vectors import lanes_for

_ROWS, _DEPTH = 192, 512  # What an item holds at a time.


@functools.lru_cache(maxsize=64)
def _program(
    dtype: np.dtype[Any], rows: int, depth: int, columns: int, a_turned: bool, b_turned: bool
) -> Program:
    """An item is some rows of one panel of columns. A turned matrix is stored transposed."""
    lanes = lanes_for(dtype)
    width = round_up(-(-columns // -(-columns // (MAX_REGISTERS * lanes))), lanes)
    bands = max(-(-rows // _ROWS), min(rows // 24, 2 * width // columns))
    height = round_up(-(-rows // bands), 6)
    left, top = np.mgrid[0:columns:width, 0:rows:height].reshape(2, -1)
    heights, widths = np.minimum(rows - top, height), np.minimum(columns - left, width)

    cost = rows * depth * round_up(columns, lanes) // PRODUCTS_PER_COST + depth * columns
    program = Program(dtype, len(top), cost, flush=True)
    out, a, b = map(program.argument, (rows * columns, rows * depth, depth * columns))
    down, along = (1, rows) if a_turned else (depth, 1)
    sums, panel = program.scratch(height * width), program.scratch(min(depth, _DEPTH) * width)
    for first in range(0, depth, _DEPTH):
        k, i = np.arange(min(depth - first, _DEPTH)), np.arange(height)
        if b_turned:
            source = b + left * depth + first
            add_transpose(program, panel, k * width, source, np.arange(width) * depth, widths)
        else:
            box = Box(1, len(k), widths, 0, columns, 0, width)
            program.add(copy, panel, b + left + first * columns, box, False)
        factor = a + top * down + first * along, i * down, k * along
        add_product(
            program, sums, i * width, width, factor, panel, width, rows=heights, accumulate=first
        )
    box = Box(1, heights, widths, 0, columns, 0, width)
    program.add(copy, out + (top * columns + left), sums, box, True)
    return program


def matmul(a: Array, b: Array) -> Array:
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"Matrices of shapes {a.shape} and {b.shape} cannot be multiplied.")
    if not (a.size and b.size):
        return np.zeros((len(a), b.shape[1]), a.dtype)
    out, turned = empty((len(a), b.shape[1]), a.dtype), (a.flags.fnc, b.flags.fnc)
    factors = (dense(m.T if is_turned else m) for m, is_turned in zip((a, b), turned, strict=True))
    _program(a.dtype, *a.shape, b.shape[1], *turned).run(out, *factors)
    return out
