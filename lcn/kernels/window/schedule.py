"""Turns a recipe into programs, one for each sweep, with scratch for the fields that are alive."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lcn.kernels.runtime.program import Array, Program, Reserve
from lcn.kernels.simd.pointwise import Rows
from lcn.kernels.window import sweeps, tiling
from lcn.kernels.window.passes import Access, Passes
from lcn.kernels.window.recipe import Field, Step
from lcn.kernels.window.tile import Part, Problem, Source, Tile

_IN_PLACE = ("pointwise", "filter", "walk")  # The actions whose outputs may replace their inputs.

_kept_fields = Reserve()


class Plan(NamedTuple):
    """Planes in several sweeps go through all of those a wave at a time."""

    programs: list[Program]
    yields: list[list[int]]  # For each, the rows of the table of means.
    groups: int
    wave: int  # Groups.
    kept_bytes: int

    def run(self, *arrays: Array) -> None:
        """The arrays are those that ``sources`` announced, and the first is the output."""
        if len(self.programs) == 1:
            return self.programs[0].run(*arrays)
        means = np.empty((sum(map(len, self.yields)), self.groups), arrays[0].dtype)
        kept = _kept_fields.take(self.kept_bytes)[0]
        for first in range(0, self.groups, self.wave):
            count = min(self.wave, self.groups - first)
            for program, rows in zip(self.programs, self.yields, strict=True):
                pieces = program.items // self.groups
                sums = np.empty((self.wave, len(rows), pieces), means.dtype)
                units = range(first * pieces, (first + count) * pieces)
                program.run(*arrays, means, sums, kept, units=units)
                if rows:
                    means[rows, first : first + count] = sums[:count].sum(2, dtype=np.float64).T


def _left_in_arrays(tile: Tile, steps: list[Step]) -> dict[Field, Step]:
    """The fields that a pointwise step reads or writes in their array, and the moves so spared."""
    if tile.layout.in_lanes or tile.cut.shape[0] > 1:
        return {}
    users: dict[Field, list[Step]] = {}
    for step in steps:
        for field in step.fields:
            users.setdefault(field, []).append(step)
    found = {}
    for step in steps:
        field = step.outputs[0]
        actions = [user.action for user in users.get(field, [])]
        if step.action == "read" and set(actions) == {"pointwise"}:
            if tile.arrays[step.options["name"]].place.kind.step == 1:
                found[field] = step
        elif step.action == "pointwise" and len(step.outputs) == 1 and actions == ["write"]:
            found[field] = users[field][0]
    return found


def _parts(tile: Tile, sweep: sweeps.Sweep, in_arrays: dict[Field, Step]) -> dict[Step, Part]:
    """Where each step runs. What leaves a piece is its core alone."""
    margins = sweep.margins[tile.outer_axis]
    around = {radii: tile.around(radii) for radii in set(margins.values())}

    def leaves(step: Step) -> bool:
        if step.action == "pointwise":
            return not in_arrays.keys().isdisjoint(step.outputs)
        return step.action in ("write", "plane_mean") or "out" in step.options.get("arrays", ())

    return {step: tile.core if leaves(step) else around[margins[step]] for step in sweep.steps}


def _passes(tile: Tile, parts: dict[Step, Part]) -> Passes:
    """An array that is needed before the first pass is prefetched by the tile before."""
    first_uses: dict[str, Access] = {}
    count = 0
    for step, part in parts.items():
        count += "axis" in step.options
        for name in step.options.get("arrays") or [step.options.get("name")]:
            if name in tile.arrays:
                first_uses.setdefault(name, (name, part, count == 0))
    return Passes(tile, count, sorted(first_uses.values(), key=lambda access: access[2]))


def _emit(tile: Tile, sweep: sweeps.Sweep) -> None:
    in_arrays = _left_in_arrays(tile, sweep.steps)
    parts = _parts(tile, sweep, in_arrays)
    passes, last_use = _passes(tile, parts), {a: step for step in parts for a in step.fields}
    held: dict[Field, Rows] = {}
    free: dict[bool, list[Rows]] = {False: [], True: []}

    def operand(field: Field, part: Part) -> Rows | Source:
        if field in in_arrays:
            return tile.arrays[in_arrays[field].options["name"]]
        if field not in held:
            t, spare = tile.layout, free[field.uniform]
            size, pitch = (t.pitch, 0) if field.uniform else (t.size, t.pitch)
            held[field] = spare.pop() if spare else Rows(tile.buffer(field, size), pitch)
        return tile.within(held[field], part)

    def release(fields: list[Field], step: Step) -> None:
        for field in fields:
            if field in held and last_use.get(field, step) is step:
                free[field.uniform].append(held.pop(field))

    for step, part in parts.items():
        if step in in_arrays.values():
            continue
        inputs = [operand(a, part) if isinstance(a, Field) else a for a in step.inputs]
        if step.action in _IN_PLACE:
            release(step.fields, step)
        # The steps over maps keep running sums in all their outputs.
        wanted = step.action == "over_maps" and "out" not in step.options["arrays"]
        outputs = [operand(a, part) if wanted or a in last_use else None for a in step.outputs]
        action = getattr(passes if "axis" in step.options else tile, step.action)
        action(part, outputs, inputs, **step.options)
        release(step.fields + step.outputs, step)


def plan(
    last: Step,
    s: Field | None,
    problem: Problem,
    dtype: np.dtype[Any],
    sources: Callable[[Program], dict[str, Source]],
    in_lanes: bool | None = None,
) -> Plan:
    def halos(sweep: sweeps.Sweep) -> tuple[int, ...]:
        return tuple(n * (len(a) // 2) for n, a in zip(sweep.halos, problem.taps, strict=True))

    single, area = sweeps.single(last), math.prod(problem.plane)
    whole = in_lanes or tiling.stays_whole(problem.plane, halos(single), dtype)
    keeps = tiling.keeps_fields(problem.plane, dtype)
    found, kept = ([single], []) if whole else sweeps.split(last, s, keeps)
    wave = min(problem.groups, max(1, tiling.WAVE_BYTES // (area * dtype.itemsize)))
    in_wave, programs = np.arange(problem.groups) % wave, []
    for sweep in found:
        if whole:
            cut = tiling.uncut(problem.plane)
            layout = tiling.layout(cut.shape, problem.groups, problem.maps, dtype, in_lanes)
        else:
            cut = tiling.pieces(problem.plane, halos(sweep), dtype)
            layout = tiling.of_piece(cut.shape, dtype)
        axes = [step.options["axis"] for step in sweep.steps if "axis" in step.options]
        taps = sum(min(len(problem.taps[axis]), cut.shape[axis]) for axis in axes)
        cost = problem.groups * area * (problem.maps + taps / 16)
        items = -(-problem.groups // layout.planes) * len(cut.origins)
        programs.append(program := Program(dtype, items, int(cost), flush=True))
        tile = Tile(program, problem, cut, layout, sources(program))
        if len(found) > 1:
            means = program.argument(sum(len(a.means) for a in found) * problem.groups)
            sums = program.argument(wave * (each := len(sweep.means) * len(cut.origins)))
            fields = program.argument(len(kept) * wave * area)
            tile.arrays["means"] = Source(means, np.arange(problem.groups), 0)
            tile.arrays["sums"] = Source(sums, in_wave * each, 0)
            for number, name in enumerate(kept):
                tile.arrays[name] = Source(fields, (number * wave + in_wave) * area, 0)
        _emit(tile, sweep)
    kept_bytes = len(kept) * wave * area * dtype.itemsize
    return Plan(programs, [sweep.means for sweep in found], problem.groups, wave, kept_bytes)
