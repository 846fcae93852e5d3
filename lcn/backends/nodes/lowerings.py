"""The layers' nodes in ``jax.lax``, for PyTensor's JAX mode."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from lcn.backends import nodes
from lcn.formulas import Tensor, gdn_gain
from lcn.kernels import convolution, gdn, pooling
from lcn.settings import Convolution, Pooling


def pull_back(function: Callable[[Tensor], Tensor], x: Tensor, g: Tensor) -> Tensor:
    return jax.vjp(function, x)[1](g)[0]


def convolve(settings: Convolution, x: Tensor, filters: Tensor, bias: Tensor = None) -> Tensor:
    convolution.output_shape(settings, x, filters)  # For its errors.
    sums = lax.conv_general_dilated(
        x,
        nodes.dense_filters(settings, filters)[:, :, ::-1, ::-1],
        settings.stride,
        [(size, size) for size in settings.padding],
        precision=lax.Precision.HIGHEST,  # A GPU's default, TF32, keeps three digits.
    )
    return sums if bias is None else sums + bias[:, None, None]


def input_gradient(settings: Convolution, x: Tensor, filters: Tensor, g: Tensor) -> Tensor:
    return pull_back(lambda a: convolve(settings, a, filters), x, g)


def filter_gradient(settings: Convolution, x: Tensor, filters: Tensor, g: Tensor) -> Tensor:
    return pull_back(lambda a: convolve(settings, x, a), filters, g)


def _reduce(settings: Pooling, x: Tensor) -> Tensor:
    pooling.pooled_shape(settings, x.shape)  # For its errors.
    window = (1, 1, *settings.shape), (1, 1, *settings.stride), "VALID"
    if settings.mode == "max":
        return lax.reduce_window(x, np.array(-np.inf, x.dtype), lax.max, *window)
    return lax.reduce_window(x, np.array(0, x.dtype), lax.add, *window) / math.prod(settings.shape)


def pool(settings: Pooling, x: Tensor, values: Tensor = None) -> Tensor:
    if values is None or values is x:
        return _reduce(settings, x)
    return pull_back(functools.partial(unpool, settings, x), _reduce(settings, x), values)


def unpool(settings: Pooling, x: Tensor, values: Tensor) -> Tensor:
    return pull_back(functools.partial(_reduce, settings), x, values)


def squash(settings: None, x: Tensor, gain: Tensor) -> Tensor:
    return jnp.tanh(x) * gain[:, None, None]


def gdn_factor(inverse: bool, x: Tensor, weights: Tensor) -> Tensor:
    gdn.check_maps(x, weights)
    mix = functools.partial(convolve, Convolution((1, 1), (0, 0)))
    return gdn_gain(jnp, mix, inverse, x, weights)


def divide(inverse: bool, x: Tensor, weights: Tensor) -> Tensor:
    return x * gdn_factor(inverse, x, weights)


def divide_gradient(number: int, inverse: bool, *inputs: Tensor) -> Tensor:
    x, weights, _, g = inputs
    return jax.vjp(functools.partial(divide, inverse), x, weights)[1](g)[number]


LAYERS: dict[type, Callable[..., Tensor]] = {
    nodes.Convolve: convolve,
    nodes.InputGradient: input_gradient,
    nodes.FilterGradient: filter_gradient,
    nodes.BiasGradient: lambda settings, g: g.sum(axis=(0, 2, 3)),
    nodes.Product: lambda settings, a, b: jnp.dot(a, b, precision=lax.Precision.HIGHEST),
    nodes.Pool: pool,
    nodes.Unpool: unpool,
    nodes.Squash: squash,
    nodes.SquashGradient: lambda _, x, gain, g: pull_back(lambda a: squash(None, a, gain), x, g),
    nodes.GainGradient: lambda _, x, gain, g: pull_back(lambda a: squash(None, x, a), gain, g),
    nodes.GDN: divide,
    nodes.GDNFromGain: lambda _, x, gain: x * gain,
    nodes.GDNGain: gdn_factor,
    nodes.GDNGradient: functools.partial(divide_gradient, 0),
    nodes.GDNWeightGradient: functools.partial(divide_gradient, 1),
    nodes.Tanh: lambda settings, x: jnp.tanh(x),
}
