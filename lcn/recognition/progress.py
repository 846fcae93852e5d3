"""The progress bar of every long job."""

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def bar(items: Iterable[Any] | None, label: str, shown: bool, **options: Any) -> Any:
    """It appears after a second, so that a short job draws nothing."""
    return tqdm(items, label, disable=not shown, **{"delay": 1, "leave": False} | options)
