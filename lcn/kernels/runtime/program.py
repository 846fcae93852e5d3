"""A kernel is a program: a list of compiled steps, run in order on each item of work.

Python decides the schedule once for each shape: what an item is, where its values lie, and which
steps run. A step is a plain loop over views and integers that knows nothing of this. It is compiled
once, whichever programs use it.
"""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba.core import types
from numpy.typing import DTypeLike, NDArray

from lcn.kernels.runtime import pool
from lcn.kernels.runtime.jit import address_of
from lcn.kernels.runtime.native import MAX_WORDS
from lcn.kernels.runtime.threads import get_num_threads
from lcn.kernels.simd.views import ViewType

Array = NDArray[Any]
# An integer that is the same for all items, or an array with one for each.
PerItem = Any
Step = Callable[..., None]

CACHE_LINE = 64

# Costs count values that pass through a simple step.
_COST_PER_THREAD = 30_000  # For less, a helper costs more than it saves.
_COST_PER_CALL = 1 << 26  # After this much a program returns to Python, where Ctrl-C is noticed.
_ALIGNED_FROM = 1 << 14  # Values.
_MOST_RESERVED_BYTES = 32 << 20
# Left unused between the threads' scratch. A processor that follows a stride fetches many rows past
# a buffer's end, and so takes them from the core that is working on them.
_GAP_BYTES = 128 << 10
# MXCSR's bits that take denormal results and operands as zero. An x86 takes a hundred times as
# long over them, and both a wide window's tails and the unused lanes of a register can hold many.
_FLUSH_DENORMALS = 0x8040


_AnyView: Any = object  # Lets a place stand where the tuples that steps take name a view.


@dataclasses.dataclass(eq=False, slots=True)
class Place(_AnyView):
    """An address in a call's array, in scratch or in a table. A step receives it as a view."""

    kind: ViewType
    base: int
    low: int  # The bytes from the base within which accesses must stay.
    high: int
    offset: int
    varying: Array | None = None  # More bytes, for each item.
    table: Array | None = None  # Its memory, which a program that uses the place keeps alive.

    def __add__(self, elements: PerItem) -> "Place":
        shift, offset, varying = elements * self.kind.itemsize, self.offset, self.varying
        if isinstance(shift, np.ndarray):
            varying = shift if varying is None else varying + shift
        else:
            offset += int(shift)
        return Place(self.kind, self.base, self.low, self.high, offset, varying, self.table)

    def as_bytes(self, of_next_item: bool = False) -> "Place":
        kind, varying = _view_type(np.dtype(np.float32), np.dtype(np.uint8)), self.varying
        if of_next_item and varying is not None:
            varying = np.concatenate([varying[1:], varying[:1]])
        return Place(kind, self.base, self.low, self.high, self.offset, varying, self.table)


def place_of(table: Array) -> Place:
    """Any program may use it. The table is dense, and no longer changes."""
    low = table.ctypes.data
    return Place(_view_type(table.dtype, table.dtype), 0, low, low + table.nbytes, low, None, table)


class Reserve(threading.local):
    """Memory that a thread keeps between calls, since fresh pages can cost more than the work."""

    memory = np.empty(0, np.uint8)
    _address = 0

    def take(self, size: int) -> tuple[Array, int]:
        """So many bytes from the start of a cache line, and their address."""
        if size <= self.memory.size:
            return self.memory[:size], self._address
        memory = np.empty(size + CACHE_LINE, np.uint8)
        memory = memory[-memory.ctypes.data % CACHE_LINE :][:size]
        if size <= _MOST_RESERVED_BYTES:
            self.memory, self._address = memory, memory.ctypes.data
        return memory, memory.ctypes.data


_scratch = Reserve()


@functools.cache
def _view_type(dtype: np.dtype[Any], stored: np.dtype[Any], step: int = 1) -> ViewType:
    return ViewType(numba.from_dtype(dtype), numba.from_dtype(stored), step)


_addresses: dict[Any, int] = {}


class Program:
    """Steps for ``items`` items. One thread takes each run of ``items_per_unit``, in order."""

    def __init__(
        self,
        dtype: np.dtype[Any],
        items: int,
        cost: int,
        flush: bool = False,
        items_per_unit: int = 1,
    ) -> None:
        self.dtype, self.items = dtype, items
        self._cost, self._flush, self._span = int(cost), flush, items_per_unit
        self._code: list[int] = []
        self._columns: dict[bytes, int] = {np.zeros(items, np.int64).tobytes(): 0}
        self._argument_bytes: list[int] = []
        self._scratch_bytes = 0
        self._constants: dict[tuple[Any, bytes], Place] = {}
        self._tables: list[Array | None] = []

    def argument(self, size: int, stored: DTypeLike | None = None, step: int = 1) -> Place:
        """The next array that `run` takes. Loads convert every ``step``-th of its values."""
        stored = np.dtype(self.dtype if stored is None else stored)
        self._argument_bytes.append(int(size) * stored.itemsize)
        base = pool.SCRATCH_BASE + len(self._argument_bytes)
        return Place(_view_type(self.dtype, stored, step), base, 0, self._argument_bytes[-1], 0)

    def scratch(self, size: int, dtype: DTypeLike | None = None) -> Place:
        """Memory of each thread's own, which starts with any content."""
        low, held = self._scratch_bytes, np.dtype(self.dtype if dtype is None else dtype)
        self._scratch_bytes += round_up(int(size) * held.itemsize, CACHE_LINE)
        return Place(_view_type(self.dtype, held), pool.SCRATCH_BASE, low, self._scratch_bytes, low)

    def constants(self, values: Any, dtype: DTypeLike | None = None) -> Place:
        array = np.array(values, self.dtype if dtype is None else dtype, order="C", ndmin=1)
        key = array.dtype, array.tobytes()
        return self._constants.get(key) or self._constants.setdefault(key, place_of(array))

    def table(self, offsets: Any) -> Place:
        return self.constants(offsets, np.int64)

    def add(self, step: Step, *operands: Any) -> None:
        """Operands are places, `PerItem` integers, None, and tuples of those."""
        words: list[int] = []
        key = step, self._encode(operands, words)
        if key not in _addresses:
            _addresses[key] = address_of(step, tuple(map(_type_of, operands)))
        assert len(words) <= 3 * MAX_WORDS
        self._code += [_addresses[key], len(words) // 3, *words]

    def _encode(self, operands: tuple[Any, ...], words: list[int]) -> tuple[Any, ...]:
        """Add each word as a base, a column with an entry for each item, and a constant.

        The word is their sum. The result tells the operands' types apart, faster than Numba's do.
        """
        kinds: list[Any] = [type(operands)]
        for operand in operands:
            if type(operand) is int:
                kinds.append(False)
                words += 0, 0, operand
            elif isinstance(operand, Place):
                kinds.append(id(operand.kind))
                self._tables.append(operand.table)
                column = 0 if operand.varying is None else self._column(operand.varying)
                words += operand.base, column, operand.offset
                if numba.config.BOUNDSCHECK:
                    words += operand.base, 0, operand.low, operand.base, 0, operand.high
            elif isinstance(operand, tuple):
                kinds.append(self._encode(operand, words))
            else:
                kinds.append(operand is None)
                varies = isinstance(operand, np.ndarray)
                words += (0, self._column(operand), 0) if varies else (0, 0, int(operand or 0))
        return tuple(kinds)

    def _column(self, values: Array) -> int:
        assert values.shape == (self.items,)
        key = values.astype(np.int64, copy=False).tobytes()
        return self._columns.setdefault(key, len(self._columns))

    @functools.cached_property
    def _fixed_words(self) -> list[int]:
        varying = np.frombuffer(b"".join(self._columns), np.int64).reshape(-1, self.items).T
        code, table = self.table(self._code).offset, self.table(varying).offset
        mode = _FLUSH_DENORMALS * self._flush
        return [code, len(self._code), table, len(self._columns), self.items, self._span, mode]

    def run(self, *arrays: Array, units: range | None = None) -> None:
        """The arrays are dense and aligned, and are those that `argument` announced."""
        assert [array.nbytes for array in arrays] == self._argument_bytes
        count = -(-self.items // self._span)
        units = range(count) if units is None else units
        threads = max(1, min(get_num_threads(), len(units), self._cost // _COST_PER_THREAD))
        apart = self._scratch_bytes + _GAP_BYTES
        _memory, scratch = _scratch.take(threads * apart - _GAP_BYTES)
        bases = [0, scratch, *[array.ctypes.data for array in arrays]]
        rest = [threads, 0, apart, *self._fixed_words, pool.BASES + len(bases)]
        rest += bases + [0] * threads
        at_once = threads * max(1, count * _COST_PER_CALL // (1 + self._cost))
        for first in units[::at_once]:
            job = np.array([first, min(first + at_once, units.stop), *rest], np.int64)
            pool.POOL.run(job, threads)
            if job[pool.FAILED]:
                raise IndexError("A kernel reached outside its array.")


def _type_of(operand: Any) -> Any:
    if isinstance(operand, Place):
        return operand.kind
    if isinstance(operand, tuple):
        return types.BaseTuple.from_types(list(map(_type_of, operand)), type(operand))
    return types.none if operand is None else types.int64


def round_up(size: Any, multiple: int) -> Any:
    return -(-size // multiple) * multiple


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A large array starts on a cache line, since an access that straddles two costs double."""
    if (size := math.prod(shape)) < _ALIGNED_FROM:
        return np.empty(shape, dtype)
    memory = np.empty(size + CACHE_LINE, dtype)
    return memory[-memory.ctypes.data % CACHE_LINE // dtype.itemsize :][:size].reshape(shape)


def dense(array: Array) -> Array:
    """The array, or a copy of it, in C order and aligned."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def check_gradient(g: Array, shape: tuple[int, ...]) -> None:
    if g.shape != shape:
        raise ValueError(f"The gradient has shape {g.shape}, but the output has {shape}.")


def offsets(counts: Sequence[int], pitches: Sequence[int]) -> Array:
    """Those of a grid's points, in C order."""
    axes = [np.arange(count) * pitch for count, pitch in zip(counts, pitches, strict=True)]
    return functools.reduce(np.add.outer, axes).ravel()
