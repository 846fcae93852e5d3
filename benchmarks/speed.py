"""Check each contender's values, time it in a process of its own, and print the ratios."""

import argparse
import contextlib
import json
import math
import subprocess
import sys
from pathlib import Path

import cases as suites
import report
from cases import Case
from contenders import CONTENDERS, probe
from report import Times
from timing import FAIR_ENVIRONMENT

import lcn

ON_DEVICES = ["copy", "lcn PyTensor", "PyTorch", "PyTorch compiled", "JAX"]
TOO_SLOW_FOR_THE_GRID = ["hand-made Theano", "SciPy"]


def expected_values(case: Case) -> list[list[float]]:
    """From lcn in float64 on the CPU, which the tests hold to an independent reference."""
    library = lcn.load_backend("pytensor")
    x, g = library.tensor.dtensor4(), library.tensor.dtensor4()
    y = lcn.normalize(x, case.method, **case.options())
    outputs = [y, library.grad(None, x, known_grads={y: g})][: 1 + case.gradient]
    function = library.function([x, g], outputs, mode="FAST_COMPILE", on_unused_input="ignore")
    return [probe(case.maps_first(result)).tolist() for result in function(*case.data())]


def start(name: str, python: str) -> subprocess.Popen[str]:
    command = [python, str(Path(__file__).with_name("contenders.py")), name]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=FAIR_ENVIRONMENT, text=True
    )


def race(case: Case, processes: dict[str, subprocess.Popen[str]]) -> Times:
    """All take turns on one case, so that a drift in the machine's speed touches them alike."""
    expected, found = expected_values(case), {}
    for name, process in processes.items():
        peer = report.fastest_peer(found)
        request = [case, expected, found[peer][0] if peer else math.inf]
        print(json.dumps(request), file=process.stdin, flush=True)
        answer = next((line for line in process.stdout if line.startswith("result ")), None)
        if answer is None:
            raise SystemExit(f"{name} failed. Install it, or leave it out with --skip '{name}'.")
        if result := json.loads(answer.removeprefix("result ")):
            found[name] = tuple(result)
    print(f"{case}: {json.dumps(found)}", file=sys.stderr)
    return found


def chosen_cases(args: argparse.Namespace) -> list[Case]:
    def inputs(method: str) -> list[Case]:
        if args.shapes:
            return [Case(method, tuple(map(int, shape.split("x")))) for shape in args.shapes]
        return suites.grid(method) if args.grid else suites.classic(method)

    return [
        case._replace(gradient=gradient, device=args.device)
        for method in args.methods
        for case in inputs(method)
        for gradient in (False, True)
        if not (gradient and (args.forward_only or case.dtype == "uint8"))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=lcn.METHODS, default=list(lcn.METHODS))
    inputs = parser.add_mutually_exclusive_group()
    inputs.add_argument("--shapes", nargs="+", help="such as 128x3x32x32")
    inputs.add_argument("--grid", action="store_true", help="many sizes, options and types")
    parser.add_argument("--plot", type=Path, help="an image file to draw the ratios in")
    parser.add_argument("--forward-only", action="store_true")
    parser.add_argument("--skip", nargs="+", choices=CONTENDERS, default=[], metavar="CONTENDER")
    parser.add_argument(
        "--theano-python",
        help="the Python of an environment with Theano and lcn; without it, Theano is left out",
    )
    parser.add_argument(
        "--device", choices=["cpu", "gpu", "jax"], default="cpu", help="jax rehearses gpu on a CPU"
    )
    args = parser.parse_args()

    cases, skipped = chosen_cases(args), args.skip + TOO_SLOW_FOR_THE_GRID * args.grid
    names = [
        name
        for name in (CONTENDERS if args.device == "cpu" else ON_DEVICES)
        if name not in skipped and ("Theano" not in name or args.theano_python)
    ]
    with contextlib.ExitStack() as stack:
        pythons = {
            name: args.theano_python if "Theano" in name else sys.executable for name in names
        }
        processes = {name: stack.enter_context(start(name, pythons[name])) for name in names}
        times = [race(case, processes) for case in cases]
    print(lcn.describe_backend(lcn.load_backend("pytensor", args.device)))
    report.print_tables(cases, times, names)
    report.print_summary(cases, times)
    if args.plot:
        report.plot(cases, times, args.plot)


if __name__ == "__main__":
    main()
