"""The cases in which no tokenizer.json can equal SentencePiece: texts that show them, and their causes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import sentencepiece
import tokenizers

from tokexp.formats import sentencepiece_model
from tokexp.formats.sentencepiece_to_hf import pieces
from tokexp.spec import NORMAL, RESULT, SPACE, UNUSED, USER_DEFINED, Spec
from tokexp.util.forks import cached_property

NORMALIZER = "tokenizers runs the precompiled normalizer in its own way, and can drop combining marks"
SHIELDED_PIECE = "SentencePiece keeps a user-defined piece from its normalizer, and tokenizers cannot"
EQUAL_PATHS = "two ways to cut the text have the same score, and the libraries round differently"
TIED_SCORES = "pieces with tied scores overlap, and a ranked list of merges has no ties"
MISSING_CHARACTER = "a piece holds a character that is no piece itself, which tokenizers cannot merge"
UNUSED_PIECE = "the model has unused pieces, which tokenizers treats as ordinary ones"
DENORMALIZER = "the model rewrites text after decoding it, which no decoder of tokenizers can do"
DECODER = "its decoder cannot follow this model's rules for spaces and unknown pieces"

_PER_CAUSE = 200


class Gaps:
    """Explains the differences between a SentencePiece model and `converted`, its `tokenizers.Tokenizer`."""

    def __init__(self, spec: Spec, converted: tokenizers.Tokenizer) -> None:
        assert spec.sentencepiece is not None
        self._spec, self._model, self._converted = spec, spec.sentencepiece, converted
        self._processor = sentencepiece_model.to_processor(spec)
        self._unused, self._user_defined = pieces(spec, UNUSED), pieces(spec, USER_DEFINED)
        self._normal = set(spec.ids_of_type(NORMAL))

    def probes(self) -> list[str]:
        """Texts that are likely to show each gap that this model has."""
        texts = ["º\u0301", "\u1100\u1161\u11a8 ｶﾞ", *self._unused[:_PER_CAUSE]]
        texts += [f"a{piece}{piece} {piece}" for piece in self._user_defined[:_PER_CAUSE]]
        texts += [char * length for char in "a0.-_=x中" for length in (3, 5, 7, 10, 21, 50)]
        if self._spec.kind == "chars":
            texts += islice(filter(self._lacks_character, pieces(self._spec, NORMAL)), _PER_CAUSE)
            texts += self._overlapping_ties()
        return [text.replace(SPACE, " ") for text in texts]

    def cause(self, text: str, theirs: list[int]) -> str | None:
        """Why `converted` gave the ids `theirs` for a text. None means that no known gap explains it."""
        normalized = self._processor.normalize(text)
        if self._normalized(text) != normalized:
            if any(piece in text and self._is_altered(piece) for piece in self._user_defined):
                return SHIELDED_PIECE
            return NORMALIZER if self._model.precompiled else None
        if any(piece in normalized for piece in self._unused):
            return UNUSED_PIECE
        ours = self._processor.encode(text)
        if self._spec.kind == "unigram":
            return EQUAL_PATHS if self._score_the_same(ours, theirs) else None
        if any(self._lacks_character(self._spec.tokens[at] or "") for at in ours if at in self._normal):
            return MISSING_CHARACTER
        return TIED_SCORES if ours != theirs == self._without_ties.encode(text) else None

    def unequal_decodings(self, texts: list[str]) -> Iterator[tuple[str, str, str, str]]:
        """For each text whose ids the two libraries decode differently: the cause, it, and both results."""
        rewrites = sentencepiece_model.parse(self._model.settings).denormalizer_spec.precompiled_charsmap
        ids = self._processor.encode(texts)
        theirs = self._converted.decode_batch(ids, skip_special_tokens=False)
        for text, ours, found in zip(texts, self._processor.decode(ids), theirs, strict=True):
            if ours != found:
                yield DENORMALIZER if rewrites else DECODER, text, ours, found

    def _normalized(self, text: str) -> str:
        return self._converted.normalizer.normalize_str(text)

    def _is_altered(self, piece: str) -> bool:
        return self._normalized(f"|{piece}|") != self._processor.normalize(f"|{piece}|")

    def _lacks_character(self, piece: str) -> bool:
        return any(char not in self._spec.vocab for char in piece)

    def _score_the_same(self, ours: list[int], theirs: list[int]) -> bool:
        if not set(theirs) - set(ours) <= self._normal:
            return False
        totals = [math.fsum(self._model.scores[ids].tolist()) for ids in (ours, theirs)]
        same_text = self._processor.decode(ours) == self._processor.decode(theirs)
        return same_text and math.isclose(*totals, rel_tol=1e-6)  # SentencePiece adds in float32

    @cached_property
    def _without_ties(self) -> sentencepiece.SentencePieceProcessor:
        """The model with its ties broken as the list of merges breaks them."""
        scores = np.zeros_like(self._model.scores)
        order = list(dict.fromkeys(self._spec.merges[:, RESULT].tolist()))
        scores[order] = -np.arange(len(order))
        untied = replace(self._spec, sentencepiece=replace(self._model, scores=scores))
        return sentencepiece_model.to_processor(untied)

    def _overlapping_ties(self) -> list[str]:
        """`aba` for the tied pieces `ab` and `ba`."""
        merged = [piece for piece in pieces(self._spec, NORMAL) if len(piece) > 1]
        starting = defaultdict(list)
        for piece in merged:
            starting[self._model.scores[self._spec.vocab[piece]], piece[0]].append(piece)
        overlaps = (
            first + second[1:]
            for first in merged
            for second in starting.get((self._model.scores[self._spec.vocab[first]], first[-1]), [])[:4]
            if first != second
        )
        return list(islice(overlaps, _PER_CAUSE))
