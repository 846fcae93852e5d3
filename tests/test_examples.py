"""The examples, run as a user runs them."""

import gzip
import os
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from PIL import Image
from sklearn.datasets import load_digits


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


@pytest.fixture
def idx_folder(tmp_path):
    digits = load_digits()
    arrays = {"images": digits.images * 15, "labels": digits.target}
    for kind, array in arrays.items():
        for name, part in (
            (f"train-{kind}-idx.gz", array[:1500]),
            (f"T10K-{kind}.idx", array[1500:]),
        ):
            header = bytes([0, 0, 8, part.ndim]) + np.array(part.shape, ">u4").tobytes()
            data = header + part.astype("uint8").tobytes()
            (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    return tmp_path


def test_cnn_reads_idx_files_and_can_leave_the_layer_out(library, idx_folder):
    output = run("cnn.py", idx_folder, "--no-norm", "--epochs", 8, "--backend", library.__name__)
    assert accuracy(output) > 70


def test_cnn_names_a_damaged_file(idx_folder):
    damaged = idx_folder / "T10K-images.idx"
    damaged.write_bytes(damaged.read_bytes()[:-10])
    assert damaged.name in run("cnn.py", idx_folder, check=False)


def test_theano_script(theano):
    assert accuracy(run("theano_script.py")) > 85


@pytest.mark.parametrize("mode", ["RGBA", "P", "I;16"])
def test_gallery(tmp_path, photos, mode):
    pixels = photos[0].transpose(1, 2, 0)
    grey = Image.fromarray(pixels[..., 0].astype("uint16") * 257)
    (grey if mode == "I;16" else Image.fromarray(pixels).convert(mode)).save(tmp_path / "in.PNG")
    run("gallery.py", tmp_path / "in.PNG", "--output", tmp_path / "out.png")
    assert np.asarray(Image.open(tmp_path / "out.png").convert("L")).std() > 20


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


def test_caltech_example_names_bad_input(class_folders):
    assert "across has 5 images" in run("caltech101.py", class_folders, check=False)
    broken = class_folders / "down" / "a.JPG"
    broken.write_bytes(broken.read_bytes()[:700])
    assert str(broken) in run("caltech101.py", class_folders, "--train", 3, check=False)
