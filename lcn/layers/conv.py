"""The convolution layer."""

from typing import Any

import numpy as np

from lcn import checks
from lcn.backends.graph import GraphBackend
from lcn.formulas import Tensor
from lcn.layers.parameters import Seed, feature_maps, glorot_uniform, parameter, per_map
from lcn.settings import Convolution


def _padding(border_mode: Any, rows: int, columns: int) -> tuple[int, int]:
    if not isinstance(border_mode, str):
        return checks.pair("border_mode", border_mode, minimum=0)
    named = {"valid": (0, 0), "half": (rows // 2, columns // 2), "full": (rows - 1, columns - 1)}
    return named[checks.choice("border_mode", border_mode, named)]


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
    ) -> None:
        backend, x = feature_maps(input, "ConvLayer")
        shape = checked_filter_shape(filter_shape, backend, x)
        settings = Convolution(checks.pair("stride", stride), _padding(border_mode, *shape[2:]))

        filters = glorot_uniform(shape, rng) if W is None else W
        self.W = parameter(backend, "W", filters, shape, x.dtype)
        self.b = parameter(backend, "b", np.zeros(shape[0]) if b is None else b, shape[:1], x.dtype)
        self.input = input
        self.output = backend.convolve(x, self.W, shape, settings) + per_map(
            backend, self.b, shape[0]
        )
        self.params = [self.W, self.b]
