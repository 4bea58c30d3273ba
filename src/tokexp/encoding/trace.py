"""The steps of the reference BPE, Unigram or WordPiece on one text, as data that also displays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tokexp import bytemap
from tokexp.encoding import lookup, reference
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.fast.backend import runs_on_kernel
from tokexp.encoding.patterns import without_prefix_stage
from tokexp.encoding.segments import Segmenter
from tokexp.encoding.stages import split_normalized
from tokexp.errors import TokexpError
from tokexp.spec import SPACE, Spec
from tokexp.util import html
from tokexp.util.html import readable

if TYPE_CHECKING:
    import pandas as pd

MAX_TRACE_CHARS = 2_000  # every step keeps all its symbols, so the cost is quadratic


class TraceStep(NamedTuple):
    """One merge. Symbols are the bytes that they stand for, which may be part of a character."""

    position: int  # of `left`, among the symbols before this step
    priority: float  # lowest first; for SentencePiece, minus the piece's score
    left: bytes
    right: bytes
    result: bytes
    symbols: tuple[bytes, ...]  # after this step
    ids: tuple[int | None, ...] = ()  # of `symbols`; a character that is no token has none


class TraceCut(NamedTuple):
    """One step of a model without merges: a way to cut the beginning of a piece.

    Unigram has one for each length, the cut with the best `score`. WordPiece has one for each token it takes.
    """

    symbols: tuple[bytes, ...]
    score: float | None
    ids: tuple[int | None, ...] = ()


class PieceTrace(NamedTuple):
    start: tuple[bytes, ...]
    steps: tuple[TraceStep, ...]
    ids: tuple[int, ...]
    tokens: tuple[bytes, ...]
    whole: bool  # looked up whole, as an added token or by `ignore_merges`; `steps` is what merges would do
    cuts: tuple[TraceCut, ...] = ()
    start_ids: tuple[int | None, ...] = ()


class Row(NamedTuple):
    """One line of a piece's trace as it is shown."""

    name: str
    detail: str
    symbols: tuple[bytes, ...]
    ids: tuple[int | None, ...]
    latest: int = -1  # the index of the symbol that this step made


def _label(symbol: bytes) -> str:
    return symbol.decode(errors="backslashreplace")


@dataclass(frozen=True, repr=False)
class Trace:
    text: str
    pieces: tuple[PieceTrace, ...]

    @property
    def ids(self) -> list[int]:
        return [each for piece in self.pieces for each in piece.ids]

    @property
    def steps(self) -> list[TraceStep]:
        return [step for piece in self.pieces for step in piece.steps]

    @property
    def cuts(self) -> list[TraceCut]:
        return [cut for piece in self.pieces for cut in piece.cuts]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each merge or, in a model without merges, for each cut."""
        import pandas as pd

        if self.cuts:
            cuts = [
                (number, "|".join(map(_label, cut.symbols)), _label(cut.symbols[-1]), cut.score)
                for number, piece in enumerate(self.pieces)
                for cut in piece.cuts
            ]
            return pd.DataFrame(cuts, columns=["piece", "cut", "last", "score"])
        rows = [
            (number, step.position, step.priority, *map(_label, (step.left, step.right, step.result)))
            for number, piece in enumerate(self.pieces)
            for step in piece.steps
        ]
        return pd.DataFrame(rows, columns=["piece", "position", "priority", "left", "right", "result"])

    def __repr__(self) -> str:
        return "\n".join(as_text(row) for piece in self.pieces for row in rows_of(piece))

    def _repr_html_(self) -> str:
        return "<br>".join(as_html(rows_of(piece)) for piece in self.pieces)


def rows_of(piece: PieceTrace) -> Iterator[Row]:
    """The first symbols, each step, and the result."""
    yield Row("start", "", piece.start, piece.start_ids)
    for number, step in enumerate(piece.steps, 1):
        pair = " + ".join(readable(part).replace(" ", "␣") for part in (step.left, step.right))
        detail = f"{pair}, priority {step.priority:,.10g}"
        yield Row(f"merge {number}", detail, step.symbols, step.ids, step.position)
    for number, cut in enumerate(piece.cuts, 1):
        detail = "longest match" if cut.score is None else f"score {cut.score:.3f}"
        yield Row(f"cut {number}", detail, cut.symbols, cut.ids, len(cut.symbols) - 1)
    unmerged = len(piece.start) - len(piece.steps) > 1
    how = "found whole: " if piece.whole and unmerged else ""
    yield Row("ids", how + ", ".join(map(str, piece.ids)), piece.tokens, piece.ids)


def as_text(row: Row) -> str:
    """The latest symbol stands in brackets."""
    labels = (repr(_label(symbol)) for symbol in row.symbols)
    marked = (f"[{label}]" if at == row.latest else label for at, label in enumerate(labels))
    return f"{row.name:<8} {row.detail:<32} {' '.join(marked)}"


def as_html(rows: Iterable[Row]) -> str:
    return html.labelled_rows(
        {row.name: (row.detail, html.token_spans(row.symbols, row.ids, latest=row.latest)) for row in rows}
    )


def _bytes_of(spec: Spec, symbol: str) -> bytes:
    known = spec.vocab.get(symbol)
    return symbol.replace(SPACE, " ").encode() if known is None else spec.token_bytes(known)


def _trace_piece(spec: Spec, piece: str) -> PieceTrace:
    symbols = reference.first_symbols(spec, piece)
    start = shown = tuple(_bytes_of(spec, symbol) for symbol in symbols)
    start_ids, steps = tuple(map(spec.vocab.get, symbols)), []
    for at, priority, after in reference.merge_steps(spec, symbols):
        symbols, (left, right) = after, shown[at : at + 2]
        shown = (*shown[:at], left + right, *shown[at + 2 :])
        known = tuple(map(spec.vocab.get, symbols))
        steps.append(TraceStep(at, priority + 0, left, right, left + right, shown, known))  # -0.0 + 0 is 0.0
    whole = reference.whole_token(spec, piece)
    ids = reference.final_ids(spec, symbols) if whole is None else [whole]
    tokens = tuple(map(spec.token_bytes, ids))
    return PieceTrace(start, tuple(steps), tuple(ids), tokens, whole is not None, start_ids=start_ids)


def _look_up_piece(spec: Spec, piece: str) -> PieceTrace:
    model, text = lookup.model_of(spec), spec.rules.unspell(piece).decode()
    if lookup.is_too_long(spec, text):
        cuts = [lookup.Cut((text,), 0.0)]
    elif model.takes_longest:
        cuts = list(lookup.longest_cuts(model, text))
    else:
        rounded = float if spec.sentencepiece is None else lambda score: float(np.float32(score))
        cuts = lookup.best_cuts(model, text, rounded)
    ids = tuple(lookup.ids_of(spec, cuts[-1].parts))

    def shown(parts: Sequence[str], score: float | None = None) -> TraceCut:
        return TraceCut(tuple(map(str.encode, parts)), score, tuple(map(model.ids.get, parts)))

    start, _, start_ids = shown(lookup.symbols_of(spec, text))
    steps = tuple(shown(parts, None if model.takes_longest else score) for parts, score in cuts)
    return PieceTrace(start, (), ids, tuple(map(spec.token_bytes, ids)), False, steps, start_ids)


def trace(spec: Spec, encoder: Encoder, text: str) -> Trace:
    if not isinstance(text, str) or len(text) > MAX_TRACE_CHARS:
        raise TokexpError(f"trace takes one str of at most {MAX_TRACE_CHARS:,} characters: try a sentence.")
    if spec.rules.has_merges and not runs_on_kernel(without_prefix_stage(spec)):
        raise TokexpError(f"{spec.name} is run by `tokenizers`, so there are no steps to trace.")
    trace_piece = _trace_piece if spec.rules.has_merges else _look_up_piece
    bytemap.utf8(text)
    pieces = []
    for item in Segmenter(spec, quick=False).items(text, False):
        if isinstance(item, int):
            token = (spec.token_bytes(item),)
            pieces.append(PieceTrace(token, (), (item,), token, True))
        else:
            pieces += [trace_piece(spec, piece) for piece in split_normalized(spec, *item)]
    result = Trace(text, tuple(pieces))
    if not spec.rules.has_merges and result.ids != encoder.encode(text):
        raise TokexpError(
            f"trace cannot follow how the library of {spec.name} encodes {text!r:.80}: it spells spaces or "
            "breaks a tie in a way of its own. Use display.tokens."
        )
    return result
