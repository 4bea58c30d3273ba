"""From a comparison of a model with its base to "ready", "needs training" or "unclear"."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tokexp.errors import plural
from tokexp.model.comparison import FROM_INDEX, TERMS, ModelComparison
from tokexp.util.report import Row, interval_text
from tokexp.util.statistics import MIN_DOCUMENTS

BITS, TASK = "bits per byte", "task score"

# The worst change from the base that passes. docs/adapt.md lists them too.
LIMITS = {
    BITS: +0.05,
    "same prediction": -0.10,
    "cosine": -0.03,
    "retrieval": -0.10,
    "same label": -0.05,
    "same probabilities": -0.03,
    "same unknown tokens": -0.05,
    FROM_INDEX: -0.05,
    TASK: -0.05,
}
SAME_TOKENS = 0.99  # Text that keeps this share of its tokens should be predicted as before.
SAME_TOKENS_LIMIT = +0.02
TERMS_LOST = 0.2  # as a share of the base's replies that hold the term
TERMS_ANSWERED = 0.25  # A base that keeps fewer terms cannot show that the model lost them.

# The few documents of old text cannot bound these rates, so there the measures beside them decide.
_RATES = ("same label", "retrieval")


class Verdict(NamedTuple):
    """`checks` has a row for each text and measure: its `change`, its interval, `limit` and `outcome`."""

    word: str
    reason: str
    next_step: str
    checks: pd.DataFrame


def judge(
    comparison: ModelComparison,
    kind: str,
    *,
    old: Collection[str] = (),
    ignored: Collection[str] = (),
    with_new_tokens: int | None = None,
) -> Verdict:
    """The verdict on the last model of `comparison`, which is of this `kind`.

    `old` names the corpora of old text, and `ignored` those that do not count. `with_new_tokens` is the
    number of its documents in which a new token occurs, or None if there are no new tokens.
    """
    rows: list[Row] = [
        {"text": row["corpus"], "measure": row["measure"]}
        | {name: row[name] for name in ("documents", "change", "change_low", "change_high", "limit")}
        | {"outcome": _outcome(row)}
        for row in _limited(comparison, kind)
        if row["corpus"] not in ignored and not (row["corpus"] in old and row["measure"] in _RATES)
    ]
    checks = pd.DataFrame(rows)
    # The share of its allowance that each check may have used up; the worst comes first.
    rows.sort(key=lambda row: -np.nan_to_num(np.divide(row["change"], row["limit"] or np.nan)))
    failed, open_ = ([row for row in rows if row["outcome"] == each] for each in ("fail", "unclear"))
    is_asked = any(row["text"] == TERMS for row in rows)
    if failed:
        advice = "Try a higher effort, add or remove fewer tokens, or train the saved model on your own text."
        return Verdict("needs training", _describe(failed[0], "past"), advice, checks)
    if with_new_tokens is not None and with_new_tokens < MIN_DOCUMENTS and not is_asked:
        reason = f"New tokens occur in {plural(with_new_tokens, 'scored document')}, too few to judge them."
        advice = f"Give test at least {MIN_DOCUMENTS} documents with them. New special tokens need training."
    elif few := next((row for row in open_ if np.isnan(row["change_low"])), None):
        reason = f"On {few['text']} there is no interval from {plural(few['documents'], 'document')}."
        advice = f"Give more text: an interval needs at least {MIN_DOCUMENTS} documents or records."
    elif open_:
        reason = _describe(open_[0], "which spans")
        advice = "Give more text, or try a higher effort, which trains longer and scores more of it."
    else:
        reason = f"Every check passes. {_describe(rows[0], 'the closest to')}"
        return Verdict("ready", reason, "Save it with .save(folder), and try it on your own task.", checks)
    return Verdict("unclear", reason, advice, checks)


def _limited(comparison: ModelComparison, kind: str) -> Iterator[dict[str, Any]]:
    """The model's rows of all three tables that have a limit."""
    name = comparison.table["model"].iloc[-1]
    table, behaviour, tasks = (
        each[each["model"] == name].to_dict("records")
        for each in (comparison.table, comparison.behaviour, comparison.tasks)
    )
    same = {row["corpus"]: row["score"] for row in behaviour if row["measure"] == "same tokens"}
    # Bits say more than agreement does, except an encoder-decoder's, which are scored without a source.
    for row in table if kind == "causal" else ():
        limit = SAME_TOKENS_LIMIT if same[row["corpus"]] >= SAME_TOKENS else LIMITS[BITS]
        yield {**row, "measure": BITS, "limit": limit}
    for row in behaviour:
        if row["measure"] == "terms kept" and row["baseline"] >= TERMS_ANSWERED:
            yield {**row, "limit": -TERMS_LOST * row["baseline"]}
        elif row["measure"] == FROM_INDEX:
            yield {**row, "corpus": f"task {row['corpus']}", "limit": LIMITS[FROM_INDEX]}
        elif row["measure"] in LIMITS and (kind, row["measure"]) != ("causal", "same prediction"):
            yield {**row, "limit": LIMITS[row["measure"]]}
    for row in tasks:  # The prefix keeps a task named "code" apart from the corpus of that name.
        yield {**row, "corpus": f"task {row['task']}", "measure": TASK, "limit": LIMITS[TASK]}


def _outcome(row: Row) -> str:
    sign = 1 if row["measure"] == BITS else -1  # More bits are worse, and so is less of anything else.
    low, high = (sign * (row[end] - row["limit"]) for end in ("change_low", "change_high"))
    return "pass" if low < 0 and high < 0 else "fail" if low > 0 and high > 0 else "unclear"


def _figures(row: Row) -> tuple[str, str]:
    """A check's change and its limit: bits as a percentage of the base's, and scores as a difference."""
    form = "{:+.1%}" if row["measure"] == BITS else "{:+.3f}"
    return interval_text(row, "change", form), form.format(row["limit"])


def _describe(row: Row, relation: str) -> str:
    change, limit = _figures(row)
    return f'On {row["text"]}, "{row["measure"]}" changes by {change}, {relation} the limit of {limit}.'


def shown(checks: pd.DataFrame) -> pd.DataFrame:
    """The checks, with their cells ready to read."""
    changes, limits = zip(*map(_figures, checks.to_dict("records")), strict=True)
    table = checks[["text", "documents", "measure"]].assign(**{"change (95% interval)": changes})
    return table.assign(limit=limits, outcome=checks["outcome"])
