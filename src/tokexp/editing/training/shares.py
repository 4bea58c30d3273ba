"""What each language of a run got: its rows, and the tokens that it saves."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from tokexp.counting.tally import Tally
from tokexp.editing.core import usage
from tokexp.editing.training.history import History
from tokexp.editing.training.syllabus import Language, Syllabus
from tokexp.encoding.unknowns import HARMLESS_SHARE, can_lose_text, unknown_share
from tokexp.tokenizer import Tokenizer


class Shares(NamedTuple):
    history: History  # with how often the corpora really hold each token, whatever their weights
    owners: dict[int, str]  # for each id of a step, the language that makes it most often
    table: list[dict[str, Any]]  # the rows of `Changes.languages`


def shares_of(base: Tokenizer, grown: Tokenizer, history: History, syllabus: Syllabus) -> Shares:
    languages, results = syllabus.languages, [result for _, _, result, _ in history.steps]
    uses = [usage.uses(grown, each.pieces) for each in languages]
    made = np.array([np.array(history.times_made(each))[results] for each in uses])
    weighted = made * np.array([[each.weight] for each in languages])
    owners = {index: languages[at].name for index, at in zip(results, weighted.argmax(axis=0), strict=True)}
    rows = Counter(name for index, name in owners.items() if index >= history.base_size)
    table: dict[str, dict[str, Any]] = {}
    for language, after in zip(languages, uses, strict=True):
        before = _tokens(base, language.words)
        saving = float(1 - after.sum() / before) if before else 0.0
        table[language.name] = {"language": language.name, "rows": rows[language.name], "saving": saving}
        if can_lose_text(base.spec):
            table[language.name] |= _unknown_shares(base, grown, language, after)
    for column, tok in (("ratio_before", base), ("ratio", grown)) if syllabus.parallel else ():
        tokens = {name: len(tok.encode_batch(lines).ids) for name, lines in syllabus.parallel.items()}
        for name, row in table.items():
            row[column] = tokens[name] / max(1, next(iter(tokens.values())))
    steps = [
        [*step[:3], round(seen)] for step, seen in zip(history.steps, made.sum(axis=0).tolist(), strict=True)
    ]
    return Shares(history._replace(steps=steps), owners, list(table.values()))


def _unknown_shares(base: Tokenizer, grown: Tokenizer, language: Language, uses: Any) -> dict[str, Any]:
    """A base that loses text needs few tokens for it, so no saving can be measured against it."""
    characters = language.words.characters()
    before = unknown_share(base.spec, usage.uses(base, language.words), characters)
    shares = {"unknown_before": before, "unknown_share": unknown_share(grown.spec, uses, characters)}
    return shares | ({"saving": None} if before > HARMLESS_SHARE else {})


def _tokens(base: Tokenizer, words: Tally) -> float:
    """A byte-level base may cut the counted words further, if the edit lifted its regex."""
    if not base.spec.rules.byte_level:
        return usage.uses(base, words).sum()
    return float(base.encode_batch(words.texts()).lengths @ words.weights)


def share_notes(table: list[dict[str, Any]], syllabus: Syllabus) -> list[str]:
    reference = next(iter(syllabus.parallel), None)
    return [
        f"{row['language']}: {row['rows']:,} rows, and {_gain(row)} on its own corpus."
        + (
            f" It needs {row['ratio']:.2f} times the tokens of {reference} on the aligned lines."
            if reference
            else ""
        )
        for row in table
    ]


def _gain(row: dict[str, Any]) -> str:
    if row["saving"] is None:
        return f"{row['unknown_share']:.1%} unknown tokens instead of {row['unknown_before']:.1%}"
    return f"{row['saving']:.0%} fewer tokens"
