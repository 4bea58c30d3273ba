"""Which text the model reads in each stage, for a given amount of work.

Work is counted in tokens passed once through the whole model. It is never a time, so a second run gives the
same rows.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from tokexp.errors import TokexpError
from tokexp.examples import prose
from tokexp.model.fit import sample, writing
from tokexp.model.fit.examples import FORWARD, Batch, Cost, Pair, batches, pair_of, text_pair
from tokexp.model.fit.run import Run
from tokexp.model.fit.sample import Sample
from tokexp.model.fit.writing import Reply
from tokexp.model.outputs import Causal, Outputs
from tokexp.tokenizer import Tokenizer

DEPTH = 0.5  # the share of the layers that the first stage runs, since that is where pieces are put together
_BACKWARD = 2.1  # the work of a forward and a backward pass
TAUGHT = Cost(1, _BACKWARD)  # The teacher reads, and the student learns through the whole model.
_SHALLOW_SHARE = 0.35  # of the work; half of it for a model without a head, whose outputs teach more
_WRITTEN_SHARE = {False: 0.25, True: 0.05}  # of the work, beside a corpus; the second is for a move
_OLD_SHARE, _FEWEST_OLD_TOKENS = 0.022, 600  # tokens of old text for each unit of work
_WINDOW_TOKENS, _ROWS_PER_BATCH = 18, 4_000
_RARE, _CONTEXTS = 4, 12  # A token with fewer uses in the corpus is put into this many other texts.
_REPLY_WORK = 210  # of writing one reply, and learning from it twice


class Schedule:
    """The batches of each stage.

    - `shallow`: short windows, which run through the lower layers.
    - `whole`: examples that run through the whole model.
    - `old`: text in which the head should go on predicting the old tokens.
    """

    def __init__(
        self,
        model: Outputs,
        base: Tokenizer,
        new: Tokenizer,
        text: Sample,
        work: float,
        run: Run,
        head_only: bool,
        is_move: bool,
    ) -> None:
        """`model` is the teacher. With `head_only` there is no backward pass, and so no first stage."""
        self.model, self.base, self.new, self.text, self.run = model, base, new, text, run
        self.head_only = head_only
        self.counts = np.bincount(new.encode_batch(text.passages).ids, minlength=len(new))
        self.counted: list[list[int]] = []  # passages, for statistics that need no pass through the model
        # Each step moves every row, so with many rows it pays to take fewer steps on larger batches.
        self.scale = run.scale * max(1, len(text.trained) // _ROWS_PER_BATCH)
        self.rare = [index for index in text.trained if self.counts[index] < _RARE]
        self.share = _WRITTEN_SHARE[is_move] if text.passages else 1.0
        self.spelling_work = is_move * work  # A move works as much again on the tokens that it removes.
        # In a new language the corpus teaches more than the teacher, which barely knows it.
        self.learns_language = model.kind == "causal" and text.is_language and bool(model.layers)
        self.shallow_cost = Cost(DEPTH, DEPTH * _BACKWARD)
        self.whole_cost = FORWARD if head_only else Cost(not self.learns_language, _BACKWARD)

        old_tokens = max(_FEWEST_OLD_TOKENS, _OLD_SHARE * work) * (model.head is not None)
        old = self._old_text(old_tokens)
        work = max(work - 4 * old_tokens, work / 2)
        self.carrying = text.passages[:2_000] + old or prose("example:en")
        inserted = writing.inserted(new, self.rare, self.carriers(_WINDOW_TOKENS - 6), _CONTEXTS)
        self.inserted = sample.by_coverage(new, inserted, self.rare)
        self.shallow = []
        if model.layers and not head_only:
            shallow_work = _SHALLOW_SHARE * work / (1 if model.head else 2)
            self.shallow = self._short(text.passages[::-1], shallow_work, self.shallow_cost, epochs=6)
        work -= self.shallow_cost.of(self.shallow)

        old_pairs: Iterable[Pair]
        if not isinstance(model, Causal):
            self.whole = self._short(text.passages, work, self.whole_cost, epochs=4, masks=bool(model.head))
            old_pairs = self.pairs(_windows(base, old, 32), masks=True)
        elif model.kind == "causal":
            self.whole, old_pairs = self._for_decoder(model, work, head_only), self.pairs(old)
        else:
            self.whole = self._for_encoder_decoder(model, work)
            old_pairs = self._replies(model, _windows(base, old, _WINDOW_TOKENS)[: round(old_tokens / 32)])
        self.old = batches(old_pairs, old_tokens, FORWARD, 1, self.scale)

    def carriers(self, tokens: int) -> list[str]:
        """Stretches of ordinary text of about this length, to put tokens into."""
        return _windows(self.base, self.carrying, tokens)

    def _old_text(self, tokens: float) -> list[str]:
        """Up to half from the corpus. A causal model writes the rest; for others it is the example prose."""
        lengths = self.base.encode_batch(self.text.old[: round(tokens)]).lengths
        old = self.text.old[: np.searchsorted(lengths.cumsum(), tokens / 2)]
        if isinstance(self.model, Causal) and self.model.kind == "causal":
            return old + writing.sampled(self.model, self.base, tokens - lengths[: len(old)].sum(), self.run)
        return old + prose("example:en")

    def _short(
        self, passages: Sequence[str], work: float, cost: Cost, *, epochs: int, masks: bool = False
    ) -> list[Batch]:
        """Windows of the passages, and others into which the rare tokens were put."""
        made_up = batches(self.pairs(self.inserted), self.share * work, cost, epochs, self.scale)
        found = self.pairs(self._covering(passages), masks=masks)
        return _mixed(made_up, batches(found, work - cost.of(made_up), cost, epochs, self.scale))

    def _for_decoder(self, model: Causal, work: float, head_only: bool) -> list[Batch]:
        """The model's own replies, and whole passages."""
        as_chat, cost = _can_chat(model, self.base, self.new), self.whole_cost
        count = 0 if head_only else round(self.share * work / _REPLY_WORK)
        prompts = self._term_prompts(count, answers=as_chat)
        if as_chat:
            prompts += self._covering(self.text.passages)[: max(0, count // 2 - len(prompts))]
        written = batches(self._replies(model, prompts, as_chat), self.share * work, cost, 3, self.scale)
        if not self.text.passages:
            return written
        varied, novel = sample.by_variety(self.new, self.text.passages)
        read = batches(self.pairs(varied), work - cost.of(written), cost, 1 if head_only else 3, self.scale)
        self.counted = list(self.new.encode_batch(varied[: max(novel, sum(map(len, read)))]))
        return _mixed(written, read)

    def _for_encoder_decoder(self, model: Causal, work: float) -> list[Batch]:
        """The model's own replies to prompts about the terms, and to windows of the corpus."""
        count = round(work / _REPLY_WORK)
        prompts = self._term_prompts(round(self.share * count), answers=True)
        prompts += (self._covering(self.text.passages) or self.inserted)[: count - len(prompts)]
        return batches(self._replies(model, prompts), work, self.whole_cost, 3, self.scale)

    def _term_prompts(self, count: int, *, answers: bool) -> list[str]:
        # A model that answers prompts must still say its terms, however often the corpus has them.
        ids = self.text.trained if answers and not self.text.is_language else self.rare
        return writing.term_prompts(writing.terms(self.new, ids), count)

    def _covering(self, passages: Sequence[str]) -> list[str]:
        return sample.by_coverage(self.new, _windows(self.new, passages, _WINDOW_TOKENS), self.text.trained)

    def pairs(self, texts: Iterable[str], *, masks: bool = False) -> Iterator[Pair]:
        return (text_pair(self.model, self.base, self.new, text, masks=masks) for text in texts)

    def _replies(self, model: Causal, prompts: Sequence[str], as_chat: bool = False) -> Iterator[Pair]:
        # A template's own system prompt can be longer than the rest of a chat, so most chats get an empty
        # one.
        every = 6 if as_chat and _can_chat(model, self.base, self.new, system=False) else 1
        asked = [Reply(prompt, "", system=number % every == 0) for number, prompt in enumerate(prompts)]
        for reply in writing.replies(model, self.base, asked, self.run, as_chat=as_chat):
            yield pair_of(
                self.base, self.new, partial(writing.example_of, model, reply=reply, as_chat=as_chat)
            )


def _windows(tok: Tokenizer, passages: Sequence[str], tokens: int) -> list[str]:
    """The passages in stretches of about so many tokens."""
    some = passages[:200]
    chars_per_token = sum(map(len, some)) / max(1, len(tok.encode_batch(some).ids))
    return sample.cut(passages, max(4, round(tokens * chars_per_token)))


def _can_chat(model: Causal, base: Tokenizer, new: Tokenizer, *, system: bool = True) -> bool:
    try:
        for tok in base, new:
            writing.example_of(model, tok, Reply("Hello", "", system), as_chat=True)
    except TokexpError:  # There is no chat template, or it takes no system prompt.
        return False
    return True


def _mixed(*parts: list[Batch]) -> list[Batch]:
    """All the batches, with each part's spread evenly."""
    placed = [((number + 0.5) / len(part), batch) for part in parts for number, batch in enumerate(part)]
    return [batch for _, batch in sorted(placed, key=lambda each: each[0])]
