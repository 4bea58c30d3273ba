"""The record that an edit leaves of what it did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tokexp.util.report import BriefReport

if TYPE_CHECKING:
    import pandas as pd

LANGUAGES = "languages"  # the key of `details` behind `Changes.languages`


class Change(NamedTuple):
    action: str  # "added", "removed", "skipped", "repaired", ...
    token: str  # as the vocabulary spells it
    text: str  # as people read it
    id: int | None  # in the new tokenizer; for a removed token, in the old one
    reason: str


@dataclass(frozen=True, repr=False)
class Changes(BriefReport):
    """What one edit added, removed or skipped, and why. A tokenizer that was only loaded has none."""

    edit: str = "load"
    rows: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()  # whole sentences: shortfalls, costs, what to do next
    id_map: Mapping[int, int] | None = None  # old id to new id, from an edit that renumbers
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON data that is particular to the edit

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(list(self.rows), columns=list(Change._fields)).astype({"id": "Int64"})

    @property
    def counts(self) -> dict[str, int]:
        """How many tokens met each action."""
        return dict(Counter(row.action for row in self.rows))

    @property
    def languages(self) -> pd.DataFrame:
        """After a run on several languages, each one's `rows` and its `saving` on its own corpus.

        With `parallel`, `ratio_before` and `ratio` are its tokens over the reference's on the aligned lines.
        A base that can lose text adds `unknown_before` and `unknown_share`, and has no `saving` if it does.
        """
        import pandas as pd

        rows = self.details.get(LANGUAGES)
        return pd.DataFrame(rows, columns=None if rows else ["language", "rows", "saving"])

    @property
    def successors(self) -> pd.DataFrame:
        """After `replace`, each reused `id` with the text of its `retired` token and of its `successor`."""
        table = self.table
        retired, added = (table[table["action"] == action][["id", "text"]] for action in ("retired", "added"))
        return retired.rename(columns={"text": "retired"}).merge(added.rename(columns={"text": "successor"}))

    def __len__(self) -> int:
        return len(self.rows)

    def _headline(self) -> str:
        counts = ", ".join(f"{count:,} {action}" for action, count in self.counts.items())
        return f"{self.edit}: {counts or 'no token changed'}"

    def _shown(self) -> pd.DataFrame | None:
        groups = self.table.groupby(["action", "reason"], sort=False)["text"]
        reasons = groups.agg(tokens="size", examples=lambda texts: "  ".join(map(repr, texts[:4])))
        return reasons.reset_index() if self.rows else None
