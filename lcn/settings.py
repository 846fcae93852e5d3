"""Hashable descriptions of an operation, read by the formulas and the kernels alike.

Pickled graphs hold these tuples, so a new field goes last and has a default.
"""

from typing import Any, Literal, NamedTuple

from lcn.windows import Border, Window


class _LocalFields(NamedTuple):
    window: Window
    border: Border
    across_maps: bool
    # Whether v is x less its local mean, or x itself.
    centre: bool
    # s² is the local mean of v² ("power") or the variance of the window; None does not divide.
    spread: Literal["power", "variance"] | None
    threshold: float = 1.0
    mean_floor: bool = False
    # Whether s is the length of the patch rather than its root mean square.
    patch_length: bool = False
    epsilon: float = 0.0
    # "mean" is M(x), and "deviation" is s before any floor. Each has the shape of x.
    output: Literal["normalized", "mean", "deviation"] = "normalized"


class Local(_LocalFields):
    """``v / (max(s, c, threshold) + epsilon)``, with ``v`` and ``s`` taken over a window."""

    __slots__ = ()

    def __new__(cls, window: Window, border: Border | bool, *rest: Any, **named: Any) -> "Local":
        if isinstance(border, bool):  # Pickles may hold whether it renormalizes.
            border = "renormalize" if border else "zero"
        return super().__new__(cls, Window(*window), border, *rest, **named)


class Response(NamedTuple):
    """``x / (k + alpha · Σ x²)^beta``, summed over neighbouring maps."""

    size: int
    alpha: float
    beta: float
    k: float


class Global(NamedTuple):
    """``scale · v / max(√(bias + mean(v²)), threshold)`` over a whole sample."""

    threshold: float
    scale: float
    bias: float


Settings = Local | Response | Global


def mixes_maps(settings: Settings) -> bool:
    return not isinstance(settings, Local) or settings.across_maps


def described(settings: Settings) -> str:
    """The method and its window, for a printed graph."""
    if not isinstance(settings, Local):
        return f"lrn, size={settings.size}" if isinstance(settings, Response) else "gcn"
    if settings.output != "normalized":
        name = f"local {settings.output}"
    elif settings.spread == "power":
        name = ("jarrett" if settings.across_maps else "lcn") if settings.centre else "divisive"
    elif settings.spread == "variance":
        name = "pinto" if settings.patch_length else "standardize"
    else:
        name = "subtractive"
    across = " across maps" * (settings.across_maps and name not in ("jarrett", "pinto"))
    return f"{name}{across}, {settings.window}, border={settings.border}"


class Table(NamedTuple):
    in_maps: int
    sources: tuple[tuple[int, ...], ...]  # The input maps that each output map reads.


class Convolution(NamedTuple):
    stride: tuple[int, int]
    padding: tuple[int, int]
    table: Table | None = None  # Only with stride 1 and no padding.
    flip: bool = True  # False correlates.


class Pooling(NamedTuple):
    shape: tuple[int, int]
    stride: tuple[int, int]
    mode: Literal["max", "mean"]
    # Which of a pool's equal maxima get the gradient. "all" is Theano's pool_2d, which also
    # passes over a NaN that is not a pool's first pixel.
    ties: Literal["first", "all"] = "first"


class Activation(NamedTuple):
    function: Literal["tanh", "abs", "relu"]
    slope_at_zero: float = 0.0  # Of abs and relu. Libraries and spellings differ on it.


class Chain(NamedTuple):
    """An activation, a normalization and a pooling in a row, of which any may be missing."""

    activation: Activation | None
    normalization: Settings | None
    pooling: Pooling | None
