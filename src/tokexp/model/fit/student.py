"""The teacher, which reads the base's tokens, and the student. Both use the model's own weights."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor, nn

from tokexp.model import tensors
from tokexp.model.outputs import Outputs, outputs_for

_BYTES_PER_ACTIVATION = 100  # that a backward pass holds, for each token, layer and hidden dimension
_CPU_BATCH_TOKENS, _LARGEST_SCALE = 320, 8


def has_fast_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 itself, which at least halves the time of a large product."""
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


@contextmanager
def frozen_copies(*models: nn.Module) -> Iterator[list[Outputs]]:
    """Copies without dropout or gradients, which training may change freely.

    Where it pays, float32 layers multiply in bfloat16. The models' own weights are never rounded.
    """
    from transformers.pytorch_utils import Conv1D

    rounds = has_fast_bfloat16() and all(
        p.is_cpu and p.dtype == torch.float32 for p in models[0].parameters()
    )
    copies, made = [outputs_for(tensors.shared_copy(model).eval()) for model in models], {}
    for copy in copies:
        for module in copy.whole.modules():
            is_rounded = rounds and type(module) in (nn.Linear, Conv1D) and module is not copy.head
            for name, own in list(module.named_parameters(recurse=False)):
                if (key := (id(own), is_rounded)) not in made:
                    # Keeping `own` keeps its id unique.
                    made[key] = own, nn.Parameter(own.bfloat16() if is_rounded else own.detach(), False)
                if type(own) is nn.Parameter:  # A quantized weight has no gradient as it is.
                    setattr(module, name, made[key][1])
    # torch keeps a compiled bfloat16 product for each of the last 1,024 shapes, which takes a gigabyte here,
    # where few shapes come twice. It reads these settings at the first such product in a process.
    names = ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY") if rounds else ()
    with (
        patch.dict(os.environ, {name: os.environ.get(name, "128") for name in names}),
        torch.autocast("cpu", torch.bfloat16, enabled=rounds, cache_enabled=False),
    ):
        yield copies


def read_through(model: Outputs, trained: Sequence[int], rows: Callable[[Tensor], Tensor]) -> None:
    """From now on, the model gets the input rows of `trained[i]` from `rows(i)`."""
    table = model.model.get_input_embeddings().weight
    column = torch.full((len(table),), -1, device=table.device)
    column[list(trained)] = torch.arange(len(trained), device=table.device)

    def replace(gain: float, _: nn.Module, inputs: tuple[Tensor], out: Tensor) -> Tensor:
        columns = column[inputs[0].to(table.device)]
        used, where = columns.clamp(min=0).unique(return_inverse=True)
        trial = nn.functional.embedding(where, gain * rows(used))
        return torch.where(columns[..., None].to(out.device) >= 0, trial.to(out), out)

    probe = column.new_tensor(trained[:256])
    for module in model.model.modules():
        if isinstance(module, nn.Embedding) and module.weight is table:  # An encoder-decoder has several.
            # Gemma's table multiplies each row by a constant on the way out. Configs name it in many ways.
            plain = table[probe].float()
            gain = float((module(probe).to(plain) * plain).sum() / plain.square().sum())
            module.register_forward_hook(partial(replace, gain))


def batch_scale(model: Outputs) -> int:
    """How many times a CPU's batch this model's device needs to be kept busy, as far as its memory allows."""
    if model.device.type != "cuda":
        return 1 if model.device.type == "cpu" else 2
    weights = sum(each.nbytes for each in model.whole.parameters() if each.device == model.device)
    spare = torch.cuda.get_device_properties(model.device).total_memory - weights
    size = max(1, len(model.layers)) * model.model.get_input_embeddings().weight.shape[1]
    return max(1, min(_LARGEST_SCALE, spare // (2 * _CPU_BATCH_TOKENS * size * _BYTES_PER_ACTIVATION)))
