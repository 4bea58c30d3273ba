"""BPE of a piece of any length, in linear time and constant extra memory.

A sequence of tokens is the encoding of its text exactly when each two neighbours are the encoding of theirs:
the first merge to cross a boundary would also cross it with only those two tokens present. So windows can
be merged one at a time. Each starts at the last token kept from the one before, and if it finds that
same token first, every two neighbours have been seen together.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tokexp.encoding import bpe_kernel
from tokexp.encoding.fast import start_kernel
from tokexp.encoding.fast.kernel_tables import KernelTables
from tokexp.encoding.fast.lane_kernel import new_scratch
from tokexp.encoding.fast.premerged import without_premerged
from tokexp.encoding.pair_table import MASK
from tokexp.errors import TokexpError

WINDOW = 2048  # symbols; the last eighth of each is merged again with the next


def encode_long(
    text: NDArray[np.uint8],
    start: int,
    end: int,
    model: KernelTables,
    out: NDArray[np.int32],
    window: int = WINDOW,
) -> int:
    """Write the ids of one piece to `out` and return their number."""
    # A slice of the piece is no token, and does not show the neighbours of its first and last characters.
    model = without_premerged(model)._replace(whole=model.whole[:0])
    while 2 * window + 4 <= MASK:
        if (
            written := _by_windows(_symbols(text, start, end, model, window), model, out, window)
        ) is not None:
            return written
        window *= 4
    raise TokexpError(f"In a run of {end - start:,} bytes, each merge depends on text too far to its right.")


def _symbols(
    text: NDArray[np.uint8], start: int, end: int, model: KernelTables, size: int
) -> Iterator[NDArray[np.int32]]:
    start, end = int(start), int(end)
    while start < end:
        stop = min(start + size, end)
        while stop < min(end, start + size + 3) and text[stop] & 0xC0 == 0x80:
            stop += 1
        ids, offsets = np.empty(stop - start, np.int32), np.array([start, stop], np.int32)
        yield ids[: start_kernel.start_pieces(text, offsets, ids, np.zeros_like(offsets), model)]
        start = stop


def _by_windows(
    slices: Iterator[NDArray[np.int32]], model: KernelTables, out: NDArray[np.int32], window: int
) -> int | None:
    """None if a window changed the token that it shares with the one before."""
    scratch = new_scratch(2 * window + 4)[0]
    pending = np.empty(0, np.int32)
    written, finished = 0, False
    while not finished:
        while len(pending) < window and not finished:
            more = next(slices, None)
            finished = more is None
            pending = pending if more is None else np.concatenate([pending, more])
        ids = pending.copy()
        count = bpe_kernel.merge(ids, len(ids), model, scratch) if len(ids) else 0
        if written and ids[0] != out[written]:
            return None
        out[written : written + count] = ids[:count]
        if finished:
            return written + count
        kept, start = bpe_kernel.token_at(scratch, len(pending) - window // 8)
        if not kept:
            return None
        written, pending = written + kept, pending[start:]
    return written
