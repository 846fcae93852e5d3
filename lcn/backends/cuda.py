"""What Theano needs of a CUDA installation, and how to supply what is missing."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

_FROM_PYPI = "the CUDA toolkit, or run: pip install 'cuda-toolkit[nvrtc,cublas]'"
# libgpuarray opens exactly these names, which NVIDIA's wheels and containers leave out.
_SOURCES = {
    "libcuda.so": "NVIDIA's driver",
    "libnvrtc.so": _FROM_PYPI,
    "libcublas.so": _FROM_PYPI,
}


def _opened(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def has_cudnn_for_theano() -> bool:
    """Theano knows versions 5 to 7. It accepts a later one, and then fails to convolve."""
    cudnn = _opened("libcudnn.so")
    return cudnn is not None and 5000 <= cudnn.cudnnGetVersion() < 8000


def _folders() -> list[Path]:
    """Where CUDA's libraries may lie, the user's own choices first."""
    folders = [Path(name) for name in os.environ.get("LD_LIBRARY_PATH", "").split(":") if name]
    folders += [folder for root in sys.path for folder in sorted(Path(root).glob("nvidia/*/lib"))]
    folders += [
        Path(sys.prefix, "lib"),
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64"),
    ]
    if ldconfig := shutil.which("ldconfig", path=f"{os.defpath}:/sbin"):
        cache = subprocess.run([ldconfig, "-p"], capture_output=True, text=True).stdout
        folders += map(Path, dict.fromkeys(re.findall(r"=> (.*)/", cache)))
    return folders


def unopened_libraries() -> dict[str, Path | None]:
    """Each library that Theano cannot open, and where it lies under any name, if it does."""
    folders = _folders()
    return {
        name: next((file for folder in folders for file in sorted(folder.glob(f"{name}*"))), None)
        for name in _SOURCES
        if _opened(name) is None
    }


def linking_commands(links: Path) -> list[str]:
    """Shell commands that give the installed libraries the names that Theano opens."""
    found = {name: file.absolute() for name, file in unopened_libraries().items() if file}
    if not found:
        return []
    # The libraries' own folders too: they open their neighbours, such as libcublasLt.
    path = ":".join(map(str, dict.fromkeys([links, *(file.parent for file in found.values())])))
    return [
        shlex.join(["mkdir", "-p", str(links)]),
        *(shlex.join(["ln", "-sf", str(file), str(links / name)]) for name, file in found.items()),
        f"export LD_LIBRARY_PATH={shlex.quote(path)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}",
    ]


def cures() -> list[str]:
    """What to do about each library that Theano cannot open, a line at a time."""
    unopened = unopened_libraries()
    lines = [
        f"{name} is missing. Install {_SOURCES[name]}" for name in unopened if not unopened[name]
    ]
    if commands := linking_commands(Path.home() / ".theano" / "cuda"):
        names = ", ".join(name for name in unopened if unopened[name])
        lines += [f"Theano opens {names}: installed, but under another name or path. Run:"]
        lines += [f"    {command}" for command in commands]
    return lines
