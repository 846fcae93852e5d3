"""Layouts, types and bad arguments."""

from pathlib import Path

import numpy as np
import pytest
import reference
from helpers import METHODS, assert_is_gradient, variable
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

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
    with pytest.raises(ValueError, match=r"axes=\(0, 1\) for one image.*axes=1 for samples"):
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
        ("photo.png", "got str"),
        (Path("photo.png"), "got .*Path"),
        (None, "got NoneType"),
        ({"images": np.ones((8, 8))}, "got dict"),
        (Image.new("P", (8, 8)), r"palette.*\.convert"),
        (Image.new("PA", (8, 8)), r"palette.*\.convert"),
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
        (dict(border="wrap"), ValueError, "border must be one of.*'mirror'"),
        (dict(sigma=(1, 2, 3)), ValueError, "sigma must be one value, or one for each"),
        (dict(sigma=2000), ValueError, "sigma=2000 needs a window of more than 4095"),
        (dict(epsilon=-1), ValueError, "epsilon"),
        (dict(window=[1, 1]), ValueError, "window must be odd"),
        (dict(window=[]), ValueError, "window must be a 1-D array"),
        (dict(window=5), ValueError, "window must be a 1-D array"),
        (dict(window="hann"), TypeError, "window must hold real numbers"),
        (dict(window=[1, 2, 3]), ValueError, "symmetric"),
        (dict(window=[-1, 3, -1]), ValueError, "non-negative"),
        (dict(window=[0, 0, 0]), ValueError, "not all zero"),
        (dict(window=np.ones((5, 5))), ValueError, "separable"),
        (dict(window=[1, 2, 1], sigma=1), ValueError, "leave out kernel_shape and sigma"),
        (dict(axes=(2, -2)), ValueError, "different axes"),
        (dict(axes=()), ValueError, "one, two or three"),
        (dict(axes=(0, 1, 2, 3)), ValueError, "one, two or three"),
        (dict(axes=4), ValueError, "axes is 4"),
        (dict(axes=2.0), TypeError, "axes"),
        (dict(axes=(1, 2), channel_axis=1), ValueError, "includes the channel_axis"),
        (dict(axes=(2, 3), across_maps=True), ValueError, "also needs channel_axis"),
        (dict(mask=np.ones((8, 8))), TypeError, "mask must be boolean"),
        (dict(mask=np.ones((1,) * 5, bool)), ValueError, "does not broadcast"),
        (dict(method="subtractive", epsilon=1), TypeError, "no option epsilon"),
        (dict(method="lrn", axes=2), TypeError, "no option axes"),
        (dict(method="gcn", mask=True), TypeError, "no option mask"),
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


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((), {}, "at least one axis"),
        ((198, 300, 13), {}, "channel_axis=-1"),
        ((64, 64, 2), {}, "channel_axis=-1"),
        ((2, 4, 40, 40, 3), dict(method="lrn"), "channel_axis=-1"),
        ((3, 12, 12, 16), dict(channel_axis=0), r"axes=\(1, 2\) for .*cuda-convnet"),
        ((3, 12, 12, 16), dict(channel_axis=0, method="gcn"), r"axes=\(1, 2\)"),
        ((8, 6, 50), dict(channel_axis=1), r"axes=2 for \(samples, maps, time\).*axes=\(0, 2\)"),
        ((2, 3, 5, 8, 8), {}, r"axes=\(3, 4\) for frames, or axes=\(2, 3, 4\) for volumes"),
        ((2, 5, 8, 8, 3), dict(channel_axis=-1), r"axes=\(2, 3\) for frames"),
        ((2,) * 6, dict(method="lrn"), "Pass channel_axis"),
        ((8, 8), dict(channel_axis=0), "a single map has none"),
        ((8, 8), dict(mask=np.ones(7, bool)), r"\(7,\).*does not broadcast.*\(8, 8\)"),
    ],
)
def test_unclear_layouts_are_refused_with_their_readings(shape, options, message):
    with pytest.raises(ValueError, match=message):
        lcn.normalize(np.zeros(shape), **options)


@pytest.mark.parametrize("shape", [(8, 64, 7, 7), (8, 512, 14, 7), (2, 32, 32, 16), (3, 40, 5)])
def test_feature_maps_do_not_look_channels_last(shape):
    assert lcn.subtractive_norm(np.zeros(shape), fused=False).shape == shape


def test_static_shapes_that_look_channels_last(library):
    if library.__name__ == "theano":
        pytest.skip("Theano has no static shapes")
    for shape in (None, 32, 32, 3), (None, None, None, 3), (None, 28, 28, 1):
        x = library.tensor.tensor(shape=shape)
        with pytest.raises(ValueError, match="channel_axis=-1"):
            lcn.NormLayer(x)
        assert lcn.NormLayer(x, channel_axis=-1).output.type == x.type
    for shape in (None, 32, 5, 4), (None, 32, None, 1):
        assert lcn.NormLayer(library.tensor.tensor(shape=shape)).output.type.shape == shape


def test_a_symbolic_mask_needs_a_symbolic_input(library):
    with pytest.raises(TypeError, match="same kind as x"):
        lcn.local_contrast_norm(np.zeros((8, 8)), mask=variable(library, "bool", 2))


def test_arrays_without_axes_are_numbers(rng):
    x, options = rng.standard_normal((8, 8)), dict(kernel_shape=3, sigma=1.5, threshold=0.5)
    wrapped = {name: np.array(value) for name, value in options.items()}
    y = lcn.local_contrast_norm(x, fused=np.array(True), **wrapped)
    assert_array_equal(y, lcn.local_contrast_norm(x, **options))


def test_what_passed_once_does_not_excuse_its_look_alikes():
    for good, bad in (9, 9.0), (1, True), ((3, 3), (3.0, 3)):
        lcn.subtractive_norm(np.zeros((8, 8)), good, fused=False)
        with pytest.raises(TypeError, match="kernel_shape"):
            lcn.subtractive_norm(np.zeros((8, 8)), bad, fused=False)


def wide_integers(rng, dtype, level):
    """Small differences, and the same on top of a level."""
    small = rng.integers(0, 7, (2, 2, 12, 13))
    return small, small.astype(dtype) + np.array(level, dtype)


WIDE = [("int32", 10**8), ("int64", -(10**12)), ("int64", 2**60 - 3), ("uint64", 2**64 - 9)]


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("method", ["lcn", "gcn"])
@pytest.mark.parametrize(("dtype", "level"), WIDE)
def test_wide_integers_keep_their_digits(rng, dtype, level, method, fused):
    small, x = wide_integers(rng, dtype, level)
    x[1] = small[1]
    y = lcn.normalize(x, method, fused=fused)
    assert y.dtype == "float32"
    assert_allclose(y, reference.normalize(method, small), atol=1e-5)
    assert_array_equal(y[1:], lcn.normalize(small[1:].astype("float32"), method, fused=fused))


def test_wide_integers_beside_small_ones_a_zero_border_or_a_mask(rng):
    small, x = wide_integers(rng, "int32", 10**8)
    x[..., :5] = small[..., :5]
    for border in "renormalize", "zero":
        expected = reference.subtractive(x, 3, border=border)
        assert_allclose(lcn.subtractive_norm(x, 3, border=border), expected, rtol=1e-6, atol=1e-6)
    small, x = wide_integers(rng, "int64", 2**62)
    x[..., 3] = -1
    y = lcn.subtractive_norm(x, 3, mask=x > 0)
    assert_allclose(y, reference.subtractive(small, 3, mask=x > 0), atol=1e-6)


@pytest.mark.parametrize("floatX", ["float32", "float64"])
def test_wide_integers_in_graphs(library, quick_mode, monkeypatch, rng, floatX):
    monkeypatch.setattr(library.config, "floatX", floatX)
    small, values = wide_integers(rng, "int64", 2**60 - 3)
    x, g = variable(library, "int64"), rng.standard_normal(small.shape).astype(floatX)
    outputs = [lcn.global_contrast_norm(x, fused=fused) for fused in (True, False)]
    outputs.append(library.grad(None, x, known_grads={outputs[0]: library.tensor.constant(g)}))
    *results, gradient = library.function([x], outputs, mode=quick_mode)(values)
    for y in results:
        assert y.dtype == gradient.dtype == floatX
        assert_allclose(y, reference.gcn(small), atol=1e-6)
    assert_is_gradient(gradient, "gcn", small, g)
