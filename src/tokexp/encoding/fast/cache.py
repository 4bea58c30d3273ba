"""One thread's store of the pieces that it has encoded."""

import numpy as np
from numpy.typing import NDArray

from tokexp.encoding.fast.cache_kernel import (
    BATCH,
    FULL,
    KEY_WORDS,
    MAX_BYTES,
    MAX_PIECES,
    SLOTS,
    gather,
    number_pieces,
)
from tokexp.encoding.fast.kernel_tables import MAX_PIECE, KernelTables
from tokexp.encoding.fast.lane_kernel import Scratch, merge_all, new_scratch
from tokexp.encoding.fast.long_pieces import encode_long
from tokexp.encoding.fast.start_kernel import start_pieces
from tokexp.util.jit import Ints
from tokexp.util.memory import reserved

Room = tuple[Ints, Ints, Ints]  # for cuts, ids and id offsets, each with an entry for every byte of a block


def encode_afresh(
    text: NDArray[np.uint8], offsets: Ints, ids: Ints, id_offsets: Ints, model: KernelTables, scratch: Scratch
) -> None:
    """Merge every piece. The ids start at `id_offsets[0]`, and the other id offsets are written."""
    first = 0
    any_long = offsets[-1] - offsets[0] > MAX_PIECE
    for long in [*(np.flatnonzero(np.diff(offsets) > MAX_PIECE) if any_long else ()), len(offsets) - 1]:
        start_pieces(text, offsets[first : long + 1], ids, id_offsets[first : long + 1], model)
        merge_all(ids, id_offsets[first : long + 1], model, scratch)
        if (first := long + 1) < len(offsets):
            start, end, written = offsets[long], offsets[first], id_offsets[long]
            id_offsets[first] = written + encode_long(text, start, end, model, ids[written:])


class Cache:
    """Piece `n` has the bytes from `starts[n]` to the next start, and its ids lie likewise in `_results`."""

    def __init__(self, model: KernelTables) -> None:
        self.model, self.scratch, self._known = model, new_scratch(MAX_PIECE), 1  # there is no piece 0
        starts, id_offsets = np.zeros((2, MAX_PIECES + 1), np.int32)
        keys = reserved(KEY_WORDS, np.uint64)  # it starts on a page, so no key lies across two cache lines
        slots = np.full(SLOTS, 0, np.uint32)  # np.zeros would fault twice on each page: to read, to write
        self._store = slots, keys, reserved(MAX_BYTES, np.uint8), starts, np.zeros(BATCH, np.uint32)
        self._results = reserved(MAX_BYTES, np.int32), id_offsets

    def encode(self, text: NDArray[np.uint8], cuts: Ints, ids: Ints, id_offsets: Ints) -> None:
        """Write the ids of some pieces, and an id offset for each of their `cuts`."""
        slots, _, texts, starts, _ = self._store
        before, (known_ids, known_id_offsets) = self._known, self._results
        self._known = number_pieces(text, cuts, id_offsets, self._store, before)
        if self._known != FULL:
            new = slice(before, self._known + 1)
            start_pieces(texts, starts[new], known_ids, known_id_offsets[new], self.model)
            merge_all(known_ids, known_id_offsets[new], self.model, self.scratch)
            gather(id_offsets, len(cuts) - 1, known_ids, known_id_offsets, ids)
            return
        slots[:], self._known, id_offsets[0] = 0, 1, 0  # start afresh: the frequent pieces are soon back
        if before > 1:
            self.encode(text, cuts, ids, id_offsets)
        else:
            encode_afresh(text, cuts, ids, id_offsets[: len(cuts)], self.model, self.scratch)
