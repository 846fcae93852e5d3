"""JAX arrays: the kernels on one CPU device, and the formulas wherever else a program runs."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from lcn.backends import integers
from lcn.backends.base import Backend, float_type
from lcn.backends.jax_primitive import OPERATIONS, Call
from lcn.formulas import Tensor
from lcn.settings import Settings


@functools.partial(jax.jit, static_argnames=("settings", "fused", "dtype"))
def normalize(
    settings: Settings, x: Tensor, mask: Tensor | None, fused: bool, dtype: Any
) -> Tensor:
    """``dtype`` is that of the result. A half type is computed in float32."""
    if x.size == 0:
        return x.astype(dtype)
    precision = jnp.float64 if dtype == jnp.float64 else jnp.float32
    if integers.may_lose_digits(x.dtype, precision, settings):
        x = integers.as_floats(OPERATIONS, x, settings, mask, lambda a: a.astype(float))
    else:
        x = x.astype(precision)
    operands = (x,) if mask is None else (x, mask)
    call = Call(settings)
    return (call.bind if fused else call.formula)(*operands).astype(dtype)


def _result_type(dtype: Any) -> Any:
    return dtype if jnp.issubdtype(dtype, jnp.floating) else float_type(dtype)


class JaxBackend(Backend):
    def as_tensor(self, x: Any) -> Tensor:
        return x if isinstance(x, jax.Array) else jnp.asarray(x)

    def as_float(self, x: Any) -> Tensor:
        x = self.as_tensor(x)
        return x if _result_type(x.dtype).itemsize == 8 else x.astype(jnp.float32)

    def constant(self, array: NDArray[Any], like: Tensor) -> Tensor:
        return jnp.asarray(array, like.dtype)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return jnp.matmul(a, b, precision="highest")  # A GPU's default keeps three digits.

    def to_numpy(self, x: Tensor) -> NDArray[Any]:
        if any(device.platform != "cpu" for device in x.devices()):
            raise TypeError("X is on a device. Copy it to the host with jax.device_get(X).")
        return np.asarray(x)

    def normalize(
        self, x: Tensor, settings: Settings, fused: bool, mask: Tensor | None = None
    ) -> Tensor:
        return normalize(settings, x, mask, fused, _result_type(x.dtype))


BACKEND = JaxBackend()
