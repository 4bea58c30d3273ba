"""The text that new rows learn from: a little for the model to read, and much more that is only counted."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokexp.corpus import chunks, describe, documents
from tokexp.errors import TokexpError, warn
from tokexp.tokenizer import Tokenizer

MAX_CHARS = 64_000_000  # read from the corpus
_CHUNK_CHARS = 1_000_000
_COUNTED_TOKENS = 1_000_000  # of each language
_OLD_SHARE = 0.15  # of what the model reads
_NEW_TOKENS_IN_NEW_TEXT = 0.1  # a passage with a lower share of new tokens is in the old language
_CONCENTRATION = 0.8  # the share of new tokens that a new language's passages hold; a domain's terms scatter
_CONTRAST = 6  # new tokens are at least this many times denser in a new language than in the old one
_TAIL_BYTES = 4
_NOVELTY_POWER = 3  # how strongly a repetitive passage is passed over

Ids = NDArray[np.integer]


class Sample(NamedTuple):
    read: list[Ids]  # passages for the model
    is_old: list[bool]  # for each of those: it is in the old language, where new tokens do not belong
    counted: list[Ids]  # those and many more
    old: Sequence[Ids] = ()  # all of the counted passages that are in the old language


class Followers(NamedTuple):
    """What follows each position's context elsewhere: position `i` has `ids[first[i]:][:size[i]]`."""

    ids: Ids
    first: Ids
    size: Ids


def draw(
    tok: Tokenizer, new_ids: Collection[int], corpus: Any, budget: int, length: int, *, varied: bool = False
) -> Sample:
    """About `budget` tokens in passages of at most `length`, from both of the corpus's languages.

    With `varied`, passages that repeat the wording of others come last, and some are not even counted.
    """
    is_new = np.zeros(len(tok), dtype=np.bool_)
    is_new[list(new_ids)] = True
    passages = _passages(tok, corpus, min(length, budget))
    passages = [passages[at] for at in np.random.default_rng(0).permutation(len(passages))]
    uses = [int(is_new[ids].sum()) for ids in passages]
    if not any(uses):
        raise TokexpError(
            f"corpus ({describe(corpus)}) holds none of the {len(new_ids):,} new tokens, so there is "
            "nothing to fit. Give text that they were made for, or use init='pieces'."
        )
    rich = [count >= _NEW_TOKENS_IN_NEW_TEXT * len(ids) for ids, count in zip(passages, uses, strict=True)]
    new, old = _parted(passages, rich)
    new_uses, old_uses = (sum(int(is_new[ids].sum()) for ids in part) for part in (new, old))
    is_language = new_uses >= _CONCENTRATION * (new_uses + old_uses)
    # With new English phrases, the passages that have few are no other language than those that have many.
    is_distinct = new_uses * _size(old) >= _CONTRAST * old_uses * _size(new)
    if is_language and _size(old) < 0.2 * _OLD_SHARE * min(budget, _size(new)):
        warn(
            f"corpus ({describe(corpus)}) holds little or no text of the old language, so the fitted rows "
            "may harm it. Add some: a sixth as much as the new text is enough."
        )
    is_language = is_language and is_distinct
    if not is_language:
        new, old = _parted(passages, [count > 0 for count in uses])
    if varied:
        new = _most_varied(new, budget)
    read_old = first_passages(old, max(_OLD_SHARE * budget, budget - _size(new)))
    read_new = first_passages(new, max(1, budget - _size(read_old)))
    is_old = [False] * len(read_new) + [is_language] * len(read_old)
    return Sample(read_new + read_old, is_old, new + old, old if is_language else ())


def _passages(tok: Tokenizer, corpus: Any, length: int) -> list[Ids]:
    passages: list[Ids] = []
    chars = 0
    for chunk in chunks(documents(corpus), _CHUNK_CHARS):
        if chars >= MAX_CHARS:
            warn(f"The new rows learn from only the first {MAX_CHARS:,} characters of {describe(corpus)}.")
            break
        chars += sum(map(len, chunk))
        batch = tok.encode_batch(chunk)
        for ids in np.split(batch.ids, batch.offsets[1:-1]):
            passages += [ids[start : start + length] for start in range(0, len(ids), length)]
    return passages


def _parted(passages: Sequence[Ids], chosen: Sequence[bool]) -> tuple[list[Ids], list[Ids]]:
    parts: tuple[list[Ids], list[Ids]] = [], []
    for ids, is_chosen in zip(passages, chosen, strict=True):
        parts[not is_chosen].append(ids)
    return first_passages(parts[0], _COUNTED_TOKENS), first_passages(parts[1], _COUNTED_TOKENS)


def _most_varied(passages: list[Ids], budget: int) -> list[Ids]:
    """A weighted draw that thins out boilerplate, or else the rows would learn the corpus's formulas.

    A passage's novelty is the mean, over its runs of three tokens, of one over the run's count in all the
    passages. The most novel quarter is always kept, and so are at least `budget` tokens.
    """
    runs = np.column_stack([np.concatenate(passages), _shifted(passages, 1, -1), _shifted(passages, 2, -1)])
    _, which, counts = np.unique(runs, axis=0, return_inverse=True, return_counts=True)
    sizes = np.array([len(ids) for ids in passages])
    novelty = np.add.reduceat(1 / counts[which.ravel()], np.cumsum(sizes) - sizes) / sizes
    chance = np.minimum(1, novelty / np.quantile(novelty, 0.75)) ** _NOVELTY_POWER
    luck = np.random.default_rng(0).random(len(passages)) / chance
    ordered = [passages[at] for at in np.argsort(luck)]
    return first_passages(ordered, max(budget, sizes[luck < 1].sum()))


def _size(passages: Sequence[Ids]) -> int:
    return sum(map(len, passages))


def first_passages(passages: list[Ids], tokens: float) -> list[Ids]:
    """The fewest passages from the front that hold this many tokens, or all."""
    return passages[: np.searchsorted(np.cumsum([len(ids) for ids in passages]), tokens) + 1]


def followers(tok: Tokenizer, sample: Sample) -> list[Followers]:
    """For each position read, what is counted after the same last bytes, last token and last two tokens."""
    tails: dict[bytes, int] = {}
    ends = chain((tok.spec.token_bytes(index)[-_TAIL_BYTES:] for index in range(len(tok))), [b""])
    tail_of = np.array([tails.setdefault(end, len(tails)) for end in ends])

    def contexts(passages: Sequence[Ids]) -> list[Ids]:
        last, before = (_shifted(passages, by, len(tok)) for by in (1, 2))
        return [tail_of[last], last, last * (len(tok) + 1) + before]

    found, counted = [], np.concatenate(sample.counted)
    for keys, wanted in zip(contexts(sample.counted), contexts(sample.read), strict=True):
        order = np.argsort(keys, kind="stable")
        first, end = np.searchsorted(keys[order], [wanted, wanted + 1])
        found.append(Followers(counted[order], first, end - first))
    return found


def _shifted(passages: Sequence[Ids], by: int, start: int) -> Ids:
    """The token `by` places before each token, with `start` standing before each passage."""
    return np.concatenate([np.concatenate([np.full(by, start, np.int64), ids])[:-by] for ids in passages])
