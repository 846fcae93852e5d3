"""Generalized divisive normalization and its gradients. The settings are whether it is inverse.

``weights`` is c, with b as a last column.
"""

from typing import TYPE_CHECKING

from lcn.backends.nodes.base import Array, Node
from lcn.backends.nodes.layers import Convolve
from lcn.formulas import Tensor, gdn_gain
from lcn.kernels import gdn
from lcn.settings import Convolution

if TYPE_CHECKING:
    from lcn.backends.graph import GraphBackend


class GDNGain(Node):
    """From (x, weights): the factor of x."""

    like = 0

    def compute(self, *arrays: Array) -> Array:
        return gdn.forward(self.settings, arrays[0], arrays[1], gain_alone=True)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        def mix(squares: Tensor, c: Tensor, b: Tensor) -> Tensor:
            return Convolve(Convolution((1, 1), (0, 0))).plain(backend, squares, c, b)

        return gdn_gain(backend.xp, mix, self.settings, *inputs)


class GDN(Node):
    """From (x, weights)."""

    like = 0

    def compute(self, *arrays: Array) -> Array:
        return gdn.forward(self.settings, arrays[0], arrays[1])

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        return inputs[0] * GDNGain(self.settings).plain(backend, *inputs)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        gain, nodes = backend.run(GDNGain(self.settings), *inputs), (GDNGradient, GDNWeightGradient)
        return [backend.run(node(self.settings), *inputs, gain, g) for node in nodes]


class GDNFromGain(Node):
    """From (x, gain). The libraries' own product would run on one thread."""

    like = 0

    def compute(self, *arrays: Array) -> Array:
        return gdn.apply_gain(*arrays)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        return inputs[0] * inputs[1]


class _Gradient(Node):
    """From (x, weights, gain, g). The gain only spares the two kernels a product each."""

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        operands = [a.copy() for a in inputs[:2]]  # One may be computed from the other.
        y = GDN(self.settings).plain(backend, *operands)
        return backend.pull_back(y, operands[self.like], inputs[3])


class GDNGradient(_Gradient):
    like = 0

    def compute(self, *arrays: Array) -> Array:
        return gdn.input_gradient(self.settings, *arrays)


class GDNWeightGradient(_Gradient):
    like = 1

    def compute(self, *arrays: Array) -> Array:
        return gdn.weight_gradient(self.settings, *arrays)
