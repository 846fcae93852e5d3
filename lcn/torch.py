"""The normalizations as a PyTorch module. Importing this registers lcn's operators."""

from typing import Any

import torch

import lcn.backends.torch  # noqa: F401 (a program from torch.export.load needs the operators)
from lcn.functional import normalize

__all__ = ["Normalization"]


def _plain(value: Any) -> Any:
    """Arrays as tuples of Python's numbers, which ``torch.compile`` takes for constants."""
    if hasattr(value, "tolist") and not getattr(value, "requires_grad", False):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


class Normalization(torch.nn.Module):
    """`lcn.normalize` as a module. It has no parameters, and adds nothing to a ``state_dict``.

    Parameters
    ----------
    method : str
        A key of `lcn.METHODS`.
    **options
        Arguments of the method's function. A ``mask`` moves with the module between devices.
    """

    def __init__(self, method: str = "lcn", **options: Any) -> None:
        super().__init__()
        mask = options.pop("mask", None)
        self.method = method
        self.options = {name: _plain(value) for name, value in options.items()}
        self.register_buffer("mask", mask if mask is None else torch.as_tensor(mask), False)
        self._check_options()

    def _check_options(self) -> None:
        """On an empty batch. Whether the axes fit, only a real input can tell."""
        options, axes = {**self.options, "channel_axis": 1}, self.options.get("axes")
        count = 2 if axes is None else len(axes) if isinstance(axes, tuple) else 1
        if axes is not None:
            options["axes"] = tuple(range(2, 2 + count))
        empty = torch.empty((0, 1, *[1] * count), device="cpu")
        normalize(empty, self.method, **{"fused": False, **options})

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        masks = {} if self.mask is None else {"mask": self.mask}
        return normalize(x, self.method, **self.options, **masks)

    def extra_repr(self) -> str:
        return ", ".join([repr(self.method), *(f"{k}={v!r}" for k, v in self.options.items())])
