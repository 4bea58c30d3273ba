"""What any long training run needs: an optimizer, one progress bar, and checkpoints to resume from."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from tokexp.errors import TokexpError, library_errors

if TYPE_CHECKING:
    from tqdm import tqdm

Item = TypeVar("Item")

CHECKPOINT = "distill.pt"
_SECONDS_BETWEEN_SAVES = 45
_LOSS_SCALE = 256.0  # keeps the gradients that pass through a float16 model above its smallest number


class Run:
    """Numbers the steps of a run, and saves all that they change.

    A resumed run makes the same calls as the first did. `keep` then restores each part, and `steps` passes
    over the steps that are done. Each step has its own random numbers, so the result is the same.
    """

    def __init__(self, bar: tqdm, scale: int, folder: Path | None, inputs: str) -> None:
        """`scale` multiplies the size of batches. `inputs` is a hash of all that decides the result."""
        self.bar, self.scale, self.path, self.inputs = bar, scale, folder and folder / CHECKPOINT, inputs
        self.step, self.saved_at = 0, time.monotonic()
        self.parts: list[list[str] | nn.Module | Optimizer] = []
        self.saved: dict[str, Any] = {"step": 0, "parts": [], "inputs": inputs}
        if self.path and self.path.exists():
            with library_errors(f"The checkpoint {self.path} cannot be read. Delete it to start again"):
                self.saved = torch.load(self.path, map_location="cpu", weights_only=True)
        if self.saved.get("inputs") != inputs:
            raise TokexpError(
                f"The checkpoint in {folder} is of another model, tokenizer, corpus, effort or device. Give "
                "the same inputs to resume it, or another folder as checkpoints."
            )
        if not self.saved["step"]:
            self.save()  # A folder that cannot be written fails now, not after the first minute.

    def keep(self, part: Item) -> Item:
        """Have checkpoints hold this list, module or optimizer."""
        assert isinstance(part, list | nn.Module | Optimizer)
        if len(self.parts) < len(self.saved["parts"]):
            state = self.saved["parts"][len(self.parts)]
            part.extend(state) if isinstance(part, list) else part.load_state_dict(state)
        self.parts.append(part)
        return part

    def steps(
        self, items: Sequence[Item], cost: Callable[[Item], float]
    ) -> Iterator[tuple[Item, np.random.Generator]]:
        for item in items:
            self.step += 1
            if self.step <= self.saved["step"]:
                # The time left then follows this run's own speed.
                self.bar.total = (self.bar.total or 0) - round(cost(item))
                continue
            yield item, np.random.default_rng(self.step)
            self.bar.update(round(cost(item)))
            if time.monotonic() - self.saved_at > _SECONDS_BETWEEN_SAVES:
                self.save()

    def save(self) -> None:
        if self.path:
            parts = [part if isinstance(part, list) else part.state_dict() for part in self.parts]
            with library_errors(f"The checkpoint {self.path} cannot be written"):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                partial = self.path.with_suffix(".partial")
                torch.save({"step": self.step, "parts": parts, "inputs": self.inputs}, partial)
                partial.replace(self.path)
        self.saved_at = time.monotonic()


class Optimizer:
    """Adam for a known number of steps, over which its learning rates fall in a straight line to zero."""

    def __init__(self, groups: list[dict[str, Any]], steps: int) -> None:
        self.parameters = [each for group in groups for each in group["params"]]
        # Most rows are used in few steps. Momentum would move them on long after, and does worse.
        self.adam = torch.optim.Adam(groups, betas=(0.0, 0.99), fused=self.parameters[0].is_cpu or None)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.adam, lambda step: 1 - step / max(1, steps))

    def step(self, loss: Tensor) -> None:
        if not loss.isfinite():
            raise TokexpError("The model's loss is not finite. Check its weights, or load it in float32.")
        gradients = torch.autograd.grad(_LOSS_SCALE * loss, self.parameters, allow_unused=True)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            # A gradient that overflowed float16 says nothing, so it counts as zero.
            parameter.grad = None if gradient is None else gradient.nan_to_num_(0, 0, 0).div_(_LOSS_SCALE)
        self.adam.step()
        self.adam.zero_grad()
        self.schedule.step()
        if self.schedule.get_last_lr()[0] <= 0:
            self.adam.state.clear()  # Later checkpoints need not hold it.

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self.adam.state_dict(), "schedule": self.schedule.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adam.load_state_dict(state["adam"])
        self.schedule.load_state_dict(state["schedule"])
