"""Drives the kernels over one block of text, in buffers that each thread borrows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokexp.encoding.batch import offsets_of
from tokexp.encoding.fast.cache import Cache, Room
from tokexp.encoding.fast.phrases import Phrases
from tokexp.encoding.fast.splitter import Splitter, by_each
from tokexp.encoding.fast.tables import Tables
from tokexp.spec import Spec
from tokexp.util.jit import Bytes, Ints
from tokexp.util.memory import reserved

_BUFFER_BYTES = 1 << 22  # larger blocks are rare, and get buffers of their own


class Buffers(NamedTuple):
    cache: Cache
    room: Room
    text: Bytes  # for a block's UTF-8


def _room(size: int) -> Room:
    return reserved(size, np.int32), reserved(size, np.int32), reserved(size, np.int32)


class Engine:
    """Each call borrows its own buffers from a pool, so threads share nothing that changes, and no lock
    exists for a fork to copy."""

    def __init__(
        self, spec: Spec, tables: Tables, splitters: Sequence[Splitter], phrases: Phrases | None = None
    ) -> None:
        self.model, self.splitters, self.phrases = tables.model, splitters, phrases
        self._pool: list[Buffers] = []
        self._unknown, self._unk_id = len(spec.tokens), spec.unk_id
        self._fuse = spec.fuse_unk or spec.sentencepiece is not None
        self._leftovers = None
        if tables.leftovers:
            lists = [tables.leftovers.get(index, [index]) for index in range(len(tables.spellings))]
            self._leftovers = np.concatenate(lists).astype(np.int32), offsets_of(list(map(len, lists)))

    @contextmanager
    def buffers(self) -> Iterator[Buffers]:
        """After an error or an interrupt they do not go back, since their cache may be half written."""
        try:
            buffers = self._pool.pop()
        except IndexError:
            cache = Cache(self.phrases.words if self.phrases else self.model)
            buffers = Buffers(cache, _room(_BUFFER_BYTES), reserved(_BUFFER_BYTES, np.uint8))
        yield buffers
        self._pool.append(buffers)

    def run(self, text: NDArray[np.uint8], offsets: Ints, buffers: Buffers) -> tuple[Ints, Ints]:
        """The ids of packed segments and each segment's offset among them. The ids live in `buffers`."""
        size = max(len(text), len(offsets))
        cache, room = buffers.cache, buffers.room if size <= _BUFFER_BYTES else _room(size)
        if self.phrases is None:
            cuts, id_offsets = by_each(self.splitters, text, offsets, room[0], room[2]), room[2]
            cache.encode(text, cuts, room[1], id_offsets)
        else:
            cuts, id_offsets = self.phrases.encode(text, offsets, cache, room)
        id_offsets = id_offsets[cuts.searchsorted(offsets)]
        ids = room[1][: id_offsets[-1]]
        return (ids, id_offsets) if self._leftovers is None else self._settle(ids, id_offsets)

    def _settle(self, ids: Ints, id_offsets: Ints) -> tuple[Ints, Ints]:
        """Replace stand-ins and unused tokens, and fuse neighbouring unknowns within each segment."""
        assert self._leftovers is not None
        flat, starts = self._leftovers
        counts = starts[ids + 1] - starts[ids]
        moved = offsets_of(counts)
        ids, new_id_offsets = (
            flat[np.repeat(starts[ids] - moved[:-1], counts) + np.arange(moved[-1])],
            moved[id_offsets],
        )
        unknown = ids == self._unknown
        if unknown.any():
            ids[unknown] = self._unk_id
            repeated = np.zeros(len(ids) + 1, np.bool_)
            repeated[1:-1] = unknown[1:] & unknown[:-1] & self._fuse
            repeated[new_id_offsets] = False
            ids, new_id_offsets = ids[~repeated[:-1]], offsets_of(~repeated[:-1])[new_id_offsets]
        return ids, new_id_offsets.astype(np.int32)
