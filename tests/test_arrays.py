"""Values on NumPy arrays, fused and plain."""

import numpy as np
import pytest
import reference
from helpers import METHODS, WINDOWED, awkward_maps, each_case, kernel_gradient
from numpy.testing import assert_allclose, assert_array_equal

import lcn

both_paths = pytest.mark.parametrize("fused", [True, False], ids=["fused", "plain"])


@both_paths
@each_case
@pytest.mark.parametrize(("dtype", "atol"), [("float32", 1e-5), ("float64", 1e-12)])
def test_matches_reference(rng, method, options, fused, dtype, atol):
    x = rng.standard_normal((3, 4, 13, 21)).astype(dtype)
    before = x.copy()
    y = lcn.normalize(x, method, fused=fused, **options)
    assert y.dtype == dtype
    assert_allclose(y, reference.normalize(method, x, **options), atol=atol, rtol=0)
    assert_array_equal(x, before)


@both_paths
@pytest.mark.parametrize("border", ["zero", "renormalize"])
@pytest.mark.parametrize("method", ["lcn", "jarrett", "standardize"])
def test_photographs_with_flat_regions(photos, method, border, fused):
    options = dict(floor=None, border=border)
    expected = reference.normalize(method, photos, **options)
    assert (abs(expected) < 1e-6).mean() > 0.05
    assert_allclose(lcn.normalize(photos, method, fused=fused, **options), expected, atol=1e-4)


def test_gaussian_filter():
    assert_allclose(lcn.gaussian_filter(), reference.window(9, 2.0))
    assert_allclose(lcn.gaussian_filter((3, 7), 0.8), reference.window((3, 7), 0.8))
    assert_allclose(lcn.gaussian_filter(5, np.inf), np.full((5, 5), 1 / 25))
    assert_array_equal(lcn.gaussian_filter(1), [[1.0]])


def test_zero_border_leaves_the_classic_rim():
    for y in (
        lcn.local_contrast_norm(np.ones((32, 32)), border="zero"),
        lcn.NormLayer(np.ones((32, 32))).output,
    ):
        assert y[0, 0] == pytest.approx(2.49, abs=0.005)


@pytest.mark.parametrize("method", ["lcn", "jarrett", "subtractive", "standardize", "pinto"])
def test_an_offset_changes_no_centred_result(rng, method):
    d = 10 * rng.standard_normal((1, 2, 40, 40))
    assert_allclose(lcn.normalize(d + 30000, method), lcn.normalize(d, method), atol=1e-9)


@both_paths
@pytest.mark.parametrize("level", [0.1, 255, 65535])
@pytest.mark.parametrize("method", ["lcn", "jarrett", "subtractive", "standardize", "pinto"])
def test_flat_stays_flat(method, level, fused):
    x = np.full((1, 3, 30, 30), level, "float32")
    assert not lcn.normalize(x, method, border="zero", fused=fused)[..., 4:-4, 4:-4].any()
    for border in "renormalize", "reflect", "mirror", "nearest":
        assert not lcn.normalize(x, method, border=border, fused=fused).any()
    assert not lcn.global_contrast_norm(x, fused=fused).any()


@both_paths
def test_jarrett_compares_maps(fused):
    x = np.stack([np.full((32, 32), 1.0), np.full((32, 32), 3.0)])[None]
    y = lcn.jarrett_norm(x, border="renormalize", fused=fused)
    assert_allclose(y[0], [np.full((32, 32), -1), np.full((32, 32), 1)], atol=1e-12)
    # The zero border's rim raises s there, and with it the mean floor.
    inner = lcn.jarrett_norm(x, floor=None, border="zero", fused=fused)[0, :, 8:-8, 8:-8]
    assert_allclose(inner, [np.full((16, 16), -1), np.full((16, 16), 1)], atol=1e-12)
    centre = lcn.jarrett_norm(x, border="zero", fused=fused)[0, :, 16, 16]
    assert_allclose(centre, [-1, 1], atol=0.03)


@both_paths
@pytest.mark.parametrize("across_maps", [False, True])
def test_variance_does_not_cancel_under_an_offset(fused, across_maps):
    ramp = (1000 + 0.01 * np.arange(1024)).astype("float32").reshape(32, 32)
    x = np.stack([ramp, ramp.T])[None]
    options = dict(border="renormalize", across_maps=across_maps)
    y = lcn.local_standardize(x, fused=fused, **options)
    assert_allclose(y, reference.standardize(x, **options), atol=1e-5)


@both_paths
def test_lrn_larger_than_the_maps(rng, fused):
    x = 30 * rng.standard_normal((2, 30, 5, 5))
    expected = x / (2 + 1e-4 * (x**2).sum(axis=1, keepdims=True)) ** 0.75
    assert_allclose(lcn.local_response_norm(x, 61, fused=fused), expected)


@pytest.mark.parametrize("beta", [0, 0.5, 0.75, 1, 2.3])
@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("float64", 1e-13)])
def test_lrn_power_over_many_octaves(beta, dtype, rtol):
    x = np.geomspace(1e-6, 1e6, 700).astype(dtype).reshape(1, 1, 7, 100)
    options = dict(size=1, alpha=1.0, beta=beta, k=1e-9)
    assert_allclose(lcn.local_response_norm(x, **options), reference.lrn(x, **options), rtol=rtol)


@pytest.mark.parametrize(("dtype", "largest"), [("float32", 1e19), ("float64", 1e150)])
def test_lrn_default_power_is_right_to_the_last_digits(dtype, largest):
    x = np.geomspace(1e-12, largest, 7000).astype(dtype).reshape(1, 1, 70, 100)
    options = dict(size=1, alpha=1.0, k=1e-30)
    expected = reference.lrn(x.astype("float64"), **options)
    assert_allclose(lcn.local_response_norm(x, **options), expected, rtol=4 * np.finfo(dtype).eps)


def test_lrn_matches_pytorch(rng):
    torch = pytest.importorskip("torch")
    x = 50 * rng.standard_normal((2, 7, 5, 6))
    expected = torch.nn.functional.local_response_norm(torch.from_numpy(x), 5, alpha=1e-4)
    assert_allclose(lcn.local_response_norm(x, 5, alpha=1e-4 / 5, k=1.0), expected.numpy())


@pytest.mark.parametrize("method", METHODS)
def test_finite_on_flat_maps(rng, method):
    x = awkward_maps()
    assert np.isfinite(lcn.normalize(x, method)).all()
    assert np.isfinite(kernel_gradient(method, x, rng.standard_normal(x.shape, "float32"))).all()


@both_paths
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@each_case
def test_nan_reaches_exactly_its_dependents(rng, method, options, fused):
    x = rng.standard_normal((3, 7, 22, 23))
    clean = lcn.normalize(x, method, fused=fused, **options)
    x[1, 0, 1, -1] = np.nan
    y = lcn.normalize(x, method, fused=fused, **options)
    assert_array_equal(np.isnan(y), np.isnan(reference.normalize(method, x, **options)))
    x[1, 0, 1, -1] = np.inf
    assert_array_equal(lcn.normalize(x, method, fused=fused, **options)[::2], clean[::2])


@pytest.mark.parametrize("border", ["zero", "renormalize"])
@pytest.mark.parametrize("method", WINDOWED)
def test_window_of_one(rng, method, border):
    x = rng.standard_normal((2, 3, 5, 6))
    x[0, 0, 0, 0] = np.nan
    options = dict(kernel_shape=1, border=border)
    expected = reference.normalize(method, x, **options)
    assert_allclose(lcn.normalize(x, method, **options), expected, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(70, 3, 7, 9), (3, 2, 730, 740)])
def test_samples_are_independent(rng, method, shape):
    x = rng.standard_normal(shape, "float32")
    assert_array_equal(lcn.normalize(x, method)[1:2], lcn.normalize(x[1:2], method))
