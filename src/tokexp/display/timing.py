"""The reference BPE, the small kernel and the whole engine, timed on the same text."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from tokexp.corpus import CorpusLike, documents
from tokexp.display.timing_kernel import merge_each
from tokexp.encoding import reference, stages
from tokexp.encoding.batch import TokenBatch
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.fast import tables
from tokexp.encoding.fast.backend import runs_on_kernel
from tokexp.encoding.fast.lane_kernel import FEW
from tokexp.encoding.patterns import without_prefix_stage
from tokexp.errors import TokexpError
from tokexp.spec import Spec
from tokexp.tokenizer import TokenizerLike, load
from tokexp.util.report import Report

_MAX_DOCUMENTS, _MAX_CHARS = 2_000, 500  # the reference is quadratic
_ROUNDS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Speeds(Report):
    """`table` has the `seconds` and `mb_per_second` of each `way`, and its `speedup` over the reference."""

    table: pd.DataFrame
    pieces: int
    distinct: int
    long: int | None  # pre-tokens too long to merge in a batch; None where the engine splits them further
    agreeing: int  # pre-tokens that the kernel merges as the reference does

    def _headline(self) -> str:
        return f"The kernel and the reference agree on {self.agreeing:,} of {self.pieces:,} pre-tokens"

    def _notes(self) -> list[str]:
        pieces = (
            "The engine splits this tokenizer's pre-tokens further, wherever no merge reaches across."
            if self.long is None
            else f"Distinct pre-tokens: {self.distinct:,}. Longer than {FEW} symbols: {self.long:,}."
        )
        return [f"{pieces} The times are for one thread, and the best of {_ROUNDS}."]

    def _shown(self) -> pd.DataFrame:
        shown = self.table[["way", "work"]].rename(columns={"work": "work timed"})
        shown["MB/s"] = self.table["mb_per_second"].map("{:,.1f}".format)
        shown["against the reference"] = self.table["speedup"].map("{:,.0f}×".format)
        return shown


def speeds(tok: TokenizerLike, corpus: CorpusLike) -> Speeds:
    """Time each way to run a tokenizer's merges, on the first 500 characters of up to 2,000 documents."""
    spec = load(tok).spec
    if not runs_on_kernel(without_prefix_stage(spec)):
        raise TokexpError(f"{spec.name} is encoded by its own library, so there is no kernel to time.")
    texts = [text[:_MAX_CHARS] for text in islice(documents(corpus), _MAX_DOCUMENTS)]
    pieces = [
        reference.first_symbols(spec, each) for text in texts for each in stages.pre_tokenize(spec, text)
    ]
    by_kernel, agreeing = _kernel(spec, pieces)
    encoder = Encoder(spec)
    ways = [
        ("the reference", "merging", _best(lambda: [reference.parts(spec, piece) for piece in pieces])),
        ("the kernel", "merging", by_kernel),
        ("encode, a text at a time", "everything", _best(lambda: list(map(encoder.encode, texts)))),
        ("encode_batch, new text", "everything", min(_unseen(spec, texts) for _ in range(_ROUNDS))),
        ("encode_batch, seen text", "everything", _best(lambda: encoder.encode_batch(texts, threads=1))),
    ]
    table = pd.DataFrame(ways, columns=["way", "work", "seconds"])
    table["mb_per_second"] = sum(len(text.encode()) for text in texts) / 1e6 / table["seconds"]
    table["speedup"] = table["seconds"][0] / table["seconds"]
    long = sum(len(piece) > FEW for piece in pieces) if spec.rules.byte_level else None
    return Speeds(table, len(pieces), len(set(pieces)), long, agreeing)


def _best(work: Callable[[], object], rounds: int = _ROUNDS) -> float:
    """The shortest time, which leaves out compiling and most of what else the machine was doing."""
    best = math.inf
    for _ in range(rounds):
        began = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - began)
    return best


def _unseen(spec: Spec, texts: list[str]) -> float:
    encoder = Encoder(spec)
    encoder.encode_batch(["."])  # This builds the tables, and leaves the cache all but empty.
    return _best(lambda: encoder.encode_batch(texts, threads=1), rounds=1)


def _kernel(spec: Spec, pieces: list[tuple[str, ...]]) -> tuple[float, int]:
    """The time of `bpe_kernel.merge` alone, and on how many pieces it equals the reference."""
    built = tables.build(spec)
    index = {spelling: number for number, spelling in enumerate(built.spellings)}

    def ids_of(symbols: tuple[str, ...]) -> list[int]:
        return [index.get(symbol, len(spec.tokens)) for symbol in symbols]

    first = TokenBatch.from_lists(list(map(ids_of, pieces)))
    ids, counts = first.ids.copy(), np.zeros(len(pieces), np.int64)
    scratch = np.empty(6 * int(first.lengths.max(initial=1)), np.int64)

    def work() -> None:
        ids[:] = first.ids
        merge_each(ids, first.offsets, counts, built.model, scratch)

    seconds = _best(work)
    merged = (
        ids[start : start + count].tolist() for start, count in zip(first.offsets[:-1], counts, strict=True)
    )
    return seconds, sum(
        ours == ids_of(reference.parts(spec, piece)) for ours, piece in zip(merged, pieces, strict=True)
    )
