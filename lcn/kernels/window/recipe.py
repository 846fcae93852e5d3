"""Records what is computed, for `schedule` to lay out.

A field holds one value for each pixel of a plane. Calling a step on fields computes nothing: it
returns new fields that remember it. Steps whose results nothing needs are never run.
"""

import itertools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from lcn.kernels.simd.pointwise import Pointwise, pointwise

_numbers = itertools.count()


@dataclass(eq=False)
class Field:
    step: "Step"
    uniform: bool = False  # Whether it has the same value all over a plane.


# A number stands for a constant field, and None for one that a step does without.
Operand = Field | float | None


class Step:
    """``action`` names the method of `Tile` or `Passes` that takes outputs, inputs and options."""

    def __init__(self, action: str, *inputs: Operand, results: int = 1, **options: Any) -> None:
        self.action, self.inputs, self.options = action, inputs, options
        self.number: float = next(_numbers)  # Steps run in this order.
        self.fields = [a for a in inputs if isinstance(a, Field)]
        uniform = action == "plane_mean" or (
            action == "pointwise" and all(field.uniform for field in self.fields)
        )
        self.outputs = [Field(self, uniform) for _ in range(results)]


def record(action: str, *inputs: Operand, results: int = 1, **options: Any) -> Any:
    """One field, or a list of several."""
    outputs = Step(action, *inputs, results=results, **options).outputs
    return outputs[0] if results == 1 else outputs


def apply(function: Pointwise, *inputs: Operand) -> Any:
    return record("pointwise", *inputs, results=function.results, step=function.step)


def per_pixel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function of vectors into a function of fields."""
    step = pointwise(function)
    return lambda *inputs: apply(step, *inputs)


def plane_mean(field: Field) -> Field:
    return record("plane_mean", field)


def needed_by(roots: Iterable[Step], known: Collection[Field] = ()) -> list[Step]:
    """The steps that lead to the roots from the known fields, in the order they were recorded."""
    found, waiting = set(), list(roots)
    while waiting:
        if (step := waiting.pop()) not in found:
            found.add(step)
            waiting += [field.step for field in step.fields if field not in known]
    return sorted(found, key=lambda step: step.number)
