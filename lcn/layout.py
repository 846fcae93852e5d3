"""Brings an input to (samples, maps, rows, columns), and the result back."""

from collections.abc import Callable
from typing import Any

from lcn import checks
from lcn.formulas import Tensor
from lcn.settings import Global, Settings, mixes_maps


def _described(x: Tensor, symbolic: bool) -> str:
    return f"{x.ndim} axes" if symbolic else f"shape {x.shape}"


def _refuse_ambiguous(x: Tensor, settings: Settings, symbolic: bool) -> None:
    # Theano cannot add an axis unless the index names all the others.
    two, one = (", :, :", ", :") if symbolic else ("", "")
    if x.ndim == 2:
        if isinstance(settings, Global):
            raise ValueError(
                f"An input with {_described(x, symbolic)} could be one image or a batch of "
                f"flattened samples. Pass x[None, None{two}] for one image, "
                f"or x[:, None, None{one}] for samples."
            )
    elif x.ndim == 3 and mixes_maps(settings):
        raise ValueError(
            f"An input with {_described(x, symbolic)} could be one image or a grey batch, and this "
            "method mixes maps. Pass channel_axis=0 for one image, "
            f"or x[:, None{two}] for a grey batch."
        )


def channel_position(x: Tensor, channel_axis: Any, symbolic: bool) -> int:
    """The axis that holds the maps, counted from the front; -1 for a single map."""
    if channel_axis is None:
        if not symbolic and x.ndim > 2 and x.shape[-1] in (1, 3, 4) and min(x.shape[-3:-1]) > 4:
            raise ValueError(
                f"An input with shape {x.shape} looks channels-last, but maps come first by "
                "default. Pass channel_axis=-1 if the last axis holds the channels, or "
                f"channel_axis={x.ndim - 3} if it holds the columns."
            )
        return int(x.ndim - 3)
    axis = checks.integer("channel_axis", channel_axis, minimum=None)
    if x.ndim == 2 or not -x.ndim <= axis < x.ndim:
        raise ValueError(
            f"channel_axis={axis} does not fit an input with {_described(x, symbolic)}."
            + (" A single map has no channel axis: leave it out." if x.ndim == 2 else "")
        )
    return int(axis % x.ndim)


def with_maps_first(
    function: Callable[[Tensor], Tensor],
    x: Tensor,
    channel_axis: Any,
    settings: Settings,
    symbolic: bool,
) -> Tensor:
    """Apply a function of (samples, maps, rows, columns) to ``x``, keeping the layout of ``x``."""
    if not 2 <= x.ndim <= 4:
        raise ValueError(
            "The input x must have 4 axes (samples, maps, rows, columns), or 3 or 2 for one image; "
            f"got {_described(x, symbolic)}."
        )
    axis, default = channel_position(x, channel_axis, symbolic), x.ndim - 3
    if channel_axis is None:
        _refuse_ambiguous(x, settings, symbolic)
    # The order of the axes within a sample is nothing to a method that takes the sample whole.
    if axis < default or (axis > default and not isinstance(settings, Global)):
        order = [i for i in range(x.ndim) if i != axis]
        order.insert(default, axis)
        result = with_maps_first(function, x.transpose(order), default, settings, symbolic)
        return result.transpose([order.index(i) for i in range(x.ndim)])
    missing = 4 - x.ndim
    return function(x[(None,) * missing + (...,)])[(0,) * missing] if missing else function(x)
