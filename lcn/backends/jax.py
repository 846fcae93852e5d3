"""How PyTensor's JAX mode runs our Ops. Sizes are concrete here, even if the graph's are not."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from pytensor.link.jax.dispatch import jax_funcify

from lcn import formulas
from lcn.backends import nodes
from lcn.backends.eager import EagerOperations
from lcn.backends.pytensor import PyTensorOp
from lcn.formulas import Tensor
from lcn.kernels import convolution, pooling
from lcn.settings import Convolution, Pooling, Settings


def _pull_back(function: Callable[[Tensor], Tensor], x: Tensor, g: Tensor) -> Tensor:
    return jax.vjp(function, x)[1](g)[0]


def normalize(settings: Settings, x: Tensor) -> Tensor:
    return formulas.normalize(EagerOperations(jnp), x, settings)


def normalize_gradient(settings: Settings, x: Tensor, g: Tensor) -> Tensor:
    return _pull_back(functools.partial(normalize, settings), x, g)


def convolve(settings: Convolution, x: Tensor, filters: Tensor) -> Tensor:
    convolution.output_shape(settings, x, filters)  # For its errors.
    return lax.conv_general_dilated(
        x,
        nodes.dense_filters(settings, filters)[:, :, ::-1, ::-1],
        settings.stride,
        [(size, size) for size in settings.padding],
        precision=lax.Precision.HIGHEST,  # A GPU's default, TF32, keeps three digits.
    )


def input_gradient(settings: Convolution, x: Tensor, filters: Tensor, g: Tensor) -> Tensor:
    return _pull_back(lambda a: convolve(settings, a, filters), x, g)


def filter_gradient(settings: Convolution, x: Tensor, filters: Tensor, g: Tensor) -> Tensor:
    return _pull_back(lambda a: convolve(settings, x, a), filters, g)


def _reduce(settings: Pooling, x: Tensor) -> Tensor:
    pooling.output_shape(settings, x)  # For its errors.
    window = (1, 1, *settings.shape), (1, 1, *settings.stride), "VALID"
    if settings.mode == "max":
        return lax.reduce_window(x, np.array(-np.inf, x.dtype), lax.max, *window)
    return lax.reduce_window(x, np.array(0, x.dtype), lax.add, *window) / math.prod(settings.shape)


def pool(settings: Pooling, x: Tensor, values: Tensor) -> Tensor:
    if values is x:
        return _reduce(settings, x)
    return _pull_back(functools.partial(unpool, settings, x), _reduce(settings, x), values)


def unpool(settings: Pooling, x: Tensor, values: Tensor) -> Tensor:
    return _pull_back(functools.partial(_reduce, settings), x, values)


_LOWERINGS: dict[type, Callable[..., Tensor]] = {
    nodes.Normalize: normalize,
    nodes.NormalizeGradient: normalize_gradient,
    nodes.Convolve: convolve,
    nodes.InputGradient: input_gradient,
    nodes.FilterGradient: filter_gradient,
    nodes.Pool: pool,
    nodes.Unpool: unpool,
    nodes.Tanh: lambda settings, x: jnp.tanh(x),
}


@jax_funcify.register(PyTensorOp)
def _lower(op: PyTensorOp, node: Any, **options: Any) -> Callable[..., Tensor]:
    function, dtype = _LOWERINGS[type(op.node)], node.outputs[0].dtype
    # PyTensor hands its scalar constants to JAX untyped, so a float32 can arrive as float64.
    return lambda *inputs: function(op.node.settings, *(jnp.asarray(a, dtype) for a in inputs))
