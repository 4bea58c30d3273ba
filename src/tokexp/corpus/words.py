"""A word list: a corpus with one term in each document."""

import re

from tokexp.corpus.reading import CorpusLike, describe, documents, is_on_disk
from tokexp.errors import TokexpError, warn

# Spaces of no width, direction marks and the BOM. The joiners U+200C and U+200D can end a real word.
_INVISIBLE = "\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff"
_VISIBLE_PART = re.compile(rf"[^\s{_INVISIBLE}](.*[^\s{_INVISIBLE}])?", re.DOTALL)
_QUOTED = re.compile(r"""(?:["“„”«»「]([^"“„”«»「」]+)["“”«»」]|['‘]([^'‘’]+)['’])[,;]?""")
_LIST_ITEM = re.compile(r"(?:[-*•–]\s)?(.*?),?", re.DOTALL)
_NUMBER = r"-?\d[\d.,]*"
# "aspirin 80" and "aspirin,80", or "80 aspirin" as `uniq -c` prints it, but not "1,3-butadiene".
_COUNTED = re.compile(rf".*[^\d\s,;:|]\d*[\s,;:|]+{_NUMBER}|{_NUMBER}\)?[ ,;:|]+\D.*")
_TOTAL = re.compile(r"((grand|sub)[- ]?)?(totals?|sum)\s*:?", re.IGNORECASE)
_CHECKED_CHARS = 200  # a longer line is no term with a count
_MOST = 0.6  # this share of the terms makes a pattern, even in two terms under a header


def read_words(words: CorpusLike) -> list[str]:
    """The terms of any corpus, without the whitespace, invisible characters and quotes around each.

    In a Python list, an item of only such characters, like a line break, is a term. Plain spaces are not.
    """
    name, on_disk = f"words ({describe(words)})", is_on_disk(words)
    lines = list(documents(words, name="words"))
    is_typed = isinstance(words, list | tuple | set) and all(isinstance(each, str) for each in words)
    # After readlines() or split("\n"), a lone line break is a blank line.
    keeps_blanks = is_typed and not any(line.strip() and line[-1] in "\r\n" for line in lines)
    cleaned = (_cleaned(line, on_disk) or (line if keeps_blanks else "") for line in lines)
    if not (terms := [term for term in cleaned if term.strip(" ")]):
        raise TokexpError(f"{name} holds only whitespace. Give at least one term.")
    _check_for_columns(terms, name, on_disk)
    if _TOTAL.fullmatch(terms[-1]) and len(terms) > 1 and not is_typed:
        warn(f"{name} ends in {terms[-1]!r}, which was taken as a term. If it is a row of totals, remove it.")
    return terms


def _stripped(text: str) -> str:
    return found[0] if (found := _VISIBLE_PART.search(text)) else ""


def _cleaned(line: str, on_disk: bool) -> str:
    """A line of a file also loses a list's bullet and comma. A term of punctuation alone stays as it is."""
    term = _stripped(line)
    if any(map(str.isalnum, term)):
        for pattern in (_LIST_ITEM, _QUOTED) if on_disk else (_QUOTED,):
            if match := pattern.fullmatch(term):
                term = _stripped("".join(match.groups("")))
    return term


def _check_for_columns(terms: list[str], name: str, on_disk: bool) -> None:
    """A frequency list saved as plain text would give terms that end in their counts."""
    as_list = "If they belong to the terms, pass list(tokexp.Corpus(words))."
    if tabbed := [term for term in terms if "\t" in term.strip()]:
        cells = tabbed[-1].split("\t")
        index = next((index for index, cell in enumerate(cells) if not re.fullmatch(_NUMBER, cell)), 0)
        message = (
            f"{name} has a tab in {len(tabbed):,} of its {len(terms):,} terms, such as {tabbed[-1][:60]!r}, "
            "so it looks like a table. Keep only the terms, as in "
            f"[line.strip().split('\\t')[{index}] for line in tokexp.Corpus(words) if line.strip()]."
        )
        if on_disk:
            raise TokexpError(f"{message} {as_list}")
        warn(f"{message} The tabs were kept as part of the terms.")
    # "Boeing 747" is a term, so only a number beside most terms is suspect.
    counted = [term for term in terms if on_disk and len(term) < _CHECKED_CHARS and _COUNTED.fullmatch(term)]
    if len(counted) > 1 and len(counted) >= _MOST * len(terms):
        raise TokexpError(
            f"{name} has a number beside {len(counted):,} of its {len(terms):,} terms, such as "
            f"{counted[0]!r}. If these are counts or line numbers, remove them. {as_list}"
        )
