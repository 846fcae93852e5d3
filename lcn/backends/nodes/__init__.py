"""The kernels as graph nodes, in terms that Theano and PyTensor share.

Each library has a single Op, which holds one of these. A node has one output, and inputs of its
float type unless it converts them itself. Pickles name the nodes as attributes of this package.
"""

from lcn.backends.nodes.base import Node, Shape
from lcn.backends.nodes.chains import Chained, ChainGradient, FilterBank
from lcn.backends.nodes.gains import GainGradient, Squash, SquashGradient
from lcn.backends.nodes.gdn import GDN, GDNFromGain, GDNGain, GDNGradient, GDNWeightGradient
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
    "GDN",
    "BiasGradient",
    "ChainGradient",
    "Chained",
    "Convolve",
    "FilterBank",
    "FilterGradient",
    "GDNFromGain",
    "GDNGain",
    "GDNGradient",
    "GDNWeightGradient",
    "GainGradient",
    "InputGradient",
    "Node",
    "Normalize",
    "NormalizeGradient",
    "Pool",
    "Product",
    "Shape",
    "Squash",
    "SquashGradient",
    "Tanh",
    "Unpool",
    "dense_filters",
]
