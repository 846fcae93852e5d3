"""Convolution, pooling and activations, and their gradients."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lcn.backends.nodes.base import Array, Node, Shape
from lcn.formulas import Tensor
from lcn.kernels import activation, convolution, pooling
from lcn.settings import Activation, Convolution
from lcn.windows import positions

if TYPE_CHECKING:
    from lcn.backends.graph import GraphBackend


def _plane(name: str, *axes: Any) -> list[int | None]:
    return [None if None in axis else positions(name, *axis) for axis in zip(*axes, strict=True)]


def _convolution(settings: Convolution) -> Any:
    return convolution


def dense_filters(settings: Convolution, filters: Tensor) -> Tensor:
    """Filters for every pair of maps, zero where the table has no connection: what devices run."""
    if settings.table is None:
        return filters
    in_maps, sources = settings.table
    reads = np.equal.outer(sources, np.arange(in_maps)).astype(filters.dtype)
    return (filters[:, :, None, :, :] * reads[..., None, None]).sum(axis=1)


class Convolve(Node):
    def compute(self, *arrays: Array) -> Array:
        return _convolution(self.settings).forward(self.settings, *arrays)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        filters = dense_filters(self.settings, inputs[1])
        return backend.convolve(inputs[0], filters, None, self.settings._replace(table=None))

    def output_shape(self, *shapes: Shape) -> Shape:
        (x, filters), (stride, padding) = shapes, self.settings[:2]
        return x[0], filters[0], *_plane("filter_shape", x[2:], filters[2:], stride, padding)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        nodes = InputGradient(self.settings), FilterGradient(self.settings)
        return [backend.run(node, *inputs, g) for node in nodes]


class _ConvolutionGradient(Node):
    """From (x, filters, g). Of the input that it is the gradient of, only the shape is used."""

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        *operands, g = inputs
        own = operands[self.like] = operands[self.like].copy()  # The other may be computed from it.
        return backend.pull_back(Convolve(self.settings).plain(backend, *operands), own, g)


class InputGradient(_ConvolutionGradient):
    like = 0

    def compute(self, *arrays: Array) -> Array:
        return _convolution(self.settings).input_gradient(self.settings, *arrays)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        x, filters, upstream = inputs
        to_filters = backend.run(FilterGradient(self.settings), g, filters, upstream)
        return [x.zeros_like(), to_filters, backend.run(Convolve(self.settings), g, filters)]


class FilterGradient(_ConvolutionGradient):
    like = 1

    def compute(self, *arrays: Array) -> Array:
        return _convolution(self.settings).filter_gradient(self.settings, *arrays)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        x, filters, upstream = inputs
        to_input = backend.run(InputGradient(self.settings), x, g, upstream)
        return [to_input, filters.zeros_like(), backend.run(Convolve(self.settings), x, g)]


class Pool(Node):
    """Pools its second input, at the pixels that the first one selects."""

    def compute(self, *arrays: Array) -> Array:
        return pooling.gather(self.settings, *arrays)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        x, values = inputs
        pooled = backend.pool(x, self.settings)
        if values is x:
            return pooled
        probe = pooled.zeros_like()
        return backend.pull_back(Unpool(self.settings).plain(backend, x, probe), probe, values)

    def output_shape(self, *shapes: Shape) -> Shape:
        x = shapes[0]
        return *x[:2], *_plane("pool_shape", x[2:], self.settings.shape, self.settings.stride)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        return [inputs[0].zeros_like(), backend.run(Unpool(self.settings), inputs[0], g)]


class Unpool(Node):
    """The transpose of ``Pool``."""

    like = 0

    def compute(self, *arrays: Array) -> Array:
        return pooling.scatter(self.settings, *arrays)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        x, values = inputs
        return backend.pull_back(backend.pool(x, self.settings), x, values)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        return [inputs[0].zeros_like(), backend.run(Pool(self.settings), inputs[0], g)]


class Tanh(Node):
    """Both libraries call the C library's tanh value by value, which would dominate a stage."""

    like = 0

    def compute(self, *arrays: Array) -> Array:
        return activation.forward(Activation("tanh"), *arrays)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        return backend.xp.tanh(*inputs)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        return [g * (1 - backend.run(self, *inputs) ** 2)]
