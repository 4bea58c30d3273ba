"""The record of a training run, from which any smaller vocabulary can be had without training again.

The steps are kept best first, and no token comes before its parts. If a run learned `ab`, `abc` and `de` in
that order, then the best vocabulary with two new tokens is its first two steps, `ab` and `abc`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokexp.changes import LANGUAGES
from tokexp.editing.core.learning import Growth
from tokexp.editing.core.renumber import named_ids, renumbered
from tokexp.errors import TokexpError, whole_number
from tokexp.spec import CONTROL, LEFT, PRIORITY, RIGHT, Spec
from tokexp.tokenizer import Tokenizer

NO_PART = -1


class History(NamedTuple):
    """What `extend` keeps in `changes.details`, and so in saved files, to go back to any point of its run."""

    base_size: int
    base_pre_tokenizer: Any
    steps: list[list[int]]  # best first: left, right and result ids, and how often it was seen
    lasting_notes: Sequence[str] = ()  # those of the run's notes that hold for any budget
    base_ignore_merges: bool | None = None  # None if the run left it as it was
    repair_rows: int = 0  # the first rows, which keep old tokens working without ignore_merges

    @classmethod
    def of(cls, start: Spec, growth: Growth) -> "History":
        ids = growth.spec.vocab
        steps = []
        for step in growth.steps:
            parts = (ids[step.left], ids.get(step.right, NO_PART)) if step.right else (NO_PART, NO_PART)
            steps.append([*parts, ids[step.token], round(step.seen)])
        return cls(len(start.tokens), start.pipeline.get("pre_tokenizer"), steps)

    def since(self, base: Spec, start: Spec) -> "History":
        """A run on `start` as one on `base`, from which that has another pre-tokenizer and maybe repairs."""
        repairs = [[*merge, 0] for merge in start.merges[len(base.merges) :, :PRIORITY].tolist()]
        flag = None if base.ignore_merges == start.ignore_merges else base.ignore_merges
        size, regex = len(base.tokens), base.pipeline.get("pre_tokenizer")
        return History(size, regex, repairs + self.steps, (), flag, len(start.tokens) - size)

    @classmethod
    def read(cls, tok: Tokenizer) -> "History":
        """The run that made `tok`. It may come from a file, so it is checked against the vocabulary."""
        if tok.changes.edit != "extend":
            raise TokexpError(
                f"Budgets need the result of tokexp.extend, but the last edit of {tok.spec.name} is "
                f"{tok.changes.edit!r}. Choose the budget first, and make other edits after it."
            )
        try:
            history = cls(**{key: value for key, value in tok.changes.details.items() if key != LANGUAGES})
            steps = np.array(history.steps, np.int64).reshape(len(history.steps), 4)
            rows = np.sort(steps[:, 2][steps[:, 2] >= whole_number("base_size", history.base_size)])
            known = (steps[:, :3] >= NO_PART) & (steps[:, :3] < len(tok))
            # A token that the folder's settings have named since, such as a new pad_token, follows the run's.
            end = history.base_size + len(rows)
            only_added_follow = not tok.spec.ordinary[end:].any()
            if known.all() and only_added_follow and np.array_equal(rows, np.arange(history.base_size, end)):
                return history._replace(steps=steps.tolist(), repair_rows=int(history.repair_rows))
        except (TypeError, ValueError, OverflowError, TokexpError):
            pass
        raise TokexpError(f"{tok.spec.name}'s tokexp.json does not fit its vocabulary. Run extend again.")

    @property
    def results(self) -> list[int]:
        """The id that each step gives."""
        return [result for _, _, result, _ in self.steps]

    @property
    def learned(self) -> int:
        """How many ids the run added."""
        return sum(result >= self.base_size for result in self.results)

    def head(self, n_tokens: int) -> "History":
        """The run as it stood when it had just added its `n_tokens`th row."""
        ends = [0, *(index + 1 for index, step in enumerate(self.steps) if step[2] >= self.base_size)]
        return self._replace(steps=self.steps[: ends[n_tokens]])

    def ids(self) -> list[int]:
        """The base's ids and those that these steps added, in order."""
        return [*range(self.base_size), *sorted(each for each in self.results if each >= self.base_size)]

    def times_made(self, uses: NDArray[np.number]) -> list[float]:
        """By id, how often a text with these `uses` made each token, if only on the way to a longer one."""
        made = uses.tolist()
        for left, right, result, _ in reversed(self.steps):  # no token comes before its parts
            for part in left, right:
                if part != NO_PART:
                    made[part] += made[result]
        return made

    def uses(self) -> list[int]:
        """How often each new token is left in the training text once longer ones have taken their share."""
        uses: Counter[int] = Counter()
        for left, right, result, seen in self.steps:
            uses[result] += seen
            uses[left] -= seen
            uses[right] -= seen
        return [max(uses[result], 0) for result in self.results if result >= self.base_size]


def truncated(spec: Spec, history: History, n_tokens: int) -> Spec:
    """`spec` with its best `n_tokens` new rows. With none it encodes as the base did, old regex included."""
    head = history.head(n_tokens)
    ids = head.ids()
    # A token that a setting names stays, past the others. No merge builds it there.
    named = sorted({*spec.added_by_id, *named_ids(spec)}.intersection(range(len(spec.tokens))) - {*ids})
    later = [left << 32 | right for left, right, _, _ in history.steps[len(head.steps) :]]
    is_later = np.isin(spec.merges[:, LEFT].astype(np.int64) << 32 | spec.merges[:, RIGHT], later)
    if (model := spec.sentencepiece) is not None:
        model = replace(model, types=model.types.copy())
        model.types[named] = CONTROL
    spec = renumbered(replace(spec, merges=spec.merges[~is_later], sentencepiece=model), ids + named)
    if n_tokens:
        return spec
    flag = spec.ignore_merges if history.base_ignore_merges is None else bool(history.base_ignore_merges)
    pipeline = {**spec.pipeline, "pre_tokenizer": history.base_pre_tokenizer}
    return replace(spec, ignore_merges=flag, pipeline=pipeline)
