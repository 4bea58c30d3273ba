"""Making the successors of a model's tensors that have a row for each token."""

import operator
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, compress
from typing import Any

import torch
from torch import nn

from tokexp.errors import TokexpError
from tokexp.model import ranges, slots
from tokexp.model.assignments import Assignment
from tokexp.model.rows import RowPlan
from tokexp.model.settings import row_count
from tokexp.model.slots import Slot

_ROWS_AT_ONCE = 8_192  # bounds the temporary copies of a large matrix


def require_model(model: Any) -> None:
    from transformers import PreTrainedModel

    if not isinstance(model, PreTrainedModel):
        raise TokexpError(
            f"model must be a transformers model, not {model!r:.60}. Load one with "
            "AutoModelForCausalLM.from_pretrained, and merge or unwrap any adapter around it."
        )
    try:
        table = model.get_input_embeddings()
    except NotImplementedError:
        table = None
    if not isinstance(table, nn.Embedding):
        raise TokexpError(
            f"{type(model).__name__} has no plain table of token embeddings. Give a text model, and merge "
            "any adapter into it first."
        )


def is_tied(model: Any) -> bool:
    return model.get_output_embeddings().weight is model.get_input_embeddings().weight


def empty_rows(model: Any, ids: Collection[int]) -> set[int]:
    """Those of `ids` whose input row is all but zero, as weight decay leaves one that is never read."""
    slots.require_readable(model.get_input_embeddings().weight)
    table = model.get_input_embeddings().weight.detach()
    listed = [index for index in ids if index < len(table)]
    typical = table[:: len(table) // 1000 + 1].float().norm(dim=1).median()
    return set(compress(listed, (table[listed].float().norm(dim=1) < 0.1 * typical).tolist()))


def new_row_count(model: Any, plan: RowPlan, multiple_of: int) -> int:
    """The size of the resized vocabulary. New tokens use up padding rows before any are added."""
    old_rows = row_count(model)
    rows = old_rows if plan.old_size <= plan.new_size <= old_rows else plan.new_size
    rows = max(rows, ranges.rows_needed(model, plan, old_rows))
    return rows + -rows % multiple_of


@torch.no_grad()
def resized(model: Any, plan: RowPlan, rows: int, *, use_pieces: bool, untie: bool) -> list[Assignment]:
    """New tensors for every slot. What was tied stays tied, except for the head's weight under `untie`."""
    table, head = model.get_input_embeddings(), model.get_output_embeddings()
    successors: dict[tuple[int, bool], Any] = {}
    assignments = []
    for slot in slots.find(model):
        old = slot.tensor
        key = id(old), untie and slot.module is head and slot.name == "weight"
        if key not in successors:
            size = rows if slot.is_padded else plan.new_size
            is_side_table = isinstance(slot.module, nn.Embedding) and old is not table.weight
            new = _new_rows(old.movedim(slot.axis, 0), plan, size, slot.extra, use_pieces, is_side_table)
            new = new.movedim(0, slot.axis).contiguous()
            successors[key] = nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new
        assignments.append(Assignment(slot.module, slot.name, successors[key]))
        assignments += _described(slot, plan, successors[key].shape[slot.axis])
    return [*assignments, *ranges.resized(model, plan, row_count(model), successors[id(table.weight), False])]


def _described(slot: Slot, plan: RowPlan, rows: int) -> Iterator[Assignment]:
    """The attributes in which PyTorch's own modules repeat their weight's size."""
    module = slot.module
    if isinstance(module, nn.Linear) and slot.name == "weight":
        yield Assignment(module, ("out_features", "in_features")[slot.axis], rows)
    elif isinstance(module, nn.Embedding):
        yield Assignment(module, "num_embeddings", rows)
        # This row never gets a gradient, so it must not come to mean another token.
        index = module.padding_idx
        is_spare = index is not None and index < rows and index not in plan.pieces and plan.in_place
        yield Assignment(module, "padding_idx", plan.kept.get(index, index if is_spare else None))


def _new_rows(old: Any, plan: RowPlan, size: int, extra: int, use_pieces: bool, is_side_table: bool) -> Any:
    """A tensor with `size` rows for the new vocabulary, followed by the `extra` rows that `old` ends in."""
    flat = old.reshape(len(old), -1)
    # The rows to copy. A renamed token whose row was never trained is both kept and new, and counts as new.
    source = {new: index for index, new in plan.kept.items() if index < len(flat) and new not in plan.pieces}
    if is_side_table:  # Gemma 3n's per-layer table stops short, and the ids past its end read its first row.
        source = dict.fromkeys(plan.kept.values(), 0) | source
    only_reuses_ids = plan.old_size == plan.new_size and all(map(operator.eq, plan.kept, plan.kept.values()))
    if plan.in_place or only_reuses_ids:  # Unused ids and padding keep their rows too.
        source |= {index: index for index in range(min(size, len(flat) - extra)) if index not in plan.pieces}
    source |= {size + step: len(flat) - extra + step for step in range(extra)}
    spelled = {
        index: [each if each < len(flat) else 0 for each in pieces]
        for index, pieces in plan.pieces.items()
        if pieces and use_pieces
    }
    known = flat[: plan.old_size]
    if flat.is_floating_point():
        exact = torch.promote_types(flat.dtype, torch.float32)
        mean: Any = sum(part.sum(0, dtype=exact) for part in known.split(_ROWS_AT_ONCE)) / len(known)
        new = mean.to(flat.dtype).expand(size + extra, -1).clone()
        if spelled:
            new[list(spelled)] = means(flat, list(spelled.values())).to(flat.dtype)
    else:
        # Whole numbers, such as the experts that a token is routed to, have no mean. A new token takes
        # those of its last piece, and without pieces the old rows are dealt out in turn.
        new = known[torch.arange(size + extra, device=flat.device) % len(known)]
        source |= {index: pieces[-1] for index, pieces in spelled.items()}
    for pairs in torch.tensor(list(source.items()), device=flat.device).split(_ROWS_AT_ONCE):
        new[pairs[:, 0]] = flat[pairs[:, 1]]
    return new.reshape(len(new), *old.shape[1:])


def means(matrix: Any, groups: Sequence[Sequence[int]]) -> Any:
    """The mean of each group of rows, in at least float32. An empty group gives zeros."""
    ids = torch.tensor([index for group in groups for index in group], dtype=torch.long, device=matrix.device)
    starts = torch.tensor([0, *accumulate(map(len, groups[:-1]))], device=matrix.device)
    used, positions = ids.unique(return_inverse=True)
    return nn.functional.embedding_bag(
        positions, matrix[used].to(torch.promote_types(matrix.dtype, torch.float32)), starts, mode="mean"
    )
