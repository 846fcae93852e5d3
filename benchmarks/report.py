"""Judges, prints and draws what `speed.py` measured."""

import statistics
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from cases import PASSES, WINDOWED, Case
from contenders import CONTENDERS, is_ours

if TYPE_CHECKING:
    from race import Result

# A cell that is this close to a copy has nothing left to gain.
FEW_COPIES = 1.5


class Score(NamedTuple):
    """A cell is a method, an input and a pass. Each figure is None if its rival did not run."""

    case: Case
    peer: float | None  # Times as fast as the fastest peer, through lcn's slowest interface.
    copies: float | None
    before: float | None  # Times as fast as the other checkout, through the same interface.

    @classmethod
    def of(cls, result: "Result") -> "Score":
        seconds, peer = result.seconds, result.fastest_peer()
        ours = max((seconds[name] for name in seconds if is_ours(name)), default=None)
        same = seconds.get("lcn PyTensor" if result.case.gradient else "lcn NumPy")

        def ratio(a: float | None, b: float | None) -> float | None:
            return a / b if a and b else None

        return cls(
            result.case,
            ratio(seconds.get(peer), ours),
            ratio(ours, seconds.get("copy")),
            ratio(seconds.get("before"), same),
        )

    @property
    def is_default_lcn(self) -> bool:
        case = self.case
        return case.method == "lcn" and case.has_default_options and len(case.axes) == 2

    @property
    def peer_target(self) -> float:
        if not self.is_default_lcn or self.case.device != "cpu":
            return 2
        return 4.5 if all(13 <= size <= 64 for size in self.case.shape[2:]) else 3

    @property
    def before_target(self) -> float:
        return 1.5 if self.case.method in WINDOWED and max(self.case.shape[2:]) <= 64 else 0.9

    @property
    def near_a_copy(self) -> bool:
        return not self.is_default_lcn and self.copies is not None and self.copies <= FEW_COPIES

    @property
    def misses_peer(self) -> bool:
        return self.peer is not None and self.peer < self.peer_target and not self.near_a_copy

    @property
    def misses_before(self) -> bool:
        return self.before is not None and self.before < self.before_target


def verdict(result: "Result") -> str:
    score, parts = Score.of(result), []
    if score.peer:
        miss = f" (MISSES {score.peer_target}×)" * score.misses_peer
        parts.append(f"{score.peer:.2f}× {_fastest_peer(result)}{miss}")
    if score.before:
        miss = f" (MISSES {score.before_target}×)" * score.misses_before
        parts.append(f"{score.before:.2f}× before{miss}")
    if score.copies:
        parts.append(f"{score.copies:.2f} copies")
    if not result.stable:
        parts.append(f"UNSTABLE after {result.rounds} rounds")
    parts += [f"{name} FAILED: {error}" for name, error in result.errors.items()]
    return f"{result.case}: {'; '.join(parts)}"


def _fastest_peer(result: "Result") -> str:
    peer = result.fastest_peer()
    return f"{peer.removesuffix(' loops')} {result.forms[peer]}".strip()


def table(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_tables(results: list["Result"]) -> None:
    for gradient in sorted({result.case.gradient for result in results}):
        chosen = [result for result in results if result.case.gradient == gradient]
        names = [name for name in CONTENDERS if any(name in one.seconds for one in chosen)]
        ours = list(filter(is_ours, names))
        rows = [["method", "input", "copy", "fastest peer", *ours]]
        everyone = [["method", "input", *names]]
        for result in chosen:
            case, seconds, peer = result.case, result.seconds, result.fastest_peer()
            ms = {name: f"{seconds[name] * 1e3:.3g}" if name in seconds else "" for name in names}
            cells = [ms[n] and f"{ms[n]} ({seconds[peer] / seconds[n]:.1f}×)" for n in ours if peer]
            best = f"{ms[peer]} {_fastest_peer(result)}" if peer else ""
            rows.append([case.method, case.label(), ms.get("copy", ""), best, *cells])
            everyone.append([case.method, case.label(), *ms.values()])
        print(f"\nMilliseconds, {PASSES[gradient]}")
        if any(result.fastest_peer() for result in chosen):
            print("\n" + table(rows))
        print("\n" + table(everyone))


def print_summary(results: list["Result"]) -> None:
    scores = list(map(Score.of, results))
    methods = dict.fromkeys(score.case.method for score in scores)
    by_method = {name: [one for one in scores if one.case.method == name] for name in methods}
    against_peers = {
        "default LCN, 13×13 to 64×64 (4.5×)": [one for one in scores if one.peer_target == 4.5],
        "default LCN, other sizes (3×)": [one for one in scores if one.peer_target == 3],
        "all others (2×, or 1.5 copies)": [one for one in scores if one.peer_target == 2],
    }
    against_before = {
        "windows on planes up to 64×64 (1.5×)": [one for one in scores if one.before_target > 1],
        "all others (0.9×)": [one for one in scores if one.before_target < 1],
    }
    for rival, groups in ("peer", against_peers), ("before", against_before):
        rows = [[f"cells, against {rival}", "count", "on target", "geometric mean", "worst"]]
        for name, group in (groups | by_method | {"all": scores}).items():
            if ratios := {one: getattr(one, rival) for one in group if getattr(one, rival)}:
                met = sum(not getattr(one, f"misses_{rival}") for one in ratios)
                mean, worst = (
                    statistics.geometric_mean(ratios.values()),
                    min(ratios, key=ratios.get),
                )
                figures = f"{mean:.1f}×", f"{ratios[worst]:.1f}×: {worst.case}"
                rows.append([name, str(len(ratios)), str(met), *figures])
        if rows[1:]:
            print("\n" + table(rows))

    print("\nCells that miss a target, are unstable or lack a contender:\n")
    for result, score in zip(results, scores, strict=True):
        if score.misses_peer or score.misses_before or result.errors or not result.stable:
            print(f"- {verdict(result)}")


_COLOURS = {
    "on target": "#92c5de",
    "within 1.5 copies": "#d1e5f0",
    "faster, short of the target": "#eeeeee",
    "slower": "#f4a582",
}


def _grade(score: Score) -> str:
    if score.peer >= score.peer_target:
        return "on target"
    if score.near_a_copy:
        return "within 1.5 copies"
    return "faster, short of the target" if score.peer >= 1 else "slower"


def plot(results: list["Result"], path: Path) -> None:
    from matplotlib.colors import to_rgb
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    inputs = list(dict.fromkeys(result.case.label() for result in results))
    methods = list(dict.fromkeys(result.case.method for result in results))
    figure = Figure(figsize=(11, 2.2 + 0.3 * len(inputs)), layout="constrained")
    figure.suptitle("Times as fast as the fastest peer, through lcn's slowest interface")
    for axes, (gradient, title) in zip(
        figure.subplots(1, 2, sharey=True), PASSES.items(), strict=True
    ):
        image = np.ones((len(inputs), len(methods), 3))
        for result in results:
            case, score = result.case, Score.of(result)
            if case.gradient == gradient and score.peer:
                row, column = inputs.index(case.label()), methods.index(case.method)
                image[row, column] = to_rgb(_COLOURS[_grade(score)])
                text = "~" * (not result.stable) + f"{score.peer:.1f}"
                axes.text(column, row, text, ha="center", va="center")
        axes.imshow(image, aspect="auto")
        axes.set_title(title)
        axes.set_xticks(range(len(methods)), methods, rotation=30, ha="right")
        axes.set_yticks(range(len(inputs)), inputs)
    patches = [Patch(color=colour, label=label) for label, colour in _COLOURS.items()]
    if not all(result.stable for result in results):
        patches.append(Patch(color="white", label="~ not stable within 10%"))
    figure.legend(handles=patches, loc="outside lower center", ncols=len(patches))
    figure.savefig(path, dpi=90)
