"""How PyTensor's JAX mode runs our Ops. Sizes are concrete here, even if the graph's are not."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from pytensor.link.jax.dispatch import jax_funcify

from lcn.backends import jax, nodes
from lcn.backends.nodes import lowerings
from lcn.backends.pytensor import PyTensorOp
from lcn.formulas import Tensor
from lcn.settings import Settings


def normalize(
    settings: Settings, x: Tensor, mask: Tensor | None = None, dtype: str | None = None
) -> Tensor:
    return jax.normalize(settings, x, mask, True, jnp.dtype(dtype or x.dtype))


def normalize_gradient(settings: Settings, x: Tensor, g: Tensor, *mask: Tensor) -> Tensor:
    return lowerings.pull_back(lambda a: normalize(settings, a, *mask), x, g)


_LOWERINGS: dict[type, Callable[..., Tensor]] = {
    nodes.Normalize: normalize,
    nodes.NormalizeGradient: normalize_gradient,
    **lowerings.LAYERS,
}


@jax_funcify.register(PyTensorOp)
def _lower(op: PyTensorOp, node: Any, **options: Any) -> Callable[..., Tensor]:
    function, settings, dtype = _LOWERINGS[type(op.node)], op.node.settings, node.outputs[0].dtype
    if isinstance(op.node, nodes.Normalize) and op.node.converts_to:
        return lambda *inputs: function(settings, *inputs, dtype=dtype)
    count = op.node.float_inputs or len(node.inputs)
    # PyTensor hands its scalar constants to JAX untyped, so a float32 can arrive as float64.
    return lambda *inputs: function(
        settings, *(jnp.asarray(a, dtype) for a in inputs[:count]), *inputs[count:]
    )
