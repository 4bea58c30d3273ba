"""From positions in a text to positions among its ids.

The encoder keeps no offsets, and adding up the tokens' lengths fails wherever a normalizer changes the text
or a dummy prefix adds to it. So the text is cut at a position, and the ids before the cut are counted.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from tokexp.chat.template import Rendered
from tokexp.encoding.encoder import Encoder
from tokexp.spec import Spec

_MARGIN = 100  # characters of context, which nearly always settle how the text at a position is encoded


def id_spans(
    spec: Spec, encoder: Encoder, rendered: Rendered, ids: list[int], spans: Sequence[tuple[int, int]]
) -> list[tuple[int, int]]:
    """For each span of the text, in order, the span of the `ids` that spell any part of it."""

    def encode(start: int, end: int) -> list[int]:
        return encoder.encode_parts(rendered.parts(start, min(end, len(rendered.text))))

    cuts, place, count = [], 0, 0  # `count` ids lie wholly before the text's position `place`
    for following in (each for span in spans if span[0] < span[1] for each in span):
        # Only the stretch since the last cut is encoded again, so the time is linear in the text.
        start = max(0, place - _MARGIN)
        nearby = encode(start, following + _MARGIN)
        first, _ = _cut(spec, encode(start, place), nearby)
        last, is_inside = _cut(spec, encode(start, following), nearby)
        if nearby[first : last + 1] == ids[count : count + last + 1 - first]:
            count += last - first
        else:  # The margin was too short, as it can be inside a long run of digits or spaces.
            count, is_inside = _cut(spec, encode(0, following), ids)
        cuts.append((count, is_inside))
        place = following
    starts, ends = cuts[::2], cuts[1::2]
    return [(start, end + is_inside) for (start, _), (end, is_inside) in zip(starts, ends, strict=True)]


def shared_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    """The length of the beginning that two texts, or two lists, have in common."""
    differences = (place for place, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(first), len(second)))


def _cut(spec: Spec, before: list[int], whole: list[int]) -> tuple[int, bool]:
    """How many ids of a whole text lie before a cut, and whether the cut is inside the next one.

    `before` holds the ids of the text up to the cut. They differ from the whole's only near their end.
    """
    count = shared_length(before, whole)
    left = sum(len(spec.token_bytes(index)) for index in before[count:])
    for size in accumulate(len(spec.token_bytes(index)) for index in whole[count:]):
        if size >= left:
            return count + (size == left), 0 < left < size
        count += 1
    return count, False
