"""Runs one contender on a list of cases, in a process of its own. `speed.py` starts it.

A contender yields its forms: a name and a call that returns the output, then the gradient if one
is asked for, and does not return before they are computed.
"""

import functools
import json
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import peers
from timing import best_seconds

Forms = Iterator[tuple[str, Callable[[], Any]]]

# A banded product costs a whole row for each pixel; beyond this it loses by an order of magnitude.
WIDEST_BANDED = 256
LRN_TAPS = np.full(5, 1e-4, "float32")


class Case(NamedTuple):
    method: str
    shape: tuple[int, ...]
    gradient: bool
    device: str

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """The input, and the gradient of the output."""
        return _noise(tuple(self.shape))


@functools.lru_cache(maxsize=1)
def _noise(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.standard_normal(shape, "float32"), rng.standard_normal(shape, "float32")


def probe(result: Any) -> np.ndarray:
    """A fixed sample of a result's values."""
    values = np.asarray(result.detach().cpu() if hasattr(result, "detach") else result).ravel()
    return values[np.random.default_rng(1).integers(values.size, size=500)]


def on_jax_device(case: Case) -> list[Any]:
    import jax

    device = jax.devices("gpu" if case.device == "gpu" else "cpu")[0]
    return [jax.device_put(array, device) for array in case.data()]


def copy(case: Case) -> Forms:
    if case.device == "cpu":
        yield "", case.data()[0].copy
    else:
        x = on_jax_device(case)[0]
        yield "", lambda: x.copy().block_until_ready()


def lcn_numpy(case: Case) -> Forms:
    import lcn

    if not case.gradient:
        x, function = case.data()[0], lcn.METHODS[case.method]
        yield "", lambda: [function(x)]


def _graph(name: str, case: Case, build: Callable[[Any, Any], Any]) -> Callable[[], Any]:
    import lcn

    library = lcn.load_backend(name, case.device)
    x, g = library.tensor.ftensor4(), library.tensor.ftensor4()
    outputs = [build(library, x)]
    if case.gradient:
        outputs.append(library.grad(None, x, known_grads={outputs[0]: g}))
    function = library.function([x, g], outputs, on_unused_input="ignore")
    if case.device == "cpu":
        return functools.partial(function, *case.data())
    function.trust_input = True  # Otherwise it would copy the inputs to the host to check them.
    inputs = on_jax_device(case)
    return lambda: [result.block_until_ready() for result in function(*inputs)]


def lcn_graph(name: str, case: Case) -> Forms:
    from lcn import NormLayer

    yield "", _graph(name, case, lambda _, x: NormLayer(x, method=case.method).output)


def hand_made_theano(case: Case) -> Forms:
    window = np.outer(peers.taps("lcn"), peers.taps("lcn"))[None, None]

    def build(theano: Any, x: Any) -> Any:
        def blur(a: Any) -> Any:
            return theano.tensor.nnet.conv2d(a, window, border_mode="full")[:, :, 4:-4, 4:-4]

        maps = x.reshape((-1, 1, *case.shape[2:]))
        v = maps - blur(maps)
        s = theano.tensor.sqrt(blur(v**2))
        floor = theano.tensor.maximum(s.mean(axis=(2, 3), keepdims=True), np.float32(1e-4))
        return (v / theano.tensor.maximum(s, floor)).reshape(x.shape)

    if case.method == "lcn" and not case.gradient:
        yield "", _graph("theano", case, build)


def scipy(case: Case) -> Forms:
    from scipy.ndimage import correlate1d

    weights, x = peers.taps(case.method), case.data()[0]

    def blur(a: np.ndarray) -> np.ndarray:
        if case.method == "lrn":
            return correlate1d(a, LRN_TAPS, 1, mode="constant")
        return correlate1d(correlate1d(a, weights, 3, mode="constant"), weights, 2, mode="constant")

    if not case.gradient:
        yield "", lambda: [peers.normalize(case.method, x, blur, np)]


def opencv(case: Case) -> Forms:
    import cv2

    if case.gradient or case.method == "gcn":
        return
    weights, x = peers.taps(case.method), case.data()[0]
    per_map = case.method not in ("jarrett", "pinto", "lrn")
    groups = x.reshape(-1, 1, 1 if per_map else x.shape[1], *x.shape[2:])

    def filtered(plane: np.ndarray, along: np.ndarray = weights, down: np.ndarray = weights) -> Any:
        return cv2.sepFilter2D(plane, -1, along, down, borderType=cv2.BORDER_CONSTANT)

    def blur(a: np.ndarray) -> np.ndarray:
        if case.method == "lrn":
            return filtered(a.reshape(a.shape[1], -1), np.ones(1, "float32"), LRN_TAPS).reshape(
                a.shape
            )
        return filtered(a[0, 0])[None, None]

    def lcn_in_place(plane: np.ndarray, out: np.ndarray) -> None:
        v = cv2.subtract(plane, filtered(plane), dst=out)
        s = filtered(v * v)
        cv2.sqrt(s, dst=s)
        cv2.divide(v, cv2.max(s, max(cv2.mean(s)[0], 1e-4), dst=s), dst=out)

    def run(workers: int) -> list[np.ndarray]:
        out = np.empty_like(groups)

        def work(first: int) -> None:
            for group, result in zip(groups[first::workers], out[first::workers], strict=True):
                if case.method == "lcn":
                    lcn_in_place(group[0, 0], result[0, 0])
                else:
                    result[:] = peers.normalize(case.method, group, blur, np)

        list(pool.map(work, range(workers)))
        return [out]

    cores = cv2.getNumberOfCPUs()
    with ThreadPoolExecutor(cores) as pool:
        for name, own, workers in ("1 thread", 1, 1), ("own threads", cores, 1), ("pool", 1, cores):
            cv2.setNumThreads(own)
            yield name, functools.partial(run, workers)


def _blurs(case: Case, put: Any, pad: Any, depthwise: Any) -> dict[str, peers.Blur]:
    """``pad(a, axis, radius)`` and ``depthwise(a, filters)`` are the library's own."""
    if case.method == "gcn":
        return {"": lambda a: a}
    maps, rows, columns = case.shape[1:]
    if case.method == "lrn":
        band = put(peers.banded(LRN_TAPS, maps))
        return {
            "slices": lambda a: 1e-4 * peers.shifted_sum(pad(a, 1, 2), [1] * 5, 1),
            "banded": lambda a: (band @ a.reshape(len(a), maps, -1)).reshape(a.shape),
        }
    weights = peers.taps(case.method)
    values, radius = weights.tolist(), len(weights) // 2
    bank = np.tile(weights, (1 if case.method in ("jarrett", "pinto") else maps, 1, 1))
    along, down = put(bank[:, :, None, :]), put(bank[:, :, :, None])
    blurs = {
        "depthwise": lambda a: depthwise(depthwise(a, along), down),
        "slices": lambda a: peers.shifted_sum(
            pad(peers.shifted_sum(pad(a, 3, radius), values, 3), 2, radius), values, 2
        ),
    }
    if max(rows, columns) <= WIDEST_BANDED:
        left, right = put(peers.banded(weights, rows)), put(peers.banded(weights, columns))
        blurs["banded"] = lambda a: left @ (a @ right)
    return blurs


def pytorch(compiled: bool, case: Case) -> Forms:
    import torch
    import torch.nn.functional as F

    device = "cuda" if case.device == "gpu" else "cpu"
    torch.backends.cudnn.allow_tf32 = False

    def put(array: np.ndarray) -> Any:
        return torch.from_numpy(np.ascontiguousarray(array)).to(device)

    def pad(a: Any, axis: int, radius: int) -> Any:
        return F.pad(a, (0, 0) * (3 - axis) + (radius, radius))

    def depthwise(a: Any, filters: Any) -> Any:
        return F.conv2d(a, filters, padding="same", groups=len(filters))

    x, g = map(put, case.data())
    x.requires_grad_(case.gradient)

    def run(function: Any) -> list[Any]:
        y = function(x)
        results = [y, *torch.autograd.grad(y, x, g)] if case.gradient else [y]
        torch.get_device_module(device).synchronize()
        return results

    for name, blur in _blurs(case, put, pad, depthwise).items():
        function = functools.partial(peers.normalize, case.method, blur=blur, xp=torch)
        if compiled:
            torch.compiler.reset()
            function = torch.compile(function, dynamic=False)
        yield name, functools.partial(run, function)
    if case.method == "lrn" and not compiled:
        yield "built in", functools.partial(run, lambda a: F.local_response_norm(a, 5, 5e-4, k=2.0))
    if case.method == "gcn":
        yield "layer_norm", functools.partial(run, lambda a: F.layer_norm(a, a.shape[1:], eps=0))


def jax(case: Case) -> Forms:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_default_matmul_precision", "highest")

    def pad(a: Any, axis: int, radius: int) -> Any:
        return jnp.pad(a, [(radius * (i == axis),) * 2 for i in range(4)])

    def depthwise(a: Any, filters: Any) -> Any:
        return jax.lax.conv_general_dilated(
            a, filters, (1, 1), "SAME", feature_group_count=len(filters)
        )

    def outputs(blur: peers.Blur, x: Any, g: Any) -> list[Any]:
        y, pull_back = jax.vjp(lambda a: peers.normalize(case.method, a, blur, jnp), x)
        return [y, *pull_back(g)] if case.gradient else [y]

    inputs = on_jax_device(case)
    for name, blur in _blurs(case, np.asarray, pad, depthwise).items():
        function = jax.jit(functools.partial(outputs, blur))
        yield name, lambda function=function: jax.block_until_ready(function(*inputs))


CONTENDERS: dict[str, Callable[[Case], Forms]] = {
    "copy": copy,
    "lcn NumPy": lcn_numpy,
    "lcn Theano": functools.partial(lcn_graph, "theano"),
    "lcn PyTensor": functools.partial(lcn_graph, "pytensor"),
    "hand-made Theano": hand_made_theano,
    "SciPy": scipy,
    "OpenCV": opencv,
    "PyTorch": functools.partial(pytorch, False),
    "PyTorch compiled": functools.partial(pytorch, True),
    "JAX": jax,
}


def main() -> None:
    name = sys.argv[1]
    for index, (fields, expected) in enumerate(json.load(sys.stdin)):
        case = Case(*fields)
        for form, call in CONTENDERS[name](case):
            results = call()
            if name != "copy":
                for result, values in zip(results, expected, strict=True):
                    # Where s and its floor all but tie, rounding picks the gradient's branch.
                    wrong = ~np.isclose(probe(result), values, rtol=1e-3, atol=1e-3)
                    if wrong.sum() > 1:
                        raise SystemExit(f"{name} {form} computes other values on {case}")
            del results
            print("result", json.dumps([index, form, best_seconds(call)]), flush=True)


if __name__ == "__main__":
    main()
