"""Windows of any axes, weights and border, masks and moments, on NumPy arrays."""

import math
import pickle

import numpy as np
import pytest
import reference
from helpers import BORDERS, MOMENTS, WINDOWED, normalize
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import filters

import lcn
from lcn.backends.nodes import Normalize
from lcn.settings import Local
from lcn.windows import Window

both_paths = pytest.mark.parametrize("fused", [True, False], ids=["fused", "plain"])


@st.composite
def cases(draw):
    """A method, its options, and an input as (samples, samples, maps, *axes)."""
    method, count = draw(st.sampled_from(WINDOWED + MOMENTS)), draw(st.integers(1, 3))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    x = rng.standard_normal((*rng.integers(1, 4, 3), *rng.integers(1, 8, count)))
    sizes = rng.choice([[1, 5, 21], [1, 3, 9], [1, 3, 5]][count - 1], count)
    options = dict(border=draw(st.sampled_from(BORDERS)))
    if draw(st.booleans()):
        options.update(kernel_shape=sizes, sigma=rng.choice([0.8, 3, math.inf], count))
    else:
        options["window"] = [a + a[::-1] for a in map(rng.random, sizes)]
    if method not in ("subtractive", *MOMENTS):
        options["epsilon"] = draw(st.sampled_from([0, 0.3]))
    if method not in ("jarrett", "pinto"):
        options["across_maps"] = draw(st.booleans())
    mask = rng.random(np.where(rng.random(x.ndim) < 0.7, x.shape, 1)) < 0.6
    return method, options, x, draw(st.sampled_from([None, mask])), list(rng.permutation(x.ndim))


@both_paths
@settings(max_examples=200)
@given(cases())
def test_any_window_in_any_layout(fused, case):
    method, options, x, mask, order = case

    def joined(a):
        return np.broadcast_to(a, x.shape).reshape(-1, *x.shape[2:])

    valid = True if mask is None else mask
    expected = reference.normalize(method, joined(x), mask=joined(valid), **options)
    y = normalize(
        np.where(valid, x, np.nan).transpose(order),
        method,
        axes=[order.index(axis) for axis in range(3, x.ndim)],
        channel_axis=order.index(2),
        mask=None if mask is None else mask.transpose(order),
        fused=fused,
        **options,
    )
    assert_allclose(y, expected.reshape(x.shape).transpose(order), atol=1e-9)


@pytest.mark.parametrize("border", ["reflect", "mirror", "nearest", "zero"])
def test_borders_are_those_of_scipy_even_beyond_the_map(rng, border):
    x, mode = rng.standard_normal((2, 7, 30)), border.replace("zero", "constant")
    blurred = ndimage.gaussian_filter(x, (2, 5, 3), mode=mode, truncate=2)
    y = lcn.subtractive_norm(x, sigma=(2, 5, 3), axes=(0, 1, 2), border=border)
    assert_allclose(y, x - blurred, atol=1e-12)


def test_sigma_alone_grows_the_window(rng):
    x = rng.standard_normal((1, 1, 5, 100))
    for method, sigma, size in ("lcn", 20, 81), ("lcn", 1, 9), ("pinto", (math.inf, 1.1), (3, 7)):
        expected = lcn.normalize(x, method, kernel_shape=size, sigma=sigma)
        assert_array_equal(lcn.normalize(x, method, sigma=sigma), expected)
    assert_array_equal(lcn.NormLayer(x, sigma=20).output, lcn.NormLayer(x, 81, sigma=20).output)
    assert lcn.gaussian_filter(sigma=20).shape == (81, 81)


def test_a_large_window_needs_a_sigma_except_in_the_classic_layer(rng):
    x = rng.standard_normal((1, 1, 5, 30))
    with pytest.raises(ValueError, match=r"kernel_shape=151.*sigma=37\.5"):
        lcn.local_contrast_norm(x, 151)
    assert_allclose(lcn.local_contrast_norm(x, 21), reference.lcn(x, 21), atol=1e-12)
    assert_allclose(lcn.pinto_norm(x, 23), reference.pinto(x, 23), atol=1e-12)
    expected = reference.jarrett(x, kernel_shape=23, border="zero")
    assert_allclose(lcn.NormLayer(x, 23, method="jarrett").output, expected, atol=1e-12)


@pytest.mark.parametrize("method", lcn.METHODS)
def test_one_axis_is_one_signal(rng, method):
    x = rng.standard_normal(40)
    assert_allclose(lcn.normalize(x, method), reference.normalize(method, x[None, None])[0, 0])


@pytest.mark.parametrize("method", ["lrn", "gcn"])
def test_five_axes_are_maps_first_without_a_window(rng, method):
    x = 30 * rng.standard_normal((2, 6, 3, 4, 5))
    assert_allclose(lcn.normalize(x, method), reference.normalize(method, x))


@pytest.mark.parametrize("ndim", range(1, 7))
def test_lrn_on_any_axis(rng, ndim):
    x = 30 * rng.standard_normal((4, 3, 6, 2, 5, 3)[:ndim])
    for axis in range(ndim):
        expected = reference.lrn(np.moveaxis(x, axis, 0)[None], 3)[0]
        y = lcn.local_response_norm(x, 3, channel_axis=axis)
        assert_allclose(y, np.moveaxis(expected, 0, axis))


@pytest.mark.parametrize(("axes", "channel_axis"), [(4, None), ((1, 2), 0), ((4, 0, 2), 3)])
def test_a_sample_of_gcn_is_its_axes_and_maps(rng, axes, channel_axis):
    x = rng.standard_normal((2, 3, 4, 5, 6))
    sample = (*np.atleast_1d(axes), *([] if channel_axis is None else [channel_axis]))
    expected = (x - x.mean(sample, keepdims=True)) / x.std(sample, keepdims=True)
    assert_allclose(lcn.global_contrast_norm(x, axes=axes, channel_axis=channel_axis), expected)


def test_frames_reach_the_back_end_without_a_copy(monkeypatch):
    monkeypatch.setattr(lcn.backends.numpy, "normalize", lambda settings, x, *_, fused: x)
    for shape, axes in ((2, 3, 4, 8, 8), (3, 4)), ((2, 4, 8, 8, 3), (2, 3)):
        video = np.zeros(shape)
        assert np.shares_memory(lcn.local_contrast_norm(video, axes=axes), video)


@both_paths
@pytest.mark.parametrize("method", ["lcn", "jarrett", "standardize", "pinto", "deviation"])
@pytest.mark.parametrize("level", [0.1, 255, 65535.7])
def test_flat_stays_flat_among_holes(rng, method, level, fused):
    x = np.full((1, 3, 7, 9, 30), level, "float32")
    x[..., :3] = rng.random((3, 7, 9, 3))
    for border in "renormalize", "mirror":
        options = dict(kernel_shape=5, axes=(2, 3, 4), channel_axis=1, border=border)
        y = normalize(x, method, mask=rng.random(x.shape) < 0.4, fused=fused, **options)
        assert y[..., :5].any() and not y[..., 5:].any()


@both_paths
def test_a_masked_array_comes_back_masked(rng, fused):
    x, keep = rng.standard_normal((51, 51)), np.arange(51) > 3
    x[25, 25] = np.nan
    y = lcn.local_contrast_norm(np.ma.masked_invalid(x), mask=keep, fused=fused)
    valid = np.isfinite(x) & keep
    assert_array_equal(y.mask, ~valid)
    assert_allclose(y.data, reference.lcn(x[None, None], mask=valid)[0, 0], atol=1e-12)
    assert not lcn.local_contrast_norm(x, mask=False, fused=fused).any()
    with pytest.raises(TypeError, match=r"only the windowed methods.*filled"):
        lcn.global_contrast_norm(np.ma.masked_invalid(x[0]))


def test_mscn_coefficients(photos):
    image = photos[1, 0].astype("float64")
    mean, square = (
        ndimage.gaussian_filter(a, 7 / 6, mode="nearest", truncate=2.5) for a in (image, image**2)
    )
    y = lcn.local_standardize(image, 7, sigma=7 / 6, floor=None, epsilon=1, border="nearest")
    assert_allclose(y, (image - mean) / (np.sqrt(abs(square - mean**2)) + 1), atol=1e-3)


def test_thresholds_of_sauvola_and_niblack(photos):
    image = photos[1, 0]
    mean, deviation = lcn.local_moments(image, 15, sigma=math.inf, border="mirror")
    sauvola = mean * (1 + 0.2 * (deviation / 127.5 - 1))
    assert_allclose(sauvola, filters.threshold_sauvola(image), atol=1e-3)
    assert_allclose(mean - 0.2 * deviation, filters.threshold_niblack(image), atol=1e-3)


def blur_with_zeros(a, size, sigma=2.0):
    weights = reference.window(size, sigma)
    return ndimage.correlate(a, weights[(None,) * (a.ndim - 2)], mode="constant")


def test_the_layer_of_theano_3d_convnet(rng):
    video = rng.standard_normal((2, 3, 2, 10, 11))

    def layer(*arguments, **options):
        return lcn.NormLayer(video, *arguments, axes=(3, 4), **options).output

    v = video - blur_with_zeros(video, 7)
    s = np.sqrt(blur_with_zeros(v**2, 7))
    assert_allclose(layer(7, method="subtractive"), v, atol=1e-12)
    assert_allclose(layer(7), v / np.maximum(s, s.mean((3, 4), keepdims=True)), atol=1e-12)
    v = video - blur_with_zeros(video, 5, math.inf)
    assert_allclose(layer(5, method="subtractive", sigma=math.inf), v, atol=1e-12)


def test_lecun_lcn_of_pylearn2(rng):
    x = 1 + rng.random((2, 3, 10, 11))
    s = np.sqrt(blur_with_zeros(x**2, 7))
    expected = (x - blur_with_zeros(x, 7)) / np.maximum(s, s.mean((2, 3), keepdims=True))
    y = lcn.subtractive_norm(x, 7, border="zero") * lcn.divisive_norm(x, 7, border="zero") / x
    assert_allclose(y, expected, atol=1e-12)


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
@pytest.mark.parametrize("border", ["zero", "renormalize"])
def test_nodes_pickled_with_the_first_fields(protocol, border):
    method = False, True, "power", 1e-4, True, False
    window = tuple.__new__(Window, (3, 5, 2.0))
    old = Normalize(tuple.__new__(Local, (window, border == "renormalize", *method)))
    new = Normalize(Local(Window.checked((3, 5), 2.0), border, *method))
    assert {pickle.loads(pickle.dumps(node, protocol)) for node in (old, new)} == {new}
