"""Check each contender's values, time it in a process of its own, and judge the ratios."""

import argparse
import contextlib
import sys
import time
from pathlib import Path

import cases as suites
import report
from cases import Case
from contenders import CONTENDERS, is_peer
from race import Result, Worker, race

import lcn

CPU_ONLY = ["before", "lcn NumPy", "OpenCV", "SciPy"]
DEVICES_ONLY = ["lcn PyTorch", "lcn JAX"]  # On the CPU, tensors.py times these.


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
        and any(words in case.label() for words in args.rows)
    ]


def chosen_workers(args: argparse.Namespace) -> dict[str, Worker]:
    elsewhere = DEVICES_ONLY if args.device == "cpu" else CPU_ONLY
    skipped = [*args.skip, *["hand-made Theano"] * args.grid, *elsewhere]
    workers = {}
    for name in CONTENDERS:
        python = args.theano_python if "Theano" in name else sys.executable
        checkout = args.before if name == "before" else Path(lcn.__file__).parent.parent
        if python and checkout and name not in skipped and not (args.no_peers and is_peer(name)):
            workers[name] = Worker(name, python, checkout.resolve())
    return workers


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, inputs = parser.add_argument, parser.add_mutually_exclusive_group()
    add("--methods", nargs="+", choices=lcn.METHODS, default=list(lcn.METHODS))
    inputs.add_argument("--shapes", nargs="+", help="such as 128x3x32x32")
    inputs.add_argument("--grid", action="store_true", help="many sizes, options and types")
    add("--rows", nargs="+", default=[""], help="only inputs so labelled, such as 13×13 or mask")
    add("--forward-only", action="store_true")
    add("--skip", nargs="+", choices=CONTENDERS, default=[], metavar="CONTENDER")
    add("--no-peers", action="store_true", help="only lcn, --before and the copy")
    add("--before", type=Path, help="another checkout of lcn, whose kernels run too")
    add("--theano-python", help="the Python of Theano's environment; else Theano is left out")
    add("--device", choices=["cpu", "gpu", "jax"], default="cpu", help="jax rehearses gpu on a CPU")
    add("--results", type=Path, help="a JSON-lines file to add to; its cells are not timed again")
    add("--report", action="store_true", help="time nothing, and report on --results")
    add("--plot", type=Path, help="an image file to draw the ratios in")
    args = parser.parse_args()
    if args.before and not (args.before / "lcn" / "__init__.py").is_file():
        parser.error(f"--before must be a checkout of lcn; {args.before} has no lcn/__init__.py")
    if args.report and not (args.results and args.results.is_file()):
        parser.error("--report needs --results, and a file that an earlier run wrote")
    if not chosen_cases(args):
        parser.error(f"no input has a label that matches --rows {' '.join(args.rows)}")
    return args


def main() -> None:
    args = arguments()
    results: dict[Case, Result] = {}
    if args.results:
        args.results.touch()
        saved = map(Result.from_json, args.results.read_text().splitlines())
        results = {result.case: result for result in saved}  # A cell's last line counts.
    cases, workers = list(results) if args.report else chosen_cases(args), chosen_workers(args)

    with contextlib.ExitStack() as stack:
        for worker in workers.values():
            stack.callback(worker.close)
        for number, case in enumerate([] if args.report else cases, 1):
            old, start = results.get(case), time.monotonic()
            if old and not old.errors and workers.keys() <= set(old.asked):
                continue
            results[case] = race(case, workers)
            if args.results:
                with args.results.open("a") as file:
                    print(results[case].to_json(), file=file)
            progress = f"{number}/{len(cases)}, {time.monotonic() - start:.0f} s"
            print(f"[{progress}] {report.verdict(results[case])}", file=sys.stderr)

    if not args.report:
        print(lcn.describe_backend(lcn.load_backend("pytensor", args.device)))
    chosen = [results[case] for case in cases]
    report.print_tables(chosen)
    report.print_summary(chosen)
    if args.plot:
        report.plot(chosen, args.plot)
    if failed := sorted({name for result in chosen for name in result.errors}):
        raise SystemExit(f"Failed: {', '.join(failed)}. Install them, or name them in --skip.")


if __name__ == "__main__":
    main()
