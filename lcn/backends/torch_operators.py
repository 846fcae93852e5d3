"""The kernels as the operators ``lcn::normalize`` and ``lcn::normalize_gradient``.

Exported programs hold these names, their schemas and the text of `encode`.
"""

import functools
import json
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from lcn import kernels, settings, windows
from lcn.backends import numpy, torch_formulas
from lcn.backends.base import float_type
from lcn.formulas import Tensor
from lcn.kernels.runtime import threads
from lcn.settings import Settings

_RECORDS = {
    record.__name__: record
    for record in (settings.Local, settings.Response, settings.Global, windows.Window)
}

# Not torch.library.custom_op, which costs more on each call and imports the compiler on the first.
_LIBRARY = torch.library.Library("lcn", "DEF")
_LIBRARY.define("normalize(Tensor x, Tensor? mask, str settings) -> Tensor")
_LIBRARY.define("normalize_gradient(Tensor x, Tensor g, Tensor? mask, str settings) -> Tensor")


def _tagged(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    items = list(map(_tagged, value))
    return {type(value).__name__: items} if hasattr(value, "_fields") else items


def _untagged(value: Any) -> Any:
    if isinstance(value, dict):
        ((name, items),) = value.items()
        return _RECORDS[name](*_untagged(items))
    return tuple(map(_untagged, value)) if isinstance(value, list) else value


@functools.lru_cache(256)
def encode(value: Settings) -> str:
    """Settings as text, since an operator takes no Python objects."""
    return json.dumps(_tagged(value))


@functools.lru_cache(256)
def _decode(text: str) -> Settings:
    return _untagged(json.loads(text))


def in_forward_mode() -> bool:
    """An operator has no forward derivative, and PyTorch would take it for zero in silence."""
    return bool(forward_ad._current_level >= 0)


def _run(kernel: Callable[..., Any], text: str, *tensors: Tensor | None) -> Tensor:
    if in_forward_mode():  # Only an exported or compiled program comes here.
        raise NotImplementedError(
            "This program holds lcn's fused operator, which has no forward-mode derivative. "
            "Build it with fused=False."
        )
    arrays = [a.numpy(force=True) for a in tensors if a is not None]
    with threads.limited(torch.get_num_threads()):
        return torch.from_numpy(kernel(_decode(text), *arrays)).contiguous()


def _forward(value: Settings, x: Any, *mask: Any) -> Any:
    return numpy.normalize(value, x, float_type(x.dtype), *mask)


def _compute(x: Tensor, mask: Tensor | None, text: str) -> Tensor:
    return _run(_forward, text, x, mask)


def _compute_gradient(x: Tensor, g: Tensor, mask: Tensor | None, text: str) -> Tensor:
    return _run(kernels.normalize_gradient, text, x, g, mask)


def _formula_gradient(x: Tensor, g: Tensor, *, mask: Tensor | None, text: str) -> Tensor:
    return torch.func.vjp(lambda a: torch_formulas.normalize(a, _decode(text), mask), x)[1](g)[0]


class _Differentiable(torch.autograd.Function):
    """An operator and its gradient, in the form that ``torch.func`` needs."""

    operator: Any
    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        *tensors, ctx.text = inputs
        ctx.save_for_backward(*tensors)

    @classmethod
    def call(cls, *inputs: Any) -> Tensor:
        # The operator alone is quicker, and is what a tracer should record.
        return (cls.apply if torch._C._are_functorch_transforms_active() else cls.operator)(*inputs)


class _Normalize(_Differentiable):
    operator = torch.ops.lcn.normalize.default

    @staticmethod
    def forward(x: Tensor, mask: Tensor | None, text: str) -> Tensor:
        return _Normalize.operator(x, mask, text)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, None, None]:
        x, mask = ctx.saved_tensors
        if in_forward_mode():
            return _formula_gradient(x, g, mask=mask, text=ctx.text), None, None
        return _Gradient.call(x, g, mask, ctx.text), None, None


class _Gradient(_Differentiable):
    operator = torch.ops.lcn.normalize_gradient.default

    @staticmethod
    def forward(x: Tensor, g: Tensor, mask: Tensor | None, text: str) -> Tensor:
        return _Gradient.operator(x, g, mask, text)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, g, mask = ctx.saved_tensors
        gradient = functools.partial(_formula_gradient, mask=mask, text=ctx.text)
        dx, dg = torch.func.vjp(gradient, x, g)[1](outer)
        return dx, dg, None, None


def _mapped(operator: Any, info: Any, axes: Any, *inputs: Any) -> tuple[Tensor, int]:
    """Samples are independent, so the mapped axis joins theirs."""
    *tensors, text = inputs
    stacks: list[Tensor] = [
        a if a is None else a[None] if axis is None else a.movedim(axis, 0)
        for a, axis in zip(tensors, axes, strict=False)
    ]
    sizes = info.batch_size, stacks[0].shape[1]
    joined = [a if a is None else a.expand(*sizes, *a.shape[2:]).flatten(0, 1) for a in stacks]
    return operator(*joined, text).unflatten(0, sizes), 0


def _empty_result(x: Tensor, *others: Any) -> Tensor:
    return x.new_empty(x.shape, dtype=torch_formulas.float_type(x.dtype))


for _function, _kernel in (_Normalize, _compute), (_Gradient, _compute_gradient):
    _name = _function.operator.name()
    _LIBRARY.impl(_name, _kernel, "CPU")
    torch.library.register_fake(_name, _empty_result, lib=_LIBRARY)
    torch.library.register_vmap(_name, functools.partial(_mapped, _function.operator), lib=_LIBRARY)
    torch.library.register_autograd(
        _name, _function.backward, setup_context=_function.setup_context, lib=_LIBRARY
    )


def normalize(x: Tensor, value: Settings, mask: Tensor | None) -> Tensor:
    """``x`` is on the CPU, and holds integers, float32 or float64."""
    if in_forward_mode():
        return torch_formulas.normalize(x, value, mask)
    return _Normalize.call(x, mask, encode(value))
