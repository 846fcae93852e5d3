"""Convolution, pooling and dense layers against SciPy and plain loops."""

import numpy as np
import pytest
import scipy.signal
import scipy.special
from helpers import variable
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
def test_second_derivative_through_convolution_and_pooling(library, quick_mode, rng, mode):
    def gradient_norm(x, W):
        y = lcn.PoolLayer(lcn.ConvLayer(x, (2, 2, 2, 2), W=W).output, 2, mode=mode).output
        return sum((g**2).sum() for g in library.grad((y**3).sum(), [x, W]))

    inputs = [rng.standard_normal(shape) for shape in [(2, 2, 5, 5), (2, 2, 2, 2)]]
    library.gradient.verify_grad(
        gradient_norm, inputs, rng=np.random.RandomState(0), n_tests=1, mode=quick_mode
    )


def test_convolution_of_a_batch_too_large_to_unfold_at_once(library, quick_mode, rng):
    x = rng.standard_normal((7, 3, 40, 40))
    symbol = variable(library, "float64")
    layer = lcn.ConvLayer(symbol, (2, 3, 3, 3), rng=0)
    outputs = [layer.output, *library.grad((layer.output**2).sum(), [symbol, layer.W])]
    function = library.function([symbol], outputs, mode=quick_mode)
    y, to_input, to_filters = zip(*(function(sample[None]) for sample in x), strict=True)
    expected = np.concatenate(y), np.concatenate(to_input), sum(to_filters)
    for whole, joined in zip(function(x), expected, strict=True):
        assert_allclose(whole, joined, atol=1e-9)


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


def test_wrong_number_of_maps_fails_when_run(library, quick_mode):
    x = variable(library)
    function = library.function([x], lcn.ConvLayer(x, (4, 2, 3, 3)).output, mode=quick_mode)
    with pytest.raises(ValueError, match=r"maps|channels|stack size"):
        function(np.ones((1, 3, 5, 5), "float32"))


def test_arrays_are_refused():
    with pytest.raises(TypeError, match="Theano or PyTensor variable"):
        lcn.PoolLayer(np.ones((1, 1, 4, 4)), 2)
