"""How PyTensor's JAX mode runs our Ops. Sizes are concrete here, even if the graph's are not."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from pytensor.link.jax.dispatch import jax_funcify

from lcn import formulas
from lcn.backends import nodes
from lcn.backends.eager import EagerOperations
from lcn.backends.nodes import lowerings
from lcn.backends.pytensor import PyTensorOp
from lcn.formulas import Tensor
from lcn.settings import Settings


def normalize(settings: Settings, x: Tensor, mask: Tensor | None = None) -> Tensor:
    return formulas.normalize(EagerOperations(jnp), x, settings, mask)


def normalize_gradient(
    settings: Settings, x: Tensor, g: Tensor, mask: Tensor | None = None
) -> Tensor:
    return lowerings.pull_back(functools.partial(normalize, settings, mask=mask), x, g)


_LOWERINGS: dict[type, Callable[..., Tensor]] = {
    nodes.Normalize: normalize,
    nodes.NormalizeGradient: normalize_gradient,
    **lowerings.LAYERS,
}


@jax_funcify.register(PyTensorOp)
def _lower(op: PyTensorOp, node: Any, **options: Any) -> Callable[..., Tensor]:
    if isinstance(op.node, nodes.Normalize) and op.node.converts_to:
        return functools.partial(op.node.plain, EagerOperations(jnp), widest=float)
    count = op.node.float_inputs or len(node.inputs)
    function, dtype = _LOWERINGS[type(op.node)], node.outputs[0].dtype
    # PyTensor hands its scalar constants to JAX untyped, so a float32 can arrive as float64.
    return lambda *inputs: function(
        op.node.settings, *(jnp.asarray(a, dtype) for a in inputs[:count]), *inputs[count:]
    )
