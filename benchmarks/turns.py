"""Contenders in processes of their own, which take turns so that drift touches them alike."""

import argparse
import contextlib
import ctypes
import gc
import json
import math
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from timing import FAIR_ENVIRONMENT, best_seconds, wait_until_idle

# A way to do a job: its name, the call to time, and the results that all must agree on.
Forms = Iterator[tuple[str, Callable[[], Any], list[Any]]]

HOPELESS = 3  # A peer that takes this many times the leading one's time is run only twice.
# Where two pixels of a pool all but tie, rounding picks the one that gets the gradient.
TOLERANCE = 1e-2
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "TORCHINDUCTOR_CPP_MARCH": "haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


class Result(NamedTuple):
    seconds: float
    form: str
    added_megabytes: float  # What one call adds to the resident memory, at its peak.
    megabytes: float


def is_peer(name: str) -> bool:
    return not name.startswith("lcn")


def leading_peer(results: dict[str, Result]) -> float:
    return min(
        (found.seconds for name, found in results.items() if is_peer(name)), default=math.inf
    )


def add_options(parser: argparse.ArgumentParser, contenders: Iterable[str]) -> None:
    parser.add_argument("--contenders", nargs="+", choices=contenders, default=list(contenders))
    parser.add_argument("--theano-python", help="the Python of an environment with Theano and lcn")
    parser.add_argument("--rounds", type=int, default=3, help="turns after the first (default: 3)")
    parser.add_argument("--avx2", action="store_true", help="limit all sides to AVX2")
    parser.add_argument("--default-allocator", action="store_true", help="leave malloc untuned")
    parser.add_argument("--serve", help=argparse.SUPPRESS)


def environment(args: argparse.Namespace) -> dict[str, str]:
    variables = FAIR_ENVIRONMENT | {
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Several processes share a GPU.
    }
    if args.default_allocator:
        del variables["GLIBC_TUNABLES"]
    if args.avx2:
        flags = variables.get("THEANO_FLAGS", "") + ",gcc.cxxflags=-march=haswell"
        variables |= AVX2 | {"THEANO_FLAGS": flags.lstrip(",")}
    return variables


def _peak_megabytes(call: Callable[[], Any]) -> tuple[float, float]:
    def peak() -> float:
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before = peak()
    call()
    return peak() - before, peak()


def _probe(result: Any) -> list[float]:
    values = np.asarray(result)
    return values.flat[np.random.default_rng(1).integers(values.size, size=500)].tolist()


def serve(forms: Callable[[Any], Forms]) -> None:
    """Answer a job with its fastest form, and an empty request with one more turn of that."""
    for line in sys.stdin:
        if request := json.loads(line):
            job, leader = request
            tried, probes, answer = [], {}, None
            for form, call, results in forms(job):
                probes[form] = list(map(_probe, results))
                tried.append((best_seconds(call, 0.1, HOPELESS * leader), form, call))
                leader = min(leader, tried[-1][0])
            if tried:
                seconds, form, call = min(tried)
                answer = Result(seconds, form, *_peak_megabytes(call)), probes
        else:
            answer = best_seconds(call, 0.2)
        wait_until_idle()
        print("answer", json.dumps(answer), flush=True)


class Race(contextlib.ExitStack):
    """Runs this script again for each contender, with ``--serve`` and its name."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self.rounds, self.processes = args.rounds, {}
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for name in args.contenders:
            if python := args.theano_python if "Theano" in name else sys.executable:
                command = [python, *sys.argv, "--serve", name]
                process = subprocess.Popen(command, env=environment(args), **pipes)
                self.processes[name] = self.enter_context(process)

    def _ask(self, name: str, request: Any) -> Any:
        process = self.processes[name]
        print(json.dumps(request), file=process.stdin, flush=True)
        for line in process.stdout:
            if line.startswith("answer "):
                return json.loads(line.removeprefix("answer "))
        raise SystemExit(f"{name} failed. Install it, or choose others with --contenders.")

    def run(self, job: Any) -> dict[str, Result]:
        results: dict[str, Result] = {}
        expected = None
        for name in self.processes:
            if answer := self._ask(name, [job, leading_peer(results)]):
                results[name] = Result(*answer[0])
                for form, probes in answer[1].items():
                    expected = expected or probes
                    for found, wanted in zip(probes, expected, strict=True):
                        error = np.linalg.norm(np.subtract(found, wanted)) / np.linalg.norm(wanted)
                        if not error < TOLERANCE:
                            raise SystemExit(f"{name} {form} is {error:.1%} off on {job}")
        for _ in range(self.rounds):
            for name, found in results.items():
                if not is_peer(name) or found.seconds < HOPELESS * leading_peer(results):
                    results[name] = found._replace(
                        seconds=min(found.seconds, self._ask(name, None))
                    )
        print(f"{job}: {json.dumps(results)}", file=sys.stderr)
        return results
