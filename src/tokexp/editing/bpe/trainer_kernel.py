"""Pair counts that stay up to date while pairs are merged.

Words are linked lists of nodes. A merge visits only the nodes where its pair occurs. Every pair that it
creates holds the new symbol, so a pair gets all its occurrences at once and its count can only fall. Hence
the occurrences of a pair are one fixed slice of a pool, and a heap entry may be stale but never too low.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64
from numpy.typing import NDArray

from tokexp.encoding.pair_table import spread
from tokexp.util.jit import inlined, kernel

NONE = -1
# `pair` is the pair that starts at this node. `weight` is how often its word occurs.
NODE = np.dtype([("weight", "f8"), ("symbol", "i4"), ("before", "i4"), ("after", "i4"), ("pair", "i4")])
# `queued` is the count that the heap knows. `occurrences[start:end]` are the nodes where it once started.
PAIR = np.dtype(
    [
        ("count", "f8"),
        ("queued", "f8"),
        *((name, "i4") for name in ("left", "right", "length", "start", "end")),
    ],
    align=True,
)
PAIRS, OCCURRENCES, HEAP = range(3)  # the entries of State.used

# A pair's index, its two symbols, its count, and how long `pairs` must be to merge it.
Best = tuple[int, int, int, float, int]


class State(NamedTuple):
    nodes: NDArray[Any]
    lengths: NDArray[np.int32]  # of each symbol
    pairs: NDArray[Any]
    occurrences: NDArray[np.int32]
    heap: NDArray[np.int32]  # of indices into `pairs`, as long as `pairs`
    used: NDArray[np.int64]
    starts: NDArray[np.int32]  # room for the nodes at which one merge creates pairs
    slots: NDArray[np.int32]  # room for a hash table of those pairs, with two slots for each


@inlined
def _ahead(a: Any, b: Any) -> bool:
    """The more frequent pair goes first, then the shorter, then the one with older symbols."""
    return (-a.queued, a.length, a.left, a.right) < (-b.queued, b.length, b.left, b.right)


@inlined
def _slot(pairs: NDArray[Any], slots: NDArray[np.int32], first: int, left: int, right: int) -> int:
    """The slot of a pair in a hash table, or the free one where it belongs.

    A slot holds a pair's index plus one. One that holds a pair before `first` counts as free, so the table
    needs no clearing between two merges.
    """
    slot = int64(spread(left << 32 | right)) * len(slots) >> 32
    while slots[slot] > first:
        pair = pairs[slots[slot] - 1]
        if pair.left == left and pair.right == right:
            break
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@kernel
def index_pairs(state: State, slots: NDArray[np.int32]) -> None:
    """Enter every pair in an empty hash table."""
    for index in range(state.used[PAIRS]):
        pair = state.pairs[index]
        slots[_slot(state.pairs, slots, 0, pair.left, pair.right)] = index + 1


@kernel
def link(
    state: State, ids: NDArray[np.int32], weights: NDArray[np.float64], ends: NDArray[np.int64], first: int
) -> None:
    """Fill the nodes from `first` on with whole words. Word `i` ends before node `ends[i]`."""
    nodes = state.nodes
    for word, end in enumerate(ends):
        for at in range(first, end):
            node = nodes[at]
            node.weight, node.symbol, node.pair = weights[word], ids[at], NONE
            node.before = at - 1 if at > first else NONE
            node.after = at + 1 if at + 1 < end else NONE
        first = end


@kernel
def count_pairs(state: State, starts: NDArray[np.int32], slots: NDArray[np.int32], first: int) -> None:
    """Count the pairs that start at these nodes. Until a pair is queued, `end` counts its occurrences.

    `slots` is a hash table of the pairs from `first` on, with room for the new ones.
    """
    nodes, lengths, pairs, used = state.nodes, state.lengths, state.pairs, state.used
    for start in starts:
        node = nodes[start]
        left, right = node.symbol, nodes[node.after].symbol
        slot = _slot(pairs, slots, first, left, right)
        if slots[slot] <= first:
            pair = pairs[used[PAIRS]]
            pair.left, pair.right, pair.length = left, right, lengths[left] + lengths[right]
            slots[slot] = used[PAIRS] = used[PAIRS] + 1
        node.pair = slots[slot] - 1
        pairs[node.pair].count += node.weight
        pairs[node.pair].end += 1


@kernel
def queue_pairs(state: State, first: int) -> None:
    """Put the pairs from `first` on in the heap, and give each its slice of the pool."""
    pairs, heap, used = state.pairs, state.heap, state.used
    for index in range(first, used[PAIRS]):
        pair = pairs[index]
        pair.start = used[OCCURRENCES]
        used[OCCURRENCES] += pair.end
        pair.end, pair.queued = pair.start, pair.count
        slot = used[HEAP]
        used[HEAP] += 1
        while slot > 0 and _ahead(pair, pairs[heap[(slot - 1) // 2]]):
            heap[slot] = heap[(slot - 1) // 2]
            slot = (slot - 1) // 2
        heap[slot] = index


@kernel
def list_occurrences(state: State, starts: NDArray[np.int32]) -> None:
    """List these nodes, which come in rising order, under their queued pairs."""
    nodes, pairs, occurrences = state.nodes, state.pairs, state.occurrences
    for start in starts:
        pair = pairs[nodes[start].pair]
        occurrences[pair.end] = start
        pair.end += 1


@kernel
def pop_best(state: State) -> Best:
    """Take the best pair off the heap. Its count is 0 if there is none."""
    pairs, heap, used = state.pairs, state.heap, state.used
    while used[HEAP] > 0:
        top = sinking = heap[0]
        pair = pairs[top]
        current = pair.count == pair.queued
        if current or pair.count == 0:
            used[HEAP] -= 1
            sinking = heap[used[HEAP]]
        pair.queued = pair.count
        slot, child = 0, 1
        while child < used[HEAP]:
            if child + 1 < used[HEAP] and _ahead(pairs[heap[child + 1]], pairs[heap[child]]):
                child += 1
            if not _ahead(pairs[heap[child]], pairs[sinking]):
                break
            heap[slot] = heap[child]
            slot, child = child, 2 * child + 1
        heap[slot] = sinking
        if current and pair.count > 0:
            return top, pair.left, pair.right, pair.count, used[PAIRS] + 2 * (pair.end - pair.start)
    return NONE, NONE, NONE, 0.0, 0


@kernel
def merge(state: State, index: int, symbol: int) -> Best:
    """Replace a pair by a new symbol, leftmost first, and pop the next. Each occurrence can add two pairs."""
    nodes, pairs, pair = state.nodes, state.pairs, state.pairs[index]
    state.lengths[symbol] = pair.length
    starts, n = state.starts, 0
    for at in state.occurrences[pair.start : pair.end]:
        node = nodes[at]
        if node.pair != index:  # an earlier merge took one of its symbols
            continue
        for touched in (node.before, at, node.after):
            if touched != NONE and nodes[touched].pair != NONE:
                pairs[nodes[touched].pair].count -= node.weight
                nodes[touched].pair = NONE
        node.symbol, node.after = symbol, nodes[node.after].after
        if node.before != NONE and (n == 0 or starts[n - 1] != node.before):
            starts[n] = node.before
            n += 1
        if node.after != NONE:
            nodes[node.after].before = at
            starts[n] = at
            n += 1
    first = state.used[PAIRS]
    count_pairs(state, starts[:n], state.slots[: 2 * n], first)
    queue_pairs(state, first)
    list_occurrences(state, starts[:n])
    return pop_best(state)
