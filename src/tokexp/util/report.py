"""How every result displays: a headline, some notes and a table."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tokexp.util import html

if TYPE_CHECKING:
    import pandas as pd

Row = Mapping[Any, Any]  # a table's cells, by column


class Report:
    """The base of every result class. A dataclass that inherits it needs `repr=False`."""

    def _headline(self) -> str:
        raise NotImplementedError

    def _notes(self) -> Iterable[str]:
        """Whole sentences that follow the headline. By default they are the result's `notes`."""
        return getattr(self, "notes", ())

    def _shown(self) -> pd.DataFrame | None:
        """The table for a notebook, with its cells ready to read."""
        return None

    def _shown_as_text(self) -> Iterable[str]:
        """The lines that stand for that table in plain text."""
        table = self._shown()
        return [] if table is None else [table.to_string(index=False)]

    def __repr__(self) -> str:
        return "\n".join([self._headline(), *self._notes(), *self._shown_as_text()])

    def _repr_html_(self) -> str:
        return html.report(self._headline(), self._notes(), self._shown())


class BriefReport(Report):
    """A result whose table is too long for plain text, and so appears only in a notebook."""

    def _shown_as_text(self) -> Iterable[str]:
        return []


def number_text(value: float, form: str) -> str:
    return "" if math.isnan(value) else form.format(value)


def interval_text(row: Row, name: str, form: str) -> str:
    """A row's `name` with its `name_low` and `name_high`, as "12.0% (11.5% to 12.5%)", as far as known."""
    value, low, high = (number_text(row[name + end], form) for end in ("", "_low", "_high"))
    return f"{value} ({low} to {high})" if low and row[f"{name}_low"] != row[f"{name}_high"] else value
