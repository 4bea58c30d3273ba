"""Reading the tokenizer objects of other libraries, as they are now."""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers

from tokexp.errors import TokexpError, library_errors
from tokexp.formats import files, hf_config, hf_json, hub, rank_file, sentencepiece_model, tekken
from tokexp.spec import Spec

_MISTRAL = "mistral_common.tokens.tokenizers"


def is_from(source: object, module: str, name: str) -> bool:
    """`isinstance` without an import: no object of a library exists before the library is loaded."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], name))


def inside_mistral(source: Any) -> Any:
    """The Tekkenizer or sentencepiece processor inside one of mistral-common's wrappers, or else `source`."""
    if is_from(source, "transformers.tokenization_mistral_common", "MistralCommonBackend"):
        source = source.tokenizer
    if is_from(source, f"{_MISTRAL}.mistral", "MistralTokenizer"):
        source = source.instruct_tokenizer.tokenizer
    return source._model if is_from(source, f"{_MISTRAL}.sentencepiece", "SentencePieceTokenizer") else source


def is_tekkenizer(source: object) -> bool:
    return is_from(source, f"{_MISTRAL}.tekken", "Tekkenizer")


def read(source: Any) -> Spec:
    source = inside_mistral(source)
    if is_tekkenizer(source):
        return tekken.from_live(source)
    if isinstance(source, tokenizers.Tokenizer | tokenizers.implementations.BaseTokenizer):
        return _read_backend(source, "unnamed tokenizer")
    if is_from(source, "sentencepiece", "SentencePieceProcessor"):
        return sentencepiece_model.from_bytes(model_of(source), "sentencepiece", "the SentencePieceProcessor")
    if is_from(source, "tiktoken", "Encoding"):
        # tiktoken's own guide to extending an encoding reads these three attributes.
        parts = source._mergeable_ranks, source._pat_str, source._special_tokens
        label = f"the tiktoken encoding {source.name!r}"
        return rank_file.from_ranks(*parts, Path(source.name).name or "tiktoken", label)
    if is_from(source, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase"):
        return _read_transformers(source)
    raise TokexpError(
        f"Cannot load a tokenizer from {source!r:.80}. Give a path, a Hub id, an example such as "
        "'example:llama3', or a tokenizer of tokenizers, transformers, sentencepiece, tiktoken or "
        "mistral-common."
    )


def _read_backend(backend: Any, name: str) -> Spec:
    label = f"the live tokenizer {name!r}"
    with library_errors(f"Cannot load {label}: it cannot be saved. Remove its custom Python stages"):
        data = backend.to_str().encode()
    return hf_json.from_dict(files.parse_json(data, label), name, label)


def model_of(processor: Any) -> bytes:
    if not (data := processor.serialized_model_proto()):
        raise TokexpError("This SentencePieceProcessor has no model. Load one into it first.")
    return data


def _read_transformers(source: Any) -> Spec:
    """The object as it is now: its class may have rebuilt its files' stages, and its user may have too."""
    name = str(source.name_or_path or type(source).__name__)
    name = name if hub.ID.fullmatch(name) and not os.path.exists(name) else hub.short_name(Path(name))
    hf_config.refuse_python_class(type(source), name)
    spec = _read_backend(source.backend_tokenizer, name)
    with tempfile.TemporaryDirectory() as folder:
        with library_errors(f"Cannot load {name}: transformers cannot save its settings. Load its folder"):
            source.save_pretrained(folder)
        config = hf_config.read(Path(folder))
    config |= {key: getattr(source, key) for key in ("padding_side", "truncation_side", "model_input_names")}
    held = {file: getattr(source, attribute, None) for file, (_, attribute) in hf_config.CLASS_FILES.items()}
    if carried := {file: content for file, content in held.items() if content}:
        config[hf_config.CARRIED] = carried  # `save_pretrained` does not write these files
    # transformers sets these two for each call, so the backend only holds what the last call asked for.
    kept = {"truncation": "truncation_strategy" in config, "padding": "pad_token_type_id" in config}
    stages = {stage: value if kept.get(stage, True) else None for stage, value in spec.pipeline.items()}
    return hf_config.apply(replace(spec, pipeline=stages), config, name)
