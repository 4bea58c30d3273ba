"""Watching a corpus go by, in bounded memory, for text that would waste a vocabulary's rows."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, filterfalse
from typing import NamedTuple

import numpy as np

from tokexp.corpus import strings
from tokexp.corpus.strings import BLOBS, PRIVATE
from tokexp.tokenizer import Tokenizer

NORMAL_FORM, BOILERPLATE = "normal form", "boilerplate"

_KEPT_CHARS = 4_000_000  # of each kind of string; past this, only those already seen are counted
_SAMPLE_CHARS = 400_000
_DOCUMENT_CHARS = 2_000  # of a longer document, the sample takes the start and the end
_REPEATS, _PHRASE_WORDS, _PHRASE_CHARS = 20, 6, 25  # what makes a phrase boilerplate
_LEAST_SHARE = {BLOBS: 0.002, BOILERPLATE: 0.05, "NFC": 0.01, "NFKC": 0.1}  # of the characters
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff"  # Thai to Burmese, Khmer, kana and Han
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")  # in those, any letter may start a word
_OPENING = re.compile(rf"(?=(.{{{_PHRASE_CHARS}}}))(?:{_WORD.pattern})")  # how the phrase from a word begins


class Finding(NamedTuple):
    problem: str  # "normal form", "blobs", "boilerplate" or "private"
    share: float  # of the corpus's characters
    # The strings at fault, each with how often it occurs. For a normal form they are single characters.
    strings: Mapping[str, float]
    fact: str  # one sentence
    way_out: str


class CorpusScanner:
    """Blobs and private data are looked for everywhere. A uniform sample shows the other problems."""

    def __init__(self, skip: Collection[str] = (), one_of: int = 1) -> None:
        """If it is `one_of` several surveys, it takes a smaller sample, so that together they stay quick."""
        self._skip = (BLOBS, PRIVATE) if PRIVATE in skip else skip  # a blob may be a long key
        self._sample_chars = _SAMPLE_CHARS // min(one_of, 4)
        self._chars = 0
        self._found: dict[str, Counter[str]] = {BLOBS: Counter(), PRIVATE: Counter()}
        self._found_chars: Counter[str] = Counter()
        self._sample: list[str] = []
        self._rate, self._random = 1.0, np.random.default_rng(0)
        self.skipped: Counter[str] = Counter()

    def watch(self, chunks: Iterable[list[str]]) -> Iterator[list[str]]:
        """Pass lists of documents on, without any strings of the kinds to `skip`."""
        for texts in chunks:
            self._chars += sum(map(len, texts))
            rest = {}
            for index, matches in strings.search(texts):
                for match in matches:
                    self._note(texts[index], match)
                if self._skip:
                    rest[index] = strings.around(texts[index], matches, self._skip)
            if rest:
                texts = [part for index, text in enumerate(texts) for part in rest.get(index, [text])]
            self._draw(texts)
            if texts:
                yield texts

    def _note(self, text: str, match: strings.Match) -> None:
        if match.kind in self._skip:
            self.skipped[match.kind] += 1
            return
        # The space before a string belongs to its first token.
        string = text[match.start - (text[match.start - 1 : match.start] == " ") : match.end]
        if self._found_chars[match.kind] < _KEPT_CHARS or string in self._found[match.kind]:
            self._found[match.kind][string[:_KEPT_CHARS]] += 1
        self._found_chars[match.kind] += len(string)

    def _draw(self, texts: list[str]) -> None:
        """Each document is in the sample with the same chance, which halves whenever the sample is full."""
        half = _DOCUMENT_CHARS // 2
        drawn = self._chosen(texts, self._rate)
        self._sample += [
            f"{text[:half]}\n{text[-half:]}" if text[_DOCUMENT_CHARS:] else text for text in drawn
        ]
        while sum(map(len, self._sample)) > self._sample_chars:
            self._sample, self._rate = self._chosen(self._sample, 0.5), self._rate / 2

    def _chosen(self, texts: list[str], chance: float) -> list[str]:
        return [texts[index] for index in np.flatnonzero(self._random.random(len(texts)) < chance).tolist()]

    def findings(self, tok: Tokenizer) -> list[Finding]:
        """What is wrong with the text so far. `tok` tells whether its normalizer mends a normal form."""
        found = [self._normal_form(tok), self._blobs(), self._boilerplate(), self._private()]
        return [finding for finding in found if finding is not None]

    def _normal_form(self, tok: Tokenizer) -> Finding | None:
        lines = "\n".join(self._sample).split("\n")
        for form, name in ("NFC", "decomposed"), ("NFKC", "written in compatibility letters"):
            text = "\n".join(filterfalse(partial(unicodedata.is_normalized, form), lines))  # type: ignore[arg-type]
            if not text:
                continue
            normal = unicodedata.normalize(form, text)  # type: ignore[arg-type]
            # Full-width punctuation and the like are ordinary, so only letters and marks count.
            gone = Counter(text) - Counter(normal)
            odd = {char: n for char, n in gone.items() if _is_odd(char, form)}
            share = sum(odd.values()) / (sum(map(len, lines)) + len(lines) - 1)
            if share >= _LEAST_SHARE[form] and tok.encode(text) != tok.encode(normal):
                fact = (
                    f"The text is {name}: {share:.0%} of its characters would change in {form}, the usual "
                    "form, so tokens learned from it will hardly match ordinary text."
                )
                way_out = (
                    f'If that is not meant, pass each text through unicodedata.normalize("{form}", text).'
                )
                return Finding(NORMAL_FORM, share, odd, fact, way_out)
        return None

    def _blobs(self) -> Finding | None:
        if (share := self._found_chars[BLOBS] / max(self._chars, 1)) < _LEAST_SHARE[BLOBS]:
            return None
        fact = f"{share:.1%} of the text is encoded data, such as base64 or hex."
        return Finding(BLOBS, share, self._found[BLOBS], fact, 'extend(..., skip="blobs") leaves it out.')

    def _private(self) -> Finding | None:
        if not (found := self._found[PRIVATE]):
            return None
        # Notes are saved and published with a tokenizer, so they quote none of it.
        fact = (
            f"The text holds e-mail addresses, keys or long numbers ({len(found):,} distinct). A frequent "
            "one becomes tokens, which anyone can read in the saved files."
        )
        share = self._found_chars[PRIVATE] / self._chars
        return Finding(PRIVATE, share, found, fact, 'extend(..., skip="private") keeps them out.')

    def _boilerplate(self) -> Finding | None:
        passages = _repeated_passages(_suspects("\n".join(self._sample).split("\n")))
        covered = sum(len(passage) * seen for passage, seen in passages.items())
        if (share := covered / max(sum(map(len, self._sample)), 1)) < _LEAST_SHARE[BOILERPLATE]:
            return None
        fact = f"{share:.0%} of the text is passages that repeat word for word, such as {_example(passages)}."
        way_out = "Remove the repeats: the .problems of tokexp.diagnose list each passage."
        counts = {passage: seen / self._rate for passage, seen in passages.items()}
        return Finding(BOILERPLATE, share, counts, fact, way_out)


def _is_odd(char: str, form: str) -> bool:
    """Whether a character that normalizing removes is the odd one: the accent in `é`, and not the `e`."""
    if form == "NFKC":
        return char.isalpha() and unicodedata.normalize("NFKC", char) != char
    return unicodedata.category(char)[0] == "M" or "\u1100" <= char <= "\u11ff"  # Hangul's letters


def _example(passages: Mapping[str, float]) -> str:
    """The start of the passage that makes up most of the text, as far as any private data in it."""
    text = max(passages, key=lambda each: len(each) * passages[each]).strip()
    end = min([40, *(matches[0].start for _, matches in strings.search([text]))])
    return repr(text if len(text) <= end else text[:end] + "…")


def _suspects(lines: list[str]) -> list[str]:
    """The lines in which some phrase begins as many others do. A regex rules the rest out much sooner."""
    openings = list(map(_OPENING.findall, lines))
    frequent = {each for each, seen in Counter(chain.from_iterable(openings)).items() if seen >= _REPEATS}
    return [line for line, found in zip(lines, openings, strict=True) if not frequent.isdisjoint(found)]


def _repeated_passages(lines: list[str]) -> Counter[str]:
    """The longest stretches of each line in which every phrase occurs often."""
    phrases = {line: _phrases(line) for line in set(lines)}
    counts = Counter(line[start:end] for line in lines for start, end in phrases[line])
    passages: Counter[str] = Counter()
    for line, seen in Counter(lines).items():
        spans: list[list[int]] = []
        for start, end in phrases[line]:
            if counts[line[start:end]] >= _REPEATS:
                if spans and start <= spans[-1][1]:
                    spans[-1][1] = end
                else:
                    spans.append([start, end])
        for start, end in spans:
            passages[line[start - (line[start - 1 : start] == " ") : end]] += seen
    return passages


def _phrases(line: str) -> list[tuple[int, int]]:
    """From each word, the shortest stretch of six words and 25 characters. Fewer do if they fill the line."""
    words = [word.span() for word in _WORD.finditer(line)]
    ends, least, phrases = [end for _, end in words], min(_PHRASE_WORDS, len(words)), []
    for number, (start, _) in enumerate(words):
        if (last := bisect_left(ends, start + _PHRASE_CHARS, number + least - 1)) >= len(ends):
            break
        phrases.append((start, ends[last]))
    return phrases
