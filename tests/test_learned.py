"""`DivisiveNormalization`."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
from helpers import variable
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import lcn
from lcn.preprocessing import DivisiveNormalization, Normalizer


def variances(x, biases, weights):
    return np.stack(
        [
            b + scipy.ndimage.correlate(x[:, m].astype("float64") ** 2, c[None], mode="constant")
            for m, (b, c) in enumerate(zip(biases, weights, strict=True))
        ],
        axis=1,
    )


@pytest.fixture(scope="module")
def centred(photos):
    return lcn.subtractive_norm(photos[:, :2, :60, :70])


@pytest.fixture(scope="module")
def fitted(centred):
    return DivisiveNormalization((3, 5)).fit(centred)


def test_transform_matches_its_definition_and_inverts(fitted, centred):
    x = centred[..., 5:, :40]  # Another size than it was fitted on.
    y = fitted.transform(x)
    assert y.dtype == "float32"
    assert_allclose(y, x / np.sqrt(variances(x, fitted.biases_, fitted.weights_)), atol=1e-5)
    assert_allclose(fitted.inverse_transform(y), x, atol=1e-4 * np.ptp(x))
    lazy = fitted.inverse_transform(fitted.transform(da.from_array(x, (1, 1, 20, -1))))
    assert isinstance(lazy, da.Array)
    assert_allclose(lazy, x, atol=1e-4 * np.ptp(x))
    tiny = x[..., :1, :2]
    assert_allclose(fitted.inverse_transform(fitted.transform(tiny)), tiny, rtol=1e-3)


def test_no_nearby_weights_are_likelier(fitted, centred):
    def loss(biases, weights):
        v = variances(centred, biases, weights)
        return (np.log(v) + centred**2 / v).mean()

    b, c = fitted.biases_, fitted.weights_
    assert (c >= 0).all() and not c[:, 1, 2].any()
    assert (b >= 2.999e-3 * (centred**2).mean(axis=(0, 2, 3))).all()
    best = loss(b, c)
    assert loss(1.1 * b, c) > best
    for step in np.eye(c.size).reshape(-1, *c.shape):
        if not step[:, 1, 2].any():
            assert min(loss(b, np.maximum(c + s * step, 0)) for s in (-0.01, 0.01)) >= best - 1e-7


def test_layout_and_scale_do_not_matter(fitted, centred):
    expected = fitted.transform(centred)
    last = DivisiveNormalization((3, 5), channel_axis=-1)
    found = last.fit_transform(centred.transpose(0, 2, 3, 1) * np.float32(1e20))
    assert_allclose(found.transpose(0, 3, 1, 2), expected, rtol=0.02)
    assert_allclose(last.inverse_transform(found)[..., 1] / 1e20, centred[:, 1], atol=0.05)
    grey = DivisiveNormalization((3, 5)).fit_transform(centred[:, 1])
    assert_allclose(grey, expected[:, 1], rtol=0.02)


def test_in_a_pipeline_it_leaves_less_dependence_than_the_fixed_window(photos):
    def dependence(y):
        return np.corrcoef(abs(y[..., 1:]).ravel(), abs(y[..., :-1]).ravel())[0, 1]

    train, test = photos[0], photos[1, :1]
    pipeline = make_pipeline(Normalizer("subtractive"), DivisiveNormalization()).fit(train)
    learned = pickle.loads(pickle.dumps(pipeline)).transform(test)
    assert dependence(learned) < 0.6 * dependence(lcn.local_contrast_norm(test))


@pytest.mark.parametrize("value", [0, 7])
def test_flat_data_fits(value):
    x = np.full((2, 8, 9), value, "uint8")
    flat = DivisiveNormalization().fit(x)
    assert (flat.biases_ > 0).all()
    assert_allclose(flat.inverse_transform(flat.transform(x)), x, atol=1e-3)


def test_bad_input(fitted, library):
    with pytest.raises(ValueError, match="No input gives this X"):
        fitted.inverse_transform(np.full((1, 2, 8, 9), 5.0))
    for apply in fitted.transform, fitted.inverse_transform:
        with pytest.raises(ValueError, match="NaN"):
            apply(np.full((1, 2, 8, 9), np.nan))
        with pytest.raises(ValueError, match=r"\(2, None, None\).*\(3, 8, 9\)"):
            apply(np.ones((1, 3, 8, 9)))
    with pytest.raises(TypeError, match="inverse_transform takes a NumPy or Dask array"):
        fitted.inverse_transform(variable(library))


@pytest.mark.device
def test_inside_a_graph(library, fitted, centred, rng):
    x, data = variable(library), centred[:, :, :9, :10]
    y = fitted.transform(x)
    value, gradient = library.function([x], [y, library.grad(y.sum(), x)])(data)
    assert value.dtype == gradient.dtype == "float32"
    assert_allclose(value, fitted.transform(data), atol=1e-4)
    step = 1e-6 * rng.standard_normal(data.shape)
    change = (fitted.transform(data + step) - fitted.transform(data - step)).sum() / 2
    assert (np.asarray(gradient) * step).sum() == pytest.approx(change, rel=1e-3)
