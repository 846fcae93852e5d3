"""Predictive sparse decomposition: filters learned without labels.

It minimises ``‖X - DZ‖² + λ‖Z‖₁ + ‖Z - C(X)‖²`` over the codes Z, a dictionary D with unit
columns, and the encoder C, which is a stage's filter bank on one patch.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from lcn import checks
from lcn.kernels.convolution import densified
from lcn.recognition import adam
from lcn.recognition.network import Network
from lcn.recognition.progress import bar
from lcn.settings import Table

Array = NDArray[Any]

_PATCHES_PER_STEP = 128
_FISTA_STEPS = 20


def sparse_codes(patches: Array, atoms: Array, predicted: Array, sparsity: float) -> Array:
    """The minimising Z, by FISTA from the encoder's prediction. Patches and atoms are rows."""
    curvature = atoms @ atoms.T + np.eye(len(atoms), dtype=atoms.dtype)
    pull = patches @ atoms.T + predicted
    step = 1 / float(abs(curvature).sum(axis=1).max())  # A bound on the largest eigenvalue.
    codes = ahead = predicted
    momentum = 1.0
    for _ in range(_FISTA_STEPS):
        moved = ahead - step * (ahead @ curvature - pull)
        shrunk = moved - np.clip(moved, -step * sparsity / 2, step * sparsity / 2)
        previous, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        codes, ahead = shrunk, shrunk + (previous - 1) / momentum * (shrunk - codes)
    return codes


def learn_filters(
    library: Any,
    network: Network,
    stage: int,
    images: Any,
    *,
    sparsity: float = 1.0,
    steps: int = 2000,
    seed: int = 0,
    progress: bool = True,
) -> None:
    """Replace one stage's filters and gains by PSD's, learned on what it sees of ``images``.

    Learn the stages in order, since each reads the one before it. PSD minimises
    ``‖X - DZ‖² + sparsity · ‖Z‖₁ + ‖Z - C(X)‖²`` over a patch's code Z, a dictionary D, and the
    filter bank C.

    Examples
    --------
    >>> network = recognition.Network((1, 6, 6), [recognition.Stage(4, 3)], classes=2)
    >>> images = np.random.default_rng(0).standard_normal((20, 1, 6, 6))
    >>> recognition.learn_filters(lcn.load_backend(), network, 0, images, steps=50)
    """
    if checks.integer("stage", stage, minimum=0) >= len(network.stages):
        raise ValueError(f"stage must be below {len(network.stages)}; got {stage}.")
    checks.non_negative("sparsity", sparsity)
    checks.integer("steps", steps)
    maps = network.checked_images(images)
    if stage > 0:
        maps = network.features(library, maps, stage - 1, progress)
    filters, table = network.parameters[f"stage{stage}.W"], network.tables[stage]
    # Flipped, because the filter bank convolves.
    windows = sliding_window_view(maps, filters.shape[2:], axis=(2, 3))[..., ::-1, ::-1]
    connected = np.arange(len(table))[:, None], table
    connections = Table(maps.shape[1], tuple(map(tuple, table.tolist())))

    def dense(weights: Array) -> Array:
        return densified(connections, weights).reshape(len(table), -1)

    def sparse(full: Array) -> Array:
        return full.reshape(len(table), maps.shape[1], *filters.shape[2:])[connected]

    def unit(atoms: Array) -> Array:
        return np.asarray(atoms / np.sqrt((atoms**2).sum(axis=(1, 2, 3), keepdims=True)))

    rng, rate = np.random.default_rng(seed), 0.1 / math.sqrt(filters[0].size)
    atoms = unit(rng.standard_normal(filters.shape, "float32"))
    values = [atoms, filters, network.parameters[f"stage{stage}.gain"]]
    moments = [(np.zeros_like(value), np.zeros_like(value)) for value in values]
    for step in bar(range(steps), f"PSD, stage {stage}", progress):
        n, i, j = (rng.integers(windows.shape[axis], size=_PATCHES_PER_STEP) for axis in (0, 2, 3))
        patches = windows[n, :, i, j].reshape(_PATCHES_PER_STEP, -1).astype("float32", copy=False)
        dictionary, gains = dense(values[0]), values[2]
        squashed = np.tanh(patches @ dense(values[1]).T)
        codes = sparse_codes(patches, dictionary, gains * squashed, sparsity)
        error = gains * squashed - codes
        gradients = [
            sparse(codes.T @ (codes @ dictionary - patches)),
            sparse((error * gains * (1 - squashed**2)).T @ patches),
            (error * squashed).sum(axis=0),
        ]
        size = adam.step_size(rate, step, steps)
        for k, gradient in enumerate(gradients):
            values[k], mean, square = adam.update(values[k], *moments[k], gradient, size)
            moments[k] = mean, square
        values[0] = unit(values[0])
    if not np.isfinite(values[1]).all():
        raise ValueError("PSD met NaN or infinity in the images. The network is unchanged.")
    network.parameters[f"stage{stage}.W"], network.parameters[f"stage{stage}.gain"] = values[1:]
