"""Running a model before and after a resize on the same few tokens, to see whether its outputs changed."""

from collections.abc import Mapping

import torch
from torch import Tensor
from transformers import PreTrainedModel

from tokexp.errors import TokexpError
from tokexp.model import meta, settings, tensors
from tokexp.model.rows import RowPlan, role_ids, with_template
from tokexp.tokenizer import Tokenizer

_TOKENS = 8


def require_same_outputs(
    before: PreTrainedModel, after: PreTrainedModel, base: Tokenizer, new: Tokenizer, plan: RowPlan
) -> None:
    """Refuse a resized model whose outputs change on kept tokens, if `before` can run on text alone."""
    named = {index for *_, index in settings.named_ids(before)}
    moved = {old: index for old, index in plan.kept.items() if index not in plan.pieces}
    ordinary = [old for old in moved if base.spec.ordinary[old] and old not in named]
    old_text = ordinary[:: -(len(ordinary) // _TOKENS + 1)]
    new_text = [moved[old] for old in old_text]
    old_ids, new_ids = with_template(base, old_text), with_template(new, new_text)
    sources = {index: old for old, index in moved.items()} | dict(plan.copies)
    if [sources.get(index) for index in new_ids] != old_ids:  # The two templates add different tokens.
        moved |= {old: index for index, old in reversed(list(plan.copies.items()))}
        old_ids = [old for old in old_ids if old in moved]
        new_ids = [moved[old] for old in old_ids]
    try:
        expected = outputs_of(before, old_ids, old_text)
    except Exception:  # It needs audio, an image or a GPU kernel.
        return
    try:
        problem = _change(
            expected, after, new_ids, new_text, plan.pieces.keys() - set(role_ids(new).values())
        )
        if problem and _first_difference(expected, outputs_of(before, old_ids, old_text)):
            return  # The base's own outputs vary, as on some GPUs.
    except Exception as error:
        problem = f"it fails on a text whose tokens did not change ({type(error).__name__}: {error!s:.200})"
    if problem:
        raise TokexpError(
            f"The resized {type(after).__name__} would not work as before: {problem}. It uses token "
            "ids in a way that tokexp cannot update, so it was left unchanged. Use an edit that keeps the "
            "ids and the special tokens, such as tokexp.extend, or tokexp.replace, which keeps the size too."
        )


def _change(
    expected: Mapping[str, Tensor], model: PreTrainedModel, ids: list[int], text: list[int], added: set[int]
) -> str | None:
    if name := _first_difference(expected, outputs_of(model, ids, text)):
        return f"its output {name} changes on a text whose tokens did not"
    # CLIP's family finds the end of a text by its ids, so only a text with a new id shows a mistake.
    pooled = {name: each for name, each in expected.items() if name in ("pooler_output", "text_embeds")}
    if not (pooled and added):
        return None
    rows, alias = model.get_input_embeddings().weight.data, max(added)
    own = rows[alias].clone()
    try:
        rows[alias] = rows[text[0]]
        found = outputs_of(model, [alias if index == text[0] else index for index in ids], text)
    finally:
        rows[alias] = own
    name = _first_difference(pooled, found)
    return name and f"its output {name} changes when a token has a new id but the same row"


def outputs_of(model: PreTrainedModel, ids: list[int], text: list[int]) -> dict[str, Tensor]:
    """The model's float outputs by name. Of the logits over the vocabulary, those of the tokens of `text`."""
    model = tensors.shared_copy(model).eval()  # Some models change their own modules as they run.
    inputs = torch.tensor([ids], device=model.get_input_embeddings().weight.device)
    arguments = {"input_ids": inputs, "attention_mask": torch.ones_like(inputs), "return_dict": True}
    if hasattr(model.config.get_text_config(), "use_cache"):
        arguments["use_cache"] = False
    if model.config.is_encoder_decoder:
        arguments["decoder_input_ids"] = inputs
    with torch.no_grad(), meta.quiet():
        torch.default_generator.manual_seed(0)
        outputs = model(**arguments)
    found = {
        name: each for name, each in outputs.items() if torch.is_tensor(each) and each.is_floating_point()
    }
    has_head, rows = model.get_output_embeddings() is not None, settings.row_count(model)
    for name, each in found.items():
        width = each.shape[-1] if "logits" in name and each.ndim else 0
        if width == rows or (has_head and width > max(text)):  # A few classes do not name their head.
            found[name] = each[..., text]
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
