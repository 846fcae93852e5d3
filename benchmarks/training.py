"""One SGD step of a CNN with local contrast normalization, in lcn and in its peers."""

import argparse
import functools
import itertools
import math
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import peers
import turns
from cases import Case
from timing import best_seconds
from turns import Forms

CLASSES = 10
RATE = np.float32(0.01)
TAPS = Case("lcn", ()).taps()


class Network(NamedTuple):
    """Stages of convolution, activation, LCN and max pooling, then dense layers and a softmax."""

    shape: tuple[int, int, int, int]
    filters: list[tuple[int, int]]  # Each stage's maps and filter size.
    padded: bool
    activation: str
    pool: int = 2  # The stride is 2.
    hidden: int = 0

    def padding(self, size: int) -> int:
        return size // 2 * self.padded

    def stages(self) -> Iterator[tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]]:
        """The shapes of each stage's filters, of its maps, and of its pooled maps."""
        samples, before, *plane = self.shape
        for maps, size in self.filters:
            filtered = [n + 2 * self.padding(size) - size + 1 for n in plane]
            plane = [(n - self.pool) // 2 + 1 for n in filtered]
            yield (maps, before, size, size), (samples, maps, *filtered), (samples, maps, *plane)
            before = maps

    def operations(self) -> int:
        """Of the convolutions and their gradients. The images need no gradient."""
        passes = [2 * math.prod(W[1:]) * math.prod(maps) for W, maps, _ in self.stages()]
        return 3 * sum(passes) - passes[0]

    def data(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Images, labels, and each layer's weights and biases. The filters correlate."""
        rng, parameters = np.random.default_rng(0), []
        stages = list(self.stages())
        for shape, _, _ in stages:
            W = rng.normal(0, math.prod(shape[1:]) ** -0.5, shape)
            # No map may die: at a flat one, the peers' square root has no gradient.
            parameters += [W - W.mean(axis=(2, 3), keepdims=True), rng.normal(0, 0.05, shape[0])]
        sizes = [math.prod(stages[-1][2][1:]), *[self.hidden] * bool(self.hidden), CLASSES]
        for shape in itertools.pairwise(sizes):
            parameters += [rng.normal(0, shape[0] ** -0.5, shape), np.zeros(shape[1])]
        images = rng.standard_normal(self.shape, "float32")
        labels = rng.integers(CLASSES, size=len(images), dtype="int32")
        return images, labels, [p.astype("float32") for p in parameters]


NETWORKS = {
    "lenet": Network((64, 1, 28, 28), [(20, 5), (50, 5)], False, "tanh", hidden=500),
    "cifar": Network((128, 3, 32, 32), [(64, 5), (64, 5)], True, "relu", pool=3),
    "deep": Network((32, 3, 64, 64), [(32, 3), (64, 3), (128, 3)], False, "abs"),
    # Map counts and planes that fill no register evenly.
    "uneven": Network((50, 3, 45, 45), [(20, 7), (50, 5), (72, 3)], True, "relu"),
    "large": Network((12, 1, 96, 80), [(24, 5), (72, 5)], False, "tanh", pool=3, hidden=100),
    "small": Network((200, 3, 22, 22), [(50, 3), (20, 3)], True, "abs", hidden=120),
}


class Operations(NamedTuple):
    """What a network is made of, in one library."""

    convolve: Callable[[Any, Any, Any, int], Any]  # Of x, filters, biases and padding.
    activate: Callable[[Any], Any]
    normalize: Callable[[Any, tuple[int, ...]], Any]  # Of x and its shape.
    pool: Callable[[Any], Any]
    dense: Callable[[Any, Any, Any], Any]
    loss: Callable[[Any, Any, Any, Any], Any]  # Of x, the last layer's parameters, and labels.


def loss_of(network: Network, ops: Operations, parameters: list[Any], x: Any, labels: Any) -> Any:
    layers = list(zip(parameters[::2], parameters[1::2], strict=True))
    for (W, b), (filters, maps, _) in zip(layers, network.stages(), strict=False):
        x = ops.activate(ops.convolve(x, W, b, network.padding(filters[2])))
        x = ops.pool(ops.normalize(x, maps))
    if network.hidden:
        x = ops.activate(ops.dense(x, *layers[-2]))
    return ops.loss(x, *layers[-1], labels)


def first_step(step: Callable[[], Any], values: Callable[[], list[np.ndarray]]) -> list[Any]:
    """The loss, and the change of each parameter."""
    before, loss = values(), step()
    return [loss, *(new - old for new, old in zip(values(), before, strict=True))]


def lcn_layers(network: Network, T: Any) -> Operations:
    import lcn

    def shape(W: Any) -> tuple[int, ...]:
        return W.get_value().shape

    def loss(x: Any, W: Any, b: Any, labels: Any) -> Any:
        return lcn.SoftmaxLayer(x, *shape(W), W=W, b=b).negative_log_likelihood(labels)

    return Operations(
        lambda x, W, b, padding: lcn.ConvLayer(x, shape(W), border_mode=padding, W=W, b=b).output,
        {"tanh": T.tanh, "abs": abs, "relu": lambda x: T.maximum(x, 0)}[network.activation],
        lambda x, _: lcn.NormLayer(x).output,
        lambda x: lcn.PoolLayer(x, network.pool, stride=2).output,
        lambda x, W, b: lcn.DenseLayer(x, *shape(W), W=W, b=b).output,
        loss,
    )


def theano_script(network: Network, T: Any) -> Operations:
    """Theano's own operations around NormLayer."""
    from theano.tensor.signal.pool import pool_2d

    def convolve(x: Any, W: Any, b: Any, padding: int) -> Any:
        return T.nnet.conv2d(x, W, border_mode=padding) + b.dimshuffle("x", 0, "x", "x")

    def dense(x: Any, W: Any, b: Any) -> Any:
        return T.dot(x.flatten(2), W) + b

    def loss(x: Any, W: Any, b: Any, labels: Any) -> Any:
        return T.nnet.categorical_crossentropy(T.nnet.softmax(dense(x, W, b)), labels).mean()

    return lcn_layers(network, T)._replace(
        convolve=convolve,
        activate={"tanh": T.tanh, "abs": abs, "relu": T.nnet.relu}[network.activation],
        pool=lambda x: pool_2d(x, (network.pool,) * 2, ignore_border=True, stride=(2, 2)),
        dense=dense,
        loss=loss,
    )


def hand_made_theano(network: Network, T: Any) -> Operations:
    def blur(a: Any) -> Any:
        return T.nnet.conv2d(a, np.outer(TAPS, TAPS)[None, None], border_mode="half")

    def normalize(x: Any, shape: tuple[int, ...]) -> Any:
        maps = x.reshape((-1, 1, *shape[2:]))
        return peers.normalizer(Case("lcn", shape), blur, OnTheano)(maps).reshape(shape)

    class OnTheano:
        mean, sqrt, maximum = T.mean, T.sqrt, T.maximum

        def clip(a: Any, least: float, _: None) -> Any:
            return T.maximum(a, np.float32(least))

    return theano_script(network, T)._replace(normalize=normalize)


def graph(name: str, operations: Any, tags: list[str], network: Network, device: str) -> Forms:
    import lcn

    library = lcn.load_backend(name, device)
    library.config.floatX = "float32"
    T, (images, labels, arrays) = library.tensor, network.data()

    def flipped(a: np.ndarray) -> np.ndarray:
        return np.array(np.flip(a, (2, 3)) if a.ndim == 4 else a, order="C")

    parameters = [library.shared(flipped(a)) for a in arrays]
    x, y = T.ftensor4(), T.ivector()
    loss = loss_of(network, operations(network, T), parameters, x, y)
    updates = [
        (p, p - RATE * g) for p, g in zip(parameters, library.grad(loss, parameters), strict=True)
    ]
    mode = library.compile.get_default_mode().including(*tags)
    function = library.function([x, y], loss, updates=updates, mode=mode)
    if name == "pytensor" and device != "cpu":
        import jax

        function.trust_input = True  # Otherwise it would copy the inputs to the host to check them.
        images, labels = jax.device_put((images, labels))

    def step() -> float:
        return float(function(images, labels))

    yield "", step, first_step(step, lambda: [flipped(p.get_value()) for p in parameters])


def banded_blur(put: Any, shape: tuple[int, ...], channels_last: bool) -> peers.Blur:
    down, along = (put(peers.banded(TAPS, size)) for size in shape[2:])
    if not channels_last:
        return lambda a: down @ (a @ along)

    def blur(a: Any) -> Any:
        pixels = along @ a.swapaxes(1, 3).swapaxes(1, 2)
        blurred = (down @ pixels.reshape(shape[0], shape[2], -1)).reshape(pixels.shape)
        return blurred.swapaxes(1, 2).swapaxes(1, 3)

    return blur


def normalizers(network: Network, xp: Any, blur_for: Callable[[Any], peers.Blur]) -> Any:
    made = {
        maps: peers.normalizer(Case("lcn", maps), blur_for(maps), xp)
        for _, maps, _ in network.stages()
    }
    return lambda x, shape: made[shape](x)


def pytorch(compiled: bool, channels_last: bool, network: Network, device: str) -> Forms:
    import torch
    import torch.nn.functional as F

    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    layout = torch.channels_last if channels_last else torch.contiguous_format

    def put(array: np.ndarray) -> Any:
        tensor = torch.tensor(array, device="cpu" if device == "cpu" else "cuda")
        return tensor.to(memory_format=layout) if array.ndim == 4 else tensor

    def depthwise_blur(shape: tuple[int, ...]) -> peers.Blur:
        bank, options = np.tile(TAPS, (shape[1], 1, 1)), dict(padding="same", groups=shape[1])
        along, down = put(bank[:, :, None, :]), put(bank[:, :, :, None])
        return lambda a: F.conv2d(F.conv2d(a, along, **options), down, **options)

    def dense(x: Any, W: Any, b: Any) -> Any:
        return torch.addmm(b, x.flatten(1), W)

    def form(name: str, compiled: bool) -> tuple[str, Callable[[], float], list[Any]]:
        ops = Operations(
            lambda x, W, b, padding: F.conv2d(x, W, b, padding=padding),
            getattr(torch, network.activation),
            normalizers(network, torch, blurs[name]),
            lambda x: F.max_pool2d(x, network.pool, 2),
            dense,
            lambda x, W, b, labels: F.cross_entropy(dense(x, W, b), labels),
        )
        images, labels, arrays = network.data()
        x, y, parameters = (
            put(images),
            put(labels).long(),
            [put(a).requires_grad_() for a in arrays],
        )
        loss = functools.partial(loss_of, network, ops, parameters)
        if compiled:
            torch.compiler.reset()
            loss = torch.compile(loss, dynamic=False)

        def step() -> float:
            value = loss(x, y)
            gradients = torch.autograd.grad(value, parameters)
            with torch.no_grad():
                torch._foreach_add_(parameters, gradients, alpha=-float(RATE))
            return value.item()

        return (
            name,
            step,
            first_step(step, lambda: [p.numpy(force=True).copy() for p in parameters]),
        )

    blurs = {"depthwise": depthwise_blur, "banded": lambda s: banded_blur(put, s, channels_last)}
    eager = (form(name, False) for name in blurs)
    if compiled:  # The blur is a library call in both modes, so only the faster one is compiled.
        yield form(min(eager, key=lambda found: best_seconds(found[1], 0.1))[0], True)
    else:
        yield from eager


def jax(network: Network, device: str) -> Forms:
    import jax
    import jax.numpy as jnp
    from jax import lax

    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_default_device", jax.devices(device)[0])

    def convolve(x: Any, W: Any, b: Any, padding: int) -> Any:
        return lax.conv_general_dilated(x, W, (1, 1), [(padding, padding)] * 2) + b[:, None, None]

    def pool(x: Any) -> Any:
        window = (1, 1, network.pool, network.pool), (1, 1, 2, 2), "VALID"
        return lax.reduce_window(x, -np.inf, lax.max, *window)

    def dense(x: Any, W: Any, b: Any) -> Any:
        return x.reshape(len(x), -1) @ W + b

    def loss(x: Any, W: Any, b: Any, labels: Any) -> Any:
        return -jax.nn.log_softmax(dense(x, W, b))[np.arange(len(x)), labels].mean()

    def form(channels_last: bool) -> tuple[str, Callable[[], float], list[Any]]:
        normalize = normalizers(network, jnp, lambda s: banded_blur(np.asarray, s, channels_last))
        activate = {"tanh": jnp.tanh, "abs": jnp.abs, "relu": jax.nn.relu}[network.activation]
        ops = Operations(convolve, activate, normalize, pool, dense, loss)
        images, labels, parameters = jax.device_put(network.data())

        @functools.partial(jax.jit, donate_argnums=0)
        def update(old: list[Any], x: Any, y: Any) -> tuple[Any, list[Any]]:
            value, gradients = jax.value_and_grad(loss_of, 2)(network, ops, old, x, y)
            return value, jax.tree.map(lambda p, g: p - RATE * g, old, gradients)

        def step() -> float:
            value, parameters[:] = jax.block_until_ready(update(parameters, images, labels))
            return float(value)

        name = "banded, channels-last" if channels_last else "banded"
        return name, step, first_step(step, lambda: list(map(np.array, parameters)))

    yield from map(form, (False, True))


CONTENDERS: dict[str, Callable[[Network, str], Forms]] = {
    "PyTorch": functools.partial(pytorch, False, False),
    "PyTorch channels-last": functools.partial(pytorch, False, True),
    "PyTorch compiled": functools.partial(pytorch, True, False),
    "PyTorch compiled channels-last": functools.partial(pytorch, True, True),
    "JAX": jax,
    "hand-made Theano": functools.partial(graph, "theano", hand_made_theano, []),
    "lcn Theano": functools.partial(graph, "theano", lcn_layers, []),
    "lcn PyTensor": functools.partial(graph, "pytensor", lcn_layers, []),
    "lcn tag on a Theano script": functools.partial(graph, "theano", theano_script, ["lcn"]),
}


def peak_rate() -> float:
    """Operations a second in a large matrix product, NumPy's or lcn's, whichever is faster."""
    from lcn.kernels.convolution import matmul

    a = np.ones((1536, 1536), "float32")
    seconds = [best_seconds(functools.partial(product, a, a), 1) for product in (matmul, np.matmul)]
    return 2 * len(a) ** 3 / min(seconds)


def print_tables(results: dict[str, dict[str, turns.Result]], peak: float | None) -> None:
    from report import table

    times, memory = [["ms a step", *results]], [["MB that a step adds (whole process)", *results]]
    for name in next(iter(results.values())):
        times.append([name])
        memory.append([name])
        for found in results.values():
            seconds, form, added, whole = found[name]
            ratio = turns.leading_peer(found) / seconds
            note = form if turns.is_peer(name) or math.isinf(ratio) else f"({ratio:.2f}×)"
            times[-1].append(f"{seconds * 1e3:.1f} {note}".strip())
            memory[-1].append(f"{added:.0f} ({whole:.0f})")
    if peak:
        cells = [f"{NETWORKS[name].operations() / peak * 1e3:.1f}" for name in results]
        times.append([f"the convolutions alone, at {peak / 1e9:.0f} GFLOP/s", *cells])
    print(table(times), table(memory), sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    turns.add_options(parser, CONTENDERS)
    args = parser.parse_args()
    if args.serve == "peak":
        print(peak_rate())
    elif args.serve:
        turns.serve(lambda name: CONTENDERS[args.serve](NETWORKS[name], args.device))
    else:
        with turns.Race(args) as race:
            results = {name: race.run(name) for name in args.networks}
        peak = None
        if args.device == "cpu":
            command = [sys.executable, __file__, "--serve", "peak"]
            peak = float(subprocess.check_output(command, env=turns.environment(args)))
        print_tables(results, peak)


if __name__ == "__main__":
    main()
