"""``target[rows[i] + j] = Σ_k a[outer[i] + inner[k]] · b[k][j]``, for a few registers of j.

With pixels outside and taps inside this is a convolution, and with the tables swapped it is the
filters' gradient. Nothing is unfolded.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels.runtime.jit import inline
from lcn.kernels.runtime.program import PerItem, Place, Program
from lcn.kernels.simd.vectors import (
    AVX512,
    REGISTER_BYTES,
    Vector,
    full,
    lanes_for,
    lanes_of,
    shifted,
)
from lcn.kernels.simd.views import Table, View, load, number, prefetch, store_first

# Six rows of sums this wide, a row of b and a value of a fill the registers.
MAX_REGISTERS = 4 if AVX512 else 2
_CACHED_BYTES = 24 << 10 if AVX512 else 16 << 10  # Of b: so much stays in the first-level cache.
# How many multiply-adds take as long as one value takes through a simple step.
PRODUCTS_PER_COST = 32


class Target(NamedTuple):
    values: View
    rows: Table
    columns: int
    pitch: int  # Between registers. Where they are stacked, each has so many columns.
    # Whether the sums add to what is there. Otherwise they add to the one row of `initial`.
    accumulate: int
    initial: View


class Left(NamedTuple):
    values: View
    outer: Table
    inner: Table
    rows: int  # How much of each table is used.
    depth: int


class Ahead(NamedTuple):
    """Memory that the next step needs. Asking for it meanwhile hides the wait."""

    start: View
    offsets: Table
    lines: int


@functools.cache
def _step(registers: int, stacked: bool) -> Callable[..., None]:
    @inline
    def finish(target: Target, i: int, sums: Vector, accumulate: bool) -> None:
        row = target.values + target.rows[i]
        if stacked:
            for _ in range(registers):
                first, sums = shifted(sums, 1)
                store_first(row, 0, target.columns, first + row[0])
                row = row + target.pitch
            return
        before = load(row if accumulate else target.initial, 0, lanes_of(row), registers)
        store_first(row, 0, target.columns, sums + before)

    def multiply(target: Target, a: Left, b: View, b_pitch: int, ahead: Ahead) -> None:
        blocks = 1 + a.depth * registers * REGISTER_BYTES // _CACHED_BYTES
        last, asked = a.rows - 1, 0
        each_time = 1 + ahead.lines // (blocks * (a.rows // 6 + 1))
        for block in range(blocks):
            start, stop = a.depth * block // blocks, a.depth * (block + 1) // blocks
            accumulate = target.accumulate + block > 0
            for i in range(0, a.rows, 6):
                # The last row stands in for those beyond it.
                a0, a1 = a.values + a.outer[i], a.values + a.outer[min(i + 1, last)]
                a2, a3 = a.values + a.outer[min(i + 2, last)], a.values + a.outer[min(i + 3, last)]
                a4, a5 = a.values + a.outer[min(i + 4, last)], a.values + a.outer[min(i + 5, last)]
                s0 = s1 = s2 = s3 = s4 = s5 = full(b, 0, registers)
                enough = min(asked + each_time, ahead.lines)
                for k in range(start, stop):
                    if asked < enough:
                        prefetch(ahead.start, ahead.offsets[asked])
                        asked += 1
                    at, row = a.inner[k], load(b, k * b_pitch, lanes_of(b), registers)
                    s0 += number(a0, at) * row
                    s1 += number(a1, at) * row
                    s2 += number(a2, at) * row
                    s3 += number(a3, at) * row
                    s4 += number(a4, at) * row
                    s5 += number(a5, at) * row
                finish(target, i, s0, accumulate)
                if i + 1 <= last:
                    finish(target, i + 1, s1, accumulate)
                if i + 2 <= last:
                    finish(target, i + 2, s2, accumulate)
                if i + 3 <= last:
                    finish(target, i + 3, s3, accumulate)
                if i + 4 <= last:
                    finish(target, i + 4, s4, accumulate)
                if i + 5 <= last:
                    finish(target, i + 5, s5, accumulate)

    return multiply


def panels(columns: int, dtype: np.dtype[Any]) -> list[slice]:
    """Cut columns into the fewest runs that one product can take, about equally wide."""
    lanes = lanes_for(dtype)
    registers = -(-columns // lanes)
    count = -(-registers // MAX_REGISTERS)
    edges = [min(columns, lanes * -(-registers * i // count)) for i in range(count + 1)]
    return list(map(slice, edges, edges[1:]))


def add_product(
    program: Program,
    target: Place,
    target_rows: Any,
    columns: int,
    a: tuple[Place, Any, Any],
    b: Place,
    b_pitch: int,
    *,
    stack: tuple[int, int] | None = None,
    first: PerItem = 0,
    rows: PerItem = None,
    depth: PerItem = None,
    accumulate: PerItem = 0,
    initial: Place | None = None,
    ahead: tuple[Place, Any] | None = None,
) -> None:
    """``a`` is its values, and the arrays of outer and of inner offsets.

    ``first`` and ``rows`` choose some of the outer offsets and of the target's. With ``stack``, the
    sums are so many registers, which add to runs of the target that lie so far apart.

    The target and ``b`` must be readable up to the end of the last register of ``columns``.
    """
    (values, outer, inner), lanes = a, lanes_for(program.dtype)
    zeros = program.constants(np.zeros(MAX_REGISTERS * lanes))
    counts = len(outer) if rows is None else rows, len(inner) if depth is None else depth
    registers, pitch = stack or (-(-columns // lanes), lanes)
    wanted, lines = ahead or (b, [])
    program.add(
        _step(registers, bool(stack)),
        Target(
            target, program.table(target_rows) + first, columns, pitch, accumulate, initial or zeros
        ),
        Left(values, program.table(outer) + first, program.table(inner), *counts),
        b,
        b_pitch,
        Ahead(wanted, program.table(lines), len(lines)),
    )
