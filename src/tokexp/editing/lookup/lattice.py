"""Counted words with every token that could stand in them, so that a change of vocabulary is quick to try."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokexp.editing.lookup import lattice_kernel as kernel
from tokexp.editing.lookup.lattice_kernel import ABSENT, NO_TOKEN
from tokexp.encoding.batch import offsets_of
from tokexp.encoding.char_classes import CODE_POINTS
from tokexp.encoding.lookup import Model


class Candidates(NamedTuple):
    """Which stretches of the words to offer as new tokens."""

    per_length: int = 0  # at most about this many of each length, the most frequent
    max_length: int = 0
    min_frequency: float = 0


class Trial(NamedTuple):
    cost: float  # `growth`, with each word by its weight
    growth: float  # of the words, in tokens
    uses: float  # how often the token that was tried would be used


class _Found(NamedTuple):
    """The tokens of one length, and their occurrences."""

    texts: list[str]
    seen: NDArray[np.float64]
    offsets: NDArray[np.int32]
    tokens: NDArray[np.int32]  # for each of `offsets`, an index into `texts`


class Lattice:
    """Holds those of the model's tokens, of `wanted` and of the `candidates` that occur in `words`.

    A token is an index into `texts`. At first only the model's own are in the vocabulary. From a word
    and its count, `weigh` gives what one of its tokens costs.
    """

    def __init__(
        self,
        model: Model,
        words: Mapping[str, float],
        wanted: Iterable[str] = (),
        candidates: Candidates = Candidates(),  # noqa: B008
        weigh: Callable[[str, float], float] = lambda word, count: count,
    ) -> None:
        sizes = np.fromiter(map(len, words), np.int64, len(words))
        counts, word_offsets = np.fromiter(words.values(), np.float64, len(words)), offsets_of(sizes)
        owners = np.repeat(np.arange(len(words), dtype=np.int32), sizes)
        listed = {*model.scores, *wanted}
        found = list(_stretches("".join(words), owners, counts, listed, candidates))
        firsts = offsets_of([len(each.texts) for each in found]).tolist()
        self.texts = [text for each in found for text in each.texts]
        self.seen = np.concatenate([each.seen for each in found])
        offsets = np.concatenate([each.offsets for each in found])
        tokens = np.concatenate([each.tokens + first for each, first in zip(found, firsts, strict=False)])
        del found
        weights = np.fromiter(starmap(weigh, words.items()), np.float64, len(words))
        self.worth = np.bincount(tokens, weights[owners[offsets]], len(self.texts))  # `seen`, by weight

        self._an_offset = np.empty(len(self.texts), np.int32)
        self._an_offset[tokens] = offsets
        self._holders, self._holder_offsets = _words_by_token(tokens, owners[offsets], len(self.texts))
        tokens = tokens[np.argsort(offsets, kind="stable")]
        self.scores = np.array([model.scores.get(text, ABSENT) for text in self.texts], np.float64)
        self._graph = kernel.Graph(
            word_offsets,
            counts,
            weights,
            offsets_of(np.bincount(offsets, minlength=len(owners))).astype(np.int32),
            np.fromiter(map(len, self.texts), np.int32, len(self.texts))[tokens],
            tokens,
            self.scores,
            float(model.unknown_score),
            model.takes_longest,
            np.empty((sizes.max(initial=0) + 1, 3)),
        )
        self._lengths = np.zeros(len(words))
        kernel.recount(self._graph, np.arange(len(words), dtype=np.int32), NO_TOKEN, self._lengths, True)

    @property
    def total(self) -> float:
        """The number of tokens that the words take now."""
        return float((self._lengths * self._graph.counts).sum())

    def tried(self, token: int, score: float) -> Trial:
        """What would happen if `token` had this score."""
        before, self.scores[token] = self.scores[token], score
        result = kernel.recount(self._graph, self._words_with(token), token, self._lengths, False)
        self.scores[token] = before
        return Trial(*result)

    def set(self, token: int, score: float) -> None:
        """Put a token into the vocabulary, or with ABSENT take it out."""
        self.scores[token] = score
        kernel.recount(self._graph, self._words_with(token), token, self._lengths, True)

    def rival_score(self, token: int) -> float:
        """The best score of an absent token's own text, which it must beat ever to be used."""
        if self._graph.takes_longest:
            return ABSENT
        start = int(self._an_offset[token])
        return kernel.score_of(self._graph, start, start + len(self.texts[token]))

    def _words_with(self, token: int) -> NDArray[np.int32]:
        return self._holders[self._holder_offsets[token] : self._holder_offsets[token + 1]]


def _stretches(
    text: str,
    owners: NDArray[np.int32],
    weights: NDArray[np.float64],
    listed: set[str],
    candidates: Candidates,
) -> Iterator[_Found]:
    """The listed and the frequent stretches of the words in `text`, one length after another.

    Equal stretches share a number. A stretch's number and the next character tell the longer stretch's.
    """
    points, present = np.frombuffer(text.encode("utf-32-le"), "<u4"), set(text)
    possible = filter(present.issuperset, listed)
    beginnings = {token[:end] for token in possible for end in range(1, len(token) + 1)}
    ends = np.searchsorted(owners, owners, "right")
    offsets, numbers = np.arange(len(text), dtype=np.int32), np.zeros(len(text), np.int64)
    length, least = 1, candidates.min_frequency
    while length == 1 or len(offsets):
        keys = numbers * CODE_POINTS + points[offsets + length - 1]
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        seen = np.bincount(numbers, weights[owners[offsets]]).astype(np.float64, copy=False)
        texts = [text[start : start + length] for start in offsets[firsts].tolist()]
        if 0 < candidates.per_length < len(seen):
            least = max(least, np.partition(seen, -candidates.per_length)[-candidates.per_length])
        is_frequent = (seen >= least) & (length <= candidates.max_length)
        is_frequent[np.argsort(-seen, kind="stable")[candidates.per_length :]] = False
        is_token = is_frequent | np.fromiter(map(listed.__contains__, texts), np.bool_, len(texts))
        is_edge = is_token[numbers]
        yield _Found(
            [texts[index] for index in np.flatnonzero(is_token).tolist()],
            seen[is_token],
            offsets[is_edge],
            (np.cumsum(is_token, dtype=np.int32) - 1)[numbers[is_edge]],
        )
        grows = is_frequent | np.fromiter(map(beginnings.__contains__, texts), np.bool_, len(texts))
        goes_on = grows[numbers] & (offsets + length < ends[offsets])
        offsets, numbers, length = offsets[goes_on], numbers[goes_on], length + 1


def _words_by_token(
    tokens: NDArray[np.int32], words: NDArray[np.int32], n_tokens: int
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """The distinct words of each token, end to end, and where those of each token start."""
    pairs = tokens.astype(np.int64) << 32 | words
    pairs.sort()
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return pairs.astype(np.int32), np.searchsorted(pairs, np.arange(n_tokens + 1) << 32)
