"""How well a model predicts text, in a unit that does not depend on its tokenizer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tokexp.corpus import CorpusLike, chunks, describe, documents
from tokexp.corpus.sketch import Sketch, training_note
from tokexp.errors import TokexpError, plural, whole_number
from tokexp.model.runner import Reading, Runner, runner_for
from tokexp.tokenizer import Tokenizer, TokenizerLike
from tokexp.util.report import Report
from tokexp.util.statistics import MIN_DOCUMENTS, Estimate, ratio_interval

if TYPE_CHECKING:
    from torch import nn

_CHUNK_CHARS = 500_000

FEW_DOCUMENTS = (
    f"With fewer than {MIN_DOCUMENTS} documents, any interval comes from stretches of their tokens, and says "
    "little about other documents."
)


@dataclass(frozen=True, eq=False, repr=False)
class BitsPerByte(Report):
    """A model's loss on a corpus, with its 95% interval. Lower is better.

    `table` has a row for each document, with its `bytes`, `tokens` and `bits`.
    """

    value: float
    low: float
    high: float
    table: pd.DataFrame
    notes: tuple[str, ...]

    def __float__(self) -> float:
        return self.value

    def _headline(self) -> str:
        interval = "" if math.isnan(self.low) else f" (95% interval {self.low:.3f} to {self.high:.3f})"
        return (
            f"{self.value:.3f} bits per byte{interval} on {plural(len(self.table), 'document')}: "
            f"{self.table['bytes'].sum():,} bytes in {self.table['tokens'].sum():,} tokens"
        )


def bits_per_byte(
    model: nn.Module,
    tok: TokenizerLike,
    corpus: CorpusLike,
    *,
    window: int | None = None,
    batch_tokens: int = 1_024,
    seed: int = 0,
) -> BitsPerByte:
    """The bits that `model` needs for `corpus`, over its UTF-8 bytes. It compares across tokenizers.

    Every token of a document is scored once, the first after BOS (or EOS). A document longer than `window`
    tokens (by default the model's context, up to 2,048) is read in windows that overlap by half.
    `batch_tokens` trades memory for speed. `seed` is the bootstrap's.

    `model` is a transformers model, `tok` anything that `load` takes, and `corpus` any corpus.

        tokexp.bits_per_byte(model, "HuggingFaceTB/SmolLM2-135M", "held-out.txt").value
    """
    seed, runner = whole_number("seed", seed, minimum=0), runner_for(model, tok, window, batch_tokens)
    if not runner.outputs.can_write:
        raise TokexpError(
            f"bits_per_byte needs a model that predicts the next token, and this {type(model).__name__} does "
            "not. Load it with AutoModelForCausalLM, or use tokexp.compare_models, which takes any model."
        )
    return summarize(
        runner, map(runner.read, chunks(documents(corpus), _CHUNK_CHARS)), describe(corpus), seed
    )


def summarize(runner: Runner, readings: Iterable[list[Reading]], corpus: str, seed: int) -> BitsPerByte:
    """The score of the documents of `corpus`. Its bits are NaN if the model predicts no next token."""
    tok, rows, altered, sketch = runner.tok, [], 0, Sketch()
    first: list[Reading] = []  # by token, in case the documents prove few
    for chunk in readings:
        texts, encoded, bits, _ = zip(*chunk, strict=True)
        sizes = (len(text.encode(errors="surrogatepass")) for text in texts)
        rows += list(zip(sizes, map(len, encoded), map(math.fsum, bits), strict=True))
        first += chunk[: MIN_DOCUMENTS - len(first)]
        altered += sum(text != back for text, back in zip(texts, tok.decode_batch(encoded), strict=True))
        sketch |= Sketch.of(texts)
    leak = training_note(tok.recipe, sketch, tok.spec.name, corpus)
    table, notes = pd.DataFrame(rows, columns=["bytes", "tokens", "bits"]), [leak] if leak else []
    if not table["tokens"].any():
        raise TokexpError(f"{tok.spec.name} gives no token for corpus ({corpus}). Give other text.")
    if not runner.outputs.can_write:
        return BitsPerByte(np.nan, np.nan, np.nan, table.assign(bits=np.nan), tuple(notes))
    if not np.isfinite(table["bits"]).all():
        raise TokexpError(
            f"The model's loss is not finite in {runner.outputs.model.dtype}. Check its weights, or use "
            "float32."
        )
    if len(table) >= MIN_DOCUMENTS:
        estimate = ratio_interval(table["bits"], table["bytes"], seed=seed)
    else:
        estimate = _interval_over_stretches(tok, first, table["bytes"].sum(), seed)
        notes.append(FEW_DOCUMENTS)
    if altered:
        notes.append(
            f"The tokenizer normalizes or drops text in {altered:,} of the documents. The model pays nothing "
            "for what is lost, which flatters it."
        )
    if runner.outputs.kind == "seq2seq":
        notes.append("The decoder was scored with an empty source. Compare only with versions of this model.")
    return BitsPerByte(*estimate, table, tuple(notes))


def _interval_over_stretches(
    tok: Tokenizer, readings: Sequence[Reading], total_bytes: int, seed: int
) -> Estimate:
    """A block bootstrap, which gives one book an interval too."""
    bits = np.concatenate([reading.bits for reading in readings])
    sizes = np.array([len(tok.token_bytes(index)) for each in readings for index in each.ids], np.float64)
    sizes *= total_bytes / sizes.sum()  # a dummy prefix is a byte of the tokens but not of the text
    starts = np.unique(np.arange(MIN_DOCUMENTS) * len(bits) // MIN_DOCUMENTS)
    return ratio_interval(np.add.reduceat(bits, starts), np.add.reduceat(sizes, starts), seed=seed)
