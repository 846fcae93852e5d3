"""Layouts, types and bad arguments."""

import numpy as np
import pytest
from helpers import METHODS, variable
from numpy.testing import assert_array_equal

import lcn

each_method = pytest.mark.parametrize("method", METHODS)


@each_method
def test_channels_last_photograph(rng, method):
    photo = rng.integers(0, 256, (48, 64, 3), "uint8")
    expected = lcn.normalize(photo.transpose(2, 0, 1)[None].astype("float32"), method)[0]
    y = lcn.normalize(photo, method, channel_axis=-1)
    assert y.dtype == "float32"
    assert_array_equal(y, expected.transpose(1, 2, 0))
    assert_array_equal(lcn.normalize(photo[None], method, channel_axis=3)[0], y)
    with pytest.raises(ValueError, match=r"\(48, 64, 3\).*channel_axis=-1.*channel_axis=0"):
        lcn.normalize(photo, method)
    with pytest.raises(ValueError, match=r"channel_axis=-1.*channel_axis=1"):
        lcn.normalize(photo[None], method)


def test_one_map_and_a_stack_of_maps(rng):
    x = rng.standard_normal((6, 10, 12))
    expected = lcn.local_contrast_norm(x[:, None])[:, 0]
    assert_array_equal(lcn.local_contrast_norm(x), expected)
    assert_array_equal(lcn.local_contrast_norm(x[2]), expected[2])


@pytest.mark.parametrize("method", ["jarrett", "pinto", "lrn", "gcn"])
def test_three_axes_are_ambiguous_when_maps_mix(method):
    with pytest.raises(ValueError, match=r"channel_axis=0.*x\[:, None\]"):
        lcn.normalize(np.zeros((60, 28, 28)), method)


def test_two_axes_are_ambiguous_for_gcn():
    with pytest.raises(ValueError, match=r"x\[None, None\].*x\[:, None, None\]"):
        lcn.global_contrast_norm(np.zeros((60, 784)))


def read_only(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


FORMS = {
    "fortran": lambda x, _: np.asfortranarray(x),
    "strided": lambda x, _: np.repeat(x, 2, axis=3)[..., ::2],
    "reversed": lambda x, _: x[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "big-endian": lambda x, _: x.astype(">f4"),
    "unaligned": lambda x, _: np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1).reshape(x.shape),
    "memory-mapped": read_only,
    "int64": lambda x, _: x.astype("int64"),
    "float16": lambda x, _: x.astype("float16"),
}


@pytest.mark.parametrize("method", ["lcn", "gcn"])
@pytest.mark.parametrize("form", FORMS)
def test_other_forms_give_the_same_result(rng, tmp_path, form, method):
    x = rng.integers(0, 256, (2, 3, 11, 13)).astype("float32")
    y = lcn.normalize(FORMS[form](x, tmp_path), method)
    assert type(y) is np.ndarray and y.dtype == np.dtype("float32")
    assert_array_equal(y, lcn.normalize(x, method))


@each_method
@pytest.mark.parametrize("shape", [(0, 3, 8, 8), (2, 0, 8, 8), (2, 3, 0, 8)])
def test_empty_batches(method, shape):
    assert lcn.normalize(np.zeros(shape), method).shape == shape


@pytest.mark.parametrize(
    ("x", "name"),
    [
        (np.ones((8, 8), complex), "complex"),
        (np.ones((8, 8), object), "object"),
        (np.ma.ones((8, 8)), "masked"),
    ],
)
def test_other_kinds_of_array_are_refused_by_name(x, name):
    with pytest.raises(TypeError, match=name):
        lcn.local_contrast_norm(x)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(kernel_shape=8), ValueError, "kernel_shape must be odd.*Use 7 or 9"),
        (dict(kernel_shape=(3, 4)), ValueError, "kernel_shape"),
        (dict(kernel_shape=-3), ValueError, "kernel_shape"),
        (dict(kernel_shape=0), ValueError, "kernel_shape"),
        (dict(kernel_shape=(3, 3, 3)), ValueError, "kernel_shape"),
        (dict(kernel_shape=1_000_001), ValueError, "kernel_shape must be at most 4095"),
        (dict(kernel_shape=9.0), TypeError, "kernel_shape"),
        (dict(sigma=0), ValueError, "sigma"),
        (dict(sigma=np.nan), ValueError, "sigma"),
        (dict(sigma="2"), TypeError, "sigma"),
        (dict(threshold=0), ValueError, "threshold"),
        (dict(threshold=-1), ValueError, "threshold"),
        (dict(threshold=1e-60), ValueError, "threshold"),
        (dict(border="reflect"), ValueError, "border"),
        (dict(floor=0.1), ValueError, "floor"),
        (dict(across_maps="no"), TypeError, "across_maps"),
        (dict(channel_axis=4), ValueError, "channel_axis"),
        (dict(method="batch"), ValueError, "method"),
        (dict(radius=4), TypeError, "radius"),
        (dict(method="lrn", kernel_shape=5), TypeError, "kernel_shape"),
        (dict(method="lrn", size=4), ValueError, "size must be odd"),
        (dict(method="lrn", k=0), ValueError, "k must"),
        (dict(method="subtractive", threshold=1), TypeError, "threshold"),
        (dict(method="jarrett", across_maps=False), TypeError, "across_maps"),
        (dict(method="gcn", bias=-1), ValueError, "bias"),
    ],
)
def test_bad_arguments_fail_at_construction(library, options, error, message):
    with pytest.raises(error, match=message):
        lcn.NormLayer(variable(library), **options)


@pytest.mark.parametrize("ndim", [1, 5])
def test_wrong_number_of_axes(library, ndim):
    for x in variable(library, ndim=ndim), np.ones((2,) * ndim):
        with pytest.raises(ValueError, match="input x must have 4 axes"):
            lcn.NormLayer(x)
