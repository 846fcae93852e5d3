import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import METHODS
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import lcn
from lcn.preprocessing import ZCA, MeanSubtraction, Normalizer


@pytest.fixture(scope="module")
def client():
    options = dict(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1")
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def images(rng):
    return rng.integers(0, 256, (40, 3, 10, 11), "uint8")


def refuse_to_compute(*arguments, **options):
    raise AssertionError("computed too early")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("chunks", [(7, -1, -1, -1), (25, 2, 4, 6)])
def test_lazy_and_equal_whatever_the_chunks(client, images, method, chunks):
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = lcn.normalize(da.from_array(images, chunks), method)
    assert isinstance(lazy, da.Array) and lazy.dtype == "float32"
    assert_array_equal(client.compute(lazy).result(), lcn.normalize(images, method))


def test_other_layouts(images):
    photo = images[0].transpose(1, 2, 0)
    lazy = lcn.jarrett_norm(da.from_array(photo, 4), channel_axis=-1)
    assert_array_equal(lazy.compute(), lcn.jarrett_norm(photo, channel_axis=-1))
    lazy = lcn.local_contrast_norm(da.from_array(photo[..., 0], 4))
    assert_array_equal(lazy.compute(), lcn.local_contrast_norm(photo[..., 0]))


def test_filtered_batch_of_unknown_length(images):
    x = da.from_array(images, (7, -1, -1, -1))
    lazy = lcn.local_contrast_norm(x[x[:, 0, 0, 0] > 100])
    assert_array_equal(lazy.compute(), lcn.local_contrast_norm(images[images[:, 0, 0, 0] > 100]))


@pytest.mark.parametrize(
    "transformer", [ZCA(), MeanSubtraction(), MeanSubtraction("channel"), Normalizer("gcn")]
)
@pytest.mark.parametrize("side", [2, 10], ids=["many samples", "many features"])
def test_transformers_fit_on_a_cluster(client, images, transformer, side):
    x = images[..., :side, :side].astype("float64")
    lazy = da.from_array(x, (9, 2, 1, -1) if side == 10 else (9, -1, -1, -1))
    with dask.config.set(scheduler=client.get):
        fitted = clone(transformer).fit(lazy)
    with dask.config.set(scheduler=refuse_to_compute):
        result = fitted.transform(lazy)
    assert_allclose(client.compute(result).result(), clone(transformer).fit_transform(x), atol=1e-8)
    assert isinstance(fitted.transform(x), np.ndarray)
