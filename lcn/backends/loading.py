"""Configures and imports a graph library, for scripts that run on either."""

import configparser
import importlib
import importlib.util
import os
import re
import sys
from typing import Any

from lcn import checks
from lcn.backends import cuda

_INSTALL = {
    "theano": "Theano needs Python 3.10 or 3.11. In lcn's checkout, run: pip install '.[theano]'",
    "pytensor": "PyTensor needs Python 3.11 or later. In lcn's checkout, run: "
    "pip install '.[pytensor]'",
}
_DEVICES = {"theano": r"cpu|gpu|cuda\d*|opencl\d+:\d+", "pytensor": r"cpu|gpu|cuda\d*|jax"}
_DEVICE_NAMES = {
    "theano": "'cpu', 'gpu', 'cuda0' or 'opencl0:0'",
    "pytensor": "'cpu', 'gpu', 'cuda0' or 'jax'",
}


def load_backend(name: str | None = None, device: str | None = None) -> Any:
    """Configure and import Theano or PyTensor, and return the module.

    Theano also gets the repairs that `scan` and test values need on today's Python and SciPy.

    Parameters
    ----------
    name : {"theano", "pytensor"}, optional
        By default Theano if it is installed, else PyTensor.
    device : str, optional
        ``"cpu"``, ``"gpu"`` or a numbered GPU such as ``"cuda1"``. Theano also takes an OpenCL
        device such as ``"opencl0:0"``, and PyTensor takes ``"jax"`` for JAX's default device.
        By default the CPU, unless the library's own flags name another.

    Raises
    ------
    ImportError
        If the library is missing.
    RuntimeError
        If the device is not there. There is no fallback to the CPU.

    Examples
    --------
    >>> x = lcn.load_backend().tensor.ftensor4("images")
    >>> lcn.NormLayer(x).output.ndim
    4
    """
    checks.choice("name", name, [None, *_INSTALL])
    name = name or ("theano" if importlib.util.find_spec("theano") else "pytensor")
    if device is not None and not re.fullmatch(_DEVICES[name], device):
        raise ValueError(f"On {name}, device must be like {_DEVICE_NAMES[name]}; got {device!r}.")
    if not importlib.util.find_spec(name):
        raise ImportError(f"{name} is not installed. {_INSTALL[name]}")
    device = "cuda" if device == "gpu" else device
    return _load_theano(device) if name == "theano" else _load_pytensor(device)


def describe_backend(library: Any) -> str:
    """Name a graph library, its version and the device that it now compiles for.

    Examples
    --------
    >>> lcn.describe_backend(lcn.load_backend()).endswith("on the CPU")
    True
    """
    device = "the CPU"
    if library.__name__ == "theano":
        if importlib.import_module("lcn.backends.theano").on_device():
            context = library.gpuarray.get_context(None)
            device = f"{context.kind.decode()} device {context.devname}"
    elif type(library.compile.get_default_mode().linker).__name__ == "JAXLinker":
        (placed,) = importlib.import_module("jax.numpy").zeros(1).devices()
        device = f"JAX {placed.platform} device {placed.id} ({placed.device_kind})"
    return f"{library.__name__} {library.__version__} on {device}"


def _theano_settings() -> dict[str, str]:
    """What the user has set in Theano's files and flags, which it reads only when imported."""
    files = os.environ.get("THEANORC", os.pathsep.join(["~/.theanorc", "~/.theanorc.txt"]))
    config = configparser.RawConfigParser(strict=False)
    config.read(map(os.path.expanduser, files.split(os.pathsep)))
    settings = {
        f"{section}.{option}".removeprefix("global."): value
        for section in config.sections()
        for option, value in config.items(section)
    }
    return settings | dict(re.findall(r"([\w.]+)=([^,]*)", os.environ.get("THEANO_FLAGS", "")))


def _set_theano_flags(device: str | None) -> None:
    settings, flags = _theano_settings(), [os.environ.get("THEANO_FLAGS")]
    if "blas.ldflags" not in settings:
        # Theano's own search for BLAS fails on PyPI's NumPy. Left empty, it calls NumPy's.
        flags.append("blas.ldflags=")
    if device:
        flags.append(f"device={device}")
    on_cuda = (device or settings.get("device", "cpu")).startswith("cuda")
    chose_cudnn = settings.keys() & {"dnn.enabled", "dnn.base_path", "dnn.library_path"}
    if on_cuda and not chose_cudnn and not cuda.has_cudnn_for_theano():
        flags.append("dnn.enabled=False")
    os.environ["THEANO_FLAGS"] = ",".join(filter(None, flags))


def _why_no_device(device: str) -> str:
    if not importlib.util.find_spec("pygpu"):
        return "It needs pygpu, on Python 3.10: conda install -c conda-forge pygpu. "
    if device.startswith("cuda") and (cures := cuda.cures()):
        return "\n".join(["It cannot open CUDA's libraries.", *cures, ""])
    return "Its log above has the cause. Check that the device exists and its driver is installed. "


def _load_theano(device: str | None) -> Any:
    if "theano" not in sys.modules:
        _set_theano_flags(device)
    import theano

    from lcn.backends import theano_repairs
    from lcn.backends.theano import on_device  # Importing it registers lcn's rewrites.

    theano_repairs.apply()
    device = device or theano.config.device
    if theano.config.device != device:
        raise RuntimeError(
            f"Theano was already imported with device={theano.config.device}, which it cannot "
            f"change to {device}. Call load_backend before anything imports theano."
        )
    if device != "cpu" and not on_device():
        raise RuntimeError(
            f"Theano could not start device {device!r}. {_why_no_device(device)}"
            "To run without it, use device='cpu'."
        )
    return theano


def _load_pytensor(device: str | None) -> Any:
    import pytensor.tensor

    if device is None or device == "cpu":
        if device and pytensor.config.mode == "JAX":
            pytensor.config.mode = "Mode"
        return pytensor

    cure = "In lcn's checkout, run: pip install '.[gpu]'. To run without it, use device='cpu'."
    if not importlib.util.find_spec("jax"):
        raise RuntimeError(
            f"PyTensor reaches device {device!r} through JAX, which is missing. {cure}"
        )
    import jax

    if device != "jax":
        try:
            gpu = jax.devices("gpu")[int(device.removeprefix("cuda") or 0)]
        except (RuntimeError, IndexError) as error:
            raise RuntimeError(
                f"JAX finds no GPU {device!r}; it needs an NVIDIA driver and its CUDA plug-in. "
                + cure
            ) from error
        jax.config.update("jax_default_device", gpu)
    # PyTensor's own matrix products would otherwise run in TF32 on a GPU.
    jax.config.update("jax_default_matmul_precision", "highest")
    pytensor.config.mode = "JAX"
    return pytensor
