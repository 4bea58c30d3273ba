"""Which field of a table holds the text, whatever holds the table."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from tokexp.corpus import fields
from tokexp.corpus.fields import EVERY_KEY, SAMPLE_ROWS, Field
from tokexp.errors import TokexpError, warn

_LISTED = 30  # how many names an error shows
_LABEL = re.compile(r"(.*[_ ])?(id|uuid|guid|hash|url|version)|source|lang(uage)?|split|date", re.IGNORECASE)
_METADATA = re.compile(r"_?meta(data)?|tags", re.IGNORECASE)


def matches(names: Sequence[Any], column: str | None) -> list[int]:
    """The indexes of the names that are `column`, or "text". An exact spelling wins over other cases."""
    wanted = "text" if column is None else column
    exact = [index for index, name in enumerate(names) if str(name) == wanted]
    loose = wanted.strip().casefold()
    return exact or [index for index, name in enumerate(names) if str(name).strip().casefold() == loose]


def choose(found: Sequence[Field], column: str | None, where: str) -> Field:
    """The field that `column` names, else the one called "text", else the one that plainly is the text."""
    wanted = "text" if column is None else column
    named = [found[index] for index in matches([field.name for field in found], column)]
    if len(named) > 1:
        raise TokexpError(f"{where} has several columns called {wanted!r}. {_listed(found)} Rename one.")
    if named:
        return named[0]
    if by_wildcard := _by_wildcard(found, wanted):
        return by_wildcard
    # The name may be that of a group of fields, as "messages" is of messages.role and messages.content.
    inside = [field for field in found if field.name.casefold().startswith(f"{wanted.casefold()}.")]
    candidates = inside or found
    with_text = [field for field in candidates if field.amount]
    if (inside or column is None) and (chosen := _evident(with_text)):
        if _LABEL.fullmatch(str(chosen.keys[-1])) and not chosen.is_prose:
            warn(
                f"{where}: only {chosen.name!r} holds text, so it was taken as the documents. "
                f"If that is right, say so with tokexp.Corpus(source, column={chosen.name!r})."
            )
        return chosen
    problem = f"has fields nested in {wanted!r}" if inside else f"has no column called {wanted!r}"
    advice = f"Choose one with tokexp.Corpus(source, column={_likeliest(with_text)[:200]!r})."
    raise TokexpError(f"{where} {problem}. {_listed(candidates)} {advice}")


def _listed(found: Sequence[Field]) -> str:
    shown = found if len(found) <= _LISTED else sorted(found, key=lambda field: -field.amount)[:_LISTED]
    names = ", ".join(repr(field.name[:60]) for field in shown) or "none"
    more = f" and {len(found) - _LISTED:,} more" if len(found) > _LISTED else ""
    nested = any(len(field.keys) > 1 for field in found)
    wildcard = f" In a nested name, {EVERY_KEY} stands for every key." if nested else ""
    return f"Its columns are {names}{more}.{wildcard}"


def _likeliest(with_text: Sequence[Field]) -> str:
    if not with_text:
        return "..."
    return max(with_text, key=lambda field: (not _LABEL.fullmatch(str(field.keys[-1])), field.amount)).name


def _by_wildcard(found: Sequence[Field], wanted: str) -> Field | None:
    """For "translation.*", a field that stands for translation.en, translation.hi and the like."""
    steps = wanted.split(".")
    for field in found:
        if EVERY_KEY in steps and len(field.keys) == len(steps):
            pairs = list(zip(steps, field.keys, strict=True))
            if all(step in (EVERY_KEY, str(key)) for step, key in pairs):
                return replace(field, keys=tuple(step if step == EVERY_KEY else key for step, key in pairs))
    return None


def _evident(with_text: Sequence[Field]) -> Field | None:
    """The field that no other could be meant instead of, if there is one."""
    if len(with_text) == 1:
        return with_text[0]
    if chats := [field for field in with_text if field.is_chat]:
        rivals = [field for field in with_text if field.is_prose and field.index != chats[0].index]
        outweighed = any(field.amount > chats[0].amount for field in rivals)
        return chats[0] if len(chats) == 1 and not outweighed else None
    flat = [field for field in with_text if len(field.keys) == 1]
    if len(flat) != 1 or _LABEL.fullmatch(flat[0].name):
        return None
    # One plain column beside nested ones is the text if they only describe it.
    nested = [field for field in with_text if len(field.keys) > 1]
    rest = sum(field.amount for field in nested if not _METADATA.fullmatch(str(field.keys[0])))
    return flat[0] if not rest or (flat[0].is_prose and flat[0].amount > 2 * rest) else None


def from_cells(cells: Iterable[Any], field: Field, where: str) -> Iterator[str]:
    """The texts of the cells of the column that holds `field`."""
    inner = field.keys[1:]
    for number, cell in enumerate(cells):
        if type(cell) is str and not inner:
            yield cell
        else:
            yield from fields.texts(cell, inner, f"{where}, column {field.keys[0]!r}, row {number}")


def in_one_column(field: Field, where: str) -> Field:
    """A table that is stored by columns is read one column at a time."""
    if field.keys[0] == EVERY_KEY:
        raise TokexpError(f"{where}: column={field.name!r} must start with the name of one column.")
    return field


def from_frame(frame: Any, column: str | None, name: str) -> Iterator[str]:
    where = f"{name} (a DataFrame)"
    found = fields.survey((key, cells.dropna().head(SAMPLE_ROWS)) for key, cells in frame.items())
    field = in_one_column(choose(found, column, where), where)
    return from_cells(frame.iloc[:, field.index], field, name)


def from_records(records: Iterator[tuple[int, Any]], column: str | None, where: str) -> Iterator[str]:
    """The texts of numbered records, such as JSON Lines or a data set's rows. A str is its own text."""
    head = list(islice(records, SAMPLE_ROWS))
    cells: dict[Any, list[Any]] = {}
    for _, record in head:
        for row in record[:SAMPLE_ROWS] if fields.is_list(record) else [record]:
            for key, cell in row.items() if isinstance(row, Mapping) else ():
                cells.setdefault(key, []).append(cell)
    keys: tuple[Any, ...] = (column or "text",)
    if cells:
        keys = choose(fields.survey(cells.items()), column, where.rpartition(",")[0]).keys
    for number, record in chain(head, records):
        if type(record) is dict and type(text := record.get(keys[0])) is str and len(keys) == 1:
            found = [text]  # the usual record, which needs no walk
        elif isinstance(record, Mapping) or (cells and fields.is_list(record)):
            found = fields.texts(record, keys, f"{where} {number}")
        else:
            found = [fields.as_text(record, f"{where} {number}")]
        for text in found:
            try:
                text.encode()  # JSON can spell half a character, and later no one could say which record did
            except UnicodeEncodeError as error:
                raise TokexpError(
                    f"{where} {number} holds the lone surrogate {text[error.start]!r}, half of a character "
                    "such as an emoji. Mend or remove the record."
                ) from None
            yield text
