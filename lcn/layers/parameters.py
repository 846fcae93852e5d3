"""Inputs and trainable parameters, as the layers share them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn.backends import backend_for, graph_backend_for
from lcn.backends.graph import GraphBackend
from lcn.formulas import Tensor

Seed = int | np.random.Generator | np.random.RandomState | None


def feature_maps(input: Any, layer: str) -> tuple[GraphBackend, Tensor]:
    backend = graph_backend_for(input, layer)
    x = backend.as_float(input)
    if x.ndim != 4:
        raise ValueError(
            f"The input of {layer} must have 4 axes (samples, maps, rows, columns); got {x.ndim}."
        )
    return backend, x


def generator(rng: Seed) -> np.random.Generator | np.random.RandomState:
    return rng if isinstance(rng, np.random.RandomState) else np.random.default_rng(rng)


def glorot_uniform(shape: tuple[int, ...], rng: Seed) -> NDArray[np.float64]:
    bound = math.sqrt(6 / ((shape[0] + shape[1]) * math.prod(shape[2:])))
    return generator(rng).uniform(-bound, bound, shape)


def parameter(
    backend: GraphBackend, name: str, value: Any, shape: tuple[int, ...], dtype: str
) -> Tensor:
    """A new shared variable for an array. A variable is used as it is, so layers can share it."""
    if not backend_for(value).symbolic:
        value = backend.library.shared(np.array(value, dtype), name=name)
    elif backend_for(value) is not backend:
        raise TypeError(f"{name} and the input belong to different graph libraries.")
    if value.dtype != dtype:
        raise TypeError(f"{name} is {value.dtype}, but the input is {dtype}. Cast one of them.")
    if hasattr(value, "get_value") and (found := value.get_value(borrow=True).shape) != shape:
        raise ValueError(f"{name} must have shape {shape}; got {found}.")
    return value


def with_shape(backend: GraphBackend, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """PyTensor's types hold sizes, which lets later layers check theirs. Theano's do not."""
    return backend.xp.specify_shape(values, shape) if hasattr(values.type, "shape") else values
