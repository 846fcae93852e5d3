"""The fused kernels on shapes that exercise their tiles and lanes."""

import contextlib
import tracemalloc

import numba
import numpy as np
import pytest
import reference
from helpers import (
    BORDERS,
    MOMENTS,
    WINDOWED,
    assert_is_gradient,
    each_case,
    kernel_gradient,
    normalize,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lcn
from lcn import kernels
from lcn.kernels import activation, chain, pooling, window
from lcn.kernels.runtime import program
from lcn.kernels.simd import moves
from lcn.kernels.window import tiling
from lcn.settings import Activation, Chain, Local, Pooling, Response
from lcn.windows import Window


@st.composite
def windowed_cases(draw, planes, sizes):
    method = draw(st.sampled_from(WINDOWED + MOMENTS))
    shape = draw(st.integers(1, 5)), draw(st.sampled_from([1, 2, 3, 9, 18])), *draw(planes)
    shapes = st.tuples(*[st.sampled_from(sizes)] * (len(shape) - 2))
    options = dict(
        kernel_shape=draw(shapes.filter(lambda shape: np.prod(shape) < 200)),
        sigma=draw(st.sampled_from([0.7, 2.0, np.inf])),
        border=draw(st.sampled_from(BORDERS)),
    )
    if method not in ("subtractive", *MOMENTS):
        options["threshold"] = draw(st.sampled_from([1e-2, 0.8]))
        options["epsilon"] = draw(st.sampled_from([0, 0.3]))
    if method not in ("subtractive", "pinto", *MOMENTS):
        options["floor"] = draw(st.sampled_from(["mean", None]))
    if method not in ("jarrett", "pinto"):
        options["across_maps"] = draw(st.booleans())
    if valid := draw(st.sampled_from([None, None, 0.15, 0.9])):
        sizes = [size if draw(st.booleans()) else 1 for size in shape[:2]]
        options["mask"] = np.random.default_rng(2).random((*sizes, *shape[2:])) < valid
    return method, options, shape


def planes(*longest, shortest=1):
    return st.tuples(*[st.integers(shortest, size) for size in longest])


def check_against_reference(method, options, shape):
    x, g = np.random.default_rng(0).standard_normal((2, *shape))
    x = np.where(options.get("mask", True), x, np.nan)
    axes = {} if method in ("lrn", "gcn") else dict(axes=tuple(range(2, x.ndim)))
    expected = reference.normalize(method, x, **options)
    for fused in True, False:
        y = normalize(x, method, channel_axis=1, fused=fused, **axes, **options)
        assert_allclose(y, expected, atol=1e-7 if method == "deviation" else 1e-10)
    single = normalize(x.astype("float32"), method, channel_axis=1, **axes, **options)
    assert_allclose(single, expected, atol=1e-4, rtol=1e-5)
    gradient = kernel_gradient(method, x, g, **options)
    assert_is_gradient(gradient, method, x, g, rtol=1e-4, **options)


@contextlib.contextmanager
def tiled(**changes):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in changes.items():
            patch.setattr(tiling, name, value)
        window._plan.cache_clear()
        try:
            yield
        finally:
            window._plan.cache_clear()


small_cases = windowed_cases(planes(90) | planes(30, 70) | planes(7, 9, 20), [1, 3, 5, 9, 19, 41])


@settings(max_examples=200)
@given(small_cases)
def test_whole_planes(case):
    check_against_reference(*case)


@settings(max_examples=80)
@given(
    windowed_cases(planes(900) | planes(90, 110, shortest=30) | planes(40, 35, 45), [1, 3, 5]),
    st.sampled_from([0, 0.5, 3, 8]),
)
def test_planes_in_pieces(case, planes_in_a_wave):
    method, options, shape = case
    if (mask := options.get("mask")) is not None:
        options["mask"] = mask[:2, :2]
    wave = int(planes_in_a_wave * np.prod(shape[2:]) * 8)
    with tiled(PIECE_BYTES=2048, WHOLE_BYTES=0, WAVE_BYTES=wave):
        check_against_reference(method, options, (*np.minimum(shape[:2], 2), *shape[2:]))


@settings(max_examples=80)
@given(small_cases, st.sampled_from([1, 2, 4]))
def test_every_layout_gives_the_same_bits(case, stack):
    (method, options, shape), found = case, []
    x, g = np.random.default_rng(0).standard_normal((2, *shape))
    for in_lanes in False, True:

        def layout(shape, planes, maps, dtype, _, in_lanes=in_lanes):
            return tiling._layout(shape, tiling.lanes_for(dtype), in_lanes, stack)

        with tiled(layout=layout):
            y = normalize(x, method, channel_axis=1, axes=tuple(range(2, x.ndim)), **options)
            found.append([y, kernel_gradient(method, x, g, **options)])
    assert_array_equal(*found)


@settings(max_examples=40)
@given(st.sampled_from([1, 3, 5, 19]), st.sampled_from([0.75, 1.0]), planes(3, 20, 30, 50))
def test_response_norm(size, beta, shape):
    check_against_reference("lrn", dict(size=size, alpha=0.2, beta=beta), shape)


def test_global_norm_of_samples_in_pieces():
    check_against_reference("gcn", {}, (2, 3, 301, 331))


@settings(max_examples=60)
@given(
    st.sampled_from([None, Activation("tanh"), Activation("abs"), Activation("relu", 0.5)]),
    st.sampled_from(["lcn", "jarrett", "lrn", None]),
    st.sampled_from([None, Pooling((2, 2), (2, 2), "max"), Pooling((3, 2), (2, 1), "mean")]),
    st.sampled_from([(1, 2, 9, 12), (5, 20, 7, 7), (3, 7, 21, 18), (1, 9, 110, 95)]),
)
def test_a_chain_equals_its_links(function, method, pools, shape):
    local = Local(Window.checked(5, 1.5), "zero", method == "jarrett", True, "power", 1e-4, True)
    norm = Response(3, 0.2, 0.75, 2.0) if method == "lrn" else method and local
    x = np.random.default_rng(0).integers(-9, 9, shape) / 4
    active = activation.forward(function, x) if function else x
    normalized = kernels.normalize(norm, active, x.dtype) if norm else active
    y = pooling.gather(pools, normalized, normalized) if pools else normalized
    grad = g = np.random.default_rng(1).standard_normal(y.shape)
    grad = pooling.scatter(pools, normalized, grad) if pools else grad
    grad = kernels.normalize_gradient(norm, active, grad) if norm else grad
    grad = activation.backward(function, x, grad) if function else grad
    assert_array_equal(chain.forward(Chain(function, norm, pools), x), y)
    assert_allclose(chain.backward(Chain(function, norm, pools), x, g), grad, atol=1e-12)


@pytest.mark.parametrize("across_maps", [False, True])
@pytest.mark.parametrize("border", BORDERS)
def test_flat_stays_flat_between_holes(rng, border, across_maps):
    x = np.full((2, 3, 30, 50), 30001.7, "float32")
    x[..., 25:] = 0.3
    mask = rng.random(x.shape) < 0.3
    mask[..., 21:29] = False  # Wide enough that no window sees both sides.
    options = dict(mask=mask, border=border, across_maps=across_maps)
    for result in lcn.subtractive_norm(x, **options), lcn.local_moments(x, **options)[1]:
        assert not (result[..., 4:-4, 4:-4] if border == "zero" else result).any()


@pytest.mark.parametrize("magnitude", [1e15, 1e18, 1e20, 1e30])
@each_case
def test_huge_values_give_the_right_result_or_nan(rng, method, options, magnitude):
    options = dict(beta=1.0) if method == "lrn" and options else options
    x, g = rng.standard_normal((2, 2, 3, 9, 11))
    both = [
        [
            lcn.normalize(a, method, **options),
            kernel_gradient(method, a, g.astype(a.dtype), **options),
        ]
        for a in ((x * magnitude).astype("float32"), x * magnitude)
    ]
    for found, expected in zip(*both, strict=True):
        right = abs(found - expected) <= 1e-4 * abs(expected).max() + 1e-37
        assert right.all() if magnitude <= 1e15 else (right | np.isnan(found)).all()


@pytest.mark.parametrize("shape", [(1, 2, 510, 530), (1, 1, 2, 140_000), (1, 1, 140_000, 2)])
def test_large_planes(shape):
    check_against_reference("lcn", dict(kernel_shape=5), shape)


@pytest.mark.parametrize("shape", [(2, 3, 101, 131), (1, 7, 128, 128), (3, 6, 1, 4097)])
def test_response_norm_on_planes_in_pieces(shape):
    check_against_reference("lrn", dict(size=5, alpha=0.2), shape)


@each_case
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (40, 3, 1, 1)])
def test_maps_of_one_pixel(method, options, shape):
    if method in WINDOWED:  # Otherwise most results are 0, and the reference's slope is noise.
        options = options | dict(border="zero")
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
        ("lrn", "uint8", 3),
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
def test_the_bounds_check_catches_a_step_that_strays():
    def clear_from(start):
        array, steps = np.ones(32), program.Program(np.dtype("float64"), 1, 0)
        steps.add(moves.clear, steps.argument(32) + start, 32)
        steps.run(array)
        return array

    assert not clear_from(0).any()
    for start in -1, 1:
        with pytest.raises(IndexError):
            clear_from(start)


def test_denormal_numbers_work_again_after_a_kernel():
    lcn.local_contrast_norm(np.ones((9, 9), "float32"))
    assert (np.float32([1e-30]) * np.float32(1e-10)).view("int32") > 0


@each_case
def test_what_the_scratch_held_before_does_not_matter(rng, monkeypatch, method, options):
    x, g = rng.standard_normal((2, 5, 3, 7, 11))
    expected = lcn.normalize(x, method, **options), kernel_gradient(method, x, g, **options)
    monkeypatch.setattr(np, "empty", lambda shape, dtype=float: np.full(shape, np.nan, dtype))
    program._scratch.memory[:] = 255  # NaN in either precision.
    assert_array_equal(lcn.normalize(x, method, **options), expected[0])
    program._scratch.memory[:] = 255
    assert_array_equal(kernel_gradient(method, x, g, **options), expected[1])


def test_forward_needs_only_its_output_and_small_scratch():
    x = np.ones((1, 1, 3000, 3000), "float32")
    lcn.local_contrast_norm(x[..., :9, :9])
    tracemalloc.start()
    lcn.local_contrast_norm(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes <= peak < x.nbytes + 2e6 * lcn.get_num_threads()
