"""Rows of totals, which spreadsheets add to a table and which are no documents."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from tokexp.errors import warn

LABEL = re.compile(r"\s*((grand|sub)[- ]?)?(totals?|sum)\s*:?\s*", re.IGNORECASE)
_FEWEST_ROWS = 3  # without a label, a sum of fewer rows is too often chance
_LABEL_CHARS = 30  # a longer cell is no word for "total" in any language


def without_totals(
    rows: Iterable[tuple[int, list[str]]], index: int, numbers: Sequence[int], where: str
) -> Iterator[str]:
    """Cell `index` of each numbered row. `numbers` are the indexes of the columns that may be summed.

    "Total" can be a real term and a sum can be chance, so a row is left out only if it has both the label
    and the sum. A first or last row with one of them stays, with a warning.
    """
    whole, section = [0.0] * len(numbers), [0.0] * len(numbers)  # the section is since the last subtotal
    previous = [0.0] * len(numbers)
    seen, doubt, left_out = 0, "", False
    for line, row in rows:
        text = row[index] if row else ""
        if not (numbers and row):
            yield text
            continue
        values = [_number(row[column]) for column in numbers]
        labelled = any(LABEL.fullmatch(cell) for cell in (text, row[0])) and any(values)
        if labelled and seen and (_adds_up(values, whole) or _adds_up(values, section)):
            if not left_out:
                warn(f"{where}, line {line} is a row of totals. It was left out, like any others below it.")
            section, doubt, left_out = [0.0] * len(numbers), "", True
            continue
        doubt = ""
        may_be_sum = seen >= _FEWEST_ROWS and len(text) <= _LABEL_CHARS
        is_sum = may_be_sum and _adds_up(_without_ids(values, previous), whole)
        if text and (labelled or is_sum):
            doubt = (
                f"{where}, line {line} may be a row of totals, and {text[:60]!r} was taken as a document. "
                "If it is none, remove the row."
            )
        if doubt and not seen:
            warn(doubt)
            doubt = ""
        for column, value in enumerate(values):
            whole[column] += value
            section[column] += value
        seen, previous = seen + 1, values
        yield text
    if doubt:
        warn(doubt)


def _number(cell: str) -> float:
    try:
        value = float(cell.replace(",", ""))
    except ValueError:
        return 0.0
    return value if math.isfinite(value) else 0.0


def _adds_up(values: Sequence[float], sums: Sequence[float]) -> bool:
    """One column is enough, since the others may be means or be left empty."""
    return any(value and math.isclose(value, total) for value, total in zip(values, sums, strict=True))


def _without_ids(values: Sequence[float], previous: Sequence[float]) -> list[float]:
    """A column that numbers the rows can add up by chance, since 0 + 1 + 2 is 3."""
    return [0 if value == before + 1 else value for value, before in zip(values, previous, strict=True)]
