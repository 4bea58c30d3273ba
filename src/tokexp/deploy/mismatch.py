"""Where two encodings of one text part ways, and which stage is at fault."""

import re
from collections.abc import Collection, Sequence
from itertools import zip_longest
from typing import NamedTuple

from tokexp.encoding import stages
from tokexp.runtimes.base import Library
from tokexp.spec import SPACE, USER_DEFINED, Spec
from tokexp.tokenizer import Tokenizer, encoder_of
from tokexp.util.forks import cached_property

_CONTEXT_TOKENS = 6


class Mismatch(NamedTuple):
    stage: str  # "added tokens", "normalizer", "pre-tokenizer" or "model"
    position: int  # of the first token that differs
    context: str  # the text around it
    ours: str | None  # vocabulary entries; None where that side has ended
    theirs: str | None
    our_id: int | None
    their_id: int | None


class MismatchFinder:
    """Explains the mismatches between a tokenizer and one library."""

    def __init__(self, tok: Tokenizer, library: Library) -> None:
        self._tok, self._library = tok, library

    def explain(self, text: str, ours: list[int], theirs: list[int]) -> Mismatch:
        pairs = enumerate(zip_longest(ours, theirs))
        position, (our_id, their_id) = next((at, pair) for at, pair in pairs if pair[0] != pair[1])
        around = ours[max(0, position - _CONTEXT_TOKENS) : position + _CONTEXT_TOKENS]
        return Mismatch(
            self._stage(text, ours, theirs),
            position,
            b"".join(map(self._tok.token_bytes, around)).decode(errors="ignore") or text[:40],
            None if our_id is None else self._tok.id_to_token(our_id),
            None if their_id is None else self._library.token(their_id),
            our_id,
            their_id,
        )

    @cached_property
    def _added_ids(self) -> set[int]:
        spec = self._tok.spec
        return {*spec.added_by_id, *spec.ids_of_type(USER_DEFINED)}

    def _stage(self, text: str, ours: list[int], theirs: list[int]) -> str:
        """The library's model is given our pre-tokens. If it then agrees, the fault lies before it."""
        spec, library = self._tok.spec, self._library
        unknown = {spec.unk_id}  # it may be listed as added, but it comes from the model
        if _only(ours, self._added_ids, unknown) != _only(theirs, library.added_ids, unknown):
            return "added tokens"
        pre_tokens = encoder_of(self._tok).pre_tokens([text]).tolist()
        modelled = [each for piece in pre_tokens for each in library.run_model(piece.decode())]
        if self._from_model(modelled) != self._from_model(ours):
            return "model"
        normalized = [stages.normalize(spec, text), library.normalize(text)]
        if _has_pre_tokenizer(spec) != library.has_pre_tokenizer:
            # One side marks spaces and adds the first in its normalizer, the other in its pre-tokenizer.
            normalized = [each.replace(SPACE, " ").lstrip(" ") for each in normalized]
        if normalized[0] != normalized[1]:
            return "normalizer"
        # With the same tokens found, only the spaces that they take or leave around them can differ.
        has_added = _only(ours, self._added_ids, unknown)
        return "added tokens" if has_added and self._agree_apart(text, has_added) else "pre-tokenizer"

    def _from_model(self, ids: list[int]) -> list[int]:
        return [each for each in ids if each not in self._added_ids]

    def _agree_apart(self, text: str, added: list[int]) -> bool:
        """Whether both sides agree on each stretch of text between the added tokens."""
        stretches = re.split("|".join(re.escape(self._tok.id_to_token(each)) for each in added), text)
        return list(self._tok.encode_batch(stretches)) == self._library.encode_lists(stretches)


def _only(ids: Sequence[int], wanted: Collection[int], unwanted: Collection[int | None]) -> list[int]:
    return [each for each in ids if each in wanted and each not in unwanted]


def _has_pre_tokenizer(spec: Spec) -> bool:
    return spec.pipeline.get("pre_tokenizer") is not None
