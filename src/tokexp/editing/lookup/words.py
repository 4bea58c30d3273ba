"""The words that a lattice is built from, and the check that keeps protected ones as they are."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

import numpy as np

from tokexp.counting.tally import Tally, priority_sample
from tokexp.editing.core.protection import Start
from tokexp.editing.lookup.lattice import Lattice
from tokexp.editing.lookup.scores import STEP
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.lookup import Model, is_too_long
from tokexp.spec import Spec

_LONGEST = 256  # a longer word is measured in parts, or every change to it would take long
_WORD = re.compile(" *[^ ]+| +")
_CROSSES_A_SPACE = re.compile("[^ ] ")


def words_of(spec: Spec, chunks: Iterable[Sequence[str]], tokens: Iterable[str]) -> dict[str, float]:
    """The pieces that the model sees, counted. They are cut before spaces if none of `tokens` crosses one."""
    encoder, cuts = Encoder(spec), not any(map(_CROSSES_A_SPACE.search, tokens))
    words: dict[str, float] = defaultdict(float)
    for texts in chunks:
        tally = Tally.of(encoder.pre_tokens(texts))
        for piece, weight in zip(tally.texts(), tally.weights.tolist(), strict=True):
            text = spec.rules.unspell(piece).decode()
            for word in _WORD.findall(text) if cuts else [text]:
                words[word] += weight
    return words


def bounded(spec: Spec, words: Mapping[str, float], max_characters: int) -> dict[str, float]:
    """`words` in at most so many characters. Rare ones are sampled."""
    parts: dict[str, float] = defaultdict(float)
    for word, weight in words.items():
        for start in () if is_too_long(spec, word) else range(0, len(word), _LONGEST):
            parts[word[start : start + _LONGEST]] += weight
    sizes, weights = np.array(list(map(len, parts))), np.array(list(parts.values()))
    sample = priority_sample(weights, sizes, len(parts), max_characters, np.random.default_rng(0))
    return {word: weight for word, weight in zip(parts, sample.tolist(), strict=True) if weight}


class ProtectedWords:
    """Admits new tokens one by one, as long as no protected word would use one.

    A word that uses no new token is cut as before. That holds for any part of the admitted tokens too.
    """

    def __init__(self, model: Model, start: Start, wanted: Collection[str]) -> None:
        spec, wanted = start.spec, wanted if start.protected else ()
        words = words_of(spec, (texts for texts, _ in start.protected), chain(model.scores, wanted))
        known = {word: weight for word, weight in words.items() if not is_too_long(spec, word)}
        self._lattice = Lattice(model, known, wanted)
        self._tokens = {text: token for token, text in enumerate(self._lattice.texts)}
        self.words = known.keys()

    def admits(self, text: str, score: float) -> bool:
        if (token := self._tokens.get(text)) is None:
            return True
        # sentencepiece adds scores in float32, so a token that only just loses here could win there.
        if self._lattice.tried(token, score + STEP).uses:
            return False
        self._lattice.set(token, score + STEP)
        return True
