"""Holding the student's hidden states and outputs to the teacher's."""

import torch
from torch import Tensor, nn

from tokexp.model.fit.examples import Batch
from tokexp.model.outputs import Outputs


def normalized(states: Tensor) -> Tensor:
    """States of one length. Some tokens, such as T5's lone space, have far longer ones than the rest."""
    return nn.functional.rms_norm(states, states.shape[-1:], eps=1e-12)


def matching_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """The squared error of the student's states, over the variance of the teacher's."""
    student, teacher = normalized(student), normalized(teacher)
    # A few dimensions are far larger than the rest, and would otherwise be all that counts.
    return ((student - teacher) / teacher.std(0, correction=0).clamp(min=1e-2)).square().mean()


def output_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """The squared error of class scores or vectors, over the mean square of the teacher's."""
    return (student - teacher).square().mean() / teacher.square().mean().clamp(min=1e-12)


def taught(teacher: Outputs, batch: Batch, depth: int | None = None) -> tuple[Tensor, Tensor | None]:
    """The teacher's state for each span, and its final outputs."""
    hidden, final = teacher.states([pair.teacher for pair in batch], depth)
    if final is not None and teacher.per_token:
        final = by_span(teacher, final, batch, of_teacher=True)
    return by_span(teacher, normalized(hidden), batch, of_teacher=True), final


def by_span(model: Outputs, values: Tensor, batch: Batch, *, of_teacher: bool = False) -> Tensor:
    """One row for each span, from `values`, which has a row for each token of the batch, end to end."""
    groups, start = [], 0
    for pair in batch:
        example = pair.teacher if of_teacher else pair.student
        groups += [
            [start + at for at in model.standing_for(example, each[of_teacher])] for each in pair.spans
        ]
        start += len(example.ids)
    groups = list(filter(None, groups))
    members = torch.tensor([at for group in groups for at in group], dtype=torch.long, device=values.device)
    sizes = members.new_tensor([len(group) for group in groups])
    sums = values.new_zeros(len(groups), values.shape[1])
    return sums.index_add(0, torch.repeat_interleave(sizes), values[members]) / sizes[:, None]
