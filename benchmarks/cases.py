"""What the speed benchmark times."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

WINDOWED = ["lcn", "jarrett", "subtractive", "divisive", "standardize", "pinto"]
ALWAYS_ACROSS = ("jarrett", "pinto")
PASSES = {False: "forward", True: "forward and gradient"}


class Case(NamedTuple):
    method: str
    shape: tuple[int, ...]  # Samples, maps and the window's axes, whatever the layout.
    gradient: bool = False
    device: str = "cpu"
    window: int | None = None
    border: str = "renormalize"
    across_maps: bool = False
    dtype: str = "float32"
    channels_last: bool = False
    masked: bool = False  # Only with the default border, and one map.

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Case":
        return cls(**fields | {"shape": tuple(fields["shape"])})

    @property
    def float_type(self) -> str:
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def shares_statistics(self) -> bool:
        return self.across_maps or self.method in ALWAYS_ACROSS

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(2, len(self.shape)))

    @property
    def has_default_options(self) -> bool:
        return self == Case(self.method, self.shape, self.gradient, self.device)

    def options(self) -> dict[str, Any]:
        """lcn's arguments, but for the mask. The border is named: its default has changed."""
        options: dict[str, Any] = {"channel_axis": -1 if self.channels_last else 1}
        if self.method in WINDOWED:
            options["border"] = self.border
        if self.window:
            options |= {"kernel_shape": self.window, "sigma": self._window()[1]}
        if self.across_maps:
            options["across_maps"] = True
        if len(self.axes) != 2:
            options["axes"] = self.axes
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

    def x(self) -> np.ndarray:
        """The input as the user holds it."""
        return self._noise(self.dtype, 0)

    def g(self) -> np.ndarray:
        """The gradient of the output."""
        return self._noise(self.float_type, 1)

    def mask(self) -> np.ndarray:
        """A tenth of the pixels are invalid."""
        return self._noise("uint8", 2) > 25

    def inputs(self) -> dict[str, np.ndarray]:
        """Those of the three that this case reads."""
        makers = {"x": self.x, "g": self.gradient and self.g, "mask": self.masked and self.mask}
        return {name: make() for name, make in makers.items() if make}

    def _noise(self, dtype: str, seed: int) -> np.ndarray:
        samples, maps, *sizes = self.shape
        return noise((samples, *sizes, maps) if self.channels_last else self.shape, dtype, seed)

    def maps_first(self, a: Any) -> Any:
        return a.swapaxes(1, 3).swapaxes(2, 3) if self.channels_last else a

    def __str__(self) -> str:
        return f"{self.method}, {self.label()}, {PASSES[self.gradient]}"

    def label(self) -> str:
        notes = {
            f"window {self.window}": self.window,
            f"{self.border} border": self.border != "renormalize",
            "across maps": self.across_maps,
            self.dtype: self.dtype != "float32",
            "channels-last": self.channels_last,
            "mask": self.masked,
        }
        return ", ".join(["×".join(map(str, self.shape)), *filter(notes.get, notes)])


@functools.cache
def noise(shape: tuple[int, ...], dtype: str, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    if dtype == "uint8":
        return rng.integers(0, 256, shape, dtype)
    return rng.standard_normal(shape, dtype)


_FEATURE_MAPS, _IMAGES = (128, 32, 24, 24), (32, 3, 224, 224)
_SHAPES = {
    "lcn": [_FEATURE_MAPS, (128, 3, 32, 32), (8, 64, 135, 135), _IMAGES, (1, 3, 1080, 1920)],
    "lrn": [(64, 96, 55, 55), (64, 256, 27, 27)],
    "gcn": [(4096, 3, 32, 32), _IMAGES],
}

# Each row of the grid changes one thing. LCN runs them all. Every method runs four sizes; each
# other row goes to the methods that meet it with code of their own.
_MIDDLE, _PHOTOS = (20, 24, 50, 60), (6, 3, 375, 500)
_ALL = " ".join([*WINDOWED, "lrn", "gcn"])
_GRID: list[tuple[dict[str, Any], str]] = [
    (dict(shape=(200, 96, 4, 4)), _ALL),
    (dict(shape=(24, 384, 13, 13)), _ALL),
    (dict(shape=_MIDDLE), _ALL),
    (dict(shape=(8, 48, 64, 64)), ""),
    (dict(shape=(1, 1, 340, 360)), "gcn"),
    (dict(shape=_PHOTOS), _ALL),
    (dict(shape=(1, 1, 4096, 4096)), "gcn"),
    (dict(shape=(2, 3, 20, 15000)), ""),
    (dict(shape=(2, 3, 15000, 20)), ""),
    (dict(shape=(2, 4, 40, 60, 70)), "standardize"),
    (dict(shape=_MIDDLE, window=3), ""),
    (dict(shape=_MIDDLE, window=31), "standardize"),
    (dict(shape=_PHOTOS, window=151), "subtractive"),
    (dict(shape=_MIDDLE, border="zero"), "jarrett"),
    (dict(shape=_MIDDLE, border="reflect"), ""),
    (dict(shape=_MIDDLE, border="mirror"), ""),
    (dict(shape=_PHOTOS, border="nearest"), "standardize"),
    (dict(shape=(8, 1, 375, 500), masked=True), "standardize"),
    (dict(shape=_MIDDLE, across_maps=True), "subtractive"),
    (dict(shape=_MIDDLE, dtype="float64"), "lrn"),
    (dict(shape=_PHOTOS, dtype="uint8"), "jarrett lrn gcn"),
    (dict(shape=_PHOTOS, channels_last=True), "jarrett lrn"),
]


def classic(method: str) -> list[Case]:
    """The sizes of well-known networks and images, with default settings."""
    return [Case(method, shape) for shape in _SHAPES.get(method, [_FEATURE_MAPS, _IMAGES])]


def grid(method: str) -> list[Case]:
    return [Case(method, **row) for row, others in _GRID if method in ["lcn", *others.split()]]
