"""Several layers in one pass.

Only rewrites make these nodes, for the CPU and after every gradient has been taken. So they have
neither a formula nor gradients.
"""

from lcn.backends.nodes.base import Array, Node, Shape
from lcn.backends.nodes.layers import Convolve, pooled_shape
from lcn.kernels import chain, convolution


class FilterBank(Node):
    """A `Convolve` and a `Squash`, from (x, filters, gain)."""

    def compute(self, *arrays: Array) -> Array:
        return convolution.forward(self.settings, arrays[0], arrays[1], gain=arrays[2])

    def output_shape(self, *shapes: Shape) -> Shape:
        return Convolve(self.settings).output_shape(*shapes)


class Chained(Node):
    @property
    def like(self) -> int | None:
        return None if self.settings.pooling else 0

    def compute(self, *arrays: Array) -> Array:
        return chain.forward(self.settings, *arrays)

    def output_shape(self, *shapes: Shape) -> Shape:
        (x,), pooling = shapes, self.settings.pooling
        return pooled_shape(pooling, x) if pooling else x


class ChainGradient(Node):
    """The gradient of a chain's input, from that input and the gradient of its result."""

    like = 0

    def compute(self, *arrays: Array) -> Array:
        return chain.backward(self.settings, *arrays)
