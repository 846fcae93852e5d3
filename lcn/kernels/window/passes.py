"""Carries out a recipe's passes along an axis on one tile, and prefetches meanwhile."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lcn.kernels.runtime.program import CACHE_LINE, Place, offsets, place_of, round_up
from lcn.kernels.simd.vectors import REGISTER_BYTES, lanes_for
from lcn.kernels.window import bands, filters, walks
from lcn.kernels.window.lines import BLOCK, Band, Lines, Wanted
from lcn.kernels.window.tile import Part, Places, Tile

# Of one of the call's arrays: its name, the part, and whether that is of the next tile.
Access = tuple[str, Part, bool]

_LARGEST_FIXED_RADIUS = 4
_PREFETCHED_FROM = 1 << 20  # Bytes of input. Less is likely to be in the cache.
_AHEAD_BYTES = 320 << 10  # More would push the fields out of the cache.
_CHUNK_BYTES = 128 << 10  # Of a field: what the steps of a wide window go through together.


class Share(NamedTuple):
    """A fraction of the cache lines in a box of memory."""

    counts: tuple[int, ...] = (1,)
    pitches: tuple[int, ...] = (0,)  # In bytes.
    number: int = 0
    among: int = 1


@functools.lru_cache(maxsize=64)
def _spread(turns: int, *shares: Share) -> Place:
    """The offsets of `Wanted`."""
    table = np.zeros((turns, len(shares)), np.int64)
    for column, (counts, pitches, number, among) in enumerate(shares):
        if any(pitches):
            picks = np.arange(number * turns, (number + 1) * turns) * math.prod(counts)
            table[:, column] = offsets(counts, pitches)[picks // (among * turns)]
    return place_of(table)


@functools.lru_cache(maxsize=256)
def _grid(counts: tuple[int, int], pitches: tuple[int, int]) -> Place:
    return place_of(offsets(counts, pitches))


class Passes:
    def __init__(self, tile: Tile, count: int, accesses: list[Access]) -> None:
        """So many passes share out the prefetching for the accesses, in order."""
        self._tile, self._program, self._lanes = tile, tile.program, lanes_for(tile.program.dtype)
        x, slots = tile.arrays["x"].place, 2 * count  # A pass asks for two cache lines at a time.
        self._prefetches = [(x.as_bytes(), Share())] * slots
        accesses = accesses[:slots] if tile.program.items > 1 and x.high >= _PREFETCHED_FROM else []
        for number, (name, part, of_next) in enumerate(accesses):
            first, end = (slots * n // len(accesses) for n in (number, number + 1))
            start = tile.at(tile.arrays[name], part)
            box, start = self._cache_lines(start, part), start.as_bytes(of_next)
            for slot in range(first, end):
                self._prefetches[slot] = start, Share(*box, slot - first, end - first)

    def filter(
        self, part: Part, outputs: Places, inputs: Places, axis: int, of: str, transposed: bool
    ) -> None:
        """A wide window takes several steps, each with some of its taps."""
        found = self._bands(part, axis, "rises" if of == "rises" else "values", transposed)
        out, a, excess = (field and field.values for field in outputs + inputs)
        wide, along = len(found) > 1, self._is_along(axis)
        partial = self._tile.buffer("partial sums", self._tile.layout.size) if wide else None
        for lines, wanted in self._lines(part, axis, in_chunks=wide):
            so_far = excess
            for band in found:
                taps, target = band.last - band.first + 1, out if band is found[-1] else partial
                step = filters.along(of, taps, self._lanes) if along else filters.across(of, taps)
                self._program.add(step, target, so_far, a, excess, lines, band, wanted)
                so_far = target

    def walk(
        self,
        part: Part,
        outputs: Places,
        inputs: Places,
        axis: int,
        walk: walks.Walk,
        transposed: bool,
    ) -> None:
        along, (band,) = self._is_along(axis), self._bands(part, axis, "walk", transposed)
        step = walks.step(walk, along, band.last if band.last <= _LARGEST_FIXED_RADIUS else 0)
        size = walks.buffer_size(self._tile.cut.shape[axis], band.last, self._lanes, along)
        fields = [field and field.values for field in outputs + inputs]
        for lines, wanted in self._lines(part, axis):
            self._program.add(step, *fields, lines, band, wanted, self._tile.buffer("line", size))

    def _is_along(self, axis: int) -> bool:
        return axis == 2 and not self._tile.layout.in_lanes

    def _bands(self, part: Part, axis: int, to: str, transposed: bool) -> list[Band]:
        problem, length = self._tile.problem, self._tile.cut.shape[axis]
        lanes = self._lanes if self._is_along(axis) else 1
        use = bands.Use(
            problem.taps[axis], problem.border, to, transposed, lanes, self._program.dtype
        )
        if part.shape[axis] == length:
            return bands.bands(use, length)
        start, fewer = part.start[axis], length - part.shape[axis]
        return [
            band._replace(starts=band.starts + start, high=band.high - fewer)
            for band in bands.bands(use, length)
        ]

    def _blocks(self, part: Part, axis: int) -> Lines:
        t, block, rows = self._tile.layout, BLOCK * self._lanes, part.shape[0] * part.shape[1]
        if axis < 2:
            apart = part.shape[1] * t.pitch, t.pitch
            counts, pitches = (
                (part.shape[1 - axis], -(-t.columns // block)),
                (apart[1 - axis], block),
            )
            step, pitch = apart[axis], self._lanes
        else:  # A block is of neighbouring registers if a pixel has enough, else of several rows.
            tall = 1 if t.in_lanes and t.planes % block == 0 else BLOCK
            wide = block // tall if t.in_lanes else 1
            counts, pitches = (
                (-(-rows // tall), t.planes // wide),
                (tall * t.pitch, wide * t.beside),
            )
            step, pitch = t.along, self._lanes if tall == 1 else t.pitch
        return Lines(math.prod(counts), _grid(counts, pitches), part.shape[axis], step, pitch)

    def _lines(
        self, part: Part, axis: int, in_chunks: bool = False
    ) -> Iterator[tuple[Lines, Wanted]]:
        lines = self._blocks(part, axis)
        registers = -(-lines.length // self._lanes) if self._is_along(axis) else lines.length
        (first, one), (second, other) = self._prefetches.pop(0), self._prefetches.pop(0)
        turns = lines.blocks * registers
        # Passes with nothing to fetch share a table.
        table = _spread(turns if any(one.pitches) else round_up(turns, 4096), one, other)
        at_once = 1 + _CHUNK_BYTES // (registers * BLOCK * REGISTER_BYTES)
        if not in_chunks:
            yield lines, Wanted(first, second, table)
        for n in range(0, lines.blocks * in_chunks, at_once):
            some = lines._replace(blocks=min(at_once, lines.blocks - n), starts=lines.starts + n)
            yield some, Wanted(first, second, table + 2 * n * registers)

    def _cache_lines(self, start: Place, part: Part) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The box of a `Share`."""
        tile, (_, rows, columns), size = self._tile, self._tile.problem.plane, start.kind.itemsize
        if tile.whole:
            planes = min(tile.layout.planes, tile.problem.groups) * tile.problem.maps
            total = min(planes * math.prod(part.shape) * size, _AHEAD_BYTES)
            return (total // CACHE_LINE + 1,), (CACHE_LINE,)
        size *= start.kind.step
        depth, height, width = tile.cut.core_shapes[0].tolist() if part is tile.core else part.shape
        pitches = rows * columns * size, columns * size, CACHE_LINE
        return (depth, height, width * size // CACHE_LINE + 1), pitches
