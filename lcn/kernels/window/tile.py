"""Carries out a recipe's steps on one tile. Only this file and `tiling` know where values lie."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels import pooling
from lcn.kernels.runtime.program import CACHE_LINE, Array, Place, Program, offsets, round_up
from lcn.kernels.simd.moves import Box, add_transpose, clear, copy, transpose
from lcn.kernels.simd.pointwise import Rows
from lcn.kernels.simd.vectors import lanes_for
from lcn.kernels.window import bands, plane_means
from lcn.kernels.window.lines import BLOCK, Ahead, Band, Lines
from lcn.kernels.window.maps import Batch
from lcn.kernels.window.tiling import Layout, Pieces, Shape
from lcn.settings import Pooling
from lcn.windows import Border

Places = list[Any]  # Of `Rows`, with None for what a step does without, and floats for constants.

_STRIP_BYTES = 16 << 10  # The least that is transposed at a time.
_AHEAD_BYTES = 320 << 10  # More would push the fields out of the cache.


class Source(NamedTuple):
    """One of a call's arrays."""

    place: Place
    starts: Array  # Of each plane that has statistics of its own.
    map_pitch: int


class Problem(NamedTuple):
    plane: Shape  # With three axes.
    groups: int  # Planes with statistics of their own.
    maps: int  # That share each.
    taps: tuple[tuple[float, ...], ...]
    border: Border


class Tile:
    def __init__(self, program: Program, problem: Problem, cut: Pieces, layout: Layout) -> None:
        self.program, self.problem, self.cut, self.layout = program, problem, cut, layout
        self.arrays: dict[str, Source] = {}
        self._lanes, self.whole = lanes_for(program.dtype), len(cut.origins) == 1
        self._first = np.arange(program.items) * layout.planes
        self._count = np.minimum(problem.groups * len(cut.origins) - self._first, layout.planes)
        self._buffers: dict[Any, Place] = {}
        self._streams: list[tuple[Any, ...]] = []

    def buffer(self, name: Any, size: int) -> Place:
        """The same memory for the same name and size. A block may be read past its end."""
        if (name, size) not in self._buffers:
            self._buffers[name, size] = self.program.scratch(size + BLOCK * self._lanes)
        return self._buffers[name, size]

    def _slots(self, core: bool) -> list[tuple[Array, Array, Array, Box]]:
        """For each plane of a tile: its number, its start in an array and in a field, its box."""
        cut, t, (_, height, width), found = self.cut, self.layout, self.problem.plane, []
        pitches = height * width, width, cut.shape[1] * t.pitch, t.pitch
        for slot in range(t.planes):
            number = self._first + np.minimum(slot, self._count - 1)
            piece = number % len(cut.origins)
            start = cut.core_starts[piece] * core
            depth, rows, columns = cut.core_shapes[piece].T if core else cut.shape
            box = Box(depth * (slot < self._count), rows, columns, *pitches)
            in_array = (cut.origins[piece] + start) @ (*pitches[:2], 1)
            found.append((number, in_array, start @ (*pitches[2:], 1) + slot * t.beside, box))
        return found

    def _at(self, source: Source, number: Array, in_array: Any) -> Place:
        group = number // len(self.cut.origins)
        return source.place + (source.starts[group] + in_array * source.place.kind.step)

    def _move(self, field: Place, source: Source, writes: bool, plane: Shape | None = None) -> None:
        """Between a field and an array. With planes in the lanes, ``plane`` may be smaller."""
        t, program = self.layout, self.program
        if not t.in_lanes:
            for number, in_array, in_field, box in self._slots(core=writes):
                step, places = (
                    source.place.kind.step,
                    (field + in_field, self._at(source, number, in_array)),
                )
                box = box._replace(
                    array_plane=box.array_plane * step, array_row=box.array_row * step
                )
                program.add(copy, *(places[::-1] if writes else places), box, writes)
            return
        pixels = offsets(plane or (t.rows, self.cut.shape[2]), (t.pitch, t.along))
        starts = source.starts[
            np.minimum(self._first[:, None] + np.arange(t.planes), self.problem.groups - 1)
        ]
        patterns, pattern = np.unique(starts - starts[:, :1], axis=0, return_inverse=True)
        array = source.place + starts[:, 0], program.table(patterns) + pattern.ravel() * t.planes
        if writes:
            program.add(
                transpose, *array, field, program.table(pixels), len(pixels), self._count, None
            )
        else:
            program.add(
                transpose, field, program.table(pixels), *array, self._count, len(pixels), None
            )

    def read(self, outputs: Places, inputs: Places, name: str, plane: Shape | None = None) -> None:
        self._move(outputs[0].values, self.arrays[name], False, plane)

    def write(self, outputs: Places, inputs: Places, plane: Shape | None = None) -> None:
        self._move(inputs[0].values, self.arrays["out"], True, plane)

    def pointwise(self, outputs: Places, inputs: Places, step: Callable[..., None]) -> None:
        operands = tuple(a if isinstance(a, Rows) else self.program.constants(a) for a in inputs)
        rows = self.layout.rows if any(a and a.pitch for a in outputs) else 1
        self.program.add(step, tuple(outputs), operands, rows, self.layout.columns)

    def plane_mean(self, outputs: Places, inputs: Places, index: int = 0) -> None:
        """A piece only puts its share in row ``index`` of the sums, for a later `recall`."""
        t, add, field, width = self.layout, self.program.add, inputs[0].values, self.cut.shape[2]
        weight = self.program.constants(1 / math.prod(self.problem.plane))
        if not self.whole:
            sums = self.arrays["sums"].place + index * self.problem.groups * len(self.cut.origins)
            for slot, (number, _, in_field, box) in enumerate(self._slots(core=True)):
                line, columns = self.buffer("sums", t.pitch), box.columns * (slot < self._count)
                add(plane_means.column_sums, line, field + in_field, box)
                add(plane_means.row_mean, sums + number, line, columns, weight)
            return
        row, (depth, height, _) = outputs[0].values, self.cut.shape
        add(
            plane_means.column_sums,
            row,
            field,
            Box(depth, height, t.columns, 0, 0, height * t.pitch, t.pitch),
        )
        if t.in_lanes:
            return add(plane_means.lane_means, row, width, t.along, weight)
        for slot in range(t.planes):
            add(
                plane_means.row_mean,
                mean := self.buffer("mean", 1),
                row + slot * t.beside,
                width,
                weight,
            )
            add(plane_means.fill_row, row + slot * t.beside, mean, width)

    def recall(self, outputs: Places, inputs: Places, index: int) -> None:
        means = self.arrays["means"].place + index * self.problem.groups
        for slot, (number, *_) in enumerate(self._slots(core=False)):
            row, mean = (
                outputs[0].values + slot * self.layout.beside,
                means + number // len(self.cut.origins),
            )
            self.program.add(plane_means.fill_row, row, mean, self.cut.shape[2])

    def over_maps(
        self,
        outputs: Places,
        inputs: Places,
        step: Callable[..., None],
        arrays: tuple[str | None, ...],
        numbers: tuple[float, ...] = (),
    ) -> None:
        """A step of `maps`. It takes short rows as one run a plane, in buffers of its own."""
        t, area, fields = (
            self.layout,
            math.prod(self.cut.shape),
            [a and a.values for a in outputs + inputs],
        )
        sources = [self.arrays.get(name or "") for name in arrays]
        rest = self.problem.maps, self.program.constants(numbers or 0)
        if not (t.in_lanes or (self.whole and self.cut.shape[2] < BLOCK * self._lanes)):
            for number, in_array, in_field, box in self._slots(core="out" in arrays):
                batches = [
                    s
                    and Batch(
                        self._at(s, number, in_array),
                        box.array_plane * s.place.kind.step,
                        s.map_pitch,
                    )
                    for s in sources
                ]
                self.program.add(step, *(a and a + in_field for a in fields), *batches, box, *rest)
            return
        pitch = round_up(area, self._lanes)
        starts = np.arange(self.problem.groups) % t.planes * pitch
        runs = [a and self.buffer(("run", i), t.planes * pitch) for i, a in enumerate(fields)]
        for field, run in list(zip(fields, runs, strict=True))[len(outputs) :]:
            if field:
                self._move(field, Source(run, starts, 0), writes=True)
        batches = [
            s and Batch(self._at(s, self._first, 0), int(s.starts[:2].max()), s.map_pitch)
            for s in sources
        ]
        self.program.add(step, *runs, *batches, Box(self._count, 1, area, 0, 0, pitch, 0), *rest)
        for field, run in list(zip(fields, runs, strict=True))[: len(outputs)]:
            if field:
                self._move(field, Source(run, starts, 0), writes=False)

    def pool(self, outputs: Places, inputs: Places, settings: Pooling) -> None:
        """Pool a field, or with a second input, spread that gradient back over it."""
        t, (out, x, *g) = self.layout, (a.values for a in outputs + inputs)
        counts = *pooling.pooled_shape(settings, (1, *self.cut.shape))[2:], t.planes // self._lanes
        pools = pooling.pools_in(
            self.program, settings, counts, *[(t.pitch, t.along, self._lanes)] * 2
        )
        if g:
            self.program.add(clear, out, t.rows * t.pitch)
        guide = x if settings.mode == "max" else None
        self.program.add(pooling.steps(settings)[2 * len(g)], out, guide, *g or [x], pools)

    def along(
        self, outputs: Places, inputs: Places, axis: int, step: Callable[..., None], band: str
    ) -> None:
        t, lanes, shape = self.layout, self._lanes, self.cut.shape
        fields, block = [a and a.values for a in outputs + inputs], BLOCK * lanes
        matrix, stream = self._band(band, axis), self._streams.pop(0)

        def add(
            places: Places, starts: Array, along: int, pitch: int, part: int = 0, parts: int = 1
        ) -> None:
            lines = Lines(len(starts), self.program.table(starts), shape[axis], along, pitch)
            pairs = len(starts) * -(-shape[axis] // 2)
            self.program.add(step, *places, lines, matrix, _ahead(stream, part, parts, pairs))

        if axis < 2:
            pitches = shape[1] * t.pitch, t.pitch
            starts = offsets((shape[1 - axis], -(-t.columns // block)), (pitches[1 - axis], block))
            return add(fields, starts, pitches[axis], lanes)
        if t.in_lanes and t.planes % block == 0:
            return add(
                fields, offsets((t.rows, t.planes // block), (t.pitch, block)), t.along, lanes
            )
        if t.in_lanes:
            starts = offsets((-(-t.rows // BLOCK), t.planes // lanes), (BLOCK * t.pitch, lanes))
            return add(fields, starts, t.along, t.pitch)

        rows = offsets((t.rows, t.planes), (t.pitch, t.beside))
        height = round_up(
            min(len(rows), _STRIP_BYTES // (shape[2] * self.program.dtype.itemsize) + 1), block
        )
        columns, count = np.arange(shape[2]) * height, -(-len(rows) // height)
        # Each output replaces an input, so that the strips stay few.
        strips = [
            a and self.buffer(("strip", i), shape[2] * height)
            for some in (outputs, inputs)
            for i, a in enumerate(some)
        ]
        for part in range(count):
            some = rows[part * height :][:height]
            for field, strip in list(zip(fields, strips, strict=True))[len(outputs) :]:
                if field:
                    add_transpose(self.program, strip, columns, field, some)
            add(strips, np.arange(0, len(some), block), height, lanes, part, count)
            for field, strip in list(zip(fields, strips, strict=True))[: len(outputs)]:
                if field:
                    add_transpose(self.program, field, some, strip, columns)

    def _band(self, kind: str, axis: int) -> Band:
        length = self.cut.shape[axis]
        rows, before, after, span = bands.matrix(
            kind, self.problem.taps[axis], self.problem.border, length
        )
        capacity = 1 << (before + after + 1).bit_length()
        blocks = 3 * (length + 2 * before + 1) if kind == "reach" or "outward" in kind else capacity
        weights = self.program.constants(np.vstack([rows, 0 * rows[:1]]))
        buffer = self.buffer("line", blocks * BLOCK * self._lanes)
        return Band(weights, before, after, span.start, span.stop, buffer, capacity)

    def plan_prefetches(self, names: list[str], passes: int) -> None:
        """Share out among the passes this tile of some arrays, and the next tile of x."""
        (depth, height, width), streams = self.cut.shape, []
        for name in names:
            source, first = self.arrays[name], np.roll(self._first, -(name == "x"))
            origin = self.cut.origins[first % len(self.cut.origins)]
            start = self._at(source, first, np.ravel_multi_index(origin.T, self.problem.plane))
            size = start.kind.step * start.kind.stored.bitwidth // 8
            if self.whole:
                total = int(source.starts[:2].max() or depth * height * width * self.problem.maps)
                total *= min(self.layout.planes, self.problem.groups) * size // start.kind.step
                streams.append(
                    (start.as_bytes(), 1024, 1024, total // 1024 * (total <= _AHEAD_BYTES))
                )
            else:
                streams.append(
                    (
                        start.as_bytes(),
                        width * size + CACHE_LINE,
                        self.problem.plane[2] * size,
                        height,
                    )
                )
        owners = [number * len(streams) // passes for number in range(passes)]
        self._streams = [
            (*streams[owner], number - owners.index(owner), owners.count(owner))
            for number, owner in enumerate(owners)
        ]


def _ahead(stream: tuple[Any, ...], part: int, parts: int, pairs: int) -> Ahead:
    """One strip's share of one pass's share of some rows, spread over so many pairs of pixels."""
    start, run, pitch, rows, turn, turns = stream
    first, last = (rows * (turn * parts + part + i) // (turns * parts) for i in (0, 1))
    lines = round((last - first) * -(-run // CACHE_LINE) / pairs)
    return Ahead(start + first * pitch, run, pitch, min(lines, 16))
