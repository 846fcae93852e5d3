"""Carries out a recipe's passes along an axis on one tile, and prefetches meanwhile."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lcn.kernels.runtime.program import CACHE_LINE, Array, Place, offsets, round_up
from lcn.kernels.simd.moves import add_transpose
from lcn.kernels.simd.vectors import lanes_for
from lcn.kernels.window import bands
from lcn.kernels.window.lines import BLOCK, MAX_TAPS, Ahead, Band, Lines, weighted_sums
from lcn.kernels.window.tile import Places, Tile

Wanted = tuple[Place, Array]  # Memory to prefetch: where it starts, and offsets in bytes.
Laid = tuple[Places, int, Lines, Ahead]  # Fields of that size, as a line step takes them.

_STRIP_BYTES = 8 << 10  # The least that is transposed at a time.
_VALUES_PER_STRIP = 1 << 18
_LARGEST_FIXED_RADIUS = 4
_AHEAD_BYTES = 320 << 10  # More would push the fields out of the cache.


class Passes:
    def __init__(self, tile: Tile, count: int) -> None:
        self._tile, self.program, self._lanes = tile, tile.program, lanes_for(tile.program.dtype)
        self.problem, self.cut, self.layout = tile.problem, tile.cut, tile.layout
        # The passes share out the arrays, in the order in which later steps need those.
        self._prefetches: list[Wanted] = [(tile.arrays["x"].place.as_bytes(), np.zeros(0))] * count
        names = [name for name in ("g", "out", "x") if name in tile.arrays]
        for name, turns in zip(names, np.array_split(range(count), len(names)), strict=True):
            if len(turns) and self.program.items > 1:
                start, lines = self._wanted(name)
                for turn, share in zip(turns, np.array_split(lines, len(turns)), strict=True):
                    self._prefetches[turn] = start, share

    def filter(self, outputs: Places, inputs: Places, axis: int, of: str, transposed: bool) -> None:
        """A wide window takes several steps, each with some of its taps."""
        matrix = self._matrix(axis, transposed, of == "rises")
        taps, parts = matrix.rows.shape[1], []
        count = -(-taps // MAX_TAPS)
        for some in (range(taps * i // count, taps * (i + 1) // count) for i in range(count)):
            reach = matrix.first + some[0], matrix.first + some[-1]
            weights = self.program.constants(matrix.by_input(some))
            band = Band(weights, *reach, matrix.span.start, matrix.span.stop)
            parts.append((weighted_sums(of, len(some)), band))
        for (out, a, excess), size, lines, ahead in self._lines(outputs, inputs, axis):
            so_far = excess
            for number, (step, band) in enumerate(parts, 1):
                target = out if number == count else self._tile.buffer("partial sums", size)
                self.program.add(step, target, so_far, a, excess, lines, band, ahead)
                so_far = target

    def walk(
        self,
        outputs: Places,
        inputs: Places,
        axis: int,
        step: Callable[[int], Any],
        transposed: bool,
    ) -> None:
        rows, first, _ = self._matrix(axis, transposed, False)
        fixed_radius = -first if -first <= _LARGEST_FIXED_RADIUS else 0
        ends = int(self.problem.border == "zero" and not transposed)
        band = Band(self.program.constants(rows), first, -first, 1 - ends, len(rows) + ends)
        buffer = self._tile.buffer("line", 3 * (len(rows) - 2 * first + 1) * BLOCK * self._lanes)
        for fields, _, lines, ahead in self._lines(outputs, inputs, axis):
            self.program.add(step(fixed_radius), *fields, lines, band, ahead, buffer)

    def _matrix(self, axis: int, transposed: bool, of_rises: bool) -> bands.Matrix:
        taps, border = self.problem.taps[axis], self.problem.border
        return bands.matrix(taps, border, self.cut.shape[axis], transposed, of_rises)

    def _lines(self, outputs: Places, inputs: Places, axis: int) -> Iterator[Laid]:
        """The fields as lines, or where the axis lies in the lanes, one strip after another."""
        t, lanes, shape, block = self.layout, self._lanes, self.cut.shape, BLOCK * self._lanes
        fields = [a and a.values for a in outputs + inputs]
        wanted = self._prefetches.pop(0)

        if axis < 2:
            pitches = shape[1] * t.pitch, t.pitch
            starts = offsets((shape[1 - axis], -(-t.columns // block)), (pitches[1 - axis], block))
            yield (
                fields,
                t.size,
                *self._described(starts, shape[axis], pitches[axis], lanes, wanted),
            )
        elif t.in_lanes:
            # A block is of neighbouring registers where a pixel has enough, else of several rows.
            tall = 1 if t.planes % block == 0 else BLOCK
            wide, pitch = block // tall, lanes if tall == 1 else t.pitch
            starts = offsets((-(-t.rows // tall), t.planes // wide), (tall * t.pitch, wide))
            yield fields, t.size, *self._described(starts, shape[axis], t.along, pitch, wanted)
        else:
            yield from self._strips(fields, len(outputs), wanted)

    def _strips(self, fields: Places, outputs: int, wanted: Wanted) -> Iterator[Laid]:
        t, width, block = self.layout, self.cut.shape[2], BLOCK * self._lanes
        rows = offsets((t.rows, t.planes), (t.pitch, t.beside))
        # Narrow strips stay in cache, but each takes planning that a small job would notice.
        most = 1 + self.problem.groups * math.prod(self.problem.plane) // _VALUES_PER_STRIP
        fitting = _STRIP_BYTES // (width * self.program.dtype.itemsize) + 1
        height = round_up(min(len(rows), max(fitting, -(-len(rows) // most))), block)
        columns, size = np.arange(width) * height, width * height
        # Each output replaces an input, so that the strips stay few.
        numbers = zip(fields, [*range(outputs), *range(len(fields) - outputs)], strict=True)
        strips = [field and self._tile.buffer(("strip", n), size) for field, n in numbers]
        pairs, (start, lines) = list(zip(fields, strips, strict=True)), wanted
        for top in range(0, len(rows), height):
            some = rows[top : top + height]
            first, last = (len(lines) * row // len(rows) for row in (top, top + len(some)))
            for field, strip in filter(all, pairs[outputs:]):
                add_transpose(self.program, strip, columns, field, some)
            starts, share = np.arange(0, len(some), block), (start, lines[first:last])
            yield strips, size, *self._described(starts, width, height, self._lanes, share)
            for field, strip in filter(all, pairs[:outputs]):
                add_transpose(self.program, field, some, strip, columns)

    def _described(
        self, starts: Array, length: int, step: int, pitch: int, wanted: Wanted
    ) -> tuple[Lines, Ahead]:
        (start, lines), pixels = wanted, len(starts) * length
        each = np.zeros(pixels, np.int64)
        if len(lines):
            each = lines[np.arange(pixels) * min(len(lines), pixels) // pixels]
        table = self.program.table
        return Lines(len(starts), table(starts), length, step, pitch), Ahead(start, table(each))

    def _wanted(self, name: str) -> Wanted:
        """The pairs of cache lines of this tile of an array; for x, of the next tile."""
        tile, (_, rows, columns) = self._tile, self.problem.plane
        first = np.roll(tile.first, -(name == "x"))
        origin = self.cut.origins[first % len(self.cut.origins)]
        start = tile.at(
            tile.arrays[name], first, np.ravel_multi_index(origin.T, self.problem.plane)
        )
        size, pair = start.kind.stored.bitwidth // 8, 2 * CACHE_LINE
        if tile.whole:
            planes = min(self.layout.planes, self.problem.groups) * self.problem.maps
            total = min(planes * math.prod(self.cut.shape) * size, _AHEAD_BYTES)
            return start.as_bytes(), np.arange(0, total, pair)
        size *= start.kind.step
        counts = *self.cut.shape[:2], self.cut.shape[2] * size // pair + 1
        return start.as_bytes(), offsets(counts, (rows * columns * size, columns * size, pair))
