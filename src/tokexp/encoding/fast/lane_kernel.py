"""`bpe_kernel.merge` for many short pieces at once, so that their waits for memory overlap."""

from typing import Any

import numpy as np
from numba import int64, uint64

from tokexp.encoding.bpe_kernel import merge
from tokexp.encoding.fast.intrinsics import leading_zeros, least32, prefetch, trailing_zeros
from tokexp.encoding.fast.kernel_tables import KernelTables
from tokexp.encoding.pair_table import MASK, NEVER, PRIORITY_SHIFT, home_slot, look_up
from tokexp.util.jit import Ints, Longs, UInts, inlined, jit, kernel

LANES, WIDTH = 256, 32  # pieces that merge in step, and the cells of each one's lane
FEW = WIDTH - 2  # symbols that fit a lane, between two ends that merge with nothing
_CELL_BITS = 5  # a rank is a candidate in 32 bits: its priority, then its cell in the lane
_RANK_SHIFT, _NO_RANK = PRIORITY_SHIFT - _CELL_BITS, NEVER << _CELL_BITS
# The scratch's columns, as offsets in one array. Three have an entry for each cell, and _LIVE one for each
# lane. _BUSY and _BEST list the lanes that may still merge, and the last four the pairs that are asked for.
_TOKEN, _RANK, _RESULT, _LIVE, _BUSY, _BEST, _ASKED, _LEFT, _RIGHT, _SLOT, _END = (
    uint64(column * (LANES + 1) * WIDTH) for column in range(11)
)
_ONE, _WIDTH = uint64(1), uint64(WIDTH)

Scratch = tuple[Longs, UInts]


@jit()
def new_scratch(symbols: int) -> Scratch:
    """Room for `merge_all`: the tree of a piece of this many symbols, and the lanes."""
    return np.empty(6 * symbols, np.int64), np.empty(int64(_END), np.uint32)


@inlined
def _ask(lanes: UInts, turn: int, at: Any, left: Any, right: Any) -> None:
    """List the pair of these two ids, which starts in the cell `at`."""
    row = uint64(turn)
    lanes[_ASKED + row], lanes[_LEFT + row], lanes[_RIGHT + row] = at, left, right


@inlined
def _answer(model: KernelTables, lanes: UInts, n_asked: int) -> None:
    """Write the rank and the result of each listed pair to its cell."""
    for row in range(uint64(n_asked)):
        lanes[_SLOT + row] = slot = home_slot(model, int64(lanes[_LEFT + row]), int64(lanes[_RIGHT + row]))
        prefetch(model.pairs, int64(slot))
    for row in range(uint64(n_asked)):
        at, slot = uint64(lanes[_ASKED + row]), uint64(lanes[_SLOT + row])
        found = look_up(model, int64(lanes[_LEFT + row]), int64(lanes[_RIGHT + row]), slot)
        lanes[_RANK + at], lanes[_RESULT + at] = found >> _RANK_SHIFT | int64(at) % WIDTH, found & MASK
        prefetch(model.regions, found & MASK)


@inlined
def _join(lanes: UInts, piece: Any, cell: Any, n_asked: int) -> None:
    """Merge the pair that starts in a cell of a piece's lane, and ask for the two pairs that this makes."""
    lane, live = piece * _WIDTH, uint64(lanes[_LIVE + piece])
    earlier, later = live & (_ONE << cell) - _ONE, live & ~_ONE << cell
    beyond = later & later - _ONE  # without the nearest, which is the pair's second half
    left, at = lane + uint64(63 - leading_zeros(earlier)), lane + cell
    gone, right = lane + uint64(trailing_zeros(later)), lane + uint64(trailing_zeros(beyond))
    before, token, after = lanes[_TOKEN + left], lanes[_RESULT + at], lanes[_TOKEN + right]
    lanes[_TOKEN + at], lanes[_RANK + gone], lanes[_LIVE + piece] = token, _NO_RANK, live ^ later ^ beyond
    _ask(lanes, n_asked, left, before, token)
    _ask(lanes, n_asked + 1, at, token, after)


@inlined
def _merge_in_step(ids: Ints, id_offsets: Ints, model: KernelTables, lanes: UInts) -> None:
    """Merge the pieces of up to FEW symbols, a lane each. A lane's _LIVE has a bit for each cell in use.

    A look-up waits on memory, so all lanes ask for their new pairs before any gets its answer; then each
    makes one merge. A vector scan of a lane's ranks replaces the tree, and the bits replace the linked list.
    """
    n_busy = n_asked = 0
    for piece in range(uint64(len(id_offsets) - 1)):
        start = int64(id_offsets[piece])
        size = id_offsets[piece + _ONE] - start
        if 1 < size <= FEW:
            lane, left = piece * _WIDTH, ids[uint64(start)]
            for cell in range(_WIDTH):
                lanes[_RANK + lane + cell] = _NO_RANK
            lanes[_TOKEN + lane] = lanes[_TOKEN + lane + uint64(size + 1)] = len(model.regions) - 2
            lanes[_TOKEN + lane + _ONE], lanes[_LIVE + piece] = left, (4 << size) - 1
            for offset in range(1, size):
                at = lane + uint64(offset)
                lanes[_TOKEN + at + _ONE] = right = ids[uint64(start + offset)]
                _ask(lanes, n_asked + offset - 1, at, left, right)
                left = right
            lanes[_BUSY + uint64(n_busy)], n_busy, n_asked = piece, n_busy + 1, n_asked + size - 1
    while n_busy:
        _answer(model, lanes, n_asked)
        turns, n_busy = uint64(n_busy), 0
        for turn in range(turns):
            lanes[_BEST + turn] = least32(lanes, int64(_RANK + lanes[_BUSY + turn] * _WIDTH))
        for turn in range(turns):
            piece, best = uint64(lanes[_BUSY + turn]), int64(lanes[_BEST + turn])
            if best < model.stop >> _RANK_SHIFT:
                _join(lanes, piece, uint64(best % WIDTH), 2 * n_busy)
                lanes[_BUSY + uint64(n_busy)], n_busy = piece, n_busy + 1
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
                live, count = uint64(lanes[_LIVE + uint64(piece)] >> 1 & (1 << size) - 1), 0  # not the ends
                while live:
                    at = piece * WIDTH + 1 + trailing_zeros(live)
                    ids[uint64(written + count)] = lanes[_TOKEN + uint64(at)]
                    live, count = live & live - _ONE, count + 1
            else:
                count = merge(ids[start:], size, model, tree)
                for at in range(count):
                    ids[written + at] = ids[start + at]
            start, written = start + size, written + count
            group[uint64(piece + 1)] = written
