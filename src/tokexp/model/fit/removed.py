"""After a move to another tokenizer, teaching the head to spell the tokens that were removed.

A corpus shows few of them. But the old head gives each a probability at every position, and those say what
the new head should give to each first piece, and to each piece that goes on from there.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tokexp.model.fit import rows, writing
from tokexp.model.fit.examples import FORWARD, Batch, batches
from tokexp.model.fit.head import Logits
from tokexp.model.fit.run import Optimizer
from tokexp.model.fit.schedule import Schedule
from tokexp.model.outputs import Outputs
from tokexp.model.rows import RowPlan, pieces_of

_RATE, _WHITENING = 2.0, 0.35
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


def teach_spellings(model: Outputs, head: Logits, plan: RowPlan, steps: Schedule) -> None:
    """Train the head's rows of the tokens that spell removed ones, in place. The head must not be tied."""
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
    spellings, start = Spellings(spelled, pieces.tolist()), head.weight[pieces]

    states = [teacher.states([pair.teacher for pair in batch])[0] for batch in steps.old or steps.whole]
    uses = 1e-12 + torch.stack([old_head(part).softmax(1).sum(0) for part in states]).sum(0).cpu()
    gained, had = torch.zeros(2, len(head.weight))
    gained.index_add_(0, parts, uses[sources])
    had[list(plan.kept.values())] = uses[list(plan.kept)]
    # A row that mostly means what it did must move little.
    rates = (gained / (gained + had))[pieces, None].sqrt().to(start.device)
    basis = rows.whitening(head.scale * torch.cat(states), _WHITENING).to(rates)
    (offsets,) = run.keep(nn.ParameterList([rates.new_zeros(len(pieces), len(basis))]))

    made = _text_with(removed, uses[removed], steps)
    optimizer = run.keep(Optimizer([{"params": [offsets], "lr": _RATE / len(basis)}], len(made)))
    for batch, _ in run.steps(made, lambda batch: FORWARD.of([batch])):
        hidden = model.states([pair.student for pair in batch])[0].to(start.device)
        targets, others = _targets(spellings, batch, old_head(hidden, slice(len(base))).cpu())
        with torch.enable_grad():
            raw = head.product(hidden, start) + hidden @ basis.T @ (rates * offsets).T
            logits = torch.column_stack([head.finish(raw, pieces), others.to(hidden)])
            optimizer.step(nn.functional.cross_entropy(logits, targets.to(logits)))
    head.weight[pieces] += (rates * offsets @ basis).to(start)


def _text_with(removed: Sequence[int], uses: Tensor, steps: Schedule) -> list[Batch]:
    """Short texts that hold these tokens. A frequent one comes more often, but less than its share."""
    chances, count = uses.double().sqrt().numpy(), 1 + round(steps.spelling_work / _CARRIER_TOKENS)
    drawn = np.random.default_rng(0).choice(removed, count, p=chances / chances.sum()).tolist()
    texts = writing.inserted(steps.base, drawn, steps.carriers(_CARRIER_TOKENS), rounds=1)
    return batches(steps.pairs(texts), steps.spelling_work, FORWARD, 1, steps.run.scale)


def _targets(spellings: Spellings, batch: Batch, old_logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each position's weighted target, and one logit for all the tokens that are no piece."""
    ids, old = [pair.student.ids for pair in batch], old_logits.softmax(1)
    going_on = torch.cat(list(map(spellings.going_on, ids, old.split(list(map(len, ids))))))
    beginning, unfinished = spellings.beginning(old), going_on.sum(1, keepdim=True)
    weights = 1 - (1 - _INSIDE_WEIGHT) * unfinished
    log_total = old_logits.amax(1) - old.amax(1).log()
    return weights * (going_on + (1 - unfinished) * beginning), log_total + (beginning[:, -1] + 1e-30).log()
