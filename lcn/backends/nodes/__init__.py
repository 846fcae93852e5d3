"""The kernels as graph nodes, in terms that Theano and PyTensor share.

Each library has a single Op, which holds one of these. A node has one output, and inputs of its
float type unless it converts them itself. Pickles name the nodes as attributes of this package.
"""

from lcn.backends.nodes.base import Node, Shape
from lcn.backends.nodes.layers import (
    Convolve,
    FilterGradient,
    InputGradient,
    Pool,
    Tanh,
    Unpool,
    dense_filters,
)
from lcn.backends.nodes.normalization import Normalize, NormalizeGradient

__all__ = [
    "Convolve",
    "FilterGradient",
    "InputGradient",
    "Node",
    "Normalize",
    "NormalizeGradient",
    "Pool",
    "Shape",
    "Tanh",
    "Unpool",
    "dense_filters",
]
