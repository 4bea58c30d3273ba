"""Merges for vocabularies that list none: tiktoken and SentencePiece join any two parts of a token."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tokexp.errors import TokexpError
from tokexp.spec import MAX_MERGES, NORMAL, UNUSED, SentencePieceData


def every_split(vocab: Mapping[str, int], priorities: Sequence[int]) -> NDArray[np.int32]:
    """A merge for each way to cut a token of `vocab` into two of them, at its result's priority.

    Among ties, longer results come first: that is the order in which a ranked list, which has no ties,
    comes closest to "leftmost wins" on runs of one character.
    """
    ids, lengths = np.fromiter(vocab.values(), np.int32), np.fromiter(map(len, vocab), np.int32)
    points = np.frombuffer("".join(vocab).encode("utf-32-le", "surrogatepass"), "<u4")
    lefts = _beginnings(points, lengths, ids)
    # Read backwards, a token's endings are its beginnings.
    rights = _beginnings(points[::-1], lengths[::-1], ids[::-1])[::-1]
    cuts = np.flatnonzero((lefts[:-1] >= 0) & (rights[1:] >= 0))
    if len(cuts) > MAX_MERGES:
        raise TokexpError(f"This vocabulary implies more than {MAX_MERGES:,} merges, tokexp's limit.")
    owners = np.cumsum(lengths).searchsorted(cuts, "right")
    left, right, result = lefts[cuts], rights[cuts + 1], ids[owners]
    priority = np.asarray(priorities, np.int32)[result]
    order = np.lexsort([left, result, -lengths[owners], priority])
    return np.column_stack([left, right, result, priority])[order]


def _beginnings(
    points: NDArray[np.uint32], lengths: NDArray[np.int32], ids: NDArray[np.int32]
) -> NDArray[np.int32]:
    """For each character of tokens that lie end to end, the id of the shorter token that ends with it, or -1.

    If `a` is 0 and `abc` is 1, their four characters give [-1, 0, -1, -1]. All tokens go down a trie
    together, a character at a time, and those that have begun alike share a node.
    """
    found = np.full(len(points), -1, np.int32)
    ends, ids = np.cumsum(lengths)[lengths > 0], ids[lengths > 0]
    at, nodes = ends - lengths[lengths > 0], np.zeros(len(ids), np.int64)
    while len(at):
        distinct, nodes = np.unique(nodes << 21 | points[at], return_inverse=True)
        goes_on, token_at = at + 1 < ends, np.full(len(distinct), -1, np.int32)
        token_at[nodes[~goes_on]] = ids[~goes_on]
        at, ends, ids, nodes = at[goes_on], ends[goes_on], ids[goes_on], nodes[goes_on]
        found[at] = token_at[nodes]
        at += 1
    return found


def mergeable_pieces(tokens: Sequence[str | None], model: SentencePieceData) -> dict[str, int]:
    """The pieces that take part in SentencePiece's merging."""
    ids = np.flatnonzero((model.types == NORMAL) | (model.types == UNUSED)).tolist()
    return {token: index for index in ids if (token := tokens[index]) is not None}


def score_priorities(scores: NDArray[np.float32]) -> list[int]:
    """0 for the highest score, 1 for the next, and so on. Equal scores get equal priorities."""
    return np.unique(-scores, return_inverse=True)[1].tolist()


def from_scores(tokens: Sequence[str | None], model: SentencePieceData) -> NDArray[np.int32]:
    """The merges of a SentencePiece BPE model whose operands are both pieces."""
    return every_split(mergeable_pieces(tokens, model), score_priorities(model.scores))
