"""How kernels are compiled and cached."""

import contextlib
import hashlib
import os
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, codegen
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])

FEATURES: str = numba.config.CPU_FEATURES
if FEATURES is None:
    FEATURES = codegen.get_host_cpu_features()

# Numba checks only the file that a function stands in, and not whether bounds were checked.
_STAMP = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.parent.rglob("*.py")))
    + repr((numba.config.BOUNDSCHECK, numba.config.CPU_NAME, FEATURES)).encode()
).hexdigest()

# Kernels allocate nothing, so they can do without reference counts.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

_compiled: dict[tuple[Any, ...], Any] = {}

if hasattr(os, "register_at_fork"):  # A child could never take a lock that another thread held.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _Cache(caching.FunctionCache):
    """Holds one variant. It only saves time, so neither damage nor a full disk is an error."""

    def _index_key(self, signature: Any, generator: Any) -> Any:
        return generator.magic_tuple()

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, result)


def _name(value: Any) -> str:
    """What tells a closure from the others of its kind."""
    function = getattr(value, "py_func", value)
    if not isinstance(function, types.FunctionType):
        return repr(value)
    cells = [_name(cell.cell_contents) for cell in function.__closure__ or ()]
    return f"{function.__module__}.{function.__name__}({', '.join(cells)})"


def inline(function: Function) -> Function:
    """Compile a function into the loops that call it."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def summation(function: Function) -> Function:
    """Compile a function whose sums may be reordered, so that they vectorize."""
    flags = {"reassoc", "contract"}
    return numba.njit(no_cpython_wrapper=True, fastmath=flags, **_OPTIONS)(function)


def compiled(function: Any, argument_types: tuple[Any, ...], for_python: bool = False) -> Any:
    """Numba's result for a function, from disk if it is there. It runs without the GIL.

    A closure's variables are compile-time constants.
    """
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "NUMBA_DISABLE_JIT is set, and lcn's kernels run only compiled. "
            "Unset it, or pass fused=False."
        )
    key = function, argument_types
    if key not in _compiled:
        with global_compiler_lock:
            # A file for each variant: processes that add to the same one can mix up its entries.
            variant = hashlib.sha256(f"{_STAMP}{_name(function)}{argument_types}".encode())
            own = types.FunctionType(
                function.__code__, function.__globals__, closure=function.__closure__
            )
            own.__qualname__ = f"{function.__name__}_{variant.hexdigest()[:20]}"
            dispatcher = numba.njit(nogil=True, no_cpython_wrapper=not for_python, **_OPTIONS)(own)
            with contextlib.suppress(RuntimeError):  # No folder is writable.
                dispatcher._cache = _Cache(own)
            dispatcher.compile(argument_types)
            _compiled.setdefault(key, *dispatcher.overloads.values())
    return _compiled[key]


def address_of(function: Any, argument_types: tuple[Any, ...]) -> int:
    """Where the machine code of a step starts."""
    result = compiled(function, argument_types)
    with global_compiler_lock:
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))
