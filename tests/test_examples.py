"""The examples, run as a user runs them."""

import functools
import gzip
import importlib
import os
import re
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from conftest import ROOT
from PIL import Image
from skimage import data
from sklearn.datasets import load_digits

import lcn
from lcn.recognition import learn_filters, load


def run(script, *arguments, check=True):
    command = [sys.executable, ROOT / "examples" / script, *map(str, arguments)]
    # Theano sets this to keep forked children off its device.
    environment = {k: v for k, v in os.environ.items() if k != "THEANO_GPU_IS_ALREADY_ACTIVE"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (result.returncode == 0) == check, result.stderr
    return result.stdout if check else result.stderr


def accuracy(output):
    return float(output.splitlines()[-1].rpartition(": ")[2].rstrip("%"))


@pytest.mark.device
def test_cnn_learns_the_digits(library, device):
    epochs = 1 if device.startswith("opencl") else 6
    output = run("cnn.py", "--backend", library.__name__, "--device", device, "--epochs", epochs)
    assert ("on the CPU" in output) == (device == "cpu")
    assert accuracy(output) > (30 if epochs == 1 else 90)


def write_idx(path, array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    content = header + array.astype("uint8").tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


@pytest.fixture
def idx_folder(tmp_path):
    digits = load_digits()
    arrays = {"images": digits.images * 15, "labels": digits.target}
    for kind, array in arrays.items():
        for name, part in (
            (f"train-{kind}-idx.gz", array[:1500]),
            (f"T10K-{kind}.idx", array[1500:]),
        ):
            write_idx(tmp_path / name, part)
    return tmp_path


@pytest.fixture
def example(monkeypatch, library, capsys):
    """Runs an example in this process, where a test can watch it."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("lcn.load_backend", lambda name, device: library)

    def call(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        importlib.import_module(name).main()
        return capsys.readouterr().out

    return call


def watch(monkeypatch, target):
    """The arguments of each call of a function, which still runs."""
    module, name = target.rsplit(".", 1)
    spy = mock.Mock(wraps=getattr(importlib.import_module(module), name))
    monkeypatch.setattr(target, spy)
    return spy.call_args_list


def test_cnn_reads_idx_files_and_can_leave_the_layer_out(example, idx_folder, library, monkeypatch):
    layers = watch(monkeypatch, "cnn.NormLayer")
    assert accuracy(example("cnn", idx_folder, "--no-norm", "--epochs", 8)) > 70
    assert not layers
    monkeypatch.setattr(library, "function", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        example("cnn", idx_folder, "--method", "pinto")
    assert [call.kwargs["method"] for call in layers] == ["pinto"] * 2


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("T10K-images.idx", lambda data: data[:-10]),
        ("T10K-images.idx", lambda data: data[:2] + b"\x09" + data[3:]),  # Signed bytes.
        ("train-images-idx.gz", lambda data: data[:10] + b"\xff" * 20 + data[30:]),
    ],
)
def test_cnn_names_a_damaged_file(example, idx_folder, name, damage):
    (idx_folder / name).write_bytes(damage((idx_folder / name).read_bytes()))
    with pytest.raises(SystemExit, match=name):
        example("cnn", idx_folder)


def test_mnist(example, idx_folder, monkeypatch):
    monkeypatch.setattr("mnist.learn_filters", functools.partial(learn_filters, steps=30))
    pretrained = watch(monkeypatch, "mnist.learn_filters")
    checkpoint = idx_folder / "new" / "run.npz"
    options = "--pretrain", "--no-norm", "--epochs", 10, "--checkpoint", checkpoint
    for path in idx_folder.glob("*images*"):  # The network needs larger digits.
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        larger = (
            np.frombuffer(content, "uint8", offset=16).reshape(-1, 8, 8).repeat(2, 1).repeat(2, 2)
        )
        write_idx(path, larger)
    assert accuracy(example("mnist", idx_folder, *options)) < 25  # It is the error.
    assert [call.args[2] for call in pretrained] == [0, 1]
    assert [stage.norm for stage in load(checkpoint).stages] == [None, None]


def test_theano_script(theano):
    assert accuracy(run("theano_script.py")) > 85


def drawing(grey):
    """Black ink on nothing: the picture lies in the alpha channel alone."""
    return np.dstack([np.zeros((*grey.shape, 3), "uint8"), 255 - grey])


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("plain.PNG", Image.fromarray),
        ("palette.gif", lambda grey: Image.fromarray(grey).convert("RGB").quantize()),
        ("16-bit.png", lambda grey: Image.fromarray(grey.astype("uint16") * 257)),
        ("12-bit.png", lambda grey: Image.fromarray(grey.astype("uint16") * 16)),
        ("float.tif", lambda grey: Image.fromarray(grey / np.float32(255))),
        ("drawing.png", lambda grey: Image.fromarray(drawing(grey))),
    ],
)
def test_every_form_of_a_picture_shows_it(example, tmp_path, photos, monkeypatch, name, encode):
    grey, path, output = photos[1, 0], tmp_path / name, tmp_path / "new" / "out.png"
    encode(grey).save(path)
    panels = {}

    def save(figure, path, **options):
        panels.update({a.get_title(): a.images[0].get_array() for a in figure.axes})
        path.touch()

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", save)
    example("gallery", path, "--methods", "lcn", "gcn", "--output", output)
    assert output.exists() and list(panels) == ["original", "lcn", "gcn"]
    for method, panel in panels.items():
        expected = grey if method == "original" else lcn.normalize(grey[None, None], method)
        assert panel.std() > 0.1
        assert np.corrcoef(np.atleast_3d(panel)[..., 0].ravel(), expected.ravel())[0, 1] > 0.97

    Image.fromarray(grey).save(tmp_path / "expected.png")
    found, expected = map(
        importlib.import_module("class_folders").prepare, [path, tmp_path / "expected.png"]
    )
    assert abs(found - expected).max() < 0.05


def test_gallery_writes_a_panel_for_each_method(tmp_path):
    run("gallery.py", "--output", tmp_path / "out.png")
    picture = np.asarray(Image.open(tmp_path / "out.png").convert("L"))
    rows = np.array_split(picture, 3)
    middles = [p[100:200, 100:300] for row in rows for p in np.array_split(row, 3, axis=1)]
    assert min(middle.std() for middle in middles) > 5
    assert len({middle.tobytes() for middle in middles}) == 1 + len(lcn.METHODS)


@pytest.fixture
def class_folders(tmp_path, rng):
    """Horizontal and vertical stripes, in the forms that people's folders hold."""
    forms = [
        ("RGB", "a.JPG"),
        ("L", "b.jpeg"),
        ("P", "c.PNG"),
        ("RGBA", "d.png"),
        ("CMYK", "e.jpg"),
    ]
    for label in "across", "down":
        folder = tmp_path / "data" / label
        folder.mkdir(parents=True)
        for mode, name in forms:
            stripes = np.tile(127 + 100 * np.sin(np.arange(90) / rng.uniform(1, 2)), (80, 1))
            pixels = (stripes.T if label == "across" else stripes).astype("uint8")
            Image.fromarray(pixels).convert(mode).save(folder / name)
        for stray in "notes.txt", "tmp", "._a.JPG":
            (folder / stray).write_text("not an image")
    (tmp_path / "data" / "README").write_text("not a class")
    return tmp_path / "data"


def test_caltech_example_on_any_class_folders(library, class_folders, tmp_path):
    options = "--train", 3, "--output", tmp_path / "out", "--backend", library.__name__
    output = run("caltech101.py", class_folders, "--protocol", "G+", "--svm", *options)
    assert output.splitlines()[-1] == "mean per-class accuracy: 100.0%"
    assert (tmp_path / "out" / "G+_abs-N-PA_seed0.npz").exists()


def test_caltech_example_takes_any_norm(example, class_folders, monkeypatch):
    stages = []

    def evaluate(library, name, modules, split, args, seed):
        stages.extend(
            sys.modules["caltech101"].make_network(library, "R", modules, split, 0).stages
        )
        return 1.0, ""

    monkeypatch.setattr("caltech101.evaluate", evaluate)
    example("caltech101", class_folders, "--train", 3, "--norm", "jarrett", "lrn", "none")
    assert [(s.rectify, s.norm) for s in stages] == [(True, n) for n in ("jarrett", "lrn", None)]


def test_caltech_example_chooses_filters_on_training_images(example, class_folders, monkeypatch):
    def learn(library, network, stage, images, sparsity, seed):
        network.parameters["stage0.W"] *= sparsity == 0.5  # All others see nothing.

    monkeypatch.setattr("lcn.recognition.learn_filters", learn)
    options = "--train", 3, "--protocol", "U", "--sparsity", 2, 0.5, 1
    assert "(sparsity 0.5, " in example("caltech101", class_folders, *options)


def test_learned_normalization(example, tmp_path):
    for name, photo in ("camera", data.camera()), ("astronaut", data.astronaut()):
        (tmp_path / name).mkdir()
        for i in range(4):
            Image.fromarray(photo[100 * i :][:150, 150:300]).save(tmp_path / name / f"{i}.png")
    figure = tmp_path / "figure.png"
    output = example(
        "learned_normalization", tmp_path, "--train", 6, "--test", 2, "--output", figure
    )
    found = {name: float(value) for name, value in re.findall(r"^  (.*): (.*)$", output, re.M)}
    assert abs(found["learned"]) < 0.6 * found["fixed window"] < 0.6 * found["centred"]
    assert figure.exists()


def test_caltech_example_names_bad_input(library, class_folders):
    assert "across has 5 images" in run("caltech101.py", class_folders, check=False)
    broken = class_folders / "down" / "a.JPG"
    broken.write_bytes(broken.read_bytes()[:700])
    assert str(broken) in run("caltech101.py", class_folders, "--train", 3, check=False)


@pytest.fixture
def run_script(tmp_path):
    """`./run` on stand-ins for Python, which install nothing and say who ran the example."""
    for name, version in ("old", (3, 9)), ("one", (3, 11)), ("two", (3, 12)):
        (tmp_path / name).write_text(f"""#!/bin/sh
case "$1 $2" in
-c*) exec "{sys.executable}" -c "import sys; sys.version_info = sys.version = {version}; $2" ;;
"-m venv") for last; do :; done; [ "$3" != --clear ] || rm -rf "$last"
    mkdir -p "$last/bin"; cp -n "$0" "$last/bin/python" ;;
"-m pip") echo installing ;;
*) echo {name} ;;
esac
""")
        (tmp_path / name).chmod(0o755)

    def call(python):
        chosen = {"PYTHON": python and str(tmp_path / python), "VENV": str(tmp_path / "venv")}
        command = [ROOT / "run", "example"]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | chosen)
        return result.stderr if result.returncode else result.stdout.split()

    return call


def test_run_follows_the_choice_of_python(run_script):
    assert "older than 3.10" in run_script("old")
    assert run_script("one") == ["installing", "one"]
    assert run_script("one") == run_script("") == ["one"]
    assert run_script("two") == ["installing", "two"]


def test_run_empties_no_folder_of_the_users(run_script, tmp_path):
    (tmp_path / "venv").mkdir()
    (tmp_path / "venv" / "notes").touch()
    assert "another VENV" in run_script("one")
    assert (tmp_path / "venv" / "notes").exists()
