"""How a tokenizer cuts single words: whether they stay whole, and whether it cuts between morphemes."""

import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
import regex

from tokexp.corpus import CorpusLike, documents
from tokexp.encoding.batch import TokenBatch
from tokexp.errors import TokexpError, warn
from tokexp.runtimes.base import Library
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer

Morphemes: TypeAlias = "CorpusLike | Mapping[str, str | Sequence[str]] | Sequence[Sequence[str]]"

_WORD = regex.compile(r"\p{L}[\p{L}\p{M}\u200c\u200d]*")
_BETWEEN_MORPHEMES = re.compile(r"(?:\s|\+|\||@@|·)+")
_LEAD = "1"  # words are encoded after this and a space, as in mid-sentence; no phrase joins a digit
_EXAMPLE = '{"unkindness": "un+kind+ness"}'


def words_of(spaced: Counter[str]) -> Counter[str]:
    """The runs of letters in some counted strings, so that `"cat,"` counts for `"cat"`."""
    words: Counter[str] = Counter()
    for text, seen in spaced.items():
        for word in [text] if text.isalpha() else _WORD.findall(text):
            words[word] += seen
    return words


def _mid_sentence(tok: Tokenizer | Library, words: Iterable[str]) -> tuple[TokenBatch, int]:
    """Each word's ids, and how many ids before those belong to `_LEAD`."""
    return tok.encode_batch([f"{_LEAD} {word}" for word in words]), len(tok.encode_batch([_LEAD]).ids)


def whole_uses(tok: Tokenizer | Library, words: Mapping[str, int], unk_id: int | None) -> int:
    """How many of these counted words are one known token."""
    batch, lead = _mid_sentence(tok, words)
    is_whole = batch.lengths == lead + 1
    is_whole[is_whole] = batch.ids[batch.offsets[1:][is_whole] - 1] != unk_id
    return int(np.fromiter(words.values(), np.int64)[is_whole].sum())


def read_segmented(table: object, name: str) -> list[list[str]]:
    """Each word of a user's table as its morphemes, which spell it exactly."""
    if isinstance(table, pd.DataFrame) and table.shape[1] in (1, 2):
        rows = [(row[0] if len(row) == 2 else None, row[-1]) for row in table.dropna().to_numpy().tolist()]
    elif isinstance(table, Mapping):
        rows = list(table.items())
    elif isinstance(table, list | tuple) and table and isinstance(table[0], list | tuple):
        rows = [(None, morphemes) for morphemes in table]
    else:  # a line is a segmented word, perhaps after the plain word and a tab
        cells = (line.strip().split("\t") for line in documents(cast("CorpusLike", table), name=name))
        rows = [(each[0], each[1]) if each[1:] else (None, each[0]) for each in cells]
    segmented = []
    for word, given in rows:
        morphemes = _BETWEEN_MORPHEMES.split(given) if isinstance(given, str) else given
        if not isinstance(morphemes, list | tuple) or not all(isinstance(each, str) for each in morphemes):
            raise TokexpError(f"{name} holds {reprlib.repr(given)}. Give segmented words, as in {_EXAMPLE}.")
        if any(morphemes) and word in (None, "".join(morphemes)):
            segmented.append(list(filter(None, morphemes)))
    if not any(morphemes[1:] for morphemes in segmented):
        raise TokexpError(
            f"{name} has no word of several morphemes. Join them by +, |, @@ or a space, as in {_EXAMPLE}."
        )
    if left_out := len(rows) - len(segmented):
        warn(f"{name}: left out {left_out:,} of {len(rows):,} words, whose morphemes do not spell them.")
    return segmented


def morpheme_scores(
    tok: Tokenizer | Library, spec: Spec | None, words: Sequence[list[str]]
) -> dict[str, float]:
    """Of the cuts inside words, the share that lie between morphemes; of those between, the share made."""
    hits = made = wanted = 0
    batch, lead = _mid_sentence(tok, map("".join, words))
    for morphemes, ids in zip(words, batch, strict=True):
        if spec is None:  # the tokens' text is not known
            break
        # Offsets count bytes from the word's end, because its first token may hold a space.
        sizes = [len(spec.token_bytes(index).strip(b" ")) for index in reversed(ids[lead:])]
        *gold, size = accumulate(len(each.encode()) for each in reversed(morphemes))
        if spec.unk_id in ids[lead:] or sum(sizes) != size:  # the tokens do not spell the word as it is typed
            continue
        cuts = set(accumulate(sizes)) - {0, size}
        hits, made, wanted = hits + len(cuts.intersection(gold)), made + len(cuts), wanted + len(gold)
    shares = {"precision": (hits, made), "recall": (hits, wanted), "f1": (2 * hits, made + wanted)}
    return {f"morpheme_{name}": part / whole if whole else np.nan for name, (part, whole) in shares.items()}
