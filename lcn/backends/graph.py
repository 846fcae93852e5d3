"""What Theano and PyTensor have in common."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.backends.base import Backend, float_type
from lcn.backends.nodes import Node, Normalize, Shape
from lcn.formulas import Tensor, Term
from lcn.settings import Convolution, Pooling, Settings


class GraphBackend(Backend):
    symbolic = True

    def __init__(self, library: Any, op: Any) -> None:
        self.library, self.xp, self._op = library, library.tensor, op

    def run(self, node: Node, *inputs: Tensor) -> Tensor:
        return self._op(node)(*inputs)

    @abstractmethod
    def static_shape(self, x: Tensor) -> Shape:
        """The sizes that are known while the graph is built."""

    @abstractmethod
    def correlate(self, a: Tensor, filters: NDArray[Any], axis: int) -> Tensor:
        """Run each row of ``filters`` along an axis, with zeros outside, and stack the results."""

    @abstractmethod
    def weighted_sum(self, stack: Tensor, weights: NDArray[Any]) -> Tensor:
        """Over the first axis."""

    @abstractmethod
    def convolve(
        self, x: Tensor, filters: Tensor, filter_shape: Shape | None, settings: Convolution
    ) -> Tensor: ...

    @abstractmethod
    def pool(self, x: Tensor, settings: Pooling) -> Tensor: ...

    def as_tensor(self, x: Any) -> Tensor:
        return self.xp.as_tensor_variable(x)

    def as_float(self, x: Any) -> Tensor:
        x = self.as_tensor(x)
        return x.astype(float_type(x.dtype, self.library.config.floatX).name)

    def normalize(self, x: Tensor, settings: Settings, fused: bool) -> Tensor:
        floats = self.as_float(x)
        # The kernels read bytes faster than the library casts them.
        x, converts_to = (x, floats.dtype) if x.dtype == "uint8" else (floats, None)
        node = Normalize(settings, converts_to)
        return self.run(node, x) if fused else node.plain(self, x)

    def window_sum(self, term: Term, taps: NDArray[Any], axis: int, *arrays: Tensor) -> Tensor:
        # One stacked tensor, not a term for each tap: the rewriters are slow on large graphs.
        neighbours = np.eye(len(taps), dtype=taps.dtype)
        differences = neighbours[len(taps) // 2] - neighbours
        return self.weighted_sum(
            term(*(self.correlate(a, differences, axis) for a in arrays)), taps
        )

    def blur(self, a: Tensor, taps: NDArray[Any], axis: int) -> Tensor:
        return self.correlate(a, taps[None], axis).dimshuffle(1, 2, 3, 4)

    def pull_back(self, output: Tensor, inputs: Any, gradient: Tensor) -> Any:
        return self.library.grad(
            None, inputs, known_grads={output: gradient}, disconnected_inputs="ignore"
        )


class KernelOp:
    """The part of an Op that holds a `Node` and is the same in both libraries."""

    __props__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    def __str__(self) -> str:
        return f"lcn.{type(self.node).__name__}"

    def perform(self, apply: Any, inputs: list[NDArray[Any]], outputs: list[list[Any]]) -> None:
        outputs[0][0] = self.node.compute(*inputs)

    def typed(self, backend: GraphBackend, inputs: Any) -> tuple[list[Tensor], str, Shape]:
        """The inputs as the node takes them, and the output's type and static shape."""
        tensors, dtype = list(map(backend.as_tensor, inputs)), self.node.converts_to
        if dtype is None:
            dtype = backend.as_float(tensors[0]).dtype
            tensors = [a.astype(dtype) for a in tensors]
        return tensors, dtype, self.node.output_shape(*map(backend.static_shape, tensors))
