"""Sharing a budget among languages, and what each language got.

With aligned lines, sharing follows parity-aware BPE (Foroutan et al., 2025). The language whose lines take
the most tokens picks the token that saves most in its own corpus, and that repeats until the rows are spent.
The picks come from one larger run over all languages, so they never conflict, in any kind of model.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokexp.editing.core.learning import Growth, rounded_down, token_uses
from tokexp.editing.training.data import Language, TrainingData
from tokexp.editing.training.history import History, truncated
from tokexp.encoding.unknowns import HARMLESS_SHARE, can_lose_text, unknown_share
from tokexp.errors import plural
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer

_MOST_SURPLUS = 3  # the larger run has the whole budget for each language, up to this many
_MOST_RUNS, _BOOST = 4, 4


class LanguageGains(NamedTuple):
    """One language's view of the larger run. The arrays have an entry for each step."""

    worth: NDArray[np.float64]  # the tokens that the step saves in the language's corpus
    savings: NDArray[np.float64]  # and in its aligned lines
    tokens: float  # of those lines, before any step


def shared_fairly(
    start: Spec,
    data: TrainingData,
    learn: Callable[[TrainingData, int], Growth],
    n_rows: int,
    multiple_of: int,
) -> Growth:
    """`start` with `n_rows` more tokens. `learn` runs the ordinary training on some data and a budget."""
    offer = min(len(data.languages), _MOST_SURPLUS) * n_rows
    for _ in range(_MOST_RUNS):
        growth = learn(data, offer)
        history = History.of(start, growth)
        gains = _gains(growth, history, data)
        # A character that would be unknown saves nothing, but no language can do without it.
        first = [at for at, step in enumerate(growth.steps) if not step.right and not step.gain]
        takes_row = [result >= history.base_size for result in history.results]
        order, last_worth = picks(gains, first, takes_row, n_rows)
        # The run stopped at some gain. A language that picked below it needs more to pick from.
        floor = growth.steps[-1].gain if history.learned == offer > 0 else 0
        weights = np.array([each.weight for each in data.languages])
        is_short = weights * last_worth < floor / 2
        if not is_short.any():
            break
        data = data.with_weights(np.where(is_short, weights, weights / _BOOST).tolist())
    order = list(dict.fromkeys([*order, *range(len(growth.steps))]))  # steps that no one picked come last
    history = history._replace(steps=[history.steps[at] for at in order])
    n_rows = rounded_down(start, min(n_rows, history.learned), multiple_of)
    steps = [growth.steps[at] for at in order[: len(history.head(n_rows).steps)]]
    return Growth(truncated(growth.spec, history, n_rows), steps, growth.joins)


def _gains(growth: Growth, history: History, data: TrainingData) -> list[LanguageGains]:
    grown, results = Tokenizer(growth.spec), history.results
    # A merge saves one token each time. Any other step saves what it did in training, on average.
    each_time = np.array([1 if step.right else max(1, step.gain / (step.seen or 1)) for step in growth.steps])
    found = []
    for language in data.languages:
        ids = grown.encode_batch(data.parallel[language.name]).ids
        worth, savings = (
            np.array(history.times_made(uses))[results] * each_time
            for uses in (token_uses(grown, language.text.pieces), np.bincount(ids, minlength=len(grown)))
        )
        found.append(LanguageGains(worth, savings, len(ids) + savings.sum()))
    return found


def picks(
    gains: Sequence[LanguageGains], first: Sequence[int], takes_row: Sequence[bool], n_rows: int
) -> tuple[list[int], list[float]]:
    """The steps in the order in which they are picked, and what each language's last pick was worth to it.

    A token is made at least as often as any token that is built from it, so its turn comes before theirs.
    """
    queues = [
        iter(np.argsort(-each.worth, kind="stable")[: np.count_nonzero(each.worth)].tolist())
        for each in gains
    ]
    savings = np.column_stack([each.savings for each in gains])
    picked = dict.fromkeys(first)
    tokens = np.array([each.tokens for each in gains], np.float64) - savings[list(first)].sum(axis=0)
    last_worth, n_rows = [np.inf] * len(gains), n_rows - len(first)
    while n_rows > 0 and tokens.max() > -np.inf:
        worst = int(tokens.argmax())
        step = next((step for step in queues[worst] if step not in picked), None)
        if step is None:  # this language has no step left, so the next worst takes over
            tokens[worst], last_worth[worst] = -np.inf, 0
            continue
        picked[step], last_worth[worst] = None, gains[worst].worth[step]
        tokens -= savings[step]
        n_rows -= takes_row[step]
    return list(picked), last_worth


class Shares(NamedTuple):
    history: History  # with how often the corpora really hold each token, whatever their weights
    owners: dict[int, str]  # for each id of a step, the language that makes it most often
    table: list[dict[str, Any]]  # the rows of `Changes.languages`


def shares_of(base: Tokenizer, grown: Tokenizer, history: History, data: TrainingData) -> Shares:
    languages, results = data.languages, history.results
    uses = [token_uses(grown, each.text.pieces) for each in languages]
    made = np.array([np.array(history.times_made(each))[results] for each in uses])
    weighted = made * np.array([[each.weight] for each in languages])
    owners = {index: languages[at].name for index, at in zip(results, weighted.argmax(axis=0), strict=True)}
    rows = Counter(name for index, name in owners.items() if index >= history.base_size)
    table: dict[str, dict[str, Any]] = {}
    for language, after in zip(languages, uses, strict=True):
        before = _base_tokens(base, language)
        saving = float(1 - after.sum() / before) if before else 0.0
        row = table[language.name] = {
            "language": language.name,
            "rows": rows[language.name],
            "saving": saving,
        }
        if can_lose_text(base.spec):
            characters = language.text.words.characters()
            lost = unknown_share(base.spec, token_uses(base, language.text.words), characters)
            row |= {"unknown_before": lost, "unknown_share": unknown_share(grown.spec, after, characters)}
            if lost > HARMLESS_SHARE:  # a base that loses text needs few tokens for it
                row["saving"] = None
    for column, tok in (("ratio_before", base), ("ratio", grown)) if data.parallel else ():
        tokens = {name: len(tok.encode_batch(lines).ids) for name, lines in data.parallel.items()}
        for name, row in table.items():
            row[column] = tokens[name] / max(1, next(iter(tokens.values())))
    steps = [[*step[:3], round(seen)] for step, seen in zip(history.steps, made.sum(axis=0), strict=True)]
    return Shares(history._replace(steps=steps), owners, list(table.values()))


def _base_tokens(base: Tokenizer, language: Language) -> float:
    """A byte-level base may cut the counted words further, if the edit widened its regex."""
    words = language.text.words
    if not base.spec.rules.byte_level:
        return token_uses(base, words).sum()
    return float(base.encode_batch(words.texts()).lengths @ words.weights)


def share_notes(table: list[dict[str, Any]], data: TrainingData) -> Iterator[str]:
    for row in table:
        if row["saving"] is None:
            gain = f"{row['unknown_share']:.1%} unknown tokens instead of {row['unknown_before']:.1%}"
        else:
            gain = f"{row['saving']:.0%} fewer tokens"
        note = f"{row['language']}: {plural(row['rows'], 'row')}, and {gain} on its own corpus."
        for reference in list(data.parallel)[:1]:
            note += f" It needs {row['ratio']:.2f} times the tokens of {reference} on the aligned lines."
        yield note
