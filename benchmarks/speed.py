"""Check each contender's values, time it in a process of its own, and print the ratios."""

import argparse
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


def run(
    name: str, python: str, cases: list[Case], expected: list[object], times: list[Times]
) -> None:
    leaders = [
        found[peer][0] if (peer := report.fastest_peer(found)) else math.inf for found in times
    ]
    work = json.dumps(list(zip(cases, expected, leaders, strict=True)))
    command = [python, str(Path(__file__).with_name("contenders.py")), name]
    process = subprocess.run(command, input=work, stdout=subprocess.PIPE, text=True)
    if process.returncode:
        raise SystemExit(f"{name} failed. Install it, or leave it out with --skip '{name}'.")
    for line in process.stdout.splitlines():
        if line.startswith("result "):
            index, form, seconds = json.loads(line.removeprefix("result "))
            times[index][name] = min(times[index].get(name, (seconds, form)), (seconds, form))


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
    expected = [expected_values(case) for case in cases]
    times: list[Times] = [{} for _ in cases]
    for name in names:
        run(
            name, args.theano_python if "Theano" in name else sys.executable, cases, expected, times
        )
    print(lcn.describe_backend(lcn.load_backend("pytensor", args.device)))
    report.print_tables(cases, times, names)
    report.print_summary(cases, times)
    if args.plot:
        report.plot(cases, times, args.plot)


if __name__ == "__main__":
    main()
