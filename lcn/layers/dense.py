"""Fully connected layers."""

import math
from typing import Any

import numpy as np

from lcn import checks
from lcn.backends import graph_backend_for
from lcn.backends.nodes import Product
from lcn.formulas import Tensor
from lcn.layers.parameters import Seed, glorot_uniform, parameter


class DenseLayer:
    """``input @ W + b`` on flattened samples, with no activation.

    Parameters
    ----------
    input : Theano or PyTensor variable
        Samples on the first axis.
    n_in, n_out : int
        The number of values in a sample, before and after.
    rng : int, Generator or RandomState, optional
        Draws the weights, from Glorot and Bengio's uniform distribution.
    W, b : array or shared variable, optional
        (n_in, n_out) weights and (n_out,) biases to start from.
    """

    def __init__(
        self,
        input: Tensor,
        n_in: int,
        n_out: int,
        *,
        rng: Seed = None,
        W: Any = None,
        b: Any = None,
    ) -> None:
        backend = graph_backend_for(input, type(self).__name__)
        x = backend.as_float(input)
        if x.ndim < 2:
            raise ValueError(f"The input must have samples on its first axis; got {x.ndim} axes.")
        shape = checks.integer("n_in", n_in), checks.integer("n_out", n_out)
        known: Any = backend.static_shape(x)[1:]
        if None not in known and math.prod(known) != n_in:
            raise ValueError(f"n_in is {n_in}, but a sample of the input has shape {known}.")
        weights = glorot_uniform(shape, rng) if W is None else W
        self.W = parameter(backend, "W", weights, shape, x.dtype)
        self.b = parameter(backend, "b", np.zeros(n_out) if b is None else b, shape[1:], x.dtype)
        self.input = input
        samples, *sizes = (x.shape[axis] for axis in range(x.ndim))
        rows = x if x.ndim == 2 else x.reshape((samples, math.prod(sizes[1:], start=sizes[0])))
        self.output = backend.run(Product(None), rows, self.W) + self.b
        self.params = [self.W, self.b]


class SoftmaxLayer(DenseLayer):
    """A `DenseLayer` whose ``output`` holds class probabilities.

    Attributes
    ----------
    log_output : variable
        Their logarithms, computed stably.
    prediction : variable
        The likeliest class of each sample.
    """

    def __init__(self, input: Tensor, n_in: int, n_out: int, **options: Any) -> None:
        super().__init__(input, n_in, n_out, **options)
        backend = graph_backend_for(input, type(self).__name__)
        xp, scores = backend.xp, self.output
        peak = backend.library.gradient.disconnected_grad(scores).max(axis=1, keepdims=True)
        shifted = scores - peak
        self.log_output = shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))
        self.output = xp.exp(self.log_output)
        self.prediction = scores.argmax(axis=1)
        self._classes = np.arange(n_out, dtype="int32")

    def negative_log_likelihood(self, labels: Tensor) -> Tensor:
        """The mean cross-entropy, for a vector of class numbers."""
        xp = graph_backend_for(self.output, type(self).__name__).xp
        is_label = xp.eq(labels[:, None], self._classes)
        total = xp.where(is_label, self.log_output, 0).sum()
        # Not `mean`, whose count comes with a check that JAX warns about.
        return -total / self.log_output.shape[0].astype(total.dtype)
