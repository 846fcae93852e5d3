import weakref

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import METHODS, WINDOWED
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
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
    x = da.from_array(images, chunks)
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = lcn.normalize(x, method)
    assert isinstance(lazy, da.Array) and lazy.dtype == "float32" and lazy.chunks == x.chunks
    tolerance = 0 if -1 in chunks else 1e-5
    expected = lcn.normalize(images, method)
    assert_allclose(client.compute(lazy).result(), expected, atol=tolerance * abs(expected).max())


@settings(max_examples=60, phases=[Phase.generate])
@given(
    method=st.sampled_from([*WINDOWED, "moments"]),
    border=st.sampled_from(["renormalize", "zero", "reflect", "mirror", "nearest"]),
    axes=st.sampled_from([(2,), (2, 3), (2, 3, 4)]),
    masking=st.sampled_from([None, "array", "dask array", "chunks"]),
    seed=st.integers(0, 1000),
)
def test_any_window_on_any_chunks(method, border, axes, masking, seed):
    rng = np.random.default_rng(seed)
    shape = (2, 2, *rng.integers(1, 24 // len(axes) + 4, len(axes)))
    x = rng.standard_normal(shape) * rng.random(shape) ** 2
    options = dict(kernel_shape=tuple(rng.choice([1, 3, 5, 9], len(axes))), sigma=2.0)
    options |= dict(border=border, axes=axes, channel_axis=1, fused=False)
    function = lcn.local_moments if method == "moments" else lcn.METHODS[method]

    def chunked(a):  # Some chunks are smaller than the reach, and some are empty.
        cuts = [np.sort(rng.integers(0, n + 1, rng.integers(0, 1 + min(n, 2)))) for n in a.shape]
        sizes = [np.diff([0, *cut, n]).tolist() for cut, n in zip(cuts, a.shape, strict=True)]
        return da.from_array(a, tuple(map(tuple, sizes)), asarray=False)

    masks = [{}, {}]
    if masking:
        valid = rng.random([n if rng.random() < 0.7 else 1 for n in shape]) < 0.7
        x = np.where(valid, x, np.nan)
        masks = [{"mask": valid}, {"mask": chunked(valid) if masking == "dask array" else valid}]
    if masking == "chunks":
        x, masks = np.ma.masked_invalid(x), [{}, {}]
    pieces = chunked(x)
    expected, lazy = function(x, **options, **masks[0]), function(pieces, **options, **masks[1])
    for wanted, one in (
        zip(expected, lazy, strict=True) if method == "moments" else [(expected, lazy)]
    ):
        found = one.compute(scheduler="sync")
        assert one.chunks == pieces.chunks and type(found) is type(wanted)
        assert_array_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(wanted))
        assert_allclose(np.asarray(found), np.asarray(wanted), atol=1e-9)


@pytest.mark.parametrize("method", ["lcn", "gcn"])
def test_flat_and_spoilt_samples_in_chunks(rng, method):
    x = rng.standard_normal((3, 1, 40, 40))
    x[0], x[1, 0, 3, 3] = 7.3, np.nan
    found = lcn.normalize(da.from_array(x, 20), method).compute()
    assert (found[0] == 0).all() and np.isnan(found[1]).all()
    assert_allclose(found[2], lcn.normalize(x, method)[2], atol=1e-12)


@pytest.mark.parametrize("method", ["lcn", "gcn"])
def test_wide_integers_keep_their_digits_in_chunks(rng, method):
    detail = rng.integers(-3, 4, (1, 1, 20, 20))
    found = lcn.normalize(da.from_array(detail - 2**60, 10), method).compute()
    assert_allclose(found, lcn.normalize(detail, method), atol=1e-5)


@pytest.mark.parametrize("method", ["lcn", "gcn"])
def test_the_pass_for_statistics_keeps_no_chunks(method):
    alive, most = weakref.WeakValueDictionary(), []

    def load(block_id):
        alive[len(most)] = chunk = np.random.default_rng(block_id).random((1, 1, 20, 20))
        most.append(len(alive))
        return chunk

    x = da.map_blocks(load, chunks=((1,), (1,), (20,) * 60, (20,)), meta=np.empty((0,) * 4))
    # Fused with what follows, no chunk would be a task's result.
    with dask.config.set({"scheduler": "sync", "optimization.fuse.active": False}):
        dask.compute(lcn.normalize(x, method).max(), optimize_graph=False)
    assert len(most) == 120 and max(most) < 20


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
def test_any_kind_of_input_can_be_read_twice(client, rng, scheduler):
    x = da.random.default_rng(0).random((12, 14), chunks=(6, 8))
    rows = [
        da.from_delayed(dask.delayed(np.sin)(row), (14,), float) for row in rng.random((12, 14))
    ]
    inputs = [
        x,
        da.stack(rows).rechunk(5),
        x[rng.permutation(12)].T,
        (x - x.mean(axis=0)).reshape(2, 6, 14).cumsum(axis=2),
        lcn.local_contrast_norm(x, 3),
        client.persist(x) if scheduler == "cluster" else x.persist(scheduler=scheduler),
    ]
    pairs = [(one, lcn.local_contrast_norm(one, 3)) for one in inputs]
    for pair in pairs:
        one, found = dask.compute(
            *pair, scheduler=client.get if scheduler == "cluster" else scheduler
        )
        assert_allclose(found, lcn.local_contrast_norm(one, 3), atol=1e-12)


def test_what_cannot_be_done_in_chunks_is_refused(images):
    masked = np.ma.masked_less(images, 9)
    with pytest.raises(TypeError, match="filled"):
        lcn.local_response_norm(da.from_array(masked, asarray=False))
    x = da.from_array(images, 5)
    with pytest.raises(TypeError, match="meta"):
        lcn.local_contrast_norm(x.map_blocks(np.ma.masked_less, 9, meta=images[:0])).compute()
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        lcn.local_contrast_norm(x[:, :, x[0, 0, :, 0] > 9], channel_axis=1)


def test_other_layouts(images):
    photo = images[0].transpose(1, 2, 0)
    lazy = lcn.jarrett_norm(da.from_array(photo, 4), channel_axis=-1)
    assert_allclose(lazy.compute(), lcn.jarrett_norm(photo, channel_axis=-1), atol=1e-5)
    lazy = lcn.local_contrast_norm(da.from_array(photo[..., 0], 4))
    assert_allclose(lazy.compute(), lcn.local_contrast_norm(photo[..., 0]), atol=1e-5)


@pytest.mark.parametrize("method", ["lcn", "jarrett", "lrn", "gcn"])
@pytest.mark.parametrize("chunks", [(7, -1, -1, -1), (25, 2, 5, 6)])
def test_filtered_batch_of_unknown_length(images, method, chunks):
    x, options = da.from_array(images, chunks), {"kernel_shape": 3} if method in WINDOWED else {}
    lazy = lcn.normalize(x[x[:, 0, 0, 0] > 100], method, **options)
    expected = lcn.normalize(images[images[:, 0, 0, 0] > 100], method, **options)
    assert_allclose(lazy.compute(), expected, rtol=1e-5, atol=1e-5)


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
