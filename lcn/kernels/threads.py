"""Shares a kernel's work between threads.

Numba's own pools are not used: its OpenMP layer kills forked children, and its work queue cannot
be entered from two threads. Here every thread runs the same GIL-free kernel and claims work from
a shared counter, so a helper that is busy or wakes late holds nobody up.
"""

import os
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from lcn.kernels.jit import inline
from lcn.kernels.runtime.threads import get_num_threads

Counter = NDArray[np.int64]

# Below this many values a thread, waking a helper costs more than it saves.
_VALUES_PER_THREAD = 40_000
# After about this many a kernel returns to Python, where Ctrl-C is noticed.
_VALUES_PER_CALL = 1 << 25


@intrinsic
def _fetch_and_add(typing: Any, counter: Any, amount: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(counter)(context, builder, arguments[0])
        return builder.atomic_rmw("add", array.data, arguments[1], "monotonic")

    return types.int64(counter, types.int64), lower


@inline
def claimed(counter: Counter) -> Iterator[int]:
    """Units of work that no other thread has, taken in ranges that shrink as less is left."""
    units, threads, quota = counter[1], counter[2], counter[3]
    while quota > 0:
        amount = units if threads == 1 else max(1, (units - counter[0]) // (4 * threads))
        amount = min(amount, quota)
        first = _fetch_and_add(counter, amount)
        quota = quota - amount if first < units else 0
        for unit in range(first, min(first + amount, units)):  # noqa: UP028 (not in Numba)
            yield unit


class _Offer:
    """Work that one helper may join until the caller closes the offer."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._error: Exception | None = None
        self._busy = threading.Lock()

    def accept(self) -> None:
        with self._busy:
            try:
                if self._work is not None:
                    self._work()
            except Exception as error:
                self._error = error

    def close(self) -> None:
        with self._busy:
            self._work = None
        if self._error is not None:
            raise self._error


class _Helpers:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._offers: queue.SimpleQueue[_Offer] = queue.SimpleQueue()
        self._started = 0
        self._starting = threading.Lock()

    def offer(self, work: Callable[[], None], count: int) -> list[_Offer]:
        with self._starting:
            while self._started < count:
                threading.Thread(target=self._serve, name="lcn", daemon=True).start()
                self._started += 1
        offers = [_Offer(work) for _ in range(count)]
        for offer in offers:
            self._offers.put(offer)
        return offers

    def _serve(self) -> None:
        while True:
            self._offers.get().accept()


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.reset)


def run_units(compiled: Callable[..., None], units: int, values: int, *arguments: Any) -> None:
    """Share a kernel that needs no scratch. The counter is its last argument."""
    share(lambda counter: compiled(*arguments, counter), units, values)


def share(work: Callable[[Counter], None], units: int, values: int) -> None:
    """Run ``work(counter)`` on as many threads as ``units`` of work over ``values`` deserve."""
    threads = max(1, min(get_num_threads(), units, values // _VALUES_PER_THREAD))
    quota = 1 + units * _VALUES_PER_CALL // (1 + values)
    counter = np.array((0, units, threads, quota), np.int64)

    def finish() -> None:
        while counter[0] < units:
            work(counter)

    offers = _helpers.offer(finish, threads - 1) if threads > 1 else []
    try:
        finish()
    finally:
        counter[0] = units  # After Ctrl-C or an error, the helpers stop too.
        for offer in offers:
            offer.close()
