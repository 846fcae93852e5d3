"""The kernels as graph nodes, in terms that Theano and PyTensor share.

Each library has a single Op, which holds one of these. A node has one output, and inputs of its
float type unless it converts them itself. Pickles name the nodes as attributes of this package.
"""

from lcn.backends.nodes.base import Node, Shape
from lcn.backends.nodes.chains import Chained, ChainGradient
from lcn.backends.nodes.layers import (
    BiasGradient,
    Convolve,
    FilterGradient,
    InputGradient,
    Pool,
    Product,
    Tanh,
    Unpool,
    dense_filters,
)
from lcn.backends.nodes.normalization import Normalize, NormalizeGradient

__all__ = [
    "BiasGradient",
    "ChainGradient",
    "Chained",
    "Convolve",
    "FilterGradient",
    "InputGradient",
    "Node",
    "Normalize",
    "NormalizeGradient",
    "Pool",
    "Product",
    "Shape",
    "Tanh",
    "Unpool",
    "dense_filters",
]
