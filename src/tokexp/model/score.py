"""How well a model predicts text, in a unit that does not depend on its tokenizer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tokexp.corpus import chunks, describe, documents
from tokexp.corpus.sketch import Sketch, training_note
from tokexp.errors import TokexpError, require, whole_number
from tokexp.model import checks
from tokexp.tokenizer import Tokenizer, load
from tokexp.util.progress import progress
from tokexp.util.report import Report
from tokexp.util.statistics import MIN_DOCUMENTS, Estimate, ratio_interval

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
            f"{self.value:.3f} bits per byte{interval} on {len(self.table):,} documents: "
            f"{self.table['bytes'].sum():,} bytes in {self.table['tokens'].sum():,} tokens"
        )


def bits_per_byte(
    model: Any, tok: Any, corpus: Any, *, window: int | None = None, batch_tokens: int = 1_024, seed: int = 0
) -> BitsPerByte:
    """The bits that `model` needs for `corpus`, over its UTF-8 bytes. It compares across tokenizers.

    Every token of a document is scored once, the first after BOS (or EOS). A document longer than `window`
    tokens (by default the model's context, up to 2,048) is read in windows that overlap by half.
    `batch_tokens` trades memory for speed. `seed` is the bootstrap's.

    `model` is a transformers model, `tok` anything that `load` takes, and `corpus` any corpus.

        tokexp.bits_per_byte(model, "HuggingFaceTB/SmolLM2-135M", "held-out.txt").value
    """
    require("torch", "model")
    from tokexp.model import forward

    batch_tokens, seed = whole_number("batch_tokens", batch_tokens), whole_number("seed", seed, minimum=0)
    tok, size, start = checked(model, tok, window)
    texts = documents(corpus)

    rows: list[tuple[int, int, float]] = []
    first: list[tuple[list[int], NDArray[np.float64]]] = []  # by token, in case the documents prove few
    altered, sketch = 0, Sketch()
    with forward.frozen(model), progress("Scoring", " tokens", total=0) as bar:
        for chunk in chunks(texts, _CHUNK_CHARS):
            encoded = list(tok.encode_batch(chunk))
            bar.total += sum(map(len, encoded))
            bits = _token_bits(model, encoded, start, size, batch_tokens, bar)
            sizes = (len(text.encode(errors="surrogatepass")) for text in chunk)
            rows += zip(sizes, map(len, encoded), map(math.fsum, bits), strict=True)
            first += list(zip(encoded, bits, strict=True))[: MIN_DOCUMENTS - len(first)]
            altered += sum(text != back for text, back in zip(chunk, tok.decode_batch(encoded), strict=True))
            sketch |= Sketch.of(chunk)
    table = pd.DataFrame(rows, columns=["bytes", "tokens", "bits"])
    if not table["tokens"].any():
        raise TokexpError(f"{tok.spec.name} gives no token for corpus ({describe(corpus)}). Give other text.")
    if not np.isfinite(table["bits"]).all():
        raise TokexpError(
            f"The model's loss is not finite in {model.dtype}. Check its weights, or use float32."
        )

    notes = []
    if len(table) >= MIN_DOCUMENTS:
        estimate = ratio_interval(table["bits"], table["bytes"], seed=seed)
    else:
        estimate = _interval_over_stretches(tok, first, table["bytes"].sum(), seed)
        notes.append(FEW_DOCUMENTS)
    if leak := training_note(tok.recipe, sketch, tok.spec.name, describe(corpus)):
        notes.append(leak)
    if altered:
        notes.append(
            f"The tokenizer normalizes or drops text in {altered:,} of the documents. The model pays nothing "
            "for what is lost, which flatters it."
        )
    if model.config.is_encoder_decoder:
        notes.append("The decoder was scored with an empty source. Compare only with versions of this model.")
    return BitsPerByte(*estimate, table, tuple(notes))


def checked(model: Any, tok: Any, window: int | None) -> tuple[Tokenizer, int, int]:
    """Refuse what cannot be scored. Otherwise give the tokenizer, the window's size and the start token."""
    from tokexp.model import forward, tensors

    model = tensors.transformer_of(model)
    forward.require_language_model(model, "bits_per_byte")
    size, tok = _window_size(window, forward.context_length(model)), load(tok)
    checks.require_match(model, tok, "tok", whole=False)
    return tok, size, forward.start_id(model, tok)


def _window_size(window: int | None, limit: int | None) -> int:
    if window is None:
        return min(_DEFAULT_WINDOW, limit or _DEFAULT_WINDOW)
    window = whole_number("window", window, minimum=2)
    if limit is not None and window > limit:
        raise TokexpError(f"window={window} is longer than the model's context. Give at most {limit}.")
    return window


def _token_bits(
    model: Any, encoded: Sequence[list[int]], start: int, size: int, batch_tokens: int, bar: Any
) -> list[NDArray[np.float64]]:
    """The loss on each token of each document."""
    import torch

    from tokexp.model import forward

    pending = [window for at, ids in enumerate(encoded) for window in forward.windows(at, ids, size)]
    # A long document's windows are all of one length, so the stable sort in `batches` keeps their order.
    parts: list[list[NDArray[np.float64]]] = [[np.zeros(0)] for _ in encoded]
    for batch in forward.batches(pending, batch_tokens):
        for window, logits in zip(batch, forward.logits_of(model, batch, start), strict=True):
            targets = torch.tensor(window.ids[window.context :], device=logits.device)
            scored = logits[window.context : len(window.ids)].float()
            nats = torch.nn.functional.cross_entropy(scored, targets, reduction="none")
            parts[window.document].append(nats.cpu().double().numpy() / math.log(2))
            bar.update(len(targets))
    return [np.concatenate(each) for each in parts]


def _interval_over_stretches(
    tok: Tokenizer, scored: Sequence[tuple[list[int], NDArray[np.float64]]], total_bytes: int, seed: int
) -> Estimate:
    """A block bootstrap, which gives one book an interval too."""
    bits = np.concatenate([each for _, each in scored])
    sizes = np.array([len(tok.token_bytes(index)) for ids, _ in scored for index in ids], dtype=np.float64)
    sizes *= total_bytes / sizes.sum()  # a dummy prefix is a byte of the tokens but not of the text
    starts = np.unique(np.arange(MIN_DOCUMENTS) * len(bits) // MIN_DOCUMENTS)
    return ratio_interval(np.add.reduceat(bits, starts), np.add.reduceat(sizes, starts), seed=seed)
