"""Dask arrays: the NumPy path, lazily, on chunks that overlap by as far as a window reaches."""

import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.array.overlap import ensure_minimum_chunksize, overlap_internal, trim_internal
from dask.delayed import delayed
from numpy.typing import NDArray

from lcn.backends import numpy
from lcn.backends.base import Backend, float_type
from lcn.backends.dask_passes import anew
from lcn.formulas import Tensor
from lcn.settings import Global, Local, Response, Settings

_MAPS = 1


def _is_split(x: Tensor, axes: tuple[int, ...]) -> bool:
    return any(x.numblocks[axis] > 1 for axis in axes)


def _with_whole_axes(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Join the chunks along ``axes``, and split the others so that chunks stay a sane size."""
    if not _is_split(x, axes):
        return x
    others = "auto" if math.isfinite(x.size) else None  # Unknown sizes cannot be split.
    return x.rechunk({axis: -1 if axis in axes else others for axis in range(x.ndim)})


def _chunked_like(a: Tensor, x: Tensor) -> Tensor:
    """Along each axis whose size is known, and that does not broadcast."""
    return a.rechunk({i: x.chunks[i] for i in range(x.ndim) if a.shape[i] == x.shape[i]})


def _without_empty_chunks(x: Tensor) -> Tensor:
    """Dask can neither broadcast nor overlap them."""
    return x.rechunk(
        {i: tuple(filter(None, sizes)) or (0,) for i, sizes in enumerate(x.chunks) if 0 in sizes}
    )


def _reach(settings: Local | Response) -> dict[int, int]:
    """How far, along each axis, an output depends on the input."""
    if isinstance(settings, Response):
        return {_MAPS: settings.size // 2}
    in_a_row = 2 if settings.centre and settings.spread == "power" else 1  # M(v²) holds M(x).
    return {axis: in_a_row * (len(w) // 2) for axis, w in enumerate(settings.window.taps(), 2)}


class _CopiesSlices(np.ndarray[Any, Any]):
    """Dask's overlap slices the edges off a chunk. As views they would keep all of it alive."""

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index].copy()


def _extended(a: Tensor, depths: dict[int, int]) -> Tensor:
    """Nothing is added at the array's own edges, so that the kernel applies its border there."""
    split = {axis: depth for axis, depth in depths.items() if a.numblocks[axis] > 1}
    if not split:
        return a
    return overlap_internal(a.map_blocks(_copying_slices, meta=a), split)


def _copying_slices(chunk: Any) -> NDArray[Any]:
    return _plain(chunk).view(_CopiesSlices)


def _plain(chunk: Any) -> NDArray[Any]:
    if np.ma.is_masked(chunk):
        raise TypeError(
            "A chunk is a masked array, but its Dask array does not say so. Give the function "
            "that made it, such as from_delayed or map_blocks, a masked array as meta."
        )
    return np.asarray(chunk)


def _normalize_chunk(
    chunk: Any, mask: Any, floors: NDArray[Any] | None, settings: Settings, fused: bool
) -> NDArray[Any]:
    chunk, mask = _plain(chunk), None if mask is None else _plain(mask)
    if floors is None:
        return numpy.BACKEND.normalize(chunk, settings, fused, mask)

    # Once c is known, it is no more than a threshold for each map.
    assert isinstance(settings, Local)
    result = np.empty(chunk.shape, float_type(chunk.dtype))
    for (sample, index, *_), c in np.ndenumerate(floors):
        part = np.s_[sample, None] if settings.across_maps else np.s_[sample, None, index, None]
        valid = None if mask is None else np.broadcast_to(mask, chunk.shape)[part]
        if np.isfinite(c):
            floored = settings._replace(mean_floor=False, threshold=max(c, settings.threshold))
            result[part] = numpy.BACKEND.normalize(chunk[part], floored, fused, valid)
        else:
            result[part] = np.nan if valid is None else np.where(valid, np.nan, 0)
    return result


def _on_chunks(
    x: Tensor, mask: Tensor | None, floors: Tensor | None, settings: Settings, fused: bool
) -> Tensor:
    """Run the NumPy path on each chunk and as much of its neighbours as it depends on."""
    reach = {} if isinstance(settings, Global) else _reach(settings)
    depths = {axis: depth for axis, depth in reach.items() if depth and x.numblocks[axis] > 1}
    for axis, depth in list(depths.items()):
        if math.isnan(x.shape[axis]):
            raise ValueError(
                "The window spans chunks of unknown size. Call x.compute_chunk_sizes() first."
            )
        # Dask overlaps a chunk with its nearest neighbours only.
        x = x.rechunk({axis: ensure_minimum_chunksize(min(depth, x.shape[axis]), x.chunks[axis])})
        if x.numblocks[axis] == 1:
            del depths[axis]

    result = da.map_blocks(
        _normalize_chunk,
        _extended(x, depths),
        None if mask is None else _extended(_chunked_like(mask, x), depths),
        None if floors is None else _chunked_like(floors, x),
        settings=settings,
        fused=fused,
        meta=np.empty((0,) * x.ndim, float_type(x.dtype)),
    )
    return trim_internal(result, depths, "none") if depths else result


def _has_masked_chunks(x: Tensor) -> bool:
    return isinstance(da.utils.meta_from_array(x), np.ma.MaskedArray)


def _unmasked(x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    if not _has_masked_chunks(x):
        return x, mask
    valid = ~da.ma.getmaskarray(x)
    return da.ma.getdata(x), valid if mask is None else valid & mask


def _floors(x: Tensor, mask: Tensor | None, settings: Local, fused: bool) -> Tensor:
    """``c`` for each map, or for each sample if its maps share one."""
    s = _on_chunks(x, mask, None, settings._replace(mean_floor=False, output="deviation"), fused)
    axes = tuple(range(_MAPS if settings.across_maps else 2, x.ndim))
    over = dict(axis=axes, keepdims=True, dtype=np.float64)
    if mask is None:
        return s.mean(**over)
    valid = da.ones_like(s, bool) & mask
    return da.where(mask, s, 0).sum(**over) / da.maximum(valid.sum(**over), 1)


def _local(x: Tensor, mask: Tensor | None, settings: Local, fused: bool) -> Tensor:
    x = _with_whole_axes(x, (_MAPS,) * settings.across_maps)
    floors = None
    if (
        settings.mean_floor
        and settings.output == "normalized"
        and _is_split(x, (*range(2, x.ndim),))
    ):
        floors = _floors(*_unmasked(anew(x), anew(mask)), settings, fused)
        x, mask = anew(x, after=floors), anew(mask, after=floors)
    result = _chunked_like(_on_chunks(*_unmasked(x, mask), floors, settings, fused), x)
    if not _has_masked_chunks(x):
        return result
    return da.ma.masked_array(result, ~_unmasked(x, mask)[1])


def _global(x: Tensor, settings: Global) -> Tensor:
    """For samples that span several chunks."""
    sample = dict(axis=tuple(range(1, x.ndim)), keepdims=True)

    def shifted(a: Tensor) -> Tensor:  # Exactly zero for a flat sample.
        if a.dtype.kind in "iu" and a.itemsize == 8:  # Float64 would round them.
            return shifted((a >> 32).astype(float)) * 2.0**32 + shifted(a.astype(np.uint32))
        return a.astype(np.float64) - a[:, :1, :1, :1]

    first = shifted(anew(x))
    mean, s = first.mean(**sample), da.sqrt(first.var(**sample) + settings.bias)
    gain = da.where(da.isfinite(s), settings.scale / da.maximum(s, settings.threshold), np.nan)
    return ((shifted(anew(x, after=gain)) - mean) * gain).astype(float_type(x.dtype))


class DaskBackend(Backend):
    def as_tensor(self, x: Any) -> Tensor:
        return da.asanyarray(x)

    def normalize(
        self, x: Tensor, settings: Settings, fused: bool, mask: Tensor | None = None
    ) -> Tensor:
        dtype = float_type(x.dtype)
        if not isinstance(settings, Local) and _has_masked_chunks(x):
            raise TypeError(
                "The input's chunks are masked arrays, and only the windowed methods can skip "
                "masked pixels. Choose values for them with dask.array.ma.filled(x, ...)."
            )
        if x.size == 0:
            return x.astype(dtype)
        full = _without_empty_chunks(x)
        if isinstance(settings, Local):
            y = _local(full, None if mask is None else _without_empty_chunks(mask), settings, fused)
        elif isinstance(settings, Global) and _is_split(full, tuple(range(1, x.ndim))):
            y = _global(full, settings)
        else:
            y = _on_chunks(full, None, None, settings, fused)
        return _chunked_like(y, x)

    def map_samples(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        x = _with_whole_axes(x, tuple(range(1, x.ndim)))
        return x.map_blocks(function, meta=np.empty((0,) * x.ndim, x.dtype))

    def sum_over_samples(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        chunks = _with_whole_axes(x, tuple(range(1, x.ndim))).to_delayed().ravel()
        parts = [delayed(function)(chunk) for chunk in chunks]
        while len(parts) > 1:  # Pairwise, so that few partial sums exist at a time.
            parts = [delayed(sum)(parts[i : i + 2]) for i in range(0, len(parts), 2)]
        return parts[0].compute()


BACKEND = DaskBackend()
