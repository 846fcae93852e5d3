"""The layers around the normalization, in lcn and in PyTorch."""

import argparse
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import turns
from turns import Forms

import lcn


class Layer(NamedTuple):
    shape: tuple[int, ...]
    parameter_shapes: list[tuple[int, ...]]
    in_lcn: Callable[..., Any]  # Of the input and the parameters.
    in_pytorch: Callable[..., Any]  # Of ``torch.nn.functional`` and those.
    # torch.compile only hands a lone convolution or product to the library that eager mode calls.
    worth_compiling: bool = True


def conv(shape: tuple[int, ...], maps: int, size: int, stride: int = 1, padding: int = 0) -> Layer:
    filters = maps, shape[1], size, size
    return Layer(
        shape,
        [filters, (maps,)],
        lambda x, W, b: lcn.ConvLayer(x, filters, border_mode=padding, stride=stride, W=W, b=b),
        lambda F, x, W, b: F.conv2d(x, W, b, stride, padding),
        worth_compiling=False,
    )


def pool(shape: tuple[int, ...], mode: Any, size: int, stride: int) -> Layer:
    return Layer(
        shape,
        [],
        lambda x: lcn.PoolLayer(x, size, stride=stride, mode=mode),
        lambda F, x: (F.max_pool2d if mode == "max" else F.avg_pool2d)(x, size, stride),
    )


def gdn(shape: tuple[int, ...]) -> Layer:
    def in_pytorch(F: Any, x: Any, beta: Any, gamma: Any) -> Any:
        return x * F.conv2d(x * x, gamma.abs()[..., None, None], beta.abs() + 1e-6).rsqrt()

    maps = shape[1]
    return Layer(
        shape,
        [(maps,), (maps, maps)],
        lambda x, beta, gamma: lcn.GDNLayer(x, maps, beta=beta, gamma=gamma),
        in_pytorch,
    )


LAYERS = {
    "conv, 64 of 1×1": conv((16, 256, 14, 14), 64, 1),
    "conv, 1 of 3×3, padded": conv((8, 1, 200, 200), 1, 3, padding=1),
    "conv, 256 of 3×3, padded": conv((1, 256, 14, 14), 256, 3, padding=1),
    "conv, 72 of 3×3 by 2, padded": conv((32, 50, 28, 28), 72, 3, 2, 1),
    "conv, 48 of 5×5": conv((40, 20, 26, 30), 48, 5),
    "conv, 20 of 5×5 by 3": conv((4, 8, 100, 100), 20, 5, 3),
    "conv, 64 of 7×7 by 2, padded": conv((1, 3, 224, 224), 64, 7, 2, 3),
    "conv, 3 of 9×9": conv((4, 32, 48, 48), 3, 9),
    "conv, 96 of 11×11 by 4": conv((8, 3, 227, 227), 96, 11, 4),
    "max pool, 2×2": pool((20, 24, 50, 60), "max", 2, 2),
    "max pool, 3×3 by 2": pool((1, 256, 27, 27), "max", 3, 2),
    "max pool, 4×4": pool((16, 1, 256, 256), "max", 4, 4),
    "mean pool, 5×5 by 3": pool((20, 50, 40, 40), "mean", 5, 3),
    "filter bank, 40 of 7×7": Layer(
        (10, 3, 90, 110),
        [(40, 3, 7, 7), (40,)],
        lambda x, W, gain: lcn.FilterBankLayer(x, (40, 3, 7, 7), W=W, gain=gain),
        lambda F, x, W, gain: gain[:, None, None] * F.conv2d(x, W).tanh(),
    ),
    "GDN, 20 maps": gdn((64, 20, 24, 24)),
    "GDN, 64 maps": gdn((100, 64, 7, 7)),
    "GDN, 128 maps": gdn((8, 128, 64, 64)),
    "GDN, 192 maps": gdn((1, 192, 100, 150)),
    "GDN, 320 maps": gdn((8, 320, 16, 16)),
    "dense, 300 units": Layer(
        (100, 2880),
        [(2880, 300), (300,)],
        lambda x, W, b: lcn.DenseLayer(x, 2880, 300, W=W, b=b),
        lambda F, x, W, b: F.linear(x, W.T, b),
        worth_compiling=False,
    ),
}


def noise(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, "float32")


def flipped(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """lcn's layers flip their filters, and PyTorch's do not."""
    return [np.flip(a, (2, 3)) if a.ndim == 4 else a for a in arrays]


def with_lcn(name: str, layer: Layer, gradients: bool) -> Forms:
    library = lcn.load_backend(name)
    x = library.tensor.TensorType("float32", [False] * len(layer.shape))()
    built = layer.in_lcn(x, *(noise(shape) / 10 for shape in layer.parameter_shapes))
    function, inputs = library.function([x], [built.output]), [noise(layer.shape)]
    if gradients:
        inputs.append(noise(function(*inputs)[0].shape))
        g = built.output.type()
        pulled = library.grad(None, [x, *built.params], known_grads={built.output: g})
        function = library.function([x, g], [built.output, *pulled])
    results = function(*inputs)
    yield "", lambda: function(*inputs), results[:2] + flipped(results[2:])


def with_pytorch(compiled: bool, layer: Layer, gradients: bool) -> Forms:
    import torch

    def form(layout: Any) -> tuple[str, Callable[[], Any], list[Any]]:
        def put(array: np.ndarray) -> Any:
            tensor = torch.tensor(array.copy())
            return tensor.to(memory_format=layout) if array.ndim == 4 else tensor

        arrays = noise(layer.shape), *flipped([noise(s) / 10 for s in layer.parameter_shapes])
        inputs = [put(a).requires_grad_(gradients) for a in arrays]
        function = functools.partial(layer.in_pytorch, torch.nn.functional)
        g = put(noise(function(*inputs).shape))
        if compiled:
            torch.compiler.reset()
            function = torch.compile(function, dynamic=False)

        def call() -> list[Any]:
            y = function(*inputs)
            return [y.detach(), *torch.autograd.grad(y, inputs, g)] if gradients else [y]

        return "channels-last" * (layout == torch.channels_last), call, call()

    if layer.worth_compiling or not compiled:
        yield from map(form, (torch.contiguous_format, torch.channels_last))


CONTENDERS = {
    "PyTorch": functools.partial(with_pytorch, False),
    "PyTorch compiled": functools.partial(with_pytorch, True),
    "lcn Theano": functools.partial(with_lcn, "theano"),
    "lcn PyTensor": functools.partial(with_lcn, "pytensor"),
}


def print_table(results: dict[str, list[dict[str, turns.Result]]]) -> None:
    from report import table

    def cell(found: dict[str, turns.Result], name: str) -> str:
        seconds = found[name].seconds
        return f"{seconds * 1e3:.3g} ({turns.leading_peer(found) / seconds:.1f}×)"

    ours = [name for name in next(iter(results.values()))[0] if not turns.is_peer(name)]
    rows = [["ms forward / with gradients", "input", "PyTorch at its best", *ours]]
    for layer, passes in results.items():
        peer = " / ".join(f"{turns.leading_peer(found) * 1e3:.3g}" for found in passes)
        cells = [" / ".join(cell(found, name) for found in passes) for name in ours]
        rows.append([layer, "×".join(map(str, LAYERS[layer].shape)), peer, *cells])
    print(table(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", default="", help="only those whose name holds this text")
    turns.add_options(parser, CONTENDERS)
    args = parser.parse_args()
    if args.serve:
        return turns.serve(lambda job: CONTENDERS[args.serve](LAYERS[job[0]], job[1]))
    if not (chosen := [name for name in LAYERS if args.layers in name]):
        parser.error(f"no layer's name holds {args.layers!r}")
    with turns.Race(args) as race:
        print_table({name: [race.run([name, both]) for both in (False, True)] for name in chosen})


if __name__ == "__main__":
    main()
