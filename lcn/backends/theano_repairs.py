"""Mends the parts of Theano 1.0.5 that later versions of Python and SciPy broke."""

import importlib
import sys
from typing import Any

import scipy.signal


def _convolve2d(image: Any, kernel: Any, flip: int, mode: str, boundary: str, fill: int) -> Any:
    return scipy.signal.convolve2d(image, kernel, mode, boundary, fill)


def apply() -> None:
    if sys.version_info >= (3, 11):
        # Scan's C loop no longer compiles. When importing it fails, scan runs its Python loop.
        sys.modules.setdefault("theano.scan_module.scan_perform_ext", None)  # type: ignore[arg-type]

    # Test values and DebugMode convolve in Python, with private functions that SciPy has moved.
    for name in "abstract_conv", "conv":
        module = importlib.import_module(f"theano.tensor.nnet.{name}")
        vars(module).update(
            _valfrommode=str,
            _bvalfromboundary=str,
            _convolve2d=_convolve2d,
            convolve=scipy.signal.convolve,
            imported_scipy_signal=True,
        )
