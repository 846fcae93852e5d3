"""The steps that read the batch into a tile's fields, or write it from them.

The fields are shared by the maps of a group, so only these steps are done for each map. They keep
a block of the fields in registers while they visit a few maps. An argument that a method has no
use for is None.
"""

from typing import Any, NamedTuple

from lcn.kernels.blocks import ROWS, full, reciprocal, where, width_of
from lcn.kernels.jit import inline, part
from lcn.kernels.tiles import Region, Tiling
from lcn.kernels.views import get, get_cropped, get_row, prefetch, put, put_cropped, step_of

MAPS_AT_ONCE = 8


class Floor(NamedTuple):
    means: Any  # c, for each column of the tile.
    threshold: float


class _Spot(NamedTuple):
    """A block of a region, in the maps from ``first`` to before ``last``."""

    map: int  # The number in the batch of its map 0.
    pixel: int
    in_tile: int
    column: int
    rows: int
    columns: int
    first: int
    last: int


@inline
def _walk(visit: Any, batch: Any, t: Tiling, region: Region, maps: int, fields: Any) -> None:
    # What overhangs a plane in the tile is overwritten by the next plane.
    for plane in range(region.planes):
        map_, left = region.map + plane * t.maps, plane * t.columns
        for first in range(0, maps, MAPS_AT_ONCE):
            for row in range(0, region.rows, ROWS):
                for column in range(0, region.columns, width_of(batch)):
                    spot = _Spot(
                        map_,
                        region.pixel + row * t.width + column,
                        (region.top + row) * t.pitch + region.left + left + column,
                        region.left + left + column,
                        region.rows - row,
                        min(region.columns - column, width_of(batch)),
                        first,
                        min(first + MAPS_AT_ONCE, maps),
                    )
                    visit(batch, t, spot, *fields)


@inline
def _start(batch: Any, t: Tiling, spot: _Spot, map_: int) -> int:
    """In a channels-last batch, ``step`` maps take turns."""
    number, step = spot.map + map_, step_of(batch)
    return (number // step * t.height * t.width + spot.pixel) * step + number % step


@inline
def _read(batch: Any, t: Tiling, spot: _Spot, map_: int) -> Any:
    start = _start(batch, t, spot, map_)
    return get_cropped(batch, start, t.width * step_of(batch), spot.rows, spot.columns)


@inline
def _write(batch: Any, t: Tiling, spot: _Spot, map_: int, block: Any) -> None:
    put_cropped(batch, _start(batch, t, spot, map_), t.width, spot.rows, spot.columns, block)


@inline
def _fetch_later_map(batch: Any, t: Tiling, spot: _Spot, map_: int) -> None:
    if t.maps > MAPS_AT_ONCE:
        start = _start(batch, t, spot, map_ + MAPS_AT_ONCE)
        for row in range(ROWS):
            prefetch(batch, start + row * t.width)


@inline
def _field(field: Any, t: Tiling, spot: _Spot, like: Any) -> Any:
    return full(like, 0) if field is None else get(field, spot.in_tile, t.pitch)


@inline
def _so_far(field: Any, t: Tiling, spot: _Spot) -> Any:
    return get(field, spot.in_tile, t.pitch) if spot.first else full(field, 0)


@inline
def _numerator(x: Any, t: Tiling, spot: _Spot, map_: int, level: Any, excess: Any) -> Any:
    """A single map is its own level, and is not read again."""
    return excess if x is None else _read(x, t, spot, map_) - level + excess


@inline
def _load(batch: Any, t: Tiling, spot: _Spot, field: Any) -> None:
    put(field, spot.in_tile, t.pitch, _read(batch, t, spot, 0))


@part
def load(field: Any, batch: Any, t: Tiling, region: Region) -> None:
    _walk(_load, batch, t, region, 1, (field,))


@inline
def _store(batch: Any, t: Tiling, spot: _Spot, field: Any) -> None:
    _write(batch, t, spot, 0, get(field, spot.in_tile, t.pitch))


@part
def store(batch: Any, field: Any, t: Tiling, region: Region) -> None:
    _walk(_store, batch, t, region, 1, (field,))


@inline
def _add_squares(x: Any, t: Tiling, spot: _Spot, power: Any) -> None:
    squares = full(x, 0)
    for map_ in range(spot.first, spot.last):
        _fetch_later_map(x, t, spot, map_)
        values = _read(x, t, spot, map_)
        squares += values * values
    put(power, spot.in_tile, t.pitch, _so_far(power, t, spot) + squares * (1 / t.maps))


@part
def gather_power(power: Any, x: Any, t: Tiling, region: Region) -> None:
    """The mean of x² over the maps."""
    _walk(_add_squares, x, t, region, t.maps, (power,))


@inline
def _add_moments(x: Any, t: Tiling, spot: _Spot, level: Any, excess: Any, variance: Any) -> None:
    if spot.first == 0:
        _load(x, t, spot, level)
    own, old_excess = get(level, spot.in_tile, t.pitch), _so_far(excess, t, spot)
    steps = squares = full(x, 0)
    for map_ in range(spot.first, spot.last):
        _fetch_later_map(x, t, spot, map_)
        step = own - _read(x, t, spot, map_) - old_excess
        steps += step
        squares += step * step
    mean_step = steps * (1 / spot.last)
    put(excess, spot.in_tile, t.pitch, old_excess + mean_step)
    if variance is not None:
        added = (squares - steps * mean_step) * (1 / t.maps)
        put(variance, spot.in_tile, t.pitch, _so_far(variance, t, spot) + added)


@part
def gather_moments(
    level: Any, excess: Any, variance: Any, x: Any, t: Tiling, region: Region
) -> None:
    """The mean over the maps, as ``level - excess``, and their variance. Map 0 is the level."""
    _walk(_add_moments, x, t, region, t.maps, (level, excess, variance))


@inline
def floor_at(floor: Floor, column: int) -> Any:
    mean = get_row(floor.means, column)
    return where(mean < floor.threshold, floor.threshold, mean)


@inline
def inverse_divisor(spread: Any, floor: Any) -> Any:
    return reciprocal(where(spread < floor, floor, spread) + 0 * floor)  # Keeps a NaN in either.


@inline
def _write_output(
    out: Any, t: Tiling, spot: _Spot, x: Any, level: Any, excess: Any, spread: Any, floor: Any
) -> None:
    own_level, own_excess = _field(level, t, spot, out), _field(excess, t, spot, out)
    factor = full(out, 1)
    if spread is not None:
        factor = inverse_divisor(_field(spread, t, spot, out), floor_at(floor, spot.column))
    for map_ in range(spot.first, spot.last):
        if x is not None:
            _fetch_later_map(out, t, spot, map_)
        _write(out, t, spot, map_, _numerator(x, t, spot, map_, own_level, own_excess) * factor)


@part
def write_output(
    out: Any, x: Any, level: Any, excess: Any, spread: Any, floor: Any, t: Tiling, region: Region
) -> None:
    """``(x - level + excess) / max(spread, floor)``."""
    fields = x, level, excess, spread, floor
    _walk(_write_output, out, t, region, 1 if x is None else t.maps, fields)


@inline
def _add_gradients(
    g: Any, t: Tiling, spot: _Spot, products: Any, sums: Any, x: Any, level: Any, excess: Any
) -> None:
    own_level, own_excess = _field(level, t, spot, g), _field(excess, t, spot, g)
    product = total = full(g, 0)
    for map_ in range(spot.first, spot.last):
        if x is not None:
            _fetch_later_map(g, t, spot, map_)
        pull = _read(g, t, spot, map_)
        product += pull * _numerator(x, t, spot, map_, own_level, own_excess)
        total += pull
    if products is not None:
        put(products, spot.in_tile, t.pitch, _so_far(products, t, spot) + product)
    if sums is not None:
        put(sums, spot.in_tile, t.pitch, _so_far(sums, t, spot) + total)


@part
def gather_gradients(
    products: Any, sums: Any, g: Any, x: Any, level: Any, excess: Any, t: Tiling, region: Region
) -> None:
    """The sums over the maps of ``g * (x - level + excess)`` and of ``g``."""
    fields = products, sums, x, level, excess
    _walk(_add_gradients, g, t, region, 1 if x is None else t.maps, fields)


@inline
def _write_gradient(
    out: Any,
    t: Tiling,
    spot: _Spot,
    g: Any,
    x: Any,
    level: Any,
    excess: Any,
    factor: Any,
    slope: Any,
    shift: Any,
) -> None:
    own_level, own_excess = _field(level, t, spot, out), _field(excess, t, spot, out)
    own_factor = full(out, 1) if factor is None else get(factor, spot.in_tile, t.pitch)
    own_slope, own_shift = _field(slope, t, spot, out), _field(shift, t, spot, out)
    if x is not None:
        own_slope, own_shift = own_slope * (1 / t.maps), own_shift * (1 / t.maps)
    for map_ in range(spot.first, spot.last):
        if x is not None:
            _fetch_later_map(out, t, spot, map_)
        result = _read(g, t, spot, map_) * own_factor + own_shift
        if slope is not None:
            result += own_slope * _numerator(x, t, spot, map_, own_level, own_excess)
        _write(out, t, spot, map_, result)


@part
def write_gradient(
    out: Any,
    g: Any,
    x: Any,
    level: Any,
    excess: Any,
    factor: Any,
    slope: Any,
    shift: Any,
    t: Tiling,
    region: Region,
) -> None:
    """``g * factor + (slope * (x - level + excess) + shift) / maps``."""
    fields = g, x, level, excess, factor, slope, shift
    _walk(_write_gradient, out, t, region, 1 if x is None else t.maps, fields)
