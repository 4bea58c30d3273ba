"""Our own versions of two ways to move a model to another tokenizer without reading any text.

- "last-piece" follows transplant-vocab: an input row is the last piece's, and an output row the first's.
- "sparse-sum" follows mergekit's tokensurgeon: the target model's row is written as a sum of a few shared
  tokens' rows by orthogonal matching pursuit, and the same weights are applied to the draft model's rows.
"""

from typing import Any

import torch
from transformers import AutoModelForCausalLM

import tokexp
from tokexp.model import tensors
from tokexp.model.assignments import applied
from tokexp.model.rows import plan_rows

METHODS = "last-piece", "sparse-sum"
TERMS = 8


@torch.no_grad()
def transplant(model: Any, source: str, target: str, method: str) -> None:
    """Overwrite the new rows of `model`, which was `source` and is resized for the tokenizer of `target`."""
    plan = plan_rows(tokexp.load(source), tokexp.load(target))
    old = AutoModelForCausalLM.from_pretrained(source, dtype="float32").get_input_embeddings().weight
    ids = [index for index, pieces in plan.pieces.items() if pieces and index not in plan.copies]
    if method == "last-piece":
        with applied(tensors.untied(model)):
            for layer, end in (model.get_input_embeddings(), -1), (model.get_output_embeddings(), 0):
                layer.weight[ids] = old[[plan.pieces[index][end] for index in ids]]
        return
    theirs = AutoModelForCausalLM.from_pretrained(target, dtype="float32").get_input_embeddings().weight
    # All rows of a table share a large part. If the weights scaled it, a tied head would give wild logits.
    theirs, centre = theirs - theirs.mean(0), old.mean(0)
    shared_theirs, shared_ours = theirs[list(plan.kept.values())], old[list(plan.kept)] - centre
    for part in torch.tensor(ids).split(512):
        chosen, weights = pursuit(theirs[part], shared_theirs)
        model.get_input_embeddings().weight[part] = centre + (weights * shared_ours[chosen]).sum(1)


def pursuit(wanted: torch.Tensor, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For each wanted row, the indices and weights of a few `rows` whose sum comes near it."""
    directions, residual = torch.nn.functional.normalize(rows, dim=1), wanted
    chosen = torch.zeros(len(wanted), 0, dtype=torch.long)
    for _ in range(TERMS):
        scores = (residual @ directions.T).abs_().scatter_(1, chosen, -1)
        chosen = torch.column_stack([chosen, scores.argmax(1)])
        weights = torch.linalg.lstsq(rows[chosen].mT, wanted[..., None]).solution
        residual = wanted - (weights * rows[chosen]).sum(1)
    return chosen, weights
