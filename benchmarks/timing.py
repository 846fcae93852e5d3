"""The timer that all benchmarks use."""

import time
from collections.abc import Callable


def best_seconds(call: Callable[[], object], budget: float = 0.3, at_least: int = 3) -> float:
    """The fastest of as many calls as fit in ``budget`` seconds. The caller has warmed it up."""
    times: list[float] = []
    while len(times) < at_least or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if times[0] > 3 * budget:
            break
    return min(times)
