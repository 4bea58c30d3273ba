"""Which text the model reads in each stage, for a given amount of work.

Work is counted in tokens passed once through the whole model. It is never a time, so a second run gives the
same rows.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tokexp import examples as example_texts
from tokexp.errors import TokexpError
from tokexp.model.fit import sample, writing
from tokexp.model.fit.examples import Batch, Cost, Pair, batches, pair_of, text_pair
from tokexp.model.fit.run import Run
from tokexp.model.fit.sample import Ids, Sample
from tokexp.model.fit.writing import Reply
from tokexp.model.outputs import Causal, Outputs
from tokexp.tokenizer import Tokenizer

DEPTH = 0.4  # the share of the layers that the first stage runs, since that is where pieces are put together
_BACKWARD = 2.1  # the work of a forward and a backward pass
_SHALLOW_SHARE = 0.35  # of the work; half of it for a model without a head, whose outputs teach more
_WRITTEN_SHARE = 0.25  # of the work, beside a corpus
_OLD_SHARE, _FEWEST_OLD_TOKENS = 0.022, 600  # tokens of old text for each unit of work
_WINDOW_TOKENS = 18
_RARE = 4  # a token with fewer uses in the corpus gets written contexts
_REPLY_WORK = 210  # of writing one reply, and learning from it twice

_prose = partial(example_texts.prose, "example:en")


class Schedule(NamedTuple):
    shallow: list[Batch]  # short windows, which run through the lower layers
    whole: list[Batch]  # examples that run through the whole model
    old: list[Batch]  # text in which the head should go on predicting the old tokens
    counted: list[list[int]]  # passages of the corpus, for statistics that need no pass through the model
    counts: Ids  # of each id in the corpus
    shallow_cost: Cost
    whole_cost: Cost
    learns_language: bool  # The corpus teaches more than the teacher could, which barely knows the language.


def schedule(
    model: Outputs, base: Tokenizer, new: Tokenizer, text: Sample, work: float, run: Run, *, head_only: bool
) -> Schedule:
    """`model` is the teacher. With `head_only` there is no backward pass, and so no first stage."""
    counts = np.bincount(new.encode_batch(text.passages).ids, minlength=len(new))
    rare = [index for index in text.trained if counts[index] < _RARE]
    is_causal, share = model.kind == "causal", _WRITTEN_SHARE if text.passages else 1.0
    learns_language = is_causal and text.is_language and bool(model.layers)
    shallow_cost = Cost(DEPTH, DEPTH * _BACKWARD)
    whole_cost = Cost(0, 1) if head_only else Cost(not learns_language, _BACKWARD)
    pairs, batched = partial(_pairs, model, base, new), partial(batches, scale=run.scale)

    old_tokens = max(_FEWEST_OLD_TOKENS, _OLD_SHARE * work) * (model.head is not None)
    old = _old_text(model, base, text.old, old_tokens, run)
    work = max(work - 4 * old_tokens, work / 2)
    carriers = _windows(base, text.passages[:2_000] + old or _prose(), _WINDOW_TOKENS - 6)
    inserted = sample.by_coverage(new, writing.inserted(new, rare, carriers), rare)

    def windows(passages: Sequence[str], work: float, cost: Cost, epochs: int, *, masks: bool) -> list[Batch]:
        made_up = batched(pairs(inserted), share * work, cost, epochs)
        found = sample.by_coverage(new, _windows(new, passages, _WINDOW_TOKENS), text.trained)
        return _mixed(made_up, batched(pairs(found, masks=masks), work - cost.of(made_up), cost, epochs))

    shallow = []
    if model.layers and not head_only:
        shallow_work = _SHALLOW_SHARE * work / (1 if model.head else 2)
        shallow = windows(text.passages[::-1], shallow_work, shallow_cost, 6, masks=False)
    work -= shallow_cost.of(shallow)
    if not isinstance(model, Causal):
        whole = windows(text.passages, work, whole_cost, 4, masks=model.head is not None)
        old_batches = batched(pairs(_windows(base, old, 32), masks=True), old_tokens, Cost(0, 1), 1)
        return Schedule(shallow, whole, old_batches, [], counts, shallow_cost, whole_cost, False)

    # A model that answers prompts must still say its terms, however often the corpus has them.
    as_chat = is_causal and _can_chat(model, base, new)
    wanted = text.trained if (as_chat or not is_causal) and not text.is_language else rare
    count = round((share if is_causal else 1) * work / _REPLY_WORK) * (not head_only or not is_causal)
    prompts = writing.term_prompts(writing.terms(new, wanted), round(count * (1 if is_causal else share)))
    if as_chat or not is_causal:
        found = sample.by_coverage(new, _windows(new, text.passages, _WINDOW_TOKENS), text.trained)
        prompts += (found or inserted * (not is_causal))[: max(0, count // (1 + is_causal) - len(prompts))]
    replied = partial(_replied, model, base, new, run, as_chat)
    whole = batched(replied(prompts), (share if is_causal else 1) * work, whole_cost, 3)
    if not is_causal:
        old_pairs = replied(_windows(base, old, _WINDOW_TOKENS)[: round(old_tokens / 32)])
        old_batches = batched(old_pairs, old_tokens, Cost(0, 1), 1)
        return Schedule(shallow, whole, old_batches, [], counts, shallow_cost, whole_cost, False)
    varied, count = sample.by_variety(new, text.passages) if text.passages else ([], 0)
    whole = _mixed(
        whole, batched(pairs(varied), work - whole_cost.of(whole), whole_cost, 1 if head_only else 3)
    )
    counted = list(new.encode_batch(varied[: max(count, sum(map(len, whole)))]))
    old_batches = batched(pairs(old), old_tokens, Cost(0, 1), 1)
    return Schedule(shallow, whole, old_batches, counted, counts, shallow_cost, whole_cost, learns_language)


def _old_text(model: Outputs, base: Tokenizer, given: Sequence[str], tokens: float, run: Run) -> list[str]:
    """Up to half from the corpus. A causal model writes the rest; for others it is the example prose."""
    lengths = base.encode_batch(given[: round(tokens)]).lengths
    old = list(given[: np.searchsorted(lengths.cumsum(), tokens / 2)])
    if isinstance(model, Causal) and model.kind == "causal":
        return old + writing.sampled(model, base, tokens - lengths[: len(old)].sum(), run)
    return old + _prose()


def _windows(tok: Tokenizer, passages: Sequence[str], tokens: int) -> list[str]:
    """The passages in stretches of about so many tokens."""
    some = passages[:200]
    chars_per_token = sum(map(len, some)) / max(1, len(tok.encode_batch(some).ids))
    return sample.cut(passages, max(4, round(tokens * chars_per_token)))


def _pairs(
    model: Outputs, base: Tokenizer, new: Tokenizer, texts: Iterable[str], *, masks: bool = False
) -> Iterator[Pair]:
    return (text_pair(model, base, new, text, masks=masks) for text in texts)


def _can_chat(model: Causal, base: Tokenizer, new: Tokenizer, *, system: bool = True) -> bool:
    try:
        for tok in base, new:
            writing.example_of(model, tok, Reply("Hello", "", system), as_chat=True)
    except TokexpError:  # There is no chat template, or it takes no system prompt.
        return False
    return True


def _replied(
    model: Causal, base: Tokenizer, new: Tokenizer, run: Run, as_chat: bool, prompts: Sequence[str]
) -> list[Pair]:
    # A template's own system prompt can be longer than the rest of a chat, so most chats get an empty one.
    every = 6 if as_chat and _can_chat(model, base, new, system=False) else 1
    asked = [Reply(prompt, "", system=number % every == 0) for number, prompt in enumerate(prompts)]
    replies = writing.replies(model, base, asked, run, as_chat=as_chat)
    return [
        pair_of(base, new, partial(writing.example_of, model, reply=each, as_chat=as_chat))
        for each in replies
    ]


def _mixed(*parts: list[Batch]) -> list[Batch]:
    """All the batches, with each part's spread evenly."""
    placed = [((number + 0.5) / len(part), batch) for part in parts for number, batch in enumerate(part)]
    return [batch for _, batch in sorted(placed, key=lambda each: each[0])]
