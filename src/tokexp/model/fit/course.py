"""Next-token learning of the new rows, on a stream of batches, in memory that does not grow with it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from tokexp.model.fit.descent import Descent
from tokexp.model.fit.head import OutputRows, Targets, biases
from tokexp.model.fit.inputs import InputRows
from tokexp.model.fit.reader import Reader
from tokexp.model.fit.states import Finish

# Chosen with SmolLM2-135M, on held-out Greek and English.
_KEPT_STATES, _DRAWN_STATES = 80_000, 1_024
_INPUT_PACE = 0.3  # of the rates at which the input rows were distilled
_LIKELY_OLD = 2_048  # old tokens through which a gradient passes
# Weights for `Targets.draw`. The input rows can make use of the true token's whole context.
_INPUT_TARGETS, _HEAD_TARGETS = (0.5, 0.1, 0.1, 0.3), (0.3, 0.15, 0.2, 0.35)
_FAMILIAR_TARGETS, _BELIEF_SHARE = (0.7, 0.05, 0.05, 0.2), 0.4


class Batch(NamedTuple):
    passages: list[list[int]]
    positions: Any  # of its tokens, as `Targets` numbers them


class Belief(NamedTuple):
    """The model's own idea of which new token comes next, which does not carry the corpus's topics.

    It is the probability of the token's first piece, times how often that piece goes on to be this token.
    """

    first_rows: Any  # the old head's, for each new token's first piece
    first_biases: Any
    goes_on: Any


class Memory:
    """The latest states, in a ring of fixed size that is kept off the model's device."""

    def __init__(self, tokens: int, width: int) -> None:
        size = min(tokens, _KEPT_STATES)
        self.hidden, self.old_mass = torch.zeros(size, width, dtype=torch.bfloat16), torch.zeros(size).float()
        self.positions, self.added = np.zeros(size, dtype=np.int64), 0

    def __len__(self) -> int:
        return min(self.added, len(self.positions))

    def add(self, hidden: Any, old_mass: Any, positions: Any) -> None:
        places = (self.added + np.arange(len(positions))) % len(self.positions)
        self.hidden[places], self.old_mass[places] = hidden.detach().to(self.hidden), old_mass.detach().cpu()
        self.positions[places] = positions
        self.added += len(positions)

    def draw(self, count: int, random: np.random.Generator, device: Any) -> tuple[Any, Any, Any]:
        places = random.choice(len(self), size=min(count, len(self)), replace=False)
        return (
            self.hidden[places].to(device).float(),
            self.old_mass[places].to(device),
            self.positions[places],
        )


def read(reader: Reader, finish: Finish, new_rows: Any, batch: Batch) -> tuple[Any, Any]:
    """For each of the batch's tokens, the state that predicts it, and the old logits' log-sum-exp there."""
    ids = reader.padded([passage[:-1] for passage in batch.passages])
    lengths = ids.new_tensor([len(passage) for passage in batch.passages])
    is_text = torch.arange(ids.shape[1], device=reader.device) < lengths[:, None]
    hidden = reader.states(ids, reader.looked_up(ids, new_rows))[is_text]
    head = reader.model.get_output_embeddings()
    with torch.no_grad(), reader.precision():
        logits = finish(head(hidden.to(head.weight)).float()).masked_fill_(reader.column >= 0, -torch.inf)
        largest = logits.amax(1, keepdim=True)
        shares = logits.sub_(largest).exp_()
        total = shares.sum(1, keepdim=True)
        old_mass = (largest + total.log())[:, 0]
    if not hidden.requires_grad:
        return hidden, old_mass
    # A log-sum-exp's gradient is that of its logits, each weighted by its share, and few have any share.
    likely = shares.div_(total).sum(0).topk(min(_LIKELY_OLD, shares.shape[1])).indices
    with reader.precision():
        logits = finish((hidden @ head.weight.detach()[likely].float().T).float() + biases(head, likely))
    return hidden, old_mass + (shares[:, likely] * (logits - logits.detach())).sum(1)


class TiedRows:
    """One row for both uses: the output row, plus all that the input row learns from now on."""

    def __init__(self, inputs: InputRows, outputs: OutputRows, positions: int) -> None:
        self.inputs, self.outputs, self.positions = inputs, outputs, positions
        self.first_inputs = inputs().detach()

    def __call__(self) -> Any:
        # Undoing the whitening magnifies rounding, so it never happens in bfloat16.
        with torch.autocast("cpu", enabled=False):
            return self.outputs.for_model() + self.inputs() - self.first_inputs

    def rates(self) -> list[dict[str, Any]]:
        return self.outputs.rates(self.positions) + self.inputs.rates(_INPUT_PACE)


class Course:
    """Both kinds of new row, and the next-token losses that they learn from."""

    def __init__(
        self,
        reader: Reader,
        inputs: InputRows,
        outputs: OutputRows,
        targets: Targets,
        memory: Memory,
        *,
        finish: Finish,
        belief: Belief | None,
        tied: bool,
    ) -> None:
        self.reader, self.inputs, self.outputs, self.targets = reader, inputs, outputs, targets
        self.memory, self.finish, self.belief = memory, finish, belief
        self.tied = TiedRows(inputs, outputs, len(targets.true)) if tied else None

    def rows(self) -> tuple[Any, Any]:
        """The input and the output rows, as the model will hold them."""
        return (self.tied(), self.tied()) if self.tied else (self.inputs(), self.outputs.for_model())

    def fit_head(self, steps: int, pace: float) -> None:
        """Move the output rows alone, on the states in memory."""
        descent = Descent(self.outputs.rates(len(self.memory), pace), steps)
        with torch.enable_grad():
            for _ in range(steps):
                descent.step(self._remembered_loss(self.outputs()))

    def head_loss(self, rows: Any) -> Any:
        """The loss on the states in memory, if the head had these rows."""
        return self._remembered_loss(self.outputs.whitened(rows))

    def learn(
        self,
        batches: Sequence[Batch],
        bar: Any,
        other_losses: Sequence[Callable[[Any], Any]],
        *,
        backward: bool,
    ) -> None:
        """Take a step on each batch. With `backward`, it and `other_losses` move the input rows too."""
        groups = self.outputs.rates(len(self.targets.true))
        descent = Descent(groups + (self.inputs.rates(_INPUT_PACE) if backward else []), max(1, len(batches)))
        input_rows = self.inputs()
        for batch in batches:
            has_new = bool(self.reader.column[self.targets.true[batch.positions].astype(int)].max() >= 0)
            with torch.enable_grad():
                if backward:
                    with self.reader.precision():
                        input_rows = (self.tied or self.inputs)()
                whitened = self.outputs.whitened(input_rows) if self.tied else self.outputs()
                with torch.set_grad_enabled(backward and has_new):
                    hidden, old_mass = read(self.reader, self.finish, input_rows, batch)
                self.memory.add(hidden, old_mass, batch.positions)
                loss = self._remembered_loss(whitened)
                if hidden.requires_grad:
                    loss = loss + self._fresh_loss(hidden, old_mass, batch.positions, whitened.detach())
                    loss = loss + sum(other(input_rows) for other in other_losses)
                descent.step(loss)
            bar.update()

    def _remembered_loss(self, whitened: Any) -> Any:
        """The loss on a draw of states from memory, which reaches the output rows."""
        hidden, old_mass, positions = self.memory.draw(_DRAWN_STATES, self.targets.random, self.reader.device)
        with self.reader.precision():
            logits = self.outputs.logits(hidden, whitened)
        if self.belief is None:
            drawn = self.targets.draw(positions, _HEAD_TARGETS)
            return self.targets.loss(logits, old_mass, positions, *drawn)
        ids, shares = self.targets.draw(positions, _FAMILIAR_TARGETS)
        loss = self.targets.loss(logits, old_mass, positions, ids, (1 - _BELIEF_SHARE) * shares)
        with self.reader.precision():
            first_logits = self.finish((hidden @ self.belief.first_rows.T).float() + self.belief.first_biases)
        believed = self.belief.goes_on * (first_logits - old_mass[:, None]).clamp(max=0).exp()
        # A first piece that an edit removed is no part of the old mass, so the sum could pass 1.
        believed /= believed.sum(1, keepdim=True).clamp(min=1)
        return loss - _BELIEF_SHARE * (believed * logits).sum(1).mean()

    def _fresh_loss(self, hidden: Any, old_mass: Any, positions: Any, whitened: Any) -> Any:
        """The whole loss on states that were just computed, which reaches the input rows through them."""
        head = self.reader.model.get_output_embeddings()
        ids, shares = self.targets.draw(positions, _INPUT_TARGETS)
        used, where = ids.unique(return_inverse=True)
        with self.reader.precision():
            logits = self.outputs.logits(hidden, whitened)
            raw = nn.functional.linear(hidden, head.weight.detach()[used].float()).float()
        old_logits = self.finish(raw + biases(head, used)).gather(1, where)
        old_part = (shares * (self.targets.column[ids] < 0) * old_logits).sum(1).mean()
        return self.targets.loss(logits, old_mass, positions, ids, shares) - old_part
