"""A trie over bytes, jitted. Its twin is a dict of the same tokens.

`edges` is an open-addressed table: each slot holds `node * 256 + byte` and the node that it leads to.
`values[node]` is the id of the token that ends there. Node 0 is the root.
"""

from numba import int64, uint64

from tokexp.util.jit import Bytes, Ints, Longs, inlined, kernel

NOTHING = -1  # no edge, no token, or a byte that no token covers
_MIX = uint64(0x9E3779B97F4A7C15)
_UNCOVERED_COST = 1 << 32  # more than any number of tokens


@inlined
def _slot(edges: Longs, edge: int) -> int:
    slot = int64(uint64(edge) * _MIX >> uint64(32)) & (len(edges) - 1)
    while edges[slot, 0] != edge and edges[slot, 0] != NOTHING:
        slot = (slot + 1) & (len(edges) - 1)
    return slot


@inlined
def _child(edges: Longs, node: int, byte: int) -> int:
    return edges[_slot(edges, node * 256 + byte), 1]


@kernel
def move_edges(old: Longs, new: Longs) -> None:
    for at in range(len(old)):
        if old[at, 0] != NOTHING:
            slot = _slot(new, old[at, 0])
            new[slot, 0], new[slot, 1] = old[at, 0], old[at, 1]


@kernel
def insert(edges: Longs, values: Ints, nodes: int, text: Bytes, offsets: Longs, ids: Ints) -> tuple[int, int]:
    """Store tokens, given room for a node per byte. Returns the number of nodes, and of new tokens."""
    fresh = 0
    for token in range(len(ids)):
        node = 0
        for at in range(offsets[token], offsets[token + 1]):
            edge = node * 256 + text[at]
            slot = _slot(edges, edge)
            if edges[slot, 0] == NOTHING:
                edges[slot, 0], edges[slot, 1] = edge, nodes
                nodes += 1
            node = edges[slot, 1]
        fresh += values[node] == NOTHING
        values[node] = ids[token]
    return nodes, fresh


@kernel
def longest(edges: Longs, values: Ints, text: Bytes, start: int, end: int) -> tuple[int, int]:
    """The end and the id of the longest token at `start`; one byte of NOTHING if there is none."""
    node, stop, token = 0, start + 1, NOTHING
    for at in range(start, end):
        node = _child(edges, node, text[at])
        if node == NOTHING:
            break
        if values[node] != NOTHING:
            stop, token = at + 1, values[node]
    return stop, token


@kernel
def choose_longest(edges: Longs, values: Ints, text: Bytes, choices: Longs) -> None:
    """Write to `choices[start]` the end and id of the token that greedy segmentation takes there."""
    start = 0
    while start < len(text):
        stop, token = longest(edges, values, text, start, len(text))
        choices[start, 0], choices[start, 1] = stop, token
        start = stop


@kernel
def choose_fewest(edges: Longs, values: Ints, text: Bytes, choices: Longs) -> None:
    """The same for the shortest path. Working backwards, column 2 holds the least cost of the rest."""
    choices[len(text), 2] = 0
    for start in range(len(text) - 1, -1, -1):
        stop, token, cost = start + 1, NOTHING, choices[start + 1, 2] + _UNCOVERED_COST
        node = 0
        for at in range(start, len(text)):
            node = _child(edges, node, text[at])
            if node == NOTHING:
                break
            if values[node] != NOTHING and choices[at + 1, 2] + 1 <= cost:  # the longer token wins a tie
                stop, token, cost = at + 1, values[node], choices[at + 1, 2] + 1
        choices[start, 0], choices[start, 1], choices[start, 2] = stop, token, cost


@kernel
def follow(choices: Longs, ids: Ints) -> int:
    """Write the ids that the choices lead through, and return their number."""
    count = start = 0
    while start < len(choices) - 1:
        ids[count], start = choices[start, 1], choices[start, 0]
        count += 1
    return count
