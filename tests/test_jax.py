"""The functions on JAX arrays."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import WINDOWED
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

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

LARGE = (2, 3, 32, 40)


@pytest.fixture
def float64_kernels(monkeypatch):
    """Small inputs would get the formula."""
    monkeypatch.setattr("lcn.backends.jax_primitive.FEWEST_VALUES", 0)
    with jax.enable_x64():
        yield


def gradient_of(function):
    return jax.grad(lambda a: jnp.sin(function(a)).sum())


@each_case
def test_values_and_two_derivatives(float64_kernels, rng, method, options, shape):
    if method in WINDOWED and not options:
        options = {"kernel_shape": (1, 3)}  # Each tap costs XLA time.
    x, u, v, g = rng.standard_normal((4, *shape))
    function = normalizer(method, **options)

    def along_u(a):
        return (jax.vjp(function, a)[1](g)[0] * u).sum()

    @jax.jit
    def results(a):
        return *jax.jvp(function, [a], [u]), *jax.jvp(along_u, [a], [v])

    y, tangent, first, second = results(x)
    slope, curvature = differences(method, x, u, v, **options)
    assert_allclose(y, expected(method, x, **options), atol=1e-10)
    assert_allclose(tangent, slope, atol=1e-6)
    assert_allclose(first, (slope * g).sum(), atol=1e-6)
    assert_allclose(second, (curvature * g).sum(), rtol=1e-3, atol=1e-3)


def test_check_grads(float64_kernels, rng):
    function = normalizer("lcn", kernel_shape=(1, 3))
    check_grads(function, [jnp.asarray(rng.standard_normal(SHAPE))], order=2, eps=1e-6)


def test_nested_transformations(float64_kernels, rng, monkeypatch):
    stack, masks = jnp.asarray(rng.standard_normal((2, 4, *SHAPE[1:]))), jnp.stack([MASK, ~MASK])
    fused, plain = (normalizer("lcn", kernel_shape=3, fused=flag) for flag in (True, False))
    calls = spy_on_kernels(monkeypatch)
    gradients = jax.block_until_ready(jax.jit(jax.vmap(gradient_of(fused), 1, 1))(stack))
    assert calls == ["normalize", "normalize_gradient"]
    assert_allclose(gradients, jax.jit(gradient_of(jax.vmap(plain)))(stack), atol=1e-10)

    tiny = stack[:1, 0, :1, :3, :5]
    assert_allclose(
        jax.jit(jax.hessian(fused))(tiny), jax.jit(jax.jacrev(jax.jacfwd(plain)))(tiny), atol=1e-9
    )
    results = jax.vmap(lambda mask: lcn.subtractive_norm(stack[:, 0], 3, mask=mask))(masks)
    for result, mask in zip(results, masks, strict=True):
        wanted = expected("subtractive", stack[:, 0], kernel_shape=3, mask=np.asarray(mask))
        assert_allclose(result, wanted, atol=1e-10)


def test_only_a_cpu_program_calls_back(rng):
    function, x = normalizer("lcn", kernel_shape=3), rng.standard_normal(LARGE, "float32")

    def program(function, x, platform="cpu"):
        traced = jax.jit(gradient_of(function)).trace(x)
        return traced.lower(lowering_platforms=(platform,)).as_text()

    assert program(function, x).count("python_cpu_callback") == 2
    assert "callback" not in program(function, x, "cuda") + program(function, x, "tpu")
    assert "callback" not in program(function, x[:1, :1, :8, :8])
    assert "callback" not in program(normalizer("lcn", kernel_shape=3, fused=False), x)
    assert_allclose(jax.export.export(jax.jit(function))(x).call(x), function(x), atol=1e-5)
    with jax.disable_jit():
        assert_allclose(function(jnp.asarray(x)), function(x), atol=1e-5)


def test_types(rng):
    x, function = jnp.asarray(rng.standard_normal(LARGE, "float32")), lcn.local_contrast_norm
    for dtype in jnp.float16, jnp.bfloat16:
        half = (x * 1000).astype(dtype)  # Whose squares float16 cannot hold.
        y = function(half)
        assert isinstance(y, jax.Array) and y.dtype == gradient_of(function)(half).dtype == dtype
        assert (y == function(half.astype("float32")).astype(dtype)).all()
    for whole in (abs(x) * 50).astype("uint8"), (x * 50).astype("int32") + 2**30, x > 0:
        assert function(whole).dtype == "float32"
        assert_allclose(function(whole), function(np.asarray(whole)), atol=1e-5)
    last = function(jnp.moveaxis(x, 1, -1), channel_axis=-1)
    assert_allclose(jnp.moveaxis(last, -1, 1), function(x), atol=1e-6)
    assert gradient_of(function)(x[:0]).shape == (0, *LARGE[1:])
    with pytest.raises(TypeError, match="real numbers"):
        function(x.astype("complex64"))


def test_fitted_transformers(rng):
    transformers, batch = fitted_transformers(rng)
    for transformer in transformers:
        wanted = transformer.transform(batch)
        y, pull_back = jax.vjp(jax.jit(transformer.transform), batch)
        assert_allclose(y, wanted, atol=1e-4)
        assert_allclose(*pull_back(batch), wanted - transformer.transform(0 * batch), atol=1e-4)
        assert_allclose(transformer.inverse_transform(y), batch, atol=1e-4)


def test_a_sharded_batch_stays_so_without_pytensor():
    script = """if True:
        import sys
        sys.modules["pytensor"] = sys.modules["theano"] = None
        import jax, lcn, numpy as np
        from jax.sharding import AxisType, NamedSharding, PartitionSpec

        def both(x):
            y, pull_back = jax.vjp(lambda a: lcn.local_contrast_norm(a, (1, 3)), x)
            return y, *pull_back(x)

        data = np.random.default_rng(0).standard_normal((4, 3, 32, 40), "float32")
        wanted, spec = both(jax.numpy.asarray(data)), PartitionSpec("samples")
        for kind in AxisType.Auto, AxisType.Explicit:
            mesh = jax.make_mesh((2,), ("samples",), (kind,))
            x = jax.device_put(data, NamedSharding(mesh, spec))
            assert "all-gather" not in jax.jit(both).lower(x).compile().as_text()
            mapped = jax.shard_map(both, mesh=mesh, in_specs=spec, out_specs=spec)
            stacked = [a[0] for a in jax.vmap(both)(jax.numpy.stack([x, x]))]
            for results in both(x), jax.jit(both)(x), jax.jit(mapped)(x), stacked:
                for result, values in zip(results, wanted):
                    assert [part.data.shape[0] for part in result.addressable_shards] == [2, 2]
                    np.testing.assert_allclose(result, values, atol=1e-4)
    """
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
