"""Text to ids: checks the input, spreads blocks over threads and gathers their ids."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from tokexp.encoding.added import Allowed
from tokexp.encoding.batch import BLOCK_CHARS, Pieces, TokenBatch, spans
from tokexp.encoding.fast import splitter
from tokexp.encoding.fast.backend import KernelBackend, runs_on_kernel
from tokexp.encoding.fast.pre_tokenizer import PreTokenizer
from tokexp.encoding.fast.threads import in_order
from tokexp.encoding.library_backend import LibraryBackend
from tokexp.encoding.patterns import has_guard, without_prefix_stage
from tokexp.errors import TokexpError, whole_number
from tokexp.formats.hf_stages import GUARDED_TEXT
from tokexp.spec import Spec
from tokexp.util.forks import cached_property
from tokexp.util.jit import Ints
from tokexp.util.memory import fill, resize

DEFAULT_THREADS = 4  # at most: each has a cache of its own to fill and to hold
MAX_THREADS = 64
_FIRST_CAPACITY = 1 << 26  # bytes at most; an allocation this large grows without being copied


def _listed(texts: Iterable[str]) -> list[str]:
    is_table = isinstance(texts, Mapping) or hasattr(texts, "columns")  # iterating would give the names
    if is_table or isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        advice = "Pass one column." if is_table else "For one text, use encode."
        raise TokexpError(f"texts must be a list of str, not a {type(texts).__name__}. {advice}")
    listed = texts if type(texts) is list else list(texts)
    if not all(issubclass(kind, str) for kind in set(map(type, listed))):
        index, value = next(each for each in enumerate(listed) if not isinstance(each[1], str))
        raise TokexpError(f"Text {index} is {type(value).__name__} ({value!r:.40}), not str.")
    return listed


def _thread_count(threads: int | None, chars: int) -> int:
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        threads = min(cores, DEFAULT_THREADS)
    return min(whole_number("threads", threads), MAX_THREADS, 1 + chars // (2 * BLOCK_CHARS))


class _Output:
    """The ids of the blocks so far. A bytearray grows in place, so they never exist twice."""

    def __init__(self, sizes: NDArray[np.int64]) -> None:
        """`sizes` are the texts' lengths. At first there is space for half as many ids, which is usual."""
        self._ids, self._offsets = bytearray(), np.zeros(len(sizes) + 1, np.int64)
        self._count, self._ended = 0, 1
        resize(self._ids, min(2 * int(sizes.sum()), _FIRST_CAPACITY))

    def add(self, ids: Ints, ends: NDArray[np.integer]) -> None:
        """`ends` says where among `ids` each of the block's texts ends."""
        np.add(ends, self._count, out=self._offsets[self._ended : self._ended + len(ends)], dtype=np.int64)
        resize(self._ids, max(len(self._ids), 4 * (self._count + len(ids))))
        fill(self._ids, 4 * self._count, ids.astype(np.int32, copy=False))
        self._count, self._ended = self._count + len(ids), self._ended + len(ends)

    def batch(self) -> TokenBatch:
        resize(self._ids, 4 * self._count)
        return TokenBatch(np.frombuffer(self._ids, np.int32), self._offsets)


class Encoder:
    """Encodes for one Spec. Its tables are built on first use."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec

    @cached_property
    def _backend(self) -> KernelBackend | LibraryBackend:
        has_kernel = runs_on_kernel(without_prefix_stage(self._spec))
        return KernelBackend(self._spec) if has_kernel else LibraryBackend(self._spec)

    @cached_property
    def _guarded(self) -> LibraryBackend | None:
        """For the one run of text that a guarded regex cuts differently from the kernel."""
        return LibraryBackend(self._spec) if has_guard(self._spec) else None

    @cached_property
    def _pre_tokenizer(self) -> PreTokenizer:
        return PreTokenizer(self._spec, quick=False)

    @property
    def jitted(self) -> bool:
        """Whether both splitting and merging run in the kernels."""
        return isinstance(self._backend, KernelBackend) and not self._backend.pre_tokenizer.by_library

    def encode(self, text: str, allow_special: Allowed = False) -> list[int]:
        if not isinstance(text, str):
            raise TokexpError(f"encode takes one str, not {type(text).__name__}. For many, use encode_batch.")
        ids = None if GUARDED_TEXT in text else self._backend.encode_short(text, allow_special)
        return self._encode([text], allow_special, 1).ids.tolist() if ids is None else ids

    def encode_batch(
        self, texts: Iterable[str], allow_special: bool = False, threads: int | None = None
    ) -> TokenBatch:
        return self._encode(_listed(texts), bool(allow_special), threads)

    def encode_parts(self, parts: Sequence[tuple[str, bool]]) -> list[int]:
        """Encode texts joined into one. Special tokens match only inside the parts marked True."""
        text = "".join(part for part, _ in parts)
        is_open = np.repeat([allowed for _, allowed in parts], [len(part) for part, _ in parts])
        segmenter = self._backend.segmenter
        if all(is_open[start:end].all() for start, end in segmenter.special_spans(text)):
            return self.encode(text, True)
        return self.encode(text, lambda start, end: bool(is_open[start:end].all()))

    def _encode(self, texts: list[str], allow_special: Allowed, threads: int | None) -> TokenBatch:
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        backend, output = self._backend, _Output(sizes)
        if self._guarded and any(map(operator.contains, texts, repeat(GUARDED_TEXT))):
            backend = self._guarded
        threads = _thread_count(threads, int(sizes.sum()))
        if isinstance(backend, LibraryBackend):
            for first, last in spans(sizes):
                batch = TokenBatch.from_lists(backend.encode(texts[first:last], allow_special, threads))
                output.add(batch.ids, batch.offsets[1:])
        else:
            blocks = backend.blocks(texts, sizes, allow_special)
            in_order(blocks, backend.engine.buffers, backend.run, output.add, threads)
        return output.batch()

    def pre_tokens(self, texts: Iterable[str]) -> Pieces:
        """The normalized pre-tokens that BPE sees, as UTF-8. Added tokens are left out."""
        return self._pre_tokenizer.pre_tokens(_listed(texts))

    def encode_pieces(self, pieces: Pieces, whole: bool = False) -> TokenBatch:
        """The ids of each piece as it is. BPE honours `ignore_merges` only with `whole`."""
        if isinstance(self._backend, LibraryBackend) and not self._spec.rules.has_merges:
            return TokenBatch.from_lists(self._backend.run_model(list(map(bytes.decode, pieces.tolist()))))
        if not isinstance(self._backend, KernelBackend):
            raise TokexpError(f"{self._spec.name} has no merges that tokexp can run piece by piece.")
        engine = self._backend.piece_engine(whole and self._spec.ignore_merges)
        data, offsets = pieces.checked()
        output = _Output(sizes := np.diff(offsets))
        for first, last in spans(sizes):
            text = splitter.pack([data[offsets[first] : offsets[last]].tobytes()])[0]
            bounds = (offsets[first : last + 1] - offsets[first]).astype(np.int32)
            with engine.buffers() as buffers:
                ids, id_offsets = engine.run(text, bounds, buffers)
                output.add(ids, id_offsets[1:])
        return output.batch()
