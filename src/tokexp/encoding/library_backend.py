"""Encoding by the source's own library, for Unigram, WordPiece and the stages that no kernel matches."""

import json

import tokenizers

from tokexp.encoding import stages
from tokexp.encoding.added import Allowed
from tokexp.encoding.fast.splitter import encode_all
from tokexp.encoding.segments import Segmenter
from tokexp.errors import library_errors
from tokexp.formats import hf_json, sentencepiece_model
from tokexp.spec import Spec


class LibraryBackend:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._built: dict[bool, tokenizers.Tokenizer] = {}
        self.segmenter = Segmenter(spec, quick=False)

    def _tokenizer(self, allow_special: bool) -> tokenizers.Tokenizer:
        if allow_special not in self._built:
            content = hf_json.to_dict(self._spec) | {"truncation": None, "padding": None}
            content = content if allow_special else hf_json.with_specials_hidden(content)
            tokenizer = tokenizers.Tokenizer.from_str(json.dumps(content))
            tokenizer.encode_special_tokens = not allow_special
            self._built[allow_special] = tokenizer
        return self._built[allow_special]

    def _run(self, texts: list[str], allow_special: bool, threads: int) -> list[list[int]]:
        if self._spec.sentencepiece is not None:
            return stages.processor(self._spec).encode(texts, num_threads=threads) if texts else []
        tokenizer = self._tokenizer(allow_special)
        with library_errors(f"`tokenizers` failed to encode a text with {self._spec.name}"):
            if threads == 1:
                return [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
            return [each.ids for each in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def run_model(self, pieces: list[str]) -> list[list[int]]:
        """The ids of normalized pieces, from the model alone."""
        if self._spec.sentencepiece is not None:
            bare = stages.once(self._spec, "bare", lambda: sentencepiece_model.to_bare_processor(self._spec))
            return bare.encode(pieces, num_threads=1) if pieces else []
        model = self._tokenizer(allow_special=False).model
        with library_errors(f"`tokenizers` failed to encode a text with {self._spec.name}"):
            return [[token.id for token in model.tokenize(piece)] for piece in pieces]

    def encode_short(self, text: str, allow_special: Allowed) -> None:
        """A library has no shortcut for short texts."""

    def encode(self, texts: list[str], allow_special: Allowed, threads: int) -> list[list[int]]:
        encode_all(texts)  # for its clear error on a surrogate
        finds_its_own = self._spec.sentencepiece is None and not callable(allow_special)
        if finds_its_own or not self.segmenter.finds_tokens(allow_special):
            return self._run(texts, allow_special is True, threads)
        items = [[item for _, item in self.segmenter.raw_items(text, allow_special)] for text in texts]
        stretches = [item for listed in items for item in listed if isinstance(item, str)]
        encoded = iter(self._run(stretches, False, threads))
        return [
            [each for item in listed for each in (next(encoded) if isinstance(item, str) else [item])]
            for listed in items
        ]
