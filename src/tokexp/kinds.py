"""The kinds of model, and how each spells its tokens. `Spec.rules` gives a tokenizer's kind."""

from collections.abc import Mapping
from typing import Any

from tokexp import bytemap

SPACE = "▁"


class Kind:
    """By default a kind spells as SentencePiece does: characters, `▁` for a space, `<0xNN>` for a byte."""

    byte_level = False  # tokens are spelled through `bytemap`, so they can hold part of a character
    marks_spaces = True  # tokens spell a space as `▁`
    marks_word_starts = False  # pieces hold no spaces: a token's spelling tells whether it starts one

    def __init__(self, label: str, has_merges: bool) -> None:
        self.label = label  # for messages
        self.has_merges = has_merges  # it encodes by BPE; otherwise its own library encodes

    def for_model(self, model_extras: Mapping[str, Any]) -> "Kind":
        """This kind with the settings of one model."""
        return self

    def spell(self, text: str) -> str:
        """Plain text as the vocabulary writes it: `" é"` is `"ĠÃ©"` or `"▁é"`."""
        return text.replace(" ", SPACE)

    def spell_bytes(self, data: bytes) -> str:
        """`spell` for UTF-8. A kind that cannot hold part of a character raises UnicodeDecodeError."""
        return bytemap.to_unicode(data) if self.byte_level else self.spell(data.decode())

    def unspell(self, token: str) -> bytes:
        """The plain text of a token, as UTF-8. A TokexpError means that no text is spelled so."""
        return token.replace(SPACE, " ").encode()

    def to_piece(self, token: str) -> bytes:
        """A token as it stands in a piece, which is normalized text: there a `▁` is still a `▁`."""
        return token.encode()

    def from_piece(self, piece: bytes) -> str:
        """The inverse of `to_piece`."""
        return piece.decode()

    def byte_token(self, byte: int) -> str:
        """The entry that stands for one byte."""
        return f"<0x{byte:02X}>"

    def needs_every_byte(self, byte_fallback: bool) -> bool:
        """Whether text is lost unless all 256 `byte_token`s are in the vocabulary."""
        return byte_fallback

    def misreads(self, name: str) -> bool:
        """Whether Hugging Face's decoder would take an added token's characters for this spelling."""
        return SPACE in name


class ByteLevel(Kind):
    """Each byte of UTF-8 is spelled as one printable character."""

    byte_level, marks_spaces = True, False

    def spell(self, text: str) -> str:
        return bytemap.to_unicode(text)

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


class WordPiece(Kind):
    """The longest token wins, from left to right, and a word that cannot be finished is unknown.

    A token that starts a word stands for a space and its text, so `iron` is `" iron"` and `##ic` is `"ic"`.
    That makes its tokens comparable with those of the other kinds.
    """

    marks_spaces, marks_word_starts = False, True

    def __init__(self, prefix: str = "##") -> None:
        super().__init__("WordPiece", has_merges=False)
        self.prefix = prefix

    def for_model(self, model_extras: Mapping[str, Any]) -> Kind:
        return WordPiece(model_extras["continuing_subword_prefix"])

    def spell(self, text: str) -> str:
        return text[1:] if text.startswith(" ") else self.prefix + text

    def unspell(self, token: str) -> bytes:
        continues = token.startswith(self.prefix) and token != self.prefix
        return (token.removeprefix(self.prefix) if continues else " " + token).encode()

    def to_piece(self, token: str) -> bytes:
        return self.unspell(token).removeprefix(b" ")

    def needs_every_byte(self, byte_fallback: bool) -> bool:
        return False

    def misreads(self, name: str) -> bool:
        return bool(self.prefix) and name.startswith(self.prefix)


# By `Spec.kind`. Pickles hold these keys.
KINDS: Mapping[str, Kind] = {
    "bytes": ByteLevel("byte-level BPE", has_merges=True),  # GPT-2, Llama 3, Qwen
    "chars": Kind("character-level BPE", has_merges=True),  # Mistral, Llama 2, ChatGLM3
    "unigram": Kind("Unigram", has_merges=False),  # T5, XLM-R
    "wordpiece": WordPiece(),  # BERT
}
