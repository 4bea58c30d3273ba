"""Adding another tokenizer's best tokens."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from tokexp.changes import Change, Changes
from tokexp.corpus import CorpusLike
from tokexp.corpus.sketch import sketches_of
from tokexp.counting.splits import checked_split
from tokexp.editing.algorithms import algorithm_for
from tokexp.editing.core.append import joins_digits, require_editable
from tokexp.editing.core.draft import OVER_BUDGET, Draft
from tokexp.editing.core.notes import finish_edit, marks_warning
from tokexp.editing.core.protection import Target, read_protected, starting_point, verify
from tokexp.editing.donor import respell
from tokexp.encoding.char_classes import matching
from tokexp.encoding.reachability import CROSSES, why_unreachable
from tokexp.encoding.scripts import checked_scripts, main_scripts, scripts_of
from tokexp.errors import true_or_false, whole_number
from tokexp.spec import PRIORITY, Spec
from tokexp.tokenizer import Tokenizer, TokenizerLike, load
from tokexp.util.progress import progress

IN_BASE = "the base has it already"
TWICE = "the donor has it twice"
OTHER_SCRIPT = "is ASCII, or in another script than those being added"
JOINS_DIGITS = "joins a digit, and the base keeps digits apart"

_JOINS_WORDS = re.compile(r"\S \w")

Merges = list[tuple[str, str]]


def graft(
    base: TokenizerLike,
    donor: TokenizerLike,
    n_tokens: int,
    *,
    repair: bool = True,
    split: str = "keep",
    protect: CorpusLike | None = None,
    runtime: str | None = None,
    scripts: str | Iterable[str] | None = None,
) -> Tokenizer:
    """Add the donor's best tokens that the base lacks, in `n_tokens` new rows.

    The donor is any tokenizer, such as one from `train_donor`. On a BPE base, its merges are used where they
    work. Where the base's merges get in first, or the donor has none, new merges and intermediate tokens
    (which count in `n_tokens`) make the token reachable. `repair=False` only copies tokens and merges, to
    show the damage. `split`, `protect`, `runtime` and `scripts` are as in `extend`. `.changes` accounts for
    every donor token.

        new = tokexp.graft("example:llama3", tokexp.train_donor("example:hi", 8000), 2000)
    """
    n_tokens, repair = whole_number("n_tokens", n_tokens), true_or_false("repair", repair)
    split, base, donor = checked_split(split, runtime), load(base), load(donor)
    algorithm = algorithm_for(base.spec, "graft")
    named = None if scripts is None else checked_scripts(scripts)
    if donor.spec.rules.has_merges:
        require_editable(donor.spec, "graft")
    spelled, unspelled = respell(donor.spec, base.spec)
    unspell, vocab = base.spec.rules.unspell, base.spec.vocab
    lacking = {each: unspell(each).decode(errors="ignore") for each in spelled.values() if each not in vocab}
    characters = Counter("".join(lacking.values()))
    target = Target.of([characters], named)
    foreign = {letter for letter, script in scripts_of(characters).items() if named and script not in named}
    refused = {
        token: OTHER_SCRIPT
        for token, text in lacking.items()
        if (target.keeps_ascii and unspell(token).isascii()) or not foreign.isdisjoint(text)
    }

    # Joining the words of a script for which the donor has no phrase would only cost tokens.
    phrases = (text for token, text in lacking.items() if token not in refused and _JOINS_WORDS.search(text))
    joined = [script for script in main_scripts(phrases) if script != "Latin" or not target.keeps_ascii]
    start = starting_point(base, split, runtime, read_protected(base, protect), target, joined)
    draft, (n_rows, warnings) = algorithm.new_draft(start, lacking, False), start.budget(n_tokens)
    refused |= _ruled_out(draft, [token for token in lacking if token not in refused])
    viable = [token for token in lacking if token not in refused and token not in draft.ids]
    donor_merges = _respelled_merges(donor.spec, spelled)
    if repair:
        refused |= _build(draft, viable, n_rows)
    else:
        draft.copy(viable[:n_rows], donor_merges)
    spec = draft.finish()
    verify(spec, start.protected)

    notes = list(start.notes)
    if (added := len(spec.tokens) - len(base)) < n_tokens:
        warnings.append(
            f"Only {added:,} of the {n_tokens:,} tokens could be added: the donor has no more that fit "
            "this base. Use a larger donor; .changes says why each of its tokens was skipped."
        )
    if split == "keep" and (best := list(lacking)[:n_tokens]):
        lost = [each for each in best if refused.get(each) == CROSSES and matching(r"\p{M}", lacking[each])]
        warnings += marks_warning(base.spec, runtime, len(lost) / len(best))
    if split == "phrases" and not joined:
        warnings.append('The donor has no new token that joins words, so split="phrases" acted as "marks".')
    if not repair and spec.rules.has_merges:
        notes.append("New tokens may be unreachable: audit lists them, and repair fixes them.")
    rows = (
        *start.repairs,
        *draft.added(spec, _how_built(draft, lacking, donor_merges)),
        *_skipped(donor.spec, draft, spelled, unspelled, refused),
    )
    # The donor's training text shaped this tokenizer too, so `compare` should recognize it.
    sketches = [sketch for step in donor.recipe for sketch in sketches_of(step)]
    options = {"runtime": runtime, "scripts": named and list(named), "trained_on": sketches}
    arguments = {"donor": donor.spec.name, "n_tokens": n_tokens, "repair": repair, "split": split}
    arguments |= {key: value for key, value in options.items() if value}
    return finish_edit(base, spec, Changes("graft", rows, tuple(notes)), warnings, protect, **arguments)


def _ruled_out(draft: Draft, tokens: list[str]) -> dict[str, str]:
    """The tokens that get no row whatever the budget, each with the reason."""
    refused = dict.fromkeys(filter(joins_digits(draft.spec), tokens), JOINS_DIGITS)
    refused |= {token: refusal for token in tokens if (refusal := draft.refusal(token))}
    return refused | why_unreachable(draft.spec, [token for token in tokens if token not in refused])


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
    return {row: f"donor token, with {how.get(row, 'no merge')}" for row in draft.rows if row in from_donor}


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
