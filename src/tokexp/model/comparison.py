"""Several models, each with its own tokenizer, on the same text: how well they predict it, and how fast."""

from __future__ import annotations

import reprlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tokexp.corpus import documents
from tokexp.errors import TokexpError, by_name, require, whole_number
from tokexp.model import score
from tokexp.model.score import BitsPerByte
from tokexp.tokenizer import Tokenizer
from tokexp.util import statistics
from tokexp.util.progress import progress
from tokexp.util.report import Report, interval_text, number_text
from tokexp.util.statistics import CONFIDENCE, MIN_DOCUMENTS, Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROUNDS = 5  # of timing, after one that only warms the models up
_EXAMPLE = '{"base": (model, base), "extended": (resized, new)}'


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(Report):
    """Models measured against the first.

    `table` has a row for each corpus and model; docs/recovery.md defines its columns. `documents` holds,
    for each corpus, every document's bits under each model.
    """

    table: pd.DataFrame
    documents: Mapping[str, pd.DataFrame]
    notes: tuple[str, ...]

    @property
    def baseline(self) -> str:
        return self.table["model"].iloc[0]

    def plot(self, ax: Axes | None = None) -> Axes:
        """A forest plot: each model's change in bits per byte on each corpus, with its 95% interval."""
        from tokexp.util import plots

        series: dict[str, dict[str, tuple[float, float, float]]] = {}
        for row in self.table[self.table["model"] != self.baseline].to_dict("records"):
            estimate = row["change"], row["change_low"], row["change_high"]
            series.setdefault(row["model"], {})[row["corpus"]] = estimate
        if not series:
            raise TokexpError("A change needs two models. Give compare_models a baseline and one more.")
        return plots.forest(series, label=f"bits per byte against {self.baseline}, with 95% intervals", ax=ax)

    def _headline(self) -> str:
        return (
            f"Bits per byte against {self.baseline}, where lower is better; * marks a change that holds "
            "after Holm's correction"
        )

    def _shown(self) -> pd.DataFrame:
        shown = pd.DataFrame(
            {
                "corpus": row["corpus"],
                "model": row["model"],
                "bits per byte": f"{row['bits_per_byte']:.3f}",
                "change (95% interval)": "* " * row["significant"] + interval_text(row, "change", "{:+.2%}"),
                "bytes per token": f"{row['bytes_per_token']:.2f}",
                "bytes per second": number_text(row["bytes_per_second"], "{:,.0f}"),
                "speedup (95% interval)": interval_text(row, "speedup", "{:.2f}×"),
            }
            for row in self.table.to_dict("records")
        )
        return shown.loc[:, (shown != "").any()]


def compare_models(
    models: Mapping[str, tuple[Any, Any]],
    corpora: Mapping[str, Any],
    *,
    generate_tokens: int = 32,
    window: int | None = None,
    batch_tokens: int = 1_024,
    seed: int = 0,
) -> ModelComparison:
    """Bits per byte and generation speed of each model on each corpus, against the first model.

        compare_models({"base": (model, base), "extended": (resized, new)}, {"Greek": held_out})

    `models` maps a name to a transformers model and its tokenizer, which is anything that `load` takes.
    `corpora` maps a name to anything that `Corpus` takes; each is read into memory. Intervals are paired by
    document, so they show a change that is far smaller than the spread between documents.

    Each model is timed as it generates `generate_tokens` tokens, several times; 0 skips that. Its bytes per
    second are its tokens per second, times the corpus's bytes per token. `window`, `batch_tokens` and
    `seed` are those of `bits_per_byte`.
    """
    require("torch", "model")
    generate_tokens = whole_number("generate_tokens", generate_tokens, minimum=0)
    batch_tokens, seed = whole_number("batch_tokens", batch_tokens), whole_number("seed", seed, minimum=0)
    # Everything is checked before anything is scored, which can take long.
    pairs = {name: _checked(name, pair, window) for name, pair in by_name("models", models, _EXAMPLE).items()}
    texts = {
        name: list(documents(corpus, name=f"corpora[{name!r}]"))
        for name, corpus in by_name("corpora", corpora, '{"Greek": held_out}').items()
    }
    seconds = seconds_per_token(pairs, generate_tokens) if generate_tokens else None
    options: dict[str, Any] = {"window": window, "batch_tokens": batch_tokens, "seed": seed}
    scores = {
        corpus: {name: score.bits_per_byte(*pair, lines, **options) for name, pair in pairs.items()}
        for corpus, lines in texts.items()
    }
    return compared(scores, seconds, seed)


def _checked(name: str, pair: Any, window: int | None) -> tuple[Any, Tokenizer]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TokexpError(
            f"models[{name!r}] must be a model and its tokenizer, as in {_EXAMPLE}, not {reprlib.repr(pair)}."
        )
    try:
        return pair[0], score.checked(pair[0], pair[1], window)[0]
    except TokexpError as error:
        raise TokexpError(f"models[{name!r}]: {error}") from error


def seconds_per_token(
    pairs: Mapping[str, tuple[Any, Tokenizer]], tokens: int, clock: Callable[[], float] = time.perf_counter
) -> pd.DataFrame:
    """A column for each model and a row for each round. Taking turns cancels the machine's slow drifts."""
    from tokexp.model import forward

    def timed(model: Any, tok: Tokenizer) -> float:
        began = clock()
        made = forward.generate(model, forward.start_id(model, tok), tokens)
        return (clock() - began) / len(made)

    with progress("Timing generation", " rounds", range(1 + _ROUNDS)) as bar:
        return pd.DataFrame([{name: timed(*pair) for name, pair in pairs.items()} for _ in bar][1:])


def compared(
    scores: Mapping[str, Mapping[str, BitsPerByte]], seconds: pd.DataFrame | None, seed: int = 0
) -> ModelComparison:
    """The comparison of `scores[corpus][model]`, with the timings of `seconds_per_token` if there are any."""
    rows, notes = [], []
    for corpus, by_model in scores.items():
        baseline = next(iter(by_model))
        if len(by_model[baseline].table) < MIN_DOCUMENTS:
            notes.append(
                f"{corpus} has fewer than {MIN_DOCUMENTS} documents, too few for a paired interval. Give "
                "more, or cut them into paragraphs."
            )
        for name, own in by_model.items():
            rows.append(
                {"model": name, "corpus": corpus}
                | _quality(own, by_model[baseline], name == baseline, seed)
                | _speed(by_model, name, seconds)
            )
            notes += [f"{name} on {corpus}: {note}" for note in own.notes if note != score.FEW_DOCUMENTS]
    table = pd.DataFrame(rows)
    table["p_holm"] = statistics.holm(table["p_value"])
    # Where a few documents carry the whole change, the interval is more careful than the test.
    table["significant"] = (table["p_holm"] < 1 - CONFIDENCE) & (
        table["change_low"] * table["change_high"] > 0
    )
    bits = {
        corpus: pd.DataFrame({name: own.table["bits"] for name, own in by_model.items()})
        for corpus, by_model in scores.items()
    }
    return ModelComparison(table, bits, tuple(notes))


def _quality(own: BitsPerByte, baseline: BitsPerByte, is_baseline: bool, seed: int) -> dict[str, Any]:
    extra = own.table["bits"] - baseline.table["bits"]
    change = (
        Estimate(0.0, 0.0, 0.0)
        if is_baseline
        else statistics.ratio_interval(extra, baseline.table["bits"], seed=seed)
    )
    return {
        "documents": len(own.table),
        "bytes": int(own.table["bytes"].sum()),
        "tokens": int(own.table["tokens"].sum()),
        **Estimate(own.value, own.low, own.high).columns("bits_per_byte"),
        **change.columns("change"),
        "p_value": np.nan if is_baseline else statistics.paired_p_value(extra),
        "p_holm": np.nan,  # these two need the whole table
        "significant": False,
    }


def _speed(by_model: Mapping[str, BitsPerByte], name: str, seconds: pd.DataFrame | None) -> dict[str, float]:
    baseline = next(iter(by_model))
    tokens = {each: by_model[each].table["tokens"].sum() for each in (baseline, name)}
    bytes_per_token = float(by_model[name].table["bytes"].sum() / tokens[name])
    rate, speedup = np.nan, Estimate(np.nan, np.nan, np.nan)
    if seconds is not None:
        # The geometric mean, as in the speedup, so that the ratio of two rates is the speedup.
        rate = bytes_per_token / float(np.exp(np.log(seconds[name]).mean()))
        speedup = statistics.timing_ratio(seconds[baseline] * tokens[baseline], seconds[name] * tokens[name])
    return {"bytes_per_token": bytes_per_token, "bytes_per_second": rate, **speedup.columns("speedup")}
