"""Mistral's tekken.json: a tiktoken rank file with its regex, whose ids start after the special tokens."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tokexp.errors import shape_errors
from tokexp.formats import files, hf_stages, rank_file
from tokexp.spec import MAX_IDS, Spec

NAME = "tekken.json"
PRESET = "tekken"  # all that the file holds besides its tokens, which a save writes back

_PLAIN_SPECIALS = "not_control"  # a key of the preset: the special tokens with `is_control` off
# Early files list no special tokens. mistral-common gives them these, and numbers the rest.
_FIRST_SPECIALS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]"),
    *("[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
_ROLES = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}


def looks_like(content: Mapping[str, Any]) -> bool:
    return isinstance(content.get("config"), dict) and isinstance(content.get("vocab"), list)


def from_dict(content: Mapping[str, Any], name: str, source: object) -> Spec:
    """The file lists more tokens than its model uses. `default_vocab_size` says where to stop."""
    with shape_errors(f"Cannot load {source}: it is no complete {NAME}. Get a fresh copy from its maker"):
        config, entries = content["config"], content["vocab"]
        size, n_special = config["default_vocab_size"], config["default_num_special_tokens"]
        if not (files.is_id(size, MAX_IDS + 1) and files.is_id(n_special, size)):
            raise ValueError(f"it gives {size!r:.40} ids, of which {n_special!r:.40} are special")
        if (count := size - n_special) > len(entries):
            raise ValueError(f"it lists {len(entries):,} of its {count:,} tokens")
        if [entry["rank"] for entry in entries[:count]] != list(range(count)):
            raise ValueError("its tokens are not in the order of their ranks")
        tokens = [base64.b64decode(entry["token_bytes"], validate=True) for entry in entries[:count]]
        specials = _special_names(content.get("special_tokens"), n_special)
        if not isinstance(pattern := config["pattern"], str):
            raise TypeError("its pattern is not text")
    presets = {PRESET: _settings(content, source)}
    return replace(_spec(tokens, specials, pattern, name, source), presets=presets)


def _special_names(listed: Sequence[Mapping[str, Any]] | None, count: int) -> list[str]:
    names = [*_FIRST_SPECIALS] if listed is None else [entry["token_str"] for entry in listed]
    if listed and [entry["rank"] for entry in listed] != list(range(len(listed))):
        raise ValueError("its special tokens are not in the order of their ranks")
    if len(names) > count or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"it must name at most {count:,} special tokens, each with some text")
    return names + [f"<SPECIAL_{index}>" for index in range(len(names), count)]


def _settings(content: Mapping[str, Any], source: object) -> dict[str, Any]:
    """The preset: the version, which decides the chat format, and the settings for images and audio."""
    with shape_errors(f"Cannot load {source}: it is no complete {NAME}. Get a fresh copy from its maker"):
        listed = content.get("special_tokens") or ()
        plain = [entry["token_str"] for entry in listed if not entry.get("is_control", True)]
        settings = {key: value for key, value in content.items() if key not in ("vocab", "special_tokens")}
        settings["config"] = {**content["config"]}
    files.check_nesting(settings, source)
    return settings | {_PLAIN_SPECIALS: plain}


def with_settings_beside(spec: Spec, folder: Path) -> Spec:
    """Mistral publishes tekken.json beside tokenizer.json. A save must then write both."""
    if not (path := folder / NAME).is_file():
        return spec
    return replace(spec, presets={**spec.presets, PRESET: _settings(files.read_json(path), path)})


def from_live(tekkenizer: Any) -> Spec:
    """A `Tekkenizer` of mistral-common, which has no public way to its regex or to tokens as bytes."""
    encoding, path = tekkenizer._model, tekkenizer._file_path
    name = Path(encoding.name).name
    if path is not None and path.is_file():
        settings = _settings(files.read_json(path), path)
    else:
        settings = {"config": {"version": tekkenizer.version.value}}
        settings |= {"image": asdict(tekkenizer.image)} if tekkenizer.image else {}
    specials = [tekkenizer.id_to_piece(index) for index in range(tekkenizer.num_special_tokens)]
    tokens = encoding.decode_tokens_bytes(range(tekkenizer.n_words - len(specials)))
    # mistral-common keeps the names as members of an enum, which are no plain text to JSON or pickle.
    specials = [getattr(special, "value", special) for special in specials]
    spec = _spec(tokens, specials, encoding._pat_str, name, f"the live tokenizer {name!r}")
    return replace(spec, presets={PRESET: settings})


def _spec(tokens: list[bytes], specials: list[str], pattern: str, name: str, source: object) -> Spec:
    ranks = {token: index for index, token in enumerate(tokens, len(specials))}
    ids = {special: index for index, special in enumerate(specials)}
    if len(ranks) + len(ids) < len(tokens) + len(specials):
        raise files.damaged(source, "one of its tokens is a duplicate")
    spec = rank_file.from_ranks(ranks, pattern, ids, name, source)
    template = hf_stages.template({"<s>": ids["<s>"]} if "<s>" in ids else {}, {})
    config = {role: token for role, token in _ROLES.items() if token in ids}
    return replace(spec, pipeline={**spec.pipeline, "post_processor": template}, config=config)


def layout_problem(spec: Spec) -> str | None:
    """Why the ids of a byte-level tokenizer do not fit the file, or None."""
    for index, token in enumerate(spec.added):
        if token.id != index:
            return f"It numbers its special tokens first, and {token.content!r} has the id {token.id}."
    if None in spec.tokens:
        return f"It has no unused ids, such as {spec.tokens.index(None)}."
    first = len(spec.added)
    if any(spec.token_bytes(first + byte) != bytes([byte]) for byte in range(256)):
        return "Its first 256 ordinary tokens must be the bytes, in order."
    return None


def to_bytes(spec: Spec) -> bytes:
    """The file of a tokenizer that has the preset, no `layout_problem`, and merges that suit a rank file."""
    content, first = dict(spec.presets[PRESET]), len(spec.added)
    plain = content.pop(_PLAIN_SPECIALS, ())
    content["config"] = content["config"] | {
        "pattern": rank_file.pattern_of(spec),
        "num_vocab_tokens": len(spec.tokens) - first,
        "default_vocab_size": len(spec.tokens),
        "default_num_special_tokens": first,
    }
    content["special_tokens"] = [
        {"rank": token.id, "token_str": token.content, "is_control": token.content not in plain}
        for token in spec.added
    ]
    content["vocab"] = [
        {"rank": rank, "token_bytes": base64.b64encode(data).decode(), "token_str": _whole_text(data)}
        for rank, data in enumerate(map(spec.token_bytes, range(first, len(spec.tokens))))
    ]
    return json.dumps(content, separators=(",", ":")).encode()


def _whole_text(data: bytes) -> str | None:
    text = data.decode(errors="ignore")
    return text if text.encode() == data else None
