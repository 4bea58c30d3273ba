"""Which tokens must be drawn together for their text to stay readable."""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate

import regex

# A grapheme cluster, or several that a cursive script such as Arabic writes in one stroke.
_UNIT = regex.compile(r"(?:(?=\p{Joining_Type=D})\X(?=[\p{Joining_Type=D}\p{Joining_Type=R}]))*\X")
# Characters that show nothing, or that would break the line or reorder the tokens around them.
_HIDDEN = regex.compile(r"[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}\xad\u200b\ufeff]|^\p{Cf}+$")
_SIGNS = {"\n": "↵", "\t": "⇥"}


def readable(token: bytes) -> str:
    """A token's text, with escapes such as `\\xe0` for parts of characters and for invisible characters."""
    text = token.decode(errors="backslashreplace")
    return _HIDDEN.sub(lambda found: _SIGNS.get(found[0]) or ascii(found[0])[1:-1], text)


def groups(tokens: Sequence[bytes]) -> Iterator[slice]:
    """The shortest runs of tokens that begin and end where the text can be cut without changing its look."""
    units = _UNIT.findall(b"".join(tokens).decode(errors="surrogateescape"))
    cuts = {0, *accumulate(len(unit.encode(errors="surrogateescape")) for unit in units)}
    start = 0
    for stop, offset in enumerate(accumulate(map(len, tokens)), 1):
        if offset in cuts:
            yield slice(start, stop)
            start = stop


def is_right_to_left(text: str) -> bool:
    """Whether the first letter that has a direction runs from right to left."""
    classes = map(unicodedata.bidirectional, text)
    return next((kind for kind in classes if kind in ("L", "R", "AL")), "L") != "L"
