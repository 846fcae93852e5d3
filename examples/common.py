"""What the examples share: the choice of library and device, and IDX files."""

import argparse
import gzip
from pathlib import Path
from typing import Any

import numpy as np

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


def _read_idx(folder: Path, part: str, kind: str) -> np.ndarray:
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
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError) as error:
        raise SystemExit(f"error: {found[0]} is not a whole IDX file of bytes: {error}") from error


def load_idx(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """MNIST's "train" or "t10k" images, as (samples, 1, rows, columns) in [0, 1], and labels."""
    images, labels = (_read_idx(folder, part, kind) for kind in ("images", "labels"))
    if len(images) != len(labels):
        raise SystemExit(
            f"error: {folder} has {len(images)} {part} images but {len(labels)} labels"
        )
    return images[:, None] / np.float32(255), labels.astype("int32")
