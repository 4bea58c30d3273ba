"""Text that a tokenizer loses, by turning it into the unknown token or by dropping it."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from tokexp import bytemap
from tokexp.encoding import stages
from tokexp.encoding.reference import fallback_bytes
from tokexp.spec import Spec

HARMLESS_SHARE = 0.002  # a stray symbol or two cannot decide a comparison


def count_characters(texts: Iterable[str]) -> Counter[str]:
    """`Counter("".join(texts))`, but quick."""
    text = "".join(texts)
    counted = np.bincount(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4"))
    if counted[0xD800:0xE000].any():
        bytemap.utf8(text)  # raises, naming the surrogate
    return Counter({chr(point): int(counted[point]) for point in np.flatnonzero(counted).tolist()})


def can_lose_text(spec: Spec) -> bool:
    return bool(spec.missing_bytes) or not spec.rules.needs_every_byte(spec.byte_fallback)


def lost_characters(spec: Spec, characters: Iterable[str]) -> list[str]:
    """Those characters that survive the normalizer, but that neither a token nor bytes can spell."""
    if not can_lose_text(spec):
        return []

    def is_spelled(char: str) -> bool:
        is_known = all(symbol in spec.vocab for symbol in spec.spell(char))
        return is_known or char.isspace() or bool(fallback_bytes(spec, char))

    return [char for char in characters if not all(map(is_spelled, stages.normalize(spec, char)))]


def byte_count(characters: Mapping[str, int]) -> int:
    """The UTF-8 size of a text in which each character occurs so often."""
    return sum(len(char.encode()) * seen for char, seen in characters.items())


def lost_bytes(spec: Spec, characters: Mapping[str, int]) -> int:
    return byte_count({char: characters[char] for char in lost_characters(spec, characters)})


def unknown_share(spec: Spec, uses: NDArray[np.number], characters: Mapping[str, float]) -> float:
    """The share of a corpus's tokens that are unknown. Each character that is dropped counts as one.

    `uses` says how often each id occurs in the corpus, and `characters` how often each character does.
    """
    if spec.unk_id is not None:
        return float(uses[spec.unk_id] / max(uses.sum(), 1))
    dropped = sum(characters[char] for char in lost_characters(spec, characters))
    return float(dropped / max(uses.sum() + dropped, 1))
