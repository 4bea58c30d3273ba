"""A tokenizer as the metadata of a GGUF file, which is how llama.cpp reads one."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokexp.errors import require
from tokexp.formats import hf_config, hf_stages
from tokexp.spec import BYTE, CONTROL, LEFT, NORMAL, RIGHT, SPACE, UNKNOWN, UNUSED, USER_DEFINED, Spec

PREFIX = "tokenizer.ggml."
TOKENS, TYPES, SCORES = (PREFIX + name for name in ("tokens", "token_type", "scores"))
# What stands for a pre-tokenizer's name where the model works on characters: it merges either by
# SentencePiece's scores, or by a list of merges, which llama.cpp does under the name of Gemma 4.
BY_SCORES, BY_MERGES = "default", "gemma4"

_MODELS = {BY_SCORES: "llama", BY_MERGES: "gemma4"}
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "sep": "seperator", "mask": "mask"}
_METHODS = {str: "add_string", bool: "add_bool", int: "add_uint32", list: "add_array"}  # of GGUFWriter


def encoding_fields(spec: Spec, name: str) -> dict[str, Any]:
    """The fields that decide a text's ids. `name` is that of a pre-tokenizer that llama.cpp has built in."""
    texts, types = token_texts(spec), _token_types(spec)
    fields: dict[str, Any] = {"model": _MODELS.get(name, "gpt2"), "pre": name}
    fields |= {"tokens": texts, "token_type": types}
    if (model := spec.sentencepiece) is not None:
        fields |= {"scores": model.scores.tolist(), "add_space_prefix": model.add_dummy_prefix}
    else:
        pairs = spec.merges[:, [LEFT, RIGHT]].tolist()
        merges = [f"{spec.tokens[left]} {spec.tokens[right]}" for left, right in pairs]
        # llama.cpp insists on a list, so an empty one gets a pair that no single symbols can start.
        fields |= {"merges": merges or ["no merges"], "add_space_prefix": False}
    for role, ids in zip(("bos", "eos"), surrounding_ids(spec), strict=True):
        fields[f"add_{role}_token"] = len(ids) == 1
        if len(ids) == 1:
            fields[f"{role}_token_id"] = ids[0]
    return {PREFIX + key: value for key, value in fields.items()}


def setting_fields(spec: Spec) -> dict[str, Any]:
    """The roles of the special tokens, and the chat templates."""
    config, ids = hf_config.settings(spec), spec.added_ids
    fields: dict[str, Any] = {
        f"{PREFIX}{key}_token_id": ids[config[f"{role}_token"]]
        for role, key in _ROLES.items()
        if config.get(f"{role}_token") in ids
    }
    templates = config.get("chat_template") or {}
    named = {"default": templates} if isinstance(templates, str) else templates
    named = {re.sub("[^A-Za-z0-9]", "_", name): text for name, text in named.items()}
    if "default" in named:
        fields["tokenizer.chat_template"] = named.pop("default")
    if named:
        fields["tokenizer.chat_templates"] = sorted(named)
    return fields | {f"tokenizer.chat_template.{name}": named[name] for name in sorted(named)}


def surrounding_ids(spec: Spec) -> tuple[list[int], list[int]]:
    """The ids that the post-processor puts before and after a text. GGUF has room for one of each."""
    text = len(spec.tokens)
    ids = hf_stages.layout(spec.pipeline.get("post_processor"), text, None)
    return (ids[: ids.index(text)], ids[ids.index(text) + 1 :]) if text in ids else (ids, [])


def token_texts(spec: Spec) -> list[str]:
    """Every id's entry. llama.cpp looks for a user-defined piece before it turns spaces into `▁`."""
    texts = [token or f"[PAD{index}]" for index, token in enumerate(spec.tokens)]
    for index in spec.ids_of_type(USER_DEFINED):
        if index not in spec.added_by_id or not spec.added_by_id[index].special:
            texts[index] = texts[index].replace(SPACE, " ")
    return texts


def _token_types(spec: Spec) -> list[int]:
    """GGUF numbers the types as SentencePiece does."""
    if spec.sentencepiece is not None:
        types = spec.sentencepiece.types.tolist()
    else:
        types = [NORMAL if token else UNUSED for token in spec.tokens]
    for index in spec.byte_pieces:
        types[index] = BYTE
    for token in spec.added:
        # llama.cpp prints a user-defined token as it is spelled, so Gemma's `▁▁` is left to the merges.
        is_merged = spec.sentencepiece is None and spec.rules.marks_spaces and token.in_vocab
        plain = NORMAL if is_merged and SPACE in token.content else USER_DEFINED
        types[token.id] = CONTROL if token.special else plain
    if spec.unk_id is not None:
        types[spec.unk_id] = UNKNOWN
    return types


def with_marker(fields: Mapping[str, Any], text: str) -> dict[str, Any]:
    """The same vocabulary with one more id, for a token that is always matched whole."""
    more = {TOKENS: text, TYPES: USER_DEFINED, SCORES: 0.0}
    return {key: [*value, more[key]] if key in more else value for key, value in fields.items()}


def writer_calls(fields: Mapping[str, Any]) -> list[tuple[str, str, Any]]:
    """Each field as the name of a `gguf.GGUFWriter` method, and its two arguments."""
    return [(_METHODS[type(value)], key, value) for key, value in fields.items()]


def write(path: Path, fields: Mapping[str, Any]) -> None:
    """A file without weights. llama.cpp wants an architecture even so, and any will do."""
    writer = require("gguf", "gguf").GGUFWriter(path, "llama")
    try:
        for method, key, value in writer_calls(fields):
            getattr(writer, method)(key, value)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()
