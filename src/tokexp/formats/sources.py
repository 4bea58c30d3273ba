"""Telling what a source is, and handing it to the module that knows its format."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from tokexp.errors import TokexpError, library_errors
from tokexp.formats import (
    example_files,
    files,
    hf_config,
    hf_json,
    hub,
    live_objects,
    manifest,
    model_config,
    rank_file,
    sentencepiece_model,
    tekken,
    vocab_files,
)
from tokexp.formats.manifest import Loaded
from tokexp.spec import Spec
from tokexp.util.memory import gc_paused

# The files that can define a folder's tokenizer. The first that it has wins.
MAIN_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "*.model",
    "tokenizer.model.v[0-9]*",
    "vocab.json",
    "*.tiktoken",
    tekken.NAME,
    "tekken?*.json",
    "vocab.txt",
)
_FILE_SUFFIXES = (".json", ".model", ".txt", ".tiktoken", ".gguf")


def read(
    source: object, pattern: str | None = None, revision: str | None = None, subfolder: object = None
) -> Loaded:
    """The spec of any source, with its changes and recipe if tokexp saved it."""
    inside = _checked_options(source, revision, subfolder)
    with gc_paused():
        if isinstance(source, str) and source.startswith("example:"):
            _refuse_pattern(pattern, source)
            return Loaded(example_files.read(source))
        if isinstance(source, str | os.PathLike):
            with files.reading(source):
                return _read_named(source, pattern, revision, inside)
        _refuse_pattern(pattern, f"a {type(source).__name__} object")
        return Loaded(live_objects.read(source))


def _is_hub_id(source: object) -> bool:
    """A local path of the same name wins."""
    if not isinstance(source, str) or source.endswith(_FILE_SUFFIXES):
        return False
    return bool(hub.ID.fullmatch(source)) and not os.path.exists(source)


def _checked_options(source: object, revision: object, subfolder: object) -> str:
    """The subfolder as text, which is empty if there is none."""
    if revision is not None and not (isinstance(revision, str) and revision):
        raise TokexpError(f"revision must be a branch, tag or commit hash as a str, not {revision!r:.80}.")
    if revision is not None and not _is_hub_id(source):
        raise TokexpError(f"revision is for Hub ids, and {source!r:.80} is local. Leave it out.")
    if subfolder is None or (isinstance(subfolder, str) and not subfolder):
        return ""
    inside = PurePosixPath(subfolder) if isinstance(subfolder, str | os.PathLike) else None
    if inside is None or inside.is_absolute() or ".." in inside.parts:
        raise TokexpError(f"subfolder must be a relative path, such as 'tokenizer', not {subfolder!r:.80}.")
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source))
    if not (is_folder or _is_hub_id(source)):
        raise TokexpError(f"subfolder is for Hub ids and folders; {source!r:.80} is neither. Leave it out.")
    return str(inside)


def _refuse_pattern(pattern: str | None, source: object) -> None:
    if pattern is not None:
        raise TokexpError(f"pattern is for tiktoken rank files, and {source} is not one. Leave it out.")


def _gguf_refusal(path: Path) -> TokexpError:
    return TokexpError(
        f"{path} is a GGUF file, which tokexp does not read: it holds only its pre-tokenizer's name. "
        "Load the Hub id or folder of the model that it was converted from, and convert again after the edit."
    )


def _read_named(
    source: str | os.PathLike[str], pattern: str | None, revision: str | None, inside: str
) -> Loaded:
    path = Path(os.path.expanduser(source))
    if source != "" and os.path.isdir(path):
        return _read_folder(path / inside, _name(path / inside), pattern, path / inside)
    if source != "" and os.path.exists(path):
        return _read_file(path, _name(path), pattern)
    if isinstance(source, str) and _is_hub_id(source):
        name = str(PurePosixPath(source, inside))
        return _read_folder(_fetch(source, revision, inside), name, pattern, name)
    raise TokexpError(
        f"{os.fspath(source)!r:.300} is not a file or a folder. Check the path, or give a Hub id such as "
        "'openai-community/gpt2' or an example such as 'example:llama3'."
    )


def _fetch(repo: str, revision: str | None, inside: str) -> Path:
    """Most repositories hold their tokenizer several times over, and tokenizer.json is then enough."""
    first = ["tokenizer.json", tekken.NAME, *hf_config.FILES, "config.json", manifest.NAME]
    with suppress(TokexpError):  # the second request then finds the other files, or fails for the same cause
        folder = hub.download(repo, first, revision, inside)
        if (folder / "tokenizer.json").exists() and not (folder / manifest.NAME).exists():
            return folder
    return hub.download(repo, [*first, *MAIN_FILES, "merges.txt"], revision, inside)


def _name(path: Path) -> str:
    """A file's usual name says nothing, so its folder's stands in."""
    return hub.short_name(path.parent if path.name in MAIN_FILES else path)


def _read_folder(folder: Path, name: str, pattern: str | None, source: object) -> Loaded:
    found = next(filter(None, (files.matching(folder, wanted) for wanted in MAIN_FILES)), [])
    if not found:
        for path in files.matching(folder, "*.gguf"):
            raise _gguf_refusal(path)
        hf_config.refuse_python_class(hf_config.tokenizer_class(_settings_in(folder)), source)
        raise TokexpError(
            f"{source} holds no tokenizer: no tokenizer.json, .model file, tekken.json or vocabulary. Check "
            "the name and any subfolder, or give the file itself. tokexp does not read GGUF files."
        )
    if len(found) > 1:
        raise TokexpError(f"{source} holds {found[0].name} and {found[1].name}. Give the file that you mean.")
    loaded = _read_file(found[0], name, pattern)
    if found[0].suffix in (".json", ".txt") or loaded.spec.origin == "hf":  # these have the settings already
        return loaded
    config = hf_config.with_sentinels(hf_config.read(folder))
    return Loaded(hf_config.with_bos_and_eos(hf_config.apply(loaded.spec, config, source)))


def _read_file(path: Path, name: str, pattern: str | None) -> Loaded:
    """Content tells the format: Llama 2's tokenizer.model is SentencePiece's, Llama 3's is a rank file."""
    if path.name == "merges.txt":
        path = path.with_name("vocab.json")
    if path.suffix.lower() == ".gguf" or files.starts_with(path, b"GGUF"):
        raise _gguf_refusal(path)
    data = files.read_bytes(path)
    if rank_file.looks_like(data):
        if pattern is None:
            raise TokexpError(
                f"{path} is a tiktoken rank file, which does not say how text is split. Give its regex: "
                "tokexp.load(path, pattern=...)."
            )
        return Loaded(rank_file.from_ranks(rank_file.parse(data, path), pattern, {}, name, path))
    if vocab_files.looks_like_wordpiece(path, data):
        _refuse_pattern(pattern, path)
        return Loaded(vocab_files.read_wordpiece(data, path, name))
    if is_json(path, data):
        content = files.parse_json(data, path)
        _refuse_pattern(pattern, path)
        return _read_json(content, path, name)
    if not data.startswith(b"\n"):  # the tag of a model's first piece
        raise TokexpError(
            f"{path} is not a tokenizer.json, a tekken.json, a vocab.json, a vocab.txt, a SentencePiece "
            "model or a tiktoken rank file. Give one of those; unpack it first if it is compressed, and "
            "save text as UTF-8."
        )
    spec = sentencepiece_model.from_bytes(data, name, path)
    _refuse_pattern(pattern, path)
    return Loaded(_with_model_ids(spec, path))


def _settings_in(folder: Path) -> dict[str, Any]:
    """Nothing if they cannot be read: a single file may lie beside anyone's config.json."""
    with suppress(TokexpError):
        return hf_config.read(folder)
    return {}


def _with_model_ids(spec: Spec, path: Path) -> Spec:
    """A SentencePiece model as the class beside it numbers it. XLM-R's class, for one, shifts every id."""
    config = _settings_in(path.parent)
    hf_config.refuse_python_class(found := hf_config.tokenizer_class(config), path)
    if (problem := model_config.renumbered_pieces(spec, config)) is None:
        return spec
    if found is None or path.name not in found.vocab_files_names.values():
        raise TokexpError(problem)
    with library_errors(problem):
        tokenizer = found.from_pretrained(path.parent, local_files_only=True)
    return replace(live_objects.read(tokenizer), name=spec.name)


def is_json(path: Path, data: bytes) -> bool:
    return path.suffix == ".json" or bool(re.match(rb'\s*\{\s*"', data[:1000]))


def _read_json(content: dict[str, Any], path: Path, name: str) -> Loaded:
    if path.name in (*hf_config.FILES, manifest.NAME, "config.json", "preprocessor_config.json"):
        hf_config.refuse_python_class(hf_config.tokenizer_class(_settings_in(path.parent)), path)
        raise TokexpError(f"{path} holds settings, not a tokenizer. Load its folder instead.")
    if tekken.looks_like(content):
        return Loaded(tekken.from_dict(content, name, path))
    if path.name.endswith("vocab.json") or set(map(type, content.values())) == {int}:
        return Loaded(vocab_files.read_bpe(content, path, name))
    if path.name != "tokenizer.json":  # the files beside it belong to some other tokenizer
        return Loaded(hf_json.from_dict(content, name, path))
    saved = manifest.read(path.parent)
    spec = hf_json.from_dict(content, name, path)
    if saved is not None:
        return manifest.restore(spec, saved, path.parent)
    spec = tekken.with_settings_beside(spec, path.parent)
    return Loaded(hf_config.apply(spec, hf_config.read(path.parent), path))
