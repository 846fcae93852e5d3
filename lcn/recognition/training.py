"""Supervised training of a whole network."""

import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcn import checks
from lcn.formulas import Tensor
from lcn.recognition import adam, storage
from lcn.recognition.network import Network
from lcn.recognition.progress import bar


class Trainer:
    """One compiled Adam step on the cross-entropy. ``variables`` holds all that it changes."""

    def __init__(self, library: Any, network: Network, smoothing: float = 0.0) -> None:
        T = library.tensor
        images, labels, size = T.ftensor4("images"), T.ivector("labels"), T.fscalar("size")
        masks = [T.fmatrix() for _ in network.widths[:-1]]
        _, classifier, params = network.build(images, masks)
        if classifier is None:
            raise ValueError(
                "This network has no classifier to train: it was made without classes."
            )
        loss = classifier.negative_log_likelihood(labels) * np.float32(1 - smoothing)
        loss -= classifier.log_output.mean() * np.float32(smoothing)

        self.variables: dict[str, Tensor] = dict(params)
        updates: list[tuple[Tensor, Tensor]] = []
        gradients = library.grad(loss, list(params.values()))
        for (name, param), gradient in zip(params.items(), gradients, strict=True):
            mean, square = (library.shared(np.zeros_like(param.get_value())) for _ in range(2))
            self.variables |= {f"{name}.mean": mean, f"{name}.square": square}
            stepped = adam.update(param, mean, square, gradient, size)
            updates += zip((param, mean, square), stepped, strict=True)
        self.step = library.function([images, labels, size, *masks], loss, updates=updates)


def _checked_labels(labels: Any, samples: int, classes: int | None) -> NDArray[np.int32]:
    array = np.asarray(labels)
    if array.shape != (samples,):
        raise ValueError(f"labels must have shape ({samples},), one an image; got {array.shape}.")
    if classes and not np.isin(array, np.arange(classes)).all():
        raise ValueError(f"labels must be class numbers from 0 to {classes - 1}.")
    return array.astype(np.int32)


def _fraction(name: str, value: float) -> float:
    if checks.non_negative(name, value) >= 1:
        raise ValueError(f"{name} must be below 1; got {value}.")
    return float(value)


def train(
    library: Any,
    network: Network,
    images: Any,
    labels: Any,
    *,
    epochs: int = 10,
    batch_size: int = 64,
    learning_rate: float = 1e-3,
    dropout: float = 0.0,
    smoothing: float = 0.0,
    seed: int = 0,
    checkpoint: storage.PathLike | None = None,
    progress: bool = True,
) -> list[float]:
    """Train all of ``network.parameters`` with Adam, and return each epoch's mean loss.

    Parameters
    ----------
    library : module
        From `lcn.load_backend`.
    learning_rate : float
        The first step's. It falls to zero along a cosine.
    dropout : float
        The share of each dense layer's inputs that a step leaves out.
    smoothing : float
        The share of each label that is spread over all classes.
    checkpoint : path, optional
        Written after every epoch. If it exists, the same call resumes from it, and ends where an
        uninterrupted run would.

    Examples
    --------
    >>> network = recognition.Network((1, 6, 6), [recognition.Stage(4, 3)], classes=2)
    >>> images = np.random.default_rng(0).standard_normal((20, 1, 6, 6))
    >>> losses = recognition.train(lcn.load_backend(), network, images, np.arange(20) % 2)
    >>> losses[-1] < losses[0]
    True
    """
    images = np.ascontiguousarray(network.checked_images(images), "float32")
    labels = _checked_labels(labels, len(images), network.classes)
    settings = (
        checks.integer("epochs", epochs),
        checks.integer("batch_size", batch_size),
        checks.positive("learning_rate", learning_rate),
        _fraction("dropout", dropout),
        _fraction("smoothing", smoothing),
        checks.integer("seed", seed, minimum=0),
    )
    run = hashlib.sha256(repr((settings, storage.architecture(network))).encode())
    for array in images, labels, *network.tables:
        run.update(np.ascontiguousarray(array).data)

    state: storage.Arrays = {"run": np.array(run.hexdigest()), "losses": np.empty(0)}
    if checkpoint is not None and Path(checkpoint).exists():
        saved, state = storage.read(checkpoint)
        if state.get("run") != run.hexdigest():
            raise ValueError(
                f"{checkpoint} belongs to another run: its network, data or settings differ. "
                "Remove it, or choose another path."
            )
        network.parameters = saved.parameters
    elif checkpoint is not None:
        storage.write(checkpoint, network, state)  # A path that cannot be written fails now.

    trainer = Trainer(library, network, smoothing)
    for name in state.keys() & trainer.variables.keys():
        trainer.variables[name].set_value(state[name])
    starts, done = range(0, len(images), batch_size), len(state["losses"])
    steps, kept = epochs * len(starts), np.float32(1 / (1 - dropout))
    with bar(
        None, "training", progress, total=steps, initial=done * len(starts), leave=True
    ) as meter:
        for epoch in range(done, epochs):
            rng = np.random.default_rng([seed, epoch])
            order, total = rng.permutation(len(images)), 0.0
            for step, start in enumerate(starts, epoch * len(starts)):
                batch = order[start : start + batch_size]
                noise = [rng.random((len(batch), n), "float32") for n in network.widths[:-1]]
                masks = [(values >= dropout) * kept for values in noise]
                size = adam.step_size(learning_rate, step, steps)
                total += float(trainer.step(images[batch], labels[batch], size, *masks)) * len(
                    batch
                )
                if not math.isfinite(total):
                    raise FloatingPointError(
                        f"The loss became {total} in epoch {epoch + 1}. Check the images for NaN, "
                        "or lower learning_rate. The network keeps its last whole epoch."
                    )
                meter.update()

            values = {n: np.array(v.get_value(), "float32") for n, v in trainer.variables.items()}
            network.parameters = {name: values.pop(name) for name in network.parameters}
            state |= values | {"losses": np.append(state["losses"], total / len(images))}
            meter.set_postfix(epoch=epoch + 1, loss=f"{total / len(images):.4f}", refresh=False)
            if checkpoint is not None:
                storage.write(checkpoint, network, state)
    return [float(loss) for loss in state["losses"]]
