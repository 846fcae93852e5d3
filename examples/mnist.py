"""Train the two-stage network of Jarrett et al. 2009 on MNIST, without distortions."""

import argparse
import time
from pathlib import Path

import numpy as np
from common import add_backend_options, load_backend, load_idx, writing_into

from lcn.recognition import Network, Stage, learn_filters, train

PSD_IMAGES = 10_000


def padded(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = load_idx(folder, part)
    return np.pad(images, [(0, 0), (0, 0), (2, 2), (2, 2)]), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder with MNIST's four IDX files")
    parser.add_argument("--no-norm", action="store_true", help="leave N out")
    parser.add_argument(
        "--pretrain", action="store_true", help="first learn each stage's filters without labels"
    )
    parser.add_argument("--sparsity", type=float, default=1.0, help="of the pre-training")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    parser.add_argument("--dropout", type=float, default=0.3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--validate", action="store_true", help="score the last sixth of the training set instead"
    )
    parser.add_argument("--checkpoint", type=Path, help="saved every epoch, and resumed from")
    add_backend_options(parser)
    args = parser.parse_args()

    images, labels = padded(args.folder, "train")
    if args.validate:
        cut = len(images) * 5 // 6
        (images, test_images), (labels, test_labels) = (
            np.split(images, [cut]),
            np.split(labels, [cut]),
        )
    else:
        test_images, test_labels = padded(args.folder, "t10k")
    library = load_backend(args.backend, args.device)

    norm = None if args.no_norm else "jarrett"
    stages = [
        Stage(32, 5, norm=norm, pool_size=4, pool_stride=2),
        Stage(64, 5, connections=16, norm=norm, pool_size=3, pool_stride=2),
    ]
    network = Network(images.shape[1:], stages, int(labels.max()) + 1, hidden=[200], seed=args.seed)
    start = time.perf_counter()
    if args.pretrain:
        some = images[np.random.default_rng(args.seed).permutation(len(images))[:PSD_IMAGES]]
        for stage in range(len(stages)):
            learn_filters(library, network, stage, some, sparsity=args.sparsity, seed=args.seed)
    with writing_into(args.checkpoint and args.checkpoint.parent):
        losses = train(
            library,
            network,
            images,
            labels,
            epochs=args.epochs,
            learning_rate=args.learning_rate,
            dropout=args.dropout,
            smoothing=0.1,
            seed=args.seed,
            checkpoint=args.checkpoint,
        )
    print(f"trained in {time.perf_counter() - start:.0f} s, to a loss of {losses[-1]:.4f}")
    wrong = network.probabilities(library, test_images).argmax(axis=1) != test_labels
    print(f"{'validation' if args.validate else 'test'} error: {wrong.mean():.2%}")


if __name__ == "__main__":
    main()
