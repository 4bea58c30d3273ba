"""A word list: a corpus with one term in each document."""

import re
from typing import Any

from tokexp.corpus import totals
from tokexp.corpus.reading import describe, documents, is_on_disk
from tokexp.errors import TokexpError, warn

_NUMBER = r"-?\d[\d.,]*"
# "aspirin 80" and "aspirin,80", or "80 aspirin" as `uniq -c` prints it, but not "1,3-butadiene".
_COUNTED = re.compile(rf".*[^\d\s,;:|]\d*[\s,;:|]+{_NUMBER}|{_NUMBER}[ ,;:|]+\D.*")
_CHECKED_CHARS = 200  # a longer line is no term with a count
_MOST = 0.6  # this share of the terms makes a pattern, even in two terms under a header


def read_words(words: Any) -> list[str]:
    """The terms of a word list, which may be any corpus, without the whitespace around each."""
    terms = [term for line in documents(words, name="words") if (term := line.strip())]
    if not terms:
        raise TokexpError(f"words ({describe(words)}) holds only whitespace. Give at least one term.")
    _check_for_columns(terms, words)
    # Only a CSV or TSV file has its sums checked. In any other table, the label is all that we see.
    is_typed_out = isinstance(words, list | tuple | set) and all(isinstance(each, str) for each in words)
    if totals.LABEL.fullmatch(terms[-1]) and len(terms) > 1 and not is_typed_out:
        warn(
            f"words ({describe(words)}) ends in {terms[-1]!r}, which may be a row of totals and was taken "
            "as a term. If it is none, remove the row."
        )
    return terms


def _check_for_columns(terms: list[str], words: Any) -> None:
    """A frequency list saved as plain text would give terms that end in their counts."""
    name = f"words ({describe(words)})"
    if tabbed := [term for term in terms if "\t" in term]:
        cells = tabbed[-1].split("\t")
        index = next((index for index, cell in enumerate(cells) if not re.fullmatch(_NUMBER, cell)), 0)
        message = (
            f"{name} has a tab in {len(tabbed):,} of its {len(terms):,} terms, such as {tabbed[-1][:60]!r}, "
            "so it looks like a table. Keep only the terms, as in "
            f"[line.strip().split('\\t')[{index}] for line in tokexp.Corpus(words) if line.strip()]."
        )
        if is_on_disk(words) and len(tabbed) >= _MOST * len(terms):
            raise TokexpError(f"{message} If the tabs belong to the terms, pass the lines as a list.")
        warn(f"{message} The tabs were kept as part of the terms.")
    elif is_on_disk(words):
        # "Boeing 747" is a term, so a number after a space or a comma is only a hint.
        counted = [term for term in terms if len(term) < _CHECKED_CHARS and _COUNTED.fullmatch(term)]
        if len(counted) > 1 and len(counted) >= _MOST * len(terms):
            warn(
                f"{name} has a number beside {len(counted):,} of its {len(terms):,} terms, such as "
                f"{counted[0]!r}, which was kept as part of the term. If these are counts, remove them."
            )
