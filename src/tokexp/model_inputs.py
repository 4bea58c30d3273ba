"""A batch as a model takes it: the inputs that transformers gives for this tokenizer, padded."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import tokenizers
from numpy.typing import NDArray

from tokexp import chat
from tokexp.encoding import stages
from tokexp.encoding.encoder import Encoder
from tokexp.errors import TokexpError, plural
from tokexp.formats import hf_config, hf_json, hf_stages
from tokexp.runtimes import classes
from tokexp.spec import MAX_IDS, Spec

_FIRST, _SECOND = MAX_IDS, MAX_IDS + 1  # where the two texts go in a template; no token has these ids


def build(
    spec: Spec, encoder: Encoder, texts: Iterable[str], pairs: Iterable[str] | None, allow_special: bool
) -> dict[str, NDArray[np.int64]]:
    """An array for each of the model's inputs, with a row for each text. Nothing is truncated."""
    if isinstance(texts, str) or isinstance(pairs, str):
        raise TokexpError("texts and pairs are lists with one str for each row. Put a single text in a list.")
    batches = {_FIRST: encoder.encode_batch(texts, allow_special)}
    count = len(batches[_FIRST])
    if pairs is not None:
        batches[_SECOND] = encoder.encode_batch(pairs, allow_special)
        if (others := len(batches[_SECOND])) != count:
            raise TokexpError(f"Got {plural(count, 'text')} and {plural(others, 'pair')}. Give one for each.")
    templater = stages.once(spec, "templater", lambda: _templater(spec))
    template = templater.encode("A", None if pairs is None else "B")
    parts = [
        batches[slot][row] if slot in batches else [slot] for row in range(count) for slot in template.ids
    ]
    sizes = np.array(list(map(len, parts)), np.int64)
    lengths = sizes.reshape(count, len(template.ids)).sum(axis=1)

    config, padding = hf_config.settings(spec), spec.pipeline.get("padding") or {}
    # Under the mask any id will do, so EOS can stand in for a missing pad token.
    pad = config.get("pad_token") or padding.get("pad_token") or config.get("eos_token")
    pad_id = spec.added_ids.get(pad or "", padding.get("pad_id", 0))
    real = np.arange(lengths.max(initial=0)) < lengths[:, None]
    if config.get("padding_side", padding.get("direction", "")).lower() == "left":
        real = np.ascontiguousarray(real[:, ::-1])
    mask = real.astype(np.int64)
    ids, types = np.full_like(mask, pad_id), np.zeros_like(mask)
    ids[real] = [token for part in parts for token in part]
    types[real] = np.repeat(template.type_ids * count, sizes)

    names = {"input_ids", *config["model_input_names"]}
    if spec.kind == "wordpiece" and not spec.config and types.any():  # BERT's tokenizer.json without settings
        names.add("token_type_ids")
    if spec.presets.get(chat.PRESET) == "chatglm3":  # other models count their own, some from an offset
        names.add("position_ids")
    positions = (mask.cumsum(axis=1) - 1) * mask
    inputs = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask, "position_ids": positions}
    return {name: array for name, array in inputs.items() if name in names}


def _templater(spec: Spec) -> tokenizers.Tokenizer:
    """A tokenizer that puts the model's special tokens around the texts "A" and "B"."""
    templater = tokenizers.Tokenizer(tokenizers.models.WordLevel({"A": _FIRST, "B": _SECOND}, "A"))
    templater.post_processor = hf_stages.build("post_processor", spec.pipeline.get("post_processor"))
    own_class = None if chat.PRESET in spec.presets else hf_config.tokenizer_class(spec.config)
    if own_class and (templater.encode("A").ids == [_FIRST] or classes.prefix_options(own_class)):
        # The template is in no file, as DeBERTa's, or depends on options, as NLLB's. The class builds it.
        with suppress(TokexpError):  # a class that cannot load this tokenizer is not saved with it either
            settings = hf_config.class_settings(spec, own_class)
            built = classes.build_class(spec, own_class, settings, hf_json.to_tokenizers(spec))
            templater.post_processor = built.backend_tokenizer.post_processor
    return templater
