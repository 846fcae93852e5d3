"""Draw a photograph under every normalization, side by side."""

import argparse
import math
from pathlib import Path

import numpy as np
from common import read_image, writing_into
from matplotlib.figure import Figure
from skimage import data

import lcn


def for_display(image: np.ndarray) -> np.ndarray:
    low, high = np.percentile(image, [0.5, 99.5])
    if low < 0:
        low, high = -max(-low, high), max(-low, high)  # Zero is mid-grey.
    return np.clip((image - low) / (high - low or 1), 0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: scikit-image's coffee cup")
    parser.add_argument("--methods", nargs="+", choices=lcn.METHODS, default=list(lcn.METHODS))
    parser.add_argument("--output", type=Path, default=Path("gallery.png"))
    args = parser.parse_args()

    photo = np.atleast_3d(read_image(args.photo)) if args.photo else data.coffee()
    panels = {"original": photo / (photo.max() or 1)}
    for method in args.methods:
        panels[method] = for_display(lcn.normalize(photo, method, channel_axis=-1))

    columns = min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    height = 4 * photo.shape[0] / photo.shape[1] + 0.35
    figure = Figure(figsize=(4 * columns, height * rows), layout="constrained")
    for index, (title, image) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, index, title=title)
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()
    with writing_into(args.output.parent):
        figure.savefig(args.output, dpi=100)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
