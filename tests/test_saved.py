"""What earlier releases saved opens with the same results. See `data/make_samples.py`."""

import gzip
import pickle
import shutil

import numpy as np
import pytest
from conftest import ROOT
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from lcn import recognition
from lcn.preprocessing import Normalizer

DATA = ROOT / "tests" / "data"

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def sample(name):
    return pickle.loads(gzip.decompress((DATA / f"{name}.pkl.gz").read_bytes()))


def assert_same(found, expected, label=""):
    assert found.dtype == expected.dtype
    assert_allclose(found, expected, atol=1e-4 * abs(expected).max(), err_msg=str(label))


@pytest.mark.parametrize("edition", ["", "-2"])
def test_layers_and_compiled_functions(library, quick_mode, edition):
    name = f"{library.__name__}-{library.__version__}{edition}"
    if not (DATA / f"{name}.pkl.gz").exists():
        pytest.skip(f"no sample of {name}, and its pickles are tied to its version")
    old = sample(name)
    assert all(a.output is b for a, b in zip(old["layers"], old["outputs"], strict=False))
    compiled_now = library.function([old["input"]], old["outputs"], mode=quick_mode)
    for function in old["function"], compiled_now:
        for i, pair in enumerate(zip(function(old["x"]), old["results"], strict=True)):
            assert_same(*pair, label=f"output {i}")


def test_transformers():
    for transformer, x, expected in sample("transformers") + sample("transformers-2"):
        assert_same(transformer.transform(x), expected, transformer)
        assert_same(pickle.loads(pickle.dumps(transformer)).transform(x), expected, transformer)
        if isinstance(transformer, Normalizer):
            assert_same(clone(transformer).fit_transform(x), expected, transformer)
        elif getattr(transformer, "n_components", None) is None:
            assert_allclose(transformer.inverse_transform(expected), x, atol=1e-4)


def test_classifiers():
    for classifier, x, expected in sample("classifiers"):
        assert_array_equal(classifier.predict(x), expected)


def test_a_pickled_network_and_a_resumed_checkpoint(library, tmp_path):
    old, checkpoint = sample("training"), shutil.copy(DATA / "checkpoint-format-1.npz", tmp_path)
    assert_same(old["trained"].probabilities(library, old["x"]), old["probabilities"])
    network = old["fresh"]
    for value in network.parameters.values():
        value[...] = np.nan  # So only a run that resumes can end well.
    losses = recognition.train(
        library, network, old["x"], old["labels"], checkpoint=checkpoint, **old["options"]
    )
    assert_allclose(losses, old["losses"], rtol=1e-4)
    for name, value in old["trained"].parameters.items():
        # LCN cancels this gain, so its gradient is rounding, which Adam takes at full size.
        atol = 0.02 if name == "stage1.gain" else 1e-4
        assert_allclose(network.parameters[name], value, atol=atol, err_msg=name)
