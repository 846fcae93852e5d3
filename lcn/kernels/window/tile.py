"""Carries out a recipe's steps on one tile, but for the `passes` along an axis.

A tile holds some whole planes, or one piece of a plane. Each action takes the part of the tile to
work on, and fields that start where that part does.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels import pooling
from lcn.kernels.runtime.program import (
    Array,
    PerItem,
    Place,
    Program,
    Step,
    offsets,
    place_of,
    round_up,
)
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


class Part(NamedTuple):
    """Of a plane or a piece, along each of the three axes."""

    start: tuple[PerItem, ...]
    shape: tuple[PerItem, ...]
    in_field: PerItem  # Where it starts, from the tile's own start.
    in_array: PerItem  # Likewise, from the plane's.


@functools.lru_cache(maxsize=64)
def _constant(value: float, dtype: np.dtype[Any]) -> Place:
    return place_of(np.array([value], dtype))


class Tile:
    def __init__(
        self,
        program: Program,
        problem: Problem,
        cut: Pieces,
        layout: Layout,
        arrays: dict[str, Source],
    ) -> None:
        self.program, self.problem, self.cut, self.layout = program, problem, cut, layout
        self.arrays, self.whole = arrays, len(cut.origins) == 1
        self.outer_axis = 0 if cut.shape[0] > 1 else 1
        self._lanes = lanes_for(program.dtype)
        self._buffers: dict[Any, Place] = {}
        self._group, self._piece = np.divmod(np.arange(program.items), len(cut.origins))
        self._group *= layout.planes
        self._count = np.minimum(problem.groups - self._group, layout.planes)
        self._pitches = problem.plane[1] * problem.plane[2], problem.plane[2], 1
        self._origin = 0 if self.whole else (cut.origins @ self._pitches)[self._piece]
        self.core = self._part((0, 0, 0), cut.shape)
        if not self.whole:
            self.core = self._part(cut.core_starts[self._piece].T, cut.core_shapes[self._piece].T)

    def _part(self, start: Any, shape: Any) -> Part:
        (depth, row, column), (_, height, width) = start, self.problem.plane
        in_field = (depth * self.cut.shape[1] + row) * self.layout.pitch + column
        in_array = (depth * height + row) * width + column + self._origin
        return Part(tuple(start), tuple(shape), in_field, in_array)

    def around(self, radii: int) -> Part:
        """The core and a margin along the outer axis, and all of the others. The shape is fixed."""
        start, shape, axis = [0, 0, 0], list(self.cut.shape), self.outer_axis
        margin = radii * (len(self.problem.taps[axis]) // 2)
        if (length := int(self.cut.core_shapes[0, axis]) + 2 * margin) < shape[axis]:
            first = np.maximum(self.core.start[axis] - margin, 0)
            start[axis], shape[axis] = np.minimum(first, shape[axis] - length), length
        return self._part(start, shape)

    def buffer(self, name: Any, size: int) -> Place:
        """The same memory for the same name and size. Steps may read a little past its ends."""
        if (name, size) not in self._buffers:
            self._buffers[name, size] = self.program.scratch(size + 5 * self._lanes) + self._lanes
        return self._buffers[name, size]

    def within(self, field: Rows, part: Part) -> Rows:
        if self.whole:
            return field
        return Rows(field.values + (part.in_field if field.pitch else part.start[2]), field.pitch)

    def at(self, source: Source, part: Part, slot: int = 0) -> Place:
        """Where a part of one of the tile's planes starts in an array."""
        group = self._group + np.minimum(slot, self._count - 1) if slot else self._group
        return source.place + (source.starts[group] + part.in_array * source.place.kind.step)

    def _box(self, part: Part, slot: int, step: int = 1) -> Box:
        (depth, rows, columns), pitch = part.shape, self.layout.pitch
        in_array = self._pitches[0] * step, self._pitches[1] * step
        depth = depth * (slot < self._count) if slot else depth
        return Box(depth, rows, columns, *in_array, self.cut.shape[1] * pitch, pitch)

    def _move(
        self, part: Part, field: Place, source: Source, writes: bool, plane: Shape | None = None
    ) -> None:
        """Between a field and an array. With planes in the lanes, ``plane`` may be smaller."""
        t, program = self.layout, self.program
        if not t.in_lanes:
            for slot in range(t.planes):
                places = field + slot * t.beside, self.at(source, part, slot)
                box = self._box(part, slot, source.place.kind.step)
                program.add(copy, *(places[::-1] if writes else places), box, writes)
            return
        pixels = offsets(plane or (t.rows, self.cut.shape[2]), (t.pitch, t.along))
        planes = np.minimum(self._group[:, None] + np.arange(t.planes), self.problem.groups - 1)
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

    def read(
        self, part: Part, outputs: Places, inputs: Places, name: str, plane: Shape | None = None
    ) -> None:
        self._move(part, outputs[0].values, self.arrays[name], False, plane)

    def write(
        self, part: Part, outputs: Places, inputs: Places, name: str, plane: Shape | None = None
    ) -> None:
        self._move(part, inputs[0].values, self.arrays[name], True, plane)

    def pointwise(self, part: Part, outputs: Places, inputs: Places, step: Step) -> None:
        """An operand may also be a `Source`, of planes with two axes."""
        t, rows = self.layout, part.shape[0] * part.shape[1]

        def operands(places: Places, slot: int) -> tuple[Any, ...]:
            return tuple(operand(a, slot) for a in places)

        def operand(a: Any, slot: int) -> Any:
            if isinstance(a, Source):
                return Rows(self.at(a, part, slot), self._pitches[1])
            if isinstance(a, Rows):
                return Rows(a.values + slot * t.beside, a.pitch) if slot else a
            return None if a is None else _constant(a, self.program.dtype)

        if any(isinstance(a, Source) for a in outputs + inputs):
            extents = [(rows * (slot < self._count), part.shape[2]) for slot in range(t.planes)]
        else:
            extents = [(rows if any(a and a.pitch for a in outputs) else 1, t.columns)]
        for slot, extent in enumerate(extents):
            self.program.add(step, operands(outputs, slot), operands(inputs, slot), *extent)

    def plane_mean(self, part: Part, outputs: Places, inputs: Places, index: int = 0) -> None:
        """A piece only puts its share in row ``index`` of the sums, for a later `recall`."""
        t, add, field, width = self.layout, self.program.add, inputs[0].values, part.shape[2]
        weight, box = self.program.constants(1 / math.prod(self.problem.plane)), self._box(part, 0)
        if not self.whole:
            (sums, starts, _), row = self.arrays["sums"], self.buffer("sums", t.pitch)
            share = sums + (starts[self._group] + index * len(self.cut.origins) + self._piece)
            add(plane_means.column_sums, row, field, box)
            return add(plane_means.row_mean, share, row, width, weight)
        row = outputs[0].values
        add(plane_means.column_sums, row, field, box._replace(columns=t.columns))
        if t.in_lanes:
            return add(plane_means.lane_means, row, width, t.along, weight)
        for sums in (row + slot * t.beside for slot in range(t.planes)):
            add(plane_means.row_mean, self.buffer("mean", 1), sums, width, weight)
            add(plane_means.fill_row, sums, self.buffer("mean", 1), width)

    def recall(self, part: Part, outputs: Places, inputs: Places, index: int) -> None:
        mean = self.arrays["means"].place + (index * self.problem.groups + self._group)
        self.program.add(plane_means.fill_row, outputs[0].values, mean, self.cut.shape[2])

    def over_maps(
        self,
        part: Part,
        outputs: Places,
        inputs: Places,
        step: Step,
        arrays: tuple[str | None, ...],
        numbers: tuple[float, ...] = (),
    ) -> None:
        """A step of `over_maps`. It takes short rows as one run a plane, in buffers of its own."""
        t, area = self.layout, math.prod(self.cut.shape)
        fields = [a and a.values for a in outputs + inputs]
        sources = [self.arrays.get(name or "") for name in arrays]
        rest = self.problem.maps, self.program.constants(numbers or 0)
        if not (t.in_lanes or (self.whole and self.cut.shape[2] < 4 * self._lanes)):
            for slot in range(t.planes):
                batches = [
                    s and self._batch(s, part, slot, self._pitches[0] * s.place.kind.step)
                    for s in sources
                ]
                places = (a and a + slot * t.beside for a in fields)
                self.program.add(step, *places, *batches, self._box(part, slot), *rest)
            return
        pitch = round_up(area, self._lanes)
        starts = np.arange(self.problem.groups) % t.planes * pitch
        runs = [a and self.buffer(("run", i), t.planes * pitch) for i, a in enumerate(fields)]
        for field, run in list(zip(fields, runs, strict=True))[len(outputs) :]:
            if field:
                self._move(part, field, Source(run, starts, 0), writes=True)
        batches = [s and self._batch(s, part, 0, int(s.starts[:2].max())) for s in sources]
        self.program.add(step, *runs, *batches, Box(self._count, 1, area, 0, 0, pitch, 0), *rest)
        for field, run in list(zip(fields, runs, strict=True))[: len(outputs)]:
            if field:
                self._move(part, field, Source(run, starts, 0), writes=False)

    def _batch(self, source: Source, part: Part, slot: int, plane_pitch: int) -> Batch:
        short = math.prod(self.problem.plane) < _SHORT_RUN and source.place.kind.step == 1
        ahead = AT_ONCE * source.map_pitch if short else _SHORT_RUN // 4
        return Batch(self.at(source, part, slot), plane_pitch, source.map_pitch, ahead)

    def pool(self, part: Part, outputs: Places, inputs: Places, settings: Pooling) -> None:
        """Pool a field, or with a second input, spread that gradient back over it."""
        t, (out, x, *g) = self.layout, (a and a.values for a in outputs + inputs)
        counts = *pooling.pooled_shape(settings, (1, *self.cut.shape))[2:], t.planes // self._lanes
        pools = pooling.pools_in(
            self.program, settings, counts, *[(t.pitch, t.along, self._lanes)] * 2
        )
        if g:
            self.program.add(clear, out, t.rows * t.pitch)
        guide = x if settings.mode == "max" else None
        self.program.add(pooling.steps(settings)[2 * len(g)], out, guide, *g or [x], pools)
