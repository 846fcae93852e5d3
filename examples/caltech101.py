"""Run the architectures of Jarrett et al. 2009 on Caltech-101, or on any folder of class folders.

A protocol has one letter a stage: R (random filters), G (Gabor, first stage only) or U (learned
without labels). With + after each letter, the whole network is then trained with labels.
"""

import argparse
import itertools
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from class_folders import SIDE, find_images, prepare_all
from common import add_backend_options, load_backend, writing_into
from PIL import Image
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_val_score

from lcn import METHODS, recognition
from lcn.recognition import LinearClassifier, Network, PyramidMatchSVM, Stage

STAGES = [
    dict(maps=64, filter_size=9, pool_size=10, pool_stride=5),
    dict(maps=256, filter_size=9, connections=16, pool_size=6, pool_stride=4),
]
MODULES = ["abs-N-PA", "abs-PA", "N-PM", "N-PA", "PA", "abs-N-PM", "abs-PM", "PM"]
PSD_IMAGES = 1000


class Split(NamedTuple):
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray


def protocol(text: str) -> str:
    text = text.upper().replace("⁺", "+")
    if not re.fullmatch(r"[RGU][RU]?|[RGU]\+([RU]\+)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not like R, G, U, RR, UU, R+ or U+U+")
    return text


def with_norm(modules: str, norm: str) -> str:
    """abs-N-PA with N as another method, abs-lcn-PA, or without it, abs-PA."""
    return modules.replace("N-", {"jarrett": "N-", "none": ""}.get(norm, f"{norm}-"))


def draw_split(classes: dict[str, list[Path]], args: argparse.Namespace, seed: int) -> Split:
    rng, train, test = np.random.default_rng(seed), [], []
    for label, (name, paths) in enumerate(classes.items()):
        if len(paths) <= args.train:
            raise SystemExit(
                f"error: class {name} has {len(paths)} images, which leaves none to test on after "
                f"--train {args.train}"
            )
        drawn = [(paths[i], label) for i in rng.permutation(len(paths))]
        held = max(1, args.train // 5) if args.validate else 0
        train += drawn[: args.train - held]
        test += drawn[args.train - held : args.train + (0 if held else args.test)]
    (train_paths, train_labels), (test_paths, test_labels) = (
        zip(*part, strict=True) for part in (train, test)
    )
    return Split(
        prepare_all(train_paths),
        np.array(train_labels),
        prepare_all(test_paths),
        np.array(test_labels),
    )


def make_network(
    library: Any, letters: str, modules: str, split: Split, seed: int, sparsity: float = 1.0
) -> Network:
    parts = modules.split("-")
    shared = dict(
        rectify="abs" in parts,
        norm="jarrett" if "N" in parts else next((p for p in parts if p in METHODS), None),
        pool="max" if "PM" in parts else "mean",
    )
    stages = [Stage(**sizes, **shared) for sizes in STAGES[: len(letters)]]
    network = Network((1, SIDE, SIDE), stages, int(split.train_labels.max()) + 1, seed=seed)
    for stage, letter in enumerate(letters):
        if letter == "G":
            network.parameters["stage0.W"] = recognition.gabor_filters(64, 9)
        elif letter == "U":
            some = np.random.default_rng(seed).permutation(len(split.train_images))[:PSD_IMAGES]
            images, its_sparsity = split.train_images[some], 1 if stage else sparsity
            recognition.learn_filters(
                library, network, stage, images, sparsity=its_sparsity, seed=seed
            )
    return network


def best_network(library: Any, networks: list[Network], split: Split) -> int:
    """The number of the one whose features do best in cross-validation on the training images."""

    def score(network: Network) -> float:
        features = network.features(library, split.train_images)
        classifier = LinearClassifier([0.003])  # One penalty, since a search would take minutes.
        return cross_val_score(classifier, features, split.train_labels, cv=3).mean()

    return int(np.argmax(list(map(score, networks)))) if len(networks) > 1 else 0


def evaluate(
    library: Any, name: str, modules: str, split: Split, args: argparse.Namespace, seed: int
) -> tuple[float, str]:
    """The mean per-class accuracy, and what was chosen on the way."""
    letters = name.replace("+", "")
    sparsities = args.sparsity if letters[0] == "U" else args.sparsity[:1]
    networks = [make_network(library, letters, modules, split, seed, value) for value in sparsities]
    chosen = best_network(library, networks, split)
    network = networks[chosen]
    stem = args.output and args.output / f"{name}_{modules}_seed{seed}"

    def fit(classifier: Any) -> Any:
        return classifier.fit(network.features(library, split.train_images), split.train_labels)

    def fit_softmax(**options: Any) -> LinearClassifier:
        linear = fit(LinearClassifier(seed=seed, **options))
        network.parameters |= {"dense0.W": linear.weights_, "dense0.b": linear.biases_}
        return linear

    classifier = fit_softmax(widen=True) if "+" in name or not args.svm else None
    if "+" in name:
        recognition.train(
            library,
            network,
            split.train_images,
            split.train_labels,
            epochs=args.epochs,
            batch_size=6,
            learning_rate=args.learning_rate,
            dropout=0.5,
            seed=seed,
            checkpoint=stem and f"{stem}.checkpoint.npz",
        )
        # The filters have now seen every training image, so none is left to choose a penalty on.
        classifier = fit_softmax(penalties=[classifier.penalty_])
    if args.svm:
        classifier = fit(PyramidMatchSVM(seed=seed, widen=True))
    if stem:
        recognition.save(f"{stem}.npz", network)
        Image.fromarray(recognition.filter_picture(network.parameters["stage0.W"])).save(
            f"{stem}.png"
        )
    predicted = classifier.predict(network.features(library, split.test_images))
    choices = f"sparsity {sparsities[chosen]:g}, " * (len(networks) > 1)
    accuracy = balanced_accuracy_score(split.test_labels, predicted)
    return accuracy, f"{choices}penalty {classifier.penalty_:g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--protocol", type=protocol, nargs="+", default=["RR"])
    parser.add_argument(
        "--modules",
        nargs="+",
        choices=MODULES,
        default=MODULES[:1],
        help="what follows each filter bank: abs, N, and average or max pooling",
    )
    parser.add_argument(
        "--norm", nargs="+", choices=[*METHODS, "none"], default=["jarrett"], help="what N is"
    )
    parser.add_argument("--svm", action="store_true", help="classify with the pyramid-match kernel")
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="split n uses this seed plus n")
    parser.add_argument("--train", type=int, default=30, help="training images a class")
    parser.add_argument("--test", type=int, default=30, help="test images a class, at most")
    parser.add_argument(
        "--sparsity",
        type=float,
        nargs="+",
        default=[1.0],
        help="of a first stage U; each split chooses among several on its training images",
    )
    parser.add_argument("--epochs", type=int, default=2, help="of supervised training")
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    parser.add_argument(
        "--validate",
        action="store_true",
        help="score a fifth of the training images, not the test set",
    )
    parser.add_argument(
        "--output", type=Path, help="a folder for networks, filter pictures and checkpoints"
    )
    add_backend_options(parser)
    args = parser.parse_args()
    if min(args.splits, args.test) < 1 or args.train < 2 + args.validate:
        parser.error(
            "--splits and --test must be at least 1, and --train at least 2 (3 to validate)"
        )

    classes = find_images(args.folder)
    library = load_backend(args.backend, args.device)
    variants = [with_norm(*pair) for pair in itertools.product(args.modules, args.norm)]
    scores = {run: [] for run in itertools.product(args.protocol, variants)}
    for seed in range(args.seed, args.seed + args.splits):
        split = draw_split(classes, args, seed)
        for (name, modules), found in scores.items():
            start = time.perf_counter()
            with writing_into(args.output):
                accuracy, choices = evaluate(library, name, modules, split, args, seed)
            found.append(accuracy)
            seconds = time.perf_counter() - start
            details = f"{choices}, {seconds:.0f} s"
            print(f"{name} {modules} seed {seed}: {accuracy:.2%} ({details})", flush=True)
        del split
    for (name, modules), found in scores.items():
        label = f"{name} {modules}, " if len(scores) > 1 else ""
        print(f"{label}mean per-class accuracy: {np.mean(found):.1%}")


if __name__ == "__main__":
    main()
