"""Runs a program's steps on several threads.

Numba's own pools are not used: its OpenMP layer kills forked children, and its work queue cannot
be entered from two threads. Here the caller posts its job on a board, and helpers that see it
claim units of work beside the caller, so one that is busy or wakes late holds nobody up. Helpers
watch the board for a moment before they sleep, since a network's kernels follow each other closely.
"""

import atexit
import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from lcn.kernels.runtime.jit import compiled, inline
from lcn.kernels.runtime.native import (
    MAX_WORDS,
    atomic_add,
    atomic_read,
    atomic_swap,
    call_step,
    stack_words,
    swap_float_mode,
    words_at,
    yield_core,
)

Words = Any  # A pointer to 64-bit integers.

# The words of a job. `Program` explains its code, items, units and bases.
FIRST_UNIT, END_UNIT, THREADS, FAILED, SCRATCH_BYTES = range(5)
CODE, CODE_WORDS, VARYING, COLUMNS, ITEMS, ITEMS_PER_UNIT, FLOAT_MODE = range(5, 12)
CLAIMED, BASES = 12, 13  # From the word that the first names, a count of units for each thread.
SCRATCH_BASE = 1

_TAKEN, _JOB, _SEATS, _HELPING = range(4)  # The words of the board.
_PATIENCE = 1000  # How often an idle helper looks at the board: for under a millisecond.
_FEW_WORDS = 16


@inline
def _run_item(job: Words, item: int, seat: int, arguments: Words) -> None:
    code, varying = words_at(job[CODE]), words_at(job[VARYING] + 8 * item * job[COLUMNS])
    at, own_scratch = 0, seat * job[SCRATCH_BYTES]
    while at < job[CODE_WORDS]:
        step, count = code[at], code[at + 1]
        for i in range(count):
            base, column, constant = code[at + 2], code[at + 3], code[at + 4]
            start = job[BASES + base] + (own_scratch if base == SCRATCH_BASE else 0)
            arguments[i] = start + varying[column] + constant
            at += 3
        at += 2
        if count <= _FEW_WORDS:
            failed = call_step(step, arguments, _FEW_WORDS)
        else:
            failed = call_step(step, arguments, MAX_WORDS)
        if failed:
            job[FAILED] = 1
            return


@inline
def _work(job: Words, seat: int) -> None:
    """Claim the units of this seat's share, in shrinking ranges, and then what others have left.

    So a core meets the same part of a batch in one kernel after another, and finds it in its cache.
    """
    mode, arguments = swap_float_mode(-1, job[FLOAT_MODE]), stack_words()
    units, threads, span = job[END_UNIT] - job[FIRST_UNIT], job[THREADS], job[ITEMS_PER_UNIT]
    for turn in range(seat, seat + threads):
        share = turn % threads
        start = job[FIRST_UNIT] + units * share // threads
        end, claimed = job[FIRST_UNIT] + units * (share + 1) // threads, job[CLAIMED] + share
        while True:
            amount = max(1, (end - start - atomic_read(job, claimed)) // 4)
            first = start + atomic_add(job, claimed, amount)
            if first >= end:
                break
            for item in range(first * span, min(min(first + amount, end) * span, job[ITEMS])):
                _run_item(job, item, seat, arguments)
    swap_float_mode(0, mode)


def _take_part(board_address: int, job_address: int) -> None:
    """Lead a job, or with none, help with those that others post."""
    board = words_at(board_address)
    if job_address:
        job = words_at(job_address)
        posted = job[THREADS] > 1 and atomic_swap(board, _TAKEN, 1) == 0
        if posted:
            board[_JOB] = job_address
            atomic_swap(board, _SEATS, job[THREADS] - 1)
        _work(job, 0)
        if posted:
            atomic_swap(board, _SEATS, 0)
            while atomic_read(board, _HELPING):
                yield_core()
            atomic_swap(board, _TAKEN, 0)
        return
    idle = 0
    while idle < _PATIENCE:
        idle += 1
        if atomic_read(board, _SEATS) <= 0:
            yield_core()
            continue
        # Before the seat, so that the job outlives this thread's work.
        atomic_add(board, _HELPING, 1)
        seat = atomic_add(board, _SEATS, -1)
        if seat > 0:
            _work(words_at(board[_JOB]), seat)
            idle = 0
        atomic_add(board, _HELPING, -1)


@functools.cache
def _entry() -> Callable[[int, int], None]:
    return compiled(_take_part, (numba.int64, numba.int64), for_python=True).entry_point


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._board = np.zeros(16, np.int64)
        self._address = self._board.ctypes.data
        self._started = 0
        self._asleep: list[threading.Lock] = []
        self._waking = threading.Lock()

    def run(self, job: NDArray[np.int64], threads: int) -> None:
        take_part = _entry()
        if self._started - len(self._asleep) < threads - 1:
            self._wake(threads - 1)
        take_part(self._address, job.ctypes.data)

    def _wake(self, helpers: int) -> None:
        # Where no thread can start, as while the interpreter shuts down, the caller works alone.
        with self._waking, contextlib.suppress(RuntimeError):
            for _ in range(helpers - self._started + len(self._asleep)):
                if self._asleep:
                    self._asleep.pop().release()
                else:
                    threading.Thread(target=self._help, name="lcn", daemon=True).start()
                    self._started += 1

    def _help(self) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            _entry()(self._address, 0)
            if self._board[_SEATS] <= 0:
                self._asleep.append(alarm)
                alarm.acquire()

    def wait_until_asleep(self) -> None:
        """The interpreter frees machine code as it exits, so no helper may still be in it."""
        deadline = time.monotonic() + 1
        while len(self._asleep) < self._started and time.monotonic() < deadline:
            time.sleep(0.001)


POOL = _Pool()
atexit.register(POOL.wait_until_asleep)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)
