"""The documents of JSON Lines or JSON, and how to tell either from plain text."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from tokexp.corpus import columns
from tokexp.corpus.chunking import chunks
from tokexp.errors import TokexpError

_SNIFFED_LINES = 20
_SNIFFED_CHARS = 1 << 20
_RECORD_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_WHOLE_START = re.compile(r'\s*(\[\s*\{|[\[{])\s*"')
_ESCAPED_STRING = re.compile(r'".*\\(u[0-9a-fA-F]{4}|["n])')
_SPACE = re.compile(r"\s*")


def is_json(lines: Iterator[str]) -> bool:
    """Whether a file whose name does not say so holds JSON records, and not text that quotes some."""
    head = next(chunks(islice(filter(str.strip, lines), _SNIFFED_LINES), _SNIFFED_CHARS), [])
    # Half is enough, so that a damaged line is reported and does not turn the file into plain text.
    records = sum(bool(_RECORD_START.match(line)) and _parses(line) for line in head)
    if records and 2 * records >= len(head):
        return True
    # Lines of prose may all be in quotation marks, but they hold no JSON escapes.
    if any(map(_ESCAPED_STRING.match, head)) and all(line[0] == '"' and _parses(line) for line in head):
        return True
    if not _WHOLE_START.match(text := "".join(head).rstrip()):
        return False
    try:
        return bool(list(_values(text)))
    except (ValueError, RecursionError) as error:
        return getattr(error, "pos", 0) >= len(text)  # it is JSON as far as we have looked


def read(lines: Iterator[str], whole: Callable[[], str], column: str | None, where: str) -> Iterator[str]:
    """A record on each line, or else the `whole` text as an array or as records of several lines each."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    head = list(islice(numbered, 2))
    if head and _parses(first := head[0][1]) and (len(head) > 1 or not first.lstrip().startswith("[")):
        return columns.from_records(_line_records(chain(head, numbered), where), column, f"{where}, line")
    text = whole()
    try:
        values = list(_values(text))
    except (ValueError, RecursionError) as error:
        raise _invalid(error, 1, where) from None
    items = chain.from_iterable(value if isinstance(value, list) else [value] for value in values)
    return columns.from_records(enumerate(items), column, f"{where}, item")


def _line_records(numbered: Iterable[tuple[int, str]], where: str) -> Iterator[tuple[int, columns.Json]]:
    for number, line in numbered:
        try:
            yield number, json.loads(line.rstrip())
        except (ValueError, RecursionError) as error:
            raise _invalid(error, number, where) from None


def _parses(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _values(text: str) -> Iterator[columns.Json]:
    """The JSON values that follow one another in a text, as `jq` prints them."""
    decoder, offset = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, offset)) and space.end() < len(text):
        value, offset = decoder.raw_decode(text, space.end())
        yield value


def _invalid(error: Exception, first_line: int, where: str) -> TokexpError:
    line, cause = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
    return TokexpError(
        f"{where}, line {line} is not valid JSON ({cause}). Fix it, or read the file as plain text with "
        "tokexp.Corpus(path, documents='lines') or documents='files'."
    )
