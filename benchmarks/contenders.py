"""Runs one contender in a process of its own, on the cases that `speed.py` sends it.

A contender yields its forms: a name and a call that returns the output, then the gradient if one
is asked for, and does not return before they are computed. The call starts from the user's type
and layout. It returns maps-first results, which may be views.
"""

import functools
import json
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import peers
from cases import Case
from timing import best_seconds

Forms = Iterator[tuple[str, Callable[[], Any]]]

# A banded product costs a whole row for each pixel; beyond this it loses by an order of magnitude.
WIDEST_BANDED = 256
# A form that takes this many times the leading peer's time is not tried for long.
HOPELESS = 3
LRN_TAPS = np.full(5, 1e-4, "float32")


def probe(result: Any) -> np.ndarray:
    """A fixed sample of a result's values."""
    values = np.asarray(result.detach().cpu() if hasattr(result, "detach") else result)
    return values.flat[np.random.default_rng(1).integers(values.size, size=500)]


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
        x, function, options = case.data()[0], lcn.METHODS[case.method], case.options()
        yield "", lambda: [case.maps_first(function(x, **options))]


def _graph(name: str, case: Case, build: Callable[[Any, Any], Any]) -> Callable[[], Any]:
    import lcn

    library = lcn.load_backend(name, case.device)
    library.config.floatX = case.float_type
    x, g = (library.tensor.tensor4(dtype=dtype) for dtype in (case.dtype, case.float_type))
    outputs = [build(library, x)]
    if case.gradient:
        outputs.append(library.grad(None, x, known_grads={outputs[0]: g}))
    function = library.function([x, g], outputs, on_unused_input="ignore")
    if case.device == "cpu":
        inputs = case.data()
        return lambda: [case.maps_first(result) for result in function(*inputs)]
    function.trust_input = True  # Otherwise it would copy the inputs to the host to check them.
    inputs = on_jax_device(case)
    return lambda: [result.block_until_ready() for result in function(*inputs)]


def lcn_graph(name: str, case: Case) -> Forms:
    from lcn import NormLayer

    yield (
        "",
        _graph(name, case, lambda _, x: NormLayer(x, method=case.method, **case.options()).output),
    )


def hand_made_theano(case: Case) -> Forms:
    window = np.outer(case.taps(), case.taps())[None, None]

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

    weights, x = case.taps(), case.data()[0]

    def blur(a: np.ndarray) -> np.ndarray:
        if case.method == "lrn":
            return correlate1d(a, LRN_TAPS, 1, mode="constant")
        return correlate1d(correlate1d(a, weights, 3, mode="constant"), weights, 2, mode="constant")

    if not case.gradient:
        yield "", lambda: [peers.normalizer(case, blur, np)(x)]


def opencv(case: Case) -> Forms:
    import cv2

    if case.gradient or case.method == "gcn":
        return
    weights, x, gains = case.taps(), case.data()[0], peers.gains(case) if case.renormalize else None
    depth = cv2.CV_64F if case.dtype == "float64" else cv2.CV_32F
    per_map = not case.shares_statistics and case.method != "lrn"
    if per_map:  # OpenCV filters interleaved channels as they are.
        groups = x if case.channels_last else x.reshape(-1, *x.shape[2:])
    else:
        groups = case.maps_first(x)[:, None]

    def filtered(image: np.ndarray, along: np.ndarray = weights, down: np.ndarray = weights) -> Any:
        result = cv2.sepFilter2D(image, depth, along, down, borderType=cv2.BORDER_CONSTANT)
        return result if gains is None else cv2.multiply(result, gains, dst=result)

    def blur(a: np.ndarray) -> np.ndarray:
        if case.method == "lrn":
            maps, one = a.reshape(a.shape[1], -1), np.ones(1, "float32")
            return filtered(maps, one, LRN_TAPS).reshape(a.shape)
        return filtered(a[0, 0])[None, None]

    def in_place(image: np.ndarray, out: np.ndarray) -> None:
        v = image = image.astype(case.float_type, copy=False)
        if case.method != "divisive":
            mean = filtered(image)
            v = cv2.subtract(image, mean, dst=out)
        if case.method == "subtractive":
            return
        if case.method == "standardize":
            s = filtered(image * image)
            cv2.subtract(s, cv2.multiply(mean, mean, dst=mean), dst=s)
        else:
            s = filtered(v * v)
        cv2.sqrt(s, dst=s)
        floor = tuple(max(mean, 1e-4) for mean in cv2.mean(s))
        cv2.divide(v, cv2.max(s, floor, dst=s), dst=out)

    normalize = peers.normalizer(case, blur, np)

    def run(workers: int) -> list[np.ndarray]:
        out = np.empty(groups.shape, case.float_type)

        def work(first: int) -> None:
            for group, result in zip(groups[first::workers], out[first::workers], strict=True):
                if per_map:
                    in_place(group, result)
                else:
                    result[:] = normalize(np.ascontiguousarray(group, case.float_type))

        list(pool.map(work, range(workers))) if workers > 1 else work(0)
        return [case.maps_first(out) if per_map else out]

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
        band = put(peers.banded(LRN_TAPS.astype(case.float_type), maps))
        return {
            "slices": lambda a: 1e-4 * peers.shifted_sum(pad(a, 1, 2), [1] * 5, 1),
            "banded": lambda a: (band @ a.reshape(len(a), maps, -1)).reshape(a.shape),
        }
    weights = case.taps()
    values, radius = weights.tolist(), len(weights) // 2
    bank = np.tile(weights, (1 if case.shares_statistics else maps, 1, 1))
    along, down = put(bank[:, :, None, :]), put(bank[:, :, :, None])
    blurs = {
        "depthwise": lambda a: depthwise(depthwise(a, along), down),
        "slices": lambda a: peers.shifted_sum(
            pad(peers.shifted_sum(pad(a, 3, radius), values, 3), 2, radius), values, 2
        ),
    }
    if case.renormalize:
        gains = put(peers.gains(case))
        blurs = {name: lambda a, blur=blur: blur(a) * gains for name, blur in blurs.items()}
    if max(rows, columns) <= WIDEST_BANDED:
        left, right = peers.banded(weights, rows), peers.banded(weights, columns)
        if case.renormalize:
            left, right = left / left.sum(axis=1, keepdims=True), right / right.sum(axis=0)
        left, right = put(left), put(right)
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

    x, g = (case.maps_first(put(array)) for array in case.data())
    x.requires_grad_(case.gradient)

    def run(function: Any) -> list[Any]:
        y = function(x)
        results = [y, *torch.autograd.grad(y, x, g)] if case.gradient else [y]
        torch.get_device_module(device).synchronize()
        return results

    def on_floats(function: Any) -> Any:
        return lambda a: function(a.to(g.dtype))

    for name, blur in _blurs(case, put, pad, depthwise).items():
        function = on_floats(peers.normalizer(case, blur, torch))
        if compiled:
            torch.compiler.reset()
            function = torch.compile(function, dynamic=False)
        yield name, functools.partial(run, function)
    if case.method == "lrn" and not compiled:
        function = on_floats(lambda a: F.local_response_norm(a, 5, 5e-4, k=2.0))
        yield "built in", functools.partial(run, function)
    if case.method == "gcn":
        function = on_floats(lambda a: F.layer_norm(a, a.shape[1:], eps=0))
        yield "layer_norm", functools.partial(run, function)


def jax(case: Case) -> Forms:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_enable_x64", case.dtype == "float64")

    def pad(a: Any, axis: int, radius: int) -> Any:
        return jnp.pad(a, [(radius * (i == axis),) * 2 for i in range(4)])

    def depthwise(a: Any, filters: Any) -> Any:
        return jax.lax.conv_general_dilated(
            a, filters, (1, 1), "SAME", feature_group_count=len(filters)
        )

    def outputs(blur: peers.Blur, x: Any, g: Any) -> list[Any]:
        floats = case.maps_first(x).astype(g.dtype)
        y, pull_back = jax.vjp(peers.normalizer(case, blur, jnp), floats)
        return [y, *pull_back(case.maps_first(g))] if case.gradient else [y]

    inputs = on_jax_device(case)
    for name, blur in _blurs(case, np.asarray, pad, depthwise).items():
        function = jax.jit(functools.partial(outputs, blur))
        yield name, lambda function=function: jax.block_until_ready(function(*inputs))


CONTENDERS: dict[str, Callable[[Case], Forms]] = {
    "copy": copy,
    "lcn NumPy": lcn_numpy,
    "lcn Theano": functools.partial(lcn_graph, "theano"),
    "lcn PyTensor": functools.partial(lcn_graph, "pytensor"),
    "PyTorch compiled": functools.partial(pytorch, True),
    "JAX": jax,
    "OpenCV": opencv,
    "PyTorch": functools.partial(pytorch, False),
    "hand-made Theano": hand_made_theano,
    "SciPy": scipy,
}


def fastest_form(name: str, case: Case, expected: list[Any], leader: float) -> Any:
    times = []
    for form, call in CONTENDERS[name](case):
        results = call()
        if name != "copy":
            for result, values in zip(results, expected, strict=True):
                # Where s and its floor all but tie, rounding picks the gradient's branch.
                wrong = ~np.isclose(probe(result), values, rtol=1e-3, atol=1e-3)
                if wrong.sum() > 1:
                    raise SystemExit(f"{name} {form} computes other values on {case}")
            del result
        del results
        seconds = best_seconds(call, give_up=HOPELESS * leader)
        leader = min(leader, seconds)
        times.append((seconds, form))
    return min(times, default=None)


def main() -> None:
    for line in sys.stdin:
        fields, expected, leader = json.loads(line)
        found = fastest_form(sys.argv[1], Case(*fields), expected, leader)
        print("result", json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
