"""Finding a model's tensors that have a row for each token."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from tokexp.errors import TokexpError
from tokexp.model import blueprint, settings

# How much the trial vocabulary grows. Round numbers suit architectures that split their rows into groups.
_TRIAL_IDS, _TRIAL_PADDING = 1 << 16, 1 << 16


class Slot(NamedTuple):
    """One place that holds such a tensor. Tied weights are one tensor in several slots."""

    path: str  # the module's name within the model
    module: Any
    name: str
    axis: int  # the one that ids index
    extra: int  # rows that follow the vocabulary's, such as the 8 of Llama 3.2 Vision's input table
    is_padded: bool  # False if the tensor ends at the last id even where the others have padding rows

    @property
    def tensor(self) -> Any:
        return getattr(self.module, self.name)


def find(model: Any) -> list[Slot]:
    """Every tensor that grows when the model is built for a larger vocabulary."""
    kind, table, head = type(model).__name__, model.get_input_embeddings(), model.get_output_embeddings()
    if head is not None and not isinstance(head, nn.Linear):
        raise TokexpError(
            f"The head of this {kind} is a {type(head).__name__}, not a Linear. If that is an adapter, merge "
            "it first. Otherwise tokexp cannot resize this model."
        )
    found = list(_growing(model))
    for module in table, head:
        if module is not None and not any(slot.module is module for slot in found):
            raise TokexpError(
                f"{kind} has a {type(module).__name__} of {len(module.weight):,} rows that does not follow "
                "its config's vocab_size. tokexp resizes only models with one vocabulary."
            )
    for slot in found:
        require_readable(slot.tensor, is_weight=slot.name == "weight")
    return found


def require_readable(tensor: Any, *, is_weight: bool = True) -> None:
    is_quantized = is_weight and isinstance(tensor, nn.Parameter) and tensor.element_size() < 2
    if tensor.is_meta or is_quantized or type(tensor) not in (torch.Tensor, nn.Parameter):
        raise TokexpError(
            "The model's embeddings are offloaded, sharded or quantized. Load it whole and unquantized, "
            "resize it, save it, and load that as you did."
        )


def _growing(model: Any) -> Iterator[Slot]:
    rows = settings.row_count(model)
    trial_ids, trial_rows = rows + _TRIAL_IDS, rows + _TRIAL_IDS + _TRIAL_PADDING
    changes = list(settings.new_sizes(model, rows, trial_rows, trial_ids))
    old_sizes = {getattr(config, name) for config, name, _ in changes}
    before, after = (blueprint.shapes(blueprint.built(model, each)) for each in ((), changes))
    modules = dict(model.named_modules(remove_duplicate=False))
    for full_name, shape in after.items():
        if (old_shape := before.get(full_name, ())) == shape:
            continue
        path, _, name = full_name.rpartition(".")
        axes = [axis for axis, (old, new) in enumerate(zip(old_shape, shape, strict=False)) if old != new]
        if len(axes) == 1 and isinstance(getattr(modules.get(path), name, None), torch.Tensor):
            axis, is_padded = axes[0], shape[axes[0]] >= trial_rows
            extra = shape[axis] - (trial_rows if is_padded else trial_ids)
            if extra >= 0 and old_shape[axis] - extra in old_sizes:
                yield Slot(path, modules[path], name, axis, extra, is_padded)
                continue
        raise TokexpError(
            f"{type(model).__name__}'s {full_name} depends on the size of the vocabulary, but is no plain "
            "table with a row for each token. If the model has adapters or is quantized, load it without. "
            "Otherwise tokexp cannot resize it."
        )
