"""Draw a photograph under every normalization, side by side."""

import argparse
import inspect
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from skimage import data

import lcn


def read(path: Path) -> np.ndarray:
    """(rows, columns, channels) on the scale of 0 to 255."""
    try:
        image = ImageOps.exif_transpose(Image.open(path))
    except OSError as error:
        raise SystemExit(f"error: cannot read {path}: {error}") from error
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip.
        return np.asarray(image)[..., None] / 257
    return np.asarray(image.convert("RGB"))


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

    photo = read(args.photo) if args.photo else data.coffee()
    panels = {"original": photo / 255}
    for method in args.methods:
        has_border = "border" in inspect.signature(lcn.METHODS[method]).parameters
        options = {"border": "renormalize"} if has_border else {}
        panels[method] = for_display(lcn.normalize(photo, method, channel_axis=-1, **options))

    columns = min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    height = 4 * photo.shape[0] / photo.shape[1] + 0.35
    figure = Figure(figsize=(4 * columns, height * rows), layout="constrained")
    for index, (title, image) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, index, title=title)
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set_axis_off()
    figure.savefig(args.output, dpi=100)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
