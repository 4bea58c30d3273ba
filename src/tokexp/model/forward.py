"""Running a model over many inputs: in windows, in batches of like length, and without gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import torch

if TYPE_CHECKING:
    from tokexp.model.outputs import Example, Outputs

Kept = TypeVar("Kept")


class Window(NamedTuple):
    """A stretch of one document. The model reads the start token and all of `ids` but the last."""

    document: int
    ids: Sequence[int]
    context: int = 0  # this many leading ids were predicted by the window before


def windows(document: int, ids: Sequence[int], size: int) -> Iterator[Window]:
    """Windows of at most `size` ids. Past the first, each begins with at least half a window of context."""
    done = 0
    while done < len(ids):
        end = min(len(ids), done + (size - size // 2 if done else size))
        start = max(0, end - size)
        yield Window(document, ids[start:end], done - start)
        done = end


def batches(pending: Sequence[Window], batch_tokens: int) -> Iterator[list[Window]]:
    """Windows of like length together, longest first, so that little is padding and memory runs out early."""
    batch: list[Window] = []
    for window in sorted(pending, key=lambda each: -len(each.ids)):
        width = len(batch[0].ids) if batch else 0
        if (len(batch) + 1) * width > batch_tokens or len(window.ids) < 0.8 * width - 2:
            yield batch
            batch = []
        batch.append(window)
    if batch:
        yield batch


@contextmanager
def frozen(model: torch.nn.Module) -> Iterator[None]:
    """No dropout and no gradients. Afterwards each module is in the mode that it was in."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def run(
    outputs: Outputs,
    examples: Sequence[Example],
    batch_tokens: int,
    keep: Callable[[int, torch.Tensor], Kept],
) -> list[Kept]:
    """`keep(number, final output)` for each example, in order. Whole logits would not fit in memory."""
    kept = {}
    pending = [Window(number, example.ids) for number, example in enumerate(examples)]
    with frozen(outputs.whole):
        for batch in batches(pending, batch_tokens):
            numbers = [window.document for window in batch]
            finals = outputs.final([examples[number] for number in numbers])
            for number, final in zip(numbers, finals, strict=True):
                kept[number] = keep(number, final.float())
    return [kept[number] for number in range(len(examples))]
