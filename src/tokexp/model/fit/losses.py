"""Holding the student's hidden states and outputs to the teacher's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tokexp.model.outputs import Example, Outputs

# Chosen with SmolLM2-135M, on Greek.
_SINK_DEPTH = 0.5  # the share of the layers by which the large state has formed
_SINK_TOKENS, _RETRIED, _FAR_SHORT, _SINK_WEIGHT = 20, 10, 0.2, 0.05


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


def pooled(
    model: Outputs, values: Tensor, examples: Sequence[Example], spans: Sequence[list[range]]
) -> Tensor:
    """One row for each span, from `values`, which has a row for each token of the examples, end to end."""
    groups, start = [], 0
    for example, own in zip(examples, spans, strict=True):
        groups += [[start + at for at in model.standing_for(example, span)] for span in own]
        start += len(example.ids)
    groups = list(filter(None, groups))
    members = torch.tensor([at for group in groups for at in group], dtype=torch.long, device=values.device)
    sizes = members.new_tensor([len(group) for group in groups])
    sums = values.new_zeros(len(groups), values.shape[1])
    return sums.index_add(0, torch.repeat_interleave(sizes), values[members]) / sizes[:, None]


class AttentionSinkLoss(nn.Module):
    """Keeps the trained tokens fit to be the first of a text.

    A causal model gives its first position a state that is far larger than any other, and later positions put
    their spare attention there. A row that learns only after a start token can lose that ability. Where the
    tokenizer adds no BOS, a prompt that opens with such a token is then continued with nonsense.
    """

    def __init__(self, model: Outputs, trained: Sequence[int], kept: Sequence[int]) -> None:
        super().__init__()
        self.model, self.trained = model, trained
        self.depth = max(1, round(_SINK_DEPTH * len(model.layers))) if model.layers else None
        self.least = self._log_sizes(kept[:: len(kept) // 64 + 1]).quantile(0.1)
        self.failed: list[int] = []

    def draw(self, random: np.random.Generator) -> list[int]:
        """Some tokens to try, with those that fell far short last time."""
        return self.failed + random.choice(self.trained, _SINK_TOKENS).tolist()

    def forward(self, ids: list[int]) -> Tensor:
        shortfalls = (self.least - self._log_sizes(ids)).relu()
        far_short = (index for index, gap in zip(ids, shortfalls.tolist(), strict=True) if gap > _FAR_SHORT)
        self.failed = list(far_short)[-_RETRIED:]
        return _SINK_WEIGHT * shortfalls.square().mean()

    def get_extra_state(self) -> list[int]:
        return self.failed

    def set_extra_state(self, state: list[int]) -> None:
        self.failed = state

    def _log_sizes(self, ids: Sequence[int]) -> Tensor:
        states, _ = self.model.states([Example([index]) for index in ids], self.depth)
        return states.norm(dim=1).clamp(min=1e-12).log()
