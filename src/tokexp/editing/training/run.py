"""One run of training, with all that the user is told about it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tokexp.changes import LANGUAGES, Change
from tokexp.corpus.quality import NORMAL_FORM, PRIVATE
from tokexp.editing.algorithms import Algorithm
from tokexp.editing.core.learning import PRIVATE_FREQUENCY, Counted, Growth
from tokexp.editing.core.notes import keep_warning
from tokexp.editing.core.protection import Protected, Start, starting_point, verify
from tokexp.editing.training.data import TrainingData
from tokexp.editing.training.history import History
from tokexp.editing.training.languages import Shares, share_notes, shared_fairly, shares_of
from tokexp.encoding import unknowns
from tokexp.encoding.reachability import unreachable
from tokexp.errors import plural
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, encoder_of
from tokexp.util.memory import gc_paused

MAY_BE_PRIVATE = "may be private"  # how the reason of such a token's row in `.changes` starts

_LONG_NUMBER = 6  # digits
_NAME_LETTERS = 4


class Run(NamedTuple):
    grown: Tokenizer
    history: History
    rows: tuple[Change, ...]
    warnings: list[str]
    notes: list[str]  # those that depend on the budget; the history has the others
    details: dict[str, object]


def run(
    algorithm: Algorithm,
    base: Tokenizer,
    data: TrainingData,
    protected: Protected,
    budget: int,
    multiple_of: int = 1,
    banned: frozenset[str] = frozenset(),
) -> Run:
    """Append at most `budget` tokens to `base`, none of them `banned`, and change no protected id."""
    split, runtime, text = data.splitter.split, data.splitter.runtime, data.pooled()
    start = starting_point(base, split, runtime, protected, data.target, banned=banned)
    n_rows, warnings = start.budget(budget)
    with gc_paused():
        grown, growth = _train(algorithm, start, data, text, n_rows, multiple_of)
        verify(grown.spec, protected)
        history = History.of(start.spec, growth)
        shares = shares_of(base, grown, history, data) if data.has_languages else Shares(history, {}, [])
        rows = list(_rows(start.spec, growth, shares.owners))
        reasons, problems = _flag_rows(base, grown, shares.history, rows, data)
    rows = [row._replace(reason=reasons.get(row.id, row.reason)) for row in rows]
    if (added := len(grown) - len(base)) < budget:
        warnings.append(f"Only {added:,} of the {budget:,} tokens could be learned: {data.shortfall_reason}")
    if split == "keep":
        saved = sum(step.gain for step in growth.steps)
        warnings += keep_warning(base.spec, runtime, text.words, growth.joins, saved)
    warnings += [*problems, *privacy_warning(rows)]
    warnings += _unknown_warning(grown.spec, text, data.policy.min_frequency)
    skipped = [
        f'skip="{kind}" left out {plural(found, "string")}{f" of {each.name}" * bool(each.name)}.'
        for each in data.languages
        for kind, found in each.scanner.skipped.items()
    ]
    history = shares.history.since(base.spec, start.spec)._replace(lasting_notes=[*start.notes, *skipped])
    details: dict[str, object] = {LANGUAGES: shares.table} if shares.table else {}
    return Run(grown, history, (*start.repairs, *rows), warnings, [*share_notes(shares.table, data)], details)


def _train(
    algorithm: Algorithm, start: Start, data: TrainingData, text: Counted, n_rows: int, multiple_of: int
) -> tuple[Tokenizer, Growth]:
    """Building an old, unreachable token lets the old merges that use it run, which training cannot foresee.

    If they get in the way of a new token, it is forbidden and its row goes to another.
    """

    def larger_run(weighted: TrainingData, n_rows: int) -> Growth:
        return algorithm.learn(start, text if weighted is data else weighted.pooled(), data.policy, n_rows, 1)

    while True:
        if data.parallel:
            growth = shared_fairly(start.spec, data, larger_run, n_rows, multiple_of)
        else:
            growth = algorithm.learn(start, text, data.policy, n_rows, multiple_of)
        # Once the smallest corpus has only rare tokens left, the remaining rows go to the others.
        if len(growth.spec.tokens) < len(start.tok) + n_rows and (uneven := data.less_even()):
            data, text = uneven, uneven.pooled()
            continue
        grown = Tokenizer(growth.spec)
        if not (dead := unreachable(grown.spec, len(start.tok), encoder_of(grown))):
            return grown, growth
        start = replace(start, forbidden=start.forbidden.union(map(grown.id_to_token, dead)))


def _rows(start: Spec, growth: Growth, owners: Mapping[int, str]) -> Iterator[Change]:
    spec = growth.spec
    for step in growth.steps:
        index = spec.vocab[step.token]
        action, text = "added", spec.token_text(index)
        if index < len(start.tokens):
            action, reason = "repaired", "an old token that no merges reached"
        elif not step.right and len(spec.rules.to_piece(step.token).decode(errors="replace")) == 1:
            reason = f"a {'byte' if spec.rules.byte_level else 'character'} that the base lacked"
        elif " " in text.strip():
            reason = "a phrase"
        else:
            reason = "a frequent pair" if step.right else "a frequent substring"
        yield Change(action, step.token, text, index, f"{reason} ({owners[index]})" if owners else reason)


def _flag_rows(
    base: Tokenizer, grown: Tokenizer, history: History, rows: Sequence[Change], data: TrainingData
) -> tuple[dict[int | None, str], list[str]]:
    """By id, a new reason for each token that a problem of the corpus caused; and a warning for each."""
    added = {row.id: row.text for row in rows if row.action == "added"}
    seen = {result: times for _, _, result, times in history.steps if result in added}
    reasons: dict[int | None, str] = {}
    warnings = []
    findings = [(each.name, found) for each in data.languages for found in each.scanner.findings(base)]
    for name, finding in findings:
        if finding.problem == NORMAL_FORM:
            caused = [index for index in seen if not finding.strings.keys().isdisjoint(added[index])]
        else:
            batch = grown.encode_batch(list(finding.strings))
            counts = np.repeat(list(finding.strings.values()), batch.lengths)
            made = history.times_made(np.bincount(batch.ids, counts, len(grown)))
            caused = [index for index, times in seen.items() if made[index] > times / 2]
        if finding.problem == PRIVATE:
            reasons |= dict.fromkeys(caused, f"{MAY_BE_PRIVATE}: from an e-mail address, key or long number")
        elif caused:
            reasons |= dict.fromkeys(caused, f"caused by the corpus's {finding.problem}")
            took = f"That took {len(caused):,} of the {len(added):,} new rows."
            warnings.append(f"{name}: " * bool(name) + f"{finding.fact} {took} {finding.advice}")
    for index, times in seen.items() if PRIVATE not in data.policy.skip else ():
        word = added[index].strip()
        # In a script without capitals, any word could be a name.
        is_name = sum(map(str.isalpha, word)) >= _NAME_LETTERS and word[0].isalpha() and not word.islower()
        if sum(map(str.isdecimal, word)) >= _LONG_NUMBER:
            reasons.setdefault(index, f"{MAY_BE_PRIVATE}: a long number")
        elif times < PRIVATE_FREQUENCY and is_name:
            reasons.setdefault(index, f"{MAY_BE_PRIVATE}: a word that the corpus holds once or twice")
    return reasons, warnings


def privacy_warning(rows: Iterable[Change]) -> Iterator[str]:
    if count := sum(row.reason.startswith(MAY_BE_PRIVATE) for row in rows):
        yield (
            f"{plural(count, 'new token')} may be private, and anyone can read them in the saved files: they "
            "come from e-mail addresses, keys, long numbers, or words that occur only once or twice. "
            '.changes.table marks them, and skip="private" keeps them out.'
        )


def _unknown_warning(spec: Spec, text: Counted, min_frequency: int) -> Iterator[str]:
    characters = text.words.characters() if unknowns.can_lose_text(spec) else {}
    if lost := unknowns.lost_characters(spec, characters):
        share = sum(characters[char] for char in lost) / sum(characters.values())
        commonest = max(lost, key=characters.__getitem__)
        advice = "raise n_tokens and relax any option that rules them out"
        if characters[commonest] < min_frequency:
            advice = "lower min_frequency"
        elif commonest.isascii():
            advice = f'name "Latin" in scripts, {advice}'
        yield (
            f"There is still no token for {len(lost):,} of the corpus's characters, such as {commonest!r}. "
            f"They are {share:.3%} of it, and text that holds them is damaged. Add them with "
            f"tokexp.add_words, or {advice}."
        )
