"""Unfolds a plane into one row of pixels for each filter tap, and folds such rows back.

Rows come in the order of a flipped filter, so a product with a filter is a true convolution.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.jit import inline, part
from lcn.kernels.simd import width_of
from lcn.kernels.views import copy_few, get_row, put_row, view_of

Array = NDArray[Any]


class Patches(NamedTuple):
    filter_shape: tuple[int, int]
    stride: tuple[int, int]
    columns: int  # Of the output.


@inline
def copy_rectangle(
    target: Any,
    to: int,
    to_pitch: int,
    source: Any,
    start: int,
    pitch: int,
    rows: int,
    columns: int,
) -> None:
    width = width_of(source)
    if columns < width:
        for row in range(rows):
            copy_few(target, to + row * to_pitch, source, start + row * pitch, columns)
        return
    for row in range(rows):
        into, out_of = to + row * to_pitch, start + row * pitch
        column = 0
        while column < columns - width:
            put_row(target, into + column, get_row(source, out_of + column))
            column += width
        # The last register overlaps the one before it.
        put_row(target, into + columns - width, get_row(source, out_of + columns - width))


@part
def unfold(out: Array, plane: Array, p: Patches, top: int, rows: int) -> None:
    """Fill (taps, pixels) for ``rows`` rows of the output, from row ``top`` on."""
    width = plane.shape[1]
    for tap in range(p.filter_shape[0] * p.filter_shape[1]):
        row, column = _corner(p, top, tap)
        if p.stride[1] == 1:
            target, source = view_of(out, tap * out.shape[1]), view_of(plane, row * width + column)
            copy_rectangle(target, 0, p.columns, source, 0, p.stride[0] * width, rows, p.columns)
            continue
        for i in range(rows):
            for j in range(p.columns):
                out[tap, i * p.columns + j] = plane[row + i * p.stride[0], column + j * p.stride[1]]


@part
def fold(plane: Array, values: Array, p: Patches, top: int, rows: int) -> None:
    """Add each value back where `unfold` takes it from."""
    for tap in range(p.filter_shape[0] * p.filter_shape[1]):
        row, column = _corner(p, top, tap)
        for i in range(rows):
            target, source = plane[row + i * p.stride[0], column:], values[tap, i * p.columns :]
            for j in range(p.columns):
                target[np.uintp(j * p.stride[1])] += source[j]


@part
def _corner(p: Patches, top: int, tap: int) -> tuple[int, int]:
    rows, columns = p.filter_shape
    return top * p.stride[0] + rows - 1 - tap // columns, columns - 1 - tap % columns
