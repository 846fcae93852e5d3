"""A normalization and its gradient."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lcn import formulas, kernels
from lcn.backends import integers, numpy
from lcn.backends.nodes.base import Array, Node
from lcn.formulas import Operations, Tensor
from lcn.settings import described

if TYPE_CHECKING:
    from lcn.backends.graph import GraphBackend


class _Normalization(Node):
    """After the float inputs comes the mask, if there is one."""

    like = 0

    def __str__(self) -> str:
        return f"{super().__str__()}{{{described(self.settings)}}}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickle's protocols 0 and 1 build tuples without the constructors that migrate them.
        vars(self).update(state, settings=type(state["settings"])(*state["settings"]))


class Normalize(_Normalization):
    float_inputs = 1

    def compute(self, *arrays: Array) -> Array:
        x, *mask = arrays
        return numpy.normalize(self.settings, x, np.dtype(self.converts_to or x.dtype), *mask)

    def _floats(self, ops: Operations, inputs: tuple[Tensor, ...]) -> Tensor:
        x, mask = inputs[0], inputs[1] if len(inputs) > 1 else None
        dtype = self.converts_to or x.dtype
        if not integers.may_lose_digits(x.dtype, dtype, self.settings):
            return x.astype(dtype)
        return integers.as_floats(ops, x, self.settings, mask, lambda a: a.astype("float64"))

    def plain(self, backend: Operations, *inputs: Tensor) -> Tensor:
        floats = self._floats(backend, inputs)
        y = formulas.normalize(backend, floats, self.settings, *inputs[1:])
        return y.astype(self.converts_to or y.dtype)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        x, *mask = inputs
        gradient = backend.run(
            NormalizeGradient(self.settings), self._floats(backend, inputs), g, *mask
        )
        dtype = self.converts_to or x.dtype
        return [gradient.astype(dtype), *(a.zeros_like(dtype) for a in mask)]


class NormalizeGradient(_Normalization):
    float_inputs = 2

    def compute(self, *arrays: Array) -> Array:
        return kernels.normalize_gradient(self.settings, *arrays)

    def plain(self, backend: "GraphBackend", *inputs: Tensor) -> Tensor:
        x, g, *mask = inputs
        return backend.pull_back(formulas.normalize(backend, x, self.settings, *mask), x, g)

    def gradients(self, backend: "GraphBackend", g: Tensor, *inputs: Tensor) -> list[Tensor]:
        # One input may be computed from the other. Copies make the derivatives partial.
        copies, mask = [a.copy() for a in inputs[:2]], inputs[2:]
        gradients = backend.pull_back(self.plain(backend, *copies, *mask), copies, g)
        return [*gradients, *(a.zeros_like(g.dtype) for a in mask)]
