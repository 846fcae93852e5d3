"""The timer that all benchmarks use."""

import math
import time
from collections.abc import Callable

import numpy as np


def settle_allocator() -> None:
    """glibc keeps more freed memory once it has seen a large block, as it has in any long job.

    Starting in that state keeps page faults from depending on the order of the cases.
    """
    np.empty(31 << 20, "uint8")


def best_seconds(
    call: Callable[[], object], budget: float = 0.2, give_up: float = math.inf
) -> float:
    """The fastest of as many calls as fit in ``budget`` seconds, and of at least three.

    The caller has warmed the call up. One that takes longer than ``give_up`` is tried only twice.
    """
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if len(times) == 2 and min(times) > give_up:
            break
    return min(times)
