"""What a recipe needs where its plane is cut into pieces: several sweeps, and halos.

The pieces are swept once more for each mean over the plane that later steps wait for, so that the
scratch stays the size of a tile.
"""

import functools
from typing import Any, NamedTuple

from lcn.kernels.window.recipe import Field, Step, needed_by

_COSTLY = ("filter", "walk", "over_maps")  # The actions whose results are worth keeping.


class Sweep(NamedTuple):
    """None of this depends on the plane's size. Distances are in radii of the window."""

    steps: list[Step]
    means: list[int]  # The rows of the table of means that it yields.
    halos: list[int]  # How far from a cut edge some step's results are wrong, along each axis.
    margins: list[dict[Step, int]]  # How far beyond a piece's core each step has to run, likewise.


def _halo(steps: list[Step], axis: int) -> int:
    wrong: dict[Field, int] = {}
    for step in steps:
        found = max((wrong[a] for a in step.fields), default=0)
        if step.options.get("axis") == axis:
            # A transposed band draws on rows that took the cut for a border.
            found = max(found, step.options["transposed"]) + 1
        wrong |= dict.fromkeys(step.outputs, found)
    return max(wrong.values())


def _margins(steps: list[Step], axis: int) -> dict[Step, int]:
    needed: dict[Field, int] = {}
    found = {}
    for step in reversed(steps):
        found[step] = max(needed.get(a, 0) for a in step.outputs)
        found[step] += step.options.get("axis") == axis
        needed |= {a: max(needed.get(a, 0), found[step]) for a in step.fields}
    return found


def _sweep(steps: list[Step], means: list[int]) -> Sweep:
    steps = sorted(steps, key=lambda step: step.number)
    axes = range(3)
    return Sweep(steps, means, [_halo(steps, n) for n in axes], [_margins(steps, n) for n in axes])


@functools.lru_cache(maxsize=128)
def single(last: Step) -> Sweep:
    return _sweep(needed_by([last]), [])


def _stand_in(action: str, field: Field, steps: list[Step], **options: Any) -> Step:
    """A step that brings back a field of an earlier sweep, just before its first use."""
    step = Step(action, **options)
    step.outputs = [field]
    step.number = min(user.number for user in steps if field in user.fields) - 0.25
    return step


@functools.lru_cache(maxsize=128)
def split(last: Step, s: Field | None, keeps: bool) -> tuple[list[Sweep], list[str]]:
    """The sweeps, and the names of the arrays in which they keep fields for each other.

    The first sweep leaves ``s`` in the output for the second, which needs it only pixel by pixel.
    Any other field is computed again, unless ``keeps``.
    """
    waits: dict[Step, int] = {}
    for step in needed_by([last]):
        earlier = (waits[a.step] + (a.step.action == "plane_mean") for a in step.fields)
        waits[step] = max(earlier, default=0)
    means = [step for step in waits if step.action == "plane_mean"]
    recalled = {step.outputs[0]: index for index, step in enumerate(means)}
    sweeps: list[tuple[list[Step], list[int]]] = []
    made: dict[Field, list[Step]] = {}
    kept: dict[Field, str] = {}
    for number in range(waits[last] + 1):
        yielded = [i for i, step in enumerate(means) if waits[step] == number]
        roots = [Step("plane_mean", *means[i].inputs, index=n) for n, i in enumerate(yielded)]
        known = {a for a in made if (a is s and number == 1) or keeps}
        steps = needed_by(roots or [last], known | recalled.keys())
        sweeps.append((sweep := list(steps), yielded))
        for field in dict.fromkeys(a for step in steps for a in step.fields):
            if field in recalled:
                sweep.append(_stand_in("recall", field, steps, index=recalled[field]))
            elif field in known:
                if field not in kept:
                    in_output = field is s and (waits[last] == 1 or not keeps)
                    kept[field] = "out" if in_output else f"kept {len(kept)}"
                    made[field].append(write := Step("write", field, name=kept[field]))
                    write.number = field.step.number + 0.25
                sweep.append(_stand_in("read", field, steps, name=kept[field]))
        for field in (a for step in steps for a in step.outputs):
            if field is s or field.step.action in _COSTLY:
                made.setdefault(field, sweep)
    return [_sweep(*each) for each in sweeps], [name for name in kept.values() if name != "out"]
