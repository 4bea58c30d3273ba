"""Text that should not become tokens: private strings, encoded data, boilerplate and unusual normal forms."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokexp import bytemap
from tokexp.encoding.batch import offsets_of
from tokexp.errors import TokexpError
from tokexp.tokenizer import Tokenizer

BLOBS, PRIVATE, NORMAL_FORM, BOILERPLATE = "blobs", "private", "normal form", "boilerplate"

# A match starts only where a run of its characters does, which keeps the search linear.
_RUN = re.compile(r"(?<![A-Za-z0-9+/=_-])[A-Za-z0-9+/=_-]{16,}")
_LETTER = r"\w\u0300-\u036f\u0900-\u0963\u0981-\u0eff"  # \w lacks accents and Indic and Thai vowel signs
_EMAIL = re.compile(rf"(?<![{_LETTER}.%+-])[{_LETTER}.%+-]+@[{_LETTER}-]+(?:\.[{_LETTER}-]+)+")
_GAP = "[ ().\u00a0\u2011\u202f-]{0,2}"  # between digits, with the spaces and hyphen that do not break
_NUMBER = re.compile(rf"\+?\(?\d(?:{_GAP}\d){{8,}}|\d{{6,}}")
_DATES = re.compile(
    r"(?:(?:\d{4}[.-]\d\d[.-]\d\d|\d\d?[.-]\d\d?[.-]\d{4}|(?:1\d|20)\d\d)(?:[\s()-]+|$))+(?:\d\d?)?"
)
_UUID = "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_MIXED = "[A-Za-z][0-9]+[A-Za-z]"
_KEY_PREFIX = re.compile(r"[a-z]{2,10}[-_]")  # as in sk-proj-… and github_pat_…
# RE2 searches a hundred times faster than `re`, so it picks the few lines that `re` must read.
_MAY_MATCH = (
    rf"{_MIXED}|[A-Za-z]{{6}}[0-9]|[0-9][A-Za-z]{{6}}|[a-z][A-Z]{{2}}|{_UUID}|\S@[^\s.]+\."
    rf"|\p{{Nd}}{{6}}|\p{{Nd}}(?:{_GAP}\p{{Nd}}){{8}}"
)
_BLOB_CHARS, _PREFIXED_KEY_CHARS = 64, 256

_KEPT_CHARS = 4_000_000  # of each kind of string; past this, only those already seen are counted
_SAMPLE_CHARS = 400_000
_DOCUMENT_CHARS = 2_000  # of a longer document, the sample takes the start and the end
_BOILERPLATE_REPEATS, _BOILERPLATE_CHARS = 20, 25
_LEAST_SHARE = {BLOBS: 0.002, BOILERPLATE: 0.05, "NFC": 0.01, "NFKC": 0.1}  # of the characters


class Match(NamedTuple):
    kind: str  # BLOBS or PRIVATE
    start: int
    end: int


def checked_skip(skip: object) -> tuple[str, ...]:
    """The kinds of string that a `skip` argument names."""
    kinds = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    if not all(isinstance(kind, str) and kind in (BLOBS, PRIVATE) for kind in kinds):
        raise TokexpError(f'skip must be "private", "blobs" or (), not {skip!r:.80}.')
    return tuple(sorted(set(map(str, kinds))))


def removed_by(skip: Collection[str]) -> set[str]:
    """Skipping private strings skips blobs too, since a blob may be a long key."""
    return {BLOBS, PRIVATE} if PRIVATE in skip else set(skip)


def without(texts: list[str], skip: Collection[str]) -> list[str]:
    """The texts without the strings to `skip`. A text is cut in two where one stood."""
    return _cut(texts, search(texts), removed_by(skip)) if skip else texts


def _cut(texts: list[str], found: Mapping[int, list[Match]], kinds: Collection[str]) -> list[str]:
    if not (found and kinds):
        return texts
    parts = []
    for index, text in enumerate(texts):
        start = 0
        for match in found.get(index, ()):
            if match.kind in kinds:
                parts.append(text[start : match.start].removesuffix(" "))
                start = match.end
        parts.append(text[start:])
    return list(filter(None, parts))


def search(texts: Sequence[str]) -> dict[int, list[Match]]:
    """The blobs and private strings of each text that has any, by its index and from left to right."""
    # Given a str, Arrow would leave a copy of its UTF-8 inside it for as long as it lives.
    column = pa.array(list(map(bytemap.utf8, texts)), pa.large_string(), memory_pool=pa.system_memory_pool())
    found: dict[int, list[Match]] = defaultdict(list)
    for index, offset, line in _suspect_lines(column):
        for kind, start, end in sorted(_matches(line), key=lambda match: (match.start, -match.end)):
            kept = found[index]
            if kept and offset + start < kept[-1].end:  # such as a run of digits inside a blob
                kept[-1] = kept[-1]._replace(end=max(kept[-1].end, offset + end))
            else:
                kept.append(Match(kind, offset + start, offset + end))
    return dict(found)


def _suspect_lines(texts: pa.Array) -> Iterator[tuple[int, int, str]]:
    """Each line that may hold a match, after its text's index and its offset there."""
    indices = pc.indices_nonzero(pc.match_substring_regex(texts, _MAY_MATCH))
    by_text = pc.split_pattern(texts.take(indices), "\n")
    lines, firsts = by_text.flatten(), by_text.offsets.to_numpy()
    starts = offsets_of(pc.utf8_length(lines).to_numpy() + 1)
    for number in pc.indices_nonzero(pc.match_substring_regex(lines, _MAY_MATCH)).to_pylist():
        owner = firsts.searchsorted(number, "right") - 1
        yield indices[owner].as_py(), int(starts[number] - starts[firsts[owner]]), lines[number].as_py()


def _matches(text: str) -> Iterator[Match]:
    for run in _RUN.finditer(text):
        if any(map(_looks_random, re.findall("[A-Za-z0-9]+", run[0]))) or re.search(_UUID, run[0]):
            longest_key = _PREFIXED_KEY_CHARS if _KEY_PREFIX.match(run[0]) else _BLOB_CHARS
            yield Match(BLOBS if len(run[0]) > longest_key else PRIVATE, *run.span())
    yield from (Match(PRIVATE, *found.span()) for found in (_EMAIL.finditer(text) if "@" in text else ()))
    for found in _NUMBER.finditer(text):
        if len(found[0]) > _BLOB_CHARS:
            yield Match(BLOBS, *found.span())
        elif not _DATES.fullmatch(found[0]):
            yield Match(PRIVATE, *found.span())


def _looks_random(part: str) -> bool:
    """Paths and long words are runs too, but they do not mix letters with digits, or cases evenly."""
    if not (part.isalpha() or part.isdigit()):
        return len(part) >= (12 if re.search(_MIXED, part) else 16)
    # In camelCase about a fifth of the letters are capitals, and in a random key half.
    is_half_capitals = 0.3 <= sum(map(str.isupper, part)) / len(part) <= 0.8
    return len(part) >= 24 and is_half_capitals and 8 * len(re.findall("[a-z][A-Z]", part)) >= len(part)


class Finding(NamedTuple):
    """A problem of a corpus. Its sentences quote none of the text, since notes may be published."""

    problem: str  # "normal form", "blobs", "boilerplate" or "private"
    share: float  # of the corpus's characters
    strings: Mapping[str, float]  # each with how often it occurs; single characters for a normal form
    fact: str
    advice: str


class CorpusScanner:
    """Finds a corpus's problems in bounded memory: blobs and private strings everywhere, others in a sample.

    A scanner that is `one_of` several takes a smaller sample, so that together they stay quick.
    """

    def __init__(self, skip: Collection[str] = (), one_of: int = 1) -> None:
        self._skip = removed_by(skip)
        self._sample_chars = _SAMPLE_CHARS // min(one_of, 4)
        self._chars = 0
        self._found: dict[str, Counter[str]] = {BLOBS: Counter(), PRIVATE: Counter()}
        self._found_chars: Counter[str] = Counter()
        self._sample: list[str] = []
        self._rate, self._random = 1.0, np.random.default_rng(0)
        self.skipped: Counter[str] = Counter()

    def watch(self, chunks: Iterable[list[str]]) -> Iterator[list[str]]:
        """Pass lists of documents on, without the strings to `skip`."""
        for texts in chunks:
            self._chars += sum(map(len, texts))
            found = search(texts)
            for index, matches in found.items():
                for match in matches:
                    self._note(texts[index], match)
            if texts := _cut(texts, found, self._skip):
                self._add_to_sample(texts)
                yield texts

    def _note(self, text: str, match: Match) -> None:
        if match.kind in self._skip:
            self.skipped[match.kind] += 1
            return
        # The space before a string belongs to its first token.
        string = text[match.start - (text[match.start - 1 : match.start] == " ") : match.end]
        if self._found_chars[match.kind] < _KEPT_CHARS or string in self._found[match.kind]:
            self._found[match.kind][string[:_KEPT_CHARS]] += 1
        self._found_chars[match.kind] += len(string)

    def _add_to_sample(self, texts: list[str]) -> None:
        """Each document is in the sample with the same chance, which halves whenever the sample is full."""
        half = _DOCUMENT_CHARS // 2
        for text in self._drawn(texts, self._rate):
            self._sample.append(f"{text[:half]}\n{text[-half:]}" if len(text) > _DOCUMENT_CHARS else text)
        while sum(map(len, self._sample)) > self._sample_chars:
            self._sample, self._rate = self._drawn(self._sample, 0.5), self._rate / 2

    def _drawn(self, texts: list[str], chance: float) -> list[str]:
        return [texts[index] for index in np.flatnonzero(self._random.random(len(texts)) < chance).tolist()]

    def findings(self, tok: Tokenizer) -> Iterator[Finding]:
        """The problems of the text so far. A normal form is none if `tok`'s normalizer removes it."""
        lines = "\n".join(self._sample).split("\n")
        if normal_form := _normal_form(lines, tok, "NFC") or _normal_form(lines, tok, "NFKC"):
            yield normal_form
        if (share := self._found_chars[BLOBS] / max(self._chars, 1)) >= _LEAST_SHARE[BLOBS]:
            fact = f"{share:.1%} of the text is encoded data, such as base64 or hex."
            advice = "Training leaves it out unless given skip=()."
            yield Finding(BLOBS, share, self._found[BLOBS], fact, advice)
        counts = Counter(line for line in lines if len(line.strip()) >= _BOILERPLATE_CHARS)
        repeated = {line: seen for line, seen in counts.items() if seen >= _BOILERPLATE_REPEATS}
        share = sum(len(line) * seen for line, seen in repeated.items()) / max(sum(map(len, lines)), 1)
        if share >= _LEAST_SHARE[BOILERPLATE]:
            fact = f"{share:.0%} of the text is lines that repeat word for word."
            advice = "Remove the repeats: the .problems of tokexp.diagnose list each line."
            estimated = {line: seen / self._rate for line, seen in repeated.items()}
            yield Finding(BOILERPLATE, share, estimated, fact, advice)
        if private := self._found[PRIVATE]:
            fact = f"The text holds e-mail addresses, keys or long numbers ({len(private):,} distinct)."
            advice = 'Training leaves them out with skip="private", which is the default.'
            yield Finding(PRIVATE, self._found_chars[PRIVATE] / self._chars, private, fact, advice)


def _normal_form(lines: list[str], tok: Tokenizer, form: Literal["NFC", "NFKC"]) -> Finding | None:
    text = "\n".join(line for line in lines if not unicodedata.is_normalized(form, line))
    normal = unicodedata.normalize(form, text)
    odd = {char: n for char, n in (Counter(text) - Counter(normal)).items() if _is_odd(char, form)}
    share = sum(odd.values()) / max(sum(map(len, lines)) + len(lines) - 1, 1)
    if share < _LEAST_SHARE[form] or tok.encode(text) == tok.encode(normal):
        return None
    fact = (
        f"The text is {'decomposed' if form == 'NFC' else 'written in compatibility letters'}: {share:.0%} "
        f"of its characters would change in {form}, the usual form, so tokens learned from it will hardly "
        "match ordinary text."
    )
    advice = f'If that is not meant, pass each text through unicodedata.normalize("{form}", text).'
    return Finding(NORMAL_FORM, share, odd, fact, advice)


def _is_odd(char: str, form: str) -> bool:
    """Of the characters that normalizing removes, the accent in `é` counts, but not the `e` or a `，`."""
    if form == "NFKC":
        return char.isalpha() and unicodedata.normalize("NFKC", char) != char
    return unicodedata.category(char)[0] == "M" or "\u1100" <= char <= "\u11ff"  # Hangul's letters
