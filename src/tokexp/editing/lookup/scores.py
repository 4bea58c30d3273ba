"""The scores of new Unigram tokens. WordPiece ignores them.

A token's log-probability in the new corpus would be far above the old scores, which a larger corpus has
diluted, and two new tokens would then beat one old one. So new scores lie around the middle of the old ones,
where the best sum is nearly always the cut with the fewest tokens.
"""

import math

import numpy as np

from tokexp.encoding.lookup import Model

# Sums of multiples of this are exact in float32, so sentencepiece and tokenizers rank them alike.
STEP = 1 / 256
MARGIN = 4 * STEP  # by which a new token beats the best other cut of its own text

_SLOPE = 0.25  # of the score against the log of the frequency: of two equally short cuts the likelier wins
_MIDDLE_SHARE = 1e-4  # a token that is in this share of the words gets the middle score


def middle_score(model: Model) -> float:
    return float(np.median(list(model.scores.values()) or [model.lowest_score]))


def by_frequency(middle: float, share: float) -> float:
    return middle + _SLOPE * math.log(share / _MIDDLE_SHARE)


def usable(model: Model, preferred: float, to_beat: float = -math.inf) -> float:
    """The working score nearest to `preferred`. One below the lowest would change that of an unknown."""
    return math.ceil(max(preferred, to_beat, model.lowest_score) / STEP) * STEP


def letters(text: str) -> str:
    return "".join(sorted(text))


def unique(text: str, score: float, taken: set[tuple[str, float]]) -> float:
    """The lowest score from `score` on that is not `taken` by a new token of the same `letters`.

    If `te` and `et` had one score, the cuts `te t` and `t et` would tie. The old score of `t` is no multiple
    of STEP, so rounding would decide, and sentencepiece and tokenizers round differently.
    """
    while (letters(text), score) in taken:
        score += STEP
    return score
