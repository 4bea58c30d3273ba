"""Adding another tokenizer's best tokens."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tokexp.changes import Change, Changes
from tokexp.corpus import describe
from tokexp.corpus.sketch import sketches_of
from tokexp.counting.splits import checked_split
from tokexp.editing.core import split_notes
from tokexp.editing.core.append import joins_digits, require_editable
from tokexp.editing.core.cautions import cautions
from tokexp.editing.core.draft import OVER_BUDGET, Draft
from tokexp.editing.core.start import starting_point
from tokexp.editing.donor import respell
from tokexp.editing.growers import grower_for
from tokexp.encoding.reachability import CROSSES, obstacles
from tokexp.encoding.scripts import main_scripts, matching, taught_scripts
from tokexp.errors import true_or_false, warn, whole_number
from tokexp.spec import PRIORITY, Spec
from tokexp.tokenizer import Tokenizer, edited, load
from tokexp.util.progress import progress

IN_BASE = "the base has it already"
TWICE = "the donor has it twice"
JOINS_DIGITS = "joins a digit, and the base keeps digits apart"

_JOINS_WORDS = re.compile(r"\S \w")

Merges = list[tuple[str, str]]


def graft(
    base: Any,
    donor: Any,
    n_tokens: int,
    *,
    repair: bool = True,
    split: str = "keep",
    protect: Any = None,
    runtime: str | None = None,
) -> Tokenizer:
    """Add the donor's best tokens that the base lacks, in `n_tokens` new rows.

    The donor is any tokenizer, such as one from `train_donor`. On a BPE base, its merges are used where they
    work. Where the base's merges get in first, or the donor has none, new merges and intermediate tokens
    (which count in `n_tokens`) make the token reachable. `repair=False` only copies tokens and merges, to
    show the damage. `split`, `protect` and `runtime` are as in `extend`. `.changes` accounts for every donor
    token.

    `base` and `donor` are Tokenizers, or anything that `load` takes.

        new = tokexp.graft("example:llama3", tokexp.train_donor("example:el", 8000), 2000)
    """
    n_tokens, repair = whole_number("n_tokens", n_tokens), true_or_false("repair", repair)
    split, base, donor = checked_split(split, runtime), load(base), load(donor)
    grower = grower_for(base.spec, "graft")
    if donor.spec.rules.has_merges:
        require_editable(donor.spec, "graft")
    spelled, unspelled = respell(donor.spec, base.spec)
    lacking = {token: _text(base.spec, token) for token in spelled.values() if token not in base.spec.vocab}

    # Joining the words of a script for which the donor has no phrase would only cost tokens.
    phrase_scripts = main_scripts(filter(_JOINS_WORDS.search, lacking.values()))
    taught = taught_scripts(lacking.values())
    protection = starting_point(base.spec, split, runtime, protect, taught, phrase_scripts)
    draft = grower.draft(protection, lacking)
    refused = _ruled_out(draft, list(lacking))
    viable = [token for token in lacking if token not in refused]
    donor_merges = _respelled_merges(donor.spec, spelled)
    if repair:
        refused |= _build(draft, viable, n_tokens)
    else:
        draft.copy(viable[:n_tokens], donor_merges)
    spec = draft.finish()
    protection.verify(spec)

    warnings = [*_shortfall(len(draft.rows), n_tokens), *protection.warnings, *cautions(base, spec, protect)]
    if split == "keep" and spec.rules.byte_level:
        warnings += _ceiling(base.spec, runtime, lacking, refused, n_tokens)
    if split == "phrases" and not phrase_scripts:
        warnings.append('The donor has no new token that joins words, so split="phrases" acted as "marks".')
    for message in warnings:
        warn(message)
    notes = [*warnings, *protection.notes]
    if not repair and spec.rules.has_merges:
        notes.append("Without repair, new tokens may be unreachable: audit lists them, repair mends them.")
    rows = (
        *draft.added(spec, _how_built(draft, lacking, donor_merges)),
        *_skipped(donor.spec, draft, spelled, unspelled, refused),
    )
    # The donor's training text shaped this tokenizer too, so `compare` should know it when it sees it.
    sketches = [sketch for step in donor.recipe for sketch in sketches_of(step)]
    trained_on = {"trained_on": sketches[0] if len(sketches) == 1 else sketches} if sketches else {}
    return edited(
        base,
        spec,
        Changes("graft", rows, tuple(notes)),
        donor=donor.spec.name,
        n_tokens=n_tokens,
        repair=repair,
        split=split,
        **({"runtime": runtime} if runtime else {}),
        protect=None if protect is None else describe(protect),
        **trained_on,
    )


def _text(spec: Spec, token: str) -> str:
    """The whole characters in a token that is spelled as `spec` does."""
    return spec.rules.unspell(token).decode(errors="ignore")


def _ruled_out(draft: Draft, tokens: list[str]) -> dict[str, str]:
    """The tokens that get no row whatever the budget, each with the reason."""
    refused = dict.fromkeys(filter(joins_digits(draft.spec), tokens), JOINS_DIGITS)
    refused |= {token: refusal for token in tokens if (refusal := draft.refusal(token))}
    return refused | obstacles(draft.spec, [token for token in tokens if token not in refused])


def _respelled_merges(donor: Spec, spelled: Mapping[int, str]) -> Merges:
    merges = donor.merges[:, :PRIORITY].tolist()
    return [(spelled[row[0]], spelled[row[1]]) for row in merges if all(index in spelled for index in row)]


def _build(draft: Draft, tokens: list[str], n_tokens: int) -> dict[str, str]:
    """Build tokens in order until the budget is full. Returns those passed over, each with the reason.

    Only one pair can ever give a token, so wherever the donor's merge would run, it is the one that is made.
    """
    draft.expect(tokens[:n_tokens])
    refused = {}
    with progress("Grafting", " tokens", total=min(n_tokens, len(tokens))) as bar:
        for token in tokens:
            if (before := len(draft.rows)) == n_tokens:
                break
            if refusal := draft.build(token, n_tokens):
                refused[token] = refusal
            bar.update(len(draft.rows) - before)
    return refused


def _how_built(draft: Draft, from_donor: Mapping[str, str], donor_merges: Merges) -> dict[str, str]:
    known = set(donor_merges)
    how = {"".join(pair): "the donor's merge" if pair in known else "a new merge" for pair in draft.merges}
    return {
        token: f"donor token, with {how.get(token, 'no merge')}"
        for token in draft.rows
        if token in from_donor
    }


def _skipped(
    donor: Spec,
    draft: Draft,
    spelled: Mapping[int, str],
    unspelled: Mapping[int, str],
    refused: Mapping[str, str],
) -> Iterator[Change]:
    """Each donor token that got no row, best first, with its id if the result has it anyway."""

    def row(index: int, token_id: int | None, reason: str) -> Change:
        return Change("skipped", donor.tokens[index] or "", donor.token_text(index), token_id, reason)

    seen = set()
    for index, token in spelled.items():
        if token in draft.spec.vocab:
            yield row(index, draft.ids[token], IN_BASE)
        elif token in seen:
            yield row(index, draft.ids.get(token), TWICE)
        elif token not in draft.ids:
            yield row(index, None, refused.get(token, OVER_BUDGET))
        seen.add(token)
    yield from (row(index, None, reason) for index, reason in unspelled.items())


def _shortfall(added: int, n_tokens: int) -> list[str]:
    if added == n_tokens:
        return []
    return [
        f"Only {added:,} of the {n_tokens:,} tokens could be added: the donor has no more that fit "
        "this base. Use a larger donor; .changes says why each of its tokens was skipped."
    ]


def _ceiling(
    base: Spec, runtime: str | None, texts: Mapping[str, str], refused: Mapping[str, str], n_tokens: int
) -> list[str]:
    """A warning if most of the donor's best tokens were lost to cuts at combining marks."""
    best = list(texts)[:n_tokens]
    lost = sum(refused.get(token) == CROSSES and bool(matching(r"\p{M}", texts[token])) for token in best)
    return list(filter(None, [split_notes.ceiling_note(base, runtime, lost / max(1, len(best)))]))
