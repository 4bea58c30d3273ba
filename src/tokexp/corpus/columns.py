"""Which field of a table or of nested records holds the text, and the texts that it holds.

A field is named by its keys, joined with dots. Lists add nothing to the name, so in the record
`{"id": 1, "turns": [{"say": "Hi"}, {"say": "Bye"}]}` the field `turns.say` holds two texts.
"""

import math
import re
import reprlib
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np

from tokexp.errors import TokexpError

if TYPE_CHECKING:
    import pandas as pd

Json: TypeAlias = Any  # a record or a cell
Keys: TypeAlias = tuple[Hashable, ...]

SAMPLE_ROWS = 200  # how many rows, and how many items of each list, show which fields hold text
MAX_DEPTH = 20  # in keys and lists; the limit also stops a dict that holds itself
EVERY_KEY = "*"

_LISTED = 30  # how many names an error shows
_LABEL = re.compile(r"(.*[_ ])?(id|uuid|guid|hash|url|version)|source|lang(uage)?|split|date", re.IGNORECASE)
_METADATA = re.compile(r"_?meta(data)?|tags", re.IGNORECASE)
_ROLES, _CONTENTS = ("role", "from"), ("content", "value")  # a chat message's keys in OpenAI and ShareGPT
_MISSING = object()


@dataclass
class Field:
    """A field, and what a sample of records shows of it."""

    index: int  # of the table's column that holds it
    keys: Keys  # the column's name first
    amount: int = 0  # its characters, plus one for each text, since an empty str also marks a text field
    is_prose: bool = False  # some text has a space or a character beyond ASCII, which ids and URLs lack
    is_chat: bool = False  # it is the content of chat messages

    @property
    def name(self) -> str:
        return ".".join(map(str, self.keys))

    @property
    def is_label(self) -> bool:
        return bool(_LABEL.fullmatch(str(self.keys[-1])))


def find_fields(columns: Iterable[tuple[Hashable, Iterable[Json]]]) -> list[Field]:
    """The fields of a table, given the name and some cells of each column."""
    found: list[Field] = []
    for index, (name, cells) in enumerate(columns):
        by_keys: dict[Keys, Field] = {}
        for cell in cells:
            for keys, value, is_chat in _leaves(cell, (name,), False, MAX_DEPTH):
                field = by_keys.setdefault(keys, Field(index, keys))
                if isinstance(value, str):
                    field.amount += len(value) + 1
                    field.is_prose |= " " in value or not value.isascii()
                    field.is_chat |= is_chat
        found += by_keys.values() or [Field(index, (name,))]
    return found


def matches(names: Sequence[str], column: str | None) -> list[int]:
    """The indexes of the names that are `column`, or "text". An exact spelling wins over other cases."""
    wanted = "text" if column is None else column
    exact = [index for index, name in enumerate(names) if name == wanted]
    loose = wanted.strip().casefold()
    return exact or [index for index, name in enumerate(names) if name.strip().casefold() == loose]


def choose(found: Sequence[Field], column: str | None, where: str) -> Field:
    """The field that `column` names, else the one called "text", else the only one that can be meant."""
    wanted = "text" if column is None else column
    named = [found[index] for index in matches([field.name for field in found], column)]
    if len(named) > 1:
        raise TokexpError(f"{where} has several columns called {wanted!r}. {_listed(found)} Rename one.")
    if chosen := named[0] if named else _by_wildcard(found, wanted):
        return chosen
    # The name may be that of a group of fields, as "messages" is of messages.role and messages.content.
    inside = [field for field in found if field.name.casefold().startswith(f"{wanted.casefold()}.")]
    with_text = [field for field in inside or found if field.amount]
    if (inside or column is None) and (chosen := _only_candidate(with_text)):
        return chosen
    problem = f"has fields nested in {wanted!r}" if inside else f"has no column called {wanted!r}"
    best = max(with_text, key=lambda field: (not field.is_label, field.amount)).name if with_text else "..."
    advice = f"Choose one with tokexp.Corpus(source, column={best[:200]!r})."
    raise TokexpError(f"{where} {problem}. {_listed(inside or found)} {advice}")


def choose_in_one_column(found: Sequence[Field], column: str | None, where: str) -> Field:
    """`choose` for a table that is read one column at a time."""
    if (field := choose(found, column, where)).keys[0] == EVERY_KEY:
        raise TokexpError(f"{where}: column={field.name!r} must start with the name of one column.")
    return field


def _listed(found: Sequence[Field]) -> str:
    shown = found if len(found) <= _LISTED else sorted(found, key=lambda field: -field.amount)[:_LISTED]
    names = ", ".join(repr(field.name[:60]) for field in shown) or "none"
    more = f" and {len(found) - _LISTED:,} more" if len(found) > _LISTED else ""
    nested = any(len(field.keys) > 1 for field in found)
    wildcard = f" In a nested name, {EVERY_KEY} stands for every key." if nested else ""
    return f"Its columns are {names}{more}.{wildcard}"


def _by_wildcard(found: Sequence[Field], wanted: str) -> Field | None:
    """For "translation.*", a field that stands for translation.en, translation.hi and the like."""
    steps = wanted.split(".")
    for field in found:
        if EVERY_KEY in steps and len(field.keys) == len(steps):
            pairs = list(zip(steps, field.keys, strict=True))
            if all(step in (EVERY_KEY, str(key)) for step, key in pairs):
                return replace(field, keys=tuple(step if step == EVERY_KEY else key for step, key in pairs))
    return None


def _only_candidate(with_text: Sequence[Field]) -> Field | None:
    if len(with_text) == 1:
        return with_text[0] if with_text[0].is_prose or not with_text[0].is_label else None
    if chats := [field for field in with_text if field.is_chat]:
        rivals = [field for field in with_text if field.is_prose and field.index != chats[0].index]
        outweighed = any(field.amount > chats[0].amount for field in rivals)
        return chats[0] if len(chats) == 1 and not outweighed else None
    flat = [field for field in with_text if len(field.keys) == 1]
    if len(flat) != 1 or flat[0].is_label:
        return None
    # One plain column beside nested ones is the text if they only describe it.
    nested = [field for field in with_text if len(field.keys) > 1]
    rest = sum(field.amount for field in nested if not _METADATA.fullmatch(str(field.keys[0])))
    return flat[0] if not rest or (flat[0].is_prose and flat[0].amount > 2 * rest) else None


def from_cells(cells: Iterable[Json], field: Field, where: str) -> Iterator[str]:
    """The texts of the cells of the column that holds `field`."""
    inner = field.keys[1:]
    for number, cell in enumerate(cells):
        if type(cell) is str and not inner:
            yield cell
        else:
            yield from _texts(cell, inner, f"{where}, column {field.keys[0]!r}, row {number}")


def from_frame(frame: "pd.DataFrame", column: str | None, name: str) -> Iterator[str]:
    found = find_fields((key, cells.dropna().head(SAMPLE_ROWS)) for key, cells in frame.items())
    field = choose_in_one_column(found, column, f"{name} (a DataFrame)")
    return from_cells(frame.iloc[:, field.index], field, name)


def from_records(records: Iterator[tuple[int, Json]], column: str | None, where: str) -> Iterator[str]:
    """The texts of numbered records, such as JSON Lines or a data set's rows. A str is its own text."""
    head = list(islice(records, SAMPLE_ROWS))
    cells: dict[Hashable, list[Json]] = {}
    for _, record in head:
        for row in record[:SAMPLE_ROWS] if is_list(record) else [record]:
            for key, cell in row.items() if isinstance(row, Mapping) else ():
                cells.setdefault(key, []).append(cell)
    keys: Keys = (column or "text",)
    if cells:
        keys = choose(find_fields(cells.items()), column, where.rpartition(",")[0]).keys
    for number, record in chain(head, records):
        if type(record) is dict and type(text := record.get(keys[0])) is str and len(keys) == 1:
            found = [text]  # the usual record, which needs no walk
        elif isinstance(record, Mapping) or (cells and is_list(record)):
            found = _texts(record, keys, f"{where} {number}")
        else:
            found = [as_text(record, f"{where} {number}")]
        for text in found:
            try:
                text.encode()  # JSON can spell half a character, and only here is its record known
            except UnicodeEncodeError as error:
                raise TokexpError(
                    f"{where} {number} holds the lone surrogate {text[error.start]!r}, half of a character "
                    "such as an emoji. Fix or remove the record."
                ) from None
            yield text


def as_text(value: object, where: str) -> str:
    """A value as a plain str. A missing value is an empty document, and anything else is an error."""
    if isinstance(value, str):
        return str.__str__(value)
    if _is_null(value):
        return ""
    raise TokexpError(
        f"{where} is not text but {type(value).__name__}: {reprlib.repr(value)}. Make each document a str, "
        "or choose a table's text column with tokexp.Corpus(source, column=...)."
    )


def is_list(value: object) -> TypeGuard[Sequence[Json]]:
    """pandas holds a Parquet file's lists as arrays."""
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _texts(cell: Json, keys: Keys, where: str) -> list[str]:
    """The texts under `keys` in a cell or record. There is at least one, so that rows stay aligned."""
    values = list(_values(cell, keys, MAX_DEPTH))
    present = [value for value in values if value is not _MISSING]
    # One message may lack the field, as a tool call does. If all do, the record is of another shape.
    if values and not present:
        has = [field.name.removeprefix(".") for field in find_fields([("", [cell])])]
        raise TokexpError(
            f"{where} has no {'.'.join(map(str, keys))!r}, only {reprlib.repr(has)}. "
            "Give every record the same text field."
        )
    return [as_text(value, where) for value in present] or [""]


def _is_null(value: object) -> bool:
    missing = getattr(sys.modules.get("pandas"), "NA", None)
    return value is None or value is missing or (isinstance(value, float) and math.isnan(value))


def _with_maps_as_dicts(value: Json) -> Json:
    """Arrow gives a map as a list of (key, value) pairs, which this turns into dicts of one key each."""
    is_map = isinstance(value, list) and all(
        isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str) for item in value
    )
    return [{key: inner} for key, inner in value] if is_map else value


def _is_content_part(value: Json, key: Hashable) -> bool:
    """Whether this is a part of a message's content: `{"type": "text", "text": "Hi"}`, or an image."""
    return key == "content" and isinstance(value, Mapping) and "type" in value


def _leaves(value: Json, keys: Keys, is_chat: bool, depth: int) -> Iterator[tuple[Keys, Json, bool]]:
    """Each innermost value, with its keys and whether it is a chat message's content."""
    value = _with_maps_as_dicts(value)
    if is_chat and _is_content_part(value, keys[-1]):
        yield keys, value.get("text"), True
    elif depth and isinstance(value, Mapping):
        is_message = any(key in value for key in _ROLES)
        for key, inner in value.items():
            yield from _leaves(inner, (*keys, key), is_message and key in _CONTENTS, depth - 1)
    elif depth and is_list(value):
        for item in value[:SAMPLE_ROWS]:
            yield from _leaves(item, keys, is_chat, depth - 1)
    elif not _is_null(value):
        yield keys, value, is_chat


def _values(value: Json, keys: Keys, depth: int, last_key: Hashable = None) -> Iterator[Json]:
    value = _with_maps_as_dicts(value)
    if depth and is_list(value):
        for item in value:
            yield from _values(item, keys, depth - 1, last_key)
    elif not keys:
        yield value.get("text") if _is_content_part(value, last_key) else value
    elif not isinstance(value, Mapping):
        yield None if _is_null(value) else _MISSING
    elif keys[0] in value:
        yield from _values(value[keys[0]], keys[1:], depth, keys[0])
    elif keys[0] == EVERY_KEY:
        for key, inner in value.items():
            yield from _values(inner, keys[1:], depth, key)
    elif value:
        yield _MISSING
