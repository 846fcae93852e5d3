"""How kernels are compiled and cached."""

import contextlib
import functools
import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

# Numba checks only the file that a function stands in, and not whether bounds were checked.
_STAMP = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    + repr(numba.config.BOUNDSCHECK).encode()
).hexdigest()[:16]

# Kernels allocate nothing, so they can do without reference counts.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def part(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function into the inner loops that call it."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def summation(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part whose sums may be reordered, so that they vectorize."""
    flags = {"reassoc", "contract"}
    return numba.njit(no_cpython_wrapper=True, fastmath=flags, **_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    The first two arguments are arrays, whose dtypes determine the types of the others. A closure's
    variables are compile-time constants.
    """

    @functools.cache
    def compiled(*dtypes: np.dtype[Any]) -> Callable[..., Any]:
        # A cache file for each variant: processes that add to the same one can mix up its entries.
        variant = [cell.cell_contents for cell in function.__closure__ or ()]
        own = types.FunctionType(
            function.__code__, function.__globals__, closure=function.__closure__
        )
        own.__qualname__ = "_".join(map(str, [function.__name__, *dtypes, *variant, _STAMP]))
        dispatcher = numba.njit(nogil=True, **_OPTIONS)(own)
        with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
            dispatcher.enable_caching()
        return dispatcher

    return lambda *arguments: compiled(arguments[0].dtype, arguments[1].dtype)(*arguments)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """An input as kernels take it. One form for all inputs means one compilation."""
    flags = array.flags
    view = array.view() if flags.c_contiguous and flags.aligned else array.copy()
    view.flags.writeable = False
    return view
