"""The rows in training, and the steps that move them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tokexp.model import tensors
from tokexp.model.fit import losses, rows, student
from tokexp.model.fit.examples import FORWARD, Batch
from tokexp.model.fit.head import NO_CONTEXT, Followers, Head, Positions, ReplayBuffer
from tokexp.model.fit.run import Optimizer, Run
from tokexp.model.fit.schedule import DEPTH, Schedule
from tokexp.model.outputs import Outputs, start_id
from tokexp.tokenizer import Tokenizer

_MATCHING_WEIGHT = 3.0  # beside a head's loss
_SCORES_WEIGHT, _VECTOR_WEIGHT = (
    4.0,
    40.0,
)  # beside the states' loss; a vector says far more than a few scores
_WHOLE_LR_SCALE = 0.3  # for the input rows, once the first stage has brought them near
_DRAWN, _OLD_DRAWN, _OLD_WEIGHT = 768, 256, 0.15  # kept positions in each step
_SMOOTHING = {True: 0.65, False: 0.3}  # the followers' share of a target, for a language and for terms
_MARGIN, _JITTER = 5.0, 0.5  # the second counts double for tied rows in a new language
_ABSENT = 0.005
_WHITENING, _TIED_WHITENING, _TIED_DAMPING = 0.3, 0.1, 0.5
_LONGEST = 1.2  # an input row's length, over an old row's
HEAD_STEP_WORK = 30


class Trainer:
    """Input rows learn from the teacher. If the model has a head, its rows learn to predict tokens."""

    def __init__(
        self,
        teacher: Outputs,
        model: Outputs,
        tok: Tokenizer,
        spellings: rows.Spellings,
        plan: Schedule,
        run: Run,
        *,
        head_only: bool,
    ) -> None:
        self.teacher, self.model, self.plan, self.run = teacher, model, plan, run
        trained, is_causal = list(spellings), model.kind == "causal" and not head_only
        self.tied, self.targets = tensors.is_tied(model.model), dict[int, tuple[Tensor, Tensor | None]]()
        self.uses = Counter(map(id, plan.shallow + plan.whole))
        old = teacher.model.get_input_embeddings().weight
        self.start = model.model.get_input_embeddings().weight[trained].float()
        usual = old[:: len(old) // 4_096 + 1].float().norm(dim=1).median()
        self.longest = self.start.norm(dim=1, keepdim=True).clamp(min=_LONGEST * usual)
        self.inputs = run.keep(rows.input_rows(old, tok, spellings, is_causal=is_causal))
        self.outputs: rows.Rows | None = None
        self.sink = None
        if is_causal and not tok.model_inputs([""])["input_ids"].size:
            kept = np.setdiff1d(np.flatnonzero(tok.spec.ordinary), trained).tolist()
            self.sink = run.keep(losses.AttentionSinkLoss(model, trained, kept or trained))
        sizes = [
            sum(len(model.targets(p.student)) for b in part for p in b) for part in (plan.whole, plan.old)
        ]
        if model.head is not None and teacher.head is not None and any(sizes):
            followers = Followers(tok, plan.counted, start_id(model.model, tok) if plan.counted else 0)
            self.head = Head(model, model.example(tok, "One, two.", "Three, four."), trained, followers)
            self.head_start = model.head.weight[trained].float()
            self.recent, self.old = (run.keep(ReplayBuffer(size, model.head.in_features)) for size in sizes)
            self.outputs = run.keep(
                rows.output_rows(teacher.head.weight, tok, spellings, plan.counts, sizes[0])
            )
        # Text that seldom holds the trained tokens shows where they must not be predicted.
        old_ids = [index for batch in plan.old for pair in batch for index in pair.student.ids]
        self.is_absent = int(np.isin(old_ids, trained).sum() < _ABSENT * len(old_ids))
        student.read_through(model, trained, self.input_rows)

    def input_rows(self, which: Tensor | slice = slice(None)) -> Tensor:
        return self._summed(self.inputs, self.outputs if self.tied else None, which)

    def output_rows(self) -> Tensor:
        assert self.outputs is not None
        return self._summed(self.outputs, self.inputs) if self.tied else self.head_start + self.outputs()

    def _summed(self, own: rows.Rows, other: rows.Rows | None, which: Tensor | slice = slice(None)) -> Tensor:
        """A tied row is the sum of an input and an output part. Each learns only from its own use."""
        with torch.no_grad():
            fixed = self.start[which] if other is None else self.start[which] + other(which)
        total = fixed + own(which)
        # A model normalizes its inputs, so little stops a row from growing. But a long row cannot open a
        # text, and a long tied row has large logits in every context, so it is predicted where it is no use.
        return total * (self.longest[which] / total.norm(dim=1, keepdim=True).clamp(min=1e-12)).clamp(max=1)

    def train(self, batches: Sequence[Batch], *, shallow: bool, backward: bool = True) -> None:
        """Take a step on each batch: through the lower layers if `shallow`, else through the whole model."""
        has_states = self.outputs is not None and (not shallow or (self.tied and self.outputs.is_ready))
        lr_scale = 1.0 if shallow or not self.plan.shallow else _WHOLE_LR_SCALE
        groups = self.inputs.groups(lr_scale) + (self.outputs.groups() if self.outputs else [])
        optimizer = self.run.keep(Optimizer(groups, len(batches)))
        cost = self.plan.shallow_cost if shallow else self.plan.whole_cost
        for batch, random in self.run.steps(batches, lambda batch: cost.of([batch])):
            with torch.set_grad_enabled(backward):
                loss = self._batch_loss(batch, shallow, random)
                if self.sink is not None and (shallow or self.run.step % 2):
                    loss = loss + self.sink(self.sink.draw(random))
            with torch.enable_grad():
                optimizer.step(loss + self._replay_loss(random) if has_states else loss)

    def read(self, batches: Sequence[Batch], *, old: bool) -> None:
        """Only keep the states that the head sees."""
        for batch, _ in self.run.steps(batches, lambda batch: FORWARD.of([batch])):
            hidden, _ = self.model.states([pair.student for pair in batch])
            (self.old if old else self.recent).add(self._positions(batch, hidden))

    def precondition(self) -> None:
        """Set how fast each direction of the rows learns, from the states that were read."""
        assert self.outputs is not None
        for _, random in self.run.steps([None], lambda _: 0):
            drawn = self.recent.draw(10_000, random, self.head.weight.device).hidden
            drawn = drawn if len(drawn) else self.old.draw(10_000, random, drawn.device).hidden
            power = _TIED_WHITENING if self.tied else _WHITENING
            self.outputs.set_basis(rows.preconditioner(drawn, power) / self.head.scale)
            if self.tied:
                # What a row learns as an input moves its logits least in the directions where states are
                # small.
                basis = rows.preconditioner(drawn, _TIED_DAMPING, damping=1.0)
                self.inputs.set_basis(basis / basis.norm(dim=1).median())

    def train_head(self, steps: int, lr_scale: float) -> None:
        """Move the output rows alone, on the states that are kept."""
        assert self.outputs is not None
        optimizer = self.run.keep(Optimizer(self.outputs.groups(lr_scale), steps))
        for _, random in self.run.steps(range(steps), lambda _: HEAD_STEP_WORK):
            with torch.enable_grad():
                optimizer.step(self._replay_loss(random))

    def _batch_loss(self, batch: Batch, shallow: bool, random: np.random.Generator) -> Tensor:
        depth = max(1, round(DEPTH * len(self.model.layers))) if shallow else None
        examples, spans = [pair.student for pair in batch], [[own for own, _ in pair.spans] for pair in batch]
        hidden, final = self.model.states(examples, depth)
        loss = hidden.new_zeros(())
        if shallow or self.plan.whole_cost.teacher or (hidden.requires_grad and not batch[0].from_corpus):
            wanted, wanted_final = self._taught(batch, depth)
            loss = losses.matching_loss(losses.pooled(self.model, hidden, examples, spans), wanted)
            if final is not None and wanted_final is not None:
                final = losses.pooled(self.model, final, examples, spans) if self.model.per_token else final
                weight = _VECTOR_WEIGHT if self.model.kind == "embedder" else _SCORES_WEIGHT
                loss = loss + weight * losses.output_loss(final, wanted_final)
        if shallow or self.outputs is None:
            return loss
        at = self._positions(batch, hidden)
        self.recent.add(at)
        # A masked token says little about the rows around it, so there the teacher alone teaches them.
        if not (hidden.requires_grad and len(at.ids) and self.model.can_write):
            return loss
        with torch.no_grad():
            output_rows = self.output_rows()
        smoothing = 0.75 * _SMOOTHING[self.plan.learns_language]
        return _MATCHING_WEIGHT * loss + self.head.loss(at, output_rows, smoothing, random).to(loss)

    @torch.no_grad()
    def _taught(self, batch: Batch, depth: int | None) -> tuple[Tensor, Tensor | None]:
        """The teacher's states and final outputs, which are kept for as long as the batch will come again."""
        if id(batch) not in self.targets:
            examples, spans = [p.teacher for p in batch], [[other for _, other in p.spans] for p in batch]
            hidden, final = self.teacher.states(examples, depth)
            if final is not None and self.teacher.per_token:
                final = losses.pooled(self.teacher, final, examples, spans)
            self.targets[id(batch)] = losses.pooled(self.teacher, hidden, examples, spans).cpu(), final
        self.uses[id(batch)] -= 1
        hidden, final = self.targets[id(batch)] if self.uses[id(batch)] else self.targets.pop(id(batch))
        return hidden.to(self.model.device), final

    def _positions(self, batch: Batch, hidden: Tensor) -> Positions:
        where, ids, start = [], [], 0
        for pair in batch:
            own, has_context = pair.student.ids, pair.from_corpus and bool(self.plan.counted)
            for at, true in self.model.targets(pair.student).items():
                where.append(start + at)
                ids.append((true, own[at], own[max(0, at - 1)]) if has_context else (true, NO_CONTEXT, 0))
            start += len(own)
        return self.head.positions(hidden[where], torch.tensor(ids, dtype=torch.long).view(-1, 3))

    def _replay_loss(self, random: np.random.Generator) -> Tensor:
        output_rows, device, is_language = (
            self.output_rows(),
            self.head.weight.device,
            self.plan.learns_language,
        )
        loss = 0 * output_rows[0, 0]
        if len(self.recent):
            at = self.recent.draw(_DRAWN * self.run.scale, random, device)
            loss = loss + self.head.loss(at, output_rows, _SMOOTHING[is_language], random)
        if len(self.old):
            # Rows could learn to lose on these few states alone. With noise and a margin they lose on all.
            at = self.old.draw(_OLD_DRAWN * self.run.scale, random, device)
            care = is_language or self.is_absent
            noise = _JITTER * (at.hidden.roll(1, 0) - at.hidden.roll(2, 0))
            at = at._replace(hidden=at.hidden + care * (1 + (self.tied and is_language)) * noise)
            loss = loss + _OLD_WEIGHT * self.head.loss(at, output_rows, 0, random, care * _MARGIN)
        return loss.to(self.model.device)
