"""Draw the tables of modules and of methods in docs/results.md."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
LABELS = {"R": "R: one random stage", "RR": "RR: two random stages"}


def table(heading: str) -> dict[str, list[str]]:
    """The rows of the table whose first cell that is, by their first cells."""
    text = (DOCS / "results.md").read_text("utf-8").partition(f"\n| {heading} |")[2]
    lines = f"| {heading} |{text}".partition("\n\n")[0].splitlines()
    rows = ([cell.strip(" *`") for cell in line.strip("|").split("|")] for line in lines)
    return {name: cells for name, *cells in rows if name != "---"}


def new_axes() -> Axes:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.add_subplot(ylabel="mean per-class accuracy (%)", ylim=(0, 80))
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def draw_modules() -> None:
    rows, axes = table("filters"), new_axes()
    places = np.arange(len(rows["filters"]))
    for shift, (name, label) in zip((-0.2, 0.2), LABELS.items(), strict=True):
        values = list(map(float, rows[name]))
        axes.bar_label(axes.bar(places + shift, values, 0.4, label=label), fmt="%.1f")
    axes.set_xticks(places, rows["filters"])
    axes.legend(frameon=False)
    axes.figure.savefig(DOCS / "images" / "modules.png", dpi=100)


def draw_methods() -> None:
    (_, *rows), axes = table("N").items(), new_axes()
    names = [name for name, _ in rows]
    splits = np.array([cells[-1].split(", ") for _, cells in rows], float)
    means = splits.mean(axis=1)
    colours = ["grey" if name == "none" else "C0" for name in names]
    bars = axes.bar(names, means, yerr=splits.std(axis=1, ddof=1), capsize=4, color=colours)
    axes.bar_label(bars, fmt="%.1f", padding=2)
    axes.axhline(means[names.index("none")], color="grey", linewidth=0.8, linestyle="--", zorder=0)
    axes.set_title("Two random stages of abs-N-PA: mean ± deviation of three splits")
    axes.figure.savefig(DOCS / "images" / "methods.png", dpi=100)


if __name__ == "__main__":
    draw_modules()
    draw_methods()
