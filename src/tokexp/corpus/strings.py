"""Strings that should not become tokens: encoded data, and private data such as keys and phone numbers."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tokexp import bytemap
from tokexp.encoding.batch import offsets_of

BLOBS, PRIVATE = "blobs", "private"

# A match starts only where a run of its characters does, which keeps the search linear.
_RUN = re.compile(r"(?<![A-Za-z0-9+/=_-])[A-Za-z0-9+/=_-]{16,}")
_EMAIL = re.compile(r"(?<![\w.%+-])[\w.%+-]+@[\w-]+(?:\.[\w-]+)+")
_GAP = "[ ().\u00a0\u2011\u202f-]{0,2}"  # between digits, with the spaces and hyphen that do not break
_NUMBER = re.compile(rf"\+?\(?\d(?:{_GAP}\d){{8,}}")
_DATES = re.compile(
    r"(?:(?:\d{4}[.-]\d\d[.-]\d\d|\d\d?[.-]\d\d?[.-]\d{4}|(?:1\d|20)\d\d)(?:[\s()-]+|$))+(?:\d\d?)?"
)
_MIXED = re.compile(r"[A-Za-z]\d+[A-Za-z]")
_NEW_WORD = re.compile(r"[a-z][A-Z]")
_KEY_PREFIX = re.compile(r"[a-z]{2,10}[-_]")  # as in sk-proj-… and github_pat_…
_UNBROKEN = re.compile(r"[A-Za-z0-9]+")
# RE2 searches a hundred times sooner than `re`, so it picks the few lines that `re` must read.
_MAY_MATCH = rf"[A-Za-z][0-9]+[A-Za-z]|[a-z][A-Z]{{2}}|\S@[^\s.]+\.|\p{{Nd}}(?:{_GAP}\p{{Nd}}){{8}}"
_BLOB_CHARS, _PREFIXED_KEY_CHARS = 64, 256


class Match(NamedTuple):
    kind: str
    start: int
    end: int


def search(texts: Sequence[str]) -> Iterator[tuple[int, list[Match]]]:
    """The index of each text that holds a blob or private data, with its matches from left to right."""
    # Given a str, Arrow would leave a copy of its UTF-8 inside it for as long as it lives.
    column = pa.array(list(map(bytemap.utf8, texts)), pa.large_string(), memory_pool=pa.system_memory_pool())
    found = defaultdict(list)
    for index, start, line in _suspect_lines(column):
        for kind, first, last in _without_overlaps(_matches(line)):
            found[index].append(Match(kind, start + first, start + last))
    return iter(found.items())


def _suspect_lines(texts: pa.Array) -> Iterator[tuple[int, int, str]]:
    """Each line that may hold a match, after its text's index and where it starts there."""
    indices = pc.indices_nonzero(pc.match_substring_regex(texts, _MAY_MATCH))
    by_text = pc.split_pattern(texts.take(indices), "\n")
    lines, firsts = by_text.flatten(), by_text.offsets.to_numpy()
    starts = offsets_of(pc.utf8_length(lines).to_numpy() + 1)
    for number in pc.indices_nonzero(pc.match_substring_regex(lines, _MAY_MATCH)).to_pylist():
        owner = firsts.searchsorted(number, "right") - 1
        yield indices[owner].as_py(), int(starts[number] - starts[firsts[owner]]), lines[number].as_py()


def _matches(text: str) -> Iterator[Match]:
    for run in _RUN.finditer(text):
        if any(map(_looks_random, _UNBROKEN.findall(run[0]))):
            longest_key = _PREFIXED_KEY_CHARS if _KEY_PREFIX.match(run[0]) else _BLOB_CHARS
            yield Match(BLOBS if len(run[0]) > longest_key else PRIVATE, *run.span())
    yield from (Match(PRIVATE, *found.span()) for found in (_EMAIL.finditer(text) if "@" in text else ()))
    for found in _NUMBER.finditer(text):
        if len(found[0]) > _BLOB_CHARS or not _DATES.fullmatch(found[0]):
            yield Match(BLOBS if len(found[0]) > _BLOB_CHARS else PRIVATE, *found.span())


def _looks_random(part: str) -> bool:
    """Paths and long words are runs too, but their digits and capitals do not alternate with letters."""
    if _MIXED.search(part):
        return len(part) >= 12
    # In camelCase about a fifth of the letters are capitals, and in a random key half.
    is_half_capitals = 0.3 <= sum(map(str.isupper, part)) / len(part) <= 0.8
    return len(part) >= 24 and is_half_capitals and 8 * len(_NEW_WORD.findall(part)) >= len(part)


def _without_overlaps(matches: Iterator[Match]) -> list[Match]:
    """A match that overlaps an earlier one, such as a run of digits inside a blob, becomes part of it."""
    kept: list[Match] = []
    for match in sorted(matches, key=lambda match: (match.start, -match.end)):
        if kept and match.start < kept[-1].end:
            kept[-1] = kept[-1]._replace(end=max(kept[-1].end, match.end))
        else:
            kept.append(match)
    return kept


def around(text: str, matches: Sequence[Match], kinds: Collection[str]) -> list[str]:
    """The stretches of `text` that are left without the matches of these kinds."""
    stretches, start = [], 0
    for match in matches:
        if match.kind in kinds:
            stretches.append(text[start : match.start].removesuffix(" "))
            start = match.end
    return list(filter(None, [*stretches, text[start:]]))
