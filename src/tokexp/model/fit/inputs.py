"""Distilling the new input rows: the model that reads a token's pieces teaches the one that reads the token.

Both are the same frozen model. After each token, new or old, the student's hidden state should be the one
that the teacher has after that token's last piece. Only the lower layers run, because that is where a model
puts pieces together.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, chain, cycle, islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import nn

from tokexp.model import forward, tensors
from tokexp.model.fit.descent import Descent, SharedOffsets
from tokexp.model.fit.reader import Reader
from tokexp.model.fit.sample import Ids
from tokexp.model.rows import RowPlan
from tokexp.tokenizer import Tokenizer
from tokexp.util.progress import progress

# Chosen with SmolLM2-135M, on held-out Greek and English.
_DEPTH = 0.4  # the share of the layers that runs
_WINDOW, _BATCH_WINDOWS = 20, 14
_DENSE = 0.4  # a window with this share of new tokens is as good as any
_MOST_EPOCHS = 8
_FIRST_BLEND = (0.4, 0.7, -0.3, -0.3)  # near where it ended for each language
_OWN_RATE, _LINEAR_RATE, _BLEND_RATE = 0.11, 0.5, 0.02  # the first two are relative to an old row's size
_MOST_AXES = 1_024
_MOST_PIECES = 6  # tokens with more pieces share one offset
_BACKWARD_COST = 2.1  # of a forward and a backward pass together, in forward passes


class Learner(Protocol):
    """Anything that gives the new input rows when called, and has Adam's groups for them."""

    def __call__(self) -> Any: ...

    def rates(self) -> list[dict[str, Any]]: ...


class InputRows(nn.Module):
    """The new input rows, as their pieces' mean plus parts that few or many tokens share.

    A model's state after a word resembles its last piece most, so tokens share by how they end.
    """

    def __init__(self, start: Any, old_table: Any, tok: Tokenizer, plan: RowPlan) -> None:
        super().__init__()
        spellings = list(plan.pieces.values())
        spelled = start.new_tensor([bool(pieces) for pieces in spellings])[:, None]
        last, first, next_to_last = (
            tensors.means(old_table, [pieces[part][:1] for pieces in spellings]).float()
            for part in (slice(-1, None), slice(None), slice(-2, None))
        )
        some_old = old_table[: plan.old_size : max(1, plan.old_size // 4_096)].float()
        self.start, self.size = start, float(some_old.std())
        self.directions = spelled * torch.stack(
            [start - some_old.mean(0), last - start, first - start, next_to_last - start]
        )
        self.features = spelled * _main_axes(torch.cat([last, next_to_last, start], dim=1))
        self.blend = nn.Parameter(start.new_tensor(_FIRST_BLEND)[:, None, None])
        self.linear = nn.Parameter(start.new_zeros(self.features.shape[1], start.shape[1]))
        self.own = SharedOffsets(_families(tok, plan), start.shape[1], start.device)

    def forward(self) -> Any:
        return self.start + (self.blend * self.directions).sum(0) + self.features @ self.linear + self.own()

    def rates(self, pace: float = 1.0) -> list[dict[str, Any]]:
        """Adam's groups, at this share of the full rates."""
        return [
            {"params": [self.own.vectors], "lr": pace * _OWN_RATE * self.size},
            {"params": [self.linear], "lr": pace * _LINEAR_RATE * self.size / self.start.shape[1] ** 0.5},
            {"params": [self.blend], "lr": pace * _BLEND_RATE},
        ]


def _main_axes(features: Any) -> Any:
    """Centred features of a mean length of 1, on no more axes than a small matrix can map to offsets."""
    features = features - features.mean(0)
    if features.shape[1] > _MOST_AXES:
        # A random projection keeps the features' lengths and angles nearly as they are.
        mix = torch.randn(features.shape[1], _MOST_AXES, generator=torch.Generator().manual_seed(0))
        features = features @ mix.to(features)
    return features / features.norm(dim=1).mean().clamp(min=1e-12)


def _families(tok: Tokenizer, plan: RowPlan) -> list[list[Hashable]]:
    """The offsets that each token sums: for its length, its end pieces, itself and its new suffixes."""
    spelled = [tok.token_bytes(index) for index in plan.pieces]
    known = set(spelled)
    families: list[list[Hashable]] = []
    for token, pieces in zip(spelled, plan.pieces.values(), strict=True):
        suffixes = (token[begin:] for begin in range(len(token) + 1))
        ends = ("first", *pieces[:1]), ("last", *pieces[-1:])
        families.append([min(len(pieces), _MOST_PIECES), *ends, *filter(known.__contains__, suffixes)])
    return families


class Lesson(NamedTuple):
    """One stretch of text, as each of the two readers sees it."""

    student: list[int]  # ids of the new tokenizer
    teacher: list[int]  # ids of the old one
    ends: list[int]  # for each of the student's tokens, how many of the teacher's are read by its end


def distill_inputs(
    reader: Reader,
    rows: Learner,
    old_table: Any,
    plan: RowPlan,
    passages: Sequence[Ids],
    work: float,
    other_losses: Sequence[Callable[[Any], Any]],
) -> None:
    """Improve `rows`, for about the cost of passing `work` tokens once through the whole model.

    `other_losses` are further demands on the rows, such as that of a head that is tied to them.
    """
    depth = reader.depth(_DEPTH)
    share = depth / len(reader.layers) if depth else 1.0
    longest = (forward.context_length(reader.model) or 2_048) - 1
    batches = _batches(lessons(passages, plan, longest), work / share)
    # Some models look more up by id than the row. The ids of removed tokens mean nothing any more.
    new_id_of = torch.full((len(old_table),), reader.start)
    new_id_of[list(plan.kept)] = torch.tensor(list(plan.kept.values()))
    start_row = reader.table.weight.detach()[reader.start].float()
    descent = Descent(rows.rates(), max(1, len(batches)))
    with progress("Distilling the input rows", " steps", batches) as bar:
        for batch in bar:
            old_ids = reader.padded([lesson.teacher for lesson in batch]).clamp(max=len(old_table) - 1)
            old_rows = old_table[old_ids].float()
            old_rows[:, 0] = start_row
            taught = reader.states(new_id_of[old_ids.cpu()].to(reader.device), old_rows, depth)
            wanted = _normalized(torch.cat([taught[at, lesson.ends] for at, lesson in enumerate(batch)]))
            spread = wanted.std(0, correction=0)
            with torch.enable_grad():
                ids = reader.padded([lesson.student for lesson in batch])
                with reader.precision():
                    new_rows = rows()
                states = reader.states(ids, reader.looked_up(ids, new_rows), depth)
                lengths = ids.new_tensor([len(lesson.student) for lesson in batch])
                is_text = torch.arange(ids.shape[1] - 1, device=reader.device) < lengths[:, None]
                # A few dimensions are far larger than the rest, and would otherwise be all that counts.
                errors = (_normalized(states[:, 1:][is_text]) - wanted) / spread.clamp(min=1e-2)
                descent.step(errors.square().mean() + sum(loss(new_rows) for loss in other_losses))


def _normalized(states: Any) -> Any:
    return nn.functional.rms_norm(states, states.shape[-1:], eps=1e-12)


def lessons(passages: Sequence[Ids], plan: RowPlan, longest: int) -> list[Lesson]:
    """Short windows of the passages that hold new tokens, the densest first. Ties keep their order.

    Neither reader gets more than `longest` tokens, so a token with more pieces than that has only its last.
    """
    spelling = {new: [old] for old, new in plan.kept.items()}
    spelling |= {index: pieces[-longest:] for index, pieces in plan.pieces.items()}
    size, found = min(_WINDOW, longest), []
    for ids in passages:
        for begin in range(0, len(ids), size):
            # A passage's last window reaches back, so that it is as long as the others.
            student = ids[max(0, min(begin, len(ids) - size)) :][:size].tolist()
            ends = [end for end in accumulate(len(spelling[index]) for index in student) if end <= longest]
            student = student[: len(ends)]
            if uses := sum(index in plan.pieces for index in student):
                teacher = list(chain.from_iterable(spelling[index] for index in student))
                found.append((min(uses / size, _DENSE), Lesson(student, teacher, ends)))
    return [lesson for _, lesson in sorted(found, key=lambda pair: -pair[0])]


def _batches(ranked: list[Lesson], work: float) -> list[list[Lesson]]:
    """As many of the first lessons as `work` pays for, in batches of like length, in random order."""
    offered = list(islice(cycle(ranked), _MOST_EPOCHS * len(ranked)))
    costs = np.cumsum([len(each.teacher) + 1 + _BACKWARD_COST * (len(each.student) + 1) for each in offered])
    count, random, batches = int(np.searchsorted(costs, work)) + 1, np.random.default_rng(0), []
    for done in range(0, min(count, len(offered)), max(1, len(ranked))):
        epoch = sorted(ranked[: count - done], key=lambda each: (len(each.teacher), random.random()))
        starts = random.permutation(range(0, len(epoch), _BATCH_WINDOWS))
        batches += [epoch[at : at + _BATCH_WINDOWS] for at in starts]
    return batches
