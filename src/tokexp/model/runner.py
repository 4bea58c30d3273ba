"""Running a model over many inputs: in windows, in batches of like length, and without gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

import numpy as np

from tokexp.errors import TokexpError, require, whole_number
from tokexp.model import checks
from tokexp.tokenizer import Tokenizer, TokenizerLike, load
from tokexp.util.progress import progress

if TYPE_CHECKING:
    from torch import Tensor, nn

    from tokexp.model.outputs import Causal, Example, Outputs

Kept = TypeVar("Kept")

_DEFAULT_WINDOW = 2_048
_PROMPTS_AT_ONCE = 36


class Reading(NamedTuple):
    """One document as a model read it. `bits` and `predicted` are empty if it predicts no next token."""

    text: str
    ids: list[int]
    bits: list[float]  # the loss on each token
    predicted: list[int]  # the likeliest id in each token's place


class Runner(NamedTuple):
    """A model with its tokenizer, checked and ready to run."""

    outputs: Outputs
    tok: Tokenizer
    window: int  # the most tokens that it reads at once
    batch_tokens: int

    @property
    def writer(self) -> Causal:
        """`outputs`, for a caller that knows that the model can write."""
        return cast("Causal", self.outputs)

    def example(self, text: str, second: str | None = None) -> Example:
        return self.outputs.example(self.tok, text, second)

    def finals(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """Each example's vector or class scores, or its class scores for each token."""
        return self._run(examples, lambda _, final: final.cpu().numpy())

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """A row of length 1 for each text."""
        rows = np.stack(self.finals([self.example(text) for text in texts]))
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)

    def predict(
        self, examples: Sequence[Example], targets: Sequence[Sequence[int]] = ()
    ) -> list[tuple[list[float], list[int]]]:
        """For each example, the loss in bits on each of its targets, and the likeliest id at each place."""

        def scored(number: int, logits: Tensor) -> tuple[list[float], list[int]]:
            ids = targets[number] if targets else []
            bits = -logits[: len(ids)].log_softmax(-1)[range(len(ids)), ids] / math.log(2)
            return bits.tolist(), logits.argmax(-1).tolist()

        return self._run(examples, scored)

    def read(self, texts: Sequence[str]) -> list[Reading]:
        from tokexp.model.outputs import Example, start_id

        encoded = self.tok.encode_batch(texts)
        readings = [Reading(text, ids, [], []) for text, ids in zip(texts, encoded, strict=True)]
        if not self.outputs.can_write:
            return readings
        start, eos = (
            start_id(self.outputs.model, self.tok),
            getattr(self.outputs.config, "eos_token_id", None),
        )
        source = [eos if isinstance(eos, int) else start] if self.outputs.kind == "seq2seq" else []
        pending = [(each, *window) for each in readings for window in windows(each.ids, self.window)]
        examples = [Example([*source, start, *ids[:-1]], len(source)) for _, ids, _ in pending]
        results = self.predict(examples, [ids for _, ids, _ in pending])
        for (reading, _, context), (bits, predicted) in zip(pending, results, strict=True):
            reading.bits.extend(bits[context:])
            reading.predicted.extend(predicted[context:])
        return readings

    def write(self, prompts: Sequence[Example], tokens: int, **options: object) -> list[list[int]]:
        """The ids that follow each prompt. `options` are those of `generate`."""
        parts = [prompts[at : at + _PROMPTS_AT_ONCE] for at in range(0, len(prompts), _PROMPTS_AT_ONCE)]
        with _frozen(self.outputs.whole), progress("Generating", " batches", parts) as bar:
            return [ids for part in bar for ids in self.writer.write(part, tokens, **options)]

    def work(self, tokens: int, texts: Sequence[str]) -> int:
        """A job to time: write `tokens` tokens, or else read `texts`. It gives the number of tokens."""
        from tokexp.model.outputs import Example, start_id

        if not self.outputs.can_write:
            self._run([self.example(text) for text in texts], lambda _, final: final.sum().item())
            return len(self.tok.encode_batch(texts).ids)
        tokens = min(tokens, (self.outputs.limit or tokens + 1) - 1)
        start = start_id(self.outputs.model, self.tok)
        return len(self.write([Example([start])], tokens, min_length=tokens + 1, pad_token_id=start)[0])

    def _run(self, examples: Sequence[Example], keep: Callable[[int, Tensor], Kept]) -> list[Kept]:
        """`keep(number, final output)` for each example, in order. Whole logits would not fit in memory."""
        kept, lengths = {}, [len(example.ids) for example in examples]
        with _frozen(self.outputs.whole), progress("Scoring", " tokens", total=sum(lengths)) as bar:
            for batch in batches(lengths, self.batch_tokens):
                finals = self.outputs.final([examples[number] for number in batch])
                for number, final in zip(batch, finals, strict=True):
                    kept[number] = keep(number, final.float())
                    bar.update(lengths[number])
        return [kept[number] for number in range(len(examples))]


def runner_for(
    model: nn.Module, tok: TokenizerLike, window: int | None = None, batch_tokens: int = 1_024
) -> Runner:
    """Check a user's model, tokenizer and options."""
    require("torch", "model")
    from tokexp.model.outputs import outputs_for, start_id

    outputs, tok = outputs_for(model), load(tok)
    if window is None:
        window = min(_DEFAULT_WINDOW, outputs.limit or _DEFAULT_WINDOW)
    elif (window := whole_number("window", window, minimum=2)) > (outputs.limit or window):
        raise TokexpError(
            f"window={window} is longer than the model's context. Give at most {outputs.limit}."
        )
    checks.require_match(outputs.model, tok, "tok", whole=False)
    if outputs.can_write:
        start_id(outputs.model, tok)
    return Runner(outputs, tok, window, whole_number("batch_tokens", batch_tokens))


def windows(ids: Sequence[int], size: int) -> Iterator[tuple[Sequence[int], int]]:
    """Stretches of at most `size` ids, each with the number of its first ids that the one before had."""
    done = 0
    while done < len(ids):
        end = min(len(ids), done + (size - size // 2 if done else size))  # at least half is context
        start = max(0, end - size)
        yield ids[start:end], done - start
        done = end


def batches(lengths: Sequence[int], batch_tokens: int) -> list[list[int]]:
    """Inputs of like length together, longest first, so that little is padding and memory runs out early."""
    made, width = list[list[int]](), 0
    for number, length in sorted(enumerate(lengths), key=lambda each: -each[1]):
        if not made or (len(made[-1]) + 1) * width > batch_tokens or length < 0.8 * width - 2:
            made.append([])
            width = length
        made[-1].append(number)
    return made


@contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    """No dropout and no gradients. Afterwards each module is in the mode that it was in."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with require("torch", "model").no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training
