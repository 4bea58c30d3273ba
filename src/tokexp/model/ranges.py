"""Models that read some ids from tables of their own, as Gemma 3n does with images and audio.

Such a model sends each id from a `vocab_offset` on to an embedder: a table, a norm, a projection to the text
model's width, and another norm. The last range has no end, so appended tokens fall into it, and its table
has to grow with the vocabulary. The model also pads audio with the row of the very last id.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tokexp.model.assignments import Assignment
from tokexp.model.rows import RowPlan


class Range(NamedTuple):
    path: str  # the embedder's name within the model
    embedder: nn.Module

    @property
    def ids(self) -> range:
        first = self.embedder.vocab_offset
        return range(first, first + len(self.embedder.embedding.weight))


def find(model: nn.Module) -> list[Range]:
    """The model's ranges, in the order of their ids. Most models have none."""
    found = [
        Range(path, module)
        for path, module in model.named_modules()
        if hasattr(module, "vocab_offset") and isinstance(getattr(module, "embedding", None), nn.Embedding)
    ]
    return sorted(found, key=lambda each: each.ids.start)


def rows_needed(model: nn.Module, plan: RowPlan, old_rows: int) -> int:
    """The least size of the vocabulary at which the last id can still be the padding for audio."""
    found = find(model)
    if not found or old_rows - 1 not in found[-1].ids:
        return 0
    if plan.kept.get(old_rows - 1) == plan.new_size - 1:
        return plan.new_size
    return max(plan.new_size, _moved(found[-1].ids.start, plan)) + 1


def resized(model: nn.Module, plan: RowPlan, old_rows: int, table: Tensor) -> Iterator[Assignment]:
    """Each range's new place and rows. `table` holds the model's new input rows."""
    found = find(model)
    starts = [_moved(each.ids.start, plan) for each in found]
    old_ids = {new: old for old, new in plan.kept.items()} if found else {}
    for each, start, following in zip(found, starts, [*starts[1:], None], strict=False):
        if start >= len(table):  # No id reaches this range.
            continue
        ids = range(start, len(table) if following is None else following)
        sources = [old_ids.get(index, -1 if index in plan.pieces else index) for index in ids]
        if following is None and old_rows - 1 in each.ids and ids[-1] not in plan.pieces:
            sources[-1] = old_rows - 1
        old = each.embedder.embedding.weight
        rows = old[[index - each.ids.start if index in each.ids else -1 for index in sources]]
        if new := [place for place, index in enumerate(sources) if index not in each.ids]:
            # A range can run past the last id, and the rows there are never read.
            targets = table[[min(ids[place], len(table) - 1) for place in new]]
            rows[new] = _rows_that_give(each.embedder, targets).to(rows)
        yield Assignment(each.embedder.embedding, "weight", nn.Parameter(rows, old.requires_grad))
        yield Assignment(each.embedder.embedding, "num_embeddings", len(ids))
        parts = vars(model.config).values()
        configs = [part for part in parts if getattr(part, "vocab_offset", None) == each.ids.start]
        for owner in each.embedder, *configs:
            yield Assignment(owner, "vocab_offset", start)
            yield Assignment(owner, "vocab_size", len(ids))


def _moved(start: int, plan: RowPlan) -> int:
    """Where a range starts after the edit: at the first of its tokens, or where it did if it has none."""
    inside = (new for old, new in plan.kept.items() if old >= start)
    return start if plan.in_place else min(inside, default=start)


def _rows_that_give(embedder: nn.Module, targets: Tensor) -> Tensor:
    """Rows for which the embedder's output points as nearly as it can the way that `targets` do.

    The two norms fix the output's length and leave its direction alone, so this is a least-squares problem.
    """
    projection = embedder.embedding_projection.weight.float() * embedder.hard_embedding_norm.weight.float()
    rows = targets.float().cpu() @ torch.linalg.pinv(projection.cpu()).T
    length = embedder.embedding.weight.float().norm(dim=1).mean().item()
    return nn.functional.normalize(rows, dim=1) * length
