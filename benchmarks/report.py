"""Prints and draws what `speed.py` measured."""

import statistics
from pathlib import Path

import numpy as np
from cases import LOCAL, PASSES, Case
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

# For one case: each contender's seconds, and its fastest form.
Times = dict[str, tuple[float, str]]


def fastest_peer(found: Times) -> str | None:
    peers = [name for name in found if name != "copy" and not name.startswith("lcn")]
    return min(peers, key=found.get, default=None)


def ratios(found: Times) -> dict[str, float]:
    """How many times as fast as the fastest peer each of lcn's interfaces is."""
    peer = fastest_peer(found)
    return {
        name: found[peer][0] / found[name][0] for name in found if peer and name.startswith("lcn")
    }


def table(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_tables(cases: list[Case], times: list[Times], names: list[str]) -> None:
    ours = [name for name in names if name.startswith("lcn")]
    for gradient in sorted({case.gradient for case in cases}):
        rows = [["method", "input", "copy", "fastest peer", *ours]]
        everyone = [["method", "input", *names]]
        for case, found in zip(cases, times, strict=True):
            if case.gradient != gradient:
                continue
            ms = {name: f"{found[name][0] * 1e3:.3g}" if name in found else "" for name in names}
            peer, gains = fastest_peer(found), ratios(found)
            cells = [f"{ms[n]} ({gains[n]:.1f}×)" if n in gains else ms[n] for n in ours]
            best = f"{ms[peer]} {peer} {found[peer][1]}".strip() if peer else ""
            rows.append([case.method, case.label(), ms.get("copy", ""), best, *cells])
            everyone.append([case.method, case.label(), *ms.values()])
        print(f"\nMilliseconds, {PASSES[gradient]}\n")
        print(table(rows), table(everyone), sep="\n\n")


def print_summary(cases: list[Case], times: list[Times]) -> None:
    """A cell is a method, an input and a pass, at the ratio of its slowest interface."""
    rows = [["cells", "count", "geometric mean", "below 2×", "below 3×", "worst"]]
    groups = {
        "local methods": lambda case: case.method in LOCAL,
        "local methods, forward": lambda case: case.method in LOCAL and not case.gradient,
        "local methods, with gradient": lambda case: case.method in LOCAL and case.gradient,
    } | {case.method: lambda other, case=case: other.method == case.method for case in cases}
    for name, belongs in groups.items():
        cells = {
            case: min(ratios(found).values())
            for case, found in zip(cases, times, strict=True)
            if belongs(case) and ratios(found)
        }
        if cells:
            worst = min(cells, key=cells.get)
            below = [str(sum(ratio < bar for ratio in cells.values())) for bar in (2, 3)]
            mean = f"{statistics.geometric_mean(cells.values()):.1f}×"
            rows.append([name, str(len(cells)), mean, *below, f"{cells[worst]:.1f}×: {worst}"])
    print("\n" + table(rows))


def plot(cases: list[Case], times: list[Times], path: Path) -> None:
    inputs = list(dict.fromkeys(case.label() for case in cases))
    methods = list(dict.fromkeys(case.method for case in cases))
    cells = np.full((2, len(inputs), len(methods)), np.nan)
    for case, found in zip(cases, times, strict=True):
        place = int(case.gradient), inputs.index(case.label()), methods.index(case.method)
        cells[place] = min(ratios(found).values(), default=np.nan)

    figure = Figure(figsize=(11, 1.8 + 0.3 * len(inputs)), layout="constrained")
    figure.suptitle("Times as fast as the fastest peer, through lcn's slowest interface")
    for axes, title, values in zip(
        figure.subplots(1, 2, sharey=True), PASSES.values(), cells, strict=True
    ):
        axes.imshow(values, cmap="RdBu", norm=LogNorm(2 / 16, 2 * 16), aspect="auto")
        axes.set_title(title)
        axes.set_xticks(range(len(methods)), methods, rotation=30, ha="right")
        axes.set_yticks(range(len(inputs)), inputs)
        for row, column in np.argwhere(np.isfinite(values)):
            ratio = values[row, column]
            colour = "white" if ratio > 10 else "black"
            axes.text(column, row, f"{ratio:.1f}", ha="center", va="center", color=colour)
    figure.savefig(path, dpi=90)
