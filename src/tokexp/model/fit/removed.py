"""After a move to another tokenizer, teaching the model to read and to spell the tokens that were removed.

A corpus shows few of them, so they are put into other text. After a token's pieces, the student's state
should be the teacher's after the token. The old head gives each token a probability at every position, and
those say what the new head should give to each first piece, and to each piece that goes on from there.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tokexp.model.fit import losses, rows, student, writing
from tokexp.model.fit.examples import Batch, batches
from tokexp.model.fit.head import Logits
from tokexp.model.fit.run import Optimizer
from tokexp.model.fit.schedule import TAUGHT, Schedule
from tokexp.model.fit.trainer import Trainer
from tokexp.model.rows import RowPlan, pieces_of

_INPUT_RATE, _OUTPUT_RATE, _WHITENING = 0.015, 1.0, 0.35
_INSIDE_WEIGHT = 0.2  # of a position inside a removed token, since the text has far more than real text does
_CARRIER_TOKENS = 5


class Spellings:
    """From the probabilities of old tokens to those of the `pieces`, and of all other new tokens together."""

    def __init__(self, spelled: Sequence[Sequence[int]], pieces: Sequence[int]) -> None:
        """`spelled` has the new ids of each old token."""
        column = {index: number for number, index in enumerate(pieces)}
        self.first = torch.tensor([column.get(own[0] if own else -1, len(pieces)) for own in spelled])
        self.whole, self.width = {tuple(own): old for old, own in enumerate(spelled)}, len(pieces) + 1
        longer = defaultdict(list)
        for old, own in enumerate(spelled):
            for count in range(1, len(own)):
                longer[tuple(own[:count])].append((old, column[own[count]]))
        self.longer = {start: torch.tensor(pairs).T for start, pairs in longer.items()}

    def beginning(self, old: Tensor) -> Tensor:
        """Where an old token begins, each piece gets the probability of all that begin with it."""
        return old.new_zeros(len(old), self.width).scatter_add_(1, self.first.expand_as(old), old)

    def going_on(self, ids: Sequence[int], old: Tensor) -> Tensor:
        """After each of `ids`, the probability that an unfinished old token goes on with each piece."""
        found = old.new_zeros(len(ids), self.width)
        for end in range(2, len(ids) + 1):
            start = next((at for at in range(1, end) if tuple(ids[at:end]) in self.longer), None)
            if start is not None:
                read, before = tuple(ids[start:end]), old[start - 1]
                tokens, following = self.longer[read]
                total = before[tokens].sum() + (before[self.whole[read]] if read in self.whole else 0)
                found[end - 1].index_add_(0, following, before[tokens] / (total + 1e-30))
        return found


class PieceRows(nn.Module):
    """A table's rows of the `pieces`, plus offsets that pass through `basis`, at each row's own rate."""

    def __init__(self, table: Tensor, pieces: Tensor, rates: Tensor, basis: Tensor) -> None:
        super().__init__()
        self.start, self.rates, self.basis = table[pieces], rates.to(table.device), basis.to(table.device)
        self.offsets = nn.Parameter(self.basis.new_zeros(len(pieces), len(basis)))

    def forward(self, which: Tensor | slice = slice(None)) -> Tensor:
        return self.start[which] + self.rates[which] * self.offsets[which] @ self.basis

    def product(self, hidden: Tensor) -> Tensor:
        """Of each state with each row. There are far fewer states than rows, so the basis goes to them."""
        moved = hidden @ self.basis.T @ (self.rates * self.offsets).T
        return (hidden.to(self.start) @ self.start.T).float() + moved


def teach_spellings(trainer: Trainer, plan: RowPlan) -> None:
    """Train the rows of the tokens that spell removed ones, in place. The head must not be tied."""
    model, head, steps = trainer.model, trainer.head.logits, trainer.plan
    teacher, base, new, run = steps.model, steps.base, steps.new, steps.run
    spelled = [
        [plan.kept[old]] if old in plan.kept else pieces_of(new, base.token_bytes(old)) if is_text else []
        for old, is_text in enumerate(base.spec.ordinary)
    ]
    removed = [old for old, own in enumerate(spelled) if own and old not in plan.kept]
    if not removed:
        return
    sources, parts = torch.tensor([(old, index) for old in removed for index in spelled[old]]).T
    pieces, old_head = parts.unique(), Logits(teacher, base)
    spellings = Spellings(spelled, pieces.tolist())

    states = [teacher.states([pair.teacher for pair in batch])[0] for batch in steps.old or steps.whole]
    uses = 1e-12 + torch.stack([old_head(part).softmax(1).sum(0) for part in states]).sum(0).cpu()
    gained, had = torch.zeros(2, len(head.weight))
    gained.index_add_(0, parts, uses[sources])
    had[list(plan.kept.values())] = uses[list(plan.kept)]
    # A row that mostly means what it did must move little.
    rates = (gained / (gained + had))[pieces, None].sqrt()
    table = model.model.get_input_embeddings().weight
    basis = rows.whitening(head.scale * torch.cat(states), _WHITENING)
    inputs = run.keep(PieceRows(table, pieces, rates, trainer.inputs.basis))
    outputs = run.keep(PieceRows(head.weight, pieces, rates, basis))
    student.read_through(model, pieces.tolist(), inputs)

    made = _text_with(removed, uses[removed], steps)
    groups = (inputs, _INPUT_RATE), (outputs, _OUTPUT_RATE / len(basis))
    optimizer = run.keep(Optimizer([{"params": [each.offsets], "lr": lr} for each, lr in groups], len(made)))
    for batch, _ in run.steps(made, lambda batch: TAUGHT.of([batch])):
        wanted, _ = losses.taught(teacher, batch)
        with torch.enable_grad():
            hidden, _ = model.states([pair.student for pair in batch])
            matching = losses.matching_loss(losses.by_span(model, hidden, batch), wanted)
            # Input rows gain little from the head's loss, which would need a gradient through every logit.
            hidden = hidden.detach().to(head.weight.device)
            targets, others = _targets(spellings, batch, old_head(hidden, slice(len(base))).cpu())
            logits = torch.column_stack([head.finish(outputs.product(hidden), pieces), others.to(hidden)])
            optimizer.step(matching + nn.functional.cross_entropy(logits, targets.to(logits)).to(matching))
    table[pieces], head.weight[pieces] = inputs().to(table), outputs().to(head.weight)


def _text_with(removed: Sequence[int], uses: Tensor, steps: Schedule) -> list[Batch]:
    """Short texts that hold these tokens. A frequent one comes more often, but less than its share."""
    chances, count = uses.double().sqrt().numpy(), 1 + round(steps.spelling_work / _CARRIER_TOKENS)
    drawn = np.random.default_rng(0).choice(removed, count, p=chances / chances.sum()).tolist()
    texts = writing.inserted(steps.base, drawn, steps.carriers(_CARRIER_TOKENS), rounds=1)
    return batches(steps.pairs(texts), steps.spelling_work, TAUGHT, 1, steps.run.scale)


def _targets(spellings: Spellings, batch: Batch, old_logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each position's weighted target, and one logit for all the tokens that are no piece."""
    ids, old = [pair.student.ids for pair in batch], old_logits.softmax(1)
    going_on = torch.cat(list(map(spellings.going_on, ids, old.split(list(map(len, ids))))))
    beginning, unfinished = spellings.beginning(old), going_on.sum(1, keepdim=True)
    weights = 1 - (1 - _INSIDE_WEIGHT) * unfinished
    log_total = old_logits.amax(1) - old.amax(1).log()
    return weights * (going_on + (1 - unfinished) * beginning), log_total + (beginning[:, -1] + 1e-30).log()
