"""Dask arrays: the NumPy path, lazily, on chunks that hold all that a result depends on."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed

from lcn.backends import numpy
from lcn.backends.base import Backend, float_type
from lcn.formulas import Tensor
from lcn.settings import Response, Settings, mixes_maps


def _with_whole_axes(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Join the chunks along ``axes``, and split the others so that chunks stay a sane size."""
    if all(x.numblocks[axis] == 1 for axis in axes):
        return x
    return x.rechunk({axis: -1 if axis in axes else "auto" for axis in range(x.ndim)})


class DaskBackend(Backend):
    def as_tensor(self, x: Any) -> Tensor:
        return da.asarray(x)

    def normalize(self, x: Tensor, settings: Settings, fused: bool) -> Tensor:
        axes = (1,) if mixes_maps(settings) else ()
        x = _with_whole_axes(x, axes if isinstance(settings, Response) else (*axes, 2, 3))
        meta = np.empty((0, 0, 0, 0), float_type(x.dtype))
        return x.map_blocks(_normalize_chunk, settings=settings, fused=fused, meta=meta)

    def map_samples(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        x = _with_whole_axes(x, tuple(range(1, x.ndim)))
        return x.map_blocks(function, meta=np.empty((0,) * x.ndim, x.dtype))

    def sum_over_samples(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        chunks = _with_whole_axes(x, tuple(range(1, x.ndim))).to_delayed().ravel()
        parts = [delayed(function)(chunk) for chunk in chunks]
        while len(parts) > 1:  # Pairwise, so that few partial sums exist at a time.
            parts = [delayed(sum)(parts[i : i + 2]) for i in range(0, len(parts), 2)]
        return parts[0].compute()


def _normalize_chunk(chunk: Any, settings: Settings, fused: bool) -> Any:
    return numpy.BACKEND.normalize(numpy.BACKEND.as_tensor(chunk), settings, fused)


BACKEND = DaskBackend()
