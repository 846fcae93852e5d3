"""Convolution, pooling, matrix products and tanh, and their gradients."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lcn.backends.nodes.base import Array, Node, Shape
from lcn.formulas import Tensor
from lcn.kernels import activation, convolution, pooling
from lcn.settings import Activation, Convolution, Pooling
from lcn.windows import positions

if TYPE_CHECKING:
    from lcn.backends.graph import GraphBackend


def _positions(name: str, size: Any, window: Any, stride: int, padding: Any = 0) -> Any:
    """Sizes are numbers, None where unknown, or symbolic."""
    sizes = size, window, padding
    if any(n is None for n in sizes):
        return None
    if all(isinstance(n, int) for n in sizes):
        return positions(name, size, window, stride, padding)
    count = (size + 2 * padding - window) // stride + 1
    return count * (count > 0)  # The kernel names a misfit better than a negative size would.


def _plane(name: str, *axes: Any) -> list[Any]:
    return [_positions(name, *axis) for axis in zip(*axes, strict=True)]


def pooled_shape(settings: Pooling, x: Shape) -> Shape:
    return *x[:2], *_plane("pool_shape", x[2:], settings.shape, settings.stride)


def named_padding(name: str, rows: Any, columns: Any) -> tuple[Any, Any]:
    if name == "valid":
        return 0, 0
    if rows is None or columns is None:
        return None, None
    return (rows // 2, columns // 2) if name == "half" else (rows - 1, columns - 1)


def _sized(settings: Any, filters: Shape) -> Convolution:
    """A script's own convolution names its padding, and its filters have no size until it runs."""
    if isinstance(settings.padding, str):
        return settings._replace(padding=named_padding(settings.padding, *filters[2:]))
    return settings


def dense_filters(settings: Convolution, filters: Tensor) -> Tensor:
    """Filters for every pair of maps, zero where the table has no connection: what devices run."""
    if settings.table is None:
        return filters
    in_maps, sources = settings.table
    reads = np.equal.outer(sources, np.arange(in_maps)).astype(filters.dtype)
    return (filters[:, :, None, :, :] * reads[..., None, None]).sum(axis=1)


class Convolve(Node):
    """From (x, filters) or (x, filters, bias)."""

    def compute(self, *arrays: Array) -> Array:
        return convolution.forward(_sized(self.settings, arrays[1].shape), *arrays)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        x, filters, *bias = inputs
        filters = dense_filters(self.settings, filters)
        sums = backend.convolve(x, filters, None, self.settings._replace(table=None))
        return sums + bias[0].dimshuffle("x", 0, "x", "x") if bias else sums

    def output_shape(self, *shapes: Shape) -> Shape:
        x, filters = shapes[:2]
        stride, padding = _sized(self.settings, filters)[:2]
        return x[0], filters[0], *_plane("filter_shape", x[2:], filters[2:], stride, padding)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        x, filters, *bias = inputs
        nodes = InputGradient(self.settings), FilterGradient(self.settings)
        to_bias = [backend.run(BiasGradient(None), g) for _ in bias]
        return [backend.run(node, x, filters, g) for node in nodes] + to_bias


class _ConvolutionGradient(Node):
    """From (x, filters, g). Of the input that it is the gradient of, only the shape is used."""

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        *operands, g = inputs
        own = operands[self.like] = operands[self.like].copy()  # The other may be computed from it.
        return backend.pull_back(Convolve(self.settings).plain(backend, *operands), own, g)


class InputGradient(_ConvolutionGradient):
    like = 0

    def compute(self, *arrays: Array) -> Array:
        return convolution.input_gradient(_sized(self.settings, arrays[1].shape), *arrays)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        x, filters, upstream = inputs
        to_filters = backend.run(FilterGradient(self.settings), g, filters, upstream)
        return [x.zeros_like(), to_filters, backend.run(Convolve(self.settings), g, filters)]


class FilterGradient(_ConvolutionGradient):
    like = 1

    def compute(self, *arrays: Array) -> Array:
        return convolution.filter_gradient(_sized(self.settings, arrays[1].shape), *arrays)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        x, filters, upstream = inputs
        to_input = backend.run(InputGradient(self.settings), x, g, upstream)
        return [to_input, filters.zeros_like(), backend.run(Convolve(self.settings), x, g)]


class BiasGradient(Node):
    """The sum of each map over a batch."""

    def compute(self, *arrays: Array) -> Array:
        return convolution.bias_gradient(*arrays)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        return inputs[0].sum(axis=(0, 2, 3))

    def output_shape(self, *shapes: Shape) -> Shape:
        return (shapes[0][1],)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        return [backend.xp.fill(inputs[0], g.dimshuffle("x", 0, "x", "x"))]


class Product(Node):
    """Of two matrices. BLAS's threads would go on spinning while the next kernel runs on ours."""

    def compute(self, *arrays: Array) -> Array:
        a, b = arrays
        if a.shape[1] != len(b):
            raise ValueError(
                f"The weights take {len(b)} values a sample, but the input has {a.shape[1]}: "
                f"shapes {a.shape} and {b.shape} cannot be multiplied."
            )
        return convolution.matmul(a, b)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        return backend.xp.dot(*inputs)

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0][0], shapes[1][1]

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        a, b = inputs
        return [backend.run(self, g, b.T), backend.run(self, a.T, g)]


class Pool(Node):
    """Pools its last input, at the pixels that the first one selects. They may be one."""

    def compute(self, *arrays: Array) -> Array:
        return pooling.gather(self.settings, arrays[0], arrays[-1])

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        x, values = inputs[0], inputs[-1]
        pooled = backend.pool(x, self.settings)
        if values is x:
            return pooled
        probe = pooled.zeros_like()
        return backend.pull_back(Unpool(self.settings).plain(backend, x, probe), probe, values)

    def output_shape(self, *shapes: Shape) -> Shape:
        return pooled_shape(self.settings, shapes[0])

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        to_selector = [x.zeros_like() for x in inputs[:-1]]
        return [*to_selector, backend.run(Unpool(self.settings), inputs[0], g)]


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
