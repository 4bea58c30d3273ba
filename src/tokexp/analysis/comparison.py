"""The result of `compare`, and its views."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import pandas as pd

from tokexp.encoding.unknowns import HARMLESS_SHARE
from tokexp.errors import TokexpError
from tokexp.util.report import Report, Row, interval_text, number_text
from tokexp.util.statistics import (
    CONFIDENCE,
    FEW_DIFFER,
    MIN_DOCUMENTS,
    holm,
    paired_p_value,
    with_significance,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Report):
    """Tokenizers measured against a baseline.

    `table` has a row for each corpus and tokenizer; docs/statistics.md defines its columns. `documents`
    holds, for each corpus, every document's token count under each tokenizer. `notes` are the warnings.
    """

    table: pd.DataFrame
    documents: Mapping[str, pd.DataFrame]
    notes: tuple[str, ...]

    def __add__(self, other: Comparison) -> Comparison:
        """Join the results for different corpora, as when each has its own tokenizers."""
        if not isinstance(other, Comparison):
            return NotImplemented
        if other.baseline != self.baseline:
            raise TokexpError(f"The baselines differ: {self.baseline!r} and {other.baseline!r}. Use one.")
        if twice := [corpus for corpus in other.documents if corpus in self.documents]:
            raise TokexpError(f"Both comparisons have a corpus named {twice[0]!r}. Rename one.")
        table = with_significance(pd.concat([self.table, other.table], ignore_index=True), "saving")
        return Comparison(table, {**self.documents, **other.documents}, self.notes + other.notes)

    @property
    def baseline(self) -> str:
        return self.table["tokenizer"].iloc[0]

    @property
    def winners(self) -> dict[str, list[str]]:
        """For each corpus, the tokenizer with the fewest tokens, then those that tie with it in a test."""
        winners = {}
        for corpus, tokens in self.documents.items():
            rows = self.table[self.table["corpus"] == corpus].sort_values("tokens", kind="stable")
            loses_text = rows["unknown_share"] > rows["unknown_share"].min() + HARMLESS_SHARE
            best, *others = rows["tokenizer"][~loses_text]
            p_values = holm([paired_p_value(tokens[name] - tokens[best]) for name in others])
            winners[corpus] = [best, *compress(others, ~(p_values < 1 - CONFIDENCE))]  # NaN is no evidence
        return winners

    @property
    def conclusions(self) -> list[str]:
        """For each corpus, what the table supports, in words."""
        sentences = []
        for corpus, (best, *tied) in self.winners.items():
            rows = [row for row in self._rivals() if row["corpus"] == corpus]
            rows.sort(key=lambda row: (row["unknown_share"] > HARMLESS_SHARE, row["tokens"]))
            lead = f"{' and '.join([best, *tied])} tie for" if tied else f"{best} has"
            can_rank = len(rows) > 1 and len(self.documents[corpus]) >= MIN_DOCUMENTS
            ranking = f" {lead} the fewest tokens." if can_rank else ""
            if rows:
                sentences.append(
                    f"On {corpus}, against {self.baseline}: {'; '.join(map(_verdict, rows))}.{ranking}"
                )
        return sentences

    def plot(self, ax: Axes | None = None) -> Axes:
        """A forest plot: each tokenizer's saving on each corpus, with its 95% interval."""
        from tokexp.util import plots

        # Names read more easily on the axis, where the tokenizers' fit if there is only one corpus.
        legend, axis = ("tokenizer", "corpus") if len(self.documents) > 1 else ("corpus", "tokenizer")
        series: dict[str, dict[str, tuple[float, float, float]]] = {}
        for row in self._rivals(required=True):
            estimate = row["saving"], row["saving_low"], row["saving_high"]
            series.setdefault(row[legend], {})[row[axis]] = estimate
        return plots.forest(series, label=f"tokens saved against {self.baseline}, with 95% intervals", ax=ax)

    def plot_documents(self, corpus: str | None = None, ax: Axes | None = None) -> Axes:
        """How the saving is spread over the documents of one corpus, by default the first."""
        from tokexp.util import plots

        corpus = next(iter(self.documents)) if corpus is None else corpus
        if not isinstance(corpus, str) or corpus not in self.documents:
            raise TokexpError(f"corpus must be one of {list(self.documents)}, not {corpus!r:.80}.")
        tokens = self.documents[corpus]
        tokens = tokens[tokens[self.baseline] > 0]
        names = [
            row["tokenizer"]
            for row in self._rivals(required=True)
            if row["corpus"] == corpus and pd.notna(row["saving"])
        ]
        savings = {name: 1 - tokens[name] / tokens[self.baseline] for name in names}
        label = f"tokens saved against {self.baseline} in one document of {corpus}"
        return plots.distributions(savings, label=label, ax=ax)

    def _rivals(self, required: bool = False) -> Sequence[Row]:
        rows = self.table[self.table["tokenizer"] != self.baseline].to_dict("records")
        if required and not rows:
            raise TokexpError("A saving needs two tokenizers. Give compare a baseline and at least one more.")
        return rows

    def _headline(self) -> str:
        return f"Tokens against {self.baseline}; * marks a difference that holds after Holm's correction"

    def _shown(self) -> pd.DataFrame:
        shown = pd.DataFrame(map(_readable, self.table.to_dict("records")))
        return shown.loc[:, (shown != "").any()]


def _percent(share: float) -> str:
    return "{:.2%}" if 0 < abs(share) < 0.01 else "{:.1%}"


def _verdict(row: Row) -> str:
    name, form = row["tokenizer"], _percent(row["saving"])
    if row["changed_share"] == 0:
        return f"{name} gives the same ids"
    if pd.isna(row["saving"]):
        return f"{name} cannot be ranked, because the one with fewer tokens loses text"
    if pd.isna(row["p_holm"]):
        return f"{name} has a saving of {form.format(row['saving'])}, on too few documents to judge"
    if not row["significant"] and (changed := round(row["changed_share"] * row["documents"])) <= FEW_DIFFER:
        return f"{name} changes only {changed} of {row['documents']:,} documents, too few for a verdict"
    if not row["significant"]:
        return f"{name} shows no clear difference, at {interval_text(row, 'saving', form)}"
    if row["saving"] > 0:
        return f"{name} saves {interval_text(row, 'saving', form)}"
    extra = {"cost": -row["saving"], "cost_low": -row["saving_high"], "cost_high": -row["saving_low"]}
    return f"{name} needs {interval_text(extra, 'cost', form)} more tokens"


def _readable(row: Row) -> dict[str, str]:
    form, used = _percent(row["saving"]), number_text(row["new_used_share"], "{:.0%}")
    return {
        "corpus": row["corpus"],
        "tokenizer": row["tokenizer"],
        "tokens": f"{row['tokens']:,}",
        "saving (95% interval)": "* " * row["significant"] + interval_text(row, "saving", form),
        "bytes per token": number_text(row["bytes_per_token"], "{:.2f}"),
        "tokens per word": number_text(row["tokens_per_word"], "{:.2f}"),
        "whole words": number_text(row["whole_word_share"], "{:.0%}"),
        "morpheme F1": number_text(row.get("morpheme_f1", math.nan), "{:.2f}"),
        "premium": number_text(row["premium"], "{:.2f}×"),
        "new tokens used": used and f"{used} of {row['new_tokens']:,.0f}",
        "Rényi efficiency": number_text(row["renyi_efficiency"], "{:.3f}"),
        "documents changed": number_text(row["changed_share"], "{:.1%}"),
        "unknown": number_text(row["unknown_share"], _percent(row["unknown_share"])),
        "round-trip failures": f"{row['round_trip_failures']:,}",
    }
