"""The array and graph libraries. Each is imported only when one of its values comes in."""

import functools
import importlib
from typing import Any

from lcn.backends.base import Backend
from lcn.backends.graph import GraphBackend

# By the package that defines a value's type.
_BACKENDS = {name: name for name in ("theano", "pytensor", "dask", "torch", "jax")}
_BACKENDS["jaxlib"] = "jax"


@functools.cache
def _for_type(kind: type) -> Backend:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    name = next((name for package, name in _BACKENDS.items() if package in packages), "numpy")
    return importlib.import_module(f"lcn.backends.{name}").BACKEND


def backend_for(x: Any) -> Backend:
    return _for_type(x.__class__)


def graph_backend_for(x: Any, user: str) -> GraphBackend:
    backend = backend_for(x)
    if not isinstance(backend, GraphBackend):
        raise TypeError(
            f"The input of {user} must be a Theano or PyTensor variable; got {type(x).__name__}."
        )
    return backend
