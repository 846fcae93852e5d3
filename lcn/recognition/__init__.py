"""The multi-stage architecture of Jarrett et al. 2009. It needs the ``recognition`` extra."""

from lcn.recognition.classifiers import LinearClassifier, PyramidMatchSVM
from lcn.recognition.filters import filter_picture, gabor_filters
from lcn.recognition.network import Network, Stage
from lcn.recognition.psd import learn_filters
from lcn.recognition.storage import load, save
from lcn.recognition.training import train

__all__ = [
    "LinearClassifier",
    "Network",
    "PyramidMatchSVM",
    "Stage",
    "filter_picture",
    "gabor_filters",
    "learn_filters",
    "load",
    "save",
    "train",
]
