"""Draw the table of modules in docs/results.md."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
LABELS = {"R": "R: one random stage", "RR": "RR: two random stages"}

rows: dict[str, list[str]] = {}
for line in (DOCS / "results.md").read_text("utf-8").splitlines():
    if line.startswith("| "):
        name, *cells = (cell.strip(" *") for cell in line.strip("|").split("|"))
        rows.setdefault(name, cells)

figure = Figure(figsize=(7, 3.4), layout="constrained")
axes = figure.add_subplot(ylabel="mean per-class accuracy (%)", ylim=(0, 80))
places = np.arange(len(rows["filters"]))
for shift, (name, label) in zip((-0.2, 0.2), LABELS.items(), strict=True):
    values = [float(cell.split()[0]) for cell in rows[name]]
    axes.bar_label(axes.bar(places + shift, values, 0.4, label=label), fmt="%.1f")
axes.set_xticks(places, rows["filters"])
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False)
figure.savefig(DOCS / "images" / "modules.png", dpi=100)
