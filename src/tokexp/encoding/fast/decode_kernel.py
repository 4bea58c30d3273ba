"""Ids to bytes, jitted. Its twin is `b"".join(map(spec.token_bytes, ids))`."""

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from tokexp.encoding.fast.intrinsics import load64, store64
from tokexp.util.jit import Bytes, Ints, Longs, kernel


@kernel
def measure(
    ids: Ints, offsets: Longs, token_offsets: Ints, known: NDArray[np.bool_], text_offsets: Longs
) -> int:
    """Write where each text starts among the bytes. Returns the index of the first bad id, or -1."""
    size = text_offsets[0] = 0
    for text in range(len(offsets) - 1):
        for at in range(offsets[text], offsets[text + 1]):
            token = uint64(int64(ids[uint64(at)]))
            if token >= uint64(len(known)) or not known[token]:
                return at
            size += token_offsets[token + uint64(1)] - token_offsets[token]
        text_offsets[text + 1] = size
    return -1


@kernel
def gather(ids: Ints, token_text: Bytes, token_offsets: Ints, out: Bytes) -> None:
    """Copy each token's bytes, eight at a time: the next token overwrites what is too much."""
    written = 0
    for token in ids:
        start, end = token_offsets[uint64(token)], token_offsets[uint64(token + 1)]
        store64(out, written, load64(token_text, start))
        for step in range(8, end - start, 8):
            store64(out, written + step, load64(token_text, start + step))
        written += end - start
