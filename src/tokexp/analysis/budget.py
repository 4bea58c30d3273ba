"""How many tokens? What each budget of one training run saves on held-out text, and what it costs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tokexp.corpus import CorpusLike, chunks, describe, documents
from tokexp.corpus.sketch import Sketch, training_note
from tokexp.editing.core.corpora import by_language
from tokexp.editing.training.history import History, truncated
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.unknowns import HARMLESS_SHARE, count_characters, unknown_share
from tokexp.errors import TokexpError, plural, warn, whole_number
from tokexp.tokenizer import Tokenizer, TokenizerLike, load
from tokexp.util.progress import progress
from tokexp.util.report import Report, interval_text
from tokexp.util.statistics import ratio_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)  # denser where the curve bends
_BYTES_PER_WEIGHT = 2


@dataclass(frozen=True, eq=False, repr=False)
class BudgetCurve(Report):
    """A row of `table` for the base and for each budget.

    docs/extending.md defines its columns. If the text was a dict by language, each has its own rows.
    """

    table: pd.DataFrame
    corpus: str
    width: int
    rare_below: int

    def enough(self, share: float = 0.9) -> int:
        """The smallest measured budget that reaches `share` of the best saving, in every language."""
        if not isinstance(share, Real) or not 0 < float(share) <= 1:
            raise TokexpError(f"share must be above 0 and at most 1, not {share!r}.")

        def enough_for(rows: pd.DataFrame) -> int:
            best = rows["saving"].max()
            return int(rows["n_tokens"][rows["saving"] >= min(share * best, best)].min())

        return max(enough_for(rows[rows["n_tokens"] > 0]) for rows in self._by_language().values())

    @property
    def advice(self) -> str:
        """How many tokens the training text supports: the most of which at most a quarter are `rare`."""
        grown = self.table[self.table["n_tokens"] > 0]
        if len(supported := grown["n_tokens"][4 * grown["rare"] <= grown["n_tokens"]]):
            most = plural(supported.max(), "new token")
            return f"The training text supports {most}, of which at most a quarter are rare in it."
        return (
            "The training text is too small to tell how many tokens to add: at every budget, over a quarter "
            "of the new tokens are rare in it. Give more text."
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The saving against the number of new tokens, with a curve for each language."""
        from tokexp.util import plots

        return plots.budget_curves(self._by_language(), ax=ax)

    def _by_language(self) -> dict[str, pd.DataFrame]:
        if "language" not in self.table:
            return {self.corpus: self.table}
        return {str(name): rows for name, rows in self.table.groupby("language", sort=False)}

    def _headline(self) -> str:
        savings = (f"{rows['saving'].iloc[-1]:.1%} on {name}" for name, rows in self._by_language().items())
        return (
            f"{self.table['n_tokens'].max():,} new tokens save {', '.join(savings)}; "
            f"{self.enough():,} reach nine tenths of that"
        )

    def _notes(self) -> list[str]:
        is_lossy = self.table["unknown_share"][self.table["n_tokens"] == 0].max() > HARMLESS_SHARE
        return ["The base loses text, so its count is too low and so are the savings."] * int(is_lossy) + [
            self.advice,
            f"rare: used fewer than {self.rare_below:,} times in the training text. unused: absent from this "
            f"text. embedding_mb: the new rows of one 16-bit matrix of width {self.width:,}.",
        ]

    def _shown(self) -> pd.DataFrame:
        savings = [interval_text(row, "saving", "{:.1%}") for row in self.table.to_dict("records")]
        unknown = self.table["unknown_share"].map("{:.1%}".format)
        shown = self.table.assign(saving=savings, unknown_share=unknown)
        return shown.drop(columns=["saving_low", "saving_high"]).round(1)


def budget_curve(
    tok: TokenizerLike,
    corpus: CorpusLike | Mapping[str, CorpusLike],
    budgets: Iterable[int] | None = None,
    *,
    width: int = 4096,
    rare_below: int = 10,
    seed: int = 0,
) -> BudgetCurve:
    """Measure `with_budget(tok, n)` on held-out text, which is held in memory, for each n of `budgets`.

    `tok` is a result of `extend`, `width` the model's hidden size, and `seed` fixes the bootstrap. `corpus`
    is any corpus, or a dict of them by language. A new token is `rare` if training saw under `rare_below`.

        tokexp.budget_curve(new, "held-out.txt", [500, 1000, 2000]).plot()
    """
    tok = load(tok)
    history = History.read(tok)
    width, rare_below = whole_number("width", width), whole_number("rare_below", rare_below)
    seed = whole_number("seed", seed, minimum=0)
    sizes = [0, *_checked_budgets(budgets, history.learned)]
    corpora = by_language(corpus, "corpus") if isinstance(corpus, Mapping) else {describe(corpus): corpus}
    held_out = {name: _read(tok, name, each) for name, each in corpora.items()}
    rows: dict[str, list[dict[str, object]]] = {name: [] for name in corpora}
    before: dict[str, NDArray[np.int64]] = {}
    with progress("Measuring", " budgets", sizes) as shown:
        for size in shown:
            spec = truncated(tok.spec, history, size)
            encoder, rare = Encoder(spec), sum(seen < rare_below for seen in history.head(size).uses())
            for name, (texts, characters) in held_out.items():
                lengths, uses = _measure(encoder, len(spec.tokens), texts)
                if not before.setdefault(name, lengths).any():
                    raise TokexpError(f"{spec.name} makes no token of {name}. Give ordinary text.")
                rows[name].append(
                    {
                        **({"language": name} if isinstance(corpus, Mapping) else {}),
                        "n_tokens": size,
                        "vocabulary": len(uses),
                        "tokens": int(lengths.sum()),
                        **ratio_interval(before[name] - lengths, before[name], seed=seed).columns("saving"),
                        "rare": rare,
                        "unused": size - int(np.count_nonzero(uses[history.base_size :][:size])),
                        "embedding_mb": size * width * _BYTES_PER_WEIGHT / 1e6,
                        "unknown_share": unknown_share(spec, uses, characters),
                    }
                )
    table = pd.DataFrame([row for each in rows.values() for row in each])
    return BudgetCurve(table, ", ".join(corpora), width, rare_below)


def _read(tok: Tokenizer, name: str, corpus: CorpusLike) -> tuple[list[str], Counter[str]]:
    """The documents of a held-out text, and how often each character occurs."""
    texts = list(documents(corpus))
    if note := training_note(tok.recipe, Sketch.of(texts), tok.spec.name, f"this corpus ({name})"):
        warn(note)
    return texts, sum(map(count_characters, chunks(texts)), Counter())


def _checked_budgets(budgets: Iterable[int] | None, learned: int) -> list[int]:
    if not learned:
        raise TokexpError("This run of extend added no token, so it has no budgets. Its .changes says why.")
    if budgets is None:
        budgets = [max(round(learned * share), 1) for share in _SHARES]
    listed = budgets if isinstance(budgets, Iterable) else [budgets]
    sizes = sorted({whole_number("Each of budgets", size) for size in listed})
    if not sizes or sizes[-1] > learned:
        raise TokexpError(
            f"budgets must lie between 1 and {learned:,}, the tokens this run added, not {sizes}."
        )
    return sizes


def _measure(encoder: Encoder, n_ids: int, texts: list[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The number of tokens in each text, and how often each id occurs."""
    lengths, uses = [], np.zeros(n_ids, np.int64)
    for chunk in chunks(texts):
        batch = encoder.encode_batch(chunk)
        lengths.append(batch.lengths)
        uses += np.bincount(batch.ids, minlength=len(uses))
    return np.concatenate(lengths), uses
