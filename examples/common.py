"""What the examples share: the choice of library and device, and reading and writing files."""

import argparse
import contextlib
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import lcn


def add_backend_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend", choices=["theano", "pytensor"], help="default: Theano if it is installed"
    )
    parser.add_argument(
        "--device", help="cpu (default), gpu, cuda0; opencl0:0 on Theano; jax on PyTensor"
    )


def load_backend(name: str | None, device: str | None) -> Any:
    try:
        library = lcn.load_backend(name, device)
    except (ImportError, RuntimeError, ValueError) as error:
        raise SystemExit(f"error: {error}") from error
    print(lcn.describe_backend(library))
    return library


@contextlib.contextmanager
def writing_into(folder: Path | None) -> Iterator[None]:
    """Make an output folder, and end with a message if a file or an argument is then refused."""
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        yield
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from error


def read_image(path: Path) -> Image.Image:
    """An upright, opaque picture on the scale of 0 to 255: RGB, or float grey if it is deep."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
        if not image.mode.startswith(("I", "F")):
            # On grey, both dark and light drawings show.
            backdrop = Image.new("RGBA", image.size, "grey")
            return Image.alpha_composite(backdrop, image.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SystemExit(f"error: cannot read {path}: {error}") from error
    values = np.asarray(image, "float64")
    if not np.isfinite(values).all():
        raise SystemExit(f"error: {path} has pixels that are NaN or infinite")
    # These files do not say what white is, so the brightest pixel does.
    values -= min(values.min(), 0)
    return Image.fromarray((values * 255 / (values.max() or 1)).astype("float32"))


def _read_idx(folder: Path, part: str, kind: str, axes: int) -> np.ndarray:
    found = sorted(
        path
        for path in folder.glob("*")
        if path.is_file() and path.name.lower().startswith(f"{part}-{kind}")
    )
    if not found:
        raise SystemExit(f"error: {folder} has no IDX file whose name starts with {part}-{kind}")
    try:
        data = found[0].read_bytes()
        if found[0].suffix.lower() == ".gz":
            data = gzip.decompress(data)
        if data[:4] != (start := bytes([0, 0, 8, axes])):
            raise ValueError(f"it starts with {data[:4].hex(' ')}, not {start.hex(' ')}")
        shape = np.frombuffer(data, ">u4", count=axes, offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SystemExit(
            f"error: {found[0]} is not a whole IDX file of {kind} in unsigned bytes: {error}"
        ) from error


def load_idx(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """MNIST's "train" or "t10k" images, as (samples, 1, rows, columns) in [0, 1], and labels."""
    images, labels = _read_idx(folder, part, "images", 3), _read_idx(folder, part, "labels", 1)
    if len(images) != len(labels):
        raise SystemExit(
            f"error: {folder} has {len(images)} {part} images but {len(labels)} labels"
        )
    return images[:, None] / np.float32(255), labels.astype("int32")
