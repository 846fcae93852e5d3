"""What every node supplies."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray

from lcn.backends.base import Shape as Shape
from lcn.formulas import Tensor

if TYPE_CHECKING:
    from lcn.backends.graph import GraphBackend

Array = NDArray[Any]


@dataclass(frozen=True)
class Node:
    settings: Any
    # The output's type, if the node takes inputs of another.
    converts_to: str | None = None

    # The input whose shape the output has. If None, `output_shape` gives it.
    like: ClassVar[Any] = None
    # How many inputs have the node's float type, if not all.
    float_inputs: ClassVar[int | None] = None

    def __str__(self) -> str:
        return type(self).__name__

    def compute(self, *arrays: Array) -> Array:
        raise NotImplementedError

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        """Unless a node has kernels for them, those of `plain`."""
        copies = [a.copy() for a in inputs]  # One may be computed from another.
        return list(backend.pull_back(self.plain(backend, *copies), copies, g))

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        """The same result from the library's own operations."""
        raise NotImplementedError

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[self.like]
