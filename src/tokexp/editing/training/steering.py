"""Sharing a budget among languages, so that each row goes to the language that is worst off.

This is the rule of parity-aware BPE (Foroutan et al., 2025). The language whose aligned lines take the most
tokens picks the token that its own corpus wants most, and that repeats until the rows are spent. The picks
come from one larger run over all languages, so they never conflict, and any kind of model can be steered.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokexp.editing.core import usage
from tokexp.editing.training.continuation import Growth
from tokexp.editing.training.history import History, truncated
from tokexp.editing.training.policy import rounded_down
from tokexp.editing.training.syllabus import Syllabus
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer

_MOST_SURPLUS = 3  # the larger run has the whole budget for each language, up to this many
_MOST_RUNS, _BOOST = 4, 4


class Wishes(NamedTuple):
    """One language's view of the larger run. The arrays have an entry for each step."""

    worth: NDArray[np.float64]  # the tokens that the step saves in the language's corpus
    savings: NDArray[np.float64]  # and in its aligned lines
    tokens: float  # of those lines, before any step


def steered(
    start: Tokenizer,
    syllabus: Syllabus,
    learn: Callable[[Syllabus, int], Growth],
    n_rows: int,
    multiple_of: int,
) -> Growth:
    """`start` with `n_rows` more tokens. `learn` runs the ordinary training on a syllabus and a budget."""
    offer = min(len(syllabus.languages), _MOST_SURPLUS) * n_rows
    for _ in range(_MOST_RUNS):
        growth = learn(syllabus, offer)
        history = History.of(start.spec, growth)
        wishes = _wishes(start, growth, history, syllabus)
        # A character that would be unknown saves nothing, but no language can do without it.
        first = [at for at, step in enumerate(growth.steps) if not step.right and not step.gain]
        takes_row = [result >= history.base_size for _, _, result, _ in history.steps]
        order, last_worth = picks(wishes, first, takes_row, n_rows)
        # The run stopped at some gain. A language that picked below it would have liked more to pick from.
        floor = growth.steps[-1].gain if history.learned == offer > 0 else 0
        languages = syllabus.languages
        starved = [each.weight * worth < floor / 2 for each, worth in zip(languages, last_worth, strict=True)]
        if not any(starved):
            break
        fed = [
            each._replace(weight=each.weight / (1 if it else _BOOST))
            for each, it in zip(languages, starved, strict=True)
        ]
        syllabus = syllabus._replace(languages=fed)
    return _head(start.spec, growth, history, order, min(n_rows, history.learned), multiple_of)


def _wishes(start: Tokenizer, growth: Growth, history: History, syllabus: Syllabus) -> list[Wishes]:
    grown, results = Tokenizer(growth.spec), [result for _, _, result, _ in history.steps]
    # A merge saves one token each time. Any other step saves what it did in training, on average.
    each_time = np.array([1 if step.right else max(1, step.gain / (step.seen or 1)) for step in growth.steps])
    found = []
    for language in syllabus.languages:
        ids = grown.encode_batch(syllabus.parallel[language.name]).ids
        worth, savings = (
            np.array(history.times_made(uses))[results] * each_time
            for uses in (usage.uses(grown, language.pieces), np.bincount(ids, minlength=len(grown)))
        )
        found.append(Wishes(worth, savings, len(ids) + savings.sum()))
    return found


def picks(
    wishes: Sequence[Wishes], first: Sequence[int], takes_row: Sequence[bool], n_rows: int
) -> tuple[list[int], list[float]]:
    """The steps in the order in which they are picked, and what each language's last pick was worth to it.

    A token is made at least as often as any token that is built from it, so its turn comes before theirs.
    """
    queues = [
        iter(np.argsort(-each.worth, kind="stable")[: np.count_nonzero(each.worth)].tolist())
        for each in wishes
    ]
    savings = np.column_stack([each.savings for each in wishes])
    picked = dict.fromkeys(first)
    tokens = np.array([each.tokens for each in wishes], np.float64) - savings[list(first)].sum(axis=0)
    last_worth, n_rows = [np.inf] * len(wishes), n_rows - len(first)
    while n_rows > 0 and tokens.max() > -np.inf:
        worst = int(tokens.argmax())
        step = next((step for step in queues[worst] if step not in picked), None)
        if step is None:  # this language has no wish left, so the next worst takes over
            tokens[worst], last_worth[worst] = -np.inf, 0
            continue
        picked[step], last_worth[worst] = None, wishes[worst].worth[step]
        tokens -= savings[step]
        n_rows -= takes_row[step]
    return list(picked), last_worth


def _head(
    start: Spec, growth: Growth, history: History, first: list[int], n_rows: int, multiple_of: int
) -> Growth:
    """The run cut down to `n_rows` rows, with the steps `first` before the others."""
    order = list(dict.fromkeys([*first, *range(len(growth.steps))]))
    history = history._replace(steps=[history.steps[at] for at in order])
    n_rows = rounded_down(start, n_rows, multiple_of)
    steps = [growth.steps[at] for at in order[: len(history.head(n_rows).steps)]]
    return Growth(truncated(growth.spec, history, n_rows), steps, growth.joins)
