"""The fields of records that may be nested, and the texts that one field holds.

A field is named by its keys, joined with dots. Lists add nothing to the name, so in the record
`{"id": 1, "turns": [{"say": "Hi"}, {"say": "Bye"}]}` the field `turns.say` holds two texts.
"""

import math
import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokexp.errors import TokexpError

SAMPLE_ROWS = 200  # how many rows, and how many items of each list, show which fields hold text
MAX_DEPTH = 20  # in keys and lists; the limit also stops a dict that holds itself
EVERY_KEY = "*"

_SPEAKERS = ("role", "from")  # the keys of a chat message, as OpenAI and ShareGPT spell them
_SPEECH = ("content", "value")
_MISSING = object()


@dataclass
class Field:
    """A field, and what a sample of records shows of it."""

    index: int  # of the table's column that holds it
    keys: tuple[Any, ...]  # the column's name first
    amount: int = 0  # its characters, plus one for each text, since an empty str also marks a text field
    is_prose: bool = False  # some text has a space or a character beyond ASCII, which ids and URLs lack
    is_chat: bool = False  # it is what is said in chat messages

    @property
    def name(self) -> str:
        return ".".join(map(str, self.keys))


def survey(columns: Iterable[tuple[Any, Iterable[Any]]]) -> list[Field]:
    """The fields of a table, given the name and some cells of each column."""
    found: list[Field] = []
    for index, (name, cells) in enumerate(columns):
        by_keys: dict[tuple[Any, ...], Field] = {}
        for cell in cells:
            for keys, value, is_chat in _leaves(cell, (name,), False, MAX_DEPTH):
                field = by_keys.setdefault(keys, Field(index, keys))
                if isinstance(value, str):
                    field.amount += len(value) + 1
                    field.is_prose |= " " in value or not value.isascii()
                    field.is_chat |= is_chat
        found += by_keys.values() or [Field(index, (name,))]
    return found


def is_list(value: Any) -> bool:
    """pandas holds a Parquet file's lists as arrays."""
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def texts(cell: Any, keys: tuple[Any, ...], where: str) -> list[str]:
    """The texts under `keys` in a cell or record. There is at least one, so that no row goes uncounted."""
    values = list(_values(cell, keys, MAX_DEPTH))
    present = [value for value in values if value is not _MISSING]
    # One message may lack the field, as a tool call does. If all do, the record is of another shape.
    if values and not present:
        has = [field.name.removeprefix(".") for field in survey([("", [cell])])]
        raise TokexpError(
            f"{where} has no {'.'.join(map(str, keys))!r}, only {reprlib.repr(has)}. "
            "Give every record the same text field."
        )
    return [as_text(value, where) for value in present] or [""]


def as_text(value: Any, where: str) -> str:
    """A value as a plain str. A missing value is an empty document, and anything else is an error."""
    if isinstance(value, str):
        return str.__str__(value)
    if _is_null(value):
        return ""
    raise TokexpError(
        f"{where} is not text but {type(value).__name__}: {reprlib.repr(value)}. Make each document a str, "
        "or choose a table's text column with tokexp.Corpus(source, column=...)."
    )


def _is_null(value: Any) -> bool:
    missing = getattr(sys.modules.get("pandas"), "NA", None)
    return value is None or value is missing or (isinstance(value, float) and math.isnan(value))


def _plain(value: Any) -> Any:
    """Arrow gives a map as a list of (key, value) pairs, which this turns into dicts of one key each."""
    if isinstance(value, list) and value and all(map(_is_pair, value)):
        return [{key: inner} for key, inner in value]
    return value


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)


def _is_part(value: Any, key: Any) -> bool:
    """Whether this is a part of a message's content: `{"type": "text", "text": "Hi"}`, or an image."""
    return key == "content" and isinstance(value, Mapping) and "type" in value


def _leaves(
    value: Any, keys: tuple[Any, ...], is_chat: bool, depth: int
) -> Iterator[tuple[tuple[Any, ...], Any, bool]]:
    """Each innermost value, with its keys and whether it is said in a chat message."""
    value = _plain(value)
    if is_chat and _is_part(value, keys[-1]):
        yield keys, value.get("text"), True
    elif depth and isinstance(value, Mapping):
        is_message = any(key in value for key in _SPEAKERS)
        for key, inner in value.items():
            yield from _leaves(inner, (*keys, key), is_message and key in _SPEECH, depth - 1)
    elif depth and is_list(value):
        for item in value[:SAMPLE_ROWS]:
            yield from _leaves(item, keys, is_chat, depth - 1)
    elif not _is_null(value):
        yield keys, value, is_chat


def _values(value: Any, keys: tuple[Any, ...], depth: int, last_key: Any = None) -> Iterator[Any]:
    value = _plain(value)
    if depth and is_list(value):
        for item in value:
            yield from _values(item, keys, depth - 1, last_key)
    elif not keys:
        yield value.get("text") if _is_part(value, last_key) else value
    elif not isinstance(value, Mapping):
        yield None if _is_null(value) else _MISSING
    elif keys[0] in value:
        yield from _values(value[keys[0]], keys[1:], depth, keys[0])
    elif keys[0] == EVERY_KEY:
        for key, inner in value.items():
            yield from _values(inner, keys[1:], depth, key)
    elif value:
        yield _MISSING
