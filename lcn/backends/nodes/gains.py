"""``gain · tanh(x)``, with a gain for each map, and its gradients."""

from typing import TYPE_CHECKING

from lcn.backends.nodes.base import Array, Node
from lcn.formulas import Tensor
from lcn.kernels import gains

if TYPE_CHECKING:
    from lcn.backends.graph import GraphBackend


class Squash(Node):
    """From (x, gain)."""

    like = 0

    def compute(self, *arrays: Array) -> Array:
        return gains.forward(*arrays)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        return backend.xp.tanh(inputs[0]) * inputs[1].dimshuffle("x", 0, "x", "x")

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        return [backend.run(node(None), *inputs, g) for node in (SquashGradient, GainGradient)]


class _Gradient(Node):
    """From (x, gain, g)."""

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        *operands, g = (a.copy() for a in inputs)  # One may be computed from another.
        return backend.pull_back(Squash(None).plain(backend, *operands), operands[self.like], g)


class SquashGradient(_Gradient):
    like = 0

    def compute(self, *arrays: Array) -> Array:
        return gains.input_gradient(*arrays)


class GainGradient(_Gradient):
    like = 1

    def compute(self, *arrays: Array) -> Array:
        return gains.gain_gradient(arrays[0], arrays[2])
