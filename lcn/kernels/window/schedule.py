"""Turns a recipe into programs: sweeps over the tiles, with scratch for the fields that are alive.

A plane in one piece needs one sweep. A plane in several is swept once more for each mean over it
that later steps wait for, so that the scratch stays the size of a tile.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels.runtime.program import Array, Program
from lcn.kernels.simd.pointwise import Rows
from lcn.kernels.window import tiling
from lcn.kernels.window.lines import fill_holes
from lcn.kernels.window.passes import Passes
from lcn.kernels.window.recipe import Field, Step, needed_by
from lcn.kernels.window.tile import Problem, Source, Tile

_IN_PLACE = ("pointwise", "filter", "walk")  # The actions whose outputs may replace their inputs.


class Sweep(NamedTuple):
    program: Program
    pieces: int  # Of a plane.
    means: list[int]  # The rows of the table of means that it yields.


class Plan(NamedTuple):
    sweeps: list[Sweep]
    means: tuple[int, int]  # The table's shape.

    def run(self, *arrays: Array) -> None:
        """The arrays are those that ``sources`` announced, and the first is the output."""
        if len(self.sweeps) == 1:
            return self.sweeps[0].program.run(*arrays)
        means = np.empty(self.means, arrays[0].dtype)
        for program, pieces, yielded in self.sweeps:
            sums = np.empty((len(yielded), self.means[1], pieces), means.dtype)
            program.run(*arrays, means, sums)
            means[yielded] = sums.sum(axis=2, dtype=np.float64)


def _halos(steps: list[Step], problem: Problem) -> tuple[int, ...]:
    """How far from a cut edge some step's results are wrong, along each axis."""
    radii: dict[Field, Any] = {}
    for step in steps:
        wrong = np.max([(0, 0, 0), *(radii.get(a, (0, 0, 0)) for a in step.fields)], axis=0)
        axis = step.options.get("axis")
        if axis is not None and step.options.get("step") is not fill_holes:
            # A transposed band draws on rows that took the cut for a border.
            wrong[axis] = max(wrong[axis], step.options["transposed"]) + 1
        radii |= dict.fromkeys(step.outputs, wrong)
    furthest = np.max(list(radii.values()), axis=0)
    return tuple(int(n) * (len(taps) // 2) for n, taps in zip(furthest, problem.taps, strict=True))


def _emit(tile: Tile, steps: list[Step]) -> None:
    last_use = {field: step for step in steps for field in step.fields}
    passes = Passes(tile, sum("axis" in step.options for step in steps))
    held: dict[Field, Rows] = {}
    free: dict[bool, list[Rows]] = {False: [], True: []}

    def allocate(field: Field) -> Rows:
        t = tile.layout
        size, pitch = (t.pitch, 0) if field.uniform else (t.size, t.pitch)
        spare = free[field.uniform]
        held[field] = spare.pop() if spare else Rows(tile.buffer(field, size), pitch)
        return held[field]

    def release(fields: list[Field], step: Step) -> None:
        for field in fields:
            if field in held and last_use.get(field, step) is step:
                free[field.uniform].append(held.pop(field))

    for step in steps:
        inputs = [held[a] if isinstance(a, Field) else a for a in step.inputs]
        if step.action in _IN_PLACE:
            release(step.fields, step)
        # The steps over maps keep running sums in all their outputs.
        wanted = step.action == "over_maps" and "out" not in step.options["arrays"]
        outputs = [allocate(a) if wanted or a in last_use else None for a in step.outputs]
        getattr(passes if "axis" in step.options else tile, step.action)(
            outputs, inputs, **step.options
        )
        release(step.fields + step.outputs, step)


def _stand_in(action: str, field: Field, **options: Any) -> Step:
    """A step that brings back a field of an earlier sweep."""
    step = Step(action, **options)
    step.outputs, step.number = [field], field.step.number
    return step


def _sweeps(last: Step, reused: Field | None) -> list[tuple[list[Step], list[int]]]:
    """The steps of each sweep over a plane in pieces, and which means it finds."""
    waits: dict[Step, int] = {}
    for step in needed_by([last]):
        earlier = (waits[a.step] + (a.step.action == "plane_mean") for a in step.fields)
        waits[step] = max(earlier, default=0)
    means = [step for step in waits if step.action == "plane_mean"]
    found = []
    for sweep in range(waits[last] + 1):
        yielded = [i for i, step in enumerate(means) if waits[step] == sweep]
        roots = [Step("plane_mean", *means[i].inputs, index=n) for n, i in enumerate(yielded)]
        known = {
            step.outputs[0]: _stand_in("recall", step.outputs[0], index=i)
            for i, step in enumerate(means)
        }
        # The first sweep leaves a field in the output, which spares the second the way to it.
        if reused and sweep == 0 and yielded:
            roots.append(Step("write", reused))
        if reused and sweep == 1:
            known[reused] = _stand_in("read", reused, name="out")
        steps = needed_by(roots or [last], known)
        steps += {known[field] for step in steps for field in step.fields if field in known}
        found.append((sorted(steps, key=lambda step: step.number), yielded))
    return found


def plan(
    last: Step,
    reused: Field | None,
    problem: Problem,
    dtype: np.dtype[Any],
    sources: Callable[[Program], dict[str, Source]],
    in_lanes: bool | None = None,
) -> Plan:
    """``reused`` is a field that the second sweep, if there is one, needs only pixel by pixel."""
    steps, area = needed_by([last]), math.prod(problem.plane)
    means = sum(step.action == "plane_mean" for step in steps)
    whole = area * dtype.itemsize <= (tiling.WHOLE_BYTES_WITH_MEAN if means else tiling.WHOLE_BYTES)
    whole = whole and problem.plane[2] <= tiling.WIDEST_WHOLE
    size, uncut = tiling.PIECE_BYTES / dtype.itemsize, tiling.uncut(problem.plane)
    whole = whole or len(tiling.pieces(problem.plane, _halos(steps, problem), size).origins) == 1
    sweeps, found = [(steps, [])] if whole else _sweeps(last, reused), []
    for steps, yielded in sweeps:
        cut = uncut if whole else tiling.pieces(problem.plane, _halos(steps, problem), size)
        planes = problem.groups * len(cut.origins)
        layout = tiling.layout(cut.shape, planes, problem.maps, dtype, in_lanes if whole else False)
        axes = [step.options["axis"] for step in steps if "axis" in step.options]
        taps = sum(min(len(problem.taps[axis]), cut.shape[axis]) for axis in axes)
        cost = problem.groups * area * (problem.maps + taps / 16)
        program = Program(dtype, -(-planes // layout.planes), int(cost), flush=True)
        tile = Tile(program, problem, cut, layout)
        tile.arrays = sources(program)
        if len(sweeps) > 1:
            for name, count in ("means", means * problem.groups), ("sums", len(yielded) * planes):
                tile.arrays[name] = Source(program.argument(count), np.zeros(1, int), 0)
        _emit(tile, steps)
        found.append(Sweep(program, len(cut.origins), yielded))
    return Plan(found, (means, problem.groups))
