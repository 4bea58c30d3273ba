"""The tokenizer that an edit builds on, and the text whose ids it must keep.

New merges rank after old ones, so the first of them to touch a text must join two of its present tokens.
Forbidding those joins is therefore enough, once the new pre-tokenizer gives the text the same ids as the old.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tokexp.changes import Change
from tokexp.corpus import CorpusLike, chunks, documents
from tokexp.counting.splits import recut
from tokexp.counting.tally import Tally
from tokexp.editing.core import notes
from tokexp.editing.core.draft import Draft, build_unreachable
from tokexp.encoding.batch import TokenBatch
from tokexp.encoding.char_classes import matching
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.patterns import MAX_KEPT_WORDS, rule_of, with_rule
from tokexp.encoding.scripts import script_shares, target_scripts
from tokexp.errors import TokexpError, plural
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, encoder_of
from tokexp.util.progress import progress

_LATIN_SHARE = 0.2  # of the letters' bytes; below it, Latin is only quotations, names and code

Protected = Sequence[tuple[list[str], TokenBatch]]  # chunks of documents, each with the ids that must stay


class Target(NamedTuple):
    """What an edit teaches."""

    scripts: tuple[str, ...]  # those whose words a new regex keeps whole
    keeps_ascii: bool = False  # no new token is all ASCII, so ASCII text keeps its ids

    @classmethod
    def of(cls, languages: Collection[Mapping[str, float]], named: tuple[str, ...] | None) -> "Target":
        """From the counted characters of each language, unless the user has `named` the scripts."""
        if named is not None:
            return cls(named, "Latin" not in named)
        # By bytes, since one Han character says as much as several letters.
        sizes = ({char: n * len(char.encode()) for char, n in each.items()} for each in languages)
        keeps_ascii = all(each and each.get("Latin", 0) < _LATIN_SHARE for each in map(script_shares, sizes))
        scripts = {script for each in languages for script in target_scripts(each)}
        return cls(tuple(sorted(scripts - {"Latin"} if keeps_ascii else scripts)), keeps_ascii)


@dataclass(frozen=True, repr=False)
class Start:
    """An edit builds on `tok`, adds no token that this `forbids`, and passes its result to `verify`."""

    tok: Tokenizer
    protected: Protected
    forbidden: frozenset[str]
    keeps_ascii: bool
    notes: tuple[str, ...]
    repairs: tuple[Change, ...]  # what `tok` gained over the base, to keep its tokens without ignore_merges

    @property
    def spec(self) -> Spec:
        return self.tok.spec

    def forbids(self, token: str) -> bool:
        return token in self.forbidden or (self.keeps_ascii and self.spec.rules.unspell(token).isascii())

    def budget(self, n_tokens: int) -> tuple[int, list[str]]:
        """The rows that the repairs leave for new tokens, and a warning if they took most."""
        taken = sum(row.action == "added" for row in self.repairs)
        where = f"are among the {n_tokens:,}" if taken < n_tokens else f"come on top of the {n_tokens:,}"
        warning = (
            f'With runtime="llama.cpp", {self.spec.name} needs {plural(taken, "new row")} to keep its old '
            f"tokens. They {where} of n_tokens. To count them apart, edit tokexp.repair(base)."
        )
        return n_tokens - taken if taken < n_tokens else n_tokens, [warning] * (2 * taken > n_tokens)


def starting_point(
    base: Tokenizer,
    split: str,
    runtime: str | None,
    protected: Protected,
    target: Target,
    joined: Sequence[str] | None = None,
    banned: frozenset[str] = frozenset(),
) -> Start:
    """`base` with the pre-tokenizer that the options ask for. Phrases join the scripts `joined`, if given."""
    spec = recut(base.spec, split, target.scripts, runtime, joined)
    repairs: list[Change] = []
    if runtime is not None and base.spec.rules.byte_level and spec is not base.spec:
        said = notes.adoption_notes(base.spec, spec, target.scripts)
        if base.spec.ignore_merges:  # the adopted pre-tokenizer has it off
            draft = Draft(spec, banned.__contains__)
            repairs = [row for row in build_unreachable(draft) if row.action == "repaired"]
            said.append(f"It has ignore_merges off, so merges now build {plural(len(repairs), 'old token')}.")
            spec = draft.finish()
            repairs += draft.added(spec, {})
        verify(spec, protected, "llama.cpp's built-in regex cuts it differently. Leave out runtime")
    else:
        if spec.pipeline != base.spec.pipeline:
            spec = _with_exempt_words(base, spec, protected)
            verify(spec, protected, f'split="{split}" cuts it differently. Use split="keep"')
        said = notes.split_notes(base.spec, spec)
    tok = base if spec is base.spec else Tokenizer(spec)
    forbidden = set(banned)
    # Without merges, a token's effect depends on its score and on other tokens: see `lookup.ProtectedWords`.
    with progress("Protecting", " chunks", protected if spec.rules.has_merges else []) as shown:
        for texts, _ in shown:
            forbidden.update(_harmful_tokens(spec, encoder_of(tok), texts))
    if target.keeps_ascii:
        said.append('No new token applies to ASCII text. To learn such tokens too, name "Latin" in scripts.')
    if total := sum(len(texts) for texts, _ in protected):
        said.append(f"The ids of {plural(total, 'protected document')} stay as they were.")
    return Start(tok, protected, frozenset(forbidden), target.keeps_ascii, tuple(said), tuple(repairs))


def read_protected(base: Tokenizer, protect: CorpusLike | None) -> Protected:
    stream = () if protect is None else chunks(documents(protect, name="protect"))
    with progress("Reading protected text", " chunks", stream) as shown:
        return [(texts, base.encode_batch(texts)) for texts in shown]


def verify(new: Spec, protected: Protected, cause: str = "the new tokens change it. Add fewer") -> None:
    """Encode the protected text again, and fail if any id differs."""
    for text, _, _ in _changed(new, protected):
        words = [each.content for each in new.added if each.single_word and not each.special]
        if words and not new.rules.has_merges:
            cause = (
                f"{words[0]!r} matches only as a whole word until tokens follow it. Add it in the last edit"
            )
        raise TokexpError(
            f"protect: the ids of {text[:60]!r} cannot be kept, because {cause}, or take that document out "
            "of protect."
        )


def _harmful_tokens(spec: Spec, encoder: Encoder, texts: Sequence[str]) -> Iterator[str]:
    """Every new token that could change the ids of these texts."""
    tally = Tally.of(encoder.pre_tokens(texts))
    words = encoder.encode_pieces(tally.pieces, whole=True)
    ids, size = words.ids.astype(np.int64), len(spec.tokens)
    inside = ~np.isin(np.arange(1, len(ids)), words.offsets)
    lefts, rights = np.divmod(np.unique((ids[:-1] * size + ids[1:])[inside]), size)
    for left, right in zip(lefts.tolist(), rights.tolist(), strict=True):
        yield f"{spec.tokens[left]}{spec.tokens[right]}"
    if spec.ignore_merges:  # a whole pre-token is found even if no merge leads to it
        yield from map(spec.rules.from_piece, tally.where(words.lengths > 1).pieces.tolist())
    symbols = set(spec.rules.from_piece(tally.pieces.data.tobytes()))
    yield from (symbol for symbol in symbols if symbol not in spec.vocab)  # a base may lack some


def _changed(spec: Spec, protected: Protected) -> Iterator[tuple[str, list[int], list[int]]]:
    """Each protected document that `spec` encodes differently, with its old and new ids."""
    encoder = Encoder(spec)
    for texts, old in protected:
        new = encoder.encode_batch(texts)
        if not (np.array_equal(old.ids, new.ids) and np.array_equal(old.offsets, new.offsets)):
            yield from (row for row in zip(texts, old, new, strict=True) if row[1] != row[2])


def _with_exempt_words(base: Tokenizer, spec: Spec, protected: Protected) -> Spec:
    """Exempt words from the new regex until it changes no protected id. Exempting one can expose another.

    The regex is published, so it names only words that the base has published already, as single tokens.
    """
    while rule := rule_of(spec):
        found = {word for _, old, new in _changed(spec, protected) for word in _changed_words(spec, old, new)}
        public = {word for word in found if 1 in base.encode_batch([word, f" {word}"]).lengths}
        if public <= set(rule.kept_words):
            break
        words = tuple(sorted({*rule.kept_words, *public}))
        if len(words) > MAX_KEPT_WORDS:
            raise TokexpError(
                f"protect: the new split changes the ids of {len(words):,} words, such as {words[-1]!r}, and "
                f"a regex can exempt {MAX_KEPT_WORDS:,}. Take the new language out of protect, or use "
                'split="keep".'
            )
        spec = with_rule(spec, replace(rule, kept_words=words))
    return spec


def _changed_words(spec: Spec, old: list[int], new: list[int]) -> Iterator[str]:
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
            for tail in re.finditer("(?<!L)L", word[0]):
                yield text[word.start() + tail.start() : word.end()]
