"""Several models, each with its own tokenizer, on the same text: how well they do, how alike and how fast."""

from __future__ import annotations

import reprlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tokexp.corpus import CorpusLike, documents, read_words
from tokexp.errors import TokexpError, by_name, whole_number
from tokexp.model import behaviour, score
from tokexp.model import tasks as task_scores
from tokexp.model import terms as term_prompts
from tokexp.model.behaviour import Scores
from tokexp.model.runner import Runner, runner_for
from tokexp.model.score import BitsPerByte
from tokexp.tokenizer import TokenizerLike
from tokexp.util import html, statistics
from tokexp.util.progress import progress
from tokexp.util.report import Report, Row, interval_text, number_text
from tokexp.util.statistics import MIN_DOCUMENTS, Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from torch import nn

TERMS = "terms"  # the `corpus` of the rows of `behaviour` that rest on prompts about terms
FROM_INDEX = "retrieval from the base's index"

_ROUNDS = 5  # of timing, after one that only warms the models up
_TIMED_DOCUMENTS, _TIMED_TOKENS = 16, 32
_UNMEASURED = Estimate(np.nan, np.nan, np.nan)
_EXAMPLE = '{"base": (model, base), "extended": (resized, new)}'
_SCORE_COLUMNS = [
    *("documents", "score", "score_low", "score_high", "baseline"),
    *("change", "change_low", "change_high", "p_value", "p_holm", "significant"),
]


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(Report):
    """Models measured against the first. docs/comparing-models.md defines the columns.

    `table` has a row for each corpus and model, `behaviour` for each measure too, and `tasks` for each task
    and model. `documents` holds, for each corpus, every document's bits under each model, and `replies` each
    model's reply to each prompt about a term.
    """

    table: pd.DataFrame
    documents: Mapping[str, pd.DataFrame]
    behaviour: pd.DataFrame
    tasks: pd.DataFrame
    replies: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def baseline(self) -> str:
        return self.table["model"].iloc[0]

    def plot(self, ax: Axes | None = None) -> Axes:
        """A forest plot of each model's change in bits per byte, or if there are none in behaviour."""
        from tokexp.util import plots

        rows, label = self.table[self.table["model"] != self.baseline], "bits per byte"
        if rows["change"].isna().all():
            rows, label = self.behaviour.dropna(subset="change"), "behaviour"
            rows = rows.assign(corpus=rows["corpus"] + ": " + rows["measure"])
        series: dict[str, dict[str, tuple[float, float, float]]] = {}
        for row in rows.to_dict("records"):
            estimate = row["change"], row["change_low"], row["change_high"]
            series.setdefault(row["model"], {})[row["corpus"]] = estimate
        if not series:
            raise TokexpError("A change needs two models. Give compare_models a baseline and one more.")
        return plots.forest(series, label=f"{label} against {self.baseline}, with 95% intervals", ax=ax)

    def _headline(self) -> str:
        return (
            f"Changes from {self.baseline}, where fewer bits and higher scores are better; * marks one that "
            "holds after Holm's correction"
        )

    def _tables(self) -> list[pd.DataFrame]:
        def change(row: Row, form: str) -> dict[str, str]:
            return {"change (95% interval)": "* " * row["significant"] + interval_text(row, "change", form)}

        def speed_and_bits(row: Row) -> dict[str, str]:
            return {
                "corpus": row["corpus"],
                "model": row["model"],
                "bits per byte": number_text(row["bits_per_byte"], "{:.3f}"),
                **change(row, "{:+.2%}"),
                "bytes per token": f"{row['bytes_per_token']:.2f}",
                "bytes per second": number_text(row["bytes_per_second"], "{:,.0f}"),
                "speedup (95% interval)": interval_text(row, "speedup", "{:.2f}×"),
            }

        def scored(row: Row) -> dict[str, str]:
            names = {name: value for name, value in row.items() if name not in _SCORE_COLUMNS}
            return names | {"score": number_text(row["score"], "{:.3f}"), **change(row, "{:+.3f}")}

        parts = (speed_and_bits, self.table), (scored, self.behaviour), (scored, self.tasks)
        tables = [pd.DataFrame(map(shown, table.to_dict("records"))) for shown, table in parts if len(table)]
        return [table.loc[:, (table != "").any()] for table in tables]

    def _shown_as_text(self) -> list[str]:
        return ["\n\n".join(table.to_string(index=False) for table in self._tables())]

    def _repr_html_(self) -> str:
        return super()._repr_html_() + html.block("".join(map(html.frame, self._tables())))


def compare_models(
    models: Mapping[str, tuple[nn.Module, TokenizerLike]],
    corpora: Mapping[str, CorpusLike],
    *,
    tasks: Mapping[str, task_scores.Records | task_scores.Task] | None = None,
    terms: CorpusLike | None = None,
    generate_tokens: int = 32,
    window: int | None = None,
    batch_tokens: int = 1_024,
    seed: int = 0,
) -> ModelComparison:
    """Each model's bits per byte, behaviour, task scores and speed, against the first model.

        compare_models({"base": (model, base), "extended": (resized, new)}, {"Greek": held_out})

    - `models` maps a name to a transformers model or a SentenceTransformer, and its tokenizer.
    - `corpora` maps a name to any corpus; each is read into memory. Intervals are paired by document.
    - `tasks` maps a name to records, or to a JSONL file of them: {"context", "choices", "answer"},
      {"query", "document"} or {"text", "label"}.
    - `terms` are words to ask the models about. By default they are a sample of the words that are new
      tokens, if those came from `add_words` or the model answers prompts.
    - `generate_tokens` is the length of the text that is generated and timed. 0 skips both.
    - `window`, `batch_tokens` and `seed` are those of `bits_per_byte`.
    """
    tokens, seed = whole_number("generate_tokens", generate_tokens, 0), whole_number("seed", seed, minimum=0)
    # Everything is checked before anything is scored, which can take long.
    runners = _runners(models, window, batch_tokens)
    texts = {
        name: list(documents(corpus, name=f"corpora[{name!r}]"))
        for name, corpus in by_name("corpora", corpora, '{"Greek": held_out}').items()
    }
    records = task_scores.read_tasks(tasks, runners.values())
    listed = None if terms is None else list(dict.fromkeys(read_words(terms)))

    (first, base), *rest = runners.items()
    others = {name: runner for name, runner in rest if runner.outputs.kind == base.outputs.kind}
    seconds = seconds_per_token(runners, tokens, next(iter(texts.values()))) if tokens else None
    scores, bits = {}, {}
    measured: list[tuple[str, str, Mapping[str, Scores]]] = []  # the corpus, the model, and its measures
    for corpus, lines in texts.items():
        read = {name: runner.read(lines) for name, runner in runners.items()}
        scores[corpus] = {name: score.summarize(runners[name], [read[name]], corpus, seed) for name in read}
        bits[corpus] = pd.DataFrame({name: own.table["bits"] for name, own in scores[corpus].items()})
        for name, other in others.items():
            measured.append((corpus, name, behaviour.measure(base, other, read[first], read[name], tokens)))

    wanted = (each.tok for each in others.values() if term_prompts.are_wanted(base, each.tok))
    words = listed or next(filter(None, (term_prompts.new_words(base.tok, tok) for tok in wanted)), [])
    replies, by_model = behaviour.ask_about(words, {first: base, **others}, tokens)
    measured += [(TERMS, name, found) for name, found in by_model.items()]

    results, same_width = [], dict.fromkeys(name for _, name, found in measured if "cosine" in found)
    for task, own in records.items():
        hits = {name: task_scores.hits(own, runner) for name, runner in runners.items()}
        results += [(task, name, Scores(hits[name], hits[first])) for name in runners]
        for name in same_width if own.shape == "retrieval" else ():
            mixed = Scores(task_scores.retrieve(own, others[name], base), hits[first])
            measured.append((task, name, {FROM_INDEX: mixed}))

    rows = [(corpus, name, *each) for corpus, name, found in measured for each in found.items()]
    return ModelComparison(
        _main_table(scores, seconds, seed),
        bits,
        _score_table(rows, ["corpus", "model", "measure"], first, seed),
        _score_table(results, ["task", "model"], first, seed),
        replies,
        tuple(_notes(scores)),
    )


def _runners(models: Mapping[str, Any], window: int | None, batch_tokens: int) -> dict[str, Runner]:
    runners = {}
    for name, pair in by_name("models", models, _EXAMPLE).items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TokexpError(
                f"models[{name!r}] must be a model and its tokenizer, as in {_EXAMPLE}, not "
                f"{reprlib.repr(pair)}."
            )
        try:
            runners[name] = runner_for(pair[0], pair[1], window, batch_tokens)
        except TokexpError as error:
            raise TokexpError(f"models[{name!r}]: {error}") from error
    if len({each.outputs.can_write or each.outputs.kind for each in runners.values()}) > 1:
        kinds = ", ".join(f"{name} is {each.outputs.kind}" for name, each in runners.items())
        raise TokexpError(f"The models are of different kinds ({kinds}). Load them with one class.")
    return runners


def seconds_per_token(
    runners: Mapping[str, Runner],
    tokens: int,
    texts: Sequence[str] = (),
    clock: Callable[[], float] = time.perf_counter,
) -> pd.DataFrame:
    """A column for each model and a row for each round. Taking turns cancels the machine's slow drifts.

    A model that can write generates `tokens` tokens. Any other reads the start of `texts`.
    """
    tok = next(iter(runners.values())).tok
    texts = [behaviour.cut(tok, text, _TIMED_TOKENS) for text in texts[:_TIMED_DOCUMENTS]]

    def timed(runner: Runner) -> float:
        began = clock()
        done = runner.work(tokens, texts)
        return (clock() - began) / max(done, 1)

    with progress("Timing", " rounds", range(1 + _ROUNDS)) as bar:
        return pd.DataFrame([{name: timed(runner) for name, runner in runners.items()} for _ in bar][1:])


def _main_table(
    scores: Mapping[str, Mapping[str, BitsPerByte]], seconds: pd.DataFrame | None, seed: int
) -> pd.DataFrame:
    rows = []
    for corpus, by_model in scores.items():
        first, baseline = next(iter(by_model.items()))
        for name, own in by_model.items():
            size, tokens = int(own.table["bytes"].sum()), int(own.table["tokens"].sum())
            bits, has_bits = baseline.table["bits"], not np.isnan(own.value)
            extra = own.table["bits"] - bits if has_bits and name != first else None
            row = {"model": name, "corpus": corpus, "documents": len(bits), "bytes": size, "tokens": tokens}
            row |= Estimate(own.value, own.low, own.high).columns("bits_per_byte")
            change = statistics.paired("change", extra, bits, seed=seed)
            if extra is not None and len(each := (extra / bits)[bits > 0]):
                # Where one document carries the change, the bootstrap can reach far past any document's own.
                for end in "change_low", "change_high":
                    change[end] = float(np.clip(change[end], each.min(), each.max()))
            row |= change
            row |= {} if has_bits else _UNMEASURED.columns("change")
            rate, speedup = np.nan, _UNMEASURED
            if seconds is not None:
                # The geometric mean, as in the speedup, so that the ratio of two rates is the speedup.
                rate = size / tokens / float(np.exp(np.log(seconds[name]).mean()))
                before = seconds[first] * baseline.table["tokens"].sum()
                speedup = statistics.timing_ratio(before, seconds[name] * tokens)
            row |= {"bytes_per_token": size / tokens, "bytes_per_second": rate}
            rows.append(row | speedup.columns("speedup"))
    return statistics.with_significance(pd.DataFrame(rows), "change")


def _score_table(scores: Sequence[tuple], keys: list[str], first: str, seed: int) -> pd.DataFrame:
    """Each of `scores` holds the values of `keys`, and then its Scores."""
    rows = [dict(zip(keys, names, strict=True)) | each.columns(seed) for *names, each in scores]
    rows = [row | statistics.paired("change", None, []) if row["model"] == first else row for row in rows]
    return statistics.with_significance(pd.DataFrame(rows, columns=[*keys, *_SCORE_COLUMNS]), "change")


def _notes(scores: Mapping[str, Mapping[str, BitsPerByte]]) -> list[str]:
    notes = []
    for corpus, by_model in scores.items():
        if len(next(iter(by_model.values())).table) < MIN_DOCUMENTS:
            notes.append(
                f"{corpus} has fewer than {MIN_DOCUMENTS} documents, too few for a paired interval. Give "
                "more, or cut them into paragraphs."
            )
        for name, own in by_model.items():
            notes += [f"{name} on {corpus}: {note}" for note in own.notes if note != score.FEW_DOCUMENTS]
    return notes
