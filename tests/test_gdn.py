"""`GDNLayer` and its kernels against plain NumPy."""

import pickle

import numpy as np
import pytest
import reference
from helpers import op_names, variable
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lcn
from lcn.kernels import gdn
from lcn.kernels.runtime import threads


def kernel_results(inverse, x, weights, g):
    gain = gdn.forward(inverse, x, weights, gain_alone=True)
    gradients = (f(inverse, x, weights, gain, g) for f in (gdn.input_gradient, gdn.weight_gradient))
    return gdn.forward(inverse, x, weights), *gradients


@settings(max_examples=40)
@given(
    st.booleans(),
    st.integers(1, 37),
    st.sampled_from([1, 3, 16, 70]),
    st.sampled_from([(1, 1), (3, 5), (8, 8), (9, 31), (47, 50)]),
)
def test_kernels(inverse, samples, maps, plane):
    rng = np.random.default_rng(0)
    x, g = rng.standard_normal((2, min(samples, 1 + 2000 // np.prod(plane)), maps, *plane))
    weights = rng.random((maps, maps + 1)) + 0.01
    y, to_x, to_weights = found = kernel_results(inverse, x, weights, g)
    expected = reference.gdn_results(x, weights[:, -1], weights[:, :-1], inverse, g)
    for pair in zip((y, to_x, to_weights[:, -1], to_weights[:, :-1]), expected, strict=True):
        assert_allclose(*pair, atol=1e-10)
    with threads.limited(3):
        singles = kernel_results(inverse, *(a.astype("float32") for a in (x, weights, g)))
    with threads.limited(1):
        alone = kernel_results(inverse, *(a.astype("float32") for a in (x, weights, g)))
    for single, on_one_thread, double in zip(singles, alone, found, strict=True):
        assert_allclose(single, double, atol=1e-4 * abs(double).max())
        assert_array_equal(single, on_one_thread)


@pytest.mark.parametrize("inverse", [False, True])
def test_values_and_gradients(library, rng, inverse):
    x, beta, gamma = (rng.standard_normal(shape) for shape in [(2, 3, 4, 5), 3, (3, 3)])

    def normalize(x, beta, gamma):
        return lcn.GDNLayer(x, 3, inverse=inverse, beta=beta, gamma=gamma).output

    symbol = variable(library, "float64")
    expected = reference.gdn(x, abs(beta) + 1e-6, abs(gamma), inverse)
    assert_allclose(normalize(symbol, beta, gamma).eval({symbol: x}), expected)
    checking = dict(rng=np.random.RandomState(0), n_tests=1)
    library.gradient.verify_grad(normalize, [x, beta, gamma], **checking)


def test_layers_that_share_an_input_keep_their_own_values_beside_gradients(library, rng):
    x, images = variable(library), rng.standard_normal((2, 3, 4, 5), "float32")
    layers = [lcn.GDNLayer(x, 3), lcn.GDNLayer(x, 3, inverse=True), lcn.GDNLayer(2 * x, 3)]
    gradient = library.grad((layers[0].output ** 2).sum(), x)
    found = library.function([x], [*(layer.output for layer in layers), gradient])(images)
    for y, scale, inverse in zip(found, (1, 1, 2), (False, True, False), strict=False):
        expected = reference.gdn(scale * images, np.ones(3), 0.1 * np.eye(3), inverse)
        assert_allclose(y, expected, rtol=1e-5)


def test_second_derivatives(library, quick_mode, rng):
    def gradient_norm(x, gamma):
        loss = (lcn.GDNLayer(x, 2, gamma=gamma).output ** 3).sum()
        return sum((a**2).sum() for a in library.grad(loss, [x, gamma]))

    inputs = [rng.standard_normal(shape) for shape in [(2, 2, 2, 3), (2, 2)]]
    checking = dict(rng=np.random.RandomState(0), n_tests=1, mode=quick_mode)
    library.gradient.verify_grad(gradient_norm, inputs, **checking)


def test_plain_sgd_grows_weights_from_zero_and_makes_none_negative(library, rng):
    x, target = variable(library), variable(library)
    conv = lcn.ConvLayer(x, (3, 1, 3, 3), rng=0)
    layer = lcn.GDNLayer(conv.output, 3)
    loss = ((layer.output - target) ** 2).mean()
    steps = zip(layer.params, library.grad(loss, layer.params), strict=True)
    outputs = [loss, layer.b, layer.c, conv.output]
    train = library.function([x, target], outputs, updates=[(p, p - g / 4) for p, g in steps])
    names = op_names(train)
    assert "lcn.GDNWeightGradient" in names
    assert names.count("lcn.GDNGain") == 1 and "lcn.GDN" not in names  # The sums are made once.

    images = 2 * rng.standard_normal((4, 1, 12, 12), "float32")
    _, b, c, maps = pickle.loads(pickle.dumps(train))(images, np.zeros((4, 3, 10, 10), "float32"))
    assert_allclose(b, 1)
    assert_allclose(c, 0.1 * np.eye(3))
    wanted = np.array([[0, 0.3, 0], [0, 0.1, 0.2], [0.2, 0, 0]])
    goal = reference.gdn(maps, np.ones(3), wanted, False).astype("float32")
    for parameter in layer.params:
        parameter.set_value(parameter.get_value() * (parameter is layer.beta))
    history = [train(images, goal) for _ in range(1500)]
    assert all((b > 0).all() and (c >= 0).all() for _, b, c, _ in history)
    assert history[-1][0] < history[0][0] / 50
    assert_allclose(history[-1][2], wanted, atol=0.05)


def test_bad_input(library):
    x = variable(library)
    with pytest.raises(ValueError, match=r"takes 3 maps.*\(1, 4, 2, 2\)"):
        lcn.GDNLayer(x, 3).output.eval({x: np.ones((1, 4, 2, 2), "float32")})
    with pytest.raises(ValueError, match="maps is 3, but the input has 1"):
        lcn.GDNLayer(x[0, 0].dimshuffle("x", "x", 0, 1), 3)
    with pytest.raises(ValueError, match="gamma must have shape"):
        lcn.GDNLayer(x, 3, gamma=np.ones(3))
    with pytest.raises(ValueError, match="4 axes"):
        lcn.GDNLayer(x[0], 3)
    with pytest.raises(TypeError, match="GDNLayer"):
        lcn.GDNLayer(np.ones((1, 3, 2, 2)), 3)
