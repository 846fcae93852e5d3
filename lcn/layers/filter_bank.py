"""The filter bank and the rectification of Jarrett et al. 2009."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn import checks
from lcn.backends import graph_backend_for
from lcn.backends.nodes import Convolve, Squash
from lcn.formulas import Tensor
from lcn.layers.conv import checked_filter_shape
from lcn.layers.parameters import Seed, feature_maps, generator, parameter
from lcn.settings import Convolution, Table


def random_table(out_maps: int, in_maps: int, connections: int | None, rng: Seed) -> NDArray[Any]:
    """For each output map, the numbers of ``connections`` input maps; by default all of them."""
    count = in_maps if connections is None else checks.integer("connections", connections)
    if count > in_maps:
        raise ValueError(f"connections must be at most the {in_maps} input maps; got {count}.")
    return np.sort(generator(rng).random((out_maps, in_maps)).argsort(axis=1)[:, :count], axis=1)


def random_filters(shape: tuple[int, ...], rng: Seed) -> NDArray[np.float64]:
    """Uniform within ±1/√(inputs of a unit): ±0.11 for a 9×9 filter on one map."""
    return generator(rng).uniform(-1, 1, shape) / math.sqrt(math.prod(shape[1:]))


def _checked_table(connections: Any, out_maps: int, in_maps: int) -> NDArray[Any]:
    table = np.array(connections)
    if table.dtype.kind not in "iu":
        raise TypeError(f"connections must hold numbers of input maps; got dtype {table.dtype}.")
    if table.ndim != 2 or len(table) != out_maps or table.size == 0:
        raise ValueError(
            f"connections must have a row for each of {out_maps} output maps; "
            f"got shape {table.shape}."
        )
    if table.min() < 0 or table.max() >= in_maps:
        raise ValueError(f"connections must lie between 0 and {in_maps - 1}.")
    return table


class FilterBankLayer:
    """``y_j = gain_j · tanh(Σ_i W_ij ∗ x_i)``: a valid convolution over a connection table.

    Parameters
    ----------
    input : Theano or PyTensor variable
        (samples, maps, rows, columns).
    filter_shape : (int, int, int, int)
        (out maps, in maps, rows, columns).
    connections : int or (out maps, n) integer array, optional
        How many input maps, drawn at random, each output map reads, or which. By default all.
    rng : int, Generator or RandomState, optional
    W, gain : array or shared variable, optional
        (out maps, n, rows, columns) filters and (out maps,) gains to start from.

    Attributes
    ----------
    input, output : variables
    table : (out maps, n) array
    params : list
        ``[W, gain]``.
    """

    def __init__(
        self,
        input: Tensor,
        filter_shape: tuple[int, int, int, int],
        *,
        connections: Any = None,
        rng: Seed = None,
        W: Any = None,
        gain: Any = None,
    ) -> None:
        backend, x = feature_maps(input, "FilterBankLayer")
        out_maps, in_maps, rows, columns = checked_filter_shape(filter_shape, backend, x)
        rng = generator(rng)
        if np.ndim(connections) == 0:
            connections = random_table(out_maps, in_maps, connections, rng)
        self.table = _checked_table(connections, out_maps, in_maps)

        shape = *self.table.shape, rows, columns
        filters = random_filters(shape, rng) if W is None else W
        self.W = parameter(backend, "W", filters, shape, x.dtype)
        gains = np.ones(out_maps) if gain is None else gain
        self.gain = parameter(backend, "gain", gains, (out_maps,), x.dtype)

        table = Table(in_maps, tuple(map(tuple, self.table.tolist())))
        sums = backend.run(Convolve(Convolution((1, 1), (0, 0), table)), x, self.W)
        self.input = input
        self.output = backend.run(Squash(None), sums, self.gain)
        self.params = [self.W, self.gain]


class RectifyLayer:
    """The absolute value. ``params`` is empty."""

    def __init__(self, input: Tensor) -> None:
        self.input = input
        self.output = abs(graph_backend_for(input, "RectifyLayer").as_float(input))
        self.params: list[Tensor] = []
