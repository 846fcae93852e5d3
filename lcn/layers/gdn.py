"""The trainable divisive normalization."""

from typing import Any

import numpy as np

from lcn import checks
from lcn.backends.nodes import GDN
from lcn.formulas import Tensor
from lcn.layers.parameters import feature_maps, parameter, with_shape

_LEAST_B = 1e-6


class GDNLayer:
    """``y_i = x_i / √(b_i + Σ_j c_ij · x_j²)`` over the maps at each position.

    Generalized divisive normalization, after Ballé, Laparra and Simoncelli 2016. It starts at
    ``b = 1`` and ``c = 0.1 · I``.

    Parameters
    ----------
    input : Theano or PyTensor variable
        (samples, maps, rows, columns).
    maps : int
    inverse : bool
        Whether to multiply by the root, as a decoder does.
    beta, gamma : array or shared variable, optional
        (maps,) and (maps, maps) parameters to start from. A shared variable is used, not copied.

    Attributes
    ----------
    input, output : variables
    params : list
        ``[beta, gamma]``, which may take any values.
    b, c : variables
        ``|beta| + 1e-6`` and ``|gamma|``. The slope at zero is 1, so a weight there can grow.
    """

    def __init__(
        self,
        input: Tensor,
        maps: int,
        *,
        inverse: bool = False,
        beta: Any = None,
        gamma: Any = None,
    ) -> None:
        backend, x = feature_maps(input, "GDNLayer")
        maps, xp = checks.integer("maps", maps), backend.xp
        if (found := backend.static_shape(x)[1]) not in (None, maps):
            raise ValueError(f"maps is {maps}, but the input has {found}.")
        beta = np.full(maps, 1 - _LEAST_B) if beta is None else beta
        gamma = 0.1 * np.eye(maps) if gamma is None else gamma
        self.beta = parameter(backend, "beta", beta, (maps,), x.dtype)
        self.gamma = parameter(backend, "gamma", gamma, (maps, maps), x.dtype)

        def magnitude(a: Tensor, *shape: int) -> Tensor:
            a = with_shape(backend, a, shape)
            return xp.where(a < 0, -a, a)  # Theano's `abs` has no slope at zero.

        self.b = magnitude(self.beta, maps) + backend.constant(_LEAST_B, x)
        self.c = magnitude(self.gamma, maps, maps)
        weights = xp.concatenate([self.c, self.b[:, None]], axis=1)
        self.input = input
        self.output = backend.run(GDN(checks.flag("inverse", inverse)), x, weights)
        self.params = [self.beta, self.gamma]
