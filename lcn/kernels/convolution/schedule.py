"""How a convolution is cut: its maps into panels, and its pixels into items of work."""

from typing import Any, NamedTuple

import numpy as np

from lcn.kernels.convolution.product import PRODUCTS_PER_COST, panels
from lcn.kernels.runtime.program import Array, Place, Program, offsets, round_up
from lcn.kernels.simd.moves import Box, clear, copy
from lcn.kernels.simd.vectors import lanes_for
from lcn.settings import Convolution

Shape = tuple[int, ...]

_MOST_SAMPLES = 32  # In an item.
# So many items keep the threads evenly busy. It is fixed, so that results do not depend on them.
ENOUGH_ITEMS = 16


class Group(NamedTuple):
    """Consecutive input maps, and the output maps that read all of them."""

    source: int
    sources: int
    targets: Array
    filters: Array  # Where each target's filters for those input maps start.


class Chunks(NamedTuple):
    """For each item, some whole samples or a band of one sample's rows."""

    sample: Array
    samples: Array
    top: Array
    rows: Array

    def picked(self, items: Array) -> "Chunks":
        return Chunks(*(values[items] for values in self))


def chunks(samples: int, rows: int, columns: int, pixels: int) -> Chunks:
    """Of about so many pixels each."""
    if 2 * rows * columns <= pixels:
        count = -(-samples // min(pixels // (rows * columns), _MOST_SAMPLES))
        edges = -(-samples * np.arange(count + 1) // count)
        return Chunks(edges[:-1], np.diff(edges), np.zeros(count, int), np.full(count, rows))
    bands = min(rows, max(1, round(rows * columns / pixels)))
    edges = -(-rows * np.arange(bands + 1) // bands)
    sample, band = np.divmod(np.arange(samples * bands), bands)
    return Chunks(sample, np.ones_like(sample), edges[band], np.diff(edges)[band])


class Problem(NamedTuple):
    settings: Convolution
    dtype: np.dtype[Any]
    x: Shape
    filters: Shape
    out: Shape

    @property
    def taps(self) -> int:
        return self.filters[2] * self.filters[3]

    @property
    def cost(self) -> int:
        products = self.filters[1] * self.taps / PRODUCTS_PER_COST
        return int(np.prod(self.out) * (1 + products) + np.prod(self.filters))

    def groups(self) -> list[Group]:
        maps, reads = self.filters[:2]
        if self.settings.table is None:
            return [Group(0, reads, np.arange(maps), np.arange(maps) * reads * self.taps)]
        sources = np.ravel(self.settings.table.sources)
        readers = {source: np.flatnonzero(sources == source) for source in np.unique(sources)}
        return [Group(s, 1, found // reads, found * self.taps) for s, found in readers.items()]

    def panels(self) -> list[Group]:
        """The groups, cut to as many output maps as one product takes."""
        return [
            group._replace(targets=group.targets[part], filters=group.filters[part])
            for group in self.groups()
            for part in panels(len(group.targets), self.dtype)
        ]

    def width(self, panel: Group) -> int:
        return int(round_up(len(panel.targets), lanes_for(self.dtype)))

    def tap_offsets(self, down: int, along: int) -> Array:
        """Where the pixel that each tap of a filter reads lies from the corner of its patch."""
        found = offsets(self.filters[2:], (down, along))
        return found[::-1] if self.settings.flip else found


class Patches(NamedTuple):
    """The input of an item, with zeros round it. A value is at a pixel plus a map plus a tap."""

    values: Place
    pixels: Array
    map_pitch: int
    taps: Array

    def reads(self, panel: Group) -> Array:
        return np.add.outer(
            (panel.source + np.arange(panel.sources)) * self.map_pitch, self.taps
        ).ravel()


def patches(program: Program, x: Place, problem: Problem, items: Chunks) -> Patches:
    """Read in place, unless there is padding."""
    (_, maps, height, width), (stride, padding, *_) = problem.x, problem.settings
    counts = items.samples.max(), items.rows.max(), problem.out[3]
    first = items.top * stride[0] - padding[0]
    values = x + (items.sample * maps * height + np.maximum(first, 0)) * width
    map_pitch, row_pitch = height * width, width
    if any(padding):
        rows, row_pitch = (counts[1] - 1) * stride[0] + problem.filters[2], width + 2 * padding[1]
        map_pitch, above = rows * row_pitch, np.maximum(-first, 0)
        inside = np.minimum(first + rows, height) - np.maximum(first, 0)
        padded = program.scratch(counts[0] * maps * map_pitch)
        box = Box(items.samples * maps, inside, width, height * width, width, map_pitch, row_pitch)
        program.add(clear, padded, items.samples * maps * map_pitch)
        program.add(copy, padded + (above * row_pitch + padding[1]), values, box, False)
        values = padded
    pixels = offsets(counts, (maps * map_pitch, stride[0] * row_pitch, stride[1]))
    return Patches(values, pixels, map_pitch, problem.tap_offsets(row_pitch, 1))
