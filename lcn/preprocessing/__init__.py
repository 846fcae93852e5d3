"""scikit-learn transformers that take and return batches of images. They fit on NumPy or Dask."""

from lcn.preprocessing.divisive import DivisiveNormalization
from lcn.preprocessing.linear import ZCA, MeanSubtraction
from lcn.preprocessing.normalizer import Normalizer

__all__ = ["ZCA", "DivisiveNormalization", "MeanSubtraction", "Normalizer"]
