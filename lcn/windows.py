"""Windows: their weights, what they see beyond the border, and how often they fit on a map."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcn import checks

KernelShape = int | Sequence[int]
Sigma = float | Sequence[float]
Border = Literal["renormalize", "zero", "reflect", "mirror", "nearest"]

# The borders that repeat the map's own pixels.
REPEATING = ("reflect", "mirror", "nearest")

MAX_WINDOW = 4095
_LARGEST_WITHOUT_SIGMA = 21


class Default(NamedTuple):
    """A method's own window."""

    size: int
    sigma: float


CLASSIC = Default(9, 2.0)


def odd_size(name: str, size: int) -> int:
    if size > MAX_WINDOW:
        raise ValueError(f"{name} must be at most {MAX_WINDOW}; got {size}.")
    if size % 2 == 0:
        raise ValueError(
            f"{name} must be odd, so that the window has a centre; got {size}. "
            f"Use {size - 1} or {size + 1}."
        )
    return size


def _for_each_axis(name: str, value: Any, axes: int) -> tuple[Any, ...]:
    values = checks.one_or_many(value, axes)
    if len(values) != axes:
        raise ValueError(
            f"{name} must be one value, or one for each axis of the window, which has {axes}; "
            f"got {value!r}."
        )
    return values


def _size_for(sigma: float, least: int) -> int:
    if sigma == math.inf:
        return least
    if sigma > MAX_WINDOW // 2 / 2:
        raise ValueError(
            f"sigma={sigma:g} needs a window of more than {MAX_WINDOW}, which is the limit. "
            "Pass a kernel_shape, or a smaller sigma."
        )
    return max(least, 2 * math.ceil(2 * sigma) + 1)


def _checked_weights(line: Any) -> tuple[float, ...]:
    weights = np.asarray(line)
    if weights.dtype.kind not in "biuf":
        raise TypeError(f"window must hold real numbers; got {line!r}.")
    if weights.ndim != 1 or not weights.size:
        raise ValueError(f"window must be a 1-D array, or one for each axis; got {line!r}.")
    odd_size("The length of window", len(weights))
    weights = weights.astype(np.float64)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError(f"window must be finite, non-negative and not all zero; got {line!r}.")
    weights /= weights.max()
    if abs(weights - weights[::-1]).max() > 1e-6:
        raise ValueError(f"window must be symmetric about its centre; got {line!r}.")
    return tuple(((weights + weights[::-1]) / 2).tolist())


class _WindowFields(NamedTuple):
    sizes: tuple[int, ...]
    sigmas: tuple[float, ...]
    weights: tuple[tuple[float, ...], ...]  # The user's own. Either these or the sigmas are empty.


class Window(_WindowFields):
    """A separable window over one to three axes."""

    __slots__ = ()

    def __new__(cls, sizes: Any, sigmas: Any = (), weights: Any = ()) -> "Window":
        if isinstance(sizes, int):  # Pickles may hold (rows, columns, sigma).
            sizes, sigmas, weights = (sizes, sigmas), (weights, weights), ()
        return super().__new__(cls, sizes, sigmas, weights)

    @classmethod
    def checked(
        cls, kernel_shape: Any, sigma: Any, axes: int = 2, default: Default = CLASSIC
    ) -> "Window":
        """A Gaussian. Whichever of ``kernel_shape`` and ``sigma`` is None follows the other."""
        sigmas = tuple(
            checks.positive("sigma", value, allow_infinity=True)
            for value in _for_each_axis("sigma", default.sigma if sigma is None else sigma, axes)
        )
        if kernel_shape is None:
            return cls(tuple(_size_for(value, default.size) for value in sigmas), sigmas)
        sizes = tuple(
            odd_size("kernel_shape", checks.integer("kernel_shape", size))
            for size in _for_each_axis("kernel_shape", kernel_shape, axes)
        )
        if sigma is None and default.sigma < math.inf and max(sizes) > _LARGEST_WITHOUT_SIGMA:
            fitting = tuple(max(size - 1, 1) / 4 for size in sizes)
            raise ValueError(
                f"kernel_shape={kernel_shape} needs a sigma: with the default of "
                f"{default.sigma:g}, its outer weights would be nil. Pass "
                f"sigma={fitting[0] if len(set(fitting)) == 1 else fitting} to fill the window, "
                "or sigma=math.inf for a flat one."
            )
        return cls(sizes, sigmas)

    @classmethod
    def of_weights(cls, window: Any, axes: int) -> "Window":
        """The user's own weights: one line for all axes, or one for each."""
        nested = checks.is_many(window) and any(map(checks.is_many, window))
        lines = list(window) if nested else [window] * axes
        if len(lines) != axes:
            raise ValueError(
                f"window must be one 1-D array, or one for each of its {axes} axes; got "
                f"{len(lines)}. A window is separable: of a matrix, pass the middle row and column."
            )
        weights = tuple(map(_checked_weights, lines))
        return cls(tuple(map(len, weights)), (), weights)

    def taps(self) -> tuple[NDArray[np.float64], ...]:
        """The weights along each axis. Each set sums to 1."""
        lines = [np.array(line) for line in self.weights] or [
            np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
            for size, sigma in zip(self.sizes, self.sigmas, strict=True)
        ]
        return tuple(line / line.sum() for line in lines)

    def transposed(self, order: tuple[int, ...]) -> "Window":
        return Window(*(field and tuple(field[i] for i in order) for field in self))

    def __str__(self) -> str:
        sigmas = self.sigmas[:1] if len(set(self.sigmas)) == 1 else self.sigmas
        weights = "sigma=" + "x".join(f"{sigma:g}" for sigma in sigmas) if sigmas else "own weights"
        return f"{'x'.join(map(str, self.sizes))}, {weights}"


def source_of(xp: Any, position: Any, size: Any, border: Border) -> Any:
    """The index of the pixel that a repeating border shows at a position along an axis."""
    if border == "nearest":
        return xp.where(position < size, position * (position > 0), size - 1)
    # "reflect" shows the edge pixel twice, and "mirror" once.
    twice = int(border == "reflect")
    period = 2 * (size - 1 + twice)
    position = position % (period + (period < 1))
    return xp.where(position < size, position, period - twice - position)


def gaussian_filter(
    kernel_shape: KernelShape | None = None, sigma: Sigma | None = None
) -> NDArray[np.float64]:
    """Return the window ``w[p, q] ∝ exp(-(p² + q²) / 2σ²)``, centred and summing to 1.

    Parameters
    ----------
    kernel_shape, sigma : one value, or (rows, columns)
        As for `local_contrast_norm`: 9 and 2 unless one of them is given.

    Examples
    --------
    >>> lcn.gaussian_filter(3, sigma=0.85).round(2)
    array([[0.06, 0.12, 0.06],
           [0.12, 0.25, 0.12],
           [0.06, 0.12, 0.06]])
    """
    return np.outer(*Window.checked(kernel_shape, sigma).taps())


def positions(name: str, size: int, window: int, stride: int, padding: int = 0) -> int:
    """How many times a filter or a pool fits along one axis of a map."""
    if size + 2 * padding < window:
        raise ValueError(f"{name} spans {window} pixels, but the input has only {size}.")
    return (size + 2 * padding - window) // stride + 1
