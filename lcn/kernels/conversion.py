"""Brings images to the type and memory order that the kernels read."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.jit import frozen, kernel
from lcn.kernels.threads import Counter, claimed, run_units

Array = NDArray[Any]

_IMAGE_TYPES = tuple(map(np.dtype, ("uint8", "uint16", "float32", "float64")))
_SMALL = 80_000  # Fewer values are not worth compiling for.
_CHUNK = 8192  # Values in a unit of work.


@functools.cache
def _kernel(few_maps: int) -> Any:
    """The loop vectorizes if the number of maps is a constant. ``few_maps`` is 0 for any other."""

    @kernel
    def separate_maps(out: Array, x: Array, pixels: int, counter: Counter) -> None:
        maps, chunks = few_maps or out.shape[1], -(-out.shape[2] // pixels)
        for unit in claimed(counter):
            n, start = unit // chunks, unit % chunks * pixels
            for c in range(maps):
                target, values = out[n, c, start : start + pixels], x[n, start * maps + c :]
                for i in range(target.size):
                    target[i] = values[np.uintp(i * maps)]

    return separate_maps


def is_image(x: Array, dtype: np.dtype[Any]) -> bool:
    """Whether ``x`` has a form that the local kernel converts as it reads, and a size that pays."""
    if x.size < _SMALL or x.dtype not in (dtype, np.uint8):
        return False
    return x.flags.c_contiguous or (x.shape[1] <= 4 and x.transpose(0, 2, 3, 1).flags.c_contiguous)


def converted(x: Array, dtype: np.dtype[Any]) -> Array:
    """(samples, maps, rows, columns) in C order. NumPy converts whatever is rare or small."""
    if x.flags.c_contiguous:
        if x.dtype == dtype:
            return x
        pixels = x.reshape(1, x.size, 1, 1)
    else:
        pixels = x.transpose(0, 2, 3, 1)
    if x.size < _SMALL or x.dtype not in _IMAGE_TYPES or not pixels.flags.c_contiguous:
        return np.asarray(x, dtype, order="C")

    samples, maps = len(pixels), pixels.shape[3]
    out, step = np.empty(x.shape, dtype), max(_CHUNK // maps, 64)
    planes, values = out.reshape(samples, maps, -1), frozen(pixels).reshape(samples, -1)
    units = samples * -(-planes.shape[2] // step)
    run_units(_kernel(maps if maps <= 4 else 0), units, x.size // 4, planes, values, step)
    return out
