"""Pairing the tokens that two tokenizers make of one text, by byte offsets."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

from tokexp.tokenizer import Tokenizer

_SPECIAL = b"\xff"  # stands for any special token, whatever its name. No UTF-8 text holds this byte.


def aligned_spans(
    tok: Tokenizer, ids: Sequence[int], other: Tokenizer, other_ids: Sequence[int]
) -> list[tuple[range, range]]:
    """The shortest runs of positions in `ids` and in `other_ids` that spell the same text.

    "app end icitis !" and "appendicitis !" give [(range(0, 3), range(0, 1)), (range(3, 4), range(1, 2))].
    """
    ours, theirs = _spelled(tok, ids), _spelled(other, other_ids)
    text, other_text = b"".join(ours), b"".join(theirs)
    # The bytes differ where only one side has an unknown token, a dummy prefix or a normalizer.
    blocks = (
        [(0, 0, min(len(text), len(other_text)))]
        if text.startswith(other_text) or other_text.startswith(text)
        else SequenceMatcher(None, text, other_text, autojunk=False).get_matching_blocks()
    )
    same_offset = {start + step: other + step for start, other, size in blocks for step in range(size + 1)}
    other_counts = {end: count for count, end in enumerate(accumulate(map(len, theirs)), 1)}
    cuts = [(0, 0)]
    for count, end in enumerate(accumulate(map(len, ours)), 1):
        if (other_count := other_counts.get(same_offset.get(end, -1), 0)) > cuts[-1][1]:
            cuts.append((count, other_count))
    return [(range(a, b), range(c, d)) for (a, c), (b, d) in pairwise(cuts)]


def _spelled(tok: Tokenizer, ids: Sequence[int]) -> list[bytes]:
    spec = tok.spec
    special = {index for index in ids if index in spec.added_by_id and spec.added_by_id[index].special}
    return [
        _SPECIAL if index in special or index == spec.unk_id else spec.token_bytes(index) for index in ids
    ]
