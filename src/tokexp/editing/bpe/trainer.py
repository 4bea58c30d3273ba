"""Continued BPE: starting from words that are already tokens, merge the most frequent pair again and again.

BPE treats text that ends up between two token boundaries as it would treat that text alone.
So a pair that is adjacent anywhere is also what its own text encodes to. Every learned token can therefore
be built by merges, no text is learned twice, and no other cut of it ever competes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tokexp.editing.bpe import trainer_kernel as kernel
from tokexp.editing.core.learning import Step
from tokexp.encoding.batch import TokenBatch, spans
from tokexp.errors import TokexpError

MAX_SYMBOLS = 2**31 // 3  # the kernel indexes three occurrences for each with int32
_BLOCK = 1 << 18

Token = TypeVar("Token")  # an id, or text
Word = tuple[Token, ...]
Pair = tuple[Token, Token]


def learn(
    words: TokenBatch, weights: NDArray[np.float64], tokens: Sequence[str], allowed: Callable[[str], bool]
) -> Iterator[Step]:
    """Merges, best first, until no pair is left. `tokens` spells the ids; `allowed` tests each result."""
    spelled = list(tokens)
    state = _first_state(words, weights, spelled)
    best = kernel.pop_best(state)
    while True:
        index, left, right, count, room = best
        if count == 0:
            return
        token = spelled[left] + spelled[right]
        if not allowed(token):
            best = kernel.pop_best(state)
            continue
        yield Step(spelled[left], spelled[right], token, count, count)
        if room > len(state.pairs):
            state = _with_room(state, 2 * room)
        best = kernel.merge(state, index, len(spelled))
        spelled.append(token)


def _first_state(words: TokenBatch, weights: NDArray[np.float64], tokens: Sequence[str]) -> kernel.State:
    size, lengths = len(words.ids), words.lengths
    if size > MAX_SYMBOLS:
        raise TokexpError(
            f"These counts hold {size:,} tokens, and training takes {MAX_SYMBOLS:,}. Lower max_pre_tokens."
        )
    symbol_lengths = np.zeros(len(tokens) + size, np.int32)
    symbol_lengths[: len(tokens)] = list(map(len, tokens))
    # The system backs zeroed pages only once they are written, so the worst-case sizes cost little.
    state = kernel.State(
        nodes=np.empty(size, kernel.NODE),
        lengths=symbol_lengths,
        pairs=np.zeros(size, kernel.PAIR),
        occurrences=np.zeros(3 * size, np.int32),
        heap=np.zeros(size, np.int32),
        used=np.zeros(3, np.int64),
        starts=np.zeros(size, np.int32),
        slots=np.zeros(2 * size, np.int32),
    )
    weights, offsets = _exactly_summable(weights, lengths), words.offsets
    for first, last in spans(lengths):
        kernel.link(state, words.ids, weights[first:last], offsets[first + 1 : last + 1], offsets[first])
    slots = np.zeros(0, np.int32)
    for starts in _pair_starts(state):
        if len(slots) < 1.5 * (most := state.used[kernel.PAIRS] + len(starts)):
            kernel.index_pairs(state, slots := np.zeros(3 * most, np.int32))
        kernel.count_pairs(state, starts, slots, 0)
    kernel.queue_pairs(state, 0)
    for starts in _pair_starts(state):
        kernel.list_occurrences(state, starts)
    return state


def _pair_starts(state: kernel.State) -> Iterator[NDArray[np.int32]]:
    """The nodes that have a successor, a block at a time: Python sees an interrupt only between kernels."""
    for first in range(0, len(state.nodes), _BLOCK):
        successors = state.nodes["after"][first : first + _BLOCK]
        yield successors[successors != kernel.NONE] - 1


def _exactly_summable(weights: NDArray[np.float64], lengths: NDArray[np.int64]) -> NDArray[np.float64]:
    """Weights on a grid where float sums are exact, so that ties stay ties and a spent pair counts 0."""
    grid = np.spacing(2 * (weights * lengths).sum() + np.finfo(np.float32).tiny)
    return np.rint(weights / grid) * grid


def _with_room(state: kernel.State, size: int) -> kernel.State:
    used, pairs, heap = state.used[kernel.PAIRS], np.zeros(size, kernel.PAIR), np.zeros(size, np.int32)
    pairs[:used], heap[:used] = state.pairs[:used], state.heap[:used]
    return state._replace(pairs=pairs, heap=heap)


def count_pairs(words: Mapping[Word[Token], float]) -> dict[Pair[Token], float]:
    """How often each two tokens are neighbours, given how often each word occurs."""
    counts: dict[Pair[Token], float] = defaultdict(int)
    for word, count in words.items():
        for pair in pairwise(word):
            counts[pair] += count
    return dict(counts)


def join_pair(word: Word[Token], pair: Pair[Token], token: Token) -> Word[Token]:
    """The word with `token` wherever it has `pair`, from left to right."""
    for at in range(len(word)):
        if word[at : at + 2] == pair:
            word = (*word[:at], token, *word[at + 2 :])
    return word


def learn_slowly(
    words: TokenBatch, weights: NDArray[np.float64], tokens: Sequence[str], allowed: Callable[[str], bool]
) -> Iterator[Step]:
    """`learn` in plain Python, which counts every pair afresh before each merge."""
    spelled = list(tokens)
    counted: dict[tuple[int, ...], float] = defaultdict(float)
    for word, weight in zip(words, weights.tolist(), strict=True):
        counted[tuple(word)] += weight
    while True:
        counts = count_pairs(counted)
        results = {(left, right): spelled[left] + spelled[right] for left, right in counts}
        ranked = [(-counts[pair], len(token), pair) for pair, token in results.items() if allowed(token)]
        if not ranked:
            return
        left, right = best = min(ranked)[2]
        yield Step(spelled[left], spelled[right], results[best], counts[best], counts[best])
        counted = {join_pair(word, best, len(spelled)): weight for word, weight in counted.items()}
        spelled.append(results[best])
