"""NormLayer in Theano or PyTensor graphs on the CPU."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import reference
from helpers import (
    METHODS,
    WINDOW_CASES,
    assert_masked_results,
    awkward_maps,
    each_case,
    kernel_gradient,
    masked_function,
    op_names,
    variable,
)
from numpy.testing import assert_allclose, assert_array_equal

import lcn


def value_and_gradient(library, dtype="float64", mode=None, **options):
    x, g = variable(library, dtype), variable(library, dtype)
    y = lcn.normalize(x, **options)
    return library.function([x, g], [y, library.grad((y * g).sum(), x)], mode=mode)


@each_case
def test_fused_matches_reference_and_passes_verify_grad(library, rng, method, options):
    x = rng.standard_normal((2, 3, 6, 7))
    function = value_and_gradient(library, method=method, **options)
    assert_allclose(function(x, x)[0], reference.normalize(method, x, **options), atol=1e-12)
    library.gradient.verify_grad(
        lambda a: lcn.normalize(a, method, **options), [x], rng=np.random.RandomState(0), n_tests=1
    )


def test_compiled_graph_runs_the_kernels(library, rng, monkeypatch):
    function = value_and_gradient(library, "float32")
    assert op_names(function).count("lcn.Normalize") == 1
    calls = []
    for name in "normalize", "normalize_gradient":
        run = getattr(lcn.kernels, name)
        monkeypatch.setattr(lcn.kernels, name, lambda *a, run=run: calls.append(run) or run(*a))
    function(*rng.standard_normal((2, 2, 3, 8, 8), "float32"))
    assert {run.__name__ for run in calls} == {"normalize", "normalize_gradient"}


def test_bytes_give_the_values_and_gradients_of_their_floats(library, rng):
    x, g = variable(library, "uint8"), variable(library, library.config.floatX)
    outputs = [lcn.NormLayer(a).output for a in (x, x.astype(g.dtype))]
    outputs += [library.grad((y * g).sum(), x) for y in outputs]
    images = rng.integers(0, 256, (2, 3, 8, 9), "uint8")
    results = library.function([x, g], outputs)(images, rng.random(images.shape, "float32"))
    assert results[0].dtype == g.dtype and results[2].any()
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[2], results[3])


@each_case
def test_plain_matches_reference_and_kernel(library, quick_mode, rng, method, options):
    function = value_and_gradient(library, mode=quick_mode, method=method, fused=False, **options)
    assert not any(name.startswith("lcn") for name in op_names(function))
    for x in rng.standard_normal((2, 3, 3, 7)), awkward_maps().astype("float64"):
        g = rng.standard_normal(x.shape)
        y, gradient = function(x, g)
        assert_allclose(y, reference.normalize(method, x, **options), atol=1e-9)
        assert np.isfinite(gradient).all()
        # On a constant map s and c tie but for rounding, and either's gradient is right.
        varied = np.ptp(x, axis=(1, 2, 3)) > 0
        expected = kernel_gradient(method, x, g, **options)
        assert_allclose(gradient[varied], expected[varied], atol=1e-8, rtol=1e-8)


@pytest.mark.parametrize("method", ["lcn", "jarrett", "standardize"])
def test_rewrites_keep_flat_regions_flat(library, photos, quick_mode, method):
    x, options = variable(library), dict(floor=None, border="renormalize")
    mode = None if method == "lcn" else quick_mode
    function = library.function([x], lcn.normalize(x, method, fused=False, **options), mode=mode)
    batch = photos[..., 30:90, 60:130].astype("float32")
    assert_allclose(function(batch), reference.normalize(method, batch, **options), atol=1e-4)


def test_equals_the_classic_recipe(theano, rng):
    T, x = theano.tensor, variable(theano)
    window = lcn.gaussian_filter().astype("float32")[None, None]

    def blur(a):
        return T.nnet.conv2d(a, window, border_mode="full")[:, :, 4:-4, 4:-4]

    maps = x.reshape((-1, 1, x.shape[2], x.shape[3]))
    centred = maps - blur(maps)
    sigma = T.sqrt(blur(centred**2))
    divisor = T.maximum(T.maximum(sigma.mean(axis=(2, 3), keepdims=True), sigma), 1e-4)
    outputs = [lcn.NormLayer(x, fused=fused).output for fused in (True, False)]
    function = theano.function([x], [(centred / divisor).reshape(x.shape), *outputs])
    classic, fused, plain = function(rng.standard_normal((3, 4, 20, 24), "float32"))
    assert_allclose(fused, classic, atol=1e-5)
    assert_allclose(plain, classic, atol=1e-5)
    assert "AbstractConv2d" in theano.printing.debugprint(outputs[1], file="str")


@pytest.mark.parametrize("fused", [True, False])
def test_a_tie_goes_to_the_first_argument(library, quick_mode, fused):
    # s = c = threshold = 2. Through s alone, x / |x| has no gradient; through the others it has.
    options = dict(method="divisive", kernel_shape=1, threshold=2.0, fused=fused)
    function = value_and_gradient(library, mode=quick_mode, **options)
    _, gradient = function(np.full((1, 1, 4, 4), 2.0), np.arange(16.0).reshape(1, 1, 4, 4))
    assert_allclose(gradient, 0, atol=1e-15)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("dtype", "floatX"), [("float32", "float64"), ("float64", "float32")])
def test_input_type_is_kept_whatever_floatx_is(library, monkeypatch, method, fused, dtype, floatX):
    monkeypatch.setattr(library.config, "floatX", floatX)
    x = variable(library, dtype)
    y = lcn.normalize(x, method, fused=fused)
    assert y.type == x.type
    assert library.grad(y.sum(), x).dtype == dtype
    assert lcn.normalize(variable(library, "uint8"), method, fused=fused).dtype == floatX


def test_other_layouts(library, quick_mode, rng):
    photo, image, grey = rng.standard_normal((9, 8, 3)), *(variable(library, "float64", 3),) * 2
    one_map = variable(library, "float64", 2)
    outputs = [
        lcn.jarrett_norm(image, channel_axis=-1),
        lcn.global_contrast_norm(grey[:, None, :, :]),
        lcn.local_contrast_norm(one_map),
    ]
    results = library.function([image, one_map], outputs, mode=quick_mode)(photo, photo[..., 0])
    assert_array_equal(results[0], lcn.jarrett_norm(photo, channel_axis=-1))
    assert_array_equal(results[1], lcn.global_contrast_norm(photo[:, None]))
    assert_array_equal(results[2], lcn.local_contrast_norm(photo[..., 0]))


@pytest.mark.parametrize("method", ["lcn", "subtractive", "standardize", "lrn", "gcn"])
def test_second_derivative(library, quick_mode, rng, method):
    options = {} if method in ("lrn", "gcn") else dict(kernel_shape=3)
    x, direction = variable(library, "float64"), rng.standard_normal((2, 2, 5, 6))
    first = library.grad((lcn.normalize(x, method, **options) ** 3).sum(), x)
    second = library.grad((first * direction).sum(), x)
    function = library.function([x], [first, second], mode=quick_mode)
    at = rng.standard_normal(direction.shape)
    difference = (function(at + 1e-6 * direction)[0] - function(at - 1e-6 * direction)[0]) / 2e-6
    assert_allclose(function(at)[1], difference, atol=1e-5)


def test_forward_derivative_of_a_gradient_on_pytensor(library, rng):
    if library.__name__ == "theano":
        pytest.skip("needs PyTensor")
    x, (at, direction) = variable(library, "float64", 1), rng.standard_normal((2, 6))
    gradient = library.grad((lcn.subtractive_norm(x, 3) ** 3).sum(), x)
    tangent = library.gradient.pushforward(gradient, x, library.shared(direction))
    function = library.function([x], [gradient, tangent])
    ahead, behind = (function(at + step * direction)[0] for step in (1e-6, -1e-6))
    assert_allclose(function(at)[1], (ahead - behind) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("fused", [True, False], ids=["fused", "plain"])
@pytest.mark.parametrize(("method", "options", "shape"), WINDOW_CASES)
def test_other_windows_and_masks(library, quick_mode, fused, method, options, shape):
    function, values, g = masked_function(library, method, options, shape, fused, quick_mode)
    y, gradient = function(values, g, np.isfinite(values))
    assert_masked_results(y, gradient, method, options, values, g, tolerance=1e-7)


def test_moments_under_a_constant_mask_pass_verify_grad(library, quick_mode, rng):
    x, options = rng.standard_normal((2, 2, 2, 7)), dict(kernel_shape=3, border="mirror")
    mask = np.arange(14).reshape(2, 7) % 5 > 0

    def moments(a):
        mean, deviation = lcn.local_moments(a, axes=-1, mask=mask, **options)
        return mean * deviation

    def gradient(a):
        return library.grad(moments(a).sum(), a)

    for function in moments, gradient:
        library.gradient.verify_grad(
            function, [x], rng=np.random.RandomState(0), n_tests=1, mode=quick_mode
        )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("method", "options"), [("pinto", {}), ("gcn", {}), ("lrn", {}), ("lrn", dict(beta=1))]
)
def test_huge_values_give_right_plain_results_or_nan(library, quick_mode, rng, method, options):
    function = value_and_gradient(
        library, "float32", quick_mode, method=method, fused=False, **options
    )
    x, g = rng.standard_normal((2, 1, 3, 4, 5), "float32")
    for scale in 1e12, 1e15, 1e16, 1e20:
        big = np.float32(scale) * x
        expected = (
            reference.normalize(method, big, **options),
            kernel_gradient(method, big.astype("float64"), g.astype("float64"), **options),
        )
        for found, wanted in zip(function(big, g), expected, strict=True):
            assert not (abs(found - wanted) > 1e-4 * abs(wanted).max()).any()
            assert scale > 1e12 or np.isfinite(found).all()


def test_floatx_of_float16_computes_in_float32(library, quick_mode, monkeypatch, photos):
    monkeypatch.setattr(library.config, "floatX", "float16")
    x = variable(library, "uint8")
    y = library.function([x], lcn.local_contrast_norm(x), mode=quick_mode)(photos)
    assert y.dtype == lcn.local_contrast_norm(variable(library, "float16")).dtype == "float32"
    assert_array_equal(y, lcn.local_contrast_norm(photos))


def test_debugprint_shows_the_method_and_its_window(library):
    y = lcn.local_response_norm(lcn.NormLayer(variable(library), (3, 5), method="jarrett").output)
    text = library.printing.debugprint(y, file="str")
    assert "lcn.Normalize{jarrett, 3x5, sigma=1.591, border=zero}" in text
    assert "lcn.Normalize{lrn, size=5}" in text


def test_forward_derivative_on_theano(theano, quick_mode, rng):
    x, (at, direction) = variable(theano, "float64"), rng.standard_normal((2, 1, 2, 5, 6))
    tangent = theano.gradient.Rop(lcn.local_contrast_norm(x, 3), x, theano.shared(direction))
    ahead, behind = (reference.lcn(at + step * direction, 3) for step in (1e-6, -1e-6))
    result = theano.function([x], tangent, mode=quick_mode)(at)
    assert_allclose(result, (ahead - behind) / 2e-6, atol=1e-6)


def test_pickled_function_runs_in_a_new_process(library, rng, tmp_path):
    function = value_and_gradient(library, "float32")
    inputs = list(rng.standard_normal((2, 2, 3, 8, 8), "float32"))
    (tmp_path / "saved").write_bytes(pickle.dumps((function, inputs, function(*inputs))))
    script = """
import pickle, numpy
function, inputs, expected = pickle.load(open("saved", "rb"))
numpy.testing.assert_array_equal(function(*inputs), expected)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_plain_graph_unpickles_without_lcn(library, tmp_path):
    output = lcn.NormLayer(variable(library), 3, fused=False).output
    (tmp_path / "saved").write_bytes(pickle.dumps(output))
    script = "import pickle, sys; sys.modules['lcn'] = None; pickle.load(open('saved', 'rb'))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_layer_attributes(library):
    x = variable(library)
    layer = lcn.NormLayer(x)
    assert layer.input is x and layer.params == [] and layer.output.type == x.type
