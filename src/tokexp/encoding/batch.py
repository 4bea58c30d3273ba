"""Many sequences in one flat array."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokexp.errors import checked_index

BLOCK_CHARS = 1 << 19  # large enough to hide Python's overhead, small enough for threads to share a batch


def offsets_of(lengths: Sequence[int] | np.ndarray) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(sizes: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """Ranges of neighbouring items whose sizes add up to about one block; a larger item may end one."""
    starts = offsets_of(sizes + 1)[:-1] // BLOCK_CHARS
    return pairwise([*np.flatnonzero(np.diff(starts, prepend=-1)).tolist(), len(sizes)])


@dataclass(frozen=True, eq=False, repr=False)
class TokenBatch:
    """The ids of many texts. `batch[i]` is `ids[offsets[i]:offsets[i + 1]]` as a list."""

    ids: NDArray[np.int32]
    offsets: NDArray[np.int64]

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> "TokenBatch":
        offsets = offsets_of([len(ids) for ids in lists])
        return cls(np.fromiter(chain.from_iterable(lists), np.int32, offsets[-1]), offsets)

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The number of tokens in each text."""
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | slice) -> list[Any]:
        if isinstance(index, slice):
            return [self[each] for each in checked_index(index, len(self), "texts")]
        index = checked_index(index, len(self), "texts")
        return self.ids[self.offsets[index] : self.offsets[index + 1]].tolist()

    def __iter__(self) -> Iterator[list[int]]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<TokenBatch: {len(self):,} texts, {len(self.ids):,} tokens>"


class Pieces(NamedTuple):
    """Byte strings end to end. Piece `i` is `data[offsets[i]:offsets[i + 1]]`."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    @classmethod
    def from_bytes(cls, pieces: Iterable[bytes]) -> "Pieces":
        listed = list(pieces)
        return cls(np.frombuffer(b"".join(listed), np.uint8), offsets_of([len(piece) for piece in listed]))

    def checked(self) -> "Pieces":
        """The same pieces, starting at 0 and filling their data, as kernels need them."""
        offsets = np.asarray(self.offsets, np.int64)
        if offsets[0] < 0 or offsets[-1] > len(self.data) or (np.diff(offsets) < 0).any():
            raise ValueError("The offsets of pieces must rise and stay within their data.")
        return Pieces(np.asarray(self.data[offsets[0] : offsets[-1]], np.uint8), offsets - offsets[0])

    def tolist(self) -> list[bytes]:
        data, offsets = self.data.tobytes(), self.offsets.tolist()
        return [data[start:end] for start, end in pairwise(offsets)]


def changed_documents(first: TokenBatch, second: TokenBatch) -> NDArray[np.bool_]:
    """Which documents have different ids in the two batches."""
    changed = first.lengths != second.lengths
    same_length = np.flatnonzero(~changed)
    unequal = first.ids[np.repeat(~changed, first.lengths)] != second.ids[np.repeat(~changed, second.lengths)]
    changed[np.repeat(same_length, first.lengths[same_length])[unequal]] = True
    return changed
