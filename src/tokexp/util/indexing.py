"""Indexing that fails with a TokexpError, and still ends a loop as Python expects."""

from typing import Any

from tokexp.errors import TokexpError


class BadIndex(TokexpError, IndexError, TypeError):
    """It is also the error that a list would raise."""


def checked_index(index: Any, length: int, items: str) -> Any:
    """An index counted from the front, or the range that a slice stands for."""
    try:
        return range(length)[index]
    except (IndexError, TypeError, ValueError):
        raise BadIndex(f"{index!r:.60} is no index among {length:,} {items}. Count from 0.") from None
