"""Convolution, pooling and dense layers against SciPy and plain loops."""

import pickle
import warnings

import numpy as np
import pytest
import scipy.signal
import scipy.special
from helpers import op_names, variable
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import lcn


def verify_grad(library, function, *inputs):
    library.gradient.verify_grad(function, list(inputs), rng=np.random.RandomState(0), n_tests=1)


@pytest.mark.parametrize(
    ("border_mode", "padding", "stride"),
    [("valid", (0, 0), (1, 1)), ("full", (2, 1), (2, 3)), ("half", (1, 1), (1, 1))],
)
def test_convolution(library, rng, border_mode, padding, stride):
    x, W, b = (rng.standard_normal(shape) for shape in [(2, 3, 7, 8), (4, 3, 3, 2), 4])

    def convolve(x, W, b):
        return lcn.ConvLayer(
            x, (4, 3, 3, 2), border_mode=border_mode, stride=stride, W=W, b=b
        ).output

    padded = np.pad(x, [(0, 0), (0, 0), *[(size, size) for size in padding]])
    expected = np.array(
        [[scipy.signal.convolve(s, w[::-1], "valid")[0] for w in W] for s in padded]
    )
    expected = expected[:, :, :: stride[0], :: stride[1]] + b[:, None, None]
    symbol = variable(library, "float64")
    assert_allclose(convolve(symbol, W, b).eval({symbol: x}), expected, atol=1e-12)
    verify_grad(library, convolve, x, W, b)


@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize(("shape", "stride"), [((2, 2), None), ((3, 4), (2, 1))])
def test_pooling(library, rng, mode, shape, stride):
    x = rng.standard_normal((2, 3, 7, 9))

    def pool(x):
        return lcn.PoolLayer(x, shape, stride=stride, mode=mode).output

    rows, columns = stride or shape
    pools = sliding_window_view(x, shape, axis=(2, 3))[:, :, ::rows, ::columns]
    symbol = variable(library, "float64")
    assert_allclose(pool(symbol).eval({symbol: x}), getattr(pools, mode)(axis=(4, 5)))
    verify_grad(library, pool, x)


@pytest.mark.parametrize("mode", ["max", "mean"])
def test_second_derivatives(library, quick_mode, rng, mode):
    def gradient_norm(x, W, b, V):
        y = lcn.PoolLayer(lcn.ConvLayer(x, (2, 2, 2, 2), W=W, b=b).output, 2, mode=mode).output
        y = lcn.DenseLayer(y, 8, 3, W=V).output
        return sum((g**2).sum() for g in library.grad((y**3).sum(), [x, W, b, V]))

    inputs = [rng.standard_normal(s) / 2 for s in [(2, 2, 5, 5), (2, 2, 2, 2), 2, (8, 3)]]
    library.gradient.verify_grad(
        gradient_norm, inputs, rng=np.random.RandomState(0), n_tests=1, mode=quick_mode
    )


def test_forward_derivative_on_theano(theano, rng):
    x, (at, direction) = variable(theano, "float64"), rng.standard_normal((2, 2, 2, 5, 6))
    conv = lcn.ConvLayer(x, (3, 2, 2, 2), rng=0)
    y = lcn.DenseLayer(lcn.PoolLayer(conv.output, 2).output, 12, 4, rng=0).output
    tangent = theano.gradient.Rop(y, [x, conv.b], [theano.shared(direction), conv.b + 1])
    function = theano.function([x], [y, tangent])
    before, result = function(at)
    conv.b.set_value(np.full(3, 1e-7))
    assert_allclose(result, (function(at + 1e-7 * direction)[0] - before) / 1e-7, atol=1e-6)


def test_the_kernels_are_the_default_and_can_be_pickled(library, quick_mode, rng):
    x, batch = variable(library, "float64"), rng.standard_normal((2, 2, 7, 8))
    functions = []
    for options in {}, {"fused": False}:
        conv = lcn.ConvLayer(x, (3, 2, 2, 2), rng=0, b=[1, 2, 3], **options)
        y = lcn.PoolLayer(conv.output, 2, **options).output
        outputs = [y, *library.grad((y**2).sum(), [x, *conv.params])]
        functions.append(library.function([x], outputs, mode=quick_mode))
    fused, plain = functions
    assert {"lcn.Convolve", "lcn.Pool", "lcn.BiasGradient"} <= set(op_names(fused))
    if library.__name__ == "theano":
        assert not any(name.startswith("lcn") for name in op_names(plain))
    for result, wanted in zip(pickle.loads(pickle.dumps(fused))(batch), plain(batch), strict=True):
        assert_allclose(result, wanted, atol=1e-10)


def test_only_the_first_of_tied_maxima_gets_the_gradient(library, quick_mode):
    x = variable(library)
    gradient = library.grad(lcn.PoolLayer(x, 2).output.sum(), x)
    found = library.function([x], gradient, mode=quick_mode)(np.float32([[[[0, 5], [5, 5]]]]))
    assert found.tolist() == [[[[0, 1], [0, 0]]]]


def test_pooling_keeps_nan_and_refuses_a_pool_larger_than_the_map(library, quick_mode):
    x = variable(library)
    function = library.function([x], lcn.PoolLayer(x, 2).output, mode=quick_mode)
    assert np.isnan(function(np.float32([[[[1, np.nan], [3, 4]]]]))).tolist() == [[[[True]]]]
    with pytest.raises(ValueError, match="pool_shape spans 2 pixels"):
        function(np.ones((1, 1, 1, 4), "float32"))


@pytest.mark.device
def test_a_training_step_under_jax_stays_in_float32(library, device, rng):
    if library.__name__ != "pytensor" or device == "cpu":
        pytest.skip("needs PyTensor and --device")
    x, labels = variable(library), library.tensor.ivector()
    conv = lcn.ConvLayer(x, (3, 1, 3, 3), rng=0)
    pool = lcn.PoolLayer(lcn.NormLayer(library.tensor.tanh(conv.output), 3).output, 2)
    top = lcn.SoftmaxLayer(pool.output, 27, 4, rng=0)
    loss, params = top.negative_log_likelihood(labels), conv.params + top.params
    updates = [(p, p - np.float32(0.1) * library.grad(loss, p)) for p in params]
    batch = rng.standard_normal((2, 1, 8, 8), "float32"), np.int32([1, 3])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        step = library.function([x, labels], loss, updates=updates)
        first, second = step(*batch), step(*batch)
    assert library.config.floatX == "float64" and second < first
    assert {str(a.dtype) for a in (second, *(p.get_value() for p in params))} == {"float32"}


def test_parameters(library):
    x = variable(library)
    first, again, other = (lcn.ConvLayer(x, (4, 1, 5, 5), rng=seed) for seed in (0, 0, 1))
    assert first.params == [first.W, first.b] and first.input is x
    assert {first.W.dtype, first.b.dtype, first.output.dtype} == {"float32"}
    assert_array_equal(first.W.get_value(), again.W.get_value())
    assert not np.array_equal(first.W.get_value(), other.W.get_value())
    assert lcn.ConvLayer(x, (4, 1, 5, 5), W=first.W).W is first.W
    assert lcn.PoolLayer(x, 2).params == []


def test_softmax_is_stable(library, quick_mode, rng):
    x, labels = 500 * rng.standard_normal((5, 2, 3, 1)), np.array([0, 3, 1, 1, 2])
    symbol = variable(library, "float64")
    layer = lcn.SoftmaxLayer(symbol, 6, 4, rng=0, b=[1, 2, 3, 4])
    outputs = [
        layer.output,
        layer.prediction,
        layer.negative_log_likelihood(library.shared(labels)),
    ]
    probabilities, prediction, loss = library.function([symbol], outputs, mode=quick_mode)(x)
    expected = scipy.special.log_softmax(x.reshape(5, 6) @ layer.W.get_value() + [1, 2, 3, 4], 1)
    assert_allclose(probabilities, np.exp(expected), atol=1e-12)
    assert_array_equal(prediction, expected.argmax(axis=1))
    assert loss == pytest.approx(-expected[range(5), labels].mean())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: lcn.ConvLayer(x, (4, 5, 5)), "filter_shape"),
        (lambda x: lcn.ConvLayer(x, (4, 1, 0, 5)), "filter_shape"),
        (lambda x: lcn.ConvLayer(x, (4, 1, 5, 5), border_mode="same"), "border_mode"),
        (lambda x: lcn.ConvLayer(x, (4, 1, 5, 5), stride=0), "stride"),
        (lambda x: lcn.ConvLayer(x, (4, 1, 5, 5), W=np.ones((4, 1, 3, 3))), "W must have shape"),
        (lambda x: lcn.ConvLayer(x[0], (4, 1, 5, 5)), "4 axes"),
        (lambda x: lcn.PoolLayer(x, 0), "pool_shape"),
        (lambda x: lcn.PoolLayer(x, 2, mode="sum"), "mode"),
    ],
)
def test_bad_arguments(library, build, message):
    with pytest.raises(ValueError, match=message):
        build(variable(library))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 3, 6, 6), "take 2 maps"),
        ((1, 2, 6, 1), "filter_shape spans 3 pixels"),
        ((1, 2, 3, 6), "pool_shape spans 2 pixels"),
        ((1, 2, 8, 6), "take 16 values a sample, but the input has 24"),
    ],
)
def test_a_shape_that_does_not_fit_is_named(library, quick_mode, shape, message):
    x = variable(library)
    conv = lcn.ConvLayer(x, (4, 2, 3, 3))
    y = lcn.DenseLayer(lcn.PoolLayer(abs(conv.output), 2).output, 16, 3).output
    function = library.function([x], library.grad((y**2).sum(), conv.params), mode=quick_mode)
    with pytest.raises(ValueError, match=message):
        function(np.ones(shape, "float32"))


def test_arrays_are_refused():
    with pytest.raises(TypeError, match="Theano or PyTensor variable"):
        lcn.PoolLayer(np.ones((1, 1, 4, 4)), 2)


def test_other_graph_modes(library, quick_mode, rng):
    x, images = variable(library), rng.standard_normal((2, 1, 8, 9), "float32")
    conv = lcn.ConvLayer(x, (3, 1, 3, 3), rng=0)
    y = lcn.PoolLayer(lcn.NormLayer(conv.output, 3).output, 2).output
    outputs = [y, library.grad((y**2).sum(), conv.W)]
    expected = library.function([x], outputs, mode=quick_mode)(images)
    for mode in ["FAST_COMPILE", "DebugMode", *["CVM"] * (library.__name__ == "pytensor")]:
        found = library.function([x], outputs, mode=mode)(images)
        for pair in zip(found, expected, strict=True):
            assert_allclose(*pair, atol=1e-4, err_msg=mode)
