"""What the input and the output rows have in common: offsets that tokens share, and the optimizer."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, chain
from typing import Any

import torch
from torch import nn

from tokexp.errors import TokexpError

_LOSS_SCALE = 256.0  # lifts the gradients that pass through a float16 model above its smallest number


class SharedOffsets(nn.Module):
    """One learned vector for each distinct key. A token's offset is the sum of the vectors of its keys.

    A rare token thus profits from the evidence for every token with which it shares a key.
    """

    def __init__(self, keys: Iterable[Sequence[Hashable]], width: int, device: Any) -> None:
        super().__init__()
        numbers: dict[Hashable, int] = {}
        numbered = [[numbers.setdefault(key, len(numbers)) for key in own] for own in keys]
        self.members = torch.tensor(list(chain.from_iterable(numbered)), device=device)
        self.starts = torch.tensor([0, *accumulate(map(len, numbered[:-1]))], device=device)
        self.vectors = nn.Parameter(torch.zeros(len(numbers), width, dtype=torch.float32, device=device))

    def forward(self) -> Any:
        return nn.functional.embedding_bag(self.members, self.vectors, self.starts, mode="sum")


class Descent:
    """Adam for a known number of steps, over which its rates fall in a straight line to zero."""

    def __init__(self, groups: list[dict[str, Any]], steps: int) -> None:
        self.parameters = [each for group in groups for each in group["params"]]
        self.adam = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=self.parameters[0].is_cpu or None)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.adam, lambda step: 1 - step / steps)

    def step(self, loss: Any) -> None:
        if not loss.isfinite():
            raise TokexpError("The model's loss is not finite. Check its weights, or load it in float32.")
        # Naming the parameters keeps torch from computing or storing a gradient for the model's own.
        gradients = torch.autograd.grad(_LOSS_SCALE * loss, self.parameters, allow_unused=True)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            # A gradient that overflowed float16 says nothing, so it counts as zero.
            parameter.grad = None if gradient is None else gradient.nan_to_num(0, 0, 0) / _LOSS_SCALE
        self.adam.step()
        self.schedule.step()
