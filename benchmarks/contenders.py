"""Who runs the cases of `speed.py`, and in which forms."""

import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import peers
from cases import Case
from timing import best_seconds

CACHE = Path(tempfile.gettempdir(), "lcn-benchmarks")
# The device "jax" is a rehearsal of "gpu" on a CPU.
THEANO_DEVICES = {"cpu": "cpu", "gpu": "gpu", "jax": "opencl0:0"}


class Form(NamedTuple):
    name: str
    # Starts from the user's type and layout. Returns the output, then the gradient if the case has
    # one, maps first, and not before they are computed. They may be views.
    call: Callable[[], Any]
    # Times this form's filters alone, without compiling the whole. The call cannot be faster.
    filtering: Callable[[], float] | None = None


Forms = Iterator[Form]


@functools.cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers)


def _on_threads(work: Callable[[int], None], count: int) -> None:
    others = [_pool(count - 1).submit(work, index) for index in range(1, count)]
    work(0)
    for other in others:
        other.result()


def _on_jax_device(case: Case) -> dict[str, Any]:
    import jax

    return jax.device_put(case.inputs(), jax.devices("gpu" if case.device == "gpu" else "cpu")[0])


def copy(case: Case) -> Forms:
    """Reads and writes as many bytes as the case's inputs and outputs hold."""
    if case.device != "cpu":
        arrays = _on_jax_device(case).values()
        yield Form("", lambda: [a.block_until_ready() for a in [a.copy() for a in arrays]])
        return
    import lcn

    outputs = math.prod(case.shape) * np.dtype(case.float_type).itemsize * (1 + case.gradient)
    source = np.ones((sum(a.nbytes for a in case.inputs().values()) + outputs) // 2, "uint8")

    def run(threads: int) -> None:
        target, step = np.empty_like(source), -(-len(source) // threads)
        _on_threads(
            lambda i: np.copyto(target[i * step :][:step], source[i * step :][:step]), threads
        )

    for threads in {1, lcn.get_num_threads()}:  # On small arrays lcn uses one, too.
        yield Form(f"on {threads}", functools.partial(run, threads))


def lcn_numpy(case: Case) -> Forms:
    import lcn

    if not case.gradient:
        function, arguments = lcn.METHODS[case.method], case.inputs() | case.options()
        yield Form("", lambda: [case.maps_first(function(**arguments))])


def compile_graph(library: Any, case: Case, build: Callable[..., Any], **options: Any) -> Any:
    """A function of the case's inputs. ``build`` takes the input, and any mask by name."""
    library.config.floatX = case.float_type
    tensor, sizes = library.tensor, (False,) * len(case.shape)
    if library.__name__ == "theano" and case.device != "cpu":
        tensor = library.gpuarray.type
        inputs = {
            name: tensor.GpuArrayType(a.dtype.name, sizes)() for name, a in case.inputs().items()
        }
        named = {name: a.transfer("cpu") for name, a in inputs.items()}  # Theano undoes these.
    else:
        inputs = {
            name: tensor.TensorType(a.dtype.name, sizes)() for name, a in case.inputs().items()
        }
        named = dict(inputs)
    g = named.pop("g", None)
    outputs = [build(**named)]
    if case.gradient:
        outputs.append(library.grad(None, named["x"], known_grads={outputs[0]: g}))
    if tensor is not library.tensor:
        outputs = [output.transfer(None) for output in outputs]
    return library.function(list(inputs.values()), outputs, **options)


def _graph(name: str, case: Case, build: Callable[..., Any]) -> Form:
    import lcn

    library = lcn.load_backend(
        name, THEANO_DEVICES[case.device] if name == "theano" else case.device
    )
    function, inputs = compile_graph(library, case, build), case.inputs()
    if case.device == "cpu":
        return Form("", lambda: list(map(case.maps_first, function(*inputs.values()))))
    function.trust_input = True  # Otherwise it would copy the inputs to the host to check them.
    if name == "theano":
        import pygpu

        arrays = [
            pygpu.array(a, context=library.gpuarray.get_context(None)) for a in inputs.values()
        ]
    else:
        arrays = list(map(_on_jax_device(case).get, inputs))

    def run() -> list[Any]:
        results = function(*arrays)
        for result in results:
            result.sync() if name == "theano" else result.block_until_ready()
        return [a.transpose(0, 3, 1, 2) if case.channels_last else a for a in results]

    return Form("", run)


def lcn_graph(name: str, case: Case) -> Forms:
    import lcn

    yield _graph(name, case, functools.partial(lcn.METHODS[case.method], **case.options()))


def before(case: Case) -> Forms:
    """The same calls, in a process that imports another checkout. That one may lack an option."""
    import lcn

    corner = np.s_[:1, :1, :1, :1]
    try:
        mask = {"mask": case.mask()[corner]} if case.masked else {}
        lcn.normalize(case.x()[corner], case.method, **mask, **case.options())
    except (TypeError, ValueError):
        return
    yield from lcn_graph("pytensor", case) if case.gradient else lcn_numpy(case)


def hand_made_theano(case: Case) -> Forms:
    def build(x: Any) -> Any:
        import theano.tensor as T

        def blur(a: Any) -> Any:
            window = np.outer(case.taps(), case.taps())[None, None]
            return T.nnet.conv2d(a, window, border_mode="full")[:, :, 4:-4, 4:-4] * gains

        def larger(a: Any, b: Any) -> Any:
            return T.switch(a > b, a, b)  # `maximum` crashes on OpenCL.

        (gains,), maps = peers.whole_gains(case), x.reshape((-1, 1, *case.shape[2:]))
        v = maps - blur(maps)
        s = T.sqrt(blur(v**2))
        floor = larger(s.mean(axis=(2, 3), keepdims=True), np.float32(1e-4))
        return (v / larger(s, floor)).reshape(x.shape)

    if case == Case("lcn", case.shape[:4], device=case.device):
        yield _graph("theano", case, build)


def scipy(case: Case) -> Forms:
    from scipy.ndimage import correlate1d

    weights, mode, inputs = peers.passes(case)[1], peers.extension(case), case.inputs().values()
    blur = peers.separable(
        case, lambda a, axis: correlate1d(a, weights, axis, mode=mode), peers.whole_gains(case)
    )
    normalize = peers.normalizer(case, blur, np)

    def run() -> list[np.ndarray]:
        return [normalize(*(np.asarray(case.maps_first(a), case.float_type) for a in inputs))]

    if not case.gradient:
        yield Form("", run)


def _opencv_filter(case: Case) -> peers.Blur:
    """For one plane, with or without interleaved channels, or one volume. For LRN, one sample."""
    import cv2

    borders = dict(
        constant="CONSTANT", reflect="REFLECT", mirror="REFLECT_101", nearest="REPLICATE"
    )
    border = getattr(cv2, f"BORDER_{borders[peers.extension(case)]}")
    weights, one = peers.passes(case)[1], np.ones(1, case.float_type)
    interleaved = case.channels_last and not case.shares_statistics
    gains, whole, radius = peers.gains(case), peers.whole_gains(case), len(weights) // 2
    # On a large plane it pays to renormalize the rim alone.
    rim_only = min(case.shape[2:]) > 2 * radius and math.prod(case.shape[2:]) > 10_000
    rims = [
        (rim, factor[rim][..., None] if interleaved else factor[rim])
        for axis, factor in enumerate(gains if rim_only or interleaved else [])
        for end in (slice(radius), slice(-radius, None))
        for rim in [(*[slice(None)] * axis, end)]
    ]

    def down(a: np.ndarray) -> np.ndarray:
        flat = a.reshape(len(a), -1)
        return cv2.sepFilter2D(flat, -1, one, weights, borderType=border).reshape(a.shape)

    def filtered(a: np.ndarray) -> np.ndarray:
        if len(case.axes) == 2:
            result = cv2.sepFilter2D(a, -1, weights, weights, borderType=border)
        else:
            result = down(a)
            for frame in result:
                cv2.sepFilter2D(frame, -1, weights, weights, frame, borderType=border)
        for rim, factor in rims:
            result[rim] *= factor
        if whole and not rims:
            result *= whole[0]
        return result

    return down if case.method == "lrn" else filtered


def opencv(case: Case) -> Forms:
    import cv2

    if case.gradient or case.method == "gcn":
        return
    filtered = _opencv_filter(case)
    per_map = not case.shares_statistics and case.method != "lrn"
    if not per_map:
        groups = [case.maps_first(a)[:, None] for a in case.inputs().values()]
    elif case.channels_last:  # OpenCV filters interleaved channels as they are.
        groups = list(case.inputs().values())
    else:
        groups = [a.reshape(-1, *case.shape[2:]) for a in case.inputs().values()]

    def blur(a: np.ndarray) -> np.ndarray:
        return filtered(a[0])[None] if case.method == "lrn" else filtered(a[0, 0])[None, None]

    normalize = peers.normalizer(case, blur, np)

    def whole_sample(out: np.ndarray, sample: np.ndarray) -> None:
        out[:] = normalize(np.ascontiguousarray(sample, case.float_type))

    def in_place(out: np.ndarray, image: np.ndarray, mask: np.ndarray | None = None) -> None:
        v = image = image.astype(case.float_type, copy=False)
        if mask is not None:
            valid = mask.astype(case.float_type)
            weight, image = cv2.max(filtered(valid), 1e-12), image * valid

        def local_mean(a: np.ndarray) -> np.ndarray:
            blurred = filtered(a)
            return blurred if mask is None else np.divide(blurred, weight, out=blurred)

        if case.method != "divisive":
            mean = local_mean(image)
            v = np.subtract(image, mean, out=out)
        if mask is not None:
            v = np.multiply(v, valid, out=out)
        if case.method == "subtractive":
            return
        if case.method == "standardize":
            s = local_mean(image * image)
            s -= np.square(mean, out=mean)
        else:
            s = local_mean(v * v)
        flat = s.reshape(-1, s.shape[-1]) if len(case.axes) == 3 else s
        cv2.sqrt(flat, dst=flat)
        means = cv2.mean(flat, None if mask is None else mask.view("uint8"))
        cv2.max(flat, tuple(max(mean, 1e-4) for mean in means), dst=flat)
        np.divide(v, s, out=out)

    def run(own_threads: int, workers: int) -> list[np.ndarray]:
        if cv2.getNumThreads() != own_threads:
            cv2.setNumThreads(own_threads)
        out = np.empty(groups[0].shape, case.float_type)

        def work(first: int) -> None:
            for parts in zip(*(a[first::workers] for a in (out, *groups)), strict=True):
                (in_place if per_map else whole_sample)(*parts)

        _on_threads(work, workers)
        return [case.maps_first(out) if per_map else out]

    cores = cv2.getNumberOfCPUs()
    for name, own, workers in ("1 thread", 1, 1), ("own threads", cores, 1), ("pool", 1, cores):
        yield Form(name, functools.partial(run, own, workers))


def _filtering(case: Case, *calls: Callable[[], Any]) -> float:
    """A method's time in its filters, from calls that each run one blur in some way."""
    return peers.blur_count(case) * min(best_seconds(call, 0.01, calls=2) for call in calls)


def _without_borders(case: Case, library: peers.Library) -> dict[str, peers.Blur]:
    """Filters to time alone. A compiler may merge the border's work with the method's."""
    return peers.blurs(case._replace(border="zero"), library, fuses=True)


class _PyTorch:
    def __init__(self, case: Case) -> None:
        import torch

        torch.backends.cudnn.allow_tf32 = False
        self.torch, self.device = torch, "cuda" if case.device == "gpu" else "cpu"

    def put(self, array: np.ndarray) -> Any:
        return self.torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    def pad(self, a: Any, axis: int, radius: int, mode: str) -> Any:
        if mode == "reflect":
            ends = (a.narrow(axis, start, radius).flip(axis) for start in (0, -radius))
            return self.torch.cat([next(ends), a, next(ends)], axis)
        widths = [0, 0] * (a.ndim - 1 - axis) + [radius] * 2 + [0, 0] * max(axis - 2, 0)
        names = {"constant": "constant", "mirror": "reflect", "nearest": "replicate"}
        return self.torch.nn.functional.pad(a, widths, names[mode])

    def depthwise(self, a: Any, filters: Any, padding: str) -> Any:
        convolve = self.torch.conv2d if a.ndim == 4 else self.torch.conv3d
        return convolve(a, filters, padding=padding, groups=len(filters))


def pytorch(compiled: tuple[str, ...], case: Case) -> Forms:
    """Every form as it is, or else those that ``compiled`` names."""
    import torch
    import torch.nn.functional as F

    library, dtype = _PyTorch(case), getattr(torch, case.float_type)
    inputs = {name: case.maps_first(library.put(a)) for name, a in case.inputs().items()}
    x, g = inputs.pop("x"), inputs.pop("g", None)

    def run(function: Any, x: Any, g: Any, *mask: Any) -> list[Any]:
        y = function(x.requires_grad_(case.gradient), *mask)
        results = [y, *torch.autograd.grad(y, x, g)] if case.gradient else [y]
        torch.get_device_module(library.device).synchronize()
        return results

    def filtering(blur: peers.Blur) -> float:
        a = (x[:, :1] if case.shares_statistics else x).detach().to(dtype)
        # The compiler may move the maps last for a convolution.
        last = torch.channels_last if a.ndim == 4 else torch.channels_last_3d
        forms = [a.contiguous(), a.contiguous(memory_format=last)] if compiled else [a]
        return _filtering(case, *(functools.partial(run, blur, b, b.detach()) for b in forms))

    def on_floats(function: Any) -> Any:
        return lambda *arrays: function(*[a.to(dtype) for a in arrays])

    blurs = peers.blurs(case, library, fuses=bool(compiled))
    bare = _without_borders(case, library) if compiled else blurs
    functions = {name: peers.normalizer(case, blur, torch) for name, blur in blurs.items()}
    if case.method == "lrn":
        functions["built in"] = lambda a: F.local_response_norm(a, 5, 5e-4, k=2.0)
    if case.method == "gcn":
        functions["layer_norm"] = lambda a: F.layer_norm(a, a.shape[1:], eps=0)
    if compiled:
        torch.compiler.reset()
    for name in functions.keys() & (compiled or functions):
        function = on_floats(functions[name])
        if compiled:
            function = torch.compile(function, dynamic=False)
        # Only compiling tells how fast a sum of slices becomes.
        testable = name in ("depthwise", "banded") or (name == "slices" and not compiled)
        test = functools.partial(filtering, bare[name]) if testable else None
        yield Form(name, functools.partial(run, function, x, g, *inputs.values()), test)


class _Jax:
    def __init__(self, case: Case) -> None:
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")
        jax.config.update("jax_enable_x64", case.dtype == "float64")
        jax.config.update("jax_compilation_cache_dir", str(CACHE / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.clear_caches()
        self.jax = jax

    def put(self, array: np.ndarray) -> Any:
        return np.ascontiguousarray(array)

    def pad(self, a: Any, axis: int, radius: int, mode: str) -> Any:
        names = dict(constant="constant", reflect="symmetric", mirror="reflect", nearest="edge")
        widths = [(radius * (i == axis),) * 2 for i in range(a.ndim)]
        return self.jax.numpy.pad(a, widths, names[mode])

    def depthwise(self, a: Any, filters: Any, padding: str) -> Any:
        return self.jax.lax.conv_general_dilated(
            a, filters, (1,) * (a.ndim - 2), padding.upper(), feature_group_count=len(filters)
        )


def jax(case: Case) -> Forms:
    import jax

    library, inputs = _Jax(case), _on_jax_device(case)

    def outputs(function: Any, x: Any, g: Any = None, mask: Any = None) -> list[Any]:
        x, *others = (
            case.maps_first(a).astype(case.float_type) for a in (x, mask) if a is not None
        )
        y, pull_back = jax.vjp(lambda x: function(x, *others), x)
        return [y, *pull_back(case.maps_first(g))] if case.gradient else [y]

    def jitted(function: Any, **arrays: Any) -> Callable[[], Any]:
        compiled = jax.jit(functools.partial(outputs, function))
        return lambda: jax.block_until_ready(compiled(**arrays))

    def filtering(blur: peers.Blur) -> float:
        x = inputs["x"]
        if case.shares_statistics:
            x = x[..., :1] if case.channels_last else x[:, :1]
        return _filtering(case, jitted(blur, x=x, g=x))

    bare = _without_borders(case, library)
    for name, blur in peers.blurs(case, library, fuses=True).items():
        test = functools.partial(filtering, bare[name]) if name in ("depthwise", "banded") else None
        yield Form(name, jitted(peers.normalizer(case, blur, jax.numpy), **inputs), test)


def lcn_pytorch(case: Case) -> Forms:
    import torch

    import lcn

    library = _PyTorch(case)
    inputs = {name: library.put(a) for name, a in case.inputs().items()}
    x, g = inputs["x"].requires_grad_(case.gradient), inputs.pop("g", None)

    def run(function: Any) -> list[Any]:
        y = function(**inputs, **case.options())
        results = [y, *torch.autograd.grad(y, x, g)] if case.gradient else [y]
        torch.get_device_module(library.device).synchronize()
        return list(map(case.maps_first, results))

    yield Form("eager", functools.partial(run, lcn.METHODS[case.method]))
    if case.device == "gpu":
        torch.compiler.reset()
        compiled = torch.compile(lcn.METHODS[case.method], dynamic=False)
        yield Form("compiled", functools.partial(run, compiled))


def lcn_jax(case: Case) -> Forms:
    import lcn

    jax, inputs = _Jax(case).jax, _on_jax_device(case)

    @jax.jit
    def outputs(x: Any, g: Any = None, **mask: Any) -> list[Any]:
        function = functools.partial(lcn.METHODS[case.method], **mask, **case.options())
        y, pull_back = jax.vjp(function, x) if case.gradient else (function(x), None)
        return list(map(case.maps_first, [y, *pull_back(g)] if case.gradient else [y]))

    yield Form("", lambda: jax.block_until_ready(outputs(**inputs)))


CONTENDERS: dict[str, Callable[[Case], Forms]] = {
    "copy": copy,
    "before": before,
    "lcn NumPy": lcn_numpy,
    "lcn Theano": functools.partial(lcn_graph, "theano"),
    "lcn PyTensor": functools.partial(lcn_graph, "pytensor"),
    "lcn PyTorch": lcn_pytorch,
    "lcn JAX": lcn_jax,
    "OpenCV": opencv,
    "PyTorch": functools.partial(pytorch, ()),
    "hand-made Theano": hand_made_theano,
    "SciPy": scipy,
    "JAX": jax,
    # Two processes, so that they compile at the same time.
    "PyTorch compiled loops": functools.partial(pytorch, ("slices", "formula")),
    "PyTorch compiled": functools.partial(pytorch, ("depthwise", "banded", "layer_norm")),
}
COMPILERS = ["JAX", "PyTorch compiled loops", "PyTorch compiled"]


def is_ours(name: str) -> bool:
    return name.startswith("lcn")


def is_peer(name: str) -> bool:
    return name not in ("copy", "before") and not is_ours(name)
