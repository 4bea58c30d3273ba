"""`bpe_kernel.merge` for many short pieces at once, so that their waits for memory overlap."""

from typing import Any

import numpy as np
from numba import int64, uint64

from tokexp.encoding.bpe_kernel import close_up, merge
from tokexp.encoding.fast.intrinsics import least32, prefetch
from tokexp.encoding.fast.kernel_tables import KernelTables
from tokexp.encoding.pair_table import MASK, NEVER, PRIORITY_SHIFT, home_slot, look_up
from tokexp.util.jit import Ints, Longs, UInts, inlined, jit, kernel

LANES, WIDTH = 256, 32  # pieces that merge in step, and the cells of each one's lane
FEW = WIDTH - 2  # symbols that fit a lane, between two ends that merge with nothing
_CELL_BITS = 5  # a rank is a candidate in 32 bits: its priority, then its cell in the lane
_RANK_SHIFT, _NO_RANK = PRIORITY_SHIFT - _CELL_BITS, NEVER << _CELL_BITS
# The lanes' columns, as offsets in one array. The last three are lists: busy lanes, and pairs asked for.
_TOKEN, _RANK, _RESULT, _AFTER, _BEFORE, _BUSY, _ASKED, _SLOT, _END = (
    uint64(column * (LANES + 1) * WIDTH) for column in range(9)
)
_ONE = uint64(1)

Scratch = tuple[Longs, UInts]


@jit()
def new_scratch(symbols: int) -> Scratch:
    """Room for `merge_all`: the tree of a piece of this many symbols, and the lanes."""
    return np.empty(6 * symbols, np.int64), np.empty(int64(_END), np.uint32)


@inlined
def _ask(model: KernelTables, lanes: UInts, turn: int, at: Any, following: Any) -> None:
    slot = home_slot(model, int64(lanes[_TOKEN + at]), int64(lanes[_TOKEN + following]))
    prefetch(model.pairs, int64(slot))
    lanes[_ASKED + uint64(turn)], lanes[_SLOT + uint64(turn)] = at, slot


@inlined
def _answer(model: KernelTables, lanes: UInts, turn: int) -> None:
    at = uint64(lanes[_ASKED + uint64(turn)])
    left, right = int64(lanes[_TOKEN + at]), int64(lanes[_TOKEN + lanes[_AFTER + at]])
    found = look_up(model, left, right, uint64(lanes[_SLOT + uint64(turn)]))
    lanes[_RANK + at], lanes[_RESULT + at] = found >> _RANK_SHIFT | int64(at) % WIDTH, found & MASK
    prefetch(model.regions, found & MASK)


@inlined
def _merge_in_step(ids: Ints, id_offsets: Ints, model: KernelTables, lanes: UInts) -> None:
    """Merge the pieces of up to FEW symbols, a lane each, and leave their linked lists in `lanes`.

    A look-up waits on memory, so all lanes ask for their new pairs before any gets its answer; then each
    makes one merge. A vector scan of a lane's ranks replaces the tree.
    """
    n_busy = n_asked = 0
    for piece in range(len(id_offsets) - 1):
        start, size = int64(id_offsets[piece]), id_offsets[piece + 1] - id_offsets[piece]
        if 1 < size <= FEW:
            lane = uint64(piece * WIDTH)
            for offset in range(WIDTH):
                at = lane + uint64(offset)
                lanes[_RANK + at], lanes[_AFTER + at], lanes[_BEFORE + at] = _NO_RANK, at + _ONE, at - _ONE
            lanes[_TOKEN + lane] = lanes[_TOKEN + lane + uint64(size + 1)] = len(model.regions) - 2
            lanes[_TOKEN + lane + _ONE] = ids[uint64(start)]
            for offset in range(1, size):
                at = lane + uint64(offset)
                lanes[_TOKEN + at + _ONE] = ids[uint64(start + offset)]
                _ask(model, lanes, n_asked + offset - 1, at, at + _ONE)
            lanes[_BUSY + uint64(n_busy)], n_busy, n_asked = lane, n_busy + 1, n_asked + size - 1
    while n_busy:
        for turn in range(n_asked):
            _answer(model, lanes, turn)
        turns, n_busy = n_busy, 0
        for turn in range(turns):
            lane = uint64(lanes[_BUSY + uint64(turn)])
            best = least32(lanes, int64(_RANK + lane))
            if best < model.stop >> _RANK_SHIFT:
                at = lane + uint64(best % WIDTH)
                left, gone = uint64(lanes[_BEFORE + at]), uint64(lanes[_AFTER + at])
                right = uint64(lanes[_AFTER + gone])
                lanes[_TOKEN + at], lanes[_RANK + gone] = lanes[_RESULT + at], _NO_RANK
                lanes[_AFTER + at], lanes[_BEFORE + right] = right, at
                _ask(model, lanes, 2 * n_busy, left, at)
                _ask(model, lanes, 2 * n_busy + 1, at, right)
                lanes[_BUSY + uint64(n_busy)], n_busy = lane, n_busy + 1
        n_asked = 2 * n_busy


@kernel
def merge_all(ids: Ints, id_offsets: Ints, model: KernelTables, scratch: Scratch) -> None:
    """Merge the symbols of each piece, which lie in `ids` between two `id_offsets`.

    Merging leaves fewer ids than there were symbols, so both arrays are rewritten to close the gaps.
    """
    tree, lanes = scratch
    written = start = int64(id_offsets[0])
    for first in range(0, len(id_offsets) - 1, LANES):
        group = id_offsets[first : first + LANES + 1]
        group[0] = start
        _merge_in_step(ids, group, model, lanes)
        group[0] = written
        for piece in range(len(group) - 1):
            size = group[uint64(piece + 1)] - start
            if size == 1:
                ids[uint64(written)], count = ids[uint64(start)], 1
            elif 1 < size <= FEW:
                head = piece * WIDTH + 1
                count = close_up(lanes[_TOKEN:], head, head + size, lanes[_AFTER:], ids[written:])
            else:
                count = merge(ids[start:], size, model, tree)
                for at in range(count):
                    ids[written + at] = ids[start + at]
            start, written = start + size, written + count
            group[uint64(piece + 1)] = written
