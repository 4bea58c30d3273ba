"""Byte-pair encoding of one piece, jitted. Its plain-Python twin is `reference.merge_steps`.

The engine in `fast` runs this loop on pieces of more than 30 symbols, and a batched form of it on the rest.
"""

from numba import int64, uint64

from tokexp.encoding.pair_table import BITS, MASK, NO_MERGE, PairTable, home_slot, look_up
from tokexp.util.jit import Ints, Longs, inlined, kernel


@inlined
def _candidate(model: PairTable, ids: Ints, at: int, following: int) -> int:
    left, right = int64(ids[uint64(at)]), int64(ids[uint64(following)])
    return look_up(model, left, right, home_slot(model, left, right)) | at << BITS


@inlined
def _set_leaf(tree: Longs, node: int, candidate: int) -> None:
    """Change a leaf of the tournament and replay its matches up to the root."""
    tree[uint64(node)] = candidate
    while node > 1:
        candidate = min(candidate, tree[uint64(node ^ 1)])
        node >>= 1
        tree[uint64(node)] = candidate


@inlined
def close_up(ids: Ints, at: int, end: int, after: Longs, out: Ints) -> int:
    """Copy the ids along a linked list to `out`, and return their number."""
    tokens = 0
    while at < end:
        out[uint64(tokens)] = ids[uint64(at)]
        tokens, at = tokens + 1, int64(after[uint64(at)])
    return tokens


@kernel
def merge(ids: Ints, count: int, model: PairTable, scratch: Longs) -> int:
    """Merge `ids[:count]` in place, best pair first, and return how many tokens are left.

    The symbols form a linked list, and their pairs' candidates the leaves of a tournament tree whose
    root is the next merge. Each merge changes three leaves, so the time is O(count log count).
    """
    leaves = 1
    while leaves < count:
        leaves *= 2
    after, before, tree = scratch[:count], scratch[count : 2 * count], scratch[2 * count :]
    for at in range(count):
        after[at], before[at] = at + 1, at - 1
    for at in range(leaves):
        tree[leaves + at] = _candidate(model, ids, at, at + 1) if at + 1 < count else NO_MERGE
    for node in range(leaves - 1, 0, -1):
        tree[node] = min(tree[2 * node], tree[2 * node + 1])

    while tree[1] < model.stop:
        at, token = tree[1] >> BITS & MASK, tree[1] & MASK
        gone = after[at]
        left, right = before[at], after[gone]
        ids[at], after[at] = token, right
        _set_leaf(tree, leaves + gone, NO_MERGE)
        if left >= 0:
            _set_leaf(tree, leaves + left, _candidate(model, ids, left, at))
        if right < count:
            before[right] = at
        _set_leaf(tree, leaves + at, _candidate(model, ids, at, right) if right < count else NO_MERGE)
    return close_up(ids, 0, count, after, ids)


@kernel
def token_at(scratch: Longs, symbol: int) -> tuple[int, int]:
    """After `merge`: the number and the first symbol of the token that holds `symbol`."""
    number = start = 0
    while scratch[start] <= symbol:
        number, start = number + 1, scratch[start]
    return number, start
