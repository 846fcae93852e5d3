"""The kernel of every method with a window, and of an activation and a pooling around it.

`methods`, `means`, `maps`, `filters` and `walks` say what is computed. `schedule`, `sweeps`,
`tiling`, `tile` and `passes` say where and in which order.
"""

import functools
import math
from typing import Any

import numpy as np

from lcn.kernels import forms, pooling
from lcn.kernels.forms import Form
from lcn.kernels.runtime.program import Array, Program, dense, offsets
from lcn.kernels.simd.vectors import lanes_for
from lcn.kernels.window import methods, schedule, tiling
from lcn.kernels.window.maps import AllMaps, OneMap
from lcn.kernels.window.means import LocalMean
from lcn.kernels.window.recipe import Step, record
from lcn.kernels.window.tile import Problem, Source
from lcn.kernels.window.tiling import Shape
from lcn.settings import Chain, Local


@functools.lru_cache(maxsize=128)
def _taps(settings: Local) -> tuple[tuple[float, ...], ...]:
    """Along three axes."""
    taps = [tuple(line.tolist()) for line in settings.window.taps()]
    return ((1.0,),) * (3 - len(taps)) + tuple(taps)


@functools.lru_cache(maxsize=128)
def _recipe(
    chain: Chain,
    axes: tuple[int, ...],
    maps_in_group: int,
    pooled: Shape | None,
    masked: bool,
    gradient: bool,
    keeps: bool,
) -> tuple[Step, Any]:
    """The last step, and s."""
    settings, several = chain.normalization, maps_in_group > 1
    assert isinstance(settings, Local)
    one_map = OneMap(chain.activation, masked)
    maps = AllMaps(chain.activation, masked, settings.centre) if several else one_map
    window = LocalMean(axes, maps.moments)
    scale = maps_in_group * math.prod(map(len, _taps(settings))) if settings.patch_length else 1
    found = methods.statistics(settings, maps, window, scale, settings.mean_floor and not keeps)

    result = methods.forward(settings, maps, found)
    if gradient and pooled:
        g = record("read", name="g", plane=pooled)
        guide = result if chain.pooling and chain.pooling.mode == "max" else None
        one_map.g = functools.partial(record, "pool", guide, g, settings=chain.pooling)
    if gradient:
        result = methods.backward(settings, maps, window, found)
    elif pooled:
        result = record("pool", result, settings=chain.pooling)
        return Step("write", result, name="out", plane=pooled), found.s
    return result.step if several else Step("write", result, name="out"), found.s


@functools.lru_cache(maxsize=512)
def _plan(
    chain: Chain,
    shape: Shape,
    dtype: np.dtype[Any],
    form: Form,
    mask_shape: Shape | None,
    gradient: bool,
) -> schedule.Plan:
    settings, plane = chain.normalization, (1,) * (5 - len(shape)) + shape[2:]
    assert isinstance(settings, Local)
    maps, taps = shape[1] if settings.across_maps else 1, _taps(settings)
    problem = Problem(plane, shape[0] * shape[1] // maps, maps, taps, settings.border)
    pooled = pooling.pooled_shape(chain.pooling, shape) if chain.pooling else shape
    plain = Form(dtype)
    arrays = {"out": (shape if gradient else pooled, plain), "x": (shape, form)}
    arrays |= {"g": (pooled, plain)} if gradient else {}
    arrays |= {"mask": (mask_shape, Form(np.dtype(np.uint8)))} if mask_shape else {}

    def sources(program: Program) -> dict[str, Source]:
        found = {}
        for name, (own, its_form) in arrays.items():
            area = math.prod(own[2:])
            pitches = own[1] * area * (own[0] > 1), its_form.map_pitch(area) * (own[1] > 1)
            starts = offsets((shape[0], shape[1] // maps), pitches)
            found[name] = Source(its_form.argument(program, math.prod(own)), starts, pitches[1])
        return found

    reaching = (
        n for n in range(3) if len(taps[n]) > 1 and (plane[n] > 1 or settings.border == "zero")
    )
    kind = bool(mask_shape), gradient, tiling.keeps_fields(plane, dtype)
    last, s = _recipe(chain, tuple(reaching), maps, chain.pooling and pooled[2:], *kind)
    return schedule.plan(last, s, problem, dtype, sources, True if chain.pooling else None)


def fused_part(chain: Chain, x: Array) -> Chain:
    """As much of a chain as one pass can take. It always holds the normalization."""
    settings = chain.normalization
    if not isinstance(settings, Local) or not x.size:
        return Chain(None, settings, None)
    alone = not settings.across_maps or x.shape[1] == 1
    many = 2 * x.shape[0] * x.shape[1] >= lanes_for(x.dtype)
    pools = alone and many and x.ndim == 4 and tiling.fits_lanes(x.shape[2:])
    return chain if pools else chain._replace(pooling=None)


def run(chain: Chain, out: Array, x: Array, g: Array | None, mask: Array | None) -> None:
    """A `fused_part` of a chain, or with ``g``, its gradient."""
    values, form = forms.readable(x, out.dtype)
    arrays = [out, values] if g is None else [out, values, forms.plain(g, out.dtype)]
    if mask is not None:
        arrays.append(dense(np.broadcast_to(mask, mask.shape[:2] + x.shape[2:])))
    mask_shape = None if mask is None else arrays[-1].shape
    _plan(chain, x.shape, out.dtype, form, mask_shape, g is not None).run(*arrays)
