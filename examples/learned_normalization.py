"""Fit divisive normalization to photographs, and measure the dependence that it leaves in others.

Neighbouring pixels of a centred image tend to be large together, whatever their signs. Whitening
cannot remove that, and dividing by a local scale can.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from class_folders import find_images
from common import read_image, writing_into
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from skimage import data

import lcn
from lcn.preprocessing import ZCA, DivisiveNormalization

SIDE = 100
TILE = 20  # ZCA whitens tiles: whole images have more pixels than there are images.


def centred(images: Iterable[Image.Image]) -> np.ndarray:
    """(samples, SIDE, SIDE): the middle square of each image, grey, less its local mean."""
    squares = [ImageOps.fit(image.convert("F"), (SIDE, SIDE), Image.BICUBIC) for image in images]
    return lcn.subtractive_norm(np.stack(squares))


def tiles(images: np.ndarray) -> np.ndarray:
    count = SIDE // TILE
    return images.reshape(-1, count, TILE, count, TILE).swapaxes(2, 3).reshape(-1, TILE, TILE)


def untiled(squares: np.ndarray) -> np.ndarray:
    count = SIDE // TILE
    return squares.reshape(-1, count, count, TILE, TILE).swapaxes(2, 3).reshape(-1, SIDE, SIDE)


def neighbours(images: np.ndarray) -> np.ndarray:
    """(2, pairs): the pixels that touch, along rows and down columns."""
    first, second = zip(
        *((a[..., :-1], a[..., 1:]) for a in (images, images.swapaxes(1, 2))), strict=True
    )
    return np.stack([np.ravel(first), np.ravel(second)])


def dependence(images: np.ndarray) -> float:
    return float(np.corrcoef(abs(neighbours(images)))[0, 1])


def draw(transforms: dict[str, Callable[..., np.ndarray]], test: np.ndarray) -> Figure:
    """A photograph under each transform, and how a test pixel is spread given its neighbour."""
    photo = centred([Image.fromarray(data.camera()[50:300, 100:350])])
    figure = Figure(figsize=(2.4 * len(transforms), 5.3), layout="constrained")
    columns = figure.subplots(2, len(transforms), sharey="row").T
    for (name, transform), (top, bottom) in zip(transforms.items(), columns, strict=True):
        images = transform(test)
        unit = images.std() or 1
        top.imshow(transform(photo)[0] / unit, cmap="gray", vmin=-3, vmax=3)
        top.set(title=name, xticks=[], yticks=[])
        counts = np.histogram2d(*neighbours(images / unit), 41, [(-3, 3)] * 2)[0]
        given = counts / np.maximum(counts.max(axis=1, keepdims=True), 1)
        bottom.imshow(given.T, cmap="gray", origin="lower", extent=(-3, 3, -3, 3))
        bottom.set(title=f"correlation {dependence(images):.2f}", xlabel="neighbour")
    figure.axes[len(transforms)].set_ylabel("pixel, in deviations")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of class folders, such as Caltech-101")
    parser.add_argument("--train", type=int, default=1000, help="images to fit on")
    parser.add_argument("--test", type=int, default=500, help="other images to measure on")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("dependence.png"))
    args = parser.parse_args()

    paths = [path for paths in find_images(args.folder).values() for path in paths]
    if min(args.train, args.test) < 1 or args.train + args.test > len(paths):
        parser.error(f"--train and --test must be at least 1, and together at most {len(paths)}")
    drawn = [paths[i] for i in np.random.default_rng(args.seed).permutation(len(paths))]
    images = centred(map(read_image, drawn[: args.train + args.test]))
    train, test = np.split(images, [args.train])

    start = time.perf_counter()
    learned = DivisiveNormalization().fit(train)
    print(f"fitted {len(train)} images of {SIDE}×{SIDE} in {time.perf_counter() - start:.1f} s")
    zca = ZCA().fit(tiles(train))
    transforms = {
        "centred": lambda images: images,
        "ZCA": lambda images: untiled(zca.transform(tiles(images))),
        "fixed window": lcn.divisive_norm,
        "fixed, floor=None": lambda images: lcn.divisive_norm(images, floor=None),
        "learned": learned.transform,
    }

    normalized, start = learned.transform(test), time.perf_counter()
    restored = learned.inverse_transform(normalized)
    seconds = (time.perf_counter() - start) / len(restored)
    error = max(abs(a - b).max() / (np.ptp(b) or 1) for a, b in zip(restored, test, strict=True))
    print(f"inverted each in {seconds:.2f} s, the worst to {error:.1e} of its range")

    print(f"correlation between neighbours' magnitudes, on {len(test)} other images:")
    for name, transform in transforms.items():
        print(f"  {name}: {dependence(transform(test)):.3f}")
    with writing_into(args.output.parent):
        draw(transforms, test).savefig(args.output, dpi=100)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
