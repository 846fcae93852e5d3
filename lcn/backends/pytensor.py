"""PyTensor: the kernels under every linker but JAX, which gets the formulas and ``jax.lax``."""

import hashlib
import importlib
from typing import Any

import numba
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile import optdb
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.signal import convolve1d

from lcn.backends.graph import GraphBackend, KernelOp
from lcn.backends.nodes import Convolve, Pool, Shape
from lcn.formulas import Tensor
from lcn.settings import Convolution, Pooling


class PyTensorOp(KernelOp, Op):
    def make_node(self, *inputs: Any) -> Any:
        tensors, dtype, shape = self.typed(BACKEND, inputs)
        return Apply(self, tensors, [pt.TensorType(dtype, shape)()])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        if self.node.like is None:  # Under JAX, arithmetic on sizes would not stay concrete.
            raise ShapeError
        return [arguments[-1][self.node.like]]  # PyTensor's versions agree on the last argument.

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        return self.node.gradients(BACKEND, *cotangents, *inputs)


@register_funcify_and_cache_key(PyTensorOp)
def _call_from_numba(op: PyTensorOp, node: Any, **options: Any) -> tuple[Any, str]:
    """Call back into Python, where the kernels and their threads live.

    A cached graph therefore holds no kernel code, and cannot run a stale one after an upgrade.
    """
    output = node.outputs[0].type
    result_type = numba.types.Array(numba.from_dtype(output.numpy_dtype), output.ndim, "C")
    compute = op.node.compute

    @numba_njit
    def call(*inputs: Any) -> Any:
        with numba.objmode(result=result_type):
            result = compute(*inputs)
        return result

    return call, hashlib.sha256(repr((type(op), op.node, output.dtype)).encode()).hexdigest()


@graph_rewriter
def register_with_jax(graph: Any) -> None:
    """JAX is optional and slow to import, so wait until a graph is compiled for it."""
    importlib.import_module("lcn.backends.jax_pytensor")


optdb.register("lcn_register_with_jax", register_with_jax, "jax", position=100)


class PyTensorBackend(GraphBackend):
    def static_shape(self, x: Tensor) -> Shape:
        return tuple(x.type.shape)

    def weighted_sum(self, stack: Tensor, weights: NDArray[Any]) -> Tensor:
        return (stack * weights.reshape(-1, *[1] * (stack.ndim - 1))).sum(axis=0)

    def correlate(self, a: Tensor, filters: NDArray[Any], axis: int, padded: bool) -> Tensor:
        count, size = filters.shape
        # One node for all taps: Numba takes minutes over a graph with a slice for each.
        flipped = filters[:, ::-1].reshape(count, *[1] * (a.ndim - 1), size).copy()
        full = convolve1d(pt.moveaxis(a, axis, -1)[None], flipped, mode="full")
        extra = size - 1 if padded else size // 2
        return pt.moveaxis(full[..., extra : -extra or None], -1, axis + 1)

    def stack_of(self, a: Tensor, stack: Tensor) -> Tensor:
        # JAX needs concrete sizes, and those that PyTensor infers for a slice are not.
        known = zip(a.type.shape, a.shape, strict=True)
        sizes = (fixed or found for fixed, found in known)
        return pt.specify_shape(stack, (stack.type.shape[0], *sizes))

    def convolve(
        self, x: Tensor, filters: Tensor, filter_shape: Shape | None, settings: Convolution
    ) -> Tensor:
        return self.run(
            Convolve(settings), x, pt.specify_shape(filters, filter_shape or filters.type.shape)
        )

    def pool(self, x: Tensor, settings: Pooling) -> Tensor:
        return self.run(Pool(settings), x, x)


BACKEND = PyTensorBackend(pytensor, PyTensorOp)
