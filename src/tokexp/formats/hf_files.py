"""Writing the files that transformers reads beside tokenizer.json. `hf_config` reads them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokexp.formats import folder, hf_added, hf_config, sentencepiece_to_hf
from tokexp.spec import SPACE, USER_DEFINED, AddedToken, Spec

AUTO_MAP = {"AutoTokenizer": [None, f"{Path(folder.GUARD).stem}.{hf_config.GENERIC}"]}
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)


def contents(spec: Spec, settings: Mapping[str, Any], target: Path | None = None) -> dict[str, bytes]:
    """The files that hold `settings`, by name. `target` is the folder that they are meant for, if any."""
    config = dict(settings)
    carried = spec.config.get(hf_config.CARRIED, {})
    written = {name: _json(carried[name]) for name in hf_config.CLASS_FILES if name in carried}
    if "auto_map" in config:
        written[folder.GUARD] = Path(__file__).with_name(folder.GUARD).read_bytes()
    listed, unlisted = _token_types(spec)
    if listed:
        config["added_tokens_decoder"] = listed
    if unlisted:
        written[hf_config.ADDED] = _json(unlisted)
    if target is not None and _needs_template_files(spec, target):
        written |= _template_files(config.get("chat_template"), target)
    # The chat templates always go inside the settings too, where every version of transformers looks.
    if isinstance(templates := config.get("chat_template"), dict):
        config["chat_template"] = [{"name": name, "template": templates[name]} for name in sorted(templates)]
    return {hf_config.CONFIG: _json(config), **written}


def _json(content: Any) -> bytes:
    return (json.dumps(content, ensure_ascii=False, indent=2, sort_keys=True) + "\n").encode()


def _needs_template_files(spec: Spec, target: Path) -> bool:
    """A processor reads chat templates from files of their own, and never from the tokenizer's settings."""
    had_files = spec.config.get(hf_config.HAD_TEMPLATE_FILES) or (target / hf_config.TEMPLATE).exists()
    return bool(had_files or spec.config.get("processor_class") or folder.has_processor(target))


def _template_files(templates: Any, target: Path) -> dict[str, bytes]:
    """A file for every template or for none, because one file hides all the templates in the settings."""
    named = templates if isinstance(templates, dict) else {"default": templates or ""}
    if not all(_PLAIN_NAME.fullmatch(name) and text.strip() for name, text in named.items()):
        return {}
    if set(named) != {"default"} and (target / "chat_template.json").exists():
        return {}  # a processor refuses named templates beside that older file of its own
    return {
        hf_config.TEMPLATE if name == "default" else f"{hf_config.MORE_TEMPLATES}/{name}.jinja": text.encode()
        for name, text in named.items()
    }


def _token_types(spec: Spec) -> tuple[dict[int, Any], dict[str, int]]:
    """`added_tokens_decoder` and added_tokens.json for a SentencePiece model with tokens that match whole.

    llama.cpp's converter learns only from these two which tokens are user-defined. transformers makes an
    added token of each entry of the first, and ignores the second wherever the first exists. So user-defined
    pieces go in the first only where an added token behaves as they do.
    """
    model = spec.sentencepiece
    if model is None or (not spec.ids_of_type(USER_DEFINED) and all(each.special for each in spec.added)):
        return {}, {}
    pieces = {piece: spec.vocab[piece] for piece in sentencepiece_to_hf.pieces(spec, USER_DEFINED)}
    pieces = {piece: index for piece, index in pieces.items() if index not in spec.added_by_id}
    added = list(spec.added)
    # An added token goes through the normalizer itself, which would give it a dummy prefix or trim it.
    rewrites = model.add_dummy_prefix or model.remove_extra_whitespaces or model.precompiled
    if spec.rules.has_merges and not rewrites:
        added += [AddedToken(pieces[piece], piece, special=False, normalized=True) for piece in pieces]
        pieces = {}
    listed = {token.id: hf_added.entry_of(token) for token in added}
    # The converter takes added_tokens.json literally, and no text holds the mark that stands for a space.
    return listed, {piece: index for piece, index in pieces.items() if SPACE not in piece}
