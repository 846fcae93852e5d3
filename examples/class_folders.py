"""Reads a folder of class folders, and prepares its images as Jarrett et al. did."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import read_image
from PIL import Image
from tqdm import tqdm

import lcn

SIDE = 143
WINDOW = 9


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def find_images(folder: Path) -> dict[str, list[Path]]:
    """The image files of each class. Other files, and folders without images, are passed over."""
    if not folder.is_dir():
        raise SystemExit(f"error: {folder} is not a folder")
    suffixes = {s for s, format in Image.registered_extensions().items() if format in Image.OPEN}
    found = {
        sub.name: [path for path in _visible(sub) if path.suffix.lower() in suffixes]
        for sub in _visible(folder)
        if sub.is_dir()
    }
    classes = {name: paths for name, paths in found.items() if paths}
    if len(classes) < 2:
        raise SystemExit(f"error: {folder} must hold two or more class folders with images in them")
    return classes


def prepare(path: Path) -> np.ndarray:
    """Grey, scaled to fit, standardized as a whole and locally, and padded to (1, SIDE, SIDE)."""
    grey = read_image(path).convert("F")
    scale = (SIDE + WINDOW - 1) / max(grey.size)
    grey = grey.resize([max(WINDOW, round(size * scale)) for size in grey.size], Image.BICUBIC)
    x = lcn.global_contrast_norm(np.asarray(grey)[None], channel_axis=0)[0]
    x = lcn.local_standardize(x, WINDOW, threshold=1.0, sigma=1.591, floor=None, border="zero")
    valid = x[WINDOW // 2 : -(WINDOW // 2), WINDOW // 2 : -(WINDOW // 2)]
    return np.pad(valid, [((SIDE - n) // 2, (SIDE - n + 1) // 2) for n in valid.shape])[None]


def prepare_all(paths: list[Path]) -> np.ndarray:
    images = np.empty((len(paths), 1, SIDE, SIDE), "float32")
    with ThreadPoolExecutor(2) as pool:
        for i, image in enumerate(
            tqdm(pool.map(prepare, paths), "reading", len(paths), leave=False, delay=1)
        ):
            images[i] = image
    return images
