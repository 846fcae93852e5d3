"""Where ``torch.compile`` enters the public functions. This file does not import PyTorch."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def compilable(function: Function) -> Function:
    """Keep Dynamo, which would turn NumPy into PyTorch, out of a function's checks and caches."""
    name = function.__name__
    FUNCTIONS[name] = function

    @functools.wraps(function)
    def entry(*arguments: Any, **options: Any) -> Any:
        if "torch._dynamo" in sys.modules:
            import torch

            if torch.compiler.is_dynamo_compiling():
                from lcn.backends.torch_compile import call

                return call(name, arguments, options)
        return function(*arguments, **options)

    return cast(Function, entry)
