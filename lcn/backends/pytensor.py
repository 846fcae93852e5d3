"""PyTensor: the kernels under every linker but JAX, which gets the formulas and ``jax.lax``."""

import hashlib
import importlib
from typing import Any

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile import optdb
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.shape import Reshape

from lcn.backends.graph import GraphBackend, KernelOp
from lcn.backends.nodes import Convolve, Pool, Shape
from lcn.formulas import Taps, Tensor
from lcn.settings import Convolution, Pooling
from lcn.windows import REPEATING, Border, source_of


class PyTensorOp(KernelOp, Op):
    def make_node(self, *inputs: Any) -> Any:
        tensors, dtype, shape = self.typed(BACKEND, inputs)
        return Apply(self, tensors, [pt.TensorType(dtype, shape)()])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        source = None if self.node.like is None else arguments[-2].inputs[self.node.like]
        # Under JAX, arithmetic on sizes would not stay concrete.
        if source is None or (source.owner and isinstance(source.owner.op, Reshape)):
            raise ShapeError
        return [arguments[-1][self.node.like]]  # PyTensor's versions agree on the last two.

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

    def blur(self, a: Tensor, taps: Taps, axis: int, border: Border) -> Tensor:
        stack = self._neighbours(a, len(taps), axis, border)
        return self.weighted_sum(stack, self.constant(taps, a))

    def differences(self, a: Tensor, count: int, axis: int, border: Border) -> Tensor:
        # The factor changes no value. It keeps the rewriters from reordering the subtraction.
        off_centre = (np.arange(count) != count // 2).reshape(-1, *[1] * a.ndim)
        return (a - self._neighbours(a, count, axis, border)) * self.constant(off_centre, a)

    def _neighbours(self, a: Tensor, count: int, axis: int, border: Border) -> Tensor:
        # One look-up for all taps. Numba takes minutes over a graph with a slice for each, and
        # the third derivative of convolve1d fails or is wrong, depending on the linker.
        sizes = [fixed or found for fixed, found in zip(a.type.shape, a.shape, strict=True)]
        # JAX needs concrete sizes. It refuses `arange`, and what PyTensor infers for a look-up.
        pixels = pt.zeros((sizes[axis],), "int64")[1:].set(1).cumsum()
        positions = pixels + (np.arange(count)[:, None] - count // 2)
        sources = source_of(
            pt, positions, sizes[axis], border if border in REPEATING else "nearest"
        )
        before = [slice(None)] * axis
        if a.type.shape[axis] is None:
            found = a[(*before, sources)]
        else:  # PyTensor 3.0 would do this itself, with a shape that JAX cannot use.
            found = a[(*before, sources.ravel())].reshape((*sizes[:axis], count, *sizes[axis:]))
        stack = pt.moveaxis(found, axis, 0)
        if border not in REPEATING:
            inside = pt.eq(sources, positions).dimshuffle(
                0, *(1 if i == axis else "x" for i in range(a.ndim))
            )
            stack = pt.where(inside, stack, self.constant(0, a))
        return pt.specify_shape(stack, (count, *sizes))

    def convolve(
        self, x: Tensor, filters: Tensor, filter_shape: Shape | None, settings: Convolution
    ) -> Tensor:
        return self.run(
            Convolve(settings), x, pt.specify_shape(filters, filter_shape or filters.type.shape)
        )

    def pool(self, x: Tensor, settings: Pooling) -> Tensor:
        return self.run(Pool(settings), x, x)


BACKEND = PyTensorBackend(pytensor, PyTensorOp)

import lcn.backends.rewrites.pytensor  # noqa: E402, F401 (They need BACKEND.)
