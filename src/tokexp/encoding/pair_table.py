"""The hash table from a pair of ids to its merge, jitted. Its twin is the dict `Spec.pairs`."""

from typing import Protocol

from numba import int64, uint64

from tokexp.util.jit import Ints, Longs, UInts, inlined, kernel

# A candidate merge is one number of three fields: priority, position and result id. So the smallest
# candidate is the one with the best priority and, among ties, the leftmost.
BITS = 21
MASK = NEVER = (1 << BITS) - 1  # no merge has this priority, and no token this id
PRIORITY_SHIFT = 2 * BITS
NO_MERGE = NEVER << PRIORITY_SHIFT
FREE = NO_MERGE | MASK << BITS  # a slot that holds no pair
_PASSED = -1 << 63  # set in a slot that another pair wanted: only then is the next one tried
GOLDEN = uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which mixes bits well


class PairTable(Protocol):
    """Each id has a small hash table of the merges whose left operand it is.

    That table is `pairs[regions[id]:regions[id + 1]]`. A slot holds a candidate, but with the right operand
    in the field of the position.
    """

    @property
    def regions(self) -> UInts: ...
    @property
    def pairs(self) -> Longs: ...
    @property
    def stop(self) -> int: ...  # only candidates below this merge


@inlined
def spread(key: int) -> int:
    """32 well-mixed bits, for the slot of a hash table."""
    return uint64(key) * GOLDEN >> uint64(32)


@inlined
def home_slot(model: PairTable, left: int, right: int) -> int:
    start, end = uint64(model.regions[uint64(left)]), uint64(model.regions[uint64(left + 1)])
    return start + (spread(right) * (end - start) >> uint64(32))


@inlined
def _next_slot(model: PairTable, left: int, slot: int) -> int:
    following = slot + uint64(1)
    return following if following < model.regions[left + 1] else uint64(model.regions[left])


@kernel
def fill_pairs(model: PairTable, merges: Ints) -> None:
    for index in range(len(merges)):
        left, right = int64(merges[index, 0]), int64(merges[index, 1])
        slot = home_slot(model, left, right)
        while model.pairs[slot] != FREE:
            model.pairs[slot] |= _PASSED
            slot = _next_slot(model, left, slot)
        model.pairs[slot] = int64(merges[index, 3]) << PRIORITY_SHIFT | right << BITS | merges[index, 2]


@inlined
def look_up(model: PairTable, left: int, right: int, slot: int) -> int:
    """A pair's candidate at position 0, or at least NO_MERGE. No branch chooses: it would be mispredicted."""
    while (model.pairs[slot] >> BITS & MASK != right) & (model.pairs[slot] < 0):
        slot = _next_slot(model, left, slot)
    entry = model.pairs[slot]
    return entry & (NO_MERGE | MASK) | NO_MERGE & -int64(entry >> BITS & MASK != right)
