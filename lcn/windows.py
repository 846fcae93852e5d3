"""Windows: their Gaussian weights, and how often they fit on a map."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcn import checks

KernelShape = int | tuple[int, int]

MAX_WINDOW = 4095


def odd_size(name: str, size: int) -> int:
    if size > MAX_WINDOW:
        raise ValueError(f"{name} must be at most {MAX_WINDOW}; got {size}.")
    if size % 2 == 0:
        raise ValueError(
            f"{name} must be odd, so that the window has a centre; got {size}. "
            f"Use {size - 1} or {size + 1}."
        )
    return size


class Window(NamedTuple):
    """A separable Gaussian window."""

    rows: int
    columns: int
    sigma: float

    @classmethod
    def checked(cls, kernel_shape: Any, sigma: Any) -> "Window":
        rows, columns = checks.pair("kernel_shape", kernel_shape)
        return cls(
            odd_size("kernel_shape", rows),
            odd_size("kernel_shape", columns),
            checks.positive("sigma", sigma, allow_infinity=True),
        )

    def taps(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The weights down a column and along a row. Each set sums to 1."""
        return self._taps(self.rows), self._taps(self.columns)

    def _taps(self, size: int) -> NDArray[np.float64]:
        weights = np.exp(-0.5 * ((np.arange(size) - size // 2) / self.sigma) ** 2)
        return weights / weights.sum()


def gaussian_filter(kernel_shape: KernelShape = 9, sigma: float = 2.0) -> NDArray[np.float64]:
    """Return the window ``w[p, q] ∝ exp(-(p² + q²) / 2σ²)``, centred and summing to 1.

    Parameters
    ----------
    kernel_shape : int or (int, int)
        Odd size, or odd (rows, columns).
    sigma : float
        Standard deviation in pixels. ``math.inf`` gives the flat window.
    """
    return np.outer(*Window.checked(kernel_shape, sigma).taps())


def positions(name: str, size: int, window: int, stride: int, padding: int = 0) -> int:
    """How many times a filter or a pool fits along one axis of a map."""
    if size + 2 * padding < window:
        raise ValueError(f"{name} spans {window} pixels, but the input has only {size}.")
    return (size + 2 * padding - window) // stride + 1
