"""The same graphs on a device: `pytest -m device --device opencl0:0`, `jax` or `gpu`."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
import reference
from helpers import (
    CASES,
    METHODS,
    WINDOW_CASES,
    assert_masked_results,
    awkward_maps,
    kernel_gradient,
    masked_function,
    op_names,
    variable,
)
from numpy.testing import assert_allclose

import lcn
from lcn.kernels import convolution, pooling
from lcn.settings import Convolution, Pooling, Table


@pytest.fixture
def on_device(library, device, monkeypatch):
    if device == "cpu":
        pytest.skip("needs --device")
    if device == "jax":  # Rehearse a GPU's path, on which no input reaches the CPU's kernels.
        monkeypatch.setattr("lcn.backends.jax_primitive.FEWEST_VALUES", np.inf)
    return library


def assert_stays_on_device(library, function, *inputs):
    graph = function.maker.fgraph
    if library.__name__ == "pytensor":
        import jax

        # One XLA program with no call back to Python has nothing to cross with.
        shared = [item.storage[0] for item in function.input_storage[len(inputs) :]]
        program = jax.jit(function.vm.jit_fn).lower(*inputs, *shared).as_text()
        assert "stablehlo" in program and "callback" not in program
        return program

    assert not any(name.startswith("lcn") for name in op_names(function))
    for node in graph.toposort():
        for value in node.outputs:
            if type(node.op).__name__ == "HostFromGpu":
                assert value in graph.outputs
            elif isinstance(value.type, library.tensor.TensorType):
                # The host may work on shapes and single numbers, and on nothing else.
                assert "float" not in value.dtype or all(value.broadcastable), node
    return None


@pytest.mark.device
@pytest.mark.parametrize(("method", "options"), CASES[: len(METHODS) + 1])
def test_normalization(on_device, rng, photos, method, options):
    x, g = variable(on_device), variable(on_device)
    y = lcn.normalize(x, method, **options)
    function = on_device.function([x, g], [y, on_device.grad(None, x, known_grads={y: g})])
    batches = rng.standard_normal((2, 3, 7, 12), "float32"), photos[..., :30, 80:].astype("float32")
    for batch in *batches, awkward_maps():
        weights = rng.standard_normal(batch.shape, "float32")
        value, gradient = map(np.asarray, function(batch, weights))
        assert value.dtype == gradient.dtype == "float32"
        assert_allclose(value, lcn.normalize(batch, method, **options), atol=1e-4, rtol=1e-5)
        expected = kernel_gradient(method, batch, weights, **options)
        assert_allclose(gradient, expected, atol=1e-4 * abs(expected).max())
    assert_stays_on_device(on_device, function, batch, weights)


@pytest.mark.device
@pytest.mark.parametrize(("method", "options", "shape"), WINDOW_CASES[:1])
def test_other_windows_and_masks(on_device, method, options, shape):
    function, x, g = masked_function(on_device, method, options, shape, True, dtype="float32")
    y, gradient = map(np.asarray, function(x, g, np.isfinite(x)))
    assert_masked_results(y, gradient, method, options, x, g, tolerance=1e-4)
    assert_stays_on_device(on_device, function, x, g, np.isfinite(x))


@pytest.mark.device
def test_wide_integers(on_device, rng):
    x, small = variable(on_device, "int32"), rng.integers(-3, 4, (2, 3, 7, 8), "int32")
    y = on_device.function([x], lcn.global_contrast_norm(x))(small + 10**8)
    assert_allclose(y, reference.gcn(small), atol=1e-5)


@pytest.mark.device
def test_bytes(on_device, photos):
    x = variable(on_device, "uint8")
    function = on_device.function([x], lcn.subtractive_norm(x, 3))
    assert_allclose(
        function(photos), reference.normalize("subtractive", photos, kernel_shape=3), atol=1e-4
    )
    assert_stays_on_device(on_device, function, photos)


@pytest.mark.device
def test_plain_graph(on_device, rng):
    x, batch = variable(on_device), rng.standard_normal((2, 3, 7, 12), "float32")
    if on_device.__version__.startswith("3.0."):  # Its JAX mode cannot add to an unknown size.
        x = on_device.tensor.tensor(dtype="float32", shape=(None, None, 7, 12))
    y = lcn.local_contrast_norm(x, 3, fused=False)
    value, gradient = on_device.function([x], [y, on_device.grad((y * batch).sum(), x)])(batch)
    assert_allclose(value, reference.lcn(batch, 3), atol=1e-5)
    assert_allclose(gradient, kernel_gradient("lcn", batch, batch, kernel_shape=3), atol=1e-4)


@pytest.mark.device
@pytest.mark.parametrize("mode", ["max", "mean"])
def test_convolution_and_pooling(on_device, rng, mode):
    x, g = variable(on_device), variable(on_device)
    conv = lcn.ConvLayer(x, (4, 3, 3, 2), border_mode=1, stride=(1, 2), rng=0)
    y = lcn.PoolLayer(conv.output, 3, stride=2, mode=mode).output
    gradients = on_device.grad(None, [x, *conv.params], known_grads={y: g})
    function = on_device.function([x, g], [y, *gradients])

    settings, pools, W = (
        Convolution((1, 2), (1, 1)),
        Pooling((3, 3), (2, 2), mode),
        conv.W.get_value(),
    )
    for shape in (2, 3, 9, 12), (3, 3, 14, 7):
        batch = rng.standard_normal(shape, "float32")
        maps = convolution.forward(settings, batch, W)
        pooled = pooling.gather(pools, maps, maps)
        pulled = pooling.scatter(pools, maps, pooled)
        expected = [
            pooled,
            convolution.input_gradient(settings, batch, W, pulled),
            convolution.filter_gradient(settings, batch, W, pulled),
            pulled.sum(axis=(0, 2, 3)),
        ]
        for result, wanted in zip(function(batch, pooled), expected, strict=True):
            assert_allclose(result, wanted, atol=1e-4, rtol=1e-5)
    if program := assert_stays_on_device(on_device, function, batch, pooled):
        assert "stablehlo.reduce_window" in program
        convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
        assert convolutions and all("HIGHEST" in line for line in convolutions)


@pytest.mark.device
def test_filter_bank_and_fused_pooling(on_device, rng):
    x, batch = variable(on_device), rng.standard_normal((2, 3, 9, 12), "float32")
    bank = lcn.FilterBankLayer(x, (4, 3, 3, 2), connections=2, rng=0)
    y = lcn.PoolLayer(bank.output, 3, stride=2, mode="mean", fused=True).output
    function = on_device.function([x], [y, *on_device.grad(y.sum(), [x, bank.W])])

    settings = Convolution((1, 1), (0, 0), Table(3, tuple(map(tuple, bank.table.tolist()))))
    pools, W = Pooling((3, 3), (2, 2), "mean"), bank.W.get_value()
    maps = np.tanh(convolution.forward(settings, batch, W))
    pooled = pooling.gather(pools, maps, maps)
    pulled = pooling.scatter(pools, maps, np.ones_like(pooled)) * (1 - maps**2)
    to_input = convolution.input_gradient(settings, batch, W, pulled)
    to_filters = convolution.filter_gradient(settings, batch, W, pulled)
    for result, wanted in zip(function(batch), [pooled, to_input, to_filters], strict=True):
        assert_allclose(result, wanted, atol=1e-4)
    assert_stays_on_device(on_device, function, batch)


@pytest.mark.device
def test_gdn(on_device, rng):
    x, g, b, c = variable(on_device), variable(on_device), rng.random(3), rng.random((3, 3))
    layer = lcn.GDNLayer(x, 3, beta=b, gamma=c)
    gradients = on_device.grad(None, [x, *layer.params], known_grads={layer.output: g})
    function = on_device.function([x, g], [layer.output, *gradients])
    inputs = rng.standard_normal((2, 2, 3, 5, 6), "float32")
    expected = reference.gdn_results(inputs[0], b + 1e-6, c, False, inputs[1])
    for result, wanted in zip(function(*inputs), expected, strict=True):
        assert_allclose(result, wanted, atol=1e-4)
    assert_stays_on_device(on_device, function, *inputs)


def test_load_backend_names_the_library_and_the_device(library):
    assert lcn.load_backend(library.__name__) is library
    assert lcn.describe_backend(library) == f"{library.__name__} {library.__version__} on the CPU"


def test_a_missing_gpu_is_an_error_with_a_cure(library):
    script = f"import lcn; lcn.load_backend({library.__name__!r}, 'cuda99')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode != 0
    assert "RuntimeError" in result.stderr and "install" in result.stderr.splitlines()[-1]


def test_theano_flags_are_not_overridden_by_default(theano):
    environment = {**os.environ, "THEANO_FLAGS": os.environ["THEANO_FLAGS"] + ",device=cuda99"}
    command = [sys.executable, "-c", "import lcn; lcn.load_backend('theano')"]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert "could not start device 'cuda99'" in result.stderr


def test_a_missing_library_is_an_error_with_a_cure(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"pip install '\.\[pytensor\]'"):
        lcn.load_backend()


def test_bad_names():
    with pytest.raises(ValueError, match="name"):
        lcn.load_backend("torch")
    with pytest.raises(ValueError, match="device"):
        lcn.load_backend("pytensor", "opencl0:0")
