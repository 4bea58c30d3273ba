"""Encoding on the numba kernels: whether a tokenizer can, and how its texts become blocks."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokexp import bytemap
from tokexp.encoding.added import Allowed
from tokexp.encoding.batch import BLOCK_CHARS, spans
from tokexp.encoding.fast import phrases, short_texts, splitter, tables
from tokexp.encoding.fast.engine import Buffers, Engine
from tokexp.encoding.fast.kernel_tables import MAX_PIECE
from tokexp.encoding.fast.pre_tokenizer import PreTokenizer
from tokexp.encoding.fast.start_kernel import DROPPED
from tokexp.encoding.pair_table import NEVER
from tokexp.formats import hf_stages
from tokexp.spec import LEFT, RIGHT, Spec
from tokexp.util.forks import cached_property
from tokexp.util.jit import Ints

_SHORT = 2_000  # characters; at most MAX_PIECE bytes, and from here on the cache is worth its overhead
_SEARCH = 256  # characters to try, at each block's end, for a place to cut a long text


class Block(NamedTuple):
    segments: list[str]
    added: list[tuple[int, int]]  # (an empty segment, the added token that stands there)
    ends: list[int] | None  # how many segments lie before each text's end; None if each is one text


def runs_on_kernel(spec: Spec) -> bool:
    """Whether the kernel gives exactly this tokenizer's ids. If not, its own library encodes."""
    if not spec.rules.has_merges or any(spec.model_extras.values()):
        return False
    if spec.sentencepiece is not None:
        return True
    normalizers = hf_stages.steps(spec.pipeline.get("normalizer"))
    splits = hf_stages.steps(spec.pipeline.get("pre_tokenizer"))
    kinds = {step.get("type") for step in splits}
    if normalizers and any(step.get("prepend_scheme") == "first" for step in splits):
        return False  # "first" then depends on offsets that the normalizer tracks
    if spec.rules.byte_level and ("ByteLevel" not in kinds or "Metaspace" in kinds):
        return False
    if spec.unk_id is not None and (spec.merges[:, [LEFT, RIGHT]] == spec.unk_id).any():
        return False
    lacking = spec.missing_bytes if spec.byte_fallback else []
    # A character-level model needs no fallback for an ASCII character that it has a token for.
    return all(not spec.rules.byte_level and byte < 0x80 and chr(byte) in spec.vocab for byte in lacking)


class KernelBackend:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.pre_tokenizer = PreTokenizer(spec, quick=True)
        self.segmenter = self.pre_tokenizer.segmenter
        self._tables = tables.shared(spec, self.segmenter.keeps_spaces)
        self._across = None
        # Text is cut wherever no merge reaches across, so that the cache works without a pre-tokenizer.
        # That would join up dropped characters' neighbours wrongly, and confuse a whole look-up.
        if spec.rules.marks_spaces and not spec.ignore_merges and self._tables.model.symbols[-1] != DROPPED:
            self._across = tables.first_across(spec, self._tables)
        self._cuts = [] if self._across is None else [splitter.for_byte_pairs(self._across == NEVER)]
        by_words = phrases.plan(spec, self._tables, self.pre_tokenizer, self._across)
        self.engine = Engine(spec, self._tables, self.pre_tokenizer.splitters + self._cuts, by_words)
        self._piece_engines: dict[bool, Engine] = {}
        # Whether each text is one segment: without, and with, special tokens allowed.
        self._simple = [
            not (self.pre_tokenizer.by_library or self.segmenter.finds_tokens(on)) for on in (False, True)
        ]
        self._short = -1 if self._tables.leftovers else _SHORT
        self._verbatim = self._simple[False] and not self.pre_tokenizer.changes_text

    @cached_property
    def _in_one_call(self) -> Callable[[bytes], list[int]]:
        return short_texts.bind(self._tables.model, splitter.all_tables(self.engine.splitters))

    def encode_short(self, text: str, allow_special: Allowed) -> list[int] | None:
        """The ids of a short text that is one segment; None for any other."""
        if len(text) > self._short:
            return None
        if allow_special or not self._verbatim:
            if not self._one_segment_each([text], allow_special):
                return None
            (text,) = self.pre_tokenizer.whole_texts([text])
            if len(text) > MAX_PIECE // 4:  # a normalizer may lengthen it
                return None
        return self._in_one_call(text.encode() if text.isascii() else bytemap.utf8(text))

    def _may_cut(self, before: str, after: str) -> bool:
        """Whether a segment can be cut between two characters, and its halves encoded apart."""
        if self.pre_tokenizer.rule is not None:
            return splitter.always_cuts(self.pre_tokenizer.rule, before, after)
        if self._across is None or self._tables.model.symbols[ord(after)] >= len(self._spec.tokens):
            return False  # an unknown character may fuse with the one before
        return bool(self._across[bytemap.utf8(before)[-1], bytemap.utf8(after)[0]] == NEVER)

    def _slices(self, text: str) -> Iterator[str]:
        """A long segment in block-sized parts, so that memory stays flat and threads can share it."""
        start = 0
        for mark in range(BLOCK_CHARS, len(text) - _SEARCH, BLOCK_CHARS):
            candidates = range(mark, mark + _SEARCH)
            cut = next((at for at in candidates if self._may_cut(text[at - 1], text[at])), None)
            if cut is None and self.pre_tokenizer.rule is not None:
                cut = splitter.cut_in_digits(self.pre_tokenizer.rule, text, start, mark)
            if cut is not None:
                yield text[start:cut]
                start = cut
        yield text[start:]

    def blocks(self, texts: list[str], sizes: NDArray[np.int64], allow_special: Allowed) -> Iterator[Block]:
        """The texts, ready for `run`, in blocks that fit the processor's cache."""
        for first, last in spans(sizes):
            some = texts[first:last]
            if sizes[first:last].sum() <= 2 * BLOCK_CHARS and self._one_segment_each(some, allow_special):
                yield Block(self.pre_tokenizer.whole_texts(some), [], None)
            else:
                yield from self._mixed_blocks(some, allow_special)

    def _one_segment_each(self, texts: list[str], allow_special: Allowed) -> bool:
        if self._simple[bool(allow_special)]:
            return True
        return not (self.pre_tokenizer.by_library or any(map(self.segmenter.may_find_token, texts)))

    def _mixed_blocks(self, texts: list[str], allow_special: Allowed) -> Iterator[Block]:
        segments: list[str] = []
        added: list[tuple[int, int]] = []
        ends: list[int] = []
        size = 0
        for text in texts:
            for item in self.pre_tokenizer.segments(text, allow_special):
                if isinstance(item, int):
                    added.append((len(segments), item))
                for segment in [""] if isinstance(item, int) else item:
                    for part in self._slices(segment) if len(segment) > BLOCK_CHARS else [segment]:
                        segments.append(part)
                        if (size := size + len(part) + 1) > BLOCK_CHARS:
                            yield Block(segments, added, ends)
                            segments, added, ends, size = [], [], [], 0
            ends.append(len(segments))
        yield Block(segments, added, ends)

    def run(self, block: Block, buffers: Buffers) -> tuple[Ints, Ints]:
        """A block's ids, and where among them each of its texts ends."""
        ids, id_offsets = self.engine.run(*self.pre_tokenizer.packed(block.segments, buffers.text), buffers)
        if block.added:
            segments, tokens = np.array(block.added).T
            ids = np.insert(ids, id_offsets[segments], tokens)
            id_offsets = id_offsets + segments.searchsorted(np.arange(len(id_offsets)))
        return ids, id_offsets[1:] if block.ends is None else id_offsets[block.ends]

    def piece_engine(self, whole: bool) -> Engine:
        """An engine for pieces that are pre-tokens already."""
        if whole not in self._piece_engines:
            model = self._tables.model
            chosen = self._tables._replace(model=model if whole else model._replace(whole=model.whole[:0]))
            self._piece_engines[whole] = Engine(self._spec, chosen, self._cuts)
        return self._piece_engines[whole]
