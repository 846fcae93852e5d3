"""A normalization and its gradient."""

from typing import TYPE_CHECKING

import numpy as np

from lcn import formulas, kernels
from lcn.backends.nodes.base import Array, Node
from lcn.formulas import Tensor

if TYPE_CHECKING:
    from lcn.backends.graph import GraphBackend


class Normalize(Node):
    like = 0

    def compute(self, *arrays: Array) -> Array:
        (x,) = arrays
        return kernels.normalize(self.settings, x, np.dtype(self.converts_to or x.dtype))

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return formulas.normalize(backend, x.astype(self.converts_to or x.dtype), self.settings)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        (x,) = inputs
        return [
            backend.run(NormalizeGradient(self.settings), x.astype(self.converts_to or x.dtype), g)
        ]


class NormalizeGradient(Node):
    like = 0

    def compute(self, *arrays: Array) -> Array:
        return kernels.normalize_gradient(self.settings, *arrays)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        x, g = inputs
        return backend.pull_back(formulas.normalize(backend, x, self.settings), x, g)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        # One input may be computed from the other. Copies make the derivatives partial.
        copies = [a.copy() for a in inputs]
        return list(backend.pull_back(self.plain(backend, *copies), copies, g))
