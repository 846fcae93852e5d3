"""Convolution, its gradients and matrix products, all as one product with maps in the lanes."""

from lcn.kernels.convolution.direct import (
    bias_gradient,
    densified,
    filter_gradient,
    forward,
    input_gradient,
    output_shape,
)
from lcn.kernels.convolution.matrices import matmul

__all__ = [
    "bias_gradient",
    "densified",
    "filter_gradient",
    "forward",
    "input_gradient",
    "matmul",
    "output_shape",
]
