"""Counted words with every token that could stand in them, so that a change of vocabulary is quick to try.

Each change alters what the other tokens are worth. Measuring them all again would be slow, so `additions` and
`removals` keep each one's last value in a heap, and measure only the top one again. If it stays, it wins.
"""

import heapq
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
    """Which substrings of the words to offer as new tokens."""

    per_length: int = 0  # at most about this many of each length, the most frequent
    max_length: int = 0
    min_frequency: float = 0
    whole_words: bool = False  # one that holds an inner space must start and end with a word


class ScoreChange(NamedTuple):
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
        found = list(_substrings("".join(words), owners, counts, listed, candidates))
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

    def tried(self, token: int, score: float) -> ScoreChange:
        """What would happen if `token` had this score."""
        before, self.scores[token] = self.scores[token], score
        result = kernel.recount(self._graph, self._words_with(token), token, self._lengths, False)
        self.scores[token] = before
        return ScoreChange(*result)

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


def additions(
    lattice: Lattice,
    bounds: Mapping[int, float],
    score_of: Callable[[int], float],
    admits: Callable[[int, float], bool],
) -> Iterator[int]:
    """Add tokens while any saves something. `bounds` has the most that each candidate could save."""
    heap = [(-bound, token) for token, bound in bounds.items()]
    heapq.heapify(heap)
    while heap:
        _, token = heapq.heappop(heap)
        score = score_of(token)
        if (cost := lattice.tried(token, score).cost) >= 0:
            continue
        if heap and cost > heap[0][0]:
            heapq.heappush(heap, (cost, token))
        elif admits(token, score):
            lattice.set(token, score)
            yield token


def removals(lattice: Lattice, priors: Mapping[int, float]) -> Iterator[tuple[int, float]]:
    """Remove the tokens of `priors`, cheapest first, each with its `growth`. A prior adds to the cost."""
    heap = [(lattice.tried(token, ABSENT).cost + prior, token) for token, prior in priors.items()]
    heapq.heapify(heap)
    while heap:
        _, token = heapq.heappop(heap)
        change = lattice.tried(token, ABSENT)
        if heap and change.cost + priors[token] > heap[0][0]:
            heapq.heappush(heap, (change.cost + priors[token], token))
        else:
            lattice.set(token, ABSENT)
            yield token, change.growth


def _substrings(
    text: str,
    owners: NDArray[np.int32],
    weights: NDArray[np.float64],
    listed: set[str],
    candidates: Candidates,
) -> Iterator[_Found]:
    """The listed and frequent substrings of the words in `text`, one length after another.

    Equal substrings share a number. That number and the next character tell the longer one's.
    """
    points, present = np.frombuffer(text.encode("utf-32-le"), "<u4"), set(text)
    possible = filter(present.issuperset, listed)
    beginnings = {token[:end] for token in possible for end in range(1, len(token) + 1)}
    ends, is_space = np.searchsorted(owners, owners, "right"), points == ord(" ")
    offsets, numbers = np.arange(len(text), dtype=np.int32), np.zeros(len(text), np.int64)
    last_space = np.maximum.accumulate(offsets * is_space)
    ends_word = ~is_space & (np.roll(is_space, -1) | (offsets + 1 == ends))
    length, least = 1, candidates.min_frequency
    while length == 1 or len(offsets):
        keys = numbers * CODE_POINTS + points[offsets + length - 1]
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        seen = np.bincount(numbers, weights[owners[offsets]]).astype(np.float64, copy=False)
        texts = [text[start : start + length] for start in offsets[firsts].tolist()]
        # Phrases have a substring of every length at every offset, and trying them all would take minutes.
        is_phrase = (last_space[offsets[firsts] + length - 1] > offsets[firsts]) & candidates.whole_words
        offered = np.where(is_phrase & ~is_space[offsets[firsts]], 0, seen)
        is_whole = ~is_phrase | (np.bincount(numbers, ends_word[offsets + length - 1]) > 0)
        if 0 < candidates.per_length < len(seen):
            least = max(least, np.partition(offered, -candidates.per_length)[-candidates.per_length])
        is_frequent = (offered >= least) & (offered > 0) & (length <= candidates.max_length)
        is_frequent[np.argsort(-offered, kind="stable")[candidates.per_length :]] = False
        is_token = is_frequent & is_whole | np.fromiter(map(listed.__contains__, texts), np.bool_, len(texts))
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
