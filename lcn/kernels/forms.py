"""The types and memory orders that kernels read in place, and the way there from any other."""

import functools
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels.runtime.program import Array, Place, Program, dense, empty
from lcn.kernels.simd.moves import add_transpose

_SMALL = 80_000  # Fewer values are not worth compiling for.
_PIXELS = 256  # In an item of a transposition.
_INTEGERS = np.dtype("uint8"), np.dtype("uint16")


class Form(NamedTuple):
    """How a batch of (samples, maps, ...) lies in memory."""

    stored: np.dtype[Any]
    step: int = 1  # The number of maps if they are last; else 1.

    def argument(self, program: Program, size: int) -> Place:
        return program.argument(size, self.stored, self.step)

    def map_pitch(self, area: int) -> int:
        return area if self.step == 1 else 1


@functools.lru_cache(maxsize=64)
def _separate_maps(dtype: np.dtype[Any], samples: int, maps: int, area: int) -> Program:
    sample, first = np.mgrid[0:samples, 0:area:_PIXELS].reshape(2, -1)
    program = Program(dtype, len(first), samples * maps * area)
    out, x = (program.argument(samples * maps * area) + sample * maps * area for _ in range(2))
    pixels, counts = np.arange(_PIXELS) * maps, np.minimum(area - first, _PIXELS)
    add_transpose(program, out + first, np.arange(maps) * area, x + first * maps, pixels, counts)
    return program


def _maps_last(x: Array) -> Array | None:
    moved = x.transpose(0, *range(2, x.ndim), 1)
    return moved if moved.flags.c_contiguous and moved.flags.aligned else None


def plain(x: Array, dtype: np.dtype[Any]) -> Array:
    """In C order and of that type."""
    if x.flags.c_contiguous or x.size < _SMALL or x.dtype != dtype or _maps_last(x) is None:
        return dense(np.asarray(x, dtype, order="C"))
    out = empty(x.shape, dtype)
    _separate_maps(dtype, *x.shape[:2], x[0, 0].size).run(out, x)
    return out


def readable(x: Array, dtype: np.dtype[Any]) -> tuple[Array, Form]:
    """Large images of unsigned integers, or with up to four channels last, are left as they are."""
    if x.size >= _SMALL and (x.dtype == dtype or x.dtype in _INTEGERS):
        if x.flags.c_contiguous:
            return dense(x), Form(x.dtype)
        if x.shape[1] <= 4 and _maps_last(x) is not None:
            return x, Form(x.dtype, x.shape[1])
    return plain(x, dtype), Form(dtype)
