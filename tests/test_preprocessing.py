import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
from helpers import METHODS, variable
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import lcn
from lcn.preprocessing import ZCA, DivisiveNormalization, MeanSubtraction, Normalizer


def whitened(train, x, epsilon, keep=None):
    rows = train.reshape(len(train), -1).astype("float64")
    variances, U = np.linalg.eigh(np.cov(rows.T, bias=True))
    gains = (np.maximum(variances, 0) + epsilon) ** -0.5
    if keep:
        gains[:-keep] = 0
    return ((x.reshape(len(x), -1) - rows.mean(axis=0)) @ (U * gains) @ U.T).reshape(x.shape)


@pytest.mark.parametrize("samples", [10, 5000])
@pytest.mark.parametrize("keep", [None, 4])
@pytest.mark.parametrize(("dtype", "atol"), [("float32", 1e-3), ("float64", 1e-9)])
def test_zca_matches_its_definition(rng, samples, keep, dtype, atol):
    x = (100 + rng.standard_normal((samples + 5, 2, 3, 5)).cumsum(axis=3)).astype(dtype)
    train, test = x[:-5], x[-5:]
    zca = ZCA(0.3, keep).fit(train)
    y = zca.transform(test)
    assert y.dtype == dtype
    assert_allclose(y, whitened(train, test, 0.3, keep), atol=atol)
    if keep is None:
        assert_allclose(zca.inverse_transform(y), test, atol=atol)


def test_zca_keeps_the_weak_directions_of_16_bit_patches(rng):
    smooth = scipy.ndimage.gaussian_filter(rng.standard_normal((5000, 16, 16)), (0, 1.5, 1.5))
    x = (smooth - smooth.min()) / np.ptp(smooth) * 65500 + 15 + rng.normal(0, 3, smooth.shape)
    x = x.astype("uint16")
    y = ZCA().fit_transform(x)
    assert_allclose(y, whitened(x, x, 0.1), atol=1e-2)
    assert y.std() == pytest.approx(1, abs=0.01)


def test_zca_refuses_what_cannot_fit_before_it_reads():
    def unreadable(chunk):
        raise AssertionError("read")

    for samples in 200_000, 100_000:
        x = da.zeros((samples, 3, 224, 224), dtype="uint8", chunks=(1000, -1, -1, -1))
        with pytest.raises(ValueError, match=r"150,528 values takes .* GiB, and the limit is"):
            ZCA().fit(x.map_blocks(unreadable, meta=np.empty((0,) * 4, "uint8")))


@pytest.mark.parametrize(
    "transformer", [ZCA(), MeanSubtraction("channel"), Normalizer(), DivisiveNormalization(3)]
)
@pytest.mark.parametrize("chunks", [(9, -1, -1, -1), (25, 1, 2, -1)])
def test_dask_batches_of_unknown_length(rng, transformer, chunks):
    x = rng.standard_normal((60, 2, 3, 5))
    x[:9, 0, 0, 0] = -5  # So that a chunk is left empty.
    lazy = da.from_array(x, chunks)
    kept = lazy[lazy[:, 0, 0, 0] > -1]
    result = clone(transformer).fit(kept).transform(kept)
    assert isinstance(result, da.Array) and np.isnan(kept.shape[0])
    assert_allclose(result, clone(transformer).fit_transform(x[x[:, 0, 0, 0] > -1]), atol=1e-4)


def test_zca_keeps_the_largest_components(rng):
    x = rng.standard_normal((2000, 4)) * [1, 30, 0.1, 10]
    y = ZCA(0, n_components=2).fit_transform(x)
    assert_allclose(y.std(axis=0), [0, 1, 0, 1], atol=0.02)


def test_zca_on_few_large_images_builds_no_covariance(rng):
    x = rng.integers(0, 256, (10, 3, 100, 100), "uint8")
    tracemalloc.start()
    zca = ZCA().fit(x)
    y = zca.transform(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert_allclose(np.linalg.svd(y.reshape(10, -1), compute_uv=False)[:9], 10**0.5, rtol=1e-3)
    assert_allclose(zca.inverse_transform(y), x, atol=0.5)


@pytest.mark.parametrize("transformer", [ZCA(), MeanSubtraction()])
def test_another_sample_shape_is_refused(rng, transformer):
    with pytest.raises(NotFittedError):
        clone(transformer).transform(np.ones((2, 3, 4, 5)))
    fitted = clone(transformer).fit(rng.standard_normal((9, 3, 4, 5)))
    for apply in fitted.transform, fitted.inverse_transform:
        with pytest.raises(ValueError, match=r"\(3, 4, 5\).*\(3, 5, 4\)"):
            apply(np.ones((2, 3, 5, 4)))


@pytest.mark.parametrize(
    ("transformer", "x", "message"),
    [
        (ZCA(epsilon=-1), np.eye(4), "epsilon"),
        (ZCA(epsilon=0), np.eye(4), "epsilon=0"),
        (ZCA(n_components=5), np.eye(4), "n_components"),
        (ZCA(), np.full((3, 4), np.nan), "NaN"),
        (ZCA(), np.ones((0, 4)), "empty"),
        (MeanSubtraction("image"), np.eye(4), "per"),
        (MeanSubtraction("channel"), np.eye(4), "4 axes"),
        (MeanSubtraction("channel"), np.ones((2, 8, 8, 3)), "channel_axis=-1"),
        (DivisiveNormalization(), np.full((2, 8, 8), np.nan), "NaN"),
        (DivisiveNormalization(4), np.ones((2, 8, 8)), "kernel_shape must be odd"),
        (DivisiveNormalization(1), np.ones((2, 8, 8)), "no neighbours"),
        (DivisiveNormalization(), np.ones((2, 8, 8, 3)), "channel_axis=-1"),
        (Normalizer("jarrett", channel_axis=0), np.ones((2, 3, 8, 8)), "mix samples"),
        (Normalizer("jarrett", channel_axis=-1), np.ones((8, 8, 3)), "batch of images"),
        (Normalizer(axes=(-3, -1)), np.ones((8, 8, 8)), "mix samples"),
        (Normalizer(), np.ones((2, 1, 8, 8, 8)), "frames or volumes"),
        (Normalizer(kernel_shape=4), np.ones((2, 8, 8)), "kernel_shape"),
        (Normalizer(), np.ones((20, 64)), "batch of images"),
    ],
)
def test_bad_fits(transformer, x, message):
    with pytest.raises(ValueError, match=message):
        transformer.fit(x)


def test_mean_subtraction(rng):
    x = rng.integers(0, 256, (20, 3, 6, 7), "uint8")
    assert_allclose(MeanSubtraction().fit_transform(x), x - x.mean(axis=0), atol=1e-4)
    colour = MeanSubtraction("channel").fit(x)
    smaller = colour.transform(x[..., :5, :5])
    assert smaller.dtype == "float32"
    assert_allclose(smaller, x[..., :5, :5] - x.mean(axis=(0, 2, 3))[:, None, None], atol=1e-4)
    assert_allclose(colour.inverse_transform(smaller), x[..., :5, :5], atol=1e-4)
    last = MeanSubtraction("channel", channel_axis=-1).fit_transform(x.transpose(0, 2, 3, 1))
    assert_allclose(last.transpose(0, 3, 1, 2), colour.transform(x), atol=1e-4)
    assert_allclose(
        MeanSubtraction("channel").fit_transform(x[:, 0]), x[:, 0] - x[:, 0].mean(), atol=1e-4
    )


@pytest.mark.parametrize("method", METHODS)
def test_normalizer_treats_the_first_axis_as_samples(rng, method):
    x = rng.standard_normal((4, 1, 8, 8))
    expected = lcn.normalize(x, method)
    assert_array_equal(Normalizer(method).fit_transform(x), expected)
    assert_array_equal(Normalizer(method).fit_transform(x[:, 0]), expected[:, 0])


@pytest.mark.parametrize(
    ("method", "shape", "options"),
    [
        ("lcn", (4, 30), dict(axes=-1, window=[1, 2, 1], epsilon=0.5)),
        ("jarrett", (4, 6, 7), dict(axes=(1, 2))),
        ("jarrett", (4, 3, 20), dict(axes=2, channel_axis=1)),
        ("lcn", (4, 2, 5, 6, 7), dict(axes=(2, 3, 4), kernel_shape=3)),
        ("gcn", (4, 2, 5, 6, 7), {}),
        ("lrn", (4, 6, 5), dict(channel_axis=-1, alpha=1)),
    ],
)
def test_normalizer_takes_any_batch_and_keeps_samples_apart(rng, method, shape, options):
    x, options = rng.standard_normal(shape), options | {"fused": False}
    y = Normalizer(method, **options).fit_transform(x)
    if (method, x.ndim) == ("jarrett", 3) and "channel_axis" not in options:
        options["channel_axis"] = 0  # Alone, a sample's axis of length 1 serves as its maps.
    for i in range(len(x)):
        assert_allclose(y[i, None], lcn.normalize(x[i, None], method, **options), atol=1e-12)


def test_normalizer_takes_masks(rng):
    x, valid = rng.standard_normal((3, 6, 7)), rng.random((3, 6, 7)) > 0.2
    x[~valid] = np.nan
    expected = lcn.jarrett_norm(x[:, None], mask=valid[:, None], fused=False)[:, 0]
    assert_array_equal(Normalizer("jarrett", mask=valid, fused=False).fit_transform(x), expected)
    masked = Normalizer("jarrett", fused=False).fit_transform(np.ma.masked_invalid(x))
    assert_array_equal(masked.mask, ~valid)
    assert_array_equal(masked.filled(0), expected)
    with pytest.raises(TypeError, match="masked array"):
        ZCA().fit(np.ma.masked_invalid(x))


def test_normalizer_options_are_attributes(rng):
    x, normalizer = rng.standard_normal((2, 1, 8, 8)), Normalizer("gcn", scale=2.0)
    assert normalizer.scale == 2.0
    normalizer.scale = 3.0
    assert clone(normalizer).fit_transform(x).std() == pytest.approx(3)


def flatten(batch):
    return batch.reshape(len(batch), -1)


def test_pipeline_grid_search_and_pickle():
    digits = load_digits()
    x, y = digits.images[:600], digits.target[:600]
    steps = MeanSubtraction(), Normalizer(sigma=1.0), ZCA(), FunctionTransformer(flatten)
    grid = {"normalizer__kernel_shape": [1, 5], "zca__epsilon": [0.1, 1.0]}
    search = GridSearchCV(make_pipeline(*steps, RidgeClassifier()), grid, cv=2).fit(x, y)
    # A window of 1 erases the image, so the search must have reached the option.
    assert search.best_estimator_[1].get_params() == dict(method="lcn", sigma=1.0, kernel_shape=5)
    assert search.best_score_ > 0.7
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(x), search.predict(x))


@pytest.mark.parametrize("transformer", [ZCA(), ZCA(n_components=3), MeanSubtraction("channel")])
def test_fitted_transformers_apply_to_symbolic_variables(library, quick_mode, rng, transformer):
    data = rng.standard_normal((8, 2, 3, 5), "float32")
    fitted, x = clone(transformer).fit(data.astype("float64")), variable(library)
    y = fitted.transform(x)
    assert y.dtype == library.grad((y**2).sum(), x).dtype == "float32"
    forward, back = library.function([x], [y, fitted.inverse_transform(y)], mode=quick_mode)(data)
    assert_allclose(forward, fitted.transform(data), atol=1e-5)
    assert_allclose(back, fitted.inverse_transform(forward), atol=1e-5)


@pytest.mark.parametrize("transformer", [ZCA(), ZCA(n_components=3), MeanSubtraction("channel")])
@pytest.mark.parametrize(("module", "maker"), [("torch", "tensor"), ("jax.numpy", "asarray")])
def test_fitted_transformers_apply_to_tensors(rng, transformer, module, maker):
    data = rng.integers(0, 9, (8, 2, 3, 5), "uint8")
    x = getattr(pytest.importorskip(module), maker)(data)
    fitted = clone(transformer).fit(x)
    y = fitted.transform(x)
    back = fitted.inverse_transform(y)
    assert type(y) is type(back) is type(x) and str(y.dtype).endswith("float32")
    assert_allclose(np.asarray(y), fitted.transform(data), atol=1e-4)
    assert_allclose(np.asarray(back), fitted.inverse_transform(np.asarray(y)), atol=1e-4)
