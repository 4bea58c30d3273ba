"""What a piece's merging starts from, jitted. The twins are `reference.first_symbols` and `whole_token`."""

from typing import Any

from numba import int32, int64, uint32, uint64

from tokexp.encoding.fast.intrinsics import hash_bytes, prefetch, same_bytes
from tokexp.encoding.fast.kernel_tables import KernelTables
from tokexp.encoding.pair_table import BITS, MASK, spread
from tokexp.util.jit import Bytes, Ints, Longs, inlined, kernel

DROPPED, AS_BYTES = -1, -2  # what becomes of a character that has no id
EMPTY = -1
_FEW, _BATCH = 32, 256  # pieces: too few to be worth screening, and as many as are screened at once


@inlined
def _premerged(text: Bytes, at: int, start: int, end: int, model: KernelTables) -> tuple[int, int]:
    """The id and width of the character at `at`, if its bytes are sure to merge into one token there."""
    lead, second, third = int64(text[uint64(at)]), int64(text[uint64(at + 1)]), int64(text[uint64(at + 2)])
    width, point = 2, (lead & 0x1F) << 6 | second & 0x3F
    spelling = lead | second << 8
    if lead >= 0xE0:
        width, point, spelling = 3, (point << 6 | third & 0x3F) & 0xFFFF, spelling | third << 16
    entry = model.characters[model.character_index[uint64(point)]]
    previous = int64(text[uint64(at - 1)]) if at > start else 0xFF
    following = int64(text[uint64(at + width)]) if at + width < end else 0xFF
    sure = entry[uint64(2 + (previous >> 5))] >> (previous & 31) & entry[uint64(10 + (following >> 5))] >> (
        following & 31
    )
    return int64(entry[0]), width if sure & (entry[1] == spelling) & (at + width <= end) else 0


@inlined
def _first_symbols(text: Bytes, start: int, end: int, model: KernelTables, ids: Ints) -> int:
    """Write the ids that a piece starts from, of its bytes or its characters, and return their number."""
    symbols, count, at = model.symbols, 0, start
    while at < end:
        point, width = int64(text[uint64(at)]), 1
        if point < 0x80 and symbols[uint64(point)] >= 0:
            ids[uint64(count)], count, at = symbols[uint64(point)], count + 1, at + 1
            continue
        if point >= 0xC0 and len(symbols) > 256:
            width = min(2 + (point >= 0xE0) + (point >= 0xF0), end - at)
            point &= 0x7F >> width
            for step in range(at + 1, at + width):
                point = point << 6 | text[uint64(step)] & 0x3F
        symbol = int64(symbols[uint64(min(point, len(symbols) - 1))])
        if point >= 0xC0 and len(model.characters):
            token, taken = _premerged(text, at, start, end, model)
            if taken:
                symbol, width = token, taken
        if symbol >= 0:
            ids[uint64(count)] = symbol
            count += 1
        elif symbol == AS_BYTES:
            for step in range(at, at + width):
                ids[count] = model.byte_ids[text[step]]
                count += 1
        at += width
    return count


@inlined
def _slot_and_mark(model: KernelTables, hashed: Any) -> tuple[Any, int]:
    return hashed & uint64(len(model.whole) - 1), int64(hashed >> uint64(22)) << BITS


@inlined
def _whole_slot(model: KernelTables, text: Bytes, start: int, length: int) -> tuple[Any, int]:
    """The slot of a token with these bytes, or the empty one where it belongs; and its mark there."""
    slot, mark = _slot_and_mark(model, spread(hash_bytes(text, start, length)))
    while model.whole[slot] != EMPTY:
        if model.whole[slot] & ~MASK == mark:
            token = model.whole[slot] & MASK
            begin, end = model.token_offsets[token], model.token_offsets[token + 1]
            if end - begin == length and same_bytes(text, start, model.token_text, begin, length):
                break
        slot = slot + uint64(1) & uint64(len(model.whole) - 1)
    return slot, mark


@inlined
def _found_whole(model: KernelTables, text: Bytes, start: int, length: int, ids: Ints) -> bool:
    entry = model.whole[_whole_slot(model, text, start, length)[0]] if len(model.whole) else EMPTY
    if entry != EMPTY:
        ids[0] = entry & MASK
    return entry != EMPTY


@inlined
def _screen(model: KernelTables, text: Bytes, offsets: Ints, entries: Ints) -> None:
    """Write EMPTY for the pieces that are sure to be no token, and fetch what the others' look-ups will read.

    It takes a step at a time for all of them, so that their waits for memory overlap.
    """
    for piece in range(len(offsets) - 1):
        start = int64(offsets[uint64(piece)])
        hashed = spread(hash_bytes(text, start, offsets[uint64(piece + 1)] - start))
        prefetch(model.whole, int64(_slot_and_mark(model, hashed)[0]))
        entries[uint64(piece)] = int32(hashed)
    for piece in range(len(offsets) - 1):
        slot, mark = _slot_and_mark(model, uint64(uint32(entries[uint64(piece)])))
        while (model.whole[slot] != EMPTY) & (model.whole[slot] & ~MASK != mark):
            slot = slot + uint64(1) & uint64(len(model.whole) - 1)
        entries[uint64(piece)] = model.whole[slot]
        prefetch(model.token_offsets, max(model.whole[slot], 0) & MASK)
    for piece in range(len(offsets) - 1):
        prefetch(model.token_text, model.token_offsets[uint64(max(entries[uint64(piece)], 0) & MASK)])


@kernel
def fill_whole(model: KernelTables, tokens: Longs) -> None:
    for token in tokens:
        start, end = model.token_offsets[token], model.token_offsets[token + 1]
        slot, mark = _whole_slot(model, model.token_text, start, end - start)
        model.whole[slot] = mark | token


@kernel
def start_pieces(text: Bytes, offsets: Ints, ids: Ints, id_offsets: Ints, model: KernelTables) -> int:
    """Write each piece's first symbols, or its one id if it is found whole, between two `id_offsets`.

    Returns the most that any piece has.
    """
    most, screens = 0, len(model.whole) > 0 and len(offsets) > _FEW
    for piece in range(len(offsets) - 1):
        start, end, out = int64(offsets[piece]), int64(offsets[piece + 1]), ids[id_offsets[piece] :]
        if screens and piece % _BATCH == 0:  # the id offsets that are not yet written serve as its room
            _screen(model, text, offsets[piece : piece + _BATCH + 1], id_offsets[piece + 1 :])
        is_none = screens and id_offsets[piece + 1] == EMPTY
        whole = not is_none and _found_whole(model, text, start, end - start, out)
        count = 1 if whole else _first_symbols(text, start, end, model, out)
        id_offsets[piece + 1], most = id_offsets[piece] + count, max(most, count)
    return most


@kernel
def take_whole(text: Bytes, offsets: Ints, ids: Ints, id_offsets: Ints, model: KernelTables) -> None:
    """Among pieces that are partly merged, replace those that are found whole."""
    written = read = 0
    for piece in range(len(offsets) - 1):
        start, count, out = offsets[piece], id_offsets[piece + 1] - read, ids[written:]
        for at in range(count):
            out[uint64(at)] = ids[uint64(read + at)]
        read += count
        written += (
            1 if count > 1 and _found_whole(model, text, start, offsets[piece + 1] - start, out) else count
        )
        id_offsets[piece + 1] = written
