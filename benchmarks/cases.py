"""What the speed benchmark times."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

LOCAL = ["lcn", "jarrett", "subtractive", "divisive", "standardize", "pinto", "lrn"]
ALWAYS_ACROSS = ("jarrett", "pinto")
PASSES = {False: "forward", True: "forward and gradient"}


class Case(NamedTuple):
    method: str
    shape: tuple[int, ...]  # Maps first, whatever the layout.
    gradient: bool = False
    device: str = "cpu"
    window: int | None = None
    renormalize: bool = False
    across_maps: bool = False
    dtype: str = "float32"
    channels_last: bool = False

    @property
    def float_type(self) -> str:
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def shares_statistics(self) -> bool:
        return self.across_maps or self.method in ALWAYS_ACROSS

    def options(self) -> dict[str, Any]:
        """Those of lcn's arguments that differ from their defaults."""
        options: dict[str, Any] = {"channel_axis": -1 if self.channels_last else 1}
        if self.window:
            options |= {"kernel_shape": self.window, "sigma": self._window()[1]}
        if self.renormalize:
            options["border"] = "renormalize"
        if self.across_maps:
            options["across_maps"] = True
        return options

    def _window(self) -> tuple[int, float]:
        if self.method == "pinto":
            return self.window or 3, math.inf
        if self.window:
            return self.window, self.window / 4
        return 9, 1.591 if self.method == "jarrett" else 2.0

    def taps(self) -> np.ndarray:
        size, sigma = self._window()
        weights = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
        return (weights / weights.sum()).astype(self.float_type)

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """The input as the user holds it, and the gradient of the output."""
        samples, maps, rows, columns = self.shape
        shape = (samples, rows, columns, maps) if self.channels_last else tuple(self.shape)
        return _noise(shape, self.dtype, self.float_type)

    def maps_first(self, a: Any) -> Any:
        return a.swapaxes(1, 3).swapaxes(2, 3) if self.channels_last else a

    def __str__(self) -> str:
        return f"{self.method}, {self.label()}, {PASSES[self.gradient]}"

    def label(self) -> str:
        notes = {
            f"window {self.window}": self.window,
            "renormalize": self.renormalize,
            "across maps": self.across_maps,
            self.dtype: self.dtype != "float32",
            "channels-last": self.channels_last,
        }
        return ", ".join(["×".join(map(str, self.shape)), *filter(notes.get, notes)])


@functools.lru_cache(maxsize=1)
def _noise(shape: tuple[int, ...], dtype: str, float_type: str) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = (
        rng.integers(0, 256, shape, dtype)
        if dtype == "uint8"
        else rng.standard_normal(shape, dtype)
    )
    return x, rng.standard_normal(shape, float_type)


_FEATURE_MAPS, _IMAGES = (128, 32, 24, 24), (32, 3, 224, 224)
_SHAPES = {
    "lcn": [_FEATURE_MAPS, (128, 3, 32, 32), (8, 64, 135, 135), _IMAGES, (1, 3, 1080, 1920)],
    "lrn": [(64, 96, 55, 55), (64, 256, 27, 27)],
    "gcn": [(4096, 3, 32, 32), _IMAGES],
}

# Each row of the grid changes one thing.
_MIDDLE, _PHOTOS = (20, 24, 50, 60), (6, 3, 375, 500)
_GRID: list[dict[str, Any]] = [
    dict(shape=(200, 96, 4, 4)),
    dict(shape=(12, 512, 14, 14)),
    dict(shape=_MIDDLE),
    dict(shape=(1, 1, 340, 360)),
    dict(shape=(1, 1, 4096, 4096)),
    dict(shape=(2, 3, 20, 15000)),
    dict(shape=(2, 3, 15000, 20)),
    dict(shape=_MIDDLE, window=3),
    dict(shape=_MIDDLE, window=31),
    dict(shape=_MIDDLE, renormalize=True),
    dict(shape=_MIDDLE, across_maps=True),
    dict(shape=_MIDDLE, dtype="float64"),
    dict(shape=_PHOTOS, dtype="uint8"),
    dict(shape=_PHOTOS, channels_last=True),
]


def classic(method: str) -> list[Case]:
    """The sizes of well-known networks and images, with default settings."""
    return [Case(method, shape) for shape in _SHAPES.get(method, [_FEATURE_MAPS, _IMAGES])]


def grid(method: str) -> list[Case]:
    """The rows that the method has options for, and that differ from its defaults."""
    cases = [Case(method, **row) for row in _GRID]
    if method in ("lrn", "gcn"):
        return [c for c in cases if not (c.window or c.renormalize or c.across_maps)]
    return [
        case
        for case in cases
        if not (case.across_maps and method in ALWAYS_ACROSS)
        and not (case.window == 3 and method == "pinto")
    ]
