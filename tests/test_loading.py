"""What `load_backend` leaves behind, and what it says about a CUDA installation."""

import importlib.util
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lcn
from lcn.backends import loading


def python(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_scan_runs_with_its_gradient(theano, rng):
    x, frames = theano.tensor.dtensor3(), rng.standard_normal((3, 5, 6))
    y, _ = theano.scan(lambda frame: lcn.subtractive_norm(frame, 3, border="zero"), x)
    function = theano.function([x], [y, theano.grad(None, x, known_grads={y: x})])
    # Under a zero border the operation is its own transpose.
    for result in function(frames):
        assert_allclose(result, lcn.subtractive_norm(frames, 3, border="zero"), atol=1e-12)


def test_convolutions_have_test_values(theano, rng):
    from scipy.signal import convolve
    from theano.tensor import nnet

    volume, kernel = rng.standard_normal((1, 1, 4, 6, 7)), rng.standard_normal((1, 1, 2, 3, 2))
    image, flat = volume[:, :, 0], kernel[:, :, 0]
    with theano.change_flags(compute_test_value="raise"):
        x, w = theano.shared(image), theano.shared(flat)
        for mode in "valid", "full":
            y = nnet.conv2d(x, w, border_mode=mode)
            assert_allclose(y.tag.test_value, convolve(image, flat, mode))
        gradient = theano.grad(y.sum(), x)
        assert_allclose(gradient.tag.test_value, np.full(image.shape, flat.sum()))
        y = nnet.conv3d(theano.shared(volume), theano.shared(kernel))
        assert_allclose(y.tag.test_value, convolve(volume, kernel, "valid"))

    old, output = nnet.conv.ConvOp(output_mode="full", dx=1, dy=1), [None]
    old.perform(None, [image, flat], [output])
    assert_allclose(output[0], convolve(image, flat))


def test_only_load_backend_touches_theano(theano):
    script = """
import os, sys
before = dict(os.environ)
import lcn
assert "theano" not in sys.modules and os.environ.get("THEANO_FLAGS") == before.get("THEANO_FLAGS")
from theano.tensor.nnet import abstract_conv
assert not abstract_conv.imported_scipy_signal
lcn.load_backend("theano")
assert abstract_conv.imported_scipy_signal and "lcn.backends.theano" in sys.modules
"""
    result = python(script)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def mock_library(tmp_path):
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("needs gcc on Linux")

    def build(name, source="", *options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        command = ["gcc", "-shared", "-fPIC", "-o", path, "-xc", "-", *options]
        subprocess.run(command, input=source, text=True, check=True)
        return path

    return build


@pytest.mark.parametrize(
    ("version", "device", "flags", "file", "disabled"),
    [
        (91_900, "cuda", "", "", True),
        (8_000, None, "device=cuda1", "", True),
        (91_900, None, "", "[global]\ndevice = cuda", True),
        (7_605, "cuda", "", "", False),
        (91_900, "cuda", "dnn.enabled=True", "", False),
        (91_900, "cuda", "", "[dnn]\nbase_path = cudnn7", False),
        (91_900, "cpu", "device=cuda", "", False),
    ],
)
def test_a_cudnn_that_theano_cannot_use_is_left_out(
    mock_library, monkeypatch, tmp_path, version, device, flags, file, disabled
):
    cudnn = mock_library("libcudnn.so", f"long cudnnGetVersion(void) {{ return {version}; }}")
    opened = loading.cuda._opened
    monkeypatch.setattr(loading.cuda, "_opened", lambda name: opened(str(cudnn.parent / name)))
    (tmp_path / "theanorc").write_text(file)
    monkeypatch.setenv("THEANORC", str(tmp_path / "theanorc"))
    monkeypatch.setenv("THEANO_FLAGS", flags)
    loading._set_theano_flags(device)
    assert ("dnn.enabled=False" in os.environ["THEANO_FLAGS"]) == disabled


@pytest.fixture
def without_cuda():
    if sum(file is None for file in loading.cuda.unopened_libraries().values()) < 3:
        pytest.skip("needs a machine without CUDA's libraries")


def test_missing_cuda_libraries_are_named_with_their_source(without_cuda, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: True)
    message = loading._why_no_device("cuda0")
    assert "libcuda.so is missing. Install NVIDIA's driver" in message
    assert "libnvrtc.so is missing" in message and "pip install 'cuda-toolkit" in message
    assert "libcuda" not in loading._why_no_device("opencl0:0")


def test_the_cure_for_versioned_names_works(without_cuda, mock_library, tmp_path):
    driver = mock_library("the driver/libcuda.so.1")
    wheel = mock_library("site/nvidia/cu13/lib/libnvrtc.so.13").parent
    mock_library(wheel / "libcublasLt.so.13")
    mock_library(
        wheel / "libcublas.so.13", "", f"-L{wheel}", "-Wl,--no-as-needed", "-l:libcublasLt.so.13"
    )
    environment = dict(HOME=str(tmp_path), LD_LIBRARY_PATH=str(driver.parent))
    script = f"import sys; sys.path.append({str(tmp_path / 'site')!r}); import lcn.backends.cuda"
    message = python(f"{script} as cuda; print(*cuda.cures(), sep='\\n')", **environment).stdout
    assert "libcuda.so, libnvrtc.so, libcublas.so" in message and "missing" not in message

    opens = "import ctypes; [ctypes.CDLL(f'lib{name}.so') for name in ('cuda', 'nvrtc', 'cublas')]"
    assert python(opens, **environment).returncode != 0
    cure = message.partition("Run:")[2] + '"$0" -c "$1"'
    command = ["sh", "-ec", cure, sys.executable, opens]
    subprocess.run(command, env=os.environ | environment, check=True)
