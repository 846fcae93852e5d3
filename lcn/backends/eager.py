"""The formulas' operations for libraries with NumPy's interface and known shapes."""

from typing import Any

from numpy.typing import NDArray

from lcn.formulas import Tensor, Term


class EagerOperations:
    """Sums of shifted slices. They use no matrix unit, so a GPU computes them in full float32."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def window_sum(self, term: Term, taps: NDArray[Any], axis: int, *arrays: Tensor) -> Tensor:
        radius, size = len(taps) // 2, arrays[0].shape[axis]
        padding = [(radius, radius) if i == axis else (0, 0) for i in range(4)]
        padded = [self.xp.pad(a, padding) for a in arrays]
        before = (slice(None),) * axis
        return sum(
            term(*(a[(*before, slice(k, k + size))] for a in padded)) * tap
            for k, tap in enumerate(taps)
        )

    def blur(self, a: Tensor, taps: NDArray[Any], axis: int) -> Tensor:
        return self.window_sum(lambda neighbour: neighbour, taps, axis, a)
