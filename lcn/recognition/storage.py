"""A network in one file: an ``.npz`` archive with a JSON header, read without pickle."""

import contextlib
import dataclasses
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lcn.recognition.network import Network, Stage

Arrays = dict[str, NDArray[Any]]
PathLike = str | os.PathLike[str]

FORMAT = "lcn network"
VERSION = 1


def architecture(network: Network) -> dict[str, Any]:
    return {
        "input_shape": list(network.shapes[0]),
        "stages": [dataclasses.asdict(stage) for stage in network.stages],
        "classes": network.classes,
        "hidden": list(network.hidden),
    }


def _arrays(network: Network) -> Arrays:
    return network.parameters | {f"stage{i}.table": t for i, t in enumerate(network.tables)}


def _assemble(description: dict[str, Any], arrays: Arrays) -> Network:
    stages = [Stage(**stage) for stage in description["stages"]]
    return Network.from_arrays(arrays, **description | {"stages": stages})


@contextlib.contextmanager
def _replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new file that, once whole, takes the place and the permissions of the one at ``path``."""
    target = Path(os.path.realpath(path))  # A link stays, and what it points to is replaced.
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file.")
    partial = target.with_name(f".lcn-{uuid.uuid4().hex}")
    try:
        with partial.open("xb") as file:
            if target.exists():
                old = target.stat()
                # Only root may give a file away, and Windows has no owners to set.
                for owner in (-1, old.st_gid), (old.st_uid, -1):
                    with contextlib.suppress(OSError, AttributeError):
                        os.chown(partial, *owner)
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write(path: PathLike, network: Network, training: Arrays) -> None:
    """Save a network with a run's state. The old file stays whole until the new one is."""
    header = {"format": FORMAT, "version": VERSION, "architecture": architecture(network)}
    arrays = {name: np.asarray(value) for name, value in _arrays(network).items()}
    _assemble(architecture(network), arrays)  # Write nothing that would not load.
    arrays |= {f"training.{name}": value for name, value in training.items()}
    arrays["header"] = np.array(json.dumps(header))
    with _replacing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read(path: PathLike) -> tuple[Network, Arrays]:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if damaged := archive.testzip():
                    raise ValueError(f"{damaged} fails its checksum")
            file.seek(0)
            arrays = dict(np.load(file, allow_pickle=False))
            header = json.loads(arrays["header"].item())
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            network = (
                _assemble(header["architecture"], arrays) if header["version"] <= VERSION else None
            )
        except Exception as error:  # Damage surfaces as almost any error, deep in zipfile.
            raise ValueError(f"{path} is damaged, or is not an lcn network: {error!r}") from error
    if network is None:
        raise ValueError(
            f"{path} has format version {header['version']}, and this lcn reads up to {VERSION}. "
            "Upgrade lcn."
        )
    prefix = "training."
    return network, {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}


def save(path: PathLike, network: Network) -> None:
    """Write a network's architecture and parameters to one file, atomically.

    Examples
    --------
    >>> network = recognition.Network((1, 6, 6), [recognition.Stage(4, 3)], classes=2)
    >>> recognition.save("network.npz", network)
    """
    write(path, network, {})


def load(path: PathLike) -> Network:
    """Read what `save` or a checkpoint of `train` wrote. It then runs on either library.

    Examples
    --------
    >>> network = recognition.Network((1, 6, 6), [recognition.Stage(4, 3)], classes=2)
    >>> recognition.save("network.npz", network)
    >>> recognition.load("network.npz").parameters["stage0.W"].shape
    (4, 1, 3, 3)
    """
    return read(path)[0]
