"""Turning a list of terms into real tokens."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tokexp.changes import Change, Changes
from tokexp.corpus import describe, read_words
from tokexp.counting.splits import checked_split
from tokexp.editing.core.cautions import cautions
from tokexp.editing.core.start import starting_point
from tokexp.editing.growers import grower_for
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.scripts import matching, scripts_of, taught_scripts
from tokexp.errors import warn
from tokexp.spec import SPACE, Spec
from tokexp.tokenizer import Tokenizer, edited, encoder_of, load

_LEAD = "a"  # a word to stand before a term, so that it is seen mid-sentence


def add_words(
    base: Any, words: Any, *, split: str = "keep", protect: Any = None, runtime: str | None = None
) -> Tokenizer:
    """Make each term one token. In BPE its merges run after the base's, so they cut no word apart.

    `words` is an iterable of `str` or a file. A term is added as typed and capitalised, with and without a
    space before it. One that the pre-tokenizer cuts, or that holds spaces, gets a token for each part.
    No id changes on the `protect` corpus. `.changes` gives each term's outcome and each new row.

    `base` is a Tokenizer, or anything that `load` takes. `split` and `runtime` are as in `extend`: "marks"
    makes one token of a word with combining marks, and "phrases" also of a term of several words.

        new = tokexp.add_words("example:llama3", ["metformin", "Ménière"])
    """
    split, base = checked_split(split, runtime), load(base)
    grower = grower_for(base.spec, "add_words")
    terms = list(dict.fromkeys(read_words(words)))
    marked = _scripts(term for term in terms if matching(r"\p{M}", term))
    joined = _scripts(term for term in terms if " " in term)
    protection = starting_point(base.spec, split, runtime, protect, marked, joined)
    encoder = Encoder(protection.spec)
    forms = {term: _forms(protection.spec, encoder, term, split == "phrases") for term in terms}
    wanted = dict.fromkeys(token for each in forms.values() for form in each for token in form)
    # These are one token without any merge, unless they stand inside a phrase.
    whole = protection.spec.vocab if protection.spec.ignore_merges and split != "phrases" else {}
    draft = grower.draft(protection, wanted, as_terms=True)
    refused = draft.build_all([token for token in wanted if token not in whole])
    spec = draft.finish()
    protection.verify(spec)

    before, after = _mid_sentence_ids(encoder_of(base), terms), _mid_sentence_ids(Encoder(spec), terms)
    outcomes = []
    for term, old, new in zip(terms, before, after, strict=True):
        action, reason = _outcome(len(old), len(new), forms[term], refused)
        token = term if spec.rules.marks_word_starts else spec.spell(term)
        outcomes.append(Change(action, token, term, new[0] if len(new) == 1 else None, reason))
    warnings = [*protection.warnings, *cautions(base, spec, protect)]
    if skipped := [row.text for row in outcomes if row.action == "skipped"]:
        warnings.append(
            f"{len(skipped):,} of the {len(terms):,} terms could not be added, such as {skipped[0][:60]!r}. "
            ".changes.table gives the reasons."
        )
    for message in warnings:
        warn(message)
    rows = (*outcomes, *draft.added(spec, dict.fromkeys(wanted, "a form of a term")))
    notes = [*protection.notes, *warnings]
    if several := [row.text for row in outcomes if row.action == "several tokens"]:
        notes.append(
            f"{len(several):,} terms, such as {several[0][:60]!r}, stay in several tokens. That is the "
            "fewest possible, since no token can cross the pre-tokenizer's cuts or an added token. "
            'split="marks" lifts the cuts at combining marks, and split="phrases" those at spaces.'
        )
    changes = Changes("add_words", rows, tuple(notes))
    protected = None if protect is None else describe(protect)
    options = {"split": split, "runtime": runtime} if split != "keep" or runtime else {}
    return edited(base, spec, changes, words=describe(words), terms=len(terms), protect=protected, **options)


def _scripts(terms: Iterable[str]) -> list[str]:
    """Every term counts, so a script with a single term is taught too."""
    letters = {letter for term in terms for letter in term}
    return sorted({*scripts_of(letters).values()} or taught_scripts(letters))


def _forms(spec: Spec, encoder: Encoder, term: str, joins_words: bool) -> list[list[str]]:
    """The tokens that each form of a term should become. The first form is the term as typed, mid-sentence.

    The tokenizer's own pipeline spells them. The bare form is the one after a bracket or a line break, and in
    scripts without spaces, so it drops the space that a dummy prefix or suffix gives a text.
    """
    word = f"[^{SPACE}]+{SPACE}?" if spec.space_ends_words else f"{SPACE}?[^{SPACE}]+"

    def pre_tokens(text: str) -> list[str]:
        pieces = encoder.pre_tokens([text]).tolist() or [b""]
        return list(map(spec.rules.from_piece, pieces))

    texts = dict.fromkeys([term, term[:1].title() + term[1:]])
    if spec.rules.marks_word_starts:  # every piece starts a word, with or without a space before it
        return [list(filter(None, pre_tokens(text))) for text in texts]
    lead, space = "".join(pre_tokens(_LEAD)), spec.spell(" ")
    forms = []
    for text in texts:
        spaced, bare = pre_tokens(f"{_LEAD} {text}"), pre_tokens(text)
        spaced[0] = spaced[0].removeprefix(lead)
        bare[0] = bare[0].removeprefix(space)
        bare[-1] = bare[-1].removesuffix(space)
        forms += [spaced, bare]
    if joins_words:
        return [list(filter(None, form)) for form in forms]
    return [[token for piece in form for token in re.findall(word, piece)] for form in forms]


def _mid_sentence_ids(encoder: Encoder, terms: list[str]) -> list[list[int]]:
    lead = len(encoder.encode(_LEAD))
    return [ids[lead:] for ids in encoder.encode_batch([f"{_LEAD} {term}" for term in terms])]


def _outcome(before: int, after: int, forms: list[list[str]], refused: Mapping[str, str]) -> tuple[str, str]:
    """The action and reason for a term, from its token counts mid-sentence and the tokens not built."""
    if not after:
        return "skipped", "the normalizer removes it"
    typed, *others = ([refused[token] for token in form if token in refused] for form in forms)
    if typed:
        return "skipped", typed[0]
    but = next((f", but another form {reasons[0]}" for reasons in others if reasons), "")
    if after > 1:
        return (
            "several tokens",
            f"the fewest possible: one for each part between spaces or pre-tokenizer cuts{but}",
        )
    return "one token", ("it was one already" if before == 1 else "now one token mid-sentence") + but
