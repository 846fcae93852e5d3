"""Times the contenders on one case, in turns, until their ratios hold still."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from cases import Case
from contenders import CACHE, COMPILERS, compile_graph, is_ours, is_peer
from timing import FAIR_ENVIRONMENT
from worker import free_memory, probe

import lcn

STABLE_WITHIN = 1.1
FEWEST_ROUNDS, MOST_ROUNDS = 4, 16
# Peers slower than this many times the fastest sit out the rounds.
IN_THE_RUNNING = 1.6


class Result(NamedTuple):
    case: Case
    seconds: dict[str, float]
    forms: dict[str, str]
    asked: list[str]  # Also those with no form for this case, or no hope.
    errors: dict[str, str]
    rounds: int
    stable: bool

    def fastest_peer(self) -> str | None:
        return min(filter(is_peer, self.seconds), key=self.seconds.get, default=None)

    def to_json(self) -> str:
        return json.dumps(self._asdict() | {"case": self.case._asdict()})

    @classmethod
    def from_json(cls, line: str) -> "Result":
        fields = json.loads(line)
        return cls(**fields | {"case": Case.from_json(fields["case"])})


class Worker:
    """A contender's process, which imports lcn from ``checkout``."""

    def __init__(self, name: str, python: str, checkout: Path) -> None:
        self.command = [python, str(Path(__file__).with_name("worker.py")), name]
        # Another Python, such as Theano's, must not see this one's packages.
        paths = [str(checkout), python == sys.executable and os.environ.get("PYTHONPATH")]
        self.environment = FAIR_ENVIRONMENT | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # The processes already fill the cores.
        }
        if name == "before":
            self.environment |= {
                "NUMBA_CACHE_DIR": str(CACHE / "before"),
                "PYTENSOR_FLAGS": f"base_compiledir={CACHE / 'before'}",
            }
        self.process: subprocess.Popen[str] | None = None

    def send(self, *request: Any) -> None:
        if self.process is None or self.process.poll() is not None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                self.command, stdin=pipe, stdout=pipe, env=self.environment, text=True
            )
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def receive(self) -> dict[str, Any]:
        for line in self.process.stdout:
            if line.startswith("answer "):
                return json.loads(line.removeprefix("answer "))
        return {"error": f"its process ended with status {self.process.wait()}"}

    def close(self) -> None:
        if self.process:
            self.process.communicate()


def expected_values(case: Case) -> list[list[float]]:
    """From lcn in float64 on the CPU, which the tests hold to an independent reference."""

    def in_float64(x: Any, **mask: Any) -> Any:
        return lcn.normalize(x.astype("float64"), case.method, **mask, **case.options())

    library = lcn.load_backend("pytensor")
    function = compile_graph(library, case._replace(device="cpu"), in_float64, mode="FAST_COMPILE")
    return [probe(case.maps_first(a)).tolist() for a in function(*case.inputs().values())]


def is_stable(turns: dict[str, list[float]]) -> bool:
    """Whether the odd and the even rounds, each by themselves, give lcn the same ratios."""
    peers = list(filter(is_peer, turns))
    rivals = [peers] * bool(peers) + [[name] for name in ("before", "copy") if name in turns]

    def drift(names: list[str]) -> float:
        odd, even = (min(min(turns[name][half::2]) for name in names) for half in (0, 1))
        return odd / even

    return all(
        1 / STABLE_WITHIN <= drift([ours]) / drift(rival) <= STABLE_WITHIN
        for ours in filter(is_ours, turns)
        for rival in rivals
    )


def race(case: Case, workers: dict[str, Worker]) -> Result:
    seconds, forms, errors = {}, {}, {}

    def ask(names: list[str], *request: Any) -> dict[str, Any]:
        """All at once. A contender that fails is out of this case."""
        names = [name for name in names if name not in errors]
        for name in names:
            workers[name].send(*request)
        answers = {name: workers[name].receive() for name in names}
        errors.update({name: one["error"] for name, one in answers.items() if "error" in one})
        return {name: answer.get("value") for name, answer in answers.items()}

    def leader() -> float:
        return min((seconds[name] for name in seconds if is_peer(name)), default=math.inf)

    expected = expected_values(case)
    free_memory()
    ask(list(workers), "build", case._asdict())
    # Only untimed steps run side by side. Compilers come last, when there is a time to beat.
    for compiles in False, True:
        names = [name for name in workers if (name in COMPILERS) == compiles]
        for name in filter(is_peer, names):
            ask([name], "screen", leader())
        ask(names, "check", expected)
        for name in names:
            if chosen := ask([name], "choose", leader() if is_peer(name) else math.inf).get(name):
                seconds[name], forms[name] = chosen

    limit = IN_THE_RUNNING * leader()
    turns = {name: [] for name in seconds if not is_peer(name) or seconds[name] <= limit}
    rounds, stable = 0, False
    while rounds < MOST_ROUNDS and not stable:
        for name in turns:
            turns[name].append(ask([name], "turn").get(name))
        turns = {name: times for name, times in turns.items() if name not in errors}
        rounds += 1
        stable = rounds >= FEWEST_ROUNDS and is_stable(turns)
    seconds |= {name: min(times) for name, times in turns.items()}
    ask(list(workers), "release")
    return Result(case, seconds, forms, list(workers), errors, rounds, stable)
