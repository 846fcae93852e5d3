"""An activation, a normalization and a pooling in a row, and their gradient.

The window kernel takes as much of a chain as it can in one pass, and the rest runs around it.
"""

from lcn import kernels
from lcn.kernels import activation, pooling, window
from lcn.kernels.runtime.program import Array, check_gradient, empty
from lcn.settings import Chain


def _run_fused(fused: Chain, x: Array, g: Array | None) -> Array:
    if not fused.normalization:
        return x if g is None else g
    pooled = g is None and fused.pooling
    out = empty(pooling.pooled_shape(pooled, x.shape) if pooled else x.shape, x.dtype)
    if fused.activation or fused.pooling:
        window.run(fused, out, x, g, None)
        return out
    return kernels.run(fused.normalization, out, x, g, None)


def forward(chain: Chain, x: Array) -> Array:
    fused = window.fused_part(chain, x)
    if chain.activation and not fused.activation:
        x = activation.forward(chain.activation, x)
    x = _run_fused(fused, x, None)
    return pooling.gather(chain.pooling, x, x) if chain.pooling and not fused.pooling else x


def backward(chain: Chain, x: Array, g: Array) -> Array:
    check_gradient(g, pooling.pooled_shape(chain.pooling, x.shape) if chain.pooling else x.shape)
    fused = window.fused_part(chain, x)
    outside = None if fused.activation else chain.activation
    inner = activation.forward(outside, x) if outside else x
    if chain.pooling and not fused.pooling:
        # A mean's gradient needs only the shape of what was pooled.
        unpooled = _run_fused(fused, inner, None) if chain.pooling.mode == "max" else x
        g = pooling.scatter(chain.pooling, unpooled, g)
    g = _run_fused(fused, inner, g)
    return activation.backward(outside, x, g) if outside else g
