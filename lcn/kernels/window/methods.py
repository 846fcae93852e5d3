"""Every windowed method, and its gradient, as steps on fields. Compare `lcn.formulas`.

``maps`` reads and writes the pixels, of one map or of all that share their statistics, and
``window`` is ``M``. The numerator of a map's pixel is ``x - level + v``.
"""

from typing import Any, NamedTuple

from lcn.kernels.simd.elementary import maximum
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


def statistics(settings: Local, maps: Maps, window: LocalMean, scale: float) -> Statistics:
    local = window.moments(with_variance=settings.spread == "variance")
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
    return maps.write(v, lambda a: _divide(a, s, c, settings.threshold, settings.epsilon))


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
        inverse, direct, s_grad, from_c = None, 0.0, _difference(g, 0.0, _LIFT), 0.0
    else:
        floors = s, c, settings.threshold, settings.epsilon
        inverse, direct, s_grad, c_grad = _divide_grad(g, g_times_x, v, *floors)
        from_c = window.per_valid(plane_mean(c_grad)) if settings.mean_floor else 0.0
    square_grad = _root_grad(s_grad, from_c, maps.share, s, scale)

    if settings.spread == "variance":
        slope, shift = window.line_grad(level, square_grad, _intercept(square_grad, v, direct))
        total = _sum(direct, shift, 1 / _LIFT)
    else:
        slope = window.mean_grad(square_grad)
        v_grad = _numerator_grad(direct, slope, maps.share, v, maps.excess)
        mean_grad = window.mean_grad(v_grad) if settings.centre else 0.0
        shift, total = _intercept(slope, v, mean_grad), _difference(v_grad, mean_grad, 1 / _LIFT)
    return maps.write_grad(total, inverse, slope, shift, 1 / _LIFT)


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


@per_pixel
def _root_grad(s_grad: Vector, from_c: Vector, share: Vector, s: Vector, scale: Vector) -> Vector:
    """Twice the gradient of s², taken as zero where s is."""
    return where(s <= 0, 0, (s_grad + from_c * share) * scale * reciprocal(s))


@per_pixel
def _divide(v: Vector, s: Vector, c: Vector, threshold: Vector, epsilon: Vector) -> Vector:
    return v * reciprocal(maximum(s, where(c < threshold, threshold, c)) + epsilon)


@per_pixel
def _divide_grad(
    g: Vector,
    g_times_x: Vector,
    v: Vector,
    s: Vector,
    c: Vector,
    threshold: Vector,
    epsilon: Vector,
) -> tuple[Vector, Vector, Vector, Vector]:
    """The divisor's inverse, g times that, and the gradients of s and c. All are lifted."""
    floor = where(c < threshold, threshold, c)
    inverse = reciprocal(maximum(s, floor) + epsilon)
    lifted = inverse * _LIFT
    divisor_grad = (0 - g_times_x - g * v) * inverse * lifted
    c_grad = where((s < floor) & (c >= threshold), divisor_grad, 0)
    return lifted, g * lifted, where(s < floor, 0, divisor_grad), c_grad


@per_pixel
def _numerator_grad(
    direct: Vector, slope: Vector, share: Vector, v: Vector, excess: Vector
) -> Vector:
    """Its mean over the maps."""
    return direct + slope * share * (v - excess)
