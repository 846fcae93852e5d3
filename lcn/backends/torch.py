"""PyTorch tensors: the kernels on the CPU, and the formulas on any other device."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lcn.backends import torch_formulas, torch_operators
from lcn.backends.base import Backend
from lcn.formulas import Tensor
from lcn.settings import Settings


class TorchBackend(Backend):
    def as_tensor(self, x: Any) -> Tensor:
        # PyTorch refuses negative strides, and warns of read-only arrays.
        return x if isinstance(x, torch.Tensor) else torch.from_numpy(np.array(x, order="C"))

    def as_mask(self, mask: Any, x: Tensor) -> Tensor:
        mask = self.as_tensor(mask)
        return mask.to(x.device) if mask.is_cpu else mask

    def transpose(self, x: Tensor, order: tuple[int, ...]) -> Tensor:
        return x.permute(order)

    def as_float(self, x: Any) -> Tensor:
        x = self.as_tensor(x)
        return x.to(torch_formulas.float_type(x.dtype))

    def constant(self, array: NDArray[Any], like: Tensor) -> Tensor:
        return self.as_tensor(array).to(like.device, like.dtype)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """In the precision of its arguments."""
        if not torch.amp.is_autocast_available(a.device.type):
            return a @ b
        with torch.autocast(a.device.type, enabled=False):
            return a @ b

    def normalize(
        self, x: Tensor, settings: Settings, fused: bool, mask: Tensor | None = None
    ) -> Tensor:
        half = x.is_floating_point() and x.dtype.itemsize < 4
        source = x.float() if half else x
        if fused and x.is_cpu:
            y = torch_operators.normalize(source, settings, mask)
        else:
            y = torch_formulas.normalize(source, settings, mask)
        if x.stride(1) == 1 and not x.is_contiguous():  # Channels-last stays so.
            y = y.movedim(1, -1).contiguous().movedim(-1, 1)
        return y.to(x.dtype) if half else y


BACKEND = TorchBackend()
