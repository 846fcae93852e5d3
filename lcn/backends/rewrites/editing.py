"""Reading and changing a graph, in terms that Theano and PyTensor share."""

from abc import ABC, abstractmethod
from typing import Any

from lcn.backends.graph import GraphBackend, KernelOp
from lcn.backends.nodes import Node
from lcn.formulas import Tensor


def node_of(value: Tensor) -> Node | None:
    """The node of ours that computes a value, if one does."""
    return value.owner.op.node if value.owner and isinstance(value.owner.op, KernelOp) else None


def op_name(value: Tensor) -> str | None:
    """The class of the Op that computes a value, or of its scalar Op. The libraries agree on it."""
    op = value.owner and value.owner.op
    return op and type(getattr(op, "scalar_op", op) if is_elementwise(value) else op).__name__


def is_elementwise(value: Tensor) -> bool:
    return value.owner is not None and type(value.owner.op).__name__ == "Elemwise"


def is_float(value: Tensor) -> bool:
    return value.dtype in ("float32", "float64")


class Editor(ABC):
    def __init__(self, backend: GraphBackend, graph: Any) -> None:
        self.backend, self.graph = backend, graph

    @abstractmethod
    def _readers(self, value: Tensor) -> list[Tensor | None]:
        """A result of each operation that reads a value, and None if the graph returns it."""

    def replace(self, old: Tensor, new: Tensor) -> None:
        new.tag.trace = getattr(old.tag, "trace", [])  # Errors go on pointing at the user's line.
        self.graph.replace(old, new, reason="lcn")

    def values(self) -> list[Tensor]:
        """Each operation's first result, from the graph's outputs back."""
        return [apply.outputs[0] for apply in reversed(self.graph.toposort())]

    def holds(self, value: Tensor) -> bool:
        return value.owner in self.graph.apply_nodes

    def users(self, value: Tensor) -> list[Tensor | None]:
        """The readers, less those of the shape alone, which the library infers later."""
        shapes = "Shape", "Shape_i"
        return [
            user for user in self._readers(value) if user is None or op_name(user) not in shapes
        ]

    def only_feeds(self, value: Tensor, result: Tensor) -> bool:
        """Whether a value serves nothing but ``result``, at once or through elementwise steps."""
        pending, seen = self.users(value), {result}
        while pending:
            if (user := pending.pop()) not in seen:
                if user is None or not is_elementwise(user):
                    return False
                seen.add(user)
                pending += self.users(user)
        return True
