"""Convolution, pooling and activations on plain arrays, against NumPy."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from lcn.kernels import activation, convolution, pooling
from lcn.kernels.runtime.threads import limited
from lcn.settings import Activation, Convolution, Pooling, Table

dtypes = st.sampled_from(["float32", "float64"])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def windows(x, shape, stride, **options):
    return sliding_window_view(x, shape, axis=(2, 3), **options)[:, :, :: stride[0], :: stride[1]]


def by_definition(settings, x, filters, g):
    """The output and both gradients, tap by tap."""
    (top, left), order = settings.padding, -1 if settings.flip else 1
    padded = np.pad(x.astype("float64"), [(0, 0), (0, 0), (top, top), (left, left)])
    table = np.array(
        settings.table.sources if settings.table else [range(x.shape[1])] * len(filters)
    )
    reads = np.eye(x.shape[1])[table]
    full = np.einsum("mkpq,mkc->mcpq", filters, reads)[:, :, ::order, ::order]
    y, to_padded, to_full = np.zeros(g.shape), np.zeros(padded.shape), np.zeros(full.shape)
    patches = windows(padded, filters.shape[2:], settings.stride)
    to_patches = windows(to_padded, filters.shape[2:], settings.stride, writeable=True)
    for p, q in np.ndindex(filters.shape[2:]):
        y += np.tensordot(full[..., p, q], patches[..., p, q], (1, 1)).swapaxes(0, 1)
        to_patches[..., p, q] += np.tensordot(full[..., p, q], g, (0, 1)).swapaxes(0, 1)
        to_full[..., p, q] = np.tensordot(g, patches[..., p, q], [(0, 2, 3)] * 2)
    to_x = to_padded[:, :, top : top + x.shape[2], left : left + x.shape[3]]
    return y, to_x, np.einsum("mcpq,mkc->mkpq", to_full[:, :, ::order, ::order], reads)


def check_convolution(settings, x_shape, filter_shape, dtype):
    rng = np.random.default_rng(0)
    x, filters, bias = (
        rng.standard_normal(s, dtype) for s in (x_shape, filter_shape, filter_shape[0])
    )
    g = rng.standard_normal(convolution.output_shape(settings, x, filters), dtype)

    def results():
        return (
            convolution.forward(settings, x, filters, bias),
            convolution.input_gradient(settings, x, filters, g),
            convolution.filter_gradient(settings, x, filters, g),
            convolution.bias_gradient(g),
            convolution.forward(settings, x, filters / 16, gain=bias),
        )

    y, *gradients = by_definition(settings, x, filters, g)
    expected = y + bias[:, None, None], *gradients, g.sum(axis=(0, 2, 3), dtype="float64")
    expected += (bias[:, None, None] * np.tanh(y / 16),)
    with limited(1):
        alone = results()
    with limited(3):
        shared = results()
    for found, again, wanted in zip(alone, shared, expected, strict=True):
        assert found.dtype == dtype
        assert_allclose(found, wanted, atol=100 * np.finfo(dtype).eps * (3 + wanted.std()), rtol=0)
        assert_array_equal(found, again)


maps = st.sampled_from([1, 2, 3, 7, 16, 20, 50, 72])


@settings(max_examples=80)
@given(
    st.integers(1, 9),
    maps,
    maps,
    pairs(1, 6),
    pairs(0, 30),
    pairs(1, 4),
    pairs(0, 6),
    st.booleans(),
    dtypes,
)
@example(1, 3, 5, (11, 11), (140, 90), (4, 4), (2, 2), True, "float32")
@example(2, 2, 3, (1, 1), (150, 70), (3, 2), (5, 0), True, "float32")
@example(70, 130, 140, (1, 1), (0, 0), (1, 1), (0, 0), False, "float32")
def test_dense_convolution(samples, in_maps, out_maps, size, more, stride, padding, flip, dtype):
    plane = [max(1, n + extra - 2 * pad) for n, extra, pad in zip(size, more, padding, strict=True)]
    settings = Convolution(stride, padding, flip=flip)
    check_convolution(settings, (samples, in_maps, *plane), (out_maps, in_maps, *size), dtype)


@settings(max_examples=40)
@given(st.integers(1, 5), maps, maps, st.integers(1, 4), pairs(1, 9), pairs(0, 40), dtypes)
def test_convolution_over_a_table(samples, in_maps, out_maps, reads, size, more, dtype):
    table = np.random.default_rng(0).integers(in_maps, size=(out_maps, reads))
    settings = Convolution((1, 1), (0, 0), Table(in_maps, tuple(map(tuple, table.tolist()))))
    plane = np.add(size, more)
    check_convolution(settings, (samples, in_maps, *plane), (out_maps, reads, *size), dtype)


def test_convolution_of_an_empty_batch_and_of_shapes_that_do_not_fit():
    settings, filters = Convolution((1, 1), (0, 0)), np.ones((4, 2, 3, 3))
    x, g = np.ones((0, 2, 5, 5)), np.ones((0, 4, 3, 3))
    assert convolution.forward(settings, x, filters).shape == g.shape
    assert_array_equal(convolution.filter_gradient(settings, x, filters, g), 0 * filters)
    with pytest.raises(ValueError, match=r"gradient has shape \(0, 2, 5, 5\)"):
        convolution.input_gradient(settings, x, filters, x)
    with pytest.raises(ValueError, match=r"4 filters.*\(3,\)"):
        convolution.forward(settings, x, filters, np.ones(3))


sides = st.sampled_from([0, 1, 5, 10, 64, 77, 200, 600])


@settings(max_examples=60)
@given(sides, sides, sides, st.sampled_from("CF"), st.sampled_from("CF"), dtypes)
def test_matrix_product(rows, depth, columns, a_order, b_order, dtype):
    rng = np.random.default_rng(0)
    a = np.asarray(rng.standard_normal((rows, depth)), dtype, a_order)
    b = np.asarray(rng.standard_normal((depth, columns)), dtype, b_order)
    assert_allclose(convolution.matmul(a, b), a @ b, atol=2000 * np.finfo(dtype).eps)


@settings(max_examples=120)
@given(
    pairs(1, 7),
    pairs(1, 7),
    st.sampled_from([1, 3, 9, 20]),
    st.sampled_from([0, 1, 5, 18, 90]),
    st.sampled_from([0, 3, 17, 200]),
    st.sampled_from([("max", "first"), ("max", "all"), ("mean", "first")]),
    dtypes,
)
def test_pooling(pool, stride, planes, more_rows, more_columns, kind, dtype):
    rng, settings = np.random.default_rng(0), Pooling(pool, stride, *kind)
    shape = 1, planes, pool[0] + more_rows, pool[1] + more_columns
    x, values = rng.integers(-3, 4, (2, *shape)).astype(dtype)  # With many ties.
    if kind[1] == "first":
        x.flat[::997] = np.nan
    pools = windows(x, pool, stride)
    members = pools.reshape(*pools.shape[:4], -1)
    weights = {
        ("max", "first"): np.arange(members.shape[4]) == members.argmax(axis=4)[..., None],
        ("max", "all"): members == members.max(axis=4, keepdims=True),
        ("mean", "first"): np.full(members.shape, 1 / members.shape[4]),
    }[kind].reshape(pools.shape)
    g, to_x = rng.standard_normal(pools.shape[:4]).astype(dtype), np.zeros(shape)
    for p, q in np.ndindex(pool):
        windows(to_x, pool, stride, writeable=True)[..., p, q] += g * weights[..., p, q]

    assert_allclose(pooling.gather(settings, x, x), getattr(members, kind[0])(axis=4), atol=1e-5)
    picked = (windows(values, pool, stride) * weights).sum(axis=(4, 5))
    assert_allclose(pooling.gather(settings, x, values), picked, atol=1e-5)
    assert_allclose(pooling.scatter(settings, x, g), to_x, atol=1e-5)


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-6), ("float64", 1e-14)])
@pytest.mark.parametrize("count", [0, 9000])
def test_activations(dtype, rtol, count):
    x = np.array([0, np.nan, np.inf, *np.geomspace(1e-12, 1e3, count)], dtype)
    x, g = np.concatenate([x, -x]), np.linspace(1, 2, 2 * len(x), dtype=dtype)
    expected = {
        Activation("tanh"): (np.tanh(x), 1 - np.tanh(x) ** 2),
        Activation("abs", 1.0): (abs(x), np.sign(x) + (x == 0)),
        Activation("relu", 0.5): (np.maximum(x, 0), np.heaviside(x, 0.5)),
    }
    for function, (y, slope) in expected.items():
        assert_allclose(activation.forward(function, x), y, rtol=rtol)
        assert_allclose(activation.backward(function, x, g), g * slope, atol=2 * rtol)
