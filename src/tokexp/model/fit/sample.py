"""The passages of a corpus that the rows learn from, and which rows those are."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from tokexp.corpus import CorpusLike, describe, documents
from tokexp.errors import TokexpError, by_name, plural, warn
from tokexp.model.rows import RowPlan, special_ids
from tokexp.tokenizer import Tokenizer

MAX_CHARS = 64_000_000  # read from each corpus
_KEPT_CHARS = 4_000_000  # of those, drawn at random; the model reads far less, and the rest is only counted
_PASSAGE_CHARS = 400
_REMOVED_SHARE = 0.01  # of the base's tokens in the corpus; past this, the kept rows that spell them train
_MORE_USES = 1.5  # A kept token that is not used this many times as often still means what it did.
_RICH = 0.1  # a passage with a lower share of new tokens is in the old language, if the corpus has a new one
_NEW_LANGUAGE = 1.4  # the base needs this many times the tokens for a new language

Ids = NDArray[np.integer]


class Sample(NamedTuple):
    trained: list[int]  # the ids whose rows learn
    passages: list[str]  # that hold such ids, in random order
    old: list[str]  # the other passages
    is_language: bool  # most words of `passages` are in new tokens, as opposed to some terms


NOTHING = Sample([], [], [], False)


def draw(base: Tokenizer, new: Tokenizer, plan: RowPlan, corpus: CorpusLike | None) -> Sample:
    """Read the corpus, which may be a dict of several that then count equally."""
    # No text holds a special token, so nothing could be learned about one.
    special = special_ids(new)
    trained = [index for index in plan.pieces if index not in special]
    if corpus is None:
        return Sample(trained, [], [], False)
    parts = (
        by_name("corpus", corpus, '{"Greek": "el.txt"}').values() if isinstance(corpus, Mapping) else [corpus]
    )
    mixed = filter(None, chain.from_iterable(zip_longest(*map(_passages, parts))))
    passages = list(islice(mixed, _KEPT_CHARS // 20))
    passages = passages[: np.searchsorted(np.cumsum([len(text) for text in passages]), _KEPT_CHARS) + 1]
    before, after = base.encode_batch(passages), new.encode_batch(passages)
    trained += _standing_in(base, new, plan, before.ids, after.ids)
    seen = np.concatenate([[0], np.isin(after.ids, trained).cumsum()])
    uses = np.diff(seen[after.offsets])
    if trained and not uses.any():
        raise TokexpError(
            f"corpus ({describe(corpus)}) holds none of the {plural(len(trained), 'new token')}. Give text "
            "that they were made for. With init='distill' and no corpus, the model supplies its own."
        )
    rich = uses >= np.maximum(1, _RICH * after.lengths)
    is_language = bool(
        uses[rich].sum() > uses.sum() / 2
        and before.lengths[rich].sum() >= _NEW_LANGUAGE * after.lengths[rich].sum()
    )
    chosen = rich if is_language else uses > 0
    wanted, old = ([passages[at] for at in np.flatnonzero(mask)] for mask in (chosen, ~chosen))
    return Sample(trained, wanted, old, is_language)


def _passages(corpus: CorpusLike) -> list[str]:
    passages: list[str] = []
    chars = 0
    for document in documents(corpus):
        if chars >= MAX_CHARS:
            warn(f"The new rows learn from only the first {MAX_CHARS:,} characters of {describe(corpus)}.")
            break
        passages += cut([document[: MAX_CHARS - chars]], _PASSAGE_CHARS)
        chars += len(document)
    return [passages[at] for at in np.random.default_rng(0).permutation(len(passages))]


def _standing_in(base: Tokenizer, new: Tokenizer, plan: RowPlan, before: Ids, after: Ids) -> list[int]:
    """The kept tokens that now spell removed ones, if the corpus uses those often."""
    old_counts, counts = np.bincount(before, minlength=len(base)), np.bincount(after, minlength=len(new))
    if old_counts[list(plan.kept)].sum() >= (1 - _REMOVED_SHARE) * len(before):
        return []
    more_frequent = (
        index for old, index in plan.kept.items() if counts[index] > _MORE_USES * old_counts[old]
    )
    return [index for index in more_frequent if new.spec.ordinary[index] and index not in plan.pieces]


def cut(texts: Iterable[str], chars: int) -> list[str]:
    """Stretches of at most `chars` characters, which end before a space where they can."""
    stretch = re.compile(rf".{{1,{chars}}}\Z|.{{{chars // 2},{chars - 1}}}\S(?=\s)|.{{{chars}}}", re.DOTALL)
    return [found for text in texts for found in stretch.findall(text)]


def words_of(text: str) -> list[str]:
    """The words, each with the spaces before it. Text without spaces gives its characters."""
    words = re.findall(r"\s*\S+", text)
    return words if len(words) > 1 else regex.findall(r"\X", text)


def by_coverage(tok: Tokenizer, texts: Sequence[str], trained: Sequence[int]) -> list[str]:
    """The texts that hold trained tokens, in an order that brings every token early.

    A token's nth use is worth the square root of its count, over n. So frequent tokens get more contexts than
    rare ones, but fewer than their share.
    """
    batch = tok.encode_batch(texts)
    where = np.flatnonzero(np.isin(batch.ids, trained))
    where = where[np.argsort(batch.ids[where], kind="stable")]
    _, first, counts = np.unique(batch.ids[where], return_index=True, return_counts=True)
    worth = np.repeat(np.sqrt(counts), counts) / (1 + np.arange(len(where)) - np.repeat(first, counts))
    totals = np.bincount(np.searchsorted(batch.offsets, where, side="right") - 1, worth, len(texts))
    return [texts[at] for at in np.argsort(-totals, kind="stable") if totals[at]]


def by_variety(tok: Tokenizer, texts: Sequence[str]) -> tuple[list[str], int]:
    """The texts in a weighted random order that puts boilerplate last, and how many come before it.

    Otherwise the rows would learn the corpus's formulas. A text's novelty is the mean, over its runs of three
    tokens, of one over the run's count in all the texts.
    """
    runs = [list(zip(ids, [-1, *ids], [-1, -1, *ids], strict=False)) for ids in tok.encode_batch(texts)]
    counts = Counter(chain.from_iterable(runs))
    novelty = np.array([sum(1 / counts[run] for run in each) / len(each) for each in runs])
    chance = np.minimum(1, novelty / np.quantile(novelty, 0.75)) ** 3
    luck = np.random.default_rng(0).random(len(texts)) / chance
    return [texts[at] for at in np.argsort(luck)], int((luck < 1).sum())
