"""How many threads a kernel may use."""

import contextlib
import os
import threading
from collections.abc import Iterator

import numba

from lcn import checks


def _from_environment() -> int:
    # OpenMP's variable may list a number for each level of nesting.
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if "NUMBA_NUM_THREADS" not in os.environ and openmp.isdecimal() and int(openmp) > 0:
        return int(openmp)
    return int(numba.config.NUMBA_NUM_THREADS)


class _Limit(threading.local):
    threads: int | None = None


_default, _limit = _from_environment(), _Limit()


def get_num_threads() -> int:
    """The most threads that one call of a CPU kernel uses.

    Examples
    --------
    >>> lcn.get_num_threads() >= 1
    True
    """
    return _limit.threads or _default


def set_num_threads(threads: int) -> None:
    """Limit the threads of every later call of a CPU kernel. Results do not depend on it.

    The limit starts as ``NUMBA_NUM_THREADS``, else as ``OMP_NUM_THREADS``, else as the number of
    cores that the process may use.

    Examples
    --------
    >>> before = lcn.get_num_threads()
    >>> lcn.set_num_threads(3)
    >>> lcn.get_num_threads()
    3
    >>> lcn.set_num_threads(before)
    """
    global _default
    _default = checks.integer("threads", threads)


@contextlib.contextmanager
def limited(threads: int) -> Iterator[None]:
    """Use that many threads for the calls that this thread makes meanwhile."""
    before, _limit.threads = _limit.threads, threads
    try:
        yield
    finally:
        _limit.threads = before
