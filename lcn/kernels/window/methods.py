"""Every windowed method, and its gradient, as steps on fields. Compare `lcn.formulas`.

``maps`` reads and writes the pixels, of one map or of all that share their statistics, and
``window`` is ``M``. The numerator of a map's pixel is ``x - level + v``.
"""

from typing import Any, NamedTuple

from lcn.kernels.runtime.jit import inline
from lcn.kernels.simd.vectors import Vector, reciprocal, sqrt, where
from lcn.kernels.window.maps import Maps
from lcn.kernels.window.means import LocalMean
from lcn.kernels.window.recipe import Field, Operand, per_pixel, plane_mean
from lcn.settings import Local

# The gradient of s² falls as 1/s². Lifted by this, it stays in range wherever s² does.
_LIFT = 2.0**24


class Statistics(NamedTuple):
    level: Field
    v: Operand
    s: Operand
    c: Operand
    scale: float  # Of s².


def statistics(
    settings: Local, maps: Maps, window: LocalMean, scale: float, v_apart: bool
) -> Statistics:
    """With ``v_apart``, v does not wait for a variance, which suits a sweep that needs v alone."""
    local = window.moments(with_variance=settings.spread == "variance")
    if v_apart and settings.spread == "variance":
        local = window.moments(with_variance=False)._replace(variance=local.variance)
    v = local.excess if settings.centre else maps.uncentred
    if settings.spread is None:
        return Statistics(local.level, v, None, None, scale)
    square = local.variance if settings.spread == "variance" else window.mean(*maps.square(v))
    s = _root(square, scale)
    return Statistics(
        local.level, v, s, window.over_plane(s) if settings.mean_floor else 0.0, scale
    )


def forward(settings: Local, maps: Maps, found: Statistics) -> Field:
    level, v, s, c, _ = found
    if settings.output == "mean":
        return maps.write_shared(_difference(level, v, 1.0))
    if settings.output == "deviation":
        return maps.write_shared(s)
    if s is None:
        return maps.write(v)
    floor, epsilon = _floor(settings, c)
    return maps.write(v, lambda a: _divide(a, s, floor, epsilon))


def backward(settings: Local, maps: Maps, window: LocalMean, found: Statistics) -> Field:
    """A map's gradient is ``g · inverse + (x - level) · slope + shift``, over `_LIFT`."""
    level, v, s, c, scale = found
    from_c: Operand
    mean_grad: Any
    g, g_times_x = maps.read_grad()
    if settings.output == "mean":
        mean_grad = window.mean_grad(g)
        return maps.write_grad(mean_grad, None, None, mean_grad)
    if s is None:
        mean_grad = window.mean_grad(g)
        return maps.write_grad(
            _difference(g, mean_grad, 1.0), 1.0, None, _difference(0.0, mean_grad, 1.0)
        )

    if settings.output == "deviation":
        inverse, direct, square_grad = None, 0.0, _deviation_grad(g, s, scale)
    else:
        (floor, epsilon), from_c = _floor(settings, c), 0.0
        if settings.mean_floor:
            floored = window.per_valid(plane_mean(_where_floored(g, g_times_x, v, s, floor)))
            from_c = _c_grad(floored, c, settings.threshold, epsilon)
        divisor = s, floor, epsilon
        inverse, direct, square_grad = _divide_grad(
            g, g_times_x, v, *divisor, from_c, maps.share, scale
        )

    if settings.spread == "variance":
        slope, shift = window.line_grad(level, square_grad, _intercept(square_grad, v, direct))
        total = _sum(direct, shift, 1 / _LIFT)
    else:
        slope = window.mean_grad(square_grad)
        v_grad = _numerator_grad(direct, slope, maps.share, v, maps.excess)
        mean_grad = window.mean_grad(v_grad) if settings.centre else 0.0
        shift, total = _intercept(slope, v, mean_grad), _difference(v_grad, mean_grad, 1 / _LIFT)
    return maps.write_grad(total, inverse, slope, shift, 1 / _LIFT)


def _floor(settings: Local, c: Operand) -> tuple[Operand, Operand]:
    """The least divisor, and what is added to any."""
    if not settings.mean_floor:
        return settings.threshold, settings.epsilon
    floor, epsilon = _mean_floor(c, settings.threshold, settings.epsilon)
    return floor, epsilon


@per_pixel
def _mean_floor(c: Vector, threshold: Vector, epsilon: Vector) -> tuple[Vector, Vector]:
    """Epsilon carries a NaN of c, which the maximum with s would lose."""
    return where(c < threshold, threshold, c), epsilon + (c - c)


@per_pixel
def _sum(a: Vector, b: Vector, factor: Vector) -> Vector:
    return (a + b) * factor


@per_pixel
def _difference(a: Vector, b: Vector, factor: Vector) -> Vector:
    return (a - b) * factor


@per_pixel
def _intercept(slope: Vector, v: Vector, mean_grad: Vector) -> Vector:
    return slope * v - mean_grad


@per_pixel
def _root(square: Vector, scale: Vector) -> Vector:
    return sqrt(square * scale)


@inline
def _root_grad(s_grad: Vector, s: Vector, scale: Vector) -> Vector:
    """Twice the gradient of s², taken as zero where s is."""
    return where(s <= 0, 0, s_grad * scale * reciprocal(s))


@per_pixel
def _deviation_grad(g: Vector, s: Vector, scale: Vector) -> Vector:
    return _root_grad(g * _LIFT, s, scale)


@per_pixel
def _divide(v: Vector, s: Vector, floor: Vector, epsilon: Vector) -> Vector:
    return v * reciprocal(where(s < floor, floor, s) + epsilon)


@per_pixel
def _where_floored(g: Vector, g_times_x: Vector, v: Vector, s: Vector, floor: Vector) -> Vector:
    return where(s < floor, g_times_x + g * v, 0)


@per_pixel
def _c_grad(floored: Vector, c: Vector, threshold: Vector, epsilon: Vector) -> Vector:
    inverse = reciprocal(c + epsilon)
    return where(c >= threshold, (0 - floored) * inverse * (inverse * _LIFT), 0)


@per_pixel
def _divide_grad(
    g: Vector,
    g_times_x: Vector,
    v: Vector,
    s: Vector,
    floor: Vector,
    epsilon: Vector,
    from_c: Vector,
    share: Vector,
    scale: Vector,
) -> tuple[Vector, Vector, Vector]:
    """The divisor's inverse, g times that, and `_root_grad`. All are lifted."""
    inverse = reciprocal(where(s < floor, floor, s) + epsilon)
    lifted = inverse * _LIFT
    from_divisor = where(s < floor, 0, (g_times_x + g * v) * inverse * lifted)
    return lifted, g * lifted, _root_grad(from_c * share - from_divisor, s, scale)


@per_pixel
def _numerator_grad(
    direct: Vector, slope: Vector, share: Vector, v: Vector, excess: Vector
) -> Vector:
    """Its mean over the maps."""
    return direct + slope * share * (v - excess)
