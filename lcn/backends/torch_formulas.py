"""The formulas on PyTorch's own operations, for any device."""

import functools
from typing import Any

import numpy as np
import torch

from lcn import formulas
from lcn.backends import base, integers
from lcn.backends.eager import EagerOperations
from lcn.formulas import Tensor
from lcn.settings import Settings
from lcn.windows import REPEATING, Border, source_of


@functools.cache
def _numpy_type(dtype: Any) -> np.dtype[Any]:
    narrow = dtype.is_floating_point and dtype.itemsize < 4  # NumPy has no bfloat16.
    return np.dtype("float16" if narrow else str(dtype).removeprefix("torch."))


def float_type(dtype: Any) -> Any:
    """The type in which values of a PyTorch type are computed."""
    return torch.float64 if base.float_type(_numpy_type(dtype)) == np.float64 else torch.float32


class _Operations(EagerOperations):
    """Whatever these make is made on the input's device."""

    def constant(self, value: float, like: Tensor) -> Tensor:
        return torch.full((), value, dtype=like.dtype, device=like.device)

    def extended(self, a: Tensor, radius: int, axis: int, border: Border) -> Tensor:
        size = a.shape[axis]
        if border not in REPEATING or size == 0:
            return torch.nn.functional.pad(a, (0, 0) * (a.ndim - 1 - axis) + (radius, radius))
        steps = torch.arange(radius, device=a.device)
        before, after = (
            a.index_select(axis, source_of(torch, steps + start, size, border))
            for start in (-radius, size)
        )
        return torch.cat([before, a, after], axis)


def normalize(x: Tensor, settings: Settings, mask: Tensor | None) -> Tensor:
    ops, dtype = _Operations(torch), float_type(x.dtype)
    if x.numel() == 0:
        return x.to(dtype, copy=True)
    if integers.may_lose_digits(_numpy_type(x.dtype), _numpy_type(dtype), settings):
        widest = dtype if x.is_mps else torch.float64
        floats = integers.as_floats(ops, x.long(), settings, mask, lambda a: a.to(widest))
        return formulas.normalize(ops, floats, settings, mask).to(dtype)
    return formulas.normalize(ops, x.to(dtype), settings, mask)
