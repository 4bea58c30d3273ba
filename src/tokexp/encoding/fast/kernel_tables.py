"""The read-only arrays that the engine's kernels share. `tables` builds them from a Spec."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokexp.util.jit import Bytes, Ints, Longs, UInts

MAX_PIECE = 1 << 14  # bytes; `long_pieces` takes longer ones


class KernelTables(NamedTuple):
    symbols: Ints  # the id of each byte (256 entries) or of each code point
    byte_ids: Ints  # the ids of <0x00> to <0xFF>, for AS_BYTES
    regions: UInts  # this, `pairs` and `stop` make a `PairTable`
    pairs: Longs
    whole: Ints  # a hash table of the tokens that `ignore_merges` looks up; a slot has some hash and an id
    token_text: Bytes
    token_offsets: Ints
    character_index: NDArray[np.uint16]  # this and `characters` are described in `premerged`
    characters: UInts
    stop: int
