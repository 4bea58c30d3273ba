"""One run of training on a syllabus, with all that the user is told about it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tokexp.changes import LANGUAGES, Change
from tokexp.counting.tally import Tally
from tokexp.editing.core import split_notes
from tokexp.editing.core.protection import Protection
from tokexp.editing.core.start import starting_point
from tokexp.editing.growers import Grower
from tokexp.editing.training import waste
from tokexp.editing.training.continuation import Growth
from tokexp.editing.training.history import History
from tokexp.editing.training.shares import Shares, share_notes, shares_of
from tokexp.editing.training.steering import steered
from tokexp.editing.training.syllabus import Syllabus
from tokexp.encoding.reachability import unreachable
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, encoder_of
from tokexp.util.memory import gc_paused


class Run(NamedTuple):
    grown: Tokenizer
    history: History
    rows: tuple[Change, ...]
    warnings: list[str]  # these depend on the budget
    notes: list[str]  # and so do these
    lasting_warnings: list[str]  # these hold for any budget of the run
    lasting_notes: list[str]
    details: dict[str, Any]


def run(
    grower: Grower, base: Tokenizer, syllabus: Syllabus, protect: Any, budget: int, multiple_of: int = 1
) -> Run:
    """Append at most `budget` tokens to `base`, and change no id of the corpus `protect`."""
    cutter, (words, phrases) = syllabus.cutter, syllabus.pooled()
    protection = starting_point(base.spec, cutter.split, cutter.runtime, protect, syllabus.taught)
    start = base if protection.spec is base.spec else Tokenizer(protection.spec)
    with gc_paused():
        grown, growth = _grown(grower, start, protection, syllabus, (words, phrases), budget, multiple_of)
        protection.verify(grown.spec)
        history = History.of(base.spec, growth)
        shares = (
            shares_of(base, grown, history, syllabus) if syllabus.has_languages else Shares(history, {}, [])
        )
        findings = [
            finding._replace(fact=f"{each.name}: {finding.fact}") if each.name else finding
            for each in syllabus.languages
            for finding in each.survey.findings(base)
        ]
        rows, wasted = waste.judged(
            grown, shares.history, list(_rows(base.spec, growth, shares.owners)), findings
        )
    warnings = [*_shortfalls(base.spec, syllabus, words, growth, budget), *wasted]
    warnings += waste.privacy_warnings(rows)
    warnings += waste.unknown_warnings(grown.spec, words, syllabus.policy.min_frequency)
    skipped = [
        f'skip="{kind}" left out {found:,} strings{f" of {each.name}" * bool(each.name)}.'
        for each in syllabus.languages
        for kind, found in each.survey.skipped.items()
    ]
    notes, details = share_notes(shares.table, syllabus), {LANGUAGES: shares.table} if shares.table else {}
    lasting = [*protection.warnings], [*protection.notes, *skipped]
    return Run(grown, shares.history, rows, warnings, notes, *lasting, details)


def _grown(
    grower: Grower,
    start: Tokenizer,
    protection: Protection,
    syllabus: Syllabus,
    pooled: tuple[Tally, Tally | None],
    budget: int,
    multiple_of: int,
) -> tuple[Tokenizer, Growth]:
    """Building an old, unreachable token wakes the old merges that use it, which training cannot foresee.

    If they get in the way of a new token, it is banned and its row goes to another.
    """
    policy, banned = syllabus.policy, protection.forbidden

    def larger_run(weighted: Syllabus, n_rows: int) -> Growth:
        return grower.learn(
            start, protection, *(pooled if weighted is syllabus else weighted.pooled()), policy, n_rows, 1
        )

    while True:
        policy = replace(policy, banned=policy.banned | banned)
        if syllabus.parallel:
            growth = steered(start, syllabus, larger_run, budget, multiple_of)
        else:
            growth = grower.learn(start, protection, *pooled, policy, budget, multiple_of)
        grown = Tokenizer(growth.spec)
        if not (dead := unreachable(grown.spec, len(start), encoder_of(grown))):
            return grown, growth
        banned = frozenset(map(grown.id_to_token, dead))


def _shortfalls(base: Spec, syllabus: Syllabus, words: Tally, growth: Growth, budget: int) -> Iterator[str]:
    if (added := len(growth.spec.tokens) - len(base.tokens)) < budget:
        yield (
            f"Only {added:,} of the {budget:,} tokens could be learned: the corpus has no more that "
            f"the options allow. {syllabus.how_to_learn_more()}"
        )
    if syllabus.cutter.split == "keep":
        saved = sum(step.gain for step in growth.steps)
        if note := split_notes.ceiling_reached(base, syllabus.cutter.runtime, words, growth.joins, saved):
            yield note


def _rows(base: Spec, growth: Growth, owners: Mapping[int, str]) -> Iterator[Change]:
    spec = growth.spec
    for step in growth.steps:
        index = spec.vocab[step.token]
        action, text = "added", spec.token_text(index)
        if index < len(base.tokens):
            action, reason = "repaired", "an old token that no merges reached"
        elif not step.right and len(spec.rules.to_piece(step.token).decode(errors="replace")) == 1:
            reason = f"a {spec.rules.symbol} that the base lacked"
        elif " " in text.strip():
            reason = "a phrase"
        else:
            reason = "a frequent pair" if step.right else "a frequent stretch"
        yield Change(action, step.token, text, index, f"{reason} ({owners[index]})" if owners else reason)
