"""Unicode classes as Hugging Face's regex engine sees them.

Python's `unicodedata` and the `regex` package follow other Unicode versions and disagree with it on
thousands of letters, so the classes are asked of `tokenizers` itself.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, normalizers, pre_tokenizers

CODE_POINTS = 0x110000
# The other planes are unassigned or private, and so in no class that a splitter asks about.
_ASSIGNED = ((0, 0xD800), (0xE000, 0x40000), (0xE0000, 0xE1000))


@cache
def _assigned() -> str:
    points = np.concatenate([np.arange(start, end, dtype="<u4") for start, end in _ASSIGNED])
    return points.tobytes().decode("utf-32-le")


def _mask(chars: str) -> NDArray[np.bool_]:
    mask = np.zeros(CODE_POINTS, dtype=np.bool_)
    mask[np.frombuffer(chars.encode("utf-32-le"), "<u4")] = True
    mask.flags.writeable = False
    return mask


def matching(char_class: str, characters: str) -> str:
    r"""Those of `characters` that belong to a regex class such as `\p{M}`."""
    return _remover(char_class).normalize_str(characters)


@cache
def _remover(char_class: str) -> normalizers.Replace:
    return normalizers.Replace(Regex(f"[^{char_class}]+"), "")


@cache
def members(char_class: str) -> NDArray[np.bool_]:
    r"""Which code points a class such as `\p{Greek}` or `[\p{L}\p{M}]` matches."""
    return _mask(matching(char_class, _assigned()))


@cache
def digits() -> NDArray[np.bool_]:
    r"""What the Digits pre-tokenizer isolates. It asks Rust, whose Unicode can be newer than `\p{N}`'s."""
    isolate = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str
    # A piece of one character may also be a lone non-digit between two digits: doubling tells them apart.
    alone = (piece for piece, _ in isolate(_assigned()) if len(piece) == 1)
    return _mask("".join(char for char in alone if len(isolate(char * 2)) == 2))
