"""Running a model over documents, so that each token is predicted exactly once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from tokexp.errors import TokexpError
from tokexp.formats import hf_config
from tokexp.tokenizer import Tokenizer


class Window(NamedTuple):
    """A stretch of one document. The model reads the start token and all of `ids` but the last."""

    document: int
    ids: Sequence[int]
    context: int = 0  # this many leading ids were predicted by the window before


def require_language_model(model: Any, purpose: str) -> None:
    # BERT's family can be built as a causal model whose attention still looks ahead.
    looks_ahead = not model.config.is_encoder_decoder and not getattr(model.config, "is_decoder", True)
    if (
        model.get_output_embeddings() is None
        or not model.can_generate()
        or (looks_ahead and _is_encoder(model))
    ):
        raise TokexpError(
            f"{purpose} needs a model that predicts the next token, and this {type(model).__name__} does "
            "not. Load it with AutoModelForCausalLM."
        )


def _is_encoder(model: Any) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    return model.config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES


def start_id(model: Any, tok: Tokenizer) -> int:
    """The token that comes before a document: BOS, or else EOS. The tokenizer's word beats the config's."""
    config, settings = model.config.get_text_config(), hf_config.settings(tok.spec)
    candidates = [getattr(config, "decoder_start_token_id", None)] if model.config.is_encoder_decoder else []
    fallbacks: list[int | None] = []
    for role in ("bos_token", "eos_token"):
        named = getattr(config, f"{role}_id", None)
        named = next(iter(named), None) if isinstance(named, list | tuple) else named
        candidates.append(tok.token_to_id(settings[role]) if settings.get(role) else None)
        if named is not None and 0 <= named < len(tok):
            (fallbacks if tok.spec.ordinary[named] else candidates).append(named)
    for index in (*candidates, *fallbacks):
        if index is not None:
            return index
    raise TokexpError(
        f"Neither {tok.spec.name} nor the model's config names a BOS or EOS token, so nothing comes before a "
        "document's first token. Set model.config.bos_token_id."
    )


def context_length(model: Any) -> int | None:
    """How many positions the model can read at once, where its config says."""
    config = model.config.get_text_config()
    lengths = (
        getattr(config, name, None) for name in ("max_position_embeddings", "n_positions", "max_seq_len")
    )
    length = next((each for each in lengths if isinstance(each, int) and each > 0), None)
    # RoBERTa's family counts positions from just past the padding id.
    offsets = (
        getattr(module, "padding_idx", None) for path, module in model.named_modules() if "position" in path
    )
    return length and length - max((index + 1 for index in offsets if index is not None), default=0)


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
def frozen(model: Any) -> Iterator[None]:
    """No dropout and no gradients. Afterwards each module is in the mode that it was in."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def logits_of(model: Any, batch: Sequence[Window], start: int) -> Any:
    """Row `i`, position `j` predicts `batch[i].ids[j]`."""
    device, width = model.get_input_embeddings().weight.device, max(len(window.ids) for window in batch)
    # Padding on the right needs no mask, since no position looks ahead.
    rows = [[start, *window.ids[:-1]] + [start] * (width - len(window.ids)) for window in batch]
    inputs = torch.tensor(rows, device=device)
    if not model.config.is_encoder_decoder:
        return model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False).logits
    eos = getattr(model.config, "eos_token_id", None)
    empty_source = torch.full_like(inputs[:, :1], eos if isinstance(eos, int) else start)
    return model(input_ids=empty_source, decoder_input_ids=inputs, use_cache=False).logits


def generate(model: Any, start: int, tokens: int) -> list[int]:
    """Greedy ids after the start token: `tokens` of them, or as many as the context has room for."""
    tokens = min(tokens, (context_length(model) or tokens + 1) - 1)
    prompt = torch.tensor([[start]], device=model.get_input_embeddings().weight.device)
    # Every length is given, so that neither EOS nor the model's own settings end the text early.
    lengths = {
        "max_length": tokens + 1,
        "min_length": tokens + 1,
        "max_new_tokens": None,
        "min_new_tokens": None,
    }
    with frozen(model):
        made = model.generate(
            input_ids=prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            return_dict_in_generate=False,
            use_cache=True,
            pad_token_id=start,
            **lengths,
        )
    return made[0, 1:].tolist()
