"""An activation, a normalization and a pooling in a row, and their gradient.

The window kernel takes as much of a chain as it can in one pass, and the rest runs around it.
"""

from lcn import kernels
from lcn.kernels import activation, pooling, window
from lcn.kernels.runtime.program import Array, check_gradient
from lcn.settings import Chain


def forward(chain: Chain, x: Array) -> Array:
    fused = window.fused_part(chain, x)
    if chain.activation and not fused.activation:
        x = activation.forward(chain.activation, x)
    if fused.activation or fused.pooling:
        x = window.run(fused, x, x.dtype, None)
    elif chain.normalization:
        x = kernels.normalize(chain.normalization, x, x.dtype)
    return pooling.gather(chain.pooling, x, x) if chain.pooling and not fused.pooling else x


def backward(chain: Chain, x: Array, g: Array) -> Array:
    check_gradient(g, pooling.output_shape(chain.pooling, x) if chain.pooling else x.shape)
    fused = window.fused_part(chain, x)
    outside = None if fused.activation else chain.activation
    inner = activation.forward(outside, x) if outside else x
    if chain.pooling and not fused.pooling:
        # A mean's gradient needs only the shape of what was pooled.
        g = pooling.scatter(
            chain.pooling, forward(fused, inner) if chain.pooling.mode == "max" else x, g
        )
    if fused.activation or fused.pooling:
        g = window.run(fused, inner, x.dtype, None, g)
    elif chain.normalization:
        g = kernels.normalize_gradient(chain.normalization, inner, g)
    return activation.backward(outside, x, g) if outside else g
