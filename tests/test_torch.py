"""The functions on PyTorch tensors, and the module."""

import io
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from helpers import awkward_maps
from numpy.testing import assert_allclose
from tensor_cases import (
    MASK,
    SHAPE,
    differences,
    each_case,
    expected,
    fitted_transformers,
    normalizer,
    spy_on_kernels,
)

import lcn

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from lcn.torch import Normalization  # noqa: E402

both_paths = pytest.mark.parametrize("fused", [True, False], ids=["fused", "plain"])


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def x():
    return torch.randn(SHAPE, requires_grad=True)


def network(**options):
    layers = torch.nn.Conv2d(3, 4, 3, padding=1), Normalization(**options), torch.nn.Conv2d(4, 2, 1)
    return torch.nn.Sequential(*layers)


def with_gradient(function, x):
    y = function(x)
    return y, *torch.autograd.grad(y.sin().sum(), x)


@each_case
@both_paths
def test_values_and_two_derivatives(rng, method, options, shape, fused):
    arrays = rng.standard_normal((4, *shape))
    x, u, v, g = (torch.tensor(a, requires_grad=True) for a in arrays)
    slope, curvature = differences(method, *arrays[:3], **options)

    y = normalizer(method, fused=fused, **options)(x)
    assert_allclose(y.detach(), expected(method, arrays[0], **options), atol=1e-10)
    (gradient,) = torch.autograd.grad(y, x, g, create_graph=True)
    assert_allclose((gradient * u).sum().item(), (slope * arrays[3]).sum(), atol=1e-6)
    by_x, by_g = torch.autograd.grad(gradient, (x, g), u, materialize_grads=True)
    assert_allclose(by_g.detach(), slope, atol=1e-6)
    assert_allclose((by_x * v).sum().item(), (curvature * arrays[3]).sum(), rtol=1e-3, atol=1e-3)


@each_case
def test_nothing_leaves_a_device(method, options, shape):
    """The meta device holds no values, so a copy to the host or a constant on it would raise."""
    x = torch.empty(shape, device="meta", requires_grad=True)
    for result in with_gradient(normalizer(method, **options), x):
        assert result.is_meta and result.shape == shape and result.dtype == torch.float32


@both_paths
def test_flat_maps_have_finite_gradients(fused):
    x = torch.tensor(awkward_maps(), requires_grad=True)
    y, gradient = with_gradient(normalizer("lcn", fused=fused), x)
    assert not y[:2].any() and gradient.isfinite().all()


def test_the_kernels_read_the_tensor_itself_on_pytorch_s_threads(x, monkeypatch):
    from lcn.kernels.runtime import threads

    limits, limited = [], threads.limited
    monkeypatch.setattr(threads, "limited", lambda n: limits.append(n) or limited(n))
    addresses = spy_on_kernels(monkeypatch, lambda name, a: a.ctypes.data)
    before = torch.get_num_threads()
    try:
        for count in 1, 2:
            torch.set_num_threads(count)
            with_gradient(lcn.local_contrast_norm, x)
    finally:
        torch.set_num_threads(before)
    assert addresses == [x.data_ptr()] * 4 and limits == [1, 1, 2, 2]


def test_opcheck(x):
    program = torch.export.export(Normalization(kernel_shape=3), (x,))
    (node,) = program.graph.find_nodes(op="call_function", target=torch.ops.lcn.normalize.default)
    rest, g = node.args[1:], torch.randn(SHAPE, requires_grad=True)
    last = x.detach().contiguous(memory_format=torch.channels_last)
    for a in x, last, (x.detach().abs() * 50).byte():
        torch.library.opcheck(torch.ops.lcn.normalize.default, (a, *rest))
    torch.library.opcheck(torch.ops.lcn.normalize.default, (x, torch.tensor(MASK), rest[1]))
    torch.library.opcheck(torch.ops.lcn.normalize_gradient.default, (x, g, *rest))


@each_case
def test_every_function_compiles_whole(method, options, shape):
    function, x = normalizer(method, **options), torch.randn(shape).double().requires_grad_()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_close(with_gradient(compiled, x), with_gradient(function, x))


@both_paths
def test_compiled_for_changing_sizes_and_options(fused):
    def function(x, size, threshold):
        return lcn.divisive_norm(x, (1, size), threshold, border="mirror", fused=fused)

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for shape, *options in (SHAPE, 3, 0.5), ((4, 2, 8, 9), 5, 2.0), ((3, 2, 9, 8), 5, 3.0):
        x = torch.randn(shape)
        assert_close(compiled(x, *options), function(x, *options))


def test_compiled_with_an_array_as_window(x):
    window = np.array([1.0, 2.0, 1.0])
    function = normalizer("lcn", window=window)
    assert_close(torch.compile(function, backend="aot_eager")(x), function(x))
    module = torch.compile(Normalization(window=window), fullgraph=True, backend="aot_eager")
    assert_close(module(x), function(x))


def test_inductor(x):
    model = network()
    assert_close(with_gradient(torch.compile(model, fullgraph=True), x), with_gradient(model, x))


def test_compiling_may_be_the_first_use():
    script = """if True:
        import sys, lcn
        assert not {"torch", "jax"} & set(sys.modules)
        import torch
        x = torch.randn(2, 3, 6, 7)
        y = torch.compile(lcn.local_contrast_norm, fullgraph=True, backend="aot_eager")(x)
        assert torch.equal(y, lcn.local_contrast_norm(x))
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("strict", [False, True])
def test_export(x, strict):
    model, file = network(sigma=np.inf, kernel_shape=3), io.BytesIO()
    shapes = [{0: torch.export.Dim("samples")}]
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=shapes, strict=strict), file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    other = torch.randn(5, *SHAPE[1:], requires_grad=True)
    assert_close(with_gradient(loaded, other), with_gradient(model, other))
    with pytest.raises(NotImplementedError, match="fused=False"):
        torch.func.jvp(loaded, (x,), (x,))


@pytest.mark.parametrize(
    ("text", "method", "options"),
    [
        (
            '{"Local": [{"Window": [[3, 5], [1.591, 1.591], []]}, "reflect", true, true, "power", '
            '0.0001, true, false, 0.5, "normalized"]}',
            "jarrett",
            dict(kernel_shape=(3, 5), border="reflect", epsilon=0.5),
        ),
        ('{"Response": [3, 0.0001, 0.75, 2.0]}', "lrn", dict(size=3)),
        ('{"Global": [1e-08, 2.0, 0.0]}', "gcn", dict(scale=2.0)),
    ],
)
def test_the_settings_in_released_exports_keep_their_meaning(x, text, method, options):
    assert_close(torch.ops.lcn.normalize(x, None, text), lcn.normalize(x, method, **options))


def test_onnx(x, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    model = network(kernel_shape=(1, 3), fused=False)
    model.extend(Normalization(method, fused=False) for method in ("lrn", "gcn"))
    model.append(
        Normalization("divisive", kernel_shape=3, border="reflect", mask=MASK[:1], fused=False)
    )
    path, shapes = str(tmp_path / "model.onnx"), [{0: torch.export.Dim("samples")}]
    torch.onnx.export(model.eval(), (x,), path, input_names=["x"], dynamic_shapes=shapes)
    other = torch.randn(5, *SHAPE[1:])
    (y,) = runtime.InferenceSession(path).run(None, {"x": other.numpy()})
    assert_allclose(y, model(other).detach(), atol=1e-5)


def test_vmap(monkeypatch):
    stack, masks = torch.randn(2, 4, *SHAPE[1:]), torch.rand(4, 1, 1, 6, 7) > 0.2
    gradient = torch.func.grad(lambda a: lcn.local_contrast_norm(a).sin().sum())
    calls = spy_on_kernels(monkeypatch)
    gradients = torch.func.vmap(gradient, 1, 1)(stack)
    assert calls == ["normalize", "normalize_gradient"]
    assert_close(gradients, gradient(stack.flatten(0, 1)).view_as(stack))

    def masked(mask):
        return lcn.local_contrast_norm(stack[0], 3, mask=mask)

    assert_close(torch.func.vmap(masked)(masks), torch.stack([masked(mask) for mask in masks]))


def test_forward_derivatives_are_not_lost():
    """PyTorch takes an operator's missing forward derivative for zero."""
    x, u = (torch.randn(1, 1, 3, 5, dtype=torch.float64) for _ in range(2))
    function = normalizer("lcn", kernel_shape=3)
    slope, _ = differences("lcn", x.numpy(), u.numpy(), u.numpy(), kernel_shape=3)
    assert_allclose(torch.func.jvp(function, (x,), (u,))[1], slope, atol=1e-6)

    def by_dual_numbers(x, u):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, u))).tangent

    compiled = torch.compile(by_dual_numbers, fullgraph=True, backend="aot_eager")
    assert_allclose(by_dual_numbers(x, u), slope, atol=1e-6)
    assert_allclose(compiled(x, u), slope, atol=1e-6)

    pull_back = torch.func.vjp(function, x)[1]
    assert_close(torch.func.jvp(pull_back, (x,), (u,))[1], pull_back(u))
    forward, reverse = torch.func.jacfwd, torch.func.jacrev
    hessian = reverse(reverse(function))(x)
    assert hessian.any()
    for outer, inner in (forward, reverse), (reverse, forward), (forward, forward):
        assert_close(outer(inner(function))(x), hessian)


@both_paths
def test_types(x, fused):
    function = normalizer("lcn", fused=fused)
    for dtype in torch.float16, torch.bfloat16:
        half = (x * 1000).to(dtype)  # Whose squares float16 cannot hold.
        y, gradient = with_gradient(function, half)
        assert_close(y, function(half.float()).to(dtype), atol=0, rtol=0)
        assert gradient.dtype == dtype and gradient.isfinite().all()
    for dtype in torch.uint8, torch.int16, torch.int64, torch.bool:
        whole = (x.detach().relu() * 50).to(dtype)
        assert_close(function(whole), torch.tensor(function(whole.numpy())))
    far = (x.detach() * 50).long() + 2**40
    assert_close(function(far), torch.tensor(function(far.numpy())))
    assert function(x[:0]).shape == (0, *SHAPE[1:])
    with pytest.raises(TypeError, match="real numbers"):
        function(x.to(torch.complex64))


@both_paths
def test_autocast(x, fused):
    model = network(fused=fused)
    with torch.autocast("cpu"):
        maps, single = model[0](x), model[1](x)
        y = model[1](maps)
        gradient = with_gradient(model, x)[1]
    assert_close(y, model[1](maps.float()).bfloat16(), atol=0, rtol=0)
    assert_close(single, model[1](x), atol=0, rtol=0)
    assert gradient.isfinite().all() and gradient.any()


@both_paths
def test_channels_last(x, fused):
    function = normalizer("jarrett", fused=fused)
    results = with_gradient(function, x.contiguous(memory_format=torch.channels_last))
    assert results[0].is_contiguous(memory_format=torch.channels_last)
    assert_close(results, with_gradient(function, x))
    y = lcn.jarrett_norm(x.movedim(1, -1).contiguous(), channel_axis=-1, fused=fused)
    assert y.is_contiguous()
    assert_close(y.movedim(-1, 1), results[0])


def test_saving_a_whole_model(x, tmp_path):
    model = network(method="standardize", kernel_shape=3, mask=MASK)
    torch.save(model, tmp_path / "model.pt")
    assert_close(torch.load(tmp_path / "model.pt", weights_only=False)(x), model(x))
    assert not model[1].state_dict() and model.to("meta")[1].mask.is_meta
    assert repr(model[1]) == "Normalization('standardize', kernel_shape=3)"


def test_the_module_refuses_bad_options_at_once():
    with pytest.raises(ValueError, match="odd"):
        Normalization(kernel_shape=8)
    with pytest.raises(TypeError, match="no option sigma"):
        Normalization("lrn", sigma=1)


@pytest.mark.parametrize("name", ["sigma", "threshold", "window"])
def test_an_option_cannot_lose_its_gradient_in_silence(x, name):
    value = torch.ones(3 if name == "window" else (), requires_grad=True)
    with pytest.raises((TypeError, RuntimeError), match=f"{name}|requires grad"):
        lcn.local_contrast_norm(x, **{name: value})
    with pytest.raises((TypeError, RuntimeError), match=f"{name}|requires grad"):
        Normalization(**{name: value})


def test_fitted_transformers(rng):
    transformers, batch = fitted_transformers(rng)
    x = torch.tensor(batch, requires_grad=True)
    for transformer in transformers:
        wanted = transformer.transform(batch)
        with torch.autocast("cpu"):
            y = transformer.transform(x)
        assert_allclose(y.detach(), wanted, atol=1e-4)
        gradient = torch.autograd.grad(y, x, x.detach())
        assert_allclose(*gradient, wanted - transformer.transform(0 * batch), atol=1e-4)
        assert_close(transformer.inverse_transform(y), x, atol=1e-4, rtol=0)
        assert transformer.transform(x.to("meta")).is_meta


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_traced_model_computes(x):
    model, other = network(), torch.randn(4, 3, 8, 9)
    assert_close(torch.jit.trace(model, x)(other), model(other))


def test_data_loader_workers():
    images = torch.randn(2, 4, 3, 128, 128)
    wanted = [lcn.local_contrast_norm(batch) for batch in images]  # Starts threads before the fork.
    loader = torch.utils.data.DataLoader(
        images, None, collate_fn=Normalization(), num_workers=2, timeout=120
    )
    assert_close(list(loader), wanted)


def test_the_example_learns_the_digits():
    command = [sys.executable, ROOT / "examples" / "pytorch_cnn.py", "--epochs", "3"]
    assert float(subprocess.check_output(command, text=True).split()[-1].rstrip("%")) > 90
