"""An activation, a normalization and a pooling in a row, and their gradient."""

from lcn import kernels
from lcn.kernels import activation, pooling
from lcn.kernels.runtime.program import Array
from lcn.settings import Chain


def forward(chain: Chain, x: Array) -> Array:
    if chain.activation:
        x = activation.forward(chain.activation, x)
    if chain.normalization:
        x = kernels.normalize(chain.normalization, x, x.dtype)
    return pooling.gather(chain.pooling, x, x) if chain.pooling else x


def backward(chain: Chain, x: Array, g: Array) -> Array:
    active = activation.forward(chain.activation, x) if chain.activation else x
    if chain.pooling:
        g = pooling.scatter(
            chain.pooling, forward(Chain(None, chain.normalization, None), active), g
        )
    if chain.normalization:
        g = kernels.normalize_gradient(chain.normalization, active, g)
    return activation.backward(chain.activation, x, g) if chain.activation else g
