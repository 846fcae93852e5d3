"""Carries out a recipe's steps on one tile, but for the `passes` along an axis."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels import pooling
from lcn.kernels.runtime.program import Array, Place, Program, offsets, round_up
from lcn.kernels.simd.moves import Box, clear, copy, transpose
from lcn.kernels.simd.pointwise import Rows
from lcn.kernels.simd.vectors import lanes_for
from lcn.kernels.window import plane_means
from lcn.kernels.window.over_maps import AT_ONCE, Batch
from lcn.kernels.window.tiling import Layout, Pieces, Shape
from lcn.settings import Pooling
from lcn.windows import Border

Places = list[Any]  # Of `Rows`, with None for what a step does without, and floats for constants.

_SHORT_RUN = 1024  # Values. In shorter planes, what is needed soon lies in other maps.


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
        self.first = np.arange(program.items) * layout.planes
        self._count = np.minimum(problem.groups * len(cut.origins) - self.first, layout.planes)
        self._buffers: dict[Any, Place] = {}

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
            number = self.first + np.minimum(slot, self._count - 1)
            piece = number % len(cut.origins)
            start = cut.core_starts[piece] * core
            depth, rows, columns = cut.core_shapes[piece].T if core else cut.shape
            box = Box(depth * (slot < self._count), rows, columns, *pitches)
            in_array = (cut.origins[piece] + start) @ (*pitches[:2], 1)
            found.append((number, in_array, start @ (*pitches[2:], 1) + slot * t.beside, box))
        return found

    def at(self, source: Source, number: Array, in_array: Any) -> Place:
        group = number // len(self.cut.origins)
        return source.place + (source.starts[group] + in_array * source.place.kind.step)

    def _move(self, field: Place, source: Source, writes: bool, plane: Shape | None = None) -> None:
        """Between a field and an array. With planes in the lanes, ``plane`` may be smaller."""
        t, program = self.layout, self.program
        if not t.in_lanes:
            step = source.place.kind.step
            for number, in_array, in_field, box in self._slots(core=writes):
                places = field + in_field, self.at(source, number, in_array)
                box = box._replace(
                    array_plane=box.array_plane * step, array_row=box.array_row * step
                )
                program.add(copy, *(places[::-1] if writes else places), box, writes)
            return
        pixels = offsets(plane or (t.rows, self.cut.shape[2]), (t.pitch, t.along))
        planes = np.minimum(self.first[:, None] + np.arange(t.planes), self.problem.groups - 1)
        starts = source.starts[planes]
        # Tiles whose planes lie alike, as most do, share a table.
        within = starts - starts[:, :1]
        new = np.append(True, (within[1:] != within[:-1]).any(axis=1))
        table = program.table(within[new]) + (new.cumsum() - 1) * t.planes
        sides = [
            (source.place + starts[:, 0], table, self._count),
            (field, program.table(pixels), len(pixels)),
        ]
        (*target, columns), (*values, rows) = sides if writes else sides[::-1]
        program.add(transpose, *target, *values, rows, columns, None)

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
        box = Box(depth, height, t.columns, 0, 0, height * t.pitch, t.pitch)
        add(plane_means.column_sums, row, field, box)
        if t.in_lanes:
            return add(plane_means.lane_means, row, width, t.along, weight)
        for sums in (row + slot * t.beside for slot in range(t.planes)):
            add(plane_means.row_mean, self.buffer("mean", 1), sums, width, weight)
            add(plane_means.fill_row, sums, self.buffer("mean", 1), width)

    def recall(self, outputs: Places, inputs: Places, index: int) -> None:
        means = self.arrays["means"].place + index * self.problem.groups
        for number, _, in_field, _ in self._slots(core=False):
            row, mean = outputs[0].values + in_field, means + number // len(self.cut.origins)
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
        t, area = self.layout, math.prod(self.cut.shape)
        fields = [a and a.values for a in outputs + inputs]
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
        batches = [s and self._batch(s, self.first, 0, int(s.starts[:2].max())) for s in sources]
        self.program.add(step, *runs, *batches, Box(self._count, 1, area, 0, 0, pitch, 0), *rest)
        for field, run in list(zip(fields, runs, strict=True))[: len(outputs)]:
            if field:
                self._move(field, Source(run, starts, 0), writes=False)

    def _batch(self, source: Source, number: Array, in_array: Any, plane_pitch: int) -> Batch:
        short = math.prod(self.problem.plane) < _SHORT_RUN and source.place.kind.step == 1
        ahead = AT_ONCE * source.map_pitch if short else _SHORT_RUN // 4
        return Batch(self.at(source, number, in_array), plane_pitch, source.map_pitch, ahead)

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
