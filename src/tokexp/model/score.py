"""How well a model predicts text, in a unit that does not depend on its tokenizer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from tokexp.corpus import CorpusLike, chunks, describe, documents
from tokexp.corpus.sketch import Sketch, training_note
from tokexp.errors import TokexpError, plural, require, whole_number
from tokexp.model import checks
from tokexp.tokenizer import Tokenizer, TokenizerLike, load
from tokexp.util.progress import progress
from tokexp.util.report import Report
from tokexp.util.statistics import MIN_DOCUMENTS, Estimate, ratio_interval

if TYPE_CHECKING:
    from torch import Tensor, nn

    from tokexp.model.outputs import Outputs

_DEFAULT_WINDOW = 2_048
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


class Runner(NamedTuple):
    """A model with its tokenizer, checked and ready to run."""

    outputs: Outputs
    tok: Tokenizer
    window: int  # the most tokens that it reads at once
    batch_tokens: int


class Reading(NamedTuple):
    """One document as a model read it. `bits` and `predicted` are empty if it predicts no next token."""

    text: str
    ids: list[int]
    bits: list[float]  # the loss on each token
    predicted: list[int]  # the likeliest id in each token's place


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
    return summarize(runner, read(runner, documents(corpus)), describe(corpus), seed)


def runner_for(
    model: nn.Module, tok: TokenizerLike, window: int | None = None, batch_tokens: int = 1_024
) -> Runner:
    """Check a user's model, tokenizer and options."""
    require("torch", "model")
    from tokexp.model.outputs import outputs_for, start_id

    outputs, tok = outputs_for(model), load(tok)
    if window is None:
        window = min(_DEFAULT_WINDOW, outputs.limit or _DEFAULT_WINDOW)
    elif (window := whole_number("window", window, minimum=2)) > (outputs.limit or window):
        raise TokexpError(
            f"window={window} is longer than the model's context. Give at most {outputs.limit}."
        )
    checks.require_match(outputs.model, tok, "tok", whole=False)
    if outputs.can_write:
        start_id(outputs.model, tok)
    return Runner(outputs, tok, window, whole_number("batch_tokens", batch_tokens))


def read(runner: Runner, texts: Iterable[str]) -> Iterator[list[Reading]]:
    """Stream the documents in chunks, with the model's loss and prediction for each token."""
    for chunk in chunks(texts, _CHUNK_CHARS):
        encoded = runner.tok.encode_batch(chunk)
        readings = [Reading(text, ids, [], []) for text, ids in zip(chunk, encoded, strict=True)]
        if runner.outputs.can_write:
            _predict(runner, readings)
        yield readings


def _predict(runner: Runner, readings: Sequence[Reading]) -> None:
    from tokexp.model import forward
    from tokexp.model.outputs import Example, start_id

    outputs, size = runner.outputs, runner.window
    pending = [window for at, each in enumerate(readings) for window in forward.windows(at, each.ids, size)]
    start, eos = start_id(outputs.model, runner.tok), getattr(outputs.config, "eos_token_id", None)
    source = [eos if isinstance(eos, int) else start] if outputs.kind == "seq2seq" else []
    examples = [Example([*source, start, *window.ids[:-1]], len(source)) for window in pending]

    def scored(number: int, logits: Tensor) -> tuple[list[float], list[int]]:
        _, ids, context = pending[number]
        bar.update(len(ids) - context)
        return token_bits(logits[context:], ids[context:]).tolist(), logits[context:].argmax(-1).tolist()

    with progress("Scoring", " tokens", total=sum(len(each.ids) for each in readings)) as bar:
        results = forward.run(outputs, examples, runner.batch_tokens, scored)
    for window, (bits, predicted) in zip(pending, results, strict=True):
        readings[window.document].bits.extend(bits)
        readings[window.document].predicted.extend(predicted)


def token_bits(logits: Tensor, ids: Sequence[int]) -> Tensor:
    """The loss in bits on each id, given a row of logits for each."""
    return -logits.log_softmax(-1)[range(len(ids)), ids] / math.log(2)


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
