"""The pre-token cache, jitted: most pieces have been seen before, and need no merging.

`number_pieces` gives each distinct piece a number, as its twin `numbers.setdefault(piece, len(numbers))`
would. The new ones are then encoded, and `gather` copies out each number's ids.

All is stored by number, so the frequent pieces, which come early, lie close together in memory. The hash
table holds only numbers: 0 for none, and in the bits above a number, more of its piece's hash.
"""

import numpy as np
from numba import int64, uint64

from tokexp.encoding.fast.intrinsics import (
    PADDING,
    copy32,
    copy_masked32,
    differ32,
    hash_bytes,
    prefetch,
    same_bytes,
    trailing_zeros,
)
from tokexp.encoding.fast.kernel_tables import MAX_PIECE
from tokexp.util.jit import Bytes, Ints, UInts, Words, inlined, kernel

_SLOT_BITS = 19
SLOTS = 1 << _SLOT_BITS
MAX_PIECES = SLOTS * 3 // 4
MAX_BYTES = 1 << 23
BATCH = 512
FULL = -1  # no room for a piece, or it is too long to merge at once
KEY_WORDS = 4 * (MAX_PIECES + BATCH)  # four for each stored piece, and for each of a batch

_INLINE = 24  # a piece of up to this many bytes is its own key; a longer one is compared with its copy
_ROOM = MAX_BYTES - len(PADDING)
_WANTED = 4 * MAX_PIECES
_MASKS = np.frombuffer(b"".join((b"\xff" * size).ljust(32, b"\0") for size in range(_INLINE + 1)), np.uint64)
_ODD = np.array([0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93, 0xBF58476D1CE4E5B9], np.uint64)
_MARK_BITS = 32 - _SLOT_BITS
_LONG = ~uint64(0)

# The hash table, each piece's key, the pieces' bytes with their offsets, and one batch's hashes.
Store = tuple[UInts, Words, Bytes, Ints, UInts]


@inlined
def _write_key(text: Bytes, start: int, length: int, keys: Words, at: int) -> None:
    """Write a piece's key, which is three words of bytes and their count plus one.

    A long piece's key holds only a hash of its bytes. It equals no stored key: such a piece stores zeros.
    """
    if length > _INLINE:
        keys[at], keys[at + 1], keys[at + 2], keys[at + 3] = hash_bytes(text, start, length), 0, 0, _LONG
    else:
        copy_masked32(text, start, _MASKS, 4 * length, keys, at)
        keys[uint64(at + 3)] = length + 1


@inlined
def _hash(keys: Words, at: int) -> int:
    mixed = uint64(0)
    for word in range(3):  # without the count, only pieces that differ in their last NULs collide
        mixed += keys[uint64(at + word)] * _ODD[word]
    return int64(mixed >> uint64(32))


@inlined
def _search(piece: Bytes, length: int, wanted: int, hashed: int, store: Store, known: int) -> int:
    """A piece's number. A new piece is stored, and gets the number `known`."""
    slots, keys, texts, starts, _ = store
    slot, mark = hashed >> _MARK_BITS, hashed % (1 << _MARK_BITS) * SLOTS
    while slots[slot]:
        number = slots[slot] ^ mark
        if number < SLOTS and length <= _INLINE and not differ32(keys, wanted, keys, 4 * number):
            return number
        fits = number < SLOTS and length > _INLINE and starts[number + 1] - starts[number] == length
        if fits and same_bytes(piece, 0, texts, starts[number], length):
            return number
        slot = (slot + 1) % SLOTS
    if known == MAX_PIECES or length > MAX_PIECE or starts[known] + length > _ROOM:
        return FULL
    slots[slot] = mark | known
    copy32(keys, wanted if length <= _INLINE else 0, keys, 4 * known)
    for at in range(0, length, 32):
        copy32(piece, at, texts, starts[known] + at)
    starts[known + 1] = starts[known] + length
    return known


@kernel
def number_pieces(text: Bytes, offsets: Ints, numbers: Ints, store: Store, known: int) -> int:
    """Write each piece's number to `numbers`. Returns how many are known now, or FULL."""
    slots, keys, _, _, hashes = store
    for first in range(0, len(offsets) - 1, BATCH):
        bounds, found = offsets[first : first + BATCH + 1], numbers[first:]
        # Each loop asks memory for what the next one reads, so that a whole batch of waits overlap.
        for piece in range(len(bounds) - 1):
            start = int64(bounds[uint64(piece)])
            _write_key(text, start, bounds[uint64(piece + 1)] - start, keys, _WANTED + 4 * piece)
            hashes[uint64(piece)] = hashed = _hash(keys, _WANTED + 4 * piece)
            prefetch(slots, hashed >> _MARK_BITS)
        for piece in range(len(bounds) - 1):
            found[uint64(piece)] = number = slots[uint64(hashes[uint64(piece)] >> _MARK_BITS)] & SLOTS - 1
            prefetch(keys, 4 * number)
        for group in range(0, len(bounds) - 1, 64):
            misses = uint64(0)  # a bit for each piece that is not in its first slot
            for piece in range(group, min(group + 64, len(bounds) - 1)):
                differs = differ32(keys, _WANTED + 4 * piece, keys, 4 * found[uint64(piece)])
                misses |= uint64(differs) << uint64(piece - group)
            while misses:
                piece, misses = group + trailing_zeros(misses), misses & misses - uint64(1)
                start, end = bounds[uint64(piece)], bounds[uint64(piece + 1)]
                hashed = int64(hashes[uint64(piece)])
                number = _search(text[start:], end - start, _WANTED + 4 * piece, hashed, store, known)
                if number == FULL:
                    return FULL
                found[uint64(piece)], known = number, known + (number == known)
    return known


@kernel
def gather(numbers: Ints, count: int, known_ids: Ints, known_id_offsets: Ints, ids: Ints) -> int:
    """Write the ids of each numbered piece to `ids`, and return how many ids that makes.

    `numbers` is reused for the result's offsets. If the pieces numbered [7, 4, 7] have two ids, one and two,
    it ends as [0, 2, 3, 5].

    Ids are copied eight at a time: the next piece overwrites what is too much.
    """
    written = 0
    for piece in range(count):
        number = uint64(numbers[uint64(piece)])
        start, end = int64(known_id_offsets[number]), int64(known_id_offsets[number + uint64(1)])
        copy32(known_ids, start, ids, written)
        for step in range(8, end - start, 8):
            copy32(known_ids, start + step, ids, written + step)
        numbers[uint64(piece)] = written
        written += end - start
    numbers[count] = written
    return written
