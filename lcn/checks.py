"""Argument checks. Each returns the value in one canonical, hashable form."""

import math
import numbers
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

Option = TypeVar("Option")

# The built-in types come first, since they are much quicker to test for.
_INTEGERS, _NUMBERS = (int, numbers.Integral), (float, int, numbers.Real)


def _unwrapped(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray) and not value.ndim else value


def is_many(value: Any) -> bool:
    """Whether ``value`` is a sequence, and not one number or a word."""
    return isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) > 0


def one_or_many(value: Any, repeats: int = 1) -> tuple[Any, ...]:
    return tuple(value) if is_many(value) else (value,) * repeats


def integer(name: str, value: Any, minimum: int | None = 1) -> int:
    value = _unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, _INTEGERS):
        raise TypeError(f"{name} must be an integer; got {value!r}.")
    if minimum is not None and value < minimum:
        raise ValueError(f"{name} must be at least {minimum}; got {value}.")
    return int(value)


def pair(name: str, value: Any, minimum: int = 1) -> tuple[int, int]:
    """Read one integer, or a (rows, columns) pair of them."""
    value = one_or_many(value, 2)
    if len(value) != 2:
        raise ValueError(f"{name} must be an integer or a (rows, columns) pair; got {value!r}.")
    return integer(name, value[0], minimum), integer(name, value[1], minimum)


def number(name: str, value: Any, *, allow_infinity: bool = False) -> float:
    value = _unwrapped(value)
    if isinstance(value, bool) or not isinstance(value, _NUMBERS):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    if math.isnan(value) or (math.isinf(value) and not allow_infinity):
        raise ValueError(f"{name} must be finite; got {value}.")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    if number(name, value) < 0:
        raise ValueError(f"{name} must not be negative; got {value}.")
    return float(value)


def positive(name: str, value: Any, *, allow_infinity: bool = False) -> float:
    if number(name, value, allow_infinity=allow_infinity) <= 0:
        raise ValueError(f"{name} must be positive; got {value}.")
    if value < 1e-30:
        raise ValueError(f"{name} must be at least 1e-30, to divide by in float32; got {value}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    value = _unwrapped(value)
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def choice(name: str, value: Option, options: Collection[Option]) -> Option:
    if not isinstance(value, str | None) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value
