"""The kinds of model. Each answers for itself how it spells tokens, how it encodes and how it grows.

`Spec.rules` gives a tokenizer's kind. A new kind is one class here, and one entry in `KINDS`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Mapping
from typing import Any, NamedTuple

from tokexp import bytemap

SPACE = "▁"

_ONE_FRAGMENT = re.compile(rb"[\xc2-\xf4]?[\x80-\xbf]*")


class MissingSymbol(NamedTuple):
    token: str
    seen: float  # how often the corpus holds it
    gain: float  # how many tokens it would save by itself


class Kind(ABC):
    label: str  # for messages
    symbol: str  # what encoding starts from, for messages
    has_merges: bool  # it encodes by BPE; otherwise its own library encodes
    byte_level = False  # tokens are spelled through `bytemap`, so they can hold part of a character
    marks_spaces = False  # tokens spell a space as `▁`
    marks_word_starts = False  # pieces hold no spaces: a token's spelling tells whether it starts one

    def for_model(self, model_extras: Mapping[str, Any]) -> "Kind":
        """This kind with the settings of one model."""
        return self

    @abstractmethod
    def spell(self, text: str) -> str:
        """Plain text as the vocabulary writes it: `" é"` is `"ĠÃ©"` or `"▁é"`."""

    @abstractmethod
    def spell_bytes(self, data: bytes) -> str:
        """`spell` for UTF-8. A kind that cannot hold part of a character raises UnicodeDecodeError."""

    @abstractmethod
    def unspell(self, token: str) -> bytes:
        """The plain text of a token, as UTF-8. A TokexpError means that no text is spelled so."""

    @abstractmethod
    def to_piece(self, token: str) -> bytes:
        """A token as it stands in a piece, which is normalized text: there a `▁` is still a `▁`."""

    @abstractmethod
    def from_piece(self, piece: bytes) -> str:
        """The inverse of `to_piece`."""

    @abstractmethod
    def byte_token(self, byte: int) -> str:
        """The entry that stands for one byte."""

    @abstractmethod
    def needs_every_byte(self, byte_fallback: bool) -> bool:
        """Whether text is lost unless all 256 `byte_token`s are in the vocabulary."""

    @abstractmethod
    def misreads(self, name: str) -> bool:
        """Whether Hugging Face's decoder would take an added token's characters for this spelling."""

    @abstractmethod
    def missing_symbols(
        self, vocab: Container[str], byte_fallback: bool, characters: Mapping[str, float]
    ) -> list[MissingSymbol]:
        """The single symbols to add before any merge, given how often a corpus holds each character."""

    def keeps_digits_apart(self, vocab: Collection[str]) -> bool:
        """Whether new tokens must not join a digit to anything, although no pre-tokenizer stops them."""
        return False

    def mixes_fragments(self, token: str) -> bool:
        """Whether a token joins part of one character to another character."""
        data = self.unspell(token)
        return data.decode(errors="ignore").encode() != data and not _ONE_FRAGMENT.fullmatch(data)


class ByteLevelBPE(Kind):
    """GPT-2, Llama 3 and Qwen: merges over the bytes of UTF-8."""

    label, symbol, has_merges, byte_level = "byte-level BPE", "byte", True, True

    def spell(self, text: str) -> str:
        return bytemap.to_unicode(text)

    def spell_bytes(self, data: bytes) -> str:
        return bytemap.to_unicode(data)

    def unspell(self, token: str) -> bytes:
        return bytemap.to_bytes(token)

    def to_piece(self, token: str) -> bytes:
        return bytemap.to_bytes(token)

    def from_piece(self, piece: bytes) -> str:
        return bytemap.to_unicode(piece)

    def byte_token(self, byte: int) -> str:
        return bytemap.ALPHABET[byte]

    def needs_every_byte(self, byte_fallback: bool) -> bool:
        return True

    def misreads(self, name: str) -> bool:
        return not name.isascii() and set(name).issubset(bytemap.ALPHABET)

    def missing_symbols(
        self, vocab: Container[str], byte_fallback: bool, characters: Mapping[str, float]
    ) -> list[MissingSymbol]:
        totals = dict.fromkeys((symbol for symbol in bytemap.ALPHABET if symbol not in vocab), 0.0)
        for character, seen in characters.items():
            for symbol in filter(totals.__contains__, self.spell(character)):
                totals[symbol] += seen
        return [MissingSymbol(symbol, seen, seen) for symbol, seen in totals.items() if seen]


class _Characters(Kind):
    """SentencePiece's spelling: plain characters, `▁` for a space, and `<0xNN>` for a byte."""

    symbol, marks_spaces = "character", True

    def spell(self, text: str) -> str:
        return text.replace(" ", SPACE)

    def spell_bytes(self, data: bytes) -> str:
        return self.spell(data.decode())

    def unspell(self, token: str) -> bytes:
        return token.replace(SPACE, " ").encode()

    def to_piece(self, token: str) -> bytes:
        return token.encode()

    def from_piece(self, piece: bytes) -> str:
        return piece.decode()

    def byte_token(self, byte: int) -> str:
        return f"<0x{byte:02X}>"

    def needs_every_byte(self, byte_fallback: bool) -> bool:
        return byte_fallback

    def misreads(self, name: str) -> bool:
        return SPACE in name

    def missing_symbols(
        self, vocab: Container[str], byte_fallback: bool, characters: Mapping[str, float]
    ) -> list[MissingSymbol]:
        least = 0 if byte_fallback else 1  # without fallback, even a one-byte character is worth having
        return [
            MissingSymbol(character, seen, seen * max(len(character.encode()) - 1, least))
            for character, seen in characters.items()
            # Models rely on the byte ids of line ends and tabs, and SentencePiece refuses NUL.
            if character > " " and character not in vocab
        ]

    def keeps_digits_apart(self, vocab: Collection[str]) -> bool:
        # There is no regex to say so. Only the lack of any token of several digits shows it.
        return not any(token.isdecimal() and token[1:] for token in vocab)


class CharacterBPE(_Characters):
    """Mistral, Llama 2 and ChatGLM3: merges over characters."""

    label, has_merges = "character-level BPE", True


class Unigram(_Characters):
    """T5 and XLM-R: each token has a score, and the segmentation with the best sum wins."""

    label, has_merges = "Unigram", False


class WordPiece(Kind):
    """BERT: the longest token wins, from left to right, and a word that cannot be finished is unknown.

    A token that starts a word stands for a space and its text, so `iron` is `" iron"` and `##ic` is `"ic"`.
    That makes its tokens comparable with those of the other kinds.
    """

    label, symbol, has_merges, marks_word_starts = "WordPiece", "character", False, True

    def __init__(self, prefix: str = "##") -> None:
        self.prefix = prefix

    def for_model(self, model_extras: Mapping[str, Any]) -> Kind:
        return WordPiece(model_extras["continuing_subword_prefix"])

    def spell(self, text: str) -> str:
        return text[1:] if text.startswith(" ") else self.prefix + text

    def spell_bytes(self, data: bytes) -> str:
        return self.spell(data.decode())

    def unspell(self, token: str) -> bytes:
        continues = token.startswith(self.prefix) and token != self.prefix
        return (token.removeprefix(self.prefix) if continues else " " + token).encode()

    def to_piece(self, token: str) -> bytes:
        return self.unspell(token).removeprefix(b" ")

    def from_piece(self, piece: bytes) -> str:
        return piece.decode()

    def byte_token(self, byte: int) -> str:
        return f"<0x{byte:02X}>"

    def needs_every_byte(self, byte_fallback: bool) -> bool:
        return False

    def misreads(self, name: str) -> bool:
        return bool(self.prefix) and name.startswith(self.prefix)

    def missing_symbols(
        self, vocab: Container[str], byte_fallback: bool, characters: Mapping[str, float]
    ) -> list[MissingSymbol]:
        spelled = ((self.spell(lead + each), seen) for each, seen in characters.items() for lead in (" ", ""))
        return [MissingSymbol(token, seen, seen) for token, seen in spelled if token not in vocab]


# By `Spec.kind`. Pickles hold these keys.
KINDS: Mapping[str, Kind] = {
    "bytes": ByteLevelBPE(),
    "chars": CharacterBPE(),
    "unigram": Unigram(),
    "wordpiece": WordPiece(),
}
