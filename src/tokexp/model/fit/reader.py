"""Running a frozen model on input rows that are not in its table, and only as far as is needed.

It works through hooks, so it needs no knowledge of the model's architecture.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from tokexp.errors import TokexpError
from tokexp.model import forward


class _Arrived(Exception):
    """Ends a forward pass at the wanted layer."""


class Reader:
    """Gives a model's hidden states for passages. `reading` makes one."""

    def __init__(self, model: Any, new_ids: Sequence[int], start: int, rounds: bool) -> None:
        self.model, self.start, self.table = model, start, model.get_input_embeddings()
        self.device = self.table.weight.device
        self.column = torch.full((len(self.table.weight),), -1, device=self.device)
        self.column[list(new_ids)] = torch.arange(len(new_ids), device=self.device)
        self.layers, self.rounds = _layers(model), rounds
        # Gemma's table multiplies each row by a constant on the way out. Configs name it in many ways.
        probe = torch.arange(len(self.column), device=self.device)[-256:]
        rows = self.table.weight.detach()[probe].float()
        self.gain = float((self.table(probe).detach().float() * rows).sum() / rows.square().sum())

    def precision(self) -> AbstractContextManager[Any]:
        """The context for any large product of matrices."""
        return torch.autocast("cpu", torch.bfloat16, enabled=self.rounds, cache_enabled=False)

    def depth(self, share: float) -> int | None:
        """That share of the layers, for `states`. A model whose layers cannot be found runs whole."""
        return max(1, round(share * len(self.layers))) if self.layers else None

    def padded(self, passages: Sequence[Sequence[int]]) -> Any:
        """Each passage after the start token. Padding on the right needs no mask, as nothing looks ahead."""
        width = max(map(len, passages))
        rows = [[self.start, *ids] + [self.start] * (width - len(ids)) for ids in passages]
        return torch.tensor(rows, device=self.device)

    def looked_up(self, ids: Any, new_rows: Any) -> Any:
        """The input row of each id, with `new_rows` standing for the table's rows of the new tokens."""
        columns = self.column[ids]
        trial = nn.functional.embedding(columns.clamp(min=0), new_rows)
        return torch.where(columns[..., None] >= 0, trial, self.table.weight.detach()[ids].float())

    def states(self, ids: Any, rows: Any, depth: int | None = None) -> Any:
        """The states after `depth` layers, or else those that the head reads, if `ids` had these rows."""
        found = []

        def arrive(state: Any) -> None:
            found.append(state[0] if isinstance(state, tuple | list) else state)
            raise _Arrived

        with ExitStack() as stack, self.precision(), suppress(_Arrived):
            stack.enter_context(
                self.table.register_forward_hook(lambda _, __, out: (self.gain * rows).to(out))
            )
            if depth is None:
                stop = self.model.get_output_embeddings().register_forward_pre_hook(lambda _, x: arrive(x))
            else:
                stop = self.layers[depth - 1].register_forward_hook(lambda _, __, out: arrive(out))
            stack.enter_context(stop)
            if self.device.type == "cpu" and torch.is_grad_enabled():
                # On a CPU the fused attention kernel's backward pass is the slower one for short passages.
                stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            self.model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
        if not found or found[0].shape[:-1] != ids.shape or found[0].requires_grad < rows.requires_grad:
            raise TokexpError(
                f"init='distill' cannot follow a token through the layers of {type(self.model).__name__}. "
                "Use init='fit' or init='pieces'."
            )
        return found[0].to(self.device, torch.float32)


def _layers(model: Any) -> Sequence[Any]:
    """The model's stack of layers, or nothing if it has no list of as many as its config says."""
    count = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    # Starting from the decoder passes over the image encoder of a model that has one.
    stacks = (each for each in model.get_decoder().modules() if isinstance(each, nn.ModuleList))
    return next((list(stack) for stack in stacks if len(stack) == count), [])


def has_fast_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 itself, which at least halves the time of a large product."""
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


@contextmanager
def reading(model: Any, new_ids: Sequence[int], start: int) -> Iterator[Reader]:
    """A reader of `model`, which is frozen until the block ends.

    Where it pays, a float32 model's layers meanwhile multiply in bfloat16. Each works on a copy of its
    weights, so the model's own are never rounded.
    """
    from transformers.pytorch_utils import Conv1D

    # torch keeps a compiled bfloat16 product for each of the last 1,024 shapes, which takes a gigabyte here,
    # where few shapes come twice. It reads these settings at the first such product in a process.
    for setting in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(setting, "128")
    rounds = has_fast_bfloat16() and all(p.is_cpu and p.dtype == torch.float32 for p in model.parameters())
    with forward.frozen(model), ExitStack() as undo:
        for module in model.modules():
            if rounds and type(module) in (nn.Linear, Conv1D):
                undo.callback(setattr, module, "weight", module.weight)
                module.weight = nn.Parameter(module.weight.bfloat16(), requires_grad=False)
        yield Reader(model, new_ids, start, rounds)
