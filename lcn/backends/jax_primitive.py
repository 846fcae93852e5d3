"""A JAX primitive for a normalization and its first derivatives.

``jax.custom_vjp`` would forbid ``jvp``, and would have to choose between the kernel and the formula
before the platform is known. The operands are ``x``, then the mask if there is one, then for a
derivative the array that it is linear in.
"""

import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from lcn import formulas, kernels
from lcn.backends.eager import EagerOperations
from lcn.formulas import Tensor
from lcn.settings import Settings

# With fewer values, XLA has run the formula before a call into Python would return.
FEWEST_VALUES = 4096

_primitive = Primitive("lcn_normalize")


class _Operations(EagerOperations):
    def ones_along(self, like: Tensor, axis: int) -> Tensor:
        # Not from a slice of `like`, which explicit sharding forbids.
        return jnp.ones([n if i == axis else 1 for i, n in enumerate(like.shape)], like.dtype)


OPERATIONS = _Operations(jnp)


class Call(NamedTuple):
    settings: Settings
    kind: Literal["value", "tangent", "gradient"] = "value"
    # How many axes `vmap` has put in front. Joining them to the samples would undo a sharding.
    mapped: int = 0

    def bind(self, *operands: Tensor) -> Tensor:
        return _primitive.bind(*operands, call=self)

    def unpack(self, operands: Any) -> tuple[Tensor, list[Tensor], Tensor | None]:
        x, *mask = operands
        linear = None if self.kind == "value" else mask.pop()
        return x, mask, linear

    def formula(self, *operands: Tensor) -> Tensor:
        x, mask, linear = self.unpack(operands)
        if self.mapped:
            axes = [0 if a.shape[0] == x.shape[0] else None for a in operands]
            inputs = [a[0] if axis is None else a for a, axis in zip(operands, axes, strict=True)]
            return jax.vmap(self._replace(mapped=self.mapped - 1).formula, axes)(*inputs)

        def normalize(a: Tensor) -> Tensor:
            return formulas.normalize(OPERATIONS, a, self.settings, *mask)

        if self.kind == "value":
            return normalize(x)
        if self.kind == "tangent":
            return jax.jvp(normalize, [x], [linear])[1]
        return jax.vjp(normalize, x)[1](linear)[0]

    def kernel(self, *operands: Tensor) -> Tensor:
        samples = operands[0].shape[: self.mapped + 1]

        def as_batch(buffer: Any) -> Any:
            array = np.asarray(buffer)
            rest = array.shape[len(samples) :]
            if array.shape != (*samples, *rest):
                array = np.broadcast_to(array, (*samples, *rest))
            return array.reshape(math.prod(samples), *rest)

        def run(context: Any, out: Any, *buffers: Any) -> None:
            x, mask, g = self.unpack(map(as_batch, buffers))
            kernels.run(self.settings, as_batch(out), x, g, mask[0] if mask else None)

        return buffer_callback(run, operands[0])(*operands)


def _kernel_fits(context: Any, call: Call) -> bool:
    module, x = context.module_context, call.unpack(context.avals_in)[0]
    return (
        call.kind != "tangent"
        and tuple(module.platforms) == ("cpu",)
        # XLA cannot split a callback between devices, and would gather the batch for it.
        and getattr(module.axis_context, "num_devices", None) == 1
        and not module.lowering_parameters.for_export  # A file cannot hold a callback.
        and x.size >= FEWEST_VALUES
    )


def _lower(context: Any, *operands: Any, call: Call) -> Any:
    function = call.kernel if _kernel_fits(context, call) else call.formula
    return mlir.lower_fun(function, multiple_results=False)(context, *operands)


def _jvp(primals: Any, tangents: Any, *, call: Call) -> tuple[Tensor, Tensor]:
    (x, *others), dx = primals, ad.instantiate_zeros(tangents[0])
    if call.kind == "value":
        return call.bind(*primals), call._replace(kind="tangent").bind(*primals, dx)
    # A derivative is linear in its last operand. How it varies with x, only the formula knows.
    tangent = call.bind(*primals[:-1], ad.instantiate_zeros(tangents[-1]))
    if not isinstance(tangents[0], ad.Zero):
        tangent += jax.jvp(lambda a: call.formula(a, *others), [x], [dx])[1]
    return call.bind(*primals), tangent


def _transpose(cotangent: Any, *operands: Any, call: Call) -> list[Any]:
    if call.kind == "value":
        raise TypeError("A normalization cannot be transposed as a linear function. Use jax.vjp.")
    *fixed, _ = operands
    transposed = call._replace(kind="gradient" if call.kind == "tangent" else "tangent")
    return [*[None] * len(fixed), transposed.bind(*fixed, ad.instantiate_zeros(cotangent))]


def _batch(operands: Any, axes: Any, *, call: Call) -> tuple[Tensor, int]:
    stacks = [
        a[None] if axis is None else jnp.moveaxis(a, axis, 0)
        for a, axis in zip(operands, axes, strict=True)
    ]
    (count,) = jnp.broadcast_shapes(*(a.shape[:1] for a in stacks))
    full = [a if a.dtype == bool else jnp.broadcast_to(a, (count, *a.shape[1:])) for a in stacks]
    return call._replace(mapped=call.mapped + 1).bind(*full), 0


_primitive.def_impl(lambda *operands, call: call.formula(*operands))  # For jax.disable_jit.
_primitive.def_abstract_eval(lambda x, *others, call: x.update(weak_type=False))
mlir.register_lowering(_primitive, _lower)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
