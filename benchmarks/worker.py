"""Runs one contender in a process of its own, a step at a time as `race.py` asks."""

import ctypes
import gc
import json
import sys
import traceback
from typing import Any

import cases
import numpy as np
from contenders import CONTENDERS, Form, is_peer
from timing import best_seconds, wait_until_idle

# A form that takes this many times the leading peer's time is not tried for long.
HOPELESS = 3
# A contender's forms differ only in their filters. Those this much slower than its best go.
SLOWER_FILTER = 1.5
TURN_SECONDS = 0.025


def probe(result: Any) -> np.ndarray:
    """A fixed sample of a result's values."""
    values = np.asarray(result.detach().cpu() if hasattr(result, "detach") else result)
    return values.flat[np.random.default_rng(1).integers(values.size, size=500)]


def free_memory() -> None:
    """Within a case, a process keeps what it frees. Ten processes cannot keep it for ever."""
    cases.noise.cache_clear()
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


class Steps:
    def __init__(self, name: str) -> None:
        self.name = name
        self.forms: list[Form] = []

    def build(self, fields: dict[str, Any]) -> None:
        self.forms = list(CONTENDERS[self.name](cases.Case.from_json(fields)))

    def screen(self, leader: float) -> None:
        """Drop the forms that cannot win, before they are compiled."""
        seconds = {form.name: form.filtering() for form in self.forms if form.filtering}
        limit = min([leader, *(SLOWER_FILTER * value for value in seconds.values())])
        self.forms = [form for form in self.forms if seconds.get(form.name, 0) <= limit]

    def check(self, expected: list[list[float]]) -> None:
        """The first call, which compiles. A peer's form that fails leaves it the others."""
        for form in list(self.forms):
            try:
                self._check(form, expected)
            except Exception as error:
                if not is_peer(self.name) or len(self.forms) == 1:
                    raise
                print(f"{self.name} {form.name} is left out: {error!r:.200}", file=sys.stderr)
                self.forms.remove(form)

    def _check(self, form: Form, expected: list[list[float]]) -> None:
        results = form.call()
        for result, values in zip(results, expected, strict=True) if self.name != "copy" else []:
            # Where s and its floor all but tie, rounding picks the gradient's branch.
            if (~np.isclose(probe(result), values, rtol=1e-3, atol=1e-3)).mean() > 0.01:
                raise ValueError(f"{self.name} {form.name} computes other values")

    def choose(self, leader: float) -> tuple[float, str] | None:
        """Keep the fastest form alone."""
        if not self.forms:
            return None
        times = [best_seconds(form.call, TURN_SECONDS, HOPELESS * leader) for form in self.forms]
        self.forms = [self.forms[np.argmin(times)]]
        return min(times), self.forms[0].name

    def turn(self) -> float:
        return best_seconds(self.forms[0].call, TURN_SECONDS, calls=2)

    def release(self) -> None:
        self.forms = []
        free_memory()


def main() -> None:
    steps = Steps(sys.argv[1])
    gc.disable()  # It would pause a timed call. `release` collects.
    for line in sys.stdin:
        step, *arguments = json.loads(line)
        try:
            answer = {"value": getattr(steps, step)(*arguments)}
        except Exception as error:
            traceback.print_exc()
            steps.forms, answer = [], {"error": repr(error)[:200]}
        wait_until_idle()
        print("\nanswer", json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
