"""The fused kernels on shapes that exercise their tiles and lanes."""

import tracemalloc

import numba
import numpy as np
import pytest
import reference
from helpers import WINDOWED, assert_is_gradient, each_case, kernel_gradient
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lcn
from lcn.kernels import blocks as simd
from lcn.kernels import plans, tiles, views

odd = st.sampled_from([1, 3, 5, 9, 11, 19, 35, 41])


@st.composite
def windowed_cases(draw):
    method = draw(st.sampled_from(WINDOWED))
    options = dict(
        kernel_shape=draw(st.tuples(odd, odd).filter(lambda pair: pair[0] * pair[1] < 400)),
        sigma=draw(st.sampled_from([0.7, 2.0, np.inf])),
        border=draw(st.sampled_from(["zero", "renormalize"])),
    )
    if method != "subtractive":
        options["threshold"] = draw(st.sampled_from([1e-2, 0.8]))
    if method not in ("subtractive", "pinto"):
        options["floor"] = draw(st.sampled_from(["mean", None]))
    if method not in ("jarrett", "pinto"):
        options["across_maps"] = draw(st.booleans())
    return method, options


cases = windowed_cases() | st.tuples(
    st.just("lrn"), st.fixed_dictionaries(dict(size=odd, alpha=st.just(0.2)))
)
maps = st.sampled_from([1, 2, 3, 5, 9, 18])
shapes = st.tuples(st.integers(1, 5), maps, st.integers(1, 45), st.integers(1, 70))


def check_against_reference(method, options, shape):
    x, g = np.random.default_rng(0).standard_normal((2, *shape))
    expected = reference.normalize(method, x, **options)
    for fused in True, False:
        y = lcn.normalize(x, method, channel_axis=1, fused=fused, **options)
        assert_allclose(y, expected, atol=1e-10)
    single = lcn.normalize(x.astype("float32"), method, channel_axis=1, **options)
    assert_allclose(single, expected, atol=1e-4)
    gradient = kernel_gradient(method, x, g, **options)
    assert_is_gradient(gradient, method, x, g, rtol=1e-4, **options)


@settings(max_examples=150)
@given(cases, shapes)
def test_whole_planes(case, shape):
    check_against_reference(*case, shape)


@settings(max_examples=100)
@given(cases, st.tuples(st.just(2), st.integers(1, 3), st.integers(30, 110), st.integers(30, 110)))
def test_planes_in_pieces(case, shape):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "_PIECE_BYTES", 2048)
        patch.setattr(plans, "_WHOLE_BYTES", 0)
        patch.setattr(plans, "_WHOLE_BYTES_WITH_MEAN", 0)
        plans.plan.cache_clear()
        check_against_reference(*case, shape)
    plans.plan.cache_clear()


@pytest.mark.parametrize("shape", [(1, 2, 510, 530), (1, 1, 2, 140_000), (1, 1, 140_000, 2)])
def test_large_planes(shape):
    check_against_reference("lcn", dict(kernel_shape=5), shape)


@pytest.mark.parametrize("shape", [(2, 3, 101, 131), (1, 7, 128, 128), (3, 6, 1, 4097)])
def test_response_norm_on_planes_in_pieces(shape):
    check_against_reference("lrn", dict(size=5, alpha=0.2), shape)


@each_case
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (40, 3, 1, 1)])
def test_maps_of_one_pixel(method, options, shape):
    check_against_reference(method, options, shape)


@pytest.mark.parametrize(
    ("method", "dtype", "maps"),
    [
        ("lcn", "uint8", 3),
        ("pinto", "uint8", 4),
        ("subtractive", "uint8", 1),
        ("jarrett", "float32", 3),
        ("subtractive", "float64", 2),
        ("subtractive", "float32", 7),
        ("gcn", "uint8", 3),
        ("gcn", "uint16", 1),
    ],
)
@pytest.mark.parametrize("shape", [(1, 640, 531), (2, 208, 256), (900, 9, 11)])
def test_channels_last_images_equal_their_floats(rng, method, dtype, maps, shape):
    x = rng.integers(0, 256, (*shape, maps)).astype(dtype).transpose(0, 3, 1, 2)
    floats = x.astype("float64" if dtype == "float64" else "float32", order="C")
    assert_array_equal(lcn.normalize(x, method), lcn.normalize(floats, method))


@each_case
def test_float32_gradient_matches_float64(photos, rng, method, options):
    x = photos + rng.standard_normal(photos.shape, "float32")
    g = rng.standard_normal(x.shape, "float32")
    expected = kernel_gradient(method, x.astype("float64"), g.astype("float64"), **options)
    error = kernel_gradient(method, x, g, **options) - expected
    assert np.linalg.norm(error) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="needs NUMBA_BOUNDSCHECK=1")
def test_the_bounds_check_catches_a_block_that_strays():
    @numba.njit
    def clear_block(array, start):
        view = views.view_of(array, 0)
        views.put(view, start, simd.width_of(view), simd.full(view, 0))

    array = np.ones(simd.ROWS * simd.REGISTER_BYTES // 8)
    clear_block(array, 0)
    assert not array.any()
    for start in -1, 1:
        with pytest.raises(IndexError):
            clear_block(array, start)


def test_denormal_numbers_work_again_after_a_kernel():
    lcn.local_contrast_norm(np.ones((9, 9), "float32"))
    assert (np.float32([1e-30]) * np.float32(1e-10)).view("int32") > 0


@each_case
def test_what_the_scratch_held_before_does_not_matter(rng, monkeypatch, method, options):
    x, g = rng.standard_normal((2, 5, 3, 7, 11))
    expected = lcn.normalize(x, method, **options), kernel_gradient(method, x, g, **options)
    monkeypatch.setattr(np, "empty", lambda shape, dtype=float: np.full(shape, np.nan, dtype))
    assert_array_equal(lcn.normalize(x, method, **options), expected[0])
    assert_array_equal(kernel_gradient(method, x, g, **options), expected[1])


def test_forward_needs_only_its_output_and_small_scratch():
    x = np.ones((1, 1, 3000, 3000), "float32")
    lcn.local_contrast_norm(x[..., :9, :9])
    tracemalloc.start()
    lcn.local_contrast_norm(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes <= peak < x.nbytes + 2e6 * numba.config.NUMBA_NUM_THREADS
