"""tokexp.json: what a saved tokenizer's ordinary files cannot say. docs/saving.md describes it.

The file gets published with the tokenizer, so it holds only what is listed here as public. An edit may record
anything in memory: file names, quotes of a corpus, hashes of documents, removed tokens.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tokexp.changes import LANGUAGES, Change, Changes
from tokexp.errors import TokexpError, shape_errors, warn
from tokexp.formats import example_files, files, hf_added, hf_config, sentencepiece_model
from tokexp.spec import PRIORITY, RESULT, Spec

NAME = "tokexp.json"
MODEL = "tokenizer.model"
FORMAT_VERSION = 1

_CHECKED = ("name", "origin", "sha256", "pinned", "recipe", "presets", "presets_for", "changes")
_FIXED_BY_SAVING = (hf_added.STATED_IDS, hf_added.CLASHING_IDS)
_ADVICE = "move it away to load the tokenizer without its history"
# Besides numbers and flags, only these arguments and details are saved: fixed words, ids and stages.
_PUBLIC = (
    *("edit", "split", "runtime", "skip", "scripts", "model_type", "names", "roles", "families"),
    *("base_pre_tokenizer", "steps", "lost_scripts"),
)
PUBLIC_ACTIONS = ("added", "repaired", "renamed")
_PUBLIC_REASON = "may be private"  # `with_budget` warns of such rows
_LANGUAGE_TAG = re.compile(r"[a-z]{2,3}([-_][A-Z][a-z]{3}|[-_][A-Z]{2})?|code")


class Loaded(NamedTuple):
    spec: Spec
    changes: Changes | None = None
    recipe: Sequence[Mapping[str, Any]] = ()


def to_bytes(
    loaded: Loaded, contents: Mapping[str, bytes], differences: Sequence[Mapping[str, Any]]
) -> bytes:
    """The manifest of the files in `contents`. It holds no time or path, so equal inputs give equal bytes."""
    spec, changes = loaded.spec, loaded.changes if loaded.changes is not None else Changes()
    content = {
        "format_version": FORMAT_VERSION,
        # The name of a local source is a file's name. A Hub id has a slash.
        "name": spec.name if "/" in spec.name or spec.name in example_files.FILES else "",
        "origin": spec.origin,
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in sorted(contents.items())},
        "pinned": [token.id for token in hf_added.pinned(spec)],
        "recipe": [_public_values(step) for step in loaded.recipe],
        "presets": {key: value for key, value in spec.presets.items() if key not in _FIXED_BY_SAVING},
        "presets_for": _digest(spec.config.get("chat_template")),
        "differences": list(differences),
        "changes": _public_changes(spec, changes),
    }
    content["checksum"] = _checksum(json.loads(json.dumps(content)))  # as it reads back: every key a string
    # One line for each key: the short ones stay readable, and 100,000 rows do not take 700,000 lines.
    to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    lines = (f"{json.dumps(key)}: {to_json(value)}" for key, value in content.items())
    text = "{\n  " + ",\n  ".join(lines) + "\n}\n"
    return text.encode(errors="backslashreplace")  # which is also JSON's escape for a lone surrogate


def _public_values(values: Mapping[str, Any]) -> dict[str, Any]:
    given = {**values, "protect": True} if values.get("protect") else values
    return {key: given[key] for key in given if key in _PUBLIC or isinstance(given[key], int | float | None)}


def _public_changes(spec: Spec, changes: Changes) -> dict[str, Any]:
    """Rows only for tokens that the vocabulary shows anyway. Notes and reasons may quote a user's text."""
    rows = []
    for action, token, _, index, reason in changes.rows:
        if action in PUBLIC_ACTIONS and index is not None and (token,) == spec.tokens[index : index + 1]:
            public_reason = _PUBLIC_REASON if reason.startswith(_PUBLIC_REASON) else ""
            rows.append(Change(action, token, spec.token_text(index), index, public_reason))
    details = _public_values(changes.details)
    for number, row in enumerate(changes.details.get(LANGUAGES, ()), 1):  # the user chose their names
        name = row["language"] if _LANGUAGE_TAG.fullmatch(row["language"]) else f"language {number}"
        details.setdefault(LANGUAGES, []).append({"language": name, **_public_values(row)})
    id_map = None if changes.id_map is None else sorted(changes.id_map.items())
    return {"edit": changes.edit, "notes": [], "details": details, "rows": rows, "id_map": id_map}


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _checksum(content: Mapping[str, Any]) -> str:
    return _digest({key: content.get(key) for key in _CHECKED})


def read(folder: Path) -> dict[str, Any] | None:
    """A folder's manifest, if it has one and the tokenizer beside it is still the one that it describes."""
    path = folder / NAME
    if not path.exists():
        return None
    try:
        content = files.read_settings(path)
    except TokexpError as error:
        raise TokexpError(f"{error} Or {_ADVICE}.") from error
    version = content.get("format_version")
    if type(version) is int and version > FORMAT_VERSION:
        raise TokexpError(
            f"{path} has format version {version}, from a newer tokexp; this one reads version "
            f"{FORMAT_VERSION}. Upgrade tokexp, or {_ADVICE}."
        )
    if version != FORMAT_VERSION or not isinstance(content.get("sha256"), dict):
        raise TokexpError(f"{path} has no valid format_version or hashes. Restore it, or {_ADVICE}.")
    if changed := _first_changed(folder, content):
        warn(
            f"{folder / changed} was changed or removed after tokexp saved it. tokenizer.json loads as it "
            f"is now, without the recipe, changes and presets in {NAME}."
        )
        return None
    return content


def _first_changed(folder: Path, content: Mapping[str, Any]) -> str | None:
    if content.get("checksum") != _checksum(content):
        return NAME
    for name in ("tokenizer.json", MODEL) if content["origin"] == "sentencepiece" else ("tokenizer.json",):
        if not (folder / name).is_file():
            return name
        with files.reading(folder / name), (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != content["sha256"].get(name):
                return name
    return None


def restore(spec: Spec, content: Mapping[str, Any], folder: Path) -> Loaded:
    """The tokenizer that was saved in `folder`, given the one that its tokenizer.json describes."""
    with shape_errors(f"{folder / NAME} is damaged. Restore it, or {_ADVICE}"):
        pinned, saved = set(content["pinned"]), content["changes"]
        added = tuple(replace(token, in_vocab=False) if token.id in pinned else token for token in spec.added)
        spec = _with_origin(replace(spec, added=added), content["origin"], folder)
        spec = replace(spec, name=content["name"] or spec.name, presets=content["presets"])
        changes = Changes(
            saved["edit"],
            tuple(map(Change._make, saved["rows"])),
            tuple(saved["notes"]),
            None if saved["id_map"] is None else dict(saved["id_map"]),
            saved["details"],
        )
    # People may edit the settings, so they are read as they are now.
    spec = hf_config.apply(spec, hf_config.read(folder), folder)
    if "chat" in spec.presets and content["presets_for"] != _digest(spec.config.get("chat_template")):
        warn(
            f"The chat template in {folder} was changed after tokexp saved it. Chats now follow that "
            f"template, not the {spec.presets['chat']} format."
        )
        spec = replace(spec, presets={key: value for key, value in spec.presets.items() if key != "chat"})
    return Loaded(spec, changes, content["recipe"])


def _with_origin(spec: Spec, origin: str, folder: Path) -> Spec:
    if origin == "sentencepiece":
        model = sentencepiece_model.from_bytes(files.read_bytes(folder / MODEL), spec.name, folder / MODEL)
        stages = {name: spec.pipeline[name] for name in ("post_processor", "truncation", "padding")}
        return replace(model, added=spec.added, pipeline=stages, config={})
    if origin == "tiktoken":
        merges = spec.merges.copy()
        merges[:, PRIORITY] = merges[:, RESULT]
        return replace(spec, origin="tiktoken", merges=merges)
    return spec
