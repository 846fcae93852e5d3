"""The formulas' operations for libraries with NumPy's interface and known shapes."""

from typing import Any

from numpy.typing import NDArray

from lcn.formulas import Tensor, Term


class EagerOperations:
    """Sums of shifted slices. They use no matrix unit, so a GPU computes them in full float32."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def _neighbours(self, a: Tensor, count: int, axis: int) -> list[Tensor]:
        padded = self.xp.pad(a, [(count // 2 * (i == axis),) * 2 for i in range(4)])
        return [padded[(*[slice(None)] * axis, slice(k, k + a.shape[axis]))] for k in range(count)]

    def window_sum(self, term: Term, taps: NDArray[Any], axis: int, *arrays: Tensor) -> Tensor:
        shifted = [(a, self._neighbours(a, len(taps), axis)) for a in arrays]
        return sum(term(*(a - near[k] for a, near in shifted)) * tap for k, tap in enumerate(taps))

    def blur(self, a: Tensor, taps: NDArray[Any], axis: int) -> Tensor:
        near = self._neighbours(a, len(taps), axis)
        return sum(near[k] * tap for k, tap in enumerate(taps))
