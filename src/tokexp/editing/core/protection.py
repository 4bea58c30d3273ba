"""Keeping the ids of some text exactly as they are while a tokenizer grows.

New merges rank after old ones, so the first of them to touch a text must join two of its present tokens.
Forbidding those joins is therefore enough, once the new pre-tokenizer cuts the text as harmlessly as the old.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np

from tokexp.corpus import chunks, documents
from tokexp.counting.streaming import CHUNK_CHARACTERS
from tokexp.counting.tally import Tally
from tokexp.encoding.batch import TokenBatch
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.patterns import MAX_KEPT_WORDS, rule_of, with_rule
from tokexp.encoding.scripts import matching
from tokexp.errors import TokexpError
from tokexp.spec import Spec
from tokexp.util.progress import progress

Protected = list[tuple[list[str], TokenBatch]]  # chunks of documents, each with the ids that must stay


@dataclass(frozen=True, repr=False)
class Protection:
    """What an edit must respect: build on `spec`, and add no token or merge whose result is `forbidden`."""

    spec: Spec
    forbidden: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    protected: Protected = field(default_factory=list)
    warnings: tuple[str, ...] = ()

    def verify(self, new: Spec) -> None:
        """Encode the protected text again, and fail if any id has moved."""
        for text, _, _ in _moved(new, self.protected):
            words = [each.content for each in self.spec.added if each.single_word and not each.special]
            way_out = (
                f"{words[0]!r} matches only as a whole word until other tokens follow it, so add it in the "
                "last edit"
                if words and not new.rules.has_merges
                else 'Use split="keep"'
            )
            raise TokexpError(
                f"protect: the ids of {text[:60]!r} cannot be kept under this edit. "
                f"{way_out}, or leave that document out of the protected text."
            )


def read_protected(encoder: Encoder, protect: Any) -> Protected:
    stream = chunks(documents(protect, name="protect"), CHUNK_CHARACTERS)
    with progress("Reading protected text", " chunks", stream) as shown:
        return [(texts, encoder.encode_batch(texts)) for texts in shown]


def protection_for(base: Spec, recut: Spec, protect: Any, fixed: bool = False) -> Protection:
    """Protect a corpus (None for none) from an edit that builds on `recut`.

    A `fixed` pre-tokenizer is a runtime's, and can exempt no word. Then its ids are the ones to keep.
    """
    if protect is None:
        return Protection(recut)
    encoder = Encoder(base)
    protected = read_protected(encoder, protect)
    total = sum(len(texts) for texts, _ in protected)
    spec, notes, warnings = recut, [f"The ids of {total:,} protected documents are unchanged."], []
    if fixed:
        encoder, old = Encoder(spec), protected
        protected = [(texts, encoder.encode_batch(texts)) for texts, _ in old]
        if moved := [text for text, _, _ in _moved(spec, old)]:
            before, after = (sum(len(batch.ids) for _, batch in each) for each in (old, protected))
            notes = ["No new token changes a protected document."]
            warnings.append(
                f"protect: the runtime's pre-tokenizer itself changes the ids of {len(moved):,} of the "
                f"{total:,} protected documents, such as {moved[0][:60]!r}. In all they go from {before:,} "
                f"to {after:,} tokens. To keep every id, leave runtime out."
            )
    elif recut.pipeline != base.pipeline:
        spec = _with_harmless_rule(recut, protected)
        encoder = Encoder(spec)
        if spec is not recut and (rule := rule_of(spec)):
            notes.append(f"To that end the regex still cuts {len(rule.kept_words):,} words as the base does.")
    forbidden: set[str] = set()
    # Without merges, a token's harm depends on its score and on other tokens, so `lookup.words.Guard` judges.
    with progress("Protecting", " chunks", protected if spec.rules.has_merges else []) as shown:
        for texts, _ in shown:
            forbidden.update(_harmful_tokens(spec, encoder, texts))
    return Protection(spec, frozenset(forbidden), tuple(notes), protected, tuple(warnings))


def _harmful_tokens(spec: Spec, encoder: Encoder, texts: Sequence[str]) -> Iterator[str]:
    """Every token whose arrival could change the ids of these texts."""
    tally = Tally.of(encoder.pre_tokens(texts))
    words = encoder.encode_pieces(tally.pieces, whole=True)
    ids, size = words.ids.astype(np.int64), len(spec.tokens)
    inside = ~np.isin(np.arange(1, len(ids)), words.offsets)
    lefts, rights = np.divmod(np.unique((ids[:-1] * size + ids[1:])[inside]), size)
    for left, right in zip(lefts.tolist(), rights.tolist(), strict=True):
        yield f"{spec.tokens[left]}{spec.tokens[right]}"
    if spec.ignore_merges:  # a whole pre-token is found even if no merge leads to it
        split = tally.where(words.lengths > 1).pieces.tolist()
        yield from map(spec.rules.from_piece, split)
    symbols = set(spec.rules.from_piece(tally.pieces.data.tobytes()))
    yield from (symbol for symbol in symbols if symbol not in spec.vocab)  # a base may lack some


def _moved(spec: Spec, protected: Protected) -> Iterator[tuple[str, list[int], list[int]]]:
    """Each protected document that `spec` encodes differently, with its old and new ids."""
    if not protected:
        return
    encoder = Encoder(spec)
    for texts, old in protected:
        new = encoder.encode_batch(texts)
        if not (np.array_equal(old.ids, new.ids) and np.array_equal(old.offsets, new.offsets)):
            yield from (row for row in zip(texts, old, new, strict=True) if row[1] != row[2])


def _with_harmless_rule(spec: Spec, protected: Protected) -> Spec:
    """Exempt words from the new rule until it changes no protected id. Exempting one can expose another."""
    while rule := rule_of(spec):
        words = set(rule.kept_words)
        for _, old, new in _moved(spec, protected):
            words.update(_recut_words(spec, old, new))
        single = sorted(words)
        if len(single) > MAX_KEPT_WORDS:
            raise TokexpError(
                f"protect: the new split changes how {len(single):,} protected words are cut, such as "
                f"{single[-1]!r}, and a regex can exempt {MAX_KEPT_WORDS:,}. Take the language being taught "
                'out of the protected text, or use split="keep".'
            )
        wider = replace(rule, kept_words=tuple(single))
        if wider == rule:
            break
        spec = with_rule(spec, wider)
    return spec


def _recut_words(spec: Spec, old: list[int], new: list[int]) -> Iterator[str]:
    """The words on which two encodings of one text differ, and their tails after each mark."""
    spans = []
    for ids in (old, new):
        ends = list(accumulate(len(spec.token_bytes(token)) for token in ids))
        spans.append(set(zip([0, *ends], ends, strict=False)))
    data = b"".join(map(spec.token_bytes, old))
    differs = bytearray(len(data))
    for start, end in spans[0] ^ spans[1]:
        differs[start:end] = b"\1" * (end - start)
    text = data.decode(errors="surrogateescape")  # a base that lacks some bytes drops them
    present = "".join(set(data.decode(errors="ignore")))
    kinds = {ord(char): kind for kind in "LM" for char in matching(rf"\p{{{kind}}}", present)}
    shape = text.translate(kinds)  # every letter reads L and every mark M
    offsets = [0, *accumulate(len(char.encode(errors="surrogateescape")) for char in text)]
    for word in re.finditer("L[LM]*", shape):
        if any(differs[offsets[word.start()] : offsets[word.end()]]):
            yield text[word.start() : word.end()]
            yield from (
                text[word.start() + tail.start() : word.end()] for tail in re.finditer("(?<=M)L", word[0])
            )
