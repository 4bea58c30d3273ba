"""One interface to every kind of model. No other module knows a model's task.

`outputs_for(model)` turns texts into examples, and examples into hidden states and final outputs. It works
through hooks, so it needs no knowledge of the architecture.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor, nn

from tokexp.errors import TokexpError
from tokexp.formats import hf_config
from tokexp.model import meta, tensors
from tokexp.tokenizer import Tokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class Example(NamedTuple):
    """One input of a model, with its special tokens."""

    ids: list[int]
    second: int = 0  # where a pair's second text, a prompt's reply or the decoder's ids start
    masked: Mapping[int, int] = {}  # the true id at each masked position


class _Stop(Exception):
    """Ends a forward pass once it has given the wanted states."""


class Outputs:
    """A plain encoder or a sentence-transformer, whose final output is a vector. The base of other kinds."""

    kind = "embedder"
    per_token = False  # the final output has a row for each token
    can_write = False
    takes_pairs = False

    def __init__(self, model: nn.Module) -> None:
        self.whole, self.model = model, tensors.transformer_of(model)
        self.config = self.model.config.get_text_config()
        self.device = self.model.get_input_embeddings().weight.device
        self.body = (
            self.model.get_encoder() if self.model.config.is_encoder_decoder else self.model.base_model
        )
        if self.whole is not self.model:  # sentence-transformers calls `forward` itself, which skips hooks.
            self.body = next(each for each in model.modules() if self.model in list(each.children()))
        self.is_causal = any(getattr(module, "is_causal", None) is True for module in self.body.modules())
        pad, rows = getattr(self.config, "pad_token_id", None), len(self.model.get_input_embeddings().weight)
        self.pad = pad if isinstance(pad, int) and 0 <= pad < rows else 0
        self.limit = getattr(model, "max_seq_length", None) or context_length(self.model)

    @property
    def head(self) -> nn.Linear | None:
        """The layer with a row for each token, if the model predicts tokens."""
        return None

    @property
    def layers(self) -> list[nn.Module]:
        """The stack of layers that reads the input, or nothing if no list has as many as the config says."""
        # Starting from the decoder passes over the image encoder of a model that has one.
        root = self.model.get_decoder() if self.kind == "causal" else self.body
        count = getattr(self.model.config.get_text_config(encoder=True), "num_hidden_layers", None)
        stacks = (each for each in root.modules() if isinstance(each, nn.ModuleList))
        return next((list(stack) for stack in stacks if len(stack) == count), [])

    def example(self, tok: Tokenizer, text: str, second: str | None = None) -> Example:
        """A text, a pair of texts, or a prompt and its reply, cut to the length that the model reads."""
        ids = self._with_special_tokens(tok, text, second)
        start = 0 if second is None else len(self._with_special_tokens(tok, text))
        return Example(ids, min(start, len(ids)))

    def with_masks(self, tok: Tokenizer, example: Example, positions: Sequence[int]) -> Example:
        """The example with these tokens hidden, if the model's task is to fill in hidden tokens."""
        return example

    def targets(self, example: Example) -> Mapping[int, int]:
        """The id that the head should predict from the state at each of some positions."""
        return example.masked

    def standing_for(self, example: Example, span: range) -> range:
        """Those positions in a run of tokens whose mean state stands for the whole run."""
        return span[-1:] if self.is_causal else span

    def final(self, examples: Sequence[Example]) -> list[Tensor]:
        """For each example, its vector or class scores, or a row of logits for each of its tokens."""
        inputs = self._inputs(examples)
        values = self._final(inputs)
        masks = inputs.get("decoder_attention_mask", inputs["attention_mask"])
        return _unpadded(values, masks) if self.per_token else list(values)

    def states(self, examples: Sequence[Example], depth: int | None = None) -> tuple[Tensor, Tensor | None]:
        """The hidden state of every token, end to end, after `depth` layers or else after all.

        The final outputs come with them, end to end too. A pass that stops at a depth or a head has none.
        """
        inputs, found, final = self._inputs(examples), [], None

        def keep(state: Any, *, stop: bool) -> None:
            if isinstance(state, Mapping):
                state = state.get("token_embeddings", state.get("last_hidden_state"))
            found.append(state if isinstance(state, Tensor) else state[0])
            if stop:
                raise _Stop

        with ExitStack() as hooks, suppress(_Stop):
            if depth is not None:
                layer = self.layers[depth - 1]
                hooks.enter_context(layer.register_forward_hook(lambda _, __, out: keep(out, stop=True)))
            elif self.head is None or self.model.config.is_encoder_decoder:
                hooks.enter_context(self.body.register_forward_hook(lambda _, __, out: keep(out, stop=False)))
            if self.head is not None:
                hooks.enter_context(self.head.register_forward_pre_hook(lambda _, ins: keep(ins, stop=True)))
            final = self._final(inputs)
        masks = [mask for name, mask in inputs.items() if name.endswith("attention_mask")]
        if not found or [state.shape[:-1] for state in found] != [mask.shape for mask in masks[: len(found)]]:
            raise TokexpError(
                f"tokexp cannot follow a token through the layers of {type(self.model).__name__}. "
                "Use init='pieces'."
            )
        mask = torch.cat(masks, dim=1).bool()
        hidden = torch.cat([state.to(self.device) for state in found], dim=1)
        # A pass that stops inside an encoder leaves zeros for the decoder's tokens.
        hidden = nn.functional.pad(hidden, (0, 0, 0, mask.shape[1] - hidden.shape[1]))[mask].float()
        if final is not None:
            final = final.to(self.device, torch.float32)
        return hidden, final[mask] if final is not None and self.per_token else final

    def _with_special_tokens(self, tok: Tokenizer, text: str, second: str | None = None) -> list[int]:
        ids = tok.model_inputs([text], None if second is None else [second])["input_ids"][0].tolist()
        if not self.limit or len(ids) <= self.limit:
            return ids
        # An end token stays, since many models read their answer there.
        return ids[: self.limit] if tok.spec.ordinary[ids[-1]] else ids[: self.limit - 1] + ids[-1:]

    def _inputs(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        ids, mask = self._padded([example.ids for example in examples])
        inputs = {"input_ids": ids, "attention_mask": mask}
        if getattr(self.config, "type_vocab_size", 0) > 1:
            starts = ids.new_tensor([example.second or ids.shape[1] for example in examples])
            inputs["token_type_ids"] = mask * (
                torch.arange(ids.shape[1], device=self.device) >= starts[:, None]
            )
        return inputs

    def _padded(self, rows: Sequence[list[int]], *, left: bool = False) -> tuple[Tensor, Tensor]:
        padded = partial(
            nn.utils.rnn.pad_sequence, batch_first=True, padding_side="left" if left else "right"
        )
        ids = [torch.tensor(row, dtype=torch.long) for row in rows]
        mask = padded([torch.ones_like(row) for row in ids])
        return padded(ids, padding_value=self.pad).to(self.device), mask.to(self.device)

    def _final(self, inputs: dict[str, Tensor]) -> Tensor:
        if self.whole is not self.model:
            return self.whole(dict(inputs))["sentence_embedding"]
        if hasattr(self.model, "text_projection"):  # CLIP
            return self.model(**inputs).text_embeds
        result = self.body(**inputs)
        mask = inputs["attention_mask"].to(result[0])[..., None]
        return (result[0] * mask).sum(1) / mask.sum(1)


class Classifier(Outputs):
    """A sequence classifier or a reranker."""

    kind = "classifier"

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        labels = " ".join(map(str, self.model.config.id2label.values())).lower()
        self.takes_pairs = self.model.config.num_labels == 1 or "entail" in labels

    def _final(self, inputs: dict[str, Tensor]) -> Tensor:
        if getattr(self.config, "pad_token_id", None) == self.pad:
            return self.model(**inputs).logits
        # A decoder finds each text's end by the padding id, so one that has none borrows an unused id.
        ids = inputs["input_ids"]
        unused = min(set(range(ids.numel() + 1)) - set(ids.flatten().tolist()))
        with patch.object(self.config, "pad_token_id", unused, create=True):
            return self.model(
                **inputs | {"input_ids": ids.where(inputs["attention_mask"] > 0, unused)}
            ).logits


class Tagger(Outputs):
    """A token classifier. Question answering is one too, with the classes "start" and "end"."""

    kind, per_token = "tagger", True

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.takes_pairs = _is_for(self.model, "QuestionAnswering")

    def standing_for(self, example: Example, span: range) -> range:
        # A word's label is read at its first token. An answer starts at one end and stops at the other.
        return super().standing_for(example, span) if self.takes_pairs else span[:1]

    def _final(self, inputs: dict[str, Tensor]) -> Tensor:
        result = self.model(**inputs)
        return (
            torch.stack([result.start_logits, result.end_logits], -1) if self.takes_pairs else result.logits
        )


class LanguageModel(Outputs):
    """A model that predicts tokens. By itself, this is a masked language model."""

    kind, per_token = "masked", True

    @property
    def head(self) -> nn.Linear:
        return self.model.get_output_embeddings()

    def with_masks(self, tok: Tokenizer, example: Example, positions: Sequence[int]) -> Example:
        mask = tok.token_to_id(hf_config.settings(tok.spec).get("mask_token") or "")
        if self.can_write or mask is None:
            return example
        ids = [mask if position in positions else index for position, index in enumerate(example.ids)]
        return Example(ids, example.second, {position: example.ids[position] for position in positions})

    def _final(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.model(**inputs, **({"use_cache": False} if self.can_write else {}))[0]


class Causal(LanguageModel):
    """A decoder that continues text. A chat model is one, with a chat as its example."""

    kind, can_write = "causal", True

    def example(self, tok: Tokenizer, text: str, second: str | None = None) -> Example:
        ids = [start_id(self.model, tok), *tok.encode(text + (second or ""))][: self.limit]
        return Example(ids, 0 if second is None else min(1 + len(tok.encode(text)), len(ids)))

    def chat(self, tok: Tokenizer, messages: Sequence[Mapping[str, str]], reply: str = "") -> Example:
        prompt = tok.encode_chat(messages)
        ids = [*prompt, *tok.encode(reply)][: self.limit]
        return Example(ids, min(len(prompt), len(ids)))

    def targets(self, example: Example) -> Mapping[int, int]:
        return dict(list(enumerate(example.ids[1:]))[max(0, example.second - 1) :])

    def standing_for(self, example: Example, span: range) -> range:
        # The first position's state is unlike any other, and the same for every text.
        return span[-1:] if span.start else range(0)

    def write(self, prompts: Sequence[Example], tokens: int, **options: object) -> list[list[int]]:
        """Up to `tokens` ids that follow each prompt, greedily unless `options` for `generate` say otherwise.

        A reply that ends early is filled up with an end or padding token.
        """
        is_causal = self.kind == "causal"
        rows = [each.ids if is_causal else each.ids[: each.second or None] for each in prompts]
        ids, mask = self._padded(rows, left=is_causal)
        read = ids.shape[1] if is_causal else 1
        tokens = min(tokens, (self.limit or read + tokens) - read)
        if tokens < 1:
            return [[] for _ in prompts]
        # Every setting that could change the length or the number of texts is given.
        settings = {
            "max_length": read + tokens,
            "max_new_tokens": None,
            "min_length": 0,
            "min_new_tokens": None,
        }
        settings |= {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True}
        with meta.quiet(), torch.no_grad():
            made = self.model.generate(
                input_ids=ids, attention_mask=mask, return_dict_in_generate=False, **settings | options
            )
        return made[:, read:].tolist()


class Seq2Seq(Causal):
    """An encoder-decoder. An example holds the source's ids, and from `second` on the decoder's."""

    kind = "seq2seq"

    def example(self, tok: Tokenizer, text: str, second: str | None = None) -> Example:
        source, reply = self._with_special_tokens(tok, text), self._with_special_tokens(tok, second or "")
        # The reply may have been cut short, so its end token is left out.
        reply = reply[:-1] if reply and not tok.spec.ordinary[reply[-1]] else reply
        return Example(source + [start_id(self.model, tok), *reply][: self.limit], len(source))

    def targets(self, example: Example) -> Mapping[int, int]:
        return dict(list(enumerate(example.ids[1:]))[example.second :])

    def standing_for(self, example: Example, span: range) -> range:
        return span[-1:] if span[-1] >= example.second else span

    def _inputs(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        source = self._padded([example.ids[: example.second] for example in examples])
        reply = self._padded([example.ids[example.second :] for example in examples])
        names = "input_ids", "attention_mask", "decoder_input_ids", "decoder_attention_mask"
        return dict(zip(names, (*source, *reply), strict=True))


def outputs_for(model: nn.Module) -> Outputs:
    """The interface to a transformers model or a SentenceTransformer."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    inner = tensors.transformer_of(model)
    if inner.main_input_name != "input_ids" and inner.config.is_encoder_decoder:
        raise TokexpError(
            f"{type(inner).__name__} needs {inner.main_input_name} as well as text, so tokexp cannot run it. "
            "resize_embeddings with init='pieces' needs no run."
        )
    if inner is not model:
        return Outputs(model)
    if _is_for(inner, "SequenceClassification"):
        return Classifier(model)
    if _is_for(inner, "TokenClassification") or _is_for(inner, "QuestionAnswering"):
        return Tagger(model)
    if inner.get_output_embeddings() is None:
        return Outputs(model)
    if inner.config.is_encoder_decoder:
        return Seq2Seq(model)
    # BERT's family can be built as a causal model whose attention still looks ahead.
    is_encoder = inner.config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    looks_ahead = is_encoder and not getattr(inner.config, "is_decoder", True)
    return Causal(model) if inner.can_generate() and not looks_ahead else LanguageModel(model)


def start_id(model: PreTrainedModel, tok: Tokenizer) -> int:
    """The token that comes before a document: BOS, or else EOS. The tokenizer's choice beats the config's."""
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


def context_length(model: PreTrainedModel) -> int | None:
    """How many positions the model can read at once, where its config says."""
    config = model.config.get_text_config()
    names = "max_position_embeddings", "n_positions", "max_seq_len"
    lengths = (getattr(config, name, None) for name in names)
    length = next((each for each in lengths if isinstance(each, int) and each > 0), None)
    # RoBERTa's family counts positions from just past the padding id.
    offsets = (
        getattr(module, "padding_idx", None) for path, module in model.named_modules() if "position" in path
    )
    return length and length - max((index + 1 for index in offsets if index is not None), default=0)


def _is_for(model: PreTrainedModel, task: str) -> bool:
    return any(f"For{task}" in each.__name__ for each in type(model).__mro__)


def _unpadded(values: Tensor, mask: Tensor) -> list[Tensor]:
    return [row[:length] for row, length in zip(values, mask.sum(1).tolist(), strict=True)]
