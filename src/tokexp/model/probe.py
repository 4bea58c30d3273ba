"""Running a model before and after a resize on the same few tokens, to see whether its outputs changed."""

from collections.abc import Mapping

import torch
from torch import Tensor
from transformers import PreTrainedModel

from tokexp.formats import hf_stages
from tokexp.model import meta, settings, tensors
from tokexp.model.rows import RowPlan
from tokexp.spec import MAX_IDS
from tokexp.tokenizer import Tokenizer

_TOKENS = 8
_TEXT = MAX_IDS  # marks the text's place in a template; no token has this id


def difference(
    before: PreTrainedModel, after: PreTrainedModel, base: Tokenizer, new: Tokenizer, plan: RowPlan
) -> str | None:
    """How the outputs of `after` differ. None if they do not, or if `before` cannot run on text alone."""
    named = {index for *_, index in settings.named_ids(before)}
    kept = [old for old, index in plan.kept.items() if index not in plan.pieces and old not in named]
    ordinary = [old for old in kept if base.spec.ordinary[old]]
    text = ordinary[:: -(len(ordinary) // _TOKENS + 1)]
    old_ids, new_ids = _in_template(base, text), _in_template(new, [plan.kept[old] for old in text])
    sources = {index: old for old, index in plan.kept.items() if index not in plan.pieces} | dict(plan.copies)
    if [sources.get(index) for index in new_ids] != old_ids:  # The two templates add different tokens.
        old_ids = [old for old in old_ids if old in plan.kept and plan.kept[old] not in plan.pieces]
        new_ids = [plan.kept[old] for old in old_ids]
    try:
        expected = _outputs(before, old_ids, {old: old for old in text}, text)
    except Exception:  # It needs audio, an image or a GPU kernel.
        return None
    try:
        found = _outputs(after, new_ids, plan.kept, text)
    except Exception as error:
        return f"it fails on a text whose tokens did not change ({type(error).__name__}: {error!s:.200})"
    if name := _first_difference(expected, found):
        return f"its {name} changes on a text whose tokens did not"
    return None


def _in_template(tok: Tokenizer, text: list[int]) -> list[int]:
    layout = hf_stages.layout(tok.spec.pipeline.get("post_processor"), _TEXT, None)
    return [index for each in layout for index in (text if each == _TEXT else [each])]


def _outputs(
    model: PreTrainedModel, ids: list[int], moved: Mapping[int, int], text: list[int]
) -> dict[str, Tensor]:
    """The model's float outputs by name. Of the logits over the vocabulary, those of the tokens of `text`."""
    model = tensors.shared_copy(model).eval()  # Some models change their own modules as they run.
    inputs = torch.tensor([ids], device=model.get_input_embeddings().weight.device)
    arguments = {"input_ids": inputs, "attention_mask": torch.ones_like(inputs), "return_dict": True}
    if model.config.is_encoder_decoder:
        arguments["decoder_input_ids"] = inputs
    with torch.no_grad(), meta.quiet():
        torch.default_generator.manual_seed(0)
        outputs = model(**arguments)
    found = {
        name: each for name, each in outputs.items() if torch.is_tensor(each) and each.is_floating_point()
    }
    has_head, columns = model.get_output_embeddings() is not None, [moved[old] for old in text]
    for name, each in found.items():
        if has_head and "logits" in name and each.ndim and each.shape[-1] > max(columns):
            found[name] = each[..., columns]
    return found


def _first_difference(expected: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> str | None:
    for name, old in expected.items():
        # A larger head may sum in another order.
        size = old.float().nan_to_num(0, 0, 0).abs().max().item() if old.numel() else 0
        tolerance = size * max(1e-3, 4 * torch.finfo(old.dtype).eps)
        new = found[name]
        if old.shape != new.shape or not torch.allclose(old, new, rtol=0, atol=tolerance, equal_nan=True):
            return name
    return None
