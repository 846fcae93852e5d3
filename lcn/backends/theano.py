"""Theano: the fused Op on the CPU, and Theano's own operations everywhere else."""

import math
import sys
from typing import Any

import numpy as np
import theano
import theano.tensor as T
from numpy.typing import NDArray
from theano.tensor.nnet import conv2d
from theano.tensor.signal.pool import pool_2d

from lcn.backends.graph import GraphBackend, KernelOp
from lcn.backends.nodes import Shape
from lcn.formulas import Taps, Tensor
from lcn.settings import Convolution, Pooling
from lcn.windows import REPEATING, Border, source_of


class TheanoOp(KernelOp, theano.Op):
    def make_node(self, *inputs: Any) -> Any:
        tensors, dtype, shape = self.typed(BACKEND, inputs)
        return theano.Apply(self, tensors, [T.TensorType(dtype, [size == 1 for size in shape])()])

    def infer_shape(self, apply: Any, shapes: list[Any]) -> list[Any]:
        if self.node.like is None:
            raise T.ShapeError
        return [shapes[self.node.like]]

    def grad(self, inputs: list[Tensor], output_gradients: list[Tensor]) -> list[Tensor]:
        return self.node.gradients(BACKEND, *output_gradients, *inputs)

    def R_op(self, inputs: list[Tensor], directions: list[Tensor | None]) -> list[Tensor]:
        # The gradient is linear in the output's, so its own gradient is the forward derivative.
        probe = self(*inputs).zeros_like()
        pairs = zip(self.grad(inputs, [probe]), directions, strict=True)
        return [sum(BACKEND.pull_back(g, probe, d) for g, d in pairs if d is not None)]


def on_device() -> bool:
    return bool(getattr(sys.modules.get("theano.gpuarray"), "pygpu_activated", False))


@theano.gof.local_optimizer([TheanoOp])
def use_formula_on_device(apply: Any) -> list[Tensor] | None:
    """A CPU kernel inside a device graph would cost a round trip to the host."""
    if not (isinstance(apply.op, TheanoOp) and on_device()):
        return None
    return [
        T.patternbroadcast(
            apply.op.node.plain(BACKEND, *apply.inputs), apply.outputs[0].broadcastable
        )
    ]


theano.compile.optdb.register(
    "lcn_use_formula_on_device",
    theano.tensor.opt.in2out(use_formula_on_device),
    -0.005,  # Before the first merge, which joins a gradient's formula to its forward one.
    "fast_run",
    "fast_compile",
)


class TheanoBackend(GraphBackend):
    def static_shape(self, x: Tensor) -> Shape:
        return tuple(1 if broadcast else None for broadcast in x.broadcastable)

    def weighted_sum(self, stack: Tensor, weights: NDArray[Any]) -> Tensor:
        # Not `sum`, which on OpenCL starts a whole work group for each output.
        sizes = [stack.shape[i] for i in range(1, stack.ndim)]
        summed = conv2d(
            stack.reshape((1, len(weights), math.prod(sizes[:-1]), sizes[-1])),
            T.constant(weights.reshape(1, -1, 1, 1)),
            filter_flip=False,
        )
        return T.patternbroadcast(summed.reshape(sizes), stack.broadcastable[1:])

    def blur(self, a: Tensor, taps: Taps, axis: int, border: Border) -> Tensor:
        return self._correlate(a, taps[None], axis, border).dimshuffle(*range(1, a.ndim + 1))

    def differences(self, a: Tensor, count: int, axis: int, border: Border) -> Tensor:
        neighbours = np.eye(count)
        return self._correlate(a, neighbours[count // 2] - neighbours, axis, border)

    def _correlate(self, a: Tensor, filters: Taps, axis: int, border: Border) -> Tensor:
        """Run each row of ``filters`` along an axis, and stack the results."""
        count, size = filters.shape
        order = [*(i for i in range(a.ndim) if i != axis), axis]
        *others, length = sizes = [a.shape[i] for i in order]
        lines = a.dimshuffle(order).reshape((math.prod(others), length))
        if extended := border in REPEATING and size > 1:
            positions = T.arange(-(size // 2), length + size // 2)
            lines = lines.T[source_of(T, positions, length, border)].T
        filtered = conv2d(
            # One tall image: a device launches kernels for each sample of a batch in turn.
            lines.dimshuffle("x", "x", 0, 1),
            T.constant(self.constant(filters[:, None, None, :], a)),
            input_shape=(1, 1, None, None),
            filter_shape=(count, 1, 1, size),
            border_mode="valid" if extended else "half",
            filter_flip=False,
        )
        stacked = filtered.reshape((count, *sizes))
        stacked = stacked.dimshuffle(0, *(1 + order.index(i) for i in range(a.ndim)))
        return T.patternbroadcast(stacked, (count == 1, *a.broadcastable))

    def convolve(
        self, x: Tensor, filters: Tensor, filter_shape: Shape | None, settings: Convolution
    ) -> Tensor:
        return conv2d(
            x,
            filters,
            filter_shape=filter_shape,
            border_mode=settings.padding,
            subsample=settings.stride,
        )

    def pool(self, x: Tensor, settings: Pooling) -> Tensor:
        mode = "max" if settings.mode == "max" else "average_exc_pad"
        return pool_2d(x, ws=settings.shape, stride=settings.stride, mode=mode, ignore_border=True)


BACKEND = TheanoBackend(theano, TheanoOp)

import lcn.backends.rewrites.theano  # noqa: E402, F401 (They need BACKEND.)
