"""The reversible map between bytes and the printable characters that byte-level vocabularies use.

Printable Latin-1 bytes stand for themselves. The other 68 take the code points from U+0100 on, in byte
order, which is why a space (the 33rd of them) reads `Ġ`.
"""

import codecs

from tokexp.errors import TokexpError


def _build_alphabet() -> str:
    """A character for each byte: its own if that is visible, or the next spare one."""
    alphabet, spare = "", 0x100
    for byte in range(256):
        if chr(byte).isprintable() and chr(byte) != " ":
            alphabet += chr(byte)
        else:
            alphabet += chr(spare)
            spare += 1
    return alphabet


ALPHABET = _build_alphabet()
"""`ALPHABET[b]` is the character that spells byte `b`."""

# Python builds its fast table only for an alphabet that starts with NUL, so NUL stands in for byte 0.
_ENCODING = codecs.charmap_build("\0" + ALPHABET[1:])


def to_unicode(data: bytes | str) -> str:
    """Spell bytes, or the UTF-8 bytes of a text, as a vocabulary does: `" é"` gives `"ĠÃ©"`."""
    if not isinstance(data, str | bytes | bytearray | memoryview):
        raise TokexpError(f"to_unicode takes one str or bytes, not {data!r:.80}.")
    return codecs.charmap_decode(utf8(data) if isinstance(data, str) else data, "strict", ALPHABET)[0]


def to_bytes(token: str) -> bytes:
    """The bytes that a vocabulary entry spells: `"ĠÃ©"` gives `b" \\xc3\\xa9"`."""
    if not isinstance(token, str):
        raise TokexpError(f"to_bytes takes one str, such as 'Ġthe', not {token!r:.80}.")
    try:
        swapped = token.replace("\0", " ").replace(ALPHABET[0], "\0")  # a space stands for no byte either
        return codecs.charmap_encode(swapped, "strict", _ENCODING)[0]
    except UnicodeEncodeError as error:
        raise TokexpError(
            f"{token!r} is not a byte-level token: {token[error.start]!r} stands for no byte. "
            "Spell plain text with to_unicode first."
        ) from None


def utf8(text: str) -> bytes:
    """UTF-8 bytes, with a clear error for the only strings that have none."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        context = text[max(0, error.start - 20) : error.start + 20]
        raise TokexpError(
            f"The text has a lone surrogate, U+{ord(text[error.start]):04X}, at position {error.start} "
            f"(in {context!r}). It is half of a character, left by a cut or by a wrong decoding: "
            "read the source again with its true encoding, or remove it."
        ) from None
