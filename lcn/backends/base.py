"""What every library supplies to the public functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.formulas import Tensor
from lcn.settings import Settings

Shape = tuple[int | None, ...]


def float_type(dtype: Any, default: Any = np.float32) -> np.dtype[Any]:
    """The type in which values of ``dtype`` are computed and returned."""
    given = np.dtype(dtype)
    if given.kind not in "biuf":
        raise TypeError(f"The input must hold real numbers; got dtype {given}.")
    if given.kind == "f" and given.itemsize in (4, 8):
        return given.newbyteorder("=")
    return np.promote_types(default, np.float32)  # floatX may be float16.


class Backend(ABC):
    # Whether a tensor is a variable of a graph, and holds no data.
    symbolic = False

    @abstractmethod
    def as_tensor(self, x: Any) -> Tensor:
        """The library's own tensor type."""

    def as_mask(self, mask: Any, x: Tensor) -> Tensor:
        """A mask as a tensor on the device of ``x``."""
        return self.as_tensor(mask)

    def as_float(self, x: Any) -> Tensor:
        x = self.as_tensor(x)
        return x.astype(float_type(x.dtype), copy=False)

    def constant(self, array: NDArray[Any], like: Tensor) -> Tensor:
        """An array in the type of ``like``, in a form that can be combined with it."""
        return array.astype(like.dtype, copy=False)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return a.dot(b)

    def to_numpy(self, x: Tensor) -> NDArray[Any]:
        """Of a tensor that holds data in the host's memory. Others are refused."""
        return np.asarray(x)

    def static_shape(self, x: Tensor) -> Shape:
        """The sizes that are known now, and None for the others."""
        return tuple(size if isinstance(size, int) else None for size in x.shape)

    def transpose(self, x: Tensor, order: tuple[int, ...]) -> Tensor:
        return x.transpose(order)

    @abstractmethod
    def normalize(
        self, x: Tensor, settings: Settings, fused: bool, mask: Tensor | None = None
    ) -> Tensor:
        """Normalize (samples, maps, one to three window axes) of any real type.

        LRN and GCN get four axes and no mask. A mask is boolean, has as many axes as ``x`` and
        broadcasts to it.
        """

    def map_samples(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Apply a function that needs whole samples, and keeps their shape and type."""
        return function(x)

    def sum_over_samples(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Compute now a function whose results for the parts of a batch add up."""
        return function(x)
