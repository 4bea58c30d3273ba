"""The steps that move the rows."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tokexp.model import tensors
from tokexp.model.fit import losses, rows, student
from tokexp.model.fit.examples import FORWARD, Batch
from tokexp.model.fit.head import NO_CONTEXT, Followers, Head, Logits, Positions, ReplayBuffer
from tokexp.model.fit.run import Optimizer, Run
from tokexp.model.fit.schedule import DEPTH, Schedule
from tokexp.model.outputs import Outputs, start_id

_MATCHING_WEIGHT = 3.0  # beside a head's loss
_SCORES_WEIGHT = 4.0  # beside the states' loss
_VECTOR_WEIGHT = 40.0  # A vector says far more than a few scores.
_WHOLE_LR_SCALE = 0.3  # for the input rows, once the first stage has brought them near
_DRAWN, _OLD_DRAWN, _OLD_WEIGHT = 768, 256, 0.15  # kept positions in each step
_MARGIN, _JITTER = 5.0, 0.5
HEAD_STEP_WORK = 30


class Trainer:
    """Input rows learn from the teacher. If the model has a head, its rows learn to predict tokens."""

    def __init__(self, model: Outputs, spellings: rows.Spellings, plan: Schedule, run: Run) -> None:
        self.teacher, self.model = plan.model, model
        self.spellings, self.plan, self.run = spellings, plan, run
        self.tied, self.targets = tensors.is_tied(model.model), dict[int, tuple[Tensor, Tensor | None]]()
        self.uses = Counter(map(id, plan.shallow + plan.whole))
        tok, trained, old = plan.new, list(spellings), self.teacher.model.get_input_embeddings().weight
        self.inputs = run.keep(rows.input_rows(old, plan.base, tok, spellings))
        self.outputs: rows.Rows | None = None
        self.both: rows.TiedRows | None = None
        self.positions, old_positions = (
            sum(len(model.targets(pair.student)) for batch in batches for pair in batch)
            for batches in (plan.whole, plan.old)
        )
        self.has_head = bool(self.positions or old_positions)
        if model.head is not None:
            start = start_id(model.model, tok) if plan.counted else 0
            followers = Followers(tok, plan.counted, start, plan.learns_language)
            self.head = Head(Logits(model, tok), trained, followers, plan.counts[trained])
            self.recent = run.keep(ReplayBuffer(self.positions, model.head.in_features))
            self.old = run.keep(ReplayBuffer(old_positions, model.head.in_features))
        if not plan.head_only:
            student.read_through(model, trained, lambda which: (self.both or self.inputs)(which))

    def train(self, batches: Sequence[Batch], *, shallow: bool) -> None:
        """Take a step on each batch: through the lower layers if `shallow`, else through the whole model."""
        lr_scale = 1.0 if shallow or not self.plan.shallow else _WHOLE_LR_SCALE
        groups = self.inputs.groups(lr_scale) + (self.outputs.groups(1) if self.outputs else [])
        optimizer = self.run.keep(Optimizer(groups, len(batches)))
        cost = self.plan.shallow_cost if shallow else self.plan.whole_cost
        for batch, random in self.run.steps(batches, lambda batch: cost.of([batch])):
            with torch.enable_grad():
                loss = self._batch_loss(batch, shallow, random)
                optimizer.step(loss + self._replay_loss(random) if self.outputs else loss)

    def start_head(self, batches: Sequence[Batch]) -> None:
        """Keep the head's states on the old text and on these batches, and make the output rows for them."""
        for kept, some in (self.old, self.plan.old), (self.recent, batches):
            for batch, _ in self.run.steps(some, lambda batch: FORWARD.of([batch])):
                hidden, _ = self.model.states([pair.student for pair in batch])
                kept.add(self._positions(batch, hidden, has_followers=kept is self.recent))
        old = self.teacher.model.get_output_embeddings().weight
        hidden = (self.recent or self.old).draw(10_000, np.random.default_rng(0), old.device).hidden
        start, scaled = self.head.weight[self.head.trained].float(), self.head.logits.scale * hidden
        made = rows.output_rows(start, old, self.plan.new, self.spellings, scaled, self.positions)
        self.outputs = self.run.keep(made)
        if self.tied:
            self.both = self.run.keep(rows.TiedRows(self.inputs, self.outputs, hidden))

    def train_head(self, steps: int, lr_scale: float) -> None:
        """Move the output rows alone, on the states that are kept."""
        assert self.outputs is not None
        optimizer = self.run.keep(Optimizer(self.outputs.groups(lr_scale), steps))
        for _, random in self.run.steps(range(steps), lambda _: HEAD_STEP_WORK):
            with torch.enable_grad():
                optimizer.step(self._replay_loss(random))

    def _batch_loss(self, batch: Batch, shallow: bool, random: np.random.Generator) -> Tensor:
        depth = max(1, round(DEPTH * len(self.model.layers))) if shallow else None
        hidden, final = self.model.states([pair.student for pair in batch], depth)
        loss = hidden.new_zeros(())
        if hidden.requires_grad and (shallow or self.plan.whole_cost.teacher or not batch[0].from_corpus):
            wanted, wanted_final = self._taught(batch, depth)
            states = losses.by_span(self.model, losses.normalized(hidden), batch)
            loss = _MATCHING_WEIGHT * losses.matching_loss(states, wanted)
            if final is not None and wanted_final is not None:
                final = losses.by_span(self.model, final, batch) if self.model.per_token else final
                weight = _VECTOR_WEIGHT if self.model.kind == "embedder" else _SCORES_WEIGHT
                loss = loss + _MATCHING_WEIGHT * weight * losses.output_loss(final, wanted_final)
        if shallow or self.outputs is None:
            return loss
        at = self._positions(batch, hidden)
        self.recent.add(at)
        # A masked token says little about the rows around it, so there the teacher alone teaches them.
        if not (hidden.requires_grad and len(at.ids) and self.model.can_write):
            return loss
        # The output rows learn from these positions later, among the kept ones.
        fixed = torch.no_grad()((self.both or self.outputs).forward)
        return loss + self.head.losses(at, fixed, random).mean().to(loss)

    @torch.no_grad()
    def _taught(self, batch: Batch, depth: int | None) -> tuple[Tensor, Tensor | None]:
        """The teacher's states and final outputs, which are kept for as long as the batch will come again."""
        if id(batch) not in self.targets:
            states, final = losses.taught(self.teacher, batch, depth)
            self.targets[id(batch)] = states.cpu(), final
        self.uses[id(batch)] -= 1
        hidden, final = self.targets[id(batch)] if self.uses[id(batch)] else self.targets.pop(id(batch))
        return hidden.to(self.model.device), final

    def _positions(self, batch: Batch, hidden: Tensor, *, has_followers: bool = True) -> Positions:
        where, ids, start = [], [], 0
        for pair in batch:
            own, has_context = pair.student.ids, has_followers and pair.from_corpus and self.plan.counted
            for at, true in self.model.targets(pair.student).items():
                where.append(start + at)
                ids.append((true, own[at], own[max(0, at - 1)]) if has_context else (true, NO_CONTEXT, 0))
            start += len(own)
        return self.head.positions(hidden[where], torch.tensor(ids, dtype=torch.long).view(-1, 3))

    def _replay_loss(self, random: np.random.Generator) -> Tensor:
        assert self.outputs is not None
        new = self.recent.draw(_DRAWN * self.run.scale, random, self.head.weight.device)
        old = self.old.draw(_OLD_DRAWN * self.run.scale, random, self.head.weight.device)
        if self.plan.learns_language:
            # Rows could learn to lose on these few states alone. With noise and a margin they lose on all.
            # Noise can move all of a state's logits together, so `rest` must move with it.
            hidden, rest = (
                each + _JITTER * (1 + self.tied) * (each.roll(1, 0) - each.roll(2, 0)) for each in old[:2]
            )
            old = Positions(hidden, rest - _MARGIN * (self.head.column[old.ids[:, 0]] < 0), old.ids)
        at = Positions(*map(torch.cat, zip(new, old, strict=True)))
        each = self.head.losses(at, self.both or self.outputs, random).to(self.model.device)
        on_new, on_old = (part.sum() / max(1, len(part)) for part in each.tensor_split([len(new.ids)]))
        return on_new + _OLD_WEIGHT * on_old
