"""The timer that all benchmarks use, and the conditions that contenders run in."""

import math
import os
import resource
import time
from collections.abc import Callable

# NumPy asks for huge pages and the peers do not, so glibc's defaults would favour lcn on large
# arrays, by several times. Contenders all get huge pages, and keep the memory that they free.
FAIR_ENVIRONMENT = os.environ | {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0"
    f":glibc.malloc.trim_threshold={4 << 30}"
}


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def best_seconds(
    call: Callable[[], object], budget: float = 0.2, give_up: float = math.inf, calls: int = 3
) -> float:
    """The fastest of as many calls as fit in ``budget`` seconds, and of at least ``calls``.

    The caller has warmed the call up. One that takes longer than ``give_up`` is tried only twice.
    PyTorch's heap grows for a dozen calls, and fresh pages can cost forty times the work. So for a
    while, calls that get some do not count.
    """
    times: list[float] = []
    counted = 0
    while counted < calls or sum(times) < budget:
        faults, start = _page_faults(), time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        counted += _page_faults() - faults < 2 or len(times) > 16 or sum(times) > 1.5
        if counted >= 2 and min(times) > give_up:
            break
    return min(times)


def wait_until_idle() -> None:
    """Thread pools spin after their work, and would take a core from the next contender."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.003)
        if time.process_time() - start < 0.0005:
            return
