"""Networks, their filters, classifiers, training and files."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import reference
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from lcn import recognition
from lcn.kernels.intersection import intersections
from lcn.recognition import (
    LinearClassifier,
    Network,
    PyramidMatchSVM,
    Stage,
    progress,
    psd,
    storage,
)

QUIET = dict(progress=False)


def small_network(seed=0):
    stages = [Stage(6, 3, norm_size=3), Stage(8, 2, connections=2, norm=None, pool=None)]
    return Network((1, 8, 8), stages, classes=10, hidden=[20], seed=seed)


def by_definition(network, x):
    """The probabilities of `small_network`."""
    p = network.parameters
    for i, table in enumerate(network.tables):
        filters, gain = p[f"stage{i}.W"], p[f"stage{i}.gain"]
        sums = [
            [
                sum(
                    scipy.signal.convolve2d(s[c], w, "valid")
                    for c, w in zip(row, bank, strict=True)
                )
                for row, bank in zip(table, filters, strict=True)
            ]
            for s in x.astype("float64")
        ]
        x = abs(gain[:, None, None] * np.tanh(sums))
        if i == 0:
            x = (
                reference.jarrett(x, kernel_shape=3, border="zero")
                .reshape(-1, 6, 3, 2, 3, 2)
                .mean(axis=(3, 5))
            )
    hidden = np.maximum(x.reshape(len(x), -1) @ p["dense0.W"] + p["dense0.b"], 0)
    return scipy.special.softmax(hidden @ p["dense1.W"] + p["dense1.b"], axis=1)


@pytest.fixture(scope="module")
def digits():
    data = load_digits()
    return (data.images[:600, None] / 16).astype("float32"), data.target[:600]


@pytest.mark.device
def test_network_matches_its_definition_and_learns(library, digits):
    # Few images, because sums over maps take seconds a batch on a CPU's OpenCL.
    x, y, network = digits[0][:4], digits[1][:4], small_network()
    assert network.shapes == [(1, 8, 8), (6, 3, 3), (8, 2, 2)]
    losses = recognition.train(library, network, x, y, epochs=8, learning_rate=0.02, **QUIET)
    assert losses[-1] < losses[0] / 2
    fresh = small_network().parameters
    assert not any(np.array_equal(fresh[name], a) for name, a in network.parameters.items())
    found = network.probabilities(library, x, **QUIET)
    assert_allclose(found, by_definition(network, x), atol=1e-4)


def test_an_interrupted_run_resumes_to_the_same_end(library, digits, tmp_path, monkeypatch):
    options = dict(epochs=3, dropout=0.2, **QUIET)
    whole, path, write = small_network(), tmp_path / "run.npz", storage.write
    losses = recognition.train(library, whole, *digits, **options)

    def interrupt_after_first_epoch(path, network, state):
        if len(state["losses"]) == 2:
            raise KeyboardInterrupt
        write(path, network, state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "write", interrupt_after_first_epoch)
        recognition.train(library, small_network(), *digits, checkpoint=path, **options)
    assert len(storage.read(path)[1]["losses"]) == 1
    resumed = small_network()
    assert recognition.train(library, resumed, *digits, checkpoint=path, **options) == losses
    for name, value in whole.parameters.items():
        assert_array_equal(resumed.parameters[name], value)
        assert_array_equal(recognition.load(path).parameters[name], value)
    with pytest.raises(ValueError, match="another run"):
        recognition.train(library, resumed, *digits, checkpoint=path, epochs=4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(labels=np.full(600, 10)), "labels"),
        (dict(labels=np.zeros(5)), "labels"),
        (dict(images=np.zeros((600, 8, 8))), r"\(1, 8, 8\)"),
        (dict(dropout=1), "dropout"),
    ],
)
def test_bad_training_arguments(library, digits, change, message):
    arguments = dict(images=digits[0], labels=digits[1]) | change
    with pytest.raises(ValueError, match=message):
        recognition.train(library, small_network(), **arguments)


def test_a_stage_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="pool_size spans 5 pixels, but the input has only 4"):
        Network((1, 8, 8), [Stage(4, 5, pool_size=5)])


def test_norm_size_is_the_size_of_lrn(library, monkeypatch):
    seen, layer = [], recognition.network.NormLayer
    monkeypatch.setattr(
        recognition.network, "NormLayer", lambda x, **o: seen.append(o) or layer(x, **o)
    )
    Network((1, 8, 8), [Stage(4, 3, norm="lrn", norm_size=3)]).build(library.tensor.ftensor4())
    assert seen[0]["size"] == 3
    with pytest.raises(ValueError, match="leave norm_size out"):
        Stage(4, 3, norm="gcn", norm_size=3)


def test_dropout_and_label_smoothing(library, digits, monkeypatch):
    (x, y), network, masks = digits, Network((1, 8, 8), [], classes=10), []
    weights = network.parameters["dense0.W"].copy()

    class Watched(recognition.training.Trainer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            step = self.step
            self.step = lambda a, b, size, mask: (
                masks.append((a, b, mask)) or step(a, b, size, mask)
            )

    monkeypatch.setattr(recognition.training, "Trainer", Watched)
    options = dict(epochs=1, batch_size=len(x), dropout=0.25, smoothing=0.3)
    (loss,) = recognition.train(library, network, x, y, **options)
    ((images, labels, mask),) = masks
    assert (mask == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert_allclose(mask[mask != 0], 1 / 0.75)
    logs = scipy.special.log_softmax(images.reshape(len(x), -1) * mask @ weights, axis=1)
    targets = 0.7 * np.eye(10)[labels] + 0.03
    assert loss == pytest.approx(-(targets * logs).sum(axis=1).mean(), rel=1e-5)


def test_a_progress_bar_waits_a_second(capsys, monkeypatch):
    now = [0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    for seconds in 0.9, 1.1:
        for _ in progress.bar(range(3), "job", True):
            now[0] += seconds / 3
        assert ("job" in capsys.readouterr().err) == (seconds > 1)


def test_saving_keeps_permissions_and_links(tmp_path):
    target, link = tmp_path / ("n" * 240), tmp_path / "latest.npz"
    recognition.save(target, small_network())
    target.chmod(0o600)
    link.symlink_to(target.name)
    recognition.save(link, Network((1, 8, 8), [], classes=2))
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert recognition.load(target).classes == 2
    with pytest.raises(FileNotFoundError, match=r"no folder .*missing"):
        recognition.save(tmp_path / "missing" / "network.npz", small_network())


@pytest.mark.parametrize("claim", [{"hidden": [3_000_000]}, {"input_shape": [1_000_000, 8, 8]}])
def test_loading_takes_no_memory_for_what_a_header_only_claims(tmp_path, claim):
    path = tmp_path / "network.npz"
    recognition.save(path, small_network())
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].item())
    header["architecture"] |= claim
    np.savez(path, **arrays | {"header": json.dumps(header)})
    tracemalloc.start()
    with pytest.raises(ValueError, match="is damaged"):
        recognition.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


def test_saved_network_comes_back_whole(tmp_path):
    network = small_network(seed=3)
    recognition.save(tmp_path / "network.lcn", network)
    loaded = recognition.load(tmp_path / "network.lcn")
    assert (loaded.stages, loaded.widths) == (network.stages, network.widths)
    np.testing.assert_equal(
        [loaded.parameters, loaded.tables], [network.parameters, network.tables]
    )


def test_format_1_still_opens(library):
    network = recognition.load(Path(__file__).parent / "data" / "network-format-1.npz")
    image = np.eye(8, dtype="float32")[None, None]
    expected = np.load(Path(__file__).parent / "data" / "network-format-1-output.npy")
    assert_allclose(network.probabilities(library, image, **QUIET), expected, atol=1e-5)


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch, error):
    path = tmp_path / "network.npz"
    recognition.save(path, small_network())
    before = path.read_bytes()

    def stop_halfway(file, **arrays):
        file.write(b"half")
        raise error

    monkeypatch.setattr(np, "savez", stop_halfway)
    with pytest.raises(error):
        recognition.save(path, small_network(seed=1))
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_damaged_and_newer_files(tmp_path):
    path = tmp_path / "network.npz"
    recognition.save(path, small_network())
    whole, arrays = path.read_bytes(), dict(np.load(path))
    flipped = bytearray(whole)
    flipped[whole.index(arrays["dense0.W"].tobytes()) + 9] ^= 1
    for damaged in b"", whole[: len(whole) // 2], flipped:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"network\.npz is damaged"):
            recognition.load(path)
    header = json.loads(arrays["header"].item()) | {"version": 2}
    np.savez(path, **arrays | {"header": json.dumps(header)})
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        recognition.load(path)


def test_gabor_filters_and_their_picture():
    filters = recognition.gabor_filters()
    rows = filters.reshape(64, 81)
    assert_allclose(rows.sum(axis=1), 0, atol=1e-6)
    assert abs(np.corrcoef(rows) - np.eye(64)).max() < 0.99
    picture = recognition.filter_picture(filters[:5], columns=3, zoom=1)
    assert picture.shape == (22, 33)
    assert_allclose(
        picture[12:21, 12:21], 127.5 * (1 + filters[4, 0] / abs(filters[4]).max()), atol=0.6
    )


def test_fista_reaches_the_minimum(rng):
    atoms, patches, predicted = (rng.standard_normal(s) for s in [(6, 30), (4, 30), (4, 6)])
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    codes = psd.sparse_codes(patches, atoms, predicted, 1.0)
    slope = 2 * (codes @ atoms - patches) @ atoms.T + 2 * (codes - predicted)
    assert 0 < (codes == 0).sum() < codes.size
    assert_allclose(slope[codes != 0], -np.sign(codes[codes != 0]), atol=1e-4)
    assert (abs(slope[codes == 0]) <= 1).all()


def test_psd_finds_planted_patterns_as_convolution_filters(library, rng):
    patterns = np.linalg.qr(rng.standard_normal((25, 3)))[0].T.reshape(3, 1, 5, 5)
    images = patterns[rng.integers(3, size=500)] * rng.uniform(1, 3, (500, 1, 1, 1))
    network = Network((1, 5, 5), [Stage(6, 5, norm=None, pool=None)])
    recognition.learn_filters(library, network, 0, images, steps=600, **QUIET)
    learned = network.parameters["stage0.W"][..., ::-1, ::-1].reshape(6, 25)
    along = learned @ patterns.reshape(3, 25).T
    # Every pattern has a filter that answers it and hardly the others.
    assert (abs(along) / np.linalg.norm(along, axis=1, keepdims=True)).max(axis=0).min() > 0.95


def test_psd_on_the_second_stage_changes_only_that_stage(library, digits):
    network, before = small_network(), small_network().parameters
    recognition.learn_filters(library, network, 1, digits[0], steps=20, **QUIET)
    changed = {n for n, a in network.parameters.items() if not np.array_equal(a, before[n])}
    assert changed == {"stage1.W", "stage1.gain"}


@pytest.mark.filterwarnings("ignore:.C. was deprecated")
@pytest.mark.parametrize(("samples", "classes"), [(40, 10), (500, 10), (40, 2)])
def test_linear_classifier_is_logistic_regression(digits, samples, classes):
    x, y = digits[0][:samples], digits[1][:samples] % classes
    rows = x.reshape(samples, -1)
    scaled = StandardScaler().fit_transform(rows)
    expected = LogisticRegression(C=1 / (0.1 * samples)).fit(scaled, y).predict_proba(scaled)
    linear = LinearClassifier([0.1]).fit(x, y)
    assert_allclose(
        scipy.special.softmax(rows @ linear.weights_ + linear.biases_, 1), expected, atol=5e-3
    )
    assert_allclose(linear.predict_proba(x), expected, atol=5e-3)


@pytest.mark.parametrize(
    "classifier", [LinearClassifier([1e6, 0.01], **QUIET), PyramidMatchSVM(penalties=[1e6, 0.01])]
)
def test_classifiers_choose_a_penalty_and_generalize(digits, classifier):
    x, y = digits
    assert classifier.fit(x[:400], y[:400]).score(x[400:], y[400:]) > 0.75
    assert classifier.penalty_ == 0.01


@pytest.mark.parametrize("classifier", [LinearClassifier([0.1]), PyramidMatchSVM(penalties=[0.1])])
def test_classifiers_refuse_another_sample_shape(rng, classifier):
    x = rng.random((10, 3, 4, 5))
    with pytest.raises(ValueError, match=r"\(3, 4, 5\).*\(4, 5, 3\)"):
        classifier.fit(x, np.arange(10) % 2).predict(x.transpose(0, 2, 3, 1))


def test_the_penalties_widen_past_their_edge(digits):
    assert LinearClassifier([10, 1]).fit(*digits).penalty_ == 1
    assert LinearClassifier([10, 1], widen=True).fit(*digits).penalty_ < 1


def test_intersections(rng):
    a, b = rng.standard_normal((37, 50), "float32"), rng.standard_normal((5, 50), "float32")
    assert_allclose(intersections(a, b), np.minimum(a[:, None], b).sum(axis=2), rtol=1e-5)
