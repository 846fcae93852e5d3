"""The schedule of a product over maps with pixels in the lanes, as a filter of 1×1 allows."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lcn.kernels.convolution.product import MAX_REGISTERS, PRODUCTS_PER_COST
from lcn.kernels.convolution.schedule import Shape
from lcn.kernels.runtime.program import CACHE_LINE, Place, Program, offsets, round_up
from lcn.kernels.simd.moves import Box, copy
from lcn.kernels.simd.pointwise import Pointwise, Rows
from lcn.kernels.simd.vectors import lanes_for

_FIELD_BYTES = 64 << 10
_MOST_PIXELS, _MOST_SAMPLES = 2048, 16  # In an item.


class Runs:
    """An item is a run of pixels of every map: part of one sample, or a few samples side by side.

    With ``units``, the items fall into so many spans at most, and a thread takes a span in order.
    """

    def __init__(self, dtype: np.dtype[Any], shape: Shape, units: int | None = None) -> None:
        samples, self.maps, area = *shape[:2], math.prod(shape[2:])
        self._area, self._size, lanes = area, math.prod(shape), lanes_for(dtype)
        fitting = min(_FIELD_BYTES // (self.maps * dtype.itemsize), _MOST_PIXELS)
        most = round_up(min(fitting, samples * area // 4) or 1, MAX_REGISTERS * lanes)
        slots = max(1, min(most // area, _MOST_SAMPLES, samples))
        piece = min(area, round_up(-(-area // -(-area // most)), MAX_REGISTERS * lanes))
        sample, first = np.mgrid[0:samples:slots, 0:area:piece].reshape(2, -1)
        self._starts, pixels = sample * self.maps * area + first, np.minimum(area - first, piece)
        self._slots = [pixels * (sample + n < samples) for n in range(slots)]
        self.pixels, self.width = sum(self._slots), slots * piece
        self.pitch = (-(-self.width // lanes) | 1) * lanes  # Rows share no sets of the cache.
        self.span = -(-len(first) // units) if units else 1
        cost = self._size * (1 + self.maps // PRODUCTS_PER_COST)
        self.program = Program(dtype, len(first), cost, flush=True, items_per_unit=self.span)

    def array(self) -> Place:
        """The program's next argument."""
        return self.program.argument(self._size) + self._starts

    def field(self, with_ones: bool = False) -> Place:
        """Scratch with a row for each map, and perhaps a row of ones after those."""
        field = self.program.scratch((self.maps + with_ones) * self.pitch)
        if with_ones:
            ones, box = (
                self.program.constants(np.ones(self.width)),
                Box(1, 1, self.width, 0, 0, 0, 0),
            )
            self.program.add(copy, field + self.maps * self.pitch, ones, box, False)
        return field

    def apply(self, function: Pointwise, *sides: Sequence[Place | None]) -> None:
        """The sides are the outputs and the inputs, each a field or an array."""

        def rows(place: Place, slot: int) -> Rows:
            if place.varying is None:
                return Rows(place + slot * self._area, self.pitch)
            return Rows(place + slot * self.maps * self._area, self._area)

        for slot, pixels in enumerate(self._slots):
            operands = (tuple(a and rows(a, slot) for a in side) for side in sides)
            self.program.add(function.step, *operands, self.maps, pixels)

    def prefetches(self, count: int, out: Place | None, *inputs: Place) -> list[Any]:
        """For so many products, shares of this item's output and of the next one's inputs."""
        arrays = [out.as_bytes()] if out else []
        arrays += [a.as_bytes(of_next_item=True) for a in inputs]
        size, slots = self.program.dtype.itemsize, len(self._slots)
        counts = self.maps * slots, -(-self.width // slots * size // CACHE_LINE)
        lines = offsets(counts, (self._area * size, CACHE_LINE))
        shares = np.array_split(lines, max(1, count // len(arrays)))
        return [*itertools.product(arrays, shares), *[None] * count][:count]
