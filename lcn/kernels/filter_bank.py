"""Convolution over a connection table, and its gradients.

The work goes input map by input map: its patches are unfolded once, and multiplied by only the
filters that read it. These products are too small for BLAS, so they are done in registers, four
connections at a time.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcn.kernels.convolution import output_shape
from lcn.kernels.jit import frozen, inline, kernel, part
from lcn.kernels.patches import Patches, copy_rectangle, fold, unfold
from lcn.kernels.simd import REGISTER_BYTES, ROWS, full, row_totals, width_of
from lcn.kernels.threads import Counter, claimed, share
from lcn.kernels.tiles import round_up
from lcn.kernels.views import CACHE_LINE, first_aligned, get, put, view_of
from lcn.settings import Convolution, Table

Array = NDArray[Any]

_STRIP_PIXELS = 1024
_PARTIAL_SUMS = 8  # Of the filters' gradient. A fixed number keeps it the same on any threads.


class _Wiring(NamedTuple):
    """Connections sorted by input map, and padded to fours with ones that lead to a spare map."""

    starts: Array
    filters: Array
    targets: Array


class _Work(NamedTuple):
    wiring: _Wiring
    shape: Patches
    strip_rows: int
    patches: Array  # Scratch: (taps, pixels of a strip).
    maps: Array  # Scratch: (output maps and the spare one, pixels of a strip).


@functools.lru_cache(maxsize=16)
def _wiring(table: Table) -> _Wiring:
    sources = np.array(table.sources)
    starts, filters, targets = [0], [], []
    for source in range(table.in_maps):
        reading = np.flatnonzero(sources == source)
        spare = -len(reading) % 4
        filters += [*reading, *[0] * spare]
        targets += [*reading // sources.shape[1], *[len(sources)] * spare]
        starts.append(len(filters))
    return _Wiring(*(np.array(values, np.intp) for values in (starts, filters, targets)))


@inline
def _four(values: Array, first: int) -> tuple[Any, Any, Any, Any]:
    return values[first], values[first + 1], values[first + 2], values[first + 3]


@part
def _clear(maps: Array) -> None:
    for i in range(maps.shape[0]):
        for j in range(maps.shape[1]):
            maps[i, j] = 0


@part
def _load_strip(w: _Work, g: Array, top: int, rows: int) -> None:
    """One sample's gradient, with zeros in the padding and the spare map."""
    _clear(w.maps)
    source, area = view_of(g, top * g.shape[2]), g.shape[1] * g.shape[2]
    copy_rectangle(
        view_of(w.maps, 0), 0, w.maps.shape[1], source, 0, area, len(g), rows * g.shape[2]
    )


@part
def _filter(w: _Work, filters: Array, source: int, pixels: int) -> None:
    """Add one input map's share to the output maps."""
    patches, maps, pitch = view_of(w.patches, 0), view_of(w.maps, 0), w.maps.shape[1]
    width = width_of(maps)
    for j in range(0, pixels, ROWS * width):
        for first in range(w.wiring.starts[source], w.wiring.starts[source + 1], 4):
            f0, f1, f2, f3 = _four(w.wiring.filters, first)
            s0 = s1 = s2 = s3 = full(maps, 0)
            for tap in range(filters.shape[1]):
                values = get(patches, tap * pitch + j, width)
                s0 += filters[np.uintp(f0), tap] * values
                s1 += filters[np.uintp(f1), tap] * values
                s2 += filters[np.uintp(f2), tap] * values
                s3 += filters[np.uintp(f3), tap] * values
            for k, block in enumerate((s0, s1, s2, s3)):
                at = w.wiring.targets[first + k] * pitch + j
                put(maps, at, width, get(maps, at, width) + block)


@part
def _filter_transposed(w: _Work, filters: Array, source: int, pixels: int) -> None:
    """The gradient of one input map's patches."""
    patches, maps, pitch = view_of(w.patches, 0), view_of(w.maps, 0), w.maps.shape[1]
    width, last = width_of(maps), filters.shape[1] - 1
    for j in range(0, pixels, ROWS * width):
        for tap in range(0, last + 1, 4):
            s0 = s1 = s2 = s3 = full(maps, 0)
            for connection in range(w.wiring.starts[source], w.wiring.starts[source + 1]):
                values = get(maps, w.wiring.targets[np.uintp(connection)] * pitch + j, width)
                weights = filters[np.uintp(w.wiring.filters[np.uintp(connection)])]
                s0 += weights[np.uintp(tap)] * values
                s1 += weights[np.uintp(min(tap + 1, last))] * values
                s2 += weights[np.uintp(min(tap + 2, last))] * values
                s3 += weights[np.uintp(min(tap + 3, last))] * values
            for k, block in enumerate((s0, s1, s2, s3)):
                put(patches, (tap + k) * pitch + j, width, block)


@part
def _correlate(sums: Array, w: _Work, source: int, pixels: int) -> None:
    """Add to the gradients of the filters that read one input map. A block's rows are taps."""
    patches, maps, pitch = view_of(w.patches, 0), view_of(w.maps, 0), w.maps.shape[1]
    for first in range(w.wiring.starts[source], w.wiring.starts[source + 1], 4):
        t0, t1, t2, t3 = _four(w.wiring.targets, first)
        for tap in range(0, sums.shape[1], ROWS):
            s0 = s1 = s2 = s3 = full(maps, 0)
            for j in range(0, pixels, width_of(maps)):
                values = get(patches, tap * pitch + j, pitch)
                s0 += get(maps, t0 * pitch + j, 0) * values
                s1 += get(maps, t1 * pitch + j, 0) * values
                s2 += get(maps, t2 * pitch + j, 0) * values
                s3 += get(maps, t3 * pitch + j, 0) * values
            for k, totals in enumerate(
                (row_totals(s0), row_totals(s1), row_totals(s2), row_totals(s3))
            ):
                for row in range(ROWS):
                    sums[np.uintp(first + k), np.uintp(tap + row)] += totals[row]


@kernel
def _forward(out: Array, x: Array, filters: Array, w: _Work, counter: Counter) -> None:
    maps, height, width = out.shape[1:]
    strips = -(-height // w.strip_rows)
    for unit in claimed(counter):
        n, top = unit // strips, unit % strips * w.strip_rows
        rows = min(w.strip_rows, height - top)
        _clear(w.maps)
        for source in range(x.shape[1]):
            unfold(w.patches, x[n, source], w.shape, top, rows)
            _filter(w, filters, source, rows * width)
        target, strip = view_of(out[n], top * width), view_of(w.maps, 0)
        copy_rectangle(target, 0, height * width, strip, 0, w.maps.shape[1], maps, rows * width)


@kernel
def _input_gradient(out: Array, g: Array, filters: Array, w: _Work, counter: Counter) -> None:
    for n in claimed(counter):
        for top in range(0, g.shape[2], w.strip_rows):
            rows = min(w.strip_rows, g.shape[2] - top)
            _load_strip(w, g[n], top, rows)
            for source in range(out.shape[1]):
                _filter_transposed(w, filters, source, rows * g.shape[3])
                fold(out[n, source], w.patches, w.shape, top, rows)


@kernel
def _filter_gradient(sums: Array, x: Array, g: Array, w: _Work, counter: Counter) -> None:
    for unit in claimed(counter):
        for n in range(unit, len(x), len(sums)):
            for top in range(0, g.shape[2], w.strip_rows):
                rows = min(w.strip_rows, g.shape[2] - top)
                _load_strip(w, g[n], top, rows)
                _clear(w.patches)  # Padding counts in these sums.
                for source in range(x.shape[1]):
                    unfold(w.patches, x[n, source], w.shape, top, rows)
                    _correlate(sums[unit], w, source, rows * g.shape[3])


def _run(
    compiled: Any,
    settings: Convolution,
    x: Array,
    filters: Array,
    units: int | None,
    *arrays: Array,
) -> None:
    """Without ``units``, each strip of each sample is one."""
    samples, maps, height, width = output_shape(settings, x, filters)
    lanes = REGISTER_BYTES // x.itemsize
    heights = range(min(height, max(1, _STRIP_PIXELS // width)), 0, -1)
    rows = min(heights, key=lambda n: -(-height // n) * (round_up(n * width, ROWS * lanes) + lanes))
    pitch = round_up(rows * width, ROWS * lanes) + lanes  # Odd, so that rows share no cache sets.
    taps = round_up(filters.shape[2] * filters.shape[3], 4)
    shape = Patches((filters.shape[2], filters.shape[3]), (1, 1), width)

    def work(counter: Counter) -> None:
        size = (taps + maps + 1) * pitch
        memory = np.empty(size + CACHE_LINE, x.dtype)
        scratch = memory[first_aligned(memory) :][:size].reshape(-1, pitch)
        scratch[:taps] = 0
        wiring = _wiring(settings.table)
        compiled(*arrays, _Work(wiring, shape, rows, scratch[:taps], scratch[taps:]), counter)

    units = samples * -(-height // rows) if units is None else units
    share(work, units, samples * height * width * filters.size // 50)


def _as_rows(filters: Array) -> Array:
    return frozen(filters).reshape(-1, filters.shape[2] * filters.shape[3])


def _checked(g: Array, settings: Convolution, x: Array, filters: Array) -> Array:
    if g.shape != (shape := output_shape(settings, x, filters)):
        raise ValueError(f"The gradient has shape {g.shape}, but the output has {shape}.")
    return frozen(g)


def forward(settings: Convolution, x: Array, filters: Array) -> Array:
    out = np.empty(output_shape(settings, x, filters), x.dtype)
    _run(_forward, settings, x, filters, None, out, frozen(x), _as_rows(filters))
    return out


def input_gradient(settings: Convolution, x: Array, filters: Array, g: Array) -> Array:
    out, g = np.zeros(x.shape, x.dtype), _checked(g, settings, x, filters)
    _run(_input_gradient, settings, x, filters, len(x), out, g, _as_rows(filters))
    return out


def filter_gradient(settings: Convolution, x: Array, filters: Array, g: Array) -> Array:
    wiring, taps = _wiring(settings.table), filters.shape[2] * filters.shape[3]
    sums = np.zeros((min(len(x), _PARTIAL_SUMS), len(wiring.filters), round_up(taps, 4)), x.dtype)
    g = _checked(g, settings, x, filters)
    _run(_filter_gradient, settings, x, filters, len(sums), sums, frozen(x), g)
    out, real = np.empty(filters.shape, x.dtype), wiring.targets < len(filters)
    out.reshape(-1, taps)[wiring.filters[real]] = sums.sum(axis=0)[real, :taps]
    return out
