"""The layers around the normalization, in lcn and in PyTorch."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from report import table
from timing import FAIR_ENVIRONMENT, best_seconds

import lcn


class Layer(NamedTuple):
    shape: tuple[int, ...]
    in_lcn: Callable[[Any], Any]
    # From ``torch.nn.functional``, the input and the parameters.
    in_pytorch: Callable[..., Any]


LAYERS = {
    "conv, 48 filters of 5×5": Layer(
        (40, 20, 26, 30),
        lambda x: lcn.ConvLayer(x, (48, 20, 5, 5), rng=0),
        lambda F, x, W, b: F.conv2d(x, W.flip(2, 3), b),
    ),
    "filter bank, 40 filters of 7×7": Layer(
        (10, 3, 90, 110),
        lambda x: lcn.FilterBankLayer(x, (40, 3, 7, 7), rng=0),
        lambda F, x, W, gain: gain[:, None, None] * F.conv2d(x, W.flip(2, 3)).tanh(),
    ),
    "max pool, 2×2": Layer(
        (20, 24, 50, 60), lambda x: lcn.PoolLayer(x, 2), lambda F, x: F.max_pool2d(x, 2)
    ),
    "max pool, 3×3 by 2, fused": Layer(
        (20, 24, 50, 60),
        lambda x: lcn.PoolLayer(x, 3, stride=2, fused=True),
        lambda F, x: F.max_pool2d(x, 3, 2),
    ),
    "mean pool, 5×5 by 3, fused": Layer(
        (20, 24, 50, 60),
        lambda x: lcn.PoolLayer(x, 5, stride=3, mode="mean", fused=True),
        lambda F, x: F.avg_pool2d(x, 5, 3),
    ),
    "rectify": Layer((20, 24, 50, 60), lcn.RectifyLayer, lambda F, x: x.abs()),
    "dense, 300 units": Layer(
        (100, 24, 10, 12),
        lambda x: lcn.DenseLayer(x, 24 * 10 * 12, 300, rng=0),
        lambda F, x, W, b: F.linear(x.flatten(1), W.T, b),
    ),
}


def calls(contender: str, layer: Layer) -> list[Callable[[], list[Any]]]:
    """One for the output, and one for it and the gradients of the input and the parameters."""
    library = lcn.load_backend("theano" if "Theano" in contender else "pytensor")
    x, rng = library.tensor.ftensor4(), np.random.default_rng(0)
    built, data = layer.in_lcn(x), rng.standard_normal(layer.shape, "float32")
    forward = library.function([x], [built.output])
    pull = rng.standard_normal(forward(data)[0].shape, "float32")
    if contender.startswith("lcn"):
        g = built.output.type()
        gradients = library.grad(None, [x, *built.params], known_grads={built.output: g})
        both = library.function([x, g], [built.output, *gradients])
        return [lambda: forward(data), lambda: both(data, pull)]

    import torch

    arrays = [data, *(param.get_value() for param in built.params)]
    inputs, g = [torch.tensor(a, requires_grad=True) for a in arrays], torch.tensor(pull)

    def function(*tensors: Any) -> Any:
        return layer.in_pytorch(torch.nn.functional, *tensors)

    torch.compiler.reset()
    run = torch.compile(function, dynamic=False) if "compiled" in contender else function

    def with_gradients() -> list[Any]:
        y = run(*inputs)
        return [y.detach(), *torch.autograd.grad(y, inputs, g)]

    return [torch.no_grad()(lambda: [run(*inputs)]), with_gradients]


def measure(contender: str) -> None:
    found = []
    for layer in LAYERS.values():
        for call in calls(contender, layer):
            lengths = [float(np.linalg.norm(np.asarray(a, "float64"))) for a in call()]
            found.append([lengths, best_seconds(call, 0.5)])
    print(json.dumps(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--theano-python", help="the Python of an environment with Theano and lcn")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.contender:
        return measure(args.contender)

    expected, times = None, {}
    for name in "PyTorch", "PyTorch compiled", "lcn Theano", "lcn PyTensor":
        if python := args.theano_python if "Theano" in name else sys.executable:
            command = [python, __file__, "--contender", name]
            output = subprocess.check_output(command, env=FAIR_ENVIRONMENT, text=True)
            lengths, seconds = zip(*json.loads(output.splitlines()[-1]), strict=True)
            expected, times[name] = expected or lengths, np.reshape(seconds, (-1, 2))
            np.testing.assert_allclose(np.hstack(lengths), np.hstack(expected), 1e-3, err_msg=name)
    peer = np.minimum(times.pop("PyTorch"), times.pop("PyTorch compiled"))
    rows = [["ms forward / with gradients", "input", "PyTorch", *times]]
    for i, (name, layer) in enumerate(LAYERS.items()):
        cells = [
            " / ".join(
                f"{t * 1e3:.3g} ({p / t:.1f}×)" for t, p in zip(found[i], peer[i], strict=True)
            )
            for found in times.values()
        ]
        best = " / ".join(f"{t * 1e3:.3g}" for t in peer[i])
        rows.append([name, "×".join(map(str, layer.shape)), best, *cells])
    print(table(rows))


if __name__ == "__main__":
    main()
