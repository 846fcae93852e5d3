"""PyTorch tensors and JAX arrays on a GPU: `--device gpu`. `--device jax` rehearses on a CPU."""

import numpy as np
import pytest
import reference
from helpers import assert_is_gradient, each_case
from numpy.testing import assert_allclose

import lcn


@pytest.fixture
def on_gpu(device):
    if device == "cpu":
        pytest.skip("needs --device")
    return device != "jax"


@pytest.fixture
def arrays(rng):
    return rng.standard_normal((2, 2, 3, 7, 12), "float32")


def assert_right(value, gradient, method, options, x, g):
    assert value.dtype == gradient.dtype == "float32"
    assert_allclose(value, reference.normalize(method, x, **options), atol=1e-4)
    assert_is_gradient(gradient, method, x.astype(float), g, rtol=1e-4, **options)


@each_case
def test_torch(on_gpu, arrays, method, options):
    import torch

    x, g = torch.from_numpy(arrays).to("cuda" if on_gpu else "cpu")
    # On a CPU, only the formula rehearses what a GPU runs.
    y = lcn.normalize(x.requires_grad_(), method, fused=on_gpu, **options)
    (gradient,) = torch.autograd.grad(y, x, g)
    assert y.device == gradient.device == x.device
    assert_right(y.numpy(force=True), gradient.numpy(force=True), method, options, *arrays)


@each_case
def test_jax(on_gpu, arrays, method, options):
    import jax

    x, g = jax.device_put(list(arrays), jax.devices("gpu" if on_gpu else "cpu")[0])

    @jax.jit
    def outputs(x, g):
        y, pull_back = jax.vjp(lambda a: lcn.normalize(a, method, fused=on_gpu, **options), x)
        return y, *pull_back(g)

    results = outputs(x, g)
    assert all(result.devices() == x.devices() for result in results)
    assert "callback" not in outputs.lower(x, g).as_text()
    assert_right(*map(np.asarray, results), method, options, *arrays)
