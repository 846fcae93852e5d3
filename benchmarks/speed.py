"""Check each contender's values, time it in a process of its own, and print the ratios."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from contenders import CONTENDERS, Case, probe

import lcn

HEADLINE = ["128x32x24x24", "128x3x32x32", "8x64x135x135", "32x3x224x224", "1x3x1080x1920"]
UNTUNED = ["100x48x19x21", "12x40x101x117", "4x3x600x800"]
SHAPES = {
    "lcn": HEADLINE + UNTUNED,
    "lrn": ["64x96x55x55", "64x256x27x27"],
    "gcn": ["4096x3x32x32", "32x3x224x224"],
}
OTHER_SHAPES = ["128x32x24x24", "32x3x224x224"]
ON_DEVICES = ["copy", "lcn PyTensor", "PyTorch", "PyTorch compiled", "JAX"]

Times = dict[str, tuple[float, str]]


def expected_values(cases: list[Case]) -> list[list[list[float]]]:
    """From lcn in float64 on the CPU, which the tests hold to an independent reference."""
    library, found = lcn.load_backend("pytensor"), []
    for case in cases:
        x, g = library.tensor.dtensor4(), library.tensor.dtensor4()
        y = lcn.normalize(x, case.method)
        outputs = [y, library.grad(None, x, known_grads={y: g})][: 1 + case.gradient]
        function = library.function([x, g], outputs, mode="FAST_COMPILE", on_unused_input="ignore")
        found.append([probe(result).tolist() for result in function(*case.data())])
    return found


def run(name: str, python: str, work: str, times: list[Times]) -> None:
    print(f"timing {name}", file=sys.stderr)
    command = [python, str(Path(__file__).with_name("contenders.py")), name]
    process = subprocess.run(command, input=work, stdout=subprocess.PIPE, text=True)
    if process.returncode:
        raise SystemExit(f"{name} failed. Install it, or leave it out with --skip '{name}'.")
    for line in process.stdout.splitlines():
        if line.startswith("result "):
            index, form, seconds = json.loads(line.removeprefix("result "))
            times[index][name] = min(times[index].get(name, (seconds, form)), (seconds, form))


def table(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def report(cases: list[Case], times: list[Times], names: list[str]) -> None:
    ours = [name for name in names if name.startswith("lcn")]
    for gradient in sorted({case.gradient for case in cases}):
        rows = [["method", "shape", "copy", "fastest peer", *ours]]
        everyone = [["method", "shape", *names]]
        for case, found in zip(cases, times, strict=True):
            if case.gradient != gradient:
                continue
            label = [case.method, "×".join(map(str, case.shape))]
            ms = {name: f"{found[name][0] * 1e3:.3g}" if name in found else "" for name in names}
            peers = [name for name in found if name not in ("copy", *ours)]
            peer = min(peers, key=found.get, default=None)
            cells = [
                f"{ms[name]} ({found[peer][0] / found[name][0]:.1f}×)"
                if peer and ms[name]
                else ms[name]
                for name in ours
            ]
            best = f"{ms[peer]} {peer} {found[peer][1]}".strip() if peer else ""
            rows.append([*label, ms.get("copy", ""), best, *cells])
            everyone.append([*label, *ms.values()])
        print(f"\nMilliseconds, {'forward and gradient' if gradient else 'forward'}\n")
        print(table(rows), table(everyone), sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=lcn.METHODS, default=list(lcn.METHODS))
    parser.add_argument("--shapes", nargs="+", help="such as 128x3x32x32")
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

    cases = [
        Case(method, tuple(map(int, shape.split("x"))), gradient, args.device)
        for method in args.methods
        for shape in args.shapes or SHAPES.get(method, OTHER_SHAPES)
        for gradient in ([False] if args.forward_only else [False, True])
    ]
    names = [
        name
        for name in (CONTENDERS if args.device == "cpu" else ON_DEVICES)
        if name not in args.skip and ("Theano" not in name or args.theano_python)
    ]
    work = json.dumps(list(zip(cases, expected_values(cases), strict=True)))
    times: list[Times] = [{} for _ in cases]
    for name in names:
        run(name, args.theano_python if "Theano" in name else sys.executable, work, times)
    print(lcn.describe_backend(lcn.load_backend("pytensor", args.device)))
    report(cases, times, names)


if __name__ == "__main__":
    main()
