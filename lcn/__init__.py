"""Normalization layers for Theano and PyTensor CNNs, and fast functions for images."""

from lcn.backends.loading import describe_backend, load_backend
from lcn.functional import (
    METHODS,
    divisive_norm,
    global_contrast_norm,
    jarrett_norm,
    local_contrast_norm,
    local_moments,
    local_response_norm,
    local_standardize,
    normalize,
    pinto_norm,
    subtractive_norm,
)
from lcn.kernels.runtime.threads import get_num_threads, set_num_threads
from lcn.layers.conv import ConvLayer
from lcn.layers.dense import DenseLayer, SoftmaxLayer
from lcn.layers.filter_bank import FilterBankLayer, RectifyLayer
from lcn.layers.gdn import GDNLayer
from lcn.layers.norm import NormLayer
from lcn.layers.pool import PoolLayer
from lcn.windows import gaussian_filter

__version__ = "0.1.0"

__all__ = [
    "METHODS",
    "ConvLayer",
    "DenseLayer",
    "FilterBankLayer",
    "GDNLayer",
    "NormLayer",
    "PoolLayer",
    "RectifyLayer",
    "SoftmaxLayer",
    "describe_backend",
    "divisive_norm",
    "gaussian_filter",
    "get_num_threads",
    "global_contrast_norm",
    "jarrett_norm",
    "load_backend",
    "local_contrast_norm",
    "local_moments",
    "local_response_norm",
    "local_standardize",
    "normalize",
    "pinto_norm",
    "set_num_threads",
    "subtractive_norm",
]
