"""Unigram and WordPiece in plain Python. Both look tokens up in the text instead of merging symbols.

Tokens and pieces are plain text here, with a space where a word starts: `" iron"` is `▁iron` or `iron`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tokexp.encoding import stages
from tokexp.encoding.reference import fallback_bytes
from tokexp.formats import hf_added
from tokexp.formats.hf_json import LONGEST_WORD
from tokexp.formats.sentencepiece_to_hf import unigram_scores
from tokexp.spec import USER_DEFINED, Spec

UNKNOWN_PENALTY = 10  # both libraries score an unknown character this far below the lowest token


class Model(NamedTuple):
    ids: Mapping[str, int]  # of the tokens that text can match
    scores: Mapping[str, float]  # of the same tokens; WordPiece has none, so there all are 0
    lowest_score: float
    takes_longest: bool
    longest_token: int

    @property
    def unknown_score(self) -> float:
        return self.lowest_score - UNKNOWN_PENALTY


class Cut(NamedTuple):
    """A way to cut the beginning of a piece. Part of it may be no token, which makes it unknown."""

    parts: tuple[str, ...]
    score: float


def model_of(spec: Spec) -> Model:
    return stages.once(spec, "lookup", lambda: _model_of(spec))


def _model_of(spec: Spec) -> Model:
    listed = [*(token for token in spec.added if token.in_vocab), *hf_added.pinned(spec)]
    plain = [token.id for token in listed if not token.special and spec.sentencepiece is None]
    matched = [*np.flatnonzero(spec.ordinary).tolist(), *spec.ids_of_type(USER_DEFINED), *plain]
    ids = {spec.rules.unspell(spec.tokens[index] or "").decode(): index for index in matched}
    longest = max(map(len, ids), default=0)
    if spec.scores is None:
        return Model(ids, dict.fromkeys(ids, 0.0), 0.0, True, longest)
    scores = unigram_scores(spec)
    return Model(ids, {text: scores[index] for text, index in ids.items()}, min(scores), False, longest)


def best_cuts(model: Model, piece: str, rounded: Callable[[float], float] = float) -> list[Cut]:
    """Unigram: for each length of the piece's beginning, the cut whose scores have the highest sum.

    The best cut of a beginning is the best cut of a shorter one and one more token (Viterbi's algorithm).
    """
    best = [Cut((), 0.0)]
    for end in range(1, len(piece) + 1):
        lasts = (piece[start:end] for start in range(max(0, end - max(model.longest_token, 1)), end))
        scores = {
            last: rounded(best[-len(last)].score + model.scores.get(last, model.unknown_score))
            for last in lasts
            if last in model.scores or len(last) == 1
        }
        last = max(scores, key=scores.__getitem__)  # of equals, the longest
        best.append(Cut((*best[-len(last)].parts, last), scores[last]))
    return best[1:]


def longest_cuts(model: Model, piece: str) -> Iterator[Cut]:
    """WordPiece: the cut so far, after each longest token. If none fits, the whole piece is unknown."""
    parts: tuple[str, ...] = ()
    rest = piece
    while rest:
        heads = (rest[:end] for end in range(min(len(rest), model.longest_token), 0, -1))
        if (head := next(filter(model.scores.__contains__, heads), None)) is None:
            yield Cut((piece,), 0.0)
            return
        parts, rest = (*parts, head), rest[len(head) :]
        yield Cut(parts, 0.0)


def ids_of(spec: Spec, parts: Sequence[str]) -> list[int]:
    """The ids of a cut. Unknown neighbours fall back to bytes or become one unknown token."""
    known, ids = model_of(spec).ids, []
    for is_token, run in groupby(parts, known.__contains__):
        if is_token:
            ids += [known[part] for part in run]
        else:
            as_bytes = fallback_bytes(spec, spec.spell("".join(run)))
            ids += [spec.vocab[token] for token in as_bytes] or [spec.unk_id or 0]
    return ids


def symbols_of(spec: Spec, text: str) -> list[str]:
    """The smallest tokens that spell a text. In WordPiece the first holds the space before a word."""
    return [text[:2], *text[2:]] if spec.rules.marks_word_starts and text.startswith(" ") else list(text)


def is_too_long(spec: Spec, piece: str) -> bool:
    """Whether WordPiece gives up on a piece without looking at it."""
    return len(piece.removeprefix(" ")) > spec.model_extras.get(LONGEST_WORD, len(piece))
