"""The formulas' operations for libraries with NumPy's interface and known shapes."""

from typing import Any

import numpy as np

from lcn.formulas import Taps, Tensor, Term
from lcn.windows import REPEATING, Border, source_of


class EagerOperations:
    """Sums of shifted slices. They use no matrix unit, so a GPU computes them in full float32.

    Besides what the formulas call, ``xp`` has ``asarray``, ``finfo``, ``ones_like``, ``pad`` and
    ``concatenate``.
    """

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def constant(self, value: float, like: Tensor) -> Tensor:
        return self.xp.asarray(value, dtype=like.dtype)

    def largest(self, like: Tensor) -> float:
        return float(self.xp.finfo(like.dtype).max)

    def ones_along(self, like: Tensor, axis: int) -> Tensor:
        line = tuple(slice(None if i == axis else 1) for i in range(like.ndim))
        return self.xp.ones_like(like[line])

    def extended(self, a: Tensor, radius: int, axis: int, border: Border) -> Tensor:
        """``a`` with what the border shows beyond both ends of an axis."""
        size = a.shape[axis]
        if border not in REPEATING or not size:
            return self.xp.pad(a, [(radius * (i == axis),) * 2 for i in range(a.ndim)])
        before, after = (
            a[(*[slice(None)] * axis, source_of(np, start + np.arange(radius), size, border))]
            for start in (-radius, size)
        )
        return self.xp.concatenate([before, a, after], axis)

    def _neighbours(self, a: Tensor, count: int, axis: int, border: Border) -> list[Tensor]:
        longer = self.extended(a, count // 2, axis, border)
        return [longer[(*[slice(None)] * axis, slice(k, k + a.shape[axis]))] for k in range(count)]

    def blur(self, a: Tensor, taps: Taps, axis: int, border: Border) -> Tensor:
        near = self._neighbours(a, len(taps), axis, border)
        return sum(near[k] * tap for k, tap in enumerate(taps.tolist()))

    def window_sum(
        self, term: Term, taps: Taps, axis: int, border: Border, *arrays: Tensor
    ) -> Tensor:
        shifted = [(a, self._neighbours(a, len(taps), axis, border)) for a in arrays]
        return sum(
            term(*(a - near[k] for a, near in shifted)) * tap for k, tap in enumerate(taps.tolist())
        )
