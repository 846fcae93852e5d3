"""A public function as one call in Dynamo's graph. The compiler's next stage traces through it."""

from typing import Any

import torch

from lcn.backends import torch_operators
from lcn.backends.torch_entry import FUNCTIONS


def _is_plain(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return all(_is_plain(item) for item in value)
    return value is None or isinstance(value, (int, float, str))


def _fixed(value: Any) -> Any:
    """Dynamo makes a symbol of a number that has changed between calls. Options need the number."""
    if isinstance(value, tuple | list):
        return tuple(map(_fixed, value))
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value


@torch.compiler.allow_in_graph
def _in_graph(name: str, *arguments: Any, **options: Any) -> Any:
    return FUNCTIONS[name](*_fixed(arguments), **{key: _fixed(v) for key, v in options.items()})


@torch.compiler.disable(
    reason="lcn compiles only with a tensor as input, and Python's own numbers and tuples as "
    "options. Pass a window as tuple(window.tolist())."
)
def _outside_graph(name: str, *arguments: Any, **options: Any) -> Any:
    return FUNCTIONS[name](*arguments, **options)


@torch.compiler.assume_constant_result
def _in_forward_mode() -> bool:
    """Asked while Dynamo traces: its graph enters that mode without telling Python."""
    return torch_operators.in_forward_mode()


def call(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if _in_forward_mode():
        options = {**options, "fused": False}
    x = arguments[0] if arguments else options.get("x")
    others = [*arguments[1:], *(v for key, v in options.items() if key not in ("x", "mask"))]
    fits = isinstance(x, torch.Tensor) and _is_plain(others)
    return (_in_graph if fits else _outside_graph)(name, *arguments, **options)
