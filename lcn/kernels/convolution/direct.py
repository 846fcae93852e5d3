"""Direct convolution and its gradients, with dense or table-connected filters."""

import functools
import math
from typing import Any

import numpy as np

from lcn.kernels import gains
from lcn.kernels.convolution.product import MAX_REGISTERS, add_product, panels
from lcn.kernels.convolution.schedule import ENOUGH_ITEMS, Chunks, Group, Problem, chunks, patches
from lcn.kernels.runtime.program import (
    CACHE_LINE,
    Array,
    Program,
    check_gradient,
    dense,
    empty,
    offsets,
    round_up,
)
from lcn.kernels.simd.moves import add_transpose, clear, transpose
from lcn.kernels.simd.vectors import full, lanes_for, lanes_of, sum_lanes
from lcn.kernels.simd.views import View, load, load_first, set_number
from lcn.settings import Convolution, Table
from lcn.windows import positions

_PIXELS = (
    512  # In an item: enough to pay for transposing the filters, and few enough for the cache.
)
_GRADIENT_BYTES = 256 << 10  # Of the input's gradient, in an item.


def output_shape(settings: Convolution, x: Array, filters: Array) -> tuple[int, ...]:
    maps = settings.table.in_maps if settings.table else filters.shape[1]
    if x.shape[1] != maps:
        raise ValueError(f"The filters take {maps} maps, but the input has shape {x.shape}.")
    if settings.table and filters.shape[:2] != (len(rows := settings.table.sources), len(rows[0])):
        raise ValueError(
            f"The table has shape {np.shape(rows)}, but the filters have shape {filters.shape}."
        )
    sizes = zip(x.shape[2:], filters.shape[2:], settings.stride, settings.padding, strict=True)
    return len(x), len(filters), *(positions("filter_shape", *axis) for axis in sizes)


def _problem(settings: Convolution, x: Array, filters: Array, g: Array | None = None) -> Problem:
    shape = output_shape(settings, x, filters)
    if g is not None:
        check_gradient(g, shape)
    if (table := settings.table) and table.sources == (tuple(range(table.in_maps)),) * shape[1]:
        settings = settings._replace(table=None)
    return Problem(settings, x.dtype, x.shape, filters.shape, shape)


def _is_empty(problem: Problem) -> bool:
    return 0 in problem.x or 0 in problem.filters


def _output_chunks(problem: Problem) -> Chunks:
    samples, _, rows, columns = problem.out
    return chunks(samples, rows, columns, min(_PIXELS, max(96, samples * rows * columns // 4)))


def _first_pixel(problem: Problem, items: Chunks) -> Array:
    _, maps, rows, columns = problem.out
    return (items.sample * maps * rows + items.top) * columns


def _cache_lines(problem: Problem, items: Chunks, panel: Group) -> Array:
    """Where a panel's part of an item's output lies, from the item's first pixel."""
    (_, maps, rows, columns), line = problem.out, CACHE_LINE // problem.dtype.itemsize
    planes = np.add.outer(np.arange(items.samples.max()) * maps, panel.targets) * rows * columns
    return np.add.outer(planes, np.arange(0, items.rows.max() * columns, line)).ravel()


@functools.lru_cache(maxsize=64)
def _forward(problem: Problem, squashes: bool) -> Program:
    """For each panel: its filters into lanes, the product, and the sums out of lanes."""
    (_, maps, rows, columns), sparse = problem.out, bool(problem.settings.table)
    all_panels, items = problem.panels(), _output_chunks(problem)
    # With few pixels, items share out the panels too, unless a step needs them all.
    shares = 1 if sparse or squashes else min(len(all_panels), -(-ENOUGH_ITEMS // len(items.top)))
    chunk, share = np.divmod(np.arange(len(items.top) * shares), shares)
    items = items.picked(chunk)

    program = Program(problem.dtype, len(chunk), problem.cost, flush=True)
    out, x, filters = (
        program.argument(math.prod(s)) for s in (problem.out, problem.x, problem.filters)
    )
    bias = program.argument(round_up(maps, lanes_for(problem.dtype)))
    inputs, widest = patches(program, x, problem, items), max(map(problem.width, all_panels))
    weights = program.scratch(all_panels[0].sources * problem.taps * widest)
    sums, out = program.scratch(len(inputs.pixels) * widest), out + _first_pixel(problem, items)
    for number, panel in enumerate(all_panels):
        width, reads, own = problem.width(panel), inputs.reads(panel), share == number % shares
        places, pixels = np.arange(len(inputs.pixels)) * width, own * items.rows * columns
        taps = np.arange(len(reads)) * width
        add_transpose(program, weights, taps, filters, panel.filters, columns=own * len(reads))
        add_product(
            program,
            sums,
            places,
            width,
            (inputs.values, inputs.pixels, reads),
            weights,
            width,
            rows=pixels * items.samples,
            initial=None if sparse else bias + panel.targets[0],
            ahead=None if sparse else (out, _cache_lines(problem, items, panel)),
        )
        for n in range(items.samples.max()):
            target, source = out + n * maps * rows * columns, sums + n * rows * columns * width
            targets, count = panel.targets * rows * columns, pixels * (n < items.samples)
            add_transpose(program, target, targets, source, places, rows=count, add=sparse)
    if squashes:
        gain, area = program.argument(maps), rows * columns
        for n in range(items.samples.max()):
            planes, pixels = out + n * maps * area, items.rows * columns * (n < items.samples)
            program.add(gains.squash, planes, planes, None, gain, maps, area, pixels)
    return program


def forward(
    settings: Convolution,
    x: Array,
    filters: Array,
    bias: Array | None = None,
    gain: Array | None = None,
) -> Array:
    """With ``gain``, the result is ``gain · tanh`` of the sums, taken while those are in cache."""
    problem = _problem(settings, x, filters)
    out, maps = empty(problem.out, x.dtype), len(filters)
    biases = np.zeros(round_up(maps, lanes_for(x.dtype)), x.dtype)
    if bias is not None:
        if bias.shape != (maps,):
            raise ValueError(f"There are {maps} filters, but the bias has shape {bias.shape}.")
        biases[:maps] = bias
    if problem.settings.table or _is_empty(problem):
        out[...] = biases[:maps, None, None]
    if not _is_empty(problem):
        last = [] if gain is None else [gains.checked(gain, maps)]
        _forward(problem, bool(last)).run(out, dense(x), dense(filters), biases, *last)
    return out


@functools.lru_cache(maxsize=64)
def _filter_gradient(problem: Problem) -> tuple[Program, Program, int]:
    """One program makes a fixed number of partial sums, of this size, and one adds them up."""
    (samples, maps, rows, columns), all_panels = problem.out, problem.panels()
    items, widest = _output_chunks(problem), max(map(problem.width, all_panels))
    count, depth = len(items.top), all_panels[0].sources * problem.taps
    shares = min(len(all_panels), ENOUGH_ITEMS // 2)
    partials = min(count, max(2, samples * rows * columns // _PIXELS), -(-ENOUGH_ITEMS // shares))
    span = -(-count // partials)
    partial, share, turn = np.indices((partials, shares, span)).reshape(3, -1)
    chunk = partial + turn * partials
    items = items.picked(chunk % count)
    items = items._replace(samples=items.samples * (chunk < count))

    size = len(all_panels) * depth * widest
    program = Program(problem.dtype, len(chunk), problem.cost, flush=True, items_per_unit=span)
    sums = program.argument(partials * size) + partial * size
    x, g = (program.argument(math.prod(shape)) for shape in (problem.x, problem.out))
    inputs, first = patches(program, x, problem, items), _first_pixel(problem, items)
    in_lanes, taps = program.scratch(len(inputs.pixels) * widest), np.arange(depth) * widest
    for number, panel in enumerate(all_panels):
        width, own = problem.width(panel), share == number % shares
        places, pixels = np.arange(len(inputs.pixels)) * width, own * items.rows * columns
        for n in range(items.samples.max()):
            target = in_lanes + n * rows * columns * width
            source = g + first + n * maps * rows * columns
            targets, present = panel.targets * rows * columns, pixels * (n < items.samples)
            add_transpose(program, target, places, source, targets, columns=present)
        following = number + shares if number + shares < len(all_panels) else number % shares
        next_g = g + (first if following > number else np.roll(first, -1))
        add_product(
            program,
            sums + number * depth * widest,
            taps,
            width,
            (inputs.values, inputs.reads(panel), inputs.pixels),
            in_lanes,
            width,
            rows=own * (items.samples > 0) * depth,
            depth=pixels * items.samples,
            accumulate=turn > 0,
            ahead=(next_g, _cache_lines(problem, items, all_panels[following])),
        )

    total = Program(problem.dtype, len(all_panels), partials * size)
    out, sums = total.argument(math.prod(problem.filters)), total.argument(partials * size)
    counts = np.array([len(panel.targets) for panel in all_panels])
    starts = total.table(np.concatenate([panel.filters for panel in all_panels]))
    starts, sums = (
        starts + (counts.cumsum() - counts),
        sums + np.arange(len(counts)) * depth * widest,
    )
    for n in range(partials):
        total.add(
            transpose, out, starts, sums + n * size, total.table(taps), depth, counts, n or None
        )
    return program, total, partials * size


def filter_gradient(settings: Convolution, x: Array, filters: Array, g: Array) -> Array:
    if _is_empty(problem := _problem(settings, x, filters, g)):
        return np.zeros(filters.shape, x.dtype)
    program, total, size = _filter_gradient(problem)
    out, sums = empty(filters.shape, x.dtype), empty((size,), x.dtype)
    program.run(sums, dense(x), dense(g))
    total.run(out, sums)
    return out


def _interleaved(rows: int, columns: int, overlap: bool) -> Array:
    """An order of pixels. A load stalls behind a store that it partly overlaps, so those part."""
    pixel = np.arange(rows * columns)
    return np.lexsort((pixel % columns, pixel // columns // 6)) if overlap else pixel


@functools.lru_cache(maxsize=64)
def _input_gradient(problem: Problem) -> tuple[Program, Program, int]:
    """One program rearranges the filters, into this size, and one spreads g through them.

    The gradient is gathered with maps last, where a row of a patch is one run of values. Each pixel
    of g adds to the runs of its patch, so that no product is spent on padding or a stride's gaps.
    """
    (samples, maps, height, width), (_, out_maps, rows, columns) = problem.x, problem.out
    (stride, padding, *_), tall = problem.settings, problem.filters[2]
    groups, lanes = problem.groups(), lanes_for(problem.dtype)
    sources = groups[0].sources
    run = problem.filters[3] * sources
    run_pitch, panel_width = round_up(run, lanes), MAX_REGISTERS * lanes
    # An odd number of panels apart, the filters share no sets of the cache.
    filter_pitch = (-(-tall * run_pitch // panel_width) | 1) * panel_width

    starts = np.concatenate([group.filters for group in groups])
    size = len(starts) * filter_pitch
    packing = Program(problem.dtype, len(starts), size)
    packed = packing.argument(size) + np.arange(len(starts)) * filter_pitch
    filters = packing.argument(math.prod(problem.filters)) + starts
    taps, each_map = problem.tap_offsets(run_pitch, sources), np.arange(sources) * problem.taps
    add_transpose(packing, packed, taps, filters, each_map)

    # A band of the input's rows takes all the rows of g that touch it.
    pixels = min(
        _GRADIENT_BYTES // (sources * problem.dtype.itemsize), samples * height * width // 2
    )
    items = chunks(samples, height, width, max(min(pixels, 4 * _PIXELS), 4 * tall * width))
    top = items.top + padding[0]
    first = np.clip(-((tall - 1 - top) // stride[0]), 0, rows)
    used = np.clip((top + items.rows - 1) // stride[0] + 1, first, rows) - first
    origin = np.minimum(first * stride[0], top)
    held = np.maximum((first + used - 1) * stride[0] + tall, top + items.rows) - origin
    row_pitch = (width + 2 * padding[1]) * sources
    sample_pitch, counts = held.max() * row_pitch, (items.samples.max(), used.max(), columns)

    program = Program(problem.dtype, len(top), problem.cost, flush=True)
    out, g, packed = map(program.argument, (math.prod(problem.x), math.prod(problem.out), size))
    out += (items.sample * maps * height + items.top) * width
    g += (items.sample * out_maps * rows + first) * columns
    sums = program.scratch(counts[0] * sample_pitch + lanes)
    g_pixels = offsets(counts, (out_maps * rows * columns, columns, 1))
    corners = offsets(counts, (sample_pitch, stride[0] * row_pitch, stride[1] * sources))
    lines, pattern = np.unique(items.samples * used, return_inverse=True)
    orders = [_interleaved(count, columns, sources * stride[1] % lanes != 0) for count in lines]
    g_pixels, corners = (pixels[np.concatenate(orders)] for pixels in (g_pixels, corners))
    inside = offsets((items.rows.max(), width), (row_pitch, sources)) + padding[1] * sources
    parts: list[Any] = [(p, part, None) for p in range(tall) for part in panels(run, problem.dtype)]
    if run <= lanes:  # A product then takes several rows of the patch, a register for each.
        stacks = [
            range(a.start // lanes, a.stop // lanes) for a in panels(tall * lanes, problem.dtype)
        ]
        parts = [(some.start, slice(0, run), (len(some), row_pitch)) for some in stacks]
    for group in groups:
        program.add(clear, sums, items.samples * sample_pitch)
        for p, part, stack in parts:
            add_product(
                program,
                sums + (first * stride[0] - origin) * row_pitch + (p * row_pitch + part.start),
                corners,
                part.stop - part.start,
                (g, g_pixels, group.targets * rows * columns),
                packed + (p * run_pitch + part.start),
                filter_pitch,
                stack=stack,
                first=(lines.cumsum() - lines)[pattern] * columns,
                rows=items.samples * used * columns,
                accumulate=True,
            )
        packed += len(group.targets) * filter_pitch
        for n in range(counts[0]):
            target = out + (n * maps + group.source) * height * width
            source = sums + (top - origin) * row_pitch + n * sample_pitch
            count = items.rows * width * (n < items.samples)
            add_transpose(
                program, target, np.arange(sources) * height * width, source, inside, count
            )
    return packing, program, size


def densified(table: Table, filters: Array) -> Array:
    """Filters for every pair of maps, zero where the table has no connection."""
    out = np.zeros((len(filters), table.in_maps, *filters.shape[2:]), filters.dtype)
    for connection, sources in enumerate(np.transpose(table.sources)):
        out[np.arange(len(out)), sources] += filters[:, connection]
    return out


def input_gradient(settings: Convolution, x: Array, filters: Array, g: Array) -> Array:
    if _is_empty(problem := _problem(settings, x, filters, g)):
        return np.zeros(x.shape, x.dtype)
    if table := problem.settings.table:
        # With a table, a run is a row of one filter. Dense filters may waste less than its lanes.
        wide, density = filters.shape[3], filters.shape[1] / x.shape[1]
        if wide / round_up(wide, lanes_for(x.dtype)) < 1.5 * density:
            return input_gradient(settings._replace(table=None), x, densified(table, filters), g)
    packing, program, size = _input_gradient(problem)
    # A table may leave input maps unread.
    out = (np.zeros if problem.settings.table else empty)(x.shape, x.dtype)
    packed = empty((size,), x.dtype)
    packing.run(packed, dense(filters))
    program.run(out, dense(g), packed)
    return out


def _sum_planes(sums: View, g: View, planes: int, area: int) -> None:
    lanes = lanes_of(g)
    whole = area - area % (4 * lanes)
    for plane in range(planes):
        values, blocks, rest = g + plane * area, full(g, 0, 4), full(g, 0, 1)
        for i in range(0, whole, 4 * lanes):
            blocks += load(values, i, lanes, 4)
        for i in range(whole, area, lanes):
            rest += load_first(values, i, area - i)
        set_number(sums, plane, sum_lanes(blocks) + sum_lanes(rest))


@functools.lru_cache(maxsize=64)
def _plane_sums(dtype: np.dtype[Any], planes: int, area: int) -> Program:
    at_once = 1 + 8192 // area
    first = np.arange(0, planes, at_once)
    program = Program(dtype, len(first), planes * area // 2)
    sums, g = program.argument(planes) + first, program.argument(planes * area) + first * area
    program.add(_sum_planes, sums, g, np.minimum(planes - first, at_once), area)
    return program


def bias_gradient(g: Array) -> Array:
    sums = np.zeros(g.shape[:2], g.dtype)
    if g.size:
        _plane_sums(g.dtype, sums.size, g.size // sums.size).run(sums, dense(g))
    return np.asarray(sums.sum(axis=0, dtype=np.float64), g.dtype)
