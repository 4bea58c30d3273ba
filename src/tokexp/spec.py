"""A tokenizer as immutable plain data. Formats read and write it, encoders run it, edits copy it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tokexp.errors import TokexpError
from tokexp.kinds import KINDS, Kind
from tokexp.kinds import SPACE as SPACE
from tokexp.util.forks import cached_property

MAX_IDS = 2_000_000
MAX_MERGES = 2_000_000
MAX_TOKEN_CHARS = 4_096

LEFT, RIGHT, RESULT, PRIORITY = range(4)  # the columns of Spec.merges
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # SentencePiece's piece types

RESERVED_NAME = re.compile(r"[<\[].*(reserved|unused|placeholder|SPECIAL_|control_)\D*\d+.*[>\]]")
_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")


@dataclass(frozen=True)
class AddedToken:
    """A token matched in the text before BPE runs. The flags mean what they mean in tokenizer.json."""

    id: int
    content: str
    special: bool = True
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False
    in_vocab: bool = False  # the model's own vocabulary lists it too, under the same id


@dataclass(frozen=True, eq=False)
class SentencePieceData:
    """What a .model holds besides its pieces' text. The arrays have one entry for every id.

    Tokens added on top of the model are CONTROL rows with score 0.
    """

    settings: bytes  # the serialized ModelProto without its pieces
    scores: NDArray[np.float32]
    types: NDArray[np.uint8]
    add_dummy_prefix: bool
    remove_extra_whitespaces: bool
    escape_whitespaces: bool
    whitespace_as_suffix: bool
    precompiled: bool  # it has a precompiled normalizer or denormalizer


@dataclass(frozen=True, eq=False)
class Spec:
    """Everything that decides a tokenizer's ids. Change it with `dataclasses.replace`, never in place.

    `kind` names one of `kinds.KINDS`, which `rules` gives. `origin` names the library whose behaviour is
    followed.
    """

    kind: Literal["bytes", "chars", "unigram", "wordpiece"]
    origin: Literal["hf", "tiktoken", "sentencepiece"]
    name: str  # for messages and tables; never a full path
    tokens: tuple[str | None, ...]  # by id, added tokens included; None where an id is unused
    # One row for each pair: left id, right id, result id, priority. Sorted by priority, lowest (first
    # to merge) on top. Equal priorities tie, and the leftmost pair in the text wins.
    merges: NDArray[np.int32]
    added: tuple[AddedToken, ...] = ()  # in id order
    ignore_merges: bool = False
    byte_fallback: bool = False
    unk_id: int | None = None
    fuse_unk: bool = False
    # tokenizer.json's normalizer, pre_tokenizer, post_processor, decoder, truncation and padding. For
    # origin "sentencepiece" the normalizer, pre_tokenizer and decoder follow from `sentencepiece` instead.
    pipeline: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)  # tokenizer_config.json, with the chat template
    sentencepiece: SentencePieceData | None = None  # set exactly when origin is "sentencepiece"
    # Fields of tokenizer.json's model that only `tokenizers` runs: subword affixes, Unigram scores.
    model_extras: Mapping[str, Any] = field(default_factory=dict)
    presets: Mapping[str, Any] = field(default_factory=dict)  # JSON data: chat format, id families

    def __post_init__(self) -> None:
        self.merges.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # without cached look-ups

    @cached_property
    def rules(self) -> Kind:
        """How this kind of model spells, encodes and grows."""
        return KINDS[self.kind].for_model(self.model_extras)

    @property
    def missing_bytes(self) -> list[int]:
        """The bytes that should have a token and do not, so that text which holds one is damaged."""
        needed = range(256) if self.rules.needs_every_byte(self.byte_fallback) else ()
        return [byte for byte in needed if self.rules.byte_token(byte) not in self.vocab]

    @property
    def scores(self) -> NDArray[np.floating] | None:
        """Each id's score, for a SentencePiece or Unigram model."""
        if self.sentencepiece is not None:
            return self.sentencepiece.scores
        if "scores" not in self.model_extras:
            return None
        listed = np.array(self.model_extras["scores"], np.float64)
        return np.pad(listed, (0, len(self.tokens) - len(listed)))  # tokens added on top score 0

    @property
    def space_ends_words(self) -> bool:
        """Whether a space belongs to the word before it, as in a few SentencePiece models."""
        return self.sentencepiece is not None and self.sentencepiece.whitespace_as_suffix

    def ids_of_type(self, *types: int) -> list[int]:
        """The ids with these SentencePiece types. A tokenizer of another origin has none."""
        model = self.sentencepiece
        return [] if model is None else np.flatnonzero(np.isin(model.types, types)).tolist()

    @cached_property
    def added_by_id(self) -> Mapping[int, AddedToken]:
        return {token.id: token for token in self.added}

    @cached_property
    def added_ids(self) -> Mapping[str, int]:
        return {token.content: token.id for token in self.added}

    @cached_property
    def vocab(self) -> Mapping[str, int]:
        """The model's own vocabulary: every token but the added ones that it does not list."""
        tokens = list(self.tokens)
        for token in self.added:
            if not token.in_vocab:
                tokens[token.id] = None
        vocab: dict[Any, int] = dict(zip(tokens, range(len(tokens)), strict=True))
        vocab.pop(None, None)
        return vocab

    @cached_property
    def pairs(self) -> Mapping[tuple[int, int], tuple[int, int]]:
        """(left id, right id) to (priority, result id)."""
        return {(left, right): (priority, result) for left, right, result, priority in self.merges.tolist()}

    @cached_property
    def ordinary(self) -> NDArray[np.bool_]:
        """Which ids are text that BPE should build: not added, control, unknown, byte-fallback or unused."""
        mask = np.array([token is not None for token in self.tokens], dtype=np.bool_)
        if self.sentencepiece is not None:
            mask &= self.sentencepiece.types == NORMAL
        mask[list(self.added_by_id)] = False
        mask[list(self.byte_pieces)] = False
        if self.unk_id is not None:
            mask[self.unk_id] = False
        mask.flags.writeable = False
        return mask

    @cached_property
    def byte_pieces(self) -> Mapping[int, int]:
        """The byte that each `<0xNN>` id falls back to."""
        if not self.byte_fallback:
            return {}
        names = ((index, token) for index, token in enumerate(self.tokens) if token and token[0] == "<")
        return {index: int(token[3:5], 16) for index, token in names if _BYTE_PIECE.fullmatch(token)}

    def spell(self, text: str) -> str:
        """Write plain text as this vocabulary does: `" é"` is `"ĠÃ©"` or `"▁é"`."""
        return self.rules.spell(text)

    def token_bytes(self, token_id: int) -> bytes:
        """The text that an id stands for, which may begin or end inside a character."""
        token = self.tokens[token_id] or ""
        added = self.added_by_id.get(token_id)
        if added is not None and (added.special or not added.in_vocab):
            return token.encode()
        if not self.rules.byte_level and token_id in self.byte_pieces:
            return bytes([self.byte_pieces[token_id]])
        try:
            return self.rules.unspell(token)
        except TokexpError:  # an entry that no text can produce; HF decodes it as written
            return token.encode()

    def token_text(self, token_id: int) -> str:
        """`token_bytes` for people to read: a fragment of a character shows as `\\xe0`."""
        return self.token_bytes(token_id).decode(errors="backslashreplace")
