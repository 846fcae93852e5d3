"""Adam (Kingma and Ba 2015), for arrays and symbolic variables alike."""

import math

import numpy as np

from lcn.formulas import Tensor


def step_size(rate: float, step: int, steps: int) -> np.float32:
    """A cosine decay from ``rate`` to zero, with Adam's correction for its first steps."""
    correction = math.sqrt(1 - 0.999 ** (step + 1)) / (1 - 0.9 ** (step + 1))
    return np.float32(rate * correction * (1 + math.cos(math.pi * step / steps)) / 2)


def update(
    value: Tensor, mean: Tensor, square: Tensor, gradient: Tensor, size: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """A parameter and its two moments, one step on."""
    mean = mean + (gradient - mean) * np.float32(0.1)
    square = square + (gradient * gradient - square) * np.float32(0.001)
    return value - size * mean / (square ** np.float32(0.5) + np.float32(1e-8)), mean, square
