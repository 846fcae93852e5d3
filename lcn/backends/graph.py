"""What Theano and PyTensor have in common."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.backends.base import Backend, float_type
from lcn.backends.integers import may_lose_digits
from lcn.backends.nodes import Node, Normalize, Shape
from lcn.formulas import Taps, Tensor, Term
from lcn.settings import Convolution, Pooling, Settings
from lcn.windows import Border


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
    def blur(self, a: Tensor, taps: Taps, axis: int, border: Border) -> Tensor: ...

    @abstractmethod
    def differences(self, a: Tensor, count: int, axis: int, border: Border) -> Tensor:
        """``a`` less each of its neighbours along an axis, stacked along a new first axis."""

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

    def normalize(
        self, x: Tensor, settings: Settings, fused: bool, mask: Tensor | None = None
    ) -> Tensor:
        floats = self.as_float(x)
        # The kernels read bytes faster than the library casts them.
        as_is = x.dtype == "uint8" or may_lose_digits(x.dtype, floats.dtype, settings)
        x, converts_to = (x, floats.dtype) if as_is else (floats, None)
        node, inputs = Normalize(settings, converts_to), [x] if mask is None else [x, mask]
        if fused:
            return self.run(node, *inputs)
        return node.plain(self, *inputs)

    def constant(self, value: Any, like: Tensor) -> Tensor:
        return np.asarray(value, like.dtype)

    def largest(self, like: Tensor) -> float:
        return float(np.finfo(like.dtype).max)

    def ones_along(self, like: Tensor, axis: int) -> Tensor:
        size = 1 if like.broadcastable[axis] else like.shape[axis]
        line = self.xp.ones((size,), like.dtype)
        return line.dimshuffle([0 if i == axis else "x" for i in range(like.ndim)])

    def window_sum(
        self, term: Term, taps: Taps, axis: int, border: Border, *arrays: Tensor
    ) -> Tensor:
        # One stacked tensor, not a term for each tap: the rewriters are slow on large graphs.
        stack = term(*(self.differences(a, len(taps), axis, border) for a in arrays))
        return self.weighted_sum(stack, self.constant(taps, stack))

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
        return f"lcn.{self.node}"

    # The libraries merge equal Ops, but derive these from ``__props__`` only in an Op's own class.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other.node == self.node

    def __hash__(self) -> int:
        return hash(self.node)

    def perform(self, apply: Any, inputs: list[NDArray[Any]], outputs: list[list[Any]]) -> None:
        outputs[0][0] = self.node.compute(*inputs)

    def typed(self, backend: GraphBackend, inputs: Any) -> tuple[list[Tensor], str, Shape]:
        """The inputs as the node takes them, and the output's type and static shape."""
        tensors, dtype = list(map(backend.as_tensor, inputs)), self.node.converts_to
        if dtype is None:
            dtype = backend.as_float(tensors[0]).dtype
            floats = slice(self.node.float_inputs)
            tensors[floats] = [a.astype(dtype) for a in tensors[floats]]
        return tensors, dtype, self.node.output_shape(*map(backend.static_shape, tensors))
