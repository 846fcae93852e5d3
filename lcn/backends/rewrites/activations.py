"""Recognises an activation, however it is spelled, and its derivative."""

import math
from typing import Any, Literal, NamedTuple

from lcn.backends.rewrites.editing import Editor, is_elementwise, op_name
from lcn.formulas import Tensor
from lcn.settings import Activation

_DERIVATIVE_STEPS = 6  # No spelling's gradient passes through more operations.


class Applied(NamedTuple):
    function: Literal["tanh", "abs", "relu"]
    input: Tensor
    output: Tensor


def _operands(value: Tensor, *names: str) -> list[Tensor]:
    return value.owner.inputs if is_elementwise(value) and op_name(value) in names else []


def _constant(value: Tensor) -> float:
    """The number that a value is broadcast from, or NaN."""
    if op_name(value) == "DimShuffle":
        return _constant(value.owner.inputs[0])
    data = getattr(value, "data", None)
    return data.item() if data is not None and data.size == 1 else math.nan


def _compares_with_zero(value: Tensor, x: Tensor, *names: str) -> bool:
    operands = _operands(value, *names)
    return bool(operands) and operands[0] is x and _constant(operands[1]) == 0


def _both_orders(operands: list[Tensor]) -> list[list[Tensor]]:
    return [operands, operands[::-1]] if len(operands) == 2 else []


def _rectified(value: Tensor) -> Tensor | None:
    """The x of which a value is the ReLU."""
    for x, other in _both_orders(_operands(value, "Maximum")):
        if _constant(other) == 0:
            return x
    for factor, other in _both_orders(_operands(value, "Mul")):
        if _compares_with_zero(other, factor, "GT", "GE"):
            return factor
        for x, magnitude in _both_orders(_operands(other, "Add")):
            # Theano's nnet.relu is 0.5 * (x + abs(x)).
            if _constant(factor) == 0.5 and _operands(magnitude, "Abs") == [x]:
                return x
    if operands := _operands(value, "Switch"):
        condition, chosen, other = operands
        for x, zero, names in (chosen, other, ("GT", "GE")), (other, chosen, ("LT", "LE")):
            if _constant(zero) == 0 and _compares_with_zero(condition, x, *names):
                return x
    return None


def recognise(value: Tensor) -> Applied | None:
    if operands := _operands(value, "Tanh", "Abs"):
        found = Applied("tanh" if op_name(value) == "Tanh" else "abs", operands[0], value)
    elif (x := _rectified(value)) is not None:
        found = Applied("relu", x, value)
    else:
        return None
    return found if found.input.type == value.type else None


def _rebuilt(value: Tensor, old: Tensor, new: Tensor) -> Tensor:
    if value is old:
        return new
    if value.owner is None:
        return value
    return value.owner.op(*(_rebuilt(operand, old, new) for operand in value.owner.inputs))


def _matches(value: Tensor, pattern: Tensor, leaves: dict[Tensor, Tensor]) -> bool:
    if pattern in leaves:
        return value is leaves[pattern]
    if pattern.owner is None or value.owner is None:
        return pattern.owner is None and pattern.equals(value)
    operands, expected = value.owner.inputs, pattern.owner.inputs
    return (
        value.owner.op == pattern.owner.op
        and len(operands) == len(expected)
        and all(_matches(*pair, leaves) for pair in zip(operands, expected, strict=True))
    )


def _evaluate(value: Tensor, leaves: dict[Tensor, float]) -> Any:
    if value in leaves:
        return leaves[value]
    if not is_elementwise(value):
        return _constant(value)
    return value.owner.op.scalar_op.impl(*(_evaluate(a, leaves) for a in value.owner.inputs))


def find_derivative(
    editor: Editor, applied: Applied, g: Tensor
) -> tuple[Activation, Tensor] | None:
    """Where the graph turns ``g``, the gradient of an activation, into that of its input.

    The library itself says what to look for, and so what the slope at zero is.
    """
    x, upstream = applied.input.type(), g.type()
    pattern = editor.backend.pull_back(_rebuilt(applied.output, applied.input, x), x, upstream)
    candidates = [g]
    for _ in range(_DERIVATIVE_STEPS):
        users = (user for value in candidates for user in editor.users(value))
        candidates = [user for user in users if user is not None and is_elementwise(user)]
        for value in candidates:
            if _matches(value, pattern, {x: applied.input, upstream: g}):
                slope = 0 if applied.function == "tanh" else _evaluate(pattern, {x: 0, upstream: 1})
                return Activation(applied.function, float(slope)), value
    return None
