"""The normalizations as functions.

Each takes a NumPy or Dask array, or a Theano or PyTensor variable, and returns the same kind in
the same shape. float32 and float64 are kept; other real types become float32 (``floatX`` in a
graph), unscaled.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Literal

from lcn import checks
from lcn.backends import backend_for
from lcn.formulas import Tensor
from lcn.layout import with_maps_first
from lcn.settings import Global, Local, Response, Settings
from lcn.windows import KernelShape, Window, odd_size

Border = Literal["zero", "renormalize"]
Floor = Literal["mean"] | None


def _apply(settings: Settings, x: Any, channel_axis: int | None, fused: bool) -> Tensor:
    fused = checks.flag("fused", fused)
    backend = backend_for(x)
    return with_maps_first(
        lambda batch: backend.normalize(batch, settings, fused),
        backend.as_tensor(x),
        channel_axis,
        settings,
        backend.symbolic,
    )


def _local(
    kernel_shape: KernelShape,
    sigma: float,
    border: Border,
    across_maps: bool,
    threshold: float = 1.0,
    floor: Floor = None,
    **method: Any,
) -> Local:
    return Local(
        window=Window.checked(kernel_shape, sigma),
        border=checks.choice("border", border, ("zero", "renormalize")),
        across_maps=checks.flag("across_maps", across_maps),
        threshold=checks.positive("threshold", threshold),
        mean_floor=checks.choice("floor", floor, ("mean", None)) == "mean",
        **method,
    )


def local_contrast_norm(
    x: Any,
    kernel_shape: KernelShape = 9,
    threshold: float = 1e-4,
    *,
    sigma: float = 2.0,
    border: Border = "zero",
    floor: Floor = "mean",
    across_maps: bool = False,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """Subtract the local mean, then divide by the local deviation.

    With ``M`` the mean under a Gaussian window: ``v = x - M(x)``, ``s = √M(v²)``, and the result
    is ``v / max(s, c, threshold)``.

    Parameters
    ----------
    x : array or symbolic variable
        (samples, maps, rows, columns), one image, or one map.
    kernel_shape : int or (int, int)
        The window's odd size, or its odd (rows, columns).
    threshold : float
        The smallest divisor.
    sigma : float
        The window's standard deviation in pixels. ``math.inf`` makes it flat.
    border : {"zero", "renormalize"}
        Assume zeros outside the map, as the classic layer does, or drop the weights that fall
        there and rescale the rest. The second leaves no bright rim on photographs.
    floor : {"mean", None}
        Whether ``c`` is the mean of ``s`` over the map, or is left out.
    across_maps : bool
        Whether the window covers all maps of a sample, or each map by itself.
    channel_axis : int, optional
        The axis that holds the maps: -1 for channels-last images.
    fused : bool
        If False, use only the library's own operations instead of the fused CPU kernel.
    """
    settings = _local(
        kernel_shape, sigma, border, across_maps, threshold, floor, centre=True, spread="power"
    )
    return _apply(settings, x, channel_axis, fused)


def jarrett_norm(
    x: Any,
    kernel_shape: KernelShape = 9,
    threshold: float = 1e-4,
    *,
    sigma: float = 1.591,
    border: Border = "zero",
    floor: Floor = "mean",
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """The N layer of Jarrett et al. 2009: `local_contrast_norm` across maps, with their sigma."""
    settings = _local(
        kernel_shape, sigma, border, True, threshold, floor, centre=True, spread="power"
    )
    return _apply(settings, x, channel_axis, fused)


def subtractive_norm(
    x: Any,
    kernel_shape: KernelShape = 9,
    *,
    sigma: float = 2.0,
    border: Border = "zero",
    across_maps: bool = False,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """Subtract the local mean: ``x - M(x)``. The options are those of `local_contrast_norm`."""
    settings = _local(kernel_shape, sigma, border, across_maps, centre=True, spread=None)
    return _apply(settings, x, channel_axis, fused)


def divisive_norm(
    x: Any,
    kernel_shape: KernelShape = 9,
    threshold: float = 1e-4,
    *,
    sigma: float = 2.0,
    border: Border = "zero",
    floor: Floor = "mean",
    across_maps: bool = False,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """Divide by the local root mean square: ``x / max(s, c, threshold)`` with ``s = √M(x²)``.

    The options are those of `local_contrast_norm`.
    """
    settings = _local(
        kernel_shape, sigma, border, across_maps, threshold, floor, centre=False, spread="power"
    )
    return _apply(settings, x, channel_axis, fused)


def local_standardize(
    x: Any,
    kernel_shape: KernelShape = 9,
    threshold: float = 1e-4,
    *,
    sigma: float = 2.0,
    border: Border = "zero",
    floor: Floor = "mean",
    across_maps: bool = False,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """Standardize each pixel by its own window: ``(x - μ) / max(s, c, threshold)``.

    ``μ`` and ``s²`` are the weighted mean and variance of the window. `local_contrast_norm`,
    whose options these are, centres each neighbour on that neighbour's own mean instead.
    """
    settings = _local(
        kernel_shape, sigma, border, across_maps, threshold, floor, centre=True, spread="variance"
    )
    return _apply(settings, x, channel_axis, fused)


def pinto_norm(
    x: Any,
    kernel_shape: KernelShape = 3,
    threshold: float = 1.0,
    *,
    sigma: float = math.inf,
    border: Border = "zero",
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """The normalization of Pinto et al. 2008: ``(x - μ) / max(√n · s, threshold)``.

    ``μ`` and ``s`` are those of `local_standardize` across maps, and ``n`` is the number of maps
    times the window's area. With the flat window, ``√n · s`` is the length of the centred patch.
    """
    settings = _local(
        kernel_shape,
        sigma,
        border,
        True,
        threshold,
        centre=True,
        spread="variance",
        patch_length=True,
    )
    return _apply(settings, x, channel_axis, fused)


def local_response_norm(
    x: Any,
    size: int = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 2.0,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """The normalization of Krizhevsky et al. 2012: ``x / (k + alpha · Σ x²)^beta``.

    The sum runs over those of the ``size`` nearest maps that exist. ``size`` is odd, because
    libraries disagree on which way an even one leans. ``alpha`` is not divided by it.
    """
    settings = Response(
        odd_size("size", checks.integer("size", size)),
        checks.non_negative("alpha", alpha),
        checks.non_negative("beta", beta),
        checks.positive("k", k),
    )
    return _apply(settings, x, channel_axis, fused)


def global_contrast_norm(
    x: Any,
    threshold: float = 1e-8,
    *,
    scale: float = 1.0,
    bias: float = 0.0,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """Standardize each sample as a whole.

    With ``v = x - mean(x)``, the result is ``scale · v / max(√(bias + mean(v²)), threshold)``.
    """
    settings = Global(
        checks.positive("threshold", threshold),
        checks.number("scale", scale),
        checks.non_negative("bias", bias),
    )
    return _apply(settings, x, channel_axis, fused)


METHODS: dict[str, Callable[..., Tensor]] = {
    "lcn": local_contrast_norm,
    "jarrett": jarrett_norm,
    "subtractive": subtractive_norm,
    "divisive": divisive_norm,
    "standardize": local_standardize,
    "pinto": pinto_norm,
    "lrn": local_response_norm,
    "gcn": global_contrast_norm,
}


@functools.cache
def _option_names(function: Callable[..., Tensor]) -> list[str]:
    return list(inspect.signature(function).parameters)[1:]


def normalize(x: Any, method: str = "lcn", **options: Any) -> Tensor:
    """Apply the function that `METHODS` lists under ``method``, with its options."""
    function = METHODS[checks.choice("method", method, METHODS)]
    known = _option_names(function)
    for name in options:
        if name not in known:
            raise TypeError(f"method={method!r} has no option {name}. It takes {', '.join(known)}.")
    return function(x, **options)
