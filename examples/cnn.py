"""Train a CNN with NormLayer between convolution and pooling, on Theano or PyTensor.

With no folder it trains on the 1,797 handwritten digits that come with scikit-learn.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from common import add_backend_options, load_backend, load_idx
from tqdm import tqdm

from lcn import METHODS, ConvLayer, NormLayer, PoolLayer, SoftmaxLayer

BATCH = 64
LEARNING_RATE = 0.02
MOMENTUM = 0.9


def load_digits() -> list[np.ndarray]:
    from sklearn import datasets, model_selection

    digits = datasets.load_digits()
    images, labels = (digits.images[:, None] / 16).astype("float32"), digits.target.astype("int32")
    return model_selection.train_test_split(images, labels, stratify=labels, random_state=0)


def build(
    images: Any, shape: tuple[int, ...], classes: int, method: str | None, rng: np.random.Generator
) -> tuple[SoftmaxLayer, list[Any]]:
    x, params = images, []
    for filter_shape in (16, 1, 5, 5), (32, 16, 5, 5):
        conv = ConvLayer(x, filter_shape, border_mode="half", rng=rng)
        x = abs(conv.output)
        if method:
            x = NormLayer(x, method=method).output
        x = PoolLayer(x, 2).output
        params += conv.params
    classifier = SoftmaxLayer(x, 32 * (shape[0] // 4) * (shape[1] // 4), classes, rng=rng)
    return classifier, params + classifier.params


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="a folder with MNIST's four IDX files")
    parser.add_argument("--epochs", type=int, help="default: 3 on a folder, 20 on the digits")
    parser.add_argument("--method", choices=METHODS, default="lcn")
    parser.add_argument("--no-norm", action="store_true", help="leave the layer out")
    parser.add_argument("--seed", type=int, default=0)
    add_backend_options(parser)
    args = parser.parse_args()

    if args.folder:
        (train_x, train_y), (test_x, test_y) = (load_idx(args.folder, p) for p in ("train", "t10k"))
    else:
        train_x, test_x, train_y, test_y = load_digits()
    epochs = args.epochs or (3 if args.folder else 20)
    library = load_backend(args.backend, args.device)
    rng = np.random.default_rng(args.seed)

    T = library.tensor
    images, labels, rate = T.ftensor4("images"), T.ivector("labels"), T.fscalar("rate")
    method = None if args.no_norm else args.method
    classifier, params = build(images, train_x.shape[2:], int(train_y.max()) + 1, method, rng)
    loss = classifier.negative_log_likelihood(labels)
    updates = []
    for param, gradient in zip(params, library.grad(loss, params), strict=True):
        velocity = library.shared(np.zeros_like(param.get_value()))
        step = np.float32(MOMENTUM) * velocity - rate * gradient
        updates += [(velocity, step), (param, param + step)]

    print("compiling (slow only the first time)")
    train = library.function([images, labels, rate], loss, updates=updates)
    predict = library.function([images], classifier.output)

    starts = range(0, len(train_x), BATCH)
    rates = iter(
        np.linspace(LEARNING_RATE, 0, epochs * len(starts), endpoint=False, dtype="float32")
    )
    with tqdm(total=epochs * len(starts), unit="batch", delay=1) as bar:
        for epoch in range(1, epochs + 1):
            order, losses = rng.permutation(len(train_x)), []
            for start in starts:
                batch = order[start : start + BATCH]
                losses.append(float(train(train_x[batch], train_y[batch], next(rates))))
                bar.set_postfix(epoch=epoch, loss=f"{np.mean(losses[-50:]):.3f}", refresh=False)
                bar.update()

    scores = [predict(test_x[start : start + 250]) for start in range(0, len(test_x), 250)]
    print(f"test accuracy: {np.mean(np.concatenate(scores).argmax(axis=1) == test_y):.2%}")


if __name__ == "__main__":
    main()
