"""Chooses between the jitted splitters and the pre-tokenizer of `tokenizers`."""

from collections.abc import Iterator

import numpy as np

from tokexp import bytemap
from tokexp.encoding import patterns, stages
from tokexp.encoding.added import Allowed
from tokexp.encoding.batch import Pieces
from tokexp.encoding.fast import splitter
from tokexp.encoding.segments import Segmenter, plain_metaspace
from tokexp.spec import SPACE, Spec
from tokexp.util.jit import Bytes, Ints


class PreTokenizer:
    """Text to the segments that the jitted splitters take, or to whole pre-tokens if none applies."""

    def __init__(self, spec: Spec, quick: bool) -> None:
        self.spec, self.segmenter = spec, Segmenter(spec, quick)
        self.rule: patterns.SplitRule | None = None
        self.splitters: list[splitter.Splitter] = []
        self._leads = {True: False, False: False}  # whether a first, or a later, stretch gets a space
        self.by_library = bool(spec.pipeline.get("pre_tokenizer"))
        if (found := patterns.split_stages(spec)) and not self._fuses_bytes():
            earlier, rule, byte_level = found
            leads = byte_level.get("add_prefix_space", True)
            self.splitters = [] if earlier and leads else splitter.for_stages(earlier, rule)
            if self.splitters:
                self.rule, self.by_library, self._leads = rule, False, {True: leads, False: leads}
        elif self.segmenter.keeps_spaces and self.by_library and (metaspace := plain_metaspace(spec)):
            scheme = metaspace["prepend_scheme"]
            self.by_library, self._leads = False, {True: scheme != "never", False: scheme == "always"}

    @property
    def changes_text(self) -> bool:
        return self.segmenter.has_normalizer or self._leads[True]

    def _fuses_bytes(self) -> bool:
        """Unknowns fuse within a pre-token only, and the engine knows no unit smaller than a segment."""
        return self.spec.fuse_unk and bool(self.spec.missing_bytes)

    def _led(self, text: str, first: bool) -> str:
        spaces = (" ", SPACE) if self.spec.rules.marks_spaces else " "
        return " " + text if self._leads[first] and text and not text.startswith(spaces) else text

    def segments(self, text: str, allow_special: Allowed) -> Iterator[int | list[str]]:
        """Ids of added tokens, and between them the text for the splitters or the library's pre-tokens."""
        for item in self.segmenter.items(text, allow_special):
            if isinstance(item, int):
                yield item
            else:
                yield stages.split_normalized(self.spec, *item) if self.by_library else [self._led(*item)]

    def whole_texts(self, texts: list[str]) -> list[str]:
        """`segments` for many texts at once, when no token is looked for and the splitters are jitted."""
        texts = self.segmenter.normalize_all(texts)
        return [self._led(text, True) for text in texts] if self._leads[True] else texts

    def packed(self, segments: list[str], room: Bytes | None = None) -> tuple[Bytes, Ints]:
        """The bytes of some segments as kernels take them, perhaps in `room`, and their offsets."""
        if self.by_library and self.spec.rules.byte_level:
            return splitter.pack(list(map(bytemap.to_bytes, segments)))
        if room is None:
            return splitter.pack(splitter.encode_all(segments))
        return splitter.pack_texts(segments, room)

    def pre_tokens(self, texts: list[str]) -> Pieces:
        if self.by_library or self.segmenter.finds_tokens(False):
            items = (item for text in texts for item in self.segments(text, False))
            segments = [segment for item in items if not isinstance(item, int) for segment in item]
        else:
            segments = self.whole_texts(texts)
        text, offsets = self.packed(list(filter(None, segments)))
        for split in self.splitters:
            offsets = split(text, offsets)
        return Pieces(text[: offsets[-1]], offsets.astype(np.int64))
