"""The normalizations as functions.

Each takes an array, a tensor or a symbolic variable, and returns the same kind in the same shape.
float32 and float64 are kept; integers become float32 (``floatX`` in a graph), unscaled.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from lcn import checks
from lcn.backends import backend_for, numpy
from lcn.backends.base import Backend
from lcn.backends.torch_entry import compilable
from lcn.formulas import Tensor
from lcn.layout import Kind, layout_of
from lcn.options import Options
from lcn.settings import Global, Response
from lcn.windows import Border, KernelShape, Sigma, odd_size

Axes = int | Sequence[int]
Floor = Literal["mean"] | None


def _checked_mask(backend: Backend, mask: Any, x: Tensor) -> Tensor:
    if backend_for(mask) is numpy.BACKEND:
        mask = np.ma.filled(mask, False)
    elif backend_for(mask) is not backend:
        raise TypeError(
            "mask must be a NumPy array or of the same kind as x; "
            f"got {type(mask).__name__} for an x of type {type(x).__name__}."
        )
    if not str(mask.dtype).endswith("bool"):
        raise TypeError(
            f"mask must be boolean, and True where a pixel is valid; got dtype {mask.dtype}. "
            "If zeros mark the invalid pixels, pass mask > 0."
        )
    return backend.as_mask(mask, x)


def _windowed(
    method: str, options: Options, x: Any, axes: Any, mask: Any, channel_axis: Any, fused: bool
) -> Tensor:
    masked = x if isinstance(x, np.ma.MaskedArray) else None
    backend = backend_for(x)
    x = backend.as_tensor(x if masked is None else masked.data)
    kind: Kind = "across maps" if checks.flag("across_maps", options.across_maps) else "each map"
    layout = layout_of(backend, x, kind, axes, channel_axis)
    settings = options.checked(method, layout.window_order)
    if mask is not None:
        mask = layout.mask_to_batch(backend, _checked_mask(backend, mask, x), x)
    if masked is not None:
        unmasked = layout.to_batch(backend, ~np.ma.getmaskarray(masked))
        mask = unmasked if mask is None else mask & unmasked
    y = backend.normalize(layout.to_batch(backend, x), settings, checks.flag("fused", fused), mask)
    return layout.from_batch(backend, y if masked is None else np.ma.array(y, mask=~mask), x)


def _unwindowed(
    settings: Response | Global, x: Any, axes: Any, channel_axis: Any, fused: bool
) -> Tensor:
    backend = backend_for(x)
    x = backend.as_tensor(x)
    kind: Kind = "lrn" if isinstance(settings, Response) else "gcn"
    layout = layout_of(backend, x, kind, axes, channel_axis)
    y = backend.normalize(layout.to_batch(backend, x), settings, checks.flag("fused", fused))
    return layout.from_batch(backend, y, x)


@compilable
def local_contrast_norm(
    x: Any,
    kernel_shape: KernelShape | None = None,
    threshold: float = 1e-4,
    *,
    sigma: Sigma | None = None,
    window: Any = None,
    border: Border = "renormalize",
    floor: Floor = "mean",
    epsilon: float = 0.0,
    across_maps: bool = False,
    axes: Axes | None = None,
    mask: Any = None,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """Subtract the local mean, then divide by the local deviation.

    With ``M`` the mean under a Gaussian window: ``v = x - M(x)``, ``s = √M(v²)``, and the result
    is ``v / (max(s, c, threshold) + epsilon)``.

    Parameters
    ----------
    x : array, tensor or symbolic variable
        (samples, maps, rows, columns), one image, one map or one signal. With ``axes``, any shape.
    kernel_shape : int, or one for each axis of the window
        The window's odd size. By default 9, or ``2⌈2σ⌉ + 1`` if that is more. A size above 21
        needs a ``sigma``.
    threshold : float
        The smallest divisor.
    sigma : float, or one for each axis of the window
        The window's standard deviation in pixels, by default 2. ``math.inf`` makes it flat.
    window : 1-D array, or one for each axis of the window
        Your own weights, instead of ``kernel_shape`` and ``sigma``: symmetric, non-negative and of
        odd length. They are rescaled to sum to 1.
    border : {"renormalize", "zero", "reflect", "mirror", "nearest"}
        Drop the weights that fall outside the map and rescale the rest; assume zeros there, as the
        classic layer does; or extend the map as ``scipy.ndimage`` does.
    floor : {"mean", None}
        Whether ``c`` is the mean of ``s`` over the map, or is left out.
    epsilon : float
        Added to the divisor.
    across_maps : bool
        Whether the window covers all maps of a sample, or each map by itself.
    axes : int, or up to three of them
        The axes that the window slides along. By default the rows and the columns.
    mask : boolean array that broadcasts to x
        True where a pixel is valid. The others are left out of every mean, and get 0.
    channel_axis : int, optional
        The axis that holds the maps: -1 for channels-last images.
    fused : bool
        If False, use only the library's own operations instead of the fused CPU kernel.

    Examples
    --------
    An edge comes out the same, however bright or faint it is:

    >>> edge = np.repeat([0.0, 1.0], 3)
    >>> lcn.local_contrast_norm(edge, 3).round(2)
    array([ 0.  ,  0.  , -1.21,  1.21,  0.  ,  0.  ])
    >>> lcn.local_contrast_norm(1000 + edge / 100, 3).round(2)
    array([ 0.  ,  0.  , -1.21,  1.21,  0.  ,  0.  ])
    """
    options = Options(kernel_shape, sigma, window, border, across_maps, threshold, floor, epsilon)
    return _windowed("lcn", options, x, axes, mask, channel_axis, fused)


@compilable
def jarrett_norm(
    x: Any,
    kernel_shape: KernelShape | None = None,
    threshold: float = 1e-4,
    *,
    sigma: Sigma | None = None,
    window: Any = None,
    border: Border = "renormalize",
    floor: Floor = "mean",
    epsilon: float = 0.0,
    axes: Axes | None = None,
    mask: Any = None,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """The N layer of Jarrett et al. 2009: `local_contrast_norm` across maps, with sigma 1.591.

    The result is ``v / (max(√M(v²), c, threshold) + epsilon)``, where ``v = x - M(x)`` and ``M``
    also averages over the maps.

    Examples
    --------
    Maps compete at each position:

    >>> maps = np.stack([np.full((16, 16), 1.0), np.full((16, 16), 3.0)])
    >>> lcn.jarrett_norm(maps, channel_axis=0)[:, 8, 8].round(2)
    array([-1.,  1.])
    """
    options = Options(kernel_shape, sigma, window, border, True, threshold, floor, epsilon)
    return _windowed("jarrett", options, x, axes, mask, channel_axis, fused)


@compilable
def subtractive_norm(
    x: Any,
    kernel_shape: KernelShape | None = None,
    *,
    sigma: Sigma | None = None,
    window: Any = None,
    border: Border = "renormalize",
    across_maps: bool = False,
    axes: Axes | None = None,
    mask: Any = None,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """Subtract the local mean: ``x - M(x)``. The options are those of `local_contrast_norm`.

    Examples
    --------
    What an invalid pixel holds never matters:

    >>> x = np.array([0.0, 4.0, np.nan, 7.0, 7.0])
    >>> lcn.subtractive_norm(x, window=[1, 1, 1], mask=np.isfinite(x))
    array([-2.,  2.,  0.,  0.,  0.])
    """
    options = Options(kernel_shape, sigma, window, border, across_maps)
    return _windowed("subtractive", options, x, axes, mask, channel_axis, fused)


@compilable
def divisive_norm(
    x: Any,
    kernel_shape: KernelShape | None = None,
    threshold: float = 1e-4,
    *,
    sigma: Sigma | None = None,
    window: Any = None,
    border: Border = "renormalize",
    floor: Floor = "mean",
    epsilon: float = 0.0,
    across_maps: bool = False,
    axes: Axes | None = None,
    mask: Any = None,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """Divide by the local root mean square: ``x / (max(√M(x²), c, threshold) + epsilon)``.

    The options are those of `local_contrast_norm`.

    Examples
    --------
    >>> x = np.array([1.0, -1.0, 1.0, -50.0, 50.0, -50.0])
    >>> lcn.divisive_norm(x, 3, floor=None).round(2)
    array([ 1.  , -1.  ,  0.04, -1.21,  1.  , -1.  ])
    """
    options = Options(kernel_shape, sigma, window, border, across_maps, threshold, floor, epsilon)
    return _windowed("divisive", options, x, axes, mask, channel_axis, fused)


@compilable
def local_standardize(
    x: Any,
    kernel_shape: KernelShape | None = None,
    threshold: float = 1e-4,
    *,
    sigma: Sigma | None = None,
    window: Any = None,
    border: Border = "renormalize",
    floor: Floor = "mean",
    epsilon: float = 0.0,
    across_maps: bool = False,
    axes: Axes | None = None,
    mask: Any = None,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """Standardize each pixel by its own window: ``(x - μ) / (max(s, c, threshold) + epsilon)``.

    ``μ`` and ``s²`` are the weighted mean and variance of the window. `local_contrast_norm`,
    whose options these are, centres each neighbour on that neighbour's own mean instead.

    Examples
    --------
    The MSCN coefficients of BRISQUE and NIQE:

    >>> image = 255 * np.eye(8)
    >>> y = lcn.local_standardize(image, 7, sigma=7 / 6, floor=None, epsilon=1, border="nearest")
    >>> y[4, 2:7].round(2)
    array([-0.36, -0.5 ,  1.75, -0.5 , -0.36])
    """
    options = Options(kernel_shape, sigma, window, border, across_maps, threshold, floor, epsilon)
    return _windowed("standardize", options, x, axes, mask, channel_axis, fused)


@compilable
def local_moments(
    x: Any,
    kernel_shape: KernelShape | None = None,
    *,
    sigma: Sigma | None = None,
    window: Any = None,
    border: Border = "renormalize",
    across_maps: bool = False,
    axes: Axes | None = None,
    mask: Any = None,
    channel_axis: int | None = None,
    fused: bool = True,
) -> tuple[Tensor, Tensor]:
    """Return the ``(μ, s)`` of `local_standardize`: ``μ = M(x)`` and ``s = √(M(x²) - μ²)``.

    Each has the shape of ``x``. ``s`` is summed from differences, so no offset can spoil it. The
    options are those of `local_contrast_norm`.

    Examples
    --------
    >>> mean, deviation = lcn.local_moments(np.array([0.0, 0.0, 6.0, 6.0]), 3, sigma=np.inf)
    >>> mean.round(2), deviation.round(2)
    (array([0., 2., 4., 6.]), array([0.  , 2.83, 2.83, 0.  ]))
    """
    options = Options(kernel_shape, sigma, window, border, across_maps)
    mean, deviation = (
        _windowed(moment, options, x, axes, mask, channel_axis, fused)
        for moment in ("mean", "deviation")
    )
    return mean, deviation


@compilable
def pinto_norm(
    x: Any,
    kernel_shape: KernelShape | None = None,
    threshold: float = 1.0,
    *,
    sigma: Sigma | None = None,
    window: Any = None,
    border: Border = "renormalize",
    epsilon: float = 0.0,
    axes: Axes | None = None,
    mask: Any = None,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """The normalization of Pinto et al. 2008: ``(x - μ) / (max(√n · s, threshold) + epsilon)``.

    ``μ`` and ``s`` are those of `local_standardize` across maps, and ``n`` is the number of maps
    times the window's area. The default window is flat and of size 3, so that ``√n · s`` is the
    length of the centred patch.

    Examples
    --------
    A strong response is damped, and a weak one is only centred:

    >>> lcn.pinto_norm(np.array([0, 0, 90, 0, 0, 0, 0.3, 0, 0]))[[2, 6]].round(2)
    array([0.82, 0.2 ])
    """
    options = Options(kernel_shape, sigma, window, border, True, threshold, None, epsilon)
    return _windowed("pinto", options, x, axes, mask, channel_axis, fused)


@compilable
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
    libraries disagree on which way an even one leans. ``alpha`` is not divided by it. With a
    ``channel_axis``, ``x`` may have any number of axes.

    Examples
    --------
    >>> x = np.array([[3.0, 4.0, 0.0, 2.0]])  # One sample of four maps.
    >>> lcn.local_response_norm(x, 3, alpha=1, beta=0.5, k=1e-9, channel_axis=1).round(2)
    array([[0.6, 0.8, 0. , 1. ]])
    """
    settings = Response(
        odd_size("size", checks.integer("size", size)),
        checks.non_negative("alpha", alpha),
        checks.non_negative("beta", beta),
        checks.positive("k", k),
    )
    return _unwindowed(settings, x, None, channel_axis, fused)


@compilable
def global_contrast_norm(
    x: Any,
    threshold: float = 1e-8,
    *,
    scale: float = 1.0,
    bias: float = 0.0,
    axes: Axes | None = None,
    channel_axis: int | None = None,
    fused: bool = True,
) -> Tensor:
    """Standardize each sample as a whole.

    With ``v = x - mean(x)``, the result is ``scale · v / max(√(bias + mean(v²)), threshold)``.
    If ``axes`` is given, a sample is those and any ``channel_axis`` together.

    Examples
    --------
    >>> lcn.global_contrast_norm(np.array([[1, 3], [100, 900]]), axes=1)
    array([[-1.,  1.],
           [-1.,  1.]], dtype=float32)
    """
    settings = Global(
        checks.positive("threshold", threshold),
        checks.number("scale", scale),
        checks.non_negative("bias", bias),
    )
    return _unwindowed(settings, x, axes, channel_axis, fused)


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


@compilable
def normalize(x: Any, method: str = "lcn", **options: Any) -> Tensor:
    """Apply the function that `METHODS` lists under ``method``, with its options.

    Examples
    --------
    >>> video = np.zeros((2, 3, 10, 32, 32))  # Samples, maps, frames, rows, columns.
    >>> lcn.normalize(video, "subtractive", axes=(2, 3, 4), sigma=(1, 2, 2)).shape
    (2, 3, 10, 32, 32)
    """
    function = METHODS[checks.choice("method", method, METHODS)]
    known = _option_names(function)
    for name in options:
        if name not in known:
            raise TypeError(f"method={method!r} has no option {name}. It takes {', '.join(known)}.")
    return function(x, **options)
