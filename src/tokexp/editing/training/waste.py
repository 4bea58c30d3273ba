"""Which of a run's new tokens a corpus's problems are to blame for, and what `extend` says of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tokexp.changes import Change
from tokexp.corpus.quality import NORMAL_FORM, PRIVATE, Finding
from tokexp.counting.tally import Tally
from tokexp.editing.training.history import History
from tokexp.editing.training.policy import PRIVATE_FREQUENCY
from tokexp.encoding import unknowns
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer

MAY_BE_PRIVATE = "may be private"  # how the reason of such a token's row in `.changes` starts

_LONG_NUMBER = 6  # digits
_NAME_LETTERS = 4


def judged(
    tok: Tokenizer, history: History, rows: Sequence[Change], findings: Iterable[Finding]
) -> tuple[tuple[Change, ...], list[str]]:
    """The rows of `.changes`, with a new reason for each token at fault; and a warning for each cause."""
    added = {row.id: row for row in rows if row.action == "added" and row.id is not None}
    seen = {result: times for _, _, result, times in history.steps if result in added}
    reasons: dict[int, str] = {}
    warnings = []
    for finding in findings:
        if finding.problem == NORMAL_FORM:
            blamed = [
                index for index, row in added.items() if not finding.strings.keys().isdisjoint(row.text)
            ]
        else:
            made = _times_made(tok, history, finding.strings)
            blamed = [index for index, times in seen.items() if made[index] > times / 2]
        if finding.problem == PRIVATE:
            reasons |= dict.fromkeys(blamed, f"{MAY_BE_PRIVATE}: from an e-mail address, key or long number")
        elif blamed:
            reasons |= dict.fromkeys(blamed, f"owed to the corpus's {finding.problem}")
            warnings.append(
                f"{finding.fact} That took {len(blamed):,} of the {len(added):,} new rows. {finding.advice}"
            )
    for index, row in added.items():
        word = row.text.strip()
        if len(word) >= _LONG_NUMBER and sum(map(str.isdecimal, word)) >= _LONG_NUMBER:
            reasons.setdefault(index, f"{MAY_BE_PRIVATE}: a long number")
        elif seen[index] < PRIVATE_FREQUENCY and _could_be_a_name(word):
            reasons.setdefault(index, f"{MAY_BE_PRIVATE}: a word that the corpus holds once or twice")
    return tuple(row._replace(reason=reasons[row.id]) if row.id in reasons else row for row in rows), warnings


def _could_be_a_name(word: str) -> bool:
    """In a script without capitals, any word could."""
    return sum(map(str.isalpha, word)) >= _NAME_LETTERS and word[0].isalpha() and not word.islower()


def _times_made(tok: Tokenizer, history: History, strings: Mapping[str, float]) -> list[float]:
    batch = tok.encode_batch(list(strings))
    return history.times_made(
        np.bincount(batch.ids, np.repeat(list(strings.values()), batch.lengths), len(tok))
    )


def privacy_warnings(rows: Iterable[Change]) -> Iterator[str]:
    """It quotes no token, because notes are saved and published with a tokenizer."""
    if count := sum(row.reason.startswith(MAY_BE_PRIVATE) for row in rows):
        yield (
            f"{count:,} new tokens may be private, and anyone can read them in the saved files: they come "
            "from e-mail addresses, keys, long numbers, or words that occur only once or twice. "
            '.changes.table marks them, and skip="private" keeps them out.'
        )


def unknown_warnings(spec: Spec, words: Tally, min_frequency: int) -> Iterator[str]:
    characters = words.characters() if unknowns.can_lose_text(spec) else {}
    if lost := unknowns.lost_characters(spec, characters):
        share = sum(characters[char] for char in lost) / sum(characters.values())
        commonest = max(lost, key=characters.__getitem__)
        remedy = (
            f'learn what occurs under {min_frequency:,} times, which min_frequency or skip="private" forbids'
            if characters[commonest] < min_frequency
            else "raise n_tokens and relax any option that rules them out"
        )
        yield (
            f"There is still no token for {len(lost):,} of the corpus's characters, such as {commonest!r}. "
            f"They are {share:.3%} of it, and text that holds them is damaged. Add them with "
            f"tokexp.add_words, or {remedy}."
        )
