"""A str to UTF-8, jitted. Its twin is `str.encode`, which holds the GIL and is slower beyond ASCII.

Python keeps a str as an array of code points, all of one, two or four bytes. The kernel reads that array
where it lies.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import carray, int64, uint64

from tokexp.encoding.fast.intrinsics import copy_ascii32, store64, str_at
from tokexp.util.jit import Bytes, Ints, Longs, UInts, inlined, jit

_STRETCH = 12  # characters to spell one by one before ASCII is tried again
_SURROGATE = -1


@cache
def spellings() -> UInts:
    """For each code point below U+10000, its bytes from the lowest bits up, and their count in the top byte.

    `é` is C3 A9, so its entry is 0x0200A9C3. A surrogate has no UTF-8, and its entry is 0.
    """
    point = np.arange(0x10000, dtype=np.uint32)
    two = 0x020080C0 | point >> 6 | (point & 0x3F) << 8
    three = 0x038080E0 | point >> 12 | (point >> 6 & 0x3F) << 8 | (point & 0x3F) << 16
    table = np.select([point < 0x80, point < 0x800], [0x01000000 | point, two], three)
    table[0xD800:0xE000] = 0
    return table


@inlined
def _from_points(points: Any, spelled: UInts, text: Bytes, written: int) -> int:
    at, end = 0, len(points)
    while at < end:
        if at + 32 <= end:
            copied = copy_ascii32(points, at, text, written)
            if copied == 32:  # with constants here, the next round need not wait for this one's count
                at, written = at + 32, written + 32
                continue
            at, written = at + copied, written + copied
        stop = min(at + _STRETCH, end)
        while at < stop:
            point = int64(points[uint64(at)])
            if point < 0x10000:
                word = int64(spelled[uint64(point)])
                if not word:
                    return _SURROGATE
                size = word >> 24
            else:
                word = 0x808080F0 | point >> 18 | (point >> 12 & 0x3F) << 8
                word, size = word | (point >> 6 & 0x3F) << 16 | (point & 0x3F) << 24, 4
            store64(text, written, uint64(word))  # the next character overwrites what is too much
            at, written = at + 1, written + size
    return written


@jit()
def to_utf8(addresses: Longs, spelled: UInts, text: Bytes, offsets: Ints) -> bool:
    """Write the strs whose `id`s are `addresses` to `text`, between `offsets`. False for a surrogate.

    The caller must keep them alive. `text` needs room for four bytes for each character, and for PADDING.
    """
    written = offsets[0] = 0
    for segment in range(len(addresses)):
        points, length, width = str_at(addresses[segment])
        if width == 1:
            written = _from_points(carray(points, length, np.uint8), spelled, text, written)
        elif width == 2:
            written = _from_points(carray(points, length, np.uint16), spelled, text, written)
        else:
            written = _from_points(carray(points, length, np.uint32), spelled, text, written)
        if written == _SURROGATE:
            return False
        offsets[segment + 1] = written
    return True
