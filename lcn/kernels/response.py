"""Local response normalization, forward and backward.

A sample is one flat run, in which the neighbouring maps lie a plane's area apart. Large planes are
cut into pieces, and the work goes through all maps of a piece while those are in cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.elementary import inverse_power
from lcn.kernels.jit import frozen, inline, kernel, part
from lcn.kernels.patches import copy_rectangle
from lcn.kernels.simd import REGISTER_BYTES, ROWS, full, width_of
from lcn.kernels.threads import Counter, claimed, share
from lcn.kernels.views import prefetch, view_of
from lcn.settings import Response

Array = NDArray[Any]

_PIECE = 4096  # The most pixels of a map in one piece: a whole number of blocks.
_AHEAD = 512  # How many values early memory is asked for.


class _Cut(NamedTuple):
    """How a sample is cut. A piece's values are counted map by map, ``span`` to each."""

    area: int
    span: int
    pieces: int
    length: int  # Of a piece.
    radius: int  # In maps.


@inline
def _locate(cut: _Cut, piece: int, i: int) -> tuple[int, int]:
    """Where a piece's i-th value lies in the sample, and where the values that follow it end."""
    if cut.pieces == 1:
        return i, cut.length
    map_start = i // _PIECE * cut.area
    return map_start + piece * _PIECE + i % _PIECE, map_start + cut.area


@inline
def _read(run: Array, start: int, spare: Array) -> Any:
    """The block of consecutive values from ``start`` on, with zeros beyond the ends of the run."""
    if 0 <= start <= run.size - spare.size:
        return view_of(run, start)[0]
    _read_across_end(run, start, spare)
    return view_of(spare, 0)[0]


@part
def _read_across_end(run: Array, start: int, spare: Array) -> None:
    view_of(spare, 0)[0] = full(spare, 0)
    first = max(-start, 0)
    count = min(run.size - start, spare.size) - first
    copy_rectangle(view_of(spare, 0), first, 0, view_of(run, 0), start + first, 0, 1, count)


@inline
def _write(run: Array, start: int, end: int, block: Any, spare: Array) -> None:
    if start <= end - spare.size:
        view_of(run, start)[0] = block
    else:
        view_of(spare, 0)[0] = block
        copy_rectangle(view_of(run, 0), start, 0, view_of(spare, 0), 0, 0, 1, end - start)


@inline
def _fetch(run: Array, start: int) -> None:
    for row in range(ROWS):
        prefetch(view_of(run, 0), start + row * width_of(run))


@inline
def _sum_over_maps(
    run: Array, start: int, pitch: int, radius: int, squared: bool, spare: Array
) -> Any:
    sums, neighbour = full(run, 0), start - radius * pitch
    end = start + radius * pitch + 1
    inside = neighbour >= 0 and end + spare.size <= run.size  # Then no read needs a check.
    if not inside:
        end = min(end, run.size)
        while neighbour <= -spare.size:
            neighbour += pitch
    while neighbour < end:
        values = view_of(run, neighbour)[0] if inside else _read(run, neighbour, spare)
        sums += values * values if squared else values
        neighbour += pitch
    return sums


@inline
def _base(x: Array, at: int, ahead: int, cut: _Cut, settings: Response, spare: Array) -> Any:
    furthest = ahead + cut.radius * cut.area
    _fetch(x, furthest if furthest < x.size else ahead)
    return settings.k + settings.alpha * _sum_over_maps(x, at, cut.area, cut.radius, True, spare)


@kernel
def _forward(
    out: Array, x: Array, cut: _Cut, settings: Response, spare: Array, counter: Counter
) -> None:
    chunks = -(-cut.length // _PIECE)
    for unit in claimed(counter):
        n, piece = divmod(unit // chunks, cut.pieces)
        start = unit % chunks * _PIECE
        for i in range(start, min(start + _PIECE, cut.length), spare.size):
            (at, end), ahead = _locate(cut, piece, i), _locate(cut, piece, i + _AHEAD)[0]
            if at >= end:
                break
            _fetch(out[n], ahead)
            factor = inverse_power(_base(x[n], at, ahead, cut, settings, spare), settings.beta)
            _write(out[n], at, end, _read(x[n], at, spare) * factor, spare)


@kernel
def _backward(
    out: Array,
    x: Array,
    g: Array,
    cut: _Cut,
    settings: Response,
    spare: Array,
    to_sums: Array,
    counter: Counter,
) -> None:
    weight = 2 * settings.alpha * settings.beta
    # The second step follows the first as closely as it can, and so finds its values in cache.
    lag = (cut.radius * cut.span // spare.size + 2) * spare.size
    for unit in claimed(counter):
        n, piece = divmod(unit, cut.pieces)
        for i in range(0, cut.length + lag, spare.size):
            (at, end), ahead = _locate(cut, piece, i), _locate(cut, piece, i + _AHEAD)[0]
            if i < cut.length and at < end:
                _fetch(out[n], ahead)
                _fetch(g[n], ahead)
                base = _base(x[n], at, ahead, cut, settings, spare)
                direct = _read(g[n], at, spare) * inverse_power(base, settings.beta)
                _write(out[n], at, end, direct, spare)
                _write(to_sums, i, cut.length, direct * _read(x[n], at, spare) / base, spare)
            at, end = _locate(cut, piece, i - lag)
            if i >= lag and at < end:
                pull = _sum_over_maps(to_sums, i - lag, cut.span, cut.radius, False, spare) * weight
                result = _read(out[n], at, spare) - pull * _read(x[n], at, spare)
                _write(out[n], at, end, result, spare)


def _prepare(settings: Response, *inputs: Array) -> tuple[Array, list[Array], _Cut]:
    """The output, all arrays with a row for each sample, and the cut."""
    x = inputs[0]
    out, maps, area = np.empty(x.shape, x.dtype), x.shape[1], x.shape[2] * x.shape[3]
    span = min(area, _PIECE)
    cut = _Cut(area, span, -(-area // span), maps * span, min(settings.size // 2, maps - 1))
    return out, [a.reshape(len(x), -1) for a in (out, *map(frozen, inputs))], cut


def _spare_block(x: Array) -> Array:
    return np.empty(ROWS * REGISTER_BYTES // x.itemsize, x.dtype)


def forward(settings: Response, x: Array) -> Array:
    out, runs, cut = _prepare(settings, x)
    chunks = len(x) * cut.pieces * -(-cut.length // _PIECE)
    share(lambda counter: _forward(*runs, cut, settings, _spare_block(x), counter), chunks, x.size)
    return out


def backward(settings: Response, x: Array, g: Array) -> Array:
    out, runs, cut = _prepare(settings, x, g)

    def work(counter: Counter) -> None:
        _backward(*runs, cut, settings, _spare_block(x), np.empty(cut.length, x.dtype), counter)

    share(work, len(x) * cut.pieces, x.size)
    return out
