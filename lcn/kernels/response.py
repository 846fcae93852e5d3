"""Local response normalization, forward and backward.

A sample is one flat run, in which the neighbouring maps lie a plane's area apart.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.elementary import inverse_power
from lcn.kernels.jit import frozen, inline, kernel, part
from lcn.kernels.simd import REGISTER_BYTES, ROWS, full, width_of
from lcn.kernels.threads import Counter, claimed, share
from lcn.kernels.views import prefetch, view_of
from lcn.settings import Response

Array = NDArray[Any]

_CHUNK = 4096  # Values in a unit of work: a whole number of blocks.
_AHEAD = 512  # How many values early memory is asked for.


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
    for j in range(max(-start, 0), min(run.size - start, spare.size)):
        spare[j] = run[start + j]


@inline
def _write(run: Array, start: int, block: Any, spare: Array) -> None:
    if start <= run.size - spare.size:
        view_of(run, start)[0] = block
    else:
        view_of(spare, 0)[0] = block
        for j in range(run.size - start):
            run[start + j] = spare[j]


@inline
def _fetch_ahead(run: Array, start: int) -> None:
    for row in range(ROWS):
        prefetch(view_of(run, 0), start + _AHEAD + row * width_of(run))


@inline
def _sum_over_maps(
    run: Array, start: int, area: int, reach: int, squared: bool, spare: Array
) -> Any:
    _fetch_ahead(run, start + reach)
    sums, neighbour = full(run, 0), start - reach
    while neighbour <= start + reach:
        values = _read(run, neighbour, spare)
        sums += values * values if squared else values
        neighbour += area
    return sums


@kernel
def _forward(
    out: Array, x: Array, area: int, reach: int, settings: Response, spare: Array, counter: Counter
) -> None:
    chunks = -(-x.shape[1] // _CHUNK)
    for unit in claimed(counter):
        n, start = unit // chunks, unit % chunks * _CHUNK
        for i in range(start, min(start + _CHUNK, x.shape[1]), spare.size):
            _fetch_ahead(out[n], i)
            base = settings.k + settings.alpha * _sum_over_maps(x[n], i, area, reach, True, spare)
            _write(out[n], i, _read(x[n], i, spare) * inverse_power(base, settings.beta), spare)


@kernel
def _backward(
    out: Array,
    x: Array,
    g: Array,
    area: int,
    reach: int,
    settings: Response,
    spare: Array,
    to_sums: Array,
    counter: Counter,
) -> None:
    weight, size = 2 * settings.alpha * settings.beta, x.shape[1]
    # The second step follows the first as closely as it can, and so finds its values in cache.
    lag = (reach // spare.size + 2) * spare.size
    for n in claimed(counter):
        for i in range(0, size + lag, spare.size):
            if i < size:
                _fetch_ahead(out[n], i)
                _fetch_ahead(g[n], i)
                squares = _sum_over_maps(x[n], i, area, reach, True, spare)
                base = settings.k + settings.alpha * squares
                direct = _read(g[n], i, spare) * inverse_power(base, settings.beta)
                _write(out[n], i, direct, spare)
                _write(to_sums, i, direct * _read(x[n], i, spare) / base, spare)
            if i >= lag:
                j = i - lag
                pull = _sum_over_maps(to_sums, j, area, reach, False, spare) * weight
                _write(out[n], j, _read(out[n], j, spare) - pull * _read(x[n], j, spare), spare)


def _prepare(settings: Response, *inputs: Array) -> tuple[Array, list[Any]]:
    """The output, and the kernel's first arguments."""
    x = inputs[0]
    out, area = np.empty(x.shape, x.dtype), x.shape[2] * x.shape[3]
    reach = min(settings.size // 2, x.shape[1] - 1) * area
    return out, [
        *(a.reshape(len(x), -1) for a in (out, *map(frozen, inputs))),
        area,
        reach,
        settings,
    ]


def _spare_block(x: Array) -> Array:
    return np.empty(ROWS * REGISTER_BYTES // x.itemsize, x.dtype)


def forward(settings: Response, x: Array) -> Array:
    out, arguments = _prepare(settings, x)
    chunks = len(x) * -(-x[0].size // _CHUNK)
    share(lambda counter: _forward(*arguments, _spare_block(x), counter), chunks, x.size)
    return out


def backward(settings: Response, x: Array, g: Array) -> Array:
    out, arguments = _prepare(settings, x, g)

    def work(counter: Counter) -> None:
        _backward(*arguments, _spare_block(x), np.empty(x[0].size, x.dtype), counter)

    share(work, len(x), x.size)
    return out
