"""Registers the rewrites with PyTensor."""

from typing import Any

from pytensor.compile import optdb
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.tensor.math import Sum

from lcn.backends.pytensor import BACKEND
from lcn.backends.rewrites import chains
from lcn.backends.rewrites.editing import Editor, node_of
from lcn.formulas import Tensor


class PyTensorEditor(Editor):
    def _readers(self, value: Tensor) -> list[Tensor | None]:
        return [next(iter(apply.outputs), None) for apply, _ in self.graph.clients[value]]


@graph_rewriter
def mark_for_jax(graph: Any) -> None:
    """JAX's mode runs every "fast_run" rewrite too, and nothing else tells them that it is on."""
    graph.lcn_for_jax = True


@graph_rewriter
def fuse_chains(graph: Any) -> None:
    if not getattr(graph, "lcn_for_jax", False):
        chains.fuse(PyTensorEditor(BACKEND, graph))


@graph_rewriter
def keep_sums_in_float32(graph: Any) -> None:
    """Under JAX a sum comes back in its accumulator's type, and turns all that follows float64."""
    editor = PyTensorEditor(BACKEND, graph)
    if any(map(node_of, editor.values())):
        for value in editor.values():
            if isinstance(op := value.owner.op, Sum) and value.dtype == "float32":
                narrow = Sum(op.axis, dtype="float32", acc_dtype="float32")
                if value.owner.inputs[0].dtype == "float32" and op != narrow:
                    editor.replace(value, narrow(*value.owner.inputs))


optdb.register("lcn_mark_for_jax", mark_for_jax, "jax", position=0.2)
# After the first merge and the start of shape inference, and before any simplification.
optdb.register("lcn_chains", fuse_chains, "fast_run", position=0.3)
optdb.register("lcn_keep_sums_in_float32", keep_sums_in_float32, "jax", position=99)
