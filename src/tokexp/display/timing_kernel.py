"""A jitted loop over `bpe_kernel.merge`, since a call from Python would take longer than the merging."""

from tokexp.encoding.bpe_kernel import merge
from tokexp.encoding.pair_table import PairTable
from tokexp.util.jit import Ints, Longs, kernel


@kernel
def merge_each(ids: Ints, offsets: Longs, counts: Longs, model: PairTable, scratch: Longs) -> None:
    """Merge each piece where it lies, and write to `counts` how many tokens are left of it."""
    for piece in range(len(counts)):
        size = offsets[piece + 1] - offsets[piece]
        counts[piece] = merge(ids[offsets[piece] :], size, model, scratch) if size > 1 else size
