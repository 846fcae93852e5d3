"""The convolution layer."""

from typing import Any

import numpy as np

from lcn import checks
from lcn.backends.graph import GraphBackend
from lcn.backends.nodes.layers import Convolve, named_padding
from lcn.formulas import Tensor
from lcn.layers.parameters import Seed, feature_maps, glorot_uniform, parameter, with_shape
from lcn.settings import Convolution


def _padding(border_mode: Any, rows: int, columns: int) -> tuple[int, int]:
    if not isinstance(border_mode, str):
        return checks.pair("border_mode", border_mode, minimum=0)
    name = checks.choice("border_mode", border_mode, ("valid", "half", "full"))
    return named_padding(name, rows, columns)


def checked_filter_shape(filter_shape: Any, backend: GraphBackend, x: Tensor) -> tuple[int, ...]:
    if np.shape(filter_shape) != (4,):
        raise ValueError(
            f"filter_shape must be (out maps, in maps, rows, columns); got {filter_shape!r}."
        )
    shape = tuple(checks.integer("filter_shape", size) for size in filter_shape)
    if (maps := backend.static_shape(x)[1]) not in (None, shape[1]):
        raise ValueError(f"filter_shape {shape} takes {shape[1]} maps, but the input has {maps}.")
    return shape


class ConvLayer:
    """Theano's ``conv2d`` (filters flipped) plus a bias for each map, with no activation.

    Parameters
    ----------
    input : Theano or PyTensor variable
        (samples, maps, rows, columns).
    filter_shape : (int, int, int, int)
        (out maps, in maps, rows, columns).
    rng : int, Generator or RandomState, optional
        Draws the filters, from Glorot and Bengio's uniform distribution.
    border_mode : {"valid", "half", "full"}, int or (int, int)
        The zero padding, as in ``conv2d``.
    stride : int or (int, int)
    W, b : array or shared variable, optional
        Filters and biases to start from. A shared variable is used, not copied.
    fused : bool
        False gives Theano's ``conv2d`` instead of lcn's kernel. PyTensor has only lcn's.

    Attributes
    ----------
    input, output : variables
    params : list
        ``[W, b]``, in the input's float type.
    """

    def __init__(
        self,
        input: Tensor,
        filter_shape: tuple[int, int, int, int],
        *,
        rng: Seed = None,
        border_mode: str | int | tuple[int, int] = "valid",
        stride: int | tuple[int, int] = 1,
        W: Any = None,
        b: Any = None,
        fused: bool = True,
    ) -> None:
        backend, x = feature_maps(input, "ConvLayer")
        shape = checked_filter_shape(filter_shape, backend, x)
        settings = Convolution(checks.pair("stride", stride), _padding(border_mode, *shape[2:]))

        filters = glorot_uniform(shape, rng) if W is None else W
        self.W = parameter(backend, "W", filters, shape, x.dtype)
        self.b = parameter(backend, "b", np.zeros(shape[0]) if b is None else b, shape[:1], x.dtype)
        self.input = input
        node, inputs = Convolve(settings), (x, with_shape(backend, self.W, shape), self.b)
        fused = checks.flag("fused", fused)
        self.output = backend.run(node, *inputs) if fused else node.plain(backend, *inputs)
        self.params = [self.W, self.b]
