"""From a windowed method's arguments to its checked settings."""

import functools
import math
from typing import Any, NamedTuple, get_args

from lcn import checks
from lcn.settings import Local
from lcn.windows import CLASSIC, Border, Default, Window

_STANDARDIZE = {"centre": True, "spread": "variance"}

# Each windowed method's own window, and the fields of `Local` that make it that method.
WINDOWED: dict[str, tuple[Default, dict[str, Any]]] = {
    "lcn": (CLASSIC, {"centre": True, "spread": "power"}),
    "jarrett": (Default(9, 1.591), {"centre": True, "spread": "power"}),
    "subtractive": (CLASSIC, {"centre": True, "spread": None}),
    "divisive": (CLASSIC, {"centre": False, "spread": "power"}),
    "standardize": (CLASSIC, _STANDARDIZE),
    "pinto": (Default(3, math.inf), {**_STANDARDIZE, "patch_length": True}),
    "mean": (CLASSIC, {**_STANDARDIZE, "output": "mean"}),
    "deviation": (CLASSIC, {**_STANDARDIZE, "output": "deviation"}),
}

# Only these are cached: inside a tuple, 9.0 would pass for a 9 that was checked before.
_SCALARS = {int, float, bool, str, type(None)}


class Options(NamedTuple):
    """As the user gave them."""

    kernel_shape: Any
    sigma: Any
    window: Any
    border: Any
    across_maps: Any
    threshold: Any = 1.0
    floor: Any = None
    epsilon: Any = 0.0

    def checked(self, method: str, window_order: tuple[int, ...]) -> Local:
        cacheable = _SCALARS.issuperset(map(type, self))
        return (_cached if cacheable else _checked)(method, window_order, *self)


def _checked(method: str, window_order: tuple[int, ...], *values: Any) -> Local:
    given, (default, fields) = Options(*values), WINDOWED[method]
    if given.window is None:
        window = Window.checked(given.kernel_shape, given.sigma, len(window_order), default)
    elif given.kernel_shape is None and given.sigma is None:
        window = Window.of_weights(given.window, len(window_order))
    else:
        raise ValueError("window gives the weights themselves: leave out kernel_shape and sigma.")
    return Local(
        window.transposed(window_order),
        checks.choice("border", given.border, get_args(Border)),
        across_maps=checks.flag("across_maps", given.across_maps),
        threshold=checks.positive("threshold", given.threshold),
        mean_floor=checks.choice("floor", given.floor, ("mean", None)) == "mean",
        epsilon=checks.non_negative("epsilon", given.epsilon),
        **fields,
    )


_cached = functools.lru_cache(maxsize=256, typed=True)(_checked)


def classic_options(method: Any, options: dict[str, Any]) -> dict[str, Any]:
    """``options`` with a layer's defaults: the zero border, and the method's sigma at any size."""
    if not isinstance(method, str) or method not in WINDOWED:
        return options
    classic = {"border": "zero", **options}
    if options.get("sigma") is None and options.get("window") is None:
        classic["sigma"] = WINDOWED[method][0].sigma
    return classic
