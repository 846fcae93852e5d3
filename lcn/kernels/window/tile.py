"""Carries out a recipe's steps on one tile. Only this file and `tiling` know where values lie."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels import pooling
from lcn.kernels.runtime.program import CACHE_LINE, Array, Place, Program, offsets, round_up
from lcn.kernels.simd.moves import Box, add_transpose, clear, copy, transpose
from lcn.kernels.simd.pointwise import Rows
from lcn.kernels.simd.vectors import lanes_for
from lcn.kernels.window import bands, plane_means
from lcn.kernels.window.lines import BLOCK, MAX_TAPS, Ahead, Band, Lines, weighted_sums
from lcn.kernels.window.over_maps import AT_ONCE, Batch
from lcn.kernels.window.tiling import Layout, Pieces, Shape
from lcn.settings import Pooling
from lcn.windows import Border

Places = list[Any]  # Of `Rows`, with None for what a step does without, and floats for constants.

_STRIP_BYTES = 8 << 10  # The least that is transposed at a time.
_VALUES_PER_STRIP = 1 << 18
_LARGEST_FIXED_RADIUS = 4
_SHORT_RUN = 1024  # Values. In shorter planes, what is needed soon lies in other maps.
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
        self._prefetches: list[tuple[Place, Array]] = []

    def buffer(self, name: Any, size: int) -> Place:
        """The same memory for the same name and size. Sums may read a little past its end."""
        if (name, size) not in self._buffers:
            self._buffers[name, size] = self.program.scratch(size + 4 * self._lanes)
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
        """A step of `over_maps`. It takes short rows as one run a plane, in buffers of its own."""
        t, area, fields = (
            self.layout,
            math.prod(self.cut.shape),
            [a and a.values for a in outputs + inputs],
        )
        sources = [self.arrays.get(name or "") for name in arrays]
        rest = self.problem.maps, self.program.constants(numbers or 0)
        if not (t.in_lanes or (self.whole and self.cut.shape[2] < 4 * self._lanes)):
            for number, in_array, in_field, box in self._slots(core="out" in arrays):
                batches = [
                    s and self._batch(s, number, in_array, box.array_plane * s.place.kind.step)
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
        batches = [s and self._batch(s, self._first, 0, int(s.starts[:2].max())) for s in sources]
        self.program.add(step, *runs, *batches, Box(self._count, 1, area, 0, 0, pitch, 0), *rest)
        for field, run in list(zip(fields, runs, strict=True))[: len(outputs)]:
            if field:
                self._move(field, Source(run, starts, 0), writes=False)

    def _batch(self, source: Source, number: Array, in_array: Any, plane_pitch: int) -> Batch:
        short = math.prod(self.problem.plane) < _SHORT_RUN and source.place.kind.step == 1
        ahead = AT_ONCE * source.map_pitch if short else _SHORT_RUN // 4
        return Batch(self._at(source, number, in_array), plane_pitch, source.map_pitch, ahead)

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
                target = out if number == count else self.buffer("partial sums", size)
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
        buffer = self.buffer("line", 3 * (len(rows) - 2 * first + 1) * BLOCK * self._lanes)
        for fields, _, lines, ahead in self._lines(outputs, inputs, axis):
            self.program.add(step(fixed_radius), *fields, lines, band, ahead, buffer)

    def _matrix(self, axis: int, transposed: bool, of_rises: bool) -> bands.Matrix:
        taps, border = self.problem.taps[axis], self.problem.border
        return bands.matrix(taps, border, self.cut.shape[axis], transposed, of_rises)

    def _lines(
        self, outputs: Places, inputs: Places, axis: int
    ) -> Iterator[tuple[Places, int, Lines, Ahead]]:
        """The fields as lines along an axis, their size, and what to prefetch.

        Where the axis lies in the lanes, this is one transposed strip after another.
        """
        t, lanes, shape, block = self.layout, self._lanes, self.cut.shape, BLOCK * self._lanes
        fields = [a and a.values for a in outputs + inputs]
        start, wanted = self._prefetches.pop(0)

        def described(starts: Array, step: int, pitch: int, wanted: Array) -> tuple[Lines, Ahead]:
            pixels = len(starts) * shape[axis]
            each = np.zeros(pixels, np.int64)
            if len(wanted):
                each = wanted[np.arange(pixels) * min(len(wanted), pixels) // pixels]
            lines = Lines(len(starts), self.program.table(starts), shape[axis], step, pitch)
            return lines, Ahead(start, self.program.table(each))

        if axis < 2:
            pitches = shape[1] * t.pitch, t.pitch
            starts = offsets((shape[1 - axis], -(-t.columns // block)), (pitches[1 - axis], block))
            yield fields, t.size, *described(starts, pitches[axis], lanes, wanted)
        elif t.in_lanes:
            # A block is of neighbouring registers where a pixel has enough, else of several rows.
            tall = 1 if t.planes % block == 0 else BLOCK
            wide, pitch = block // tall, lanes if tall == 1 else t.pitch
            starts = offsets((-(-t.rows // tall), t.planes // wide), (tall * t.pitch, wide))
            yield fields, t.size, *described(starts, t.along, pitch, wanted)
        else:
            rows = offsets((t.rows, t.planes), (t.pitch, t.beside))
            # Narrow strips stay in cache, but each takes planning that a small job would notice.
            most = 1 + self.problem.groups * math.prod(self.problem.plane) // _VALUES_PER_STRIP
            fitting = _STRIP_BYTES // (shape[2] * self.program.dtype.itemsize) + 1
            height = round_up(min(len(rows), max(fitting, -(-len(rows) // most))), block)
            columns, size, count = np.arange(shape[2]) * height, shape[2] * height, len(outputs)
            # Each output replaces an input, so that the strips stay few.
            numbers = [*range(count), *range(len(inputs))]
            strips = [
                a and self.buffer(("strip", n), size) for a, n in zip(fields, numbers, strict=True)
            ]
            pairs = list(zip(fields, strips, strict=True))
            for top in range(0, len(rows), height):
                some, share = rows[top:][:height], wanted[len(wanted) * top // len(rows) :]
                share = share[: len(wanted) * len(some) // len(rows)]
                for field, strip in filter(all, pairs[count:]):
                    add_transpose(self.program, strip, columns, field, some)
                yield strips, size, *described(np.arange(0, len(some), block), height, lanes, share)
                for field, strip in filter(all, pairs[:count]):
                    add_transpose(self.program, field, some, strip, columns)

    def plan_prefetches(self, names: list[str], passes: int) -> None:
        """Share out among the passes this tile of some arrays, and the next tile of x."""
        (depth, height, width), (_, rows, columns) = self.cut.shape, self.problem.plane
        if self.program.items == 1:
            self._prefetches = [(self.arrays["x"].place.as_bytes(), np.zeros(0))] * passes
            return
        for name, turns in zip(names, np.array_split(range(passes), len(names)), strict=True):
            source, first = self.arrays[name], np.roll(self._first, -(name == "x"))
            origin = self.cut.origins[first % len(self.cut.origins)]
            start = self._at(source, first, np.ravel_multi_index(origin.T, self.problem.plane))
            size = start.kind.stored.bitwidth // 8
            if self.whole:
                planes = min(self.layout.planes, self.problem.groups) * self.problem.maps
                wanted = np.arange(
                    0, min(planes * depth * height * width * size, _AHEAD_BYTES), 2 * CACHE_LINE
                )
            else:
                size *= start.kind.step
                counts = depth, height, width * size // (2 * CACHE_LINE) + 1
                wanted = offsets(counts, (rows * columns * size, columns * size, 2 * CACHE_LINE))
            for share in np.array_split(wanted, len(turns)) if len(turns) else []:
                self._prefetches.append((start.as_bytes(), share))
