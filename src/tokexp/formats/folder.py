"""The files that make up a tokenizer in a folder, and how to tell them from a user's own."""

import re
from collections.abc import Collection
from pathlib import Path

from tokexp import bytemap
from tokexp.errors import TokexpError, library_errors
from tokexp.formats import files, hf_config, manifest, rank_file, sentencepiece_model

GUARD = "tokenization_as_saved.py"

# A reader would take a file of one of these names for the tokenizer's, whatever it holds.
_RESERVED = ("tokenizer.json", manifest.MODEL, manifest.NAME, "tekken.json", GUARD, *hf_config.SETTINGS_FILES)
_VERSIONED = "tokenizer.model.v[0-9]*"
_MISTRAL_NAME = re.compile(r"tokenizer\.model\.v\d+(m\d+)?")
# People also give these names to word lists and to models of their own, so the content decides.
_MODELS = ("spiece.model", "sentencepiece.model", "sentencepiece.bpe.model", "spm.model", "tiktoken.model")
_VOCABULARIES = ("vocab.json", "vocab.txt", *_MODELS)
# Glob patterns for every file that a reader may take for part of a tokenizer.
TOKENIZER_FILES = (*_RESERVED, _VERSIONED, *_VOCABULARIES, "merges.txt", *hf_config.CLASS_FILES)

_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
_LEAST_OVERLAP = 0.9  # of the smaller vocabulary: an edit adds or drops tokens, and a class renames a few
_LEAST_SIZE = 0.2  # of the larger one, since a speech model's alphabet lies inside any vocabulary


def has_processor(folder: Path) -> bool:
    return any((folder / name).exists() for name in _PROCESSOR_FILES)


def loadable_files(folder: Path) -> list[str]:
    """The files from which `load` would try to read a tokenizer, though they may turn out to be none."""
    return [name for name in ("vocab.json", *_MODELS) if (folder / name).is_file()]


def tokenizer_files(folder: Path) -> list[str]:
    """The names of the files that belong to the tokenizer in `folder`. A file in doubt is left out."""
    paths = [path for pattern in _RESERVED for path in files.matching(folder, pattern)]
    paths += [path for path in files.matching(folder, _VERSIONED) if _MISTRAL_NAME.fullmatch(path.name)]
    names = [path.relative_to(folder).as_posix() for path in paths]
    present = {name: _tokens(folder / name) for name in _VOCABULARIES if (folder / name).is_file()}
    main = _tokens(folder / "tokenizer.json") if any(present.values()) else None
    names += [name for name, tokens in present.items() if tokens and (not main or _overlap(tokens, main))]
    if "vocab.json" in names and (folder / "merges.txt").is_file():
        names.append("merges.txt")
    return names


def class_files(folder: Path) -> list[str]:
    """The data files that the class of the tokenizer in `folder` reads."""
    try:
        return list(hf_config.read(folder).get(hf_config.CARRIED, ()))
    except TokexpError:
        return []


def _overlap(first: Collection[object], second: Collection[object]) -> bool:
    """Whether one vocabulary is the other, or what it was before an edit."""
    shared, (smaller, larger) = len(set(first).intersection(second)), sorted([len(first), len(second)])
    return shared >= max(_LEAST_OVERLAP * smaller, _LEAST_SIZE * larger)


def _tokens(path: Path) -> Collection[object]:
    """A file's tokens, or none if it is of another kind or cannot be read."""
    try:
        data = files.read_bytes(path)
        if path.suffix == ".txt":
            lines = files.as_text(data, path).split("\n")
            return lines if "[UNK]" in lines else ()  # which no word list has, and WordPiece needs
        with library_errors(f"{path} is damaged"):
            return _json_tokens(path, data) if path.suffix == ".json" else _model_tokens(path, data)
    except TokexpError:
        return ()


def _json_tokens(path: Path, data: bytes) -> Collection[object]:
    content = files.parse_json(data, path)
    if path.name == "vocab.json":  # word counts repeat, and have no 0
        ids = set(filter(files.is_id, content.values()))
        return content if len(ids) == len(content) and 0 in ids else ()
    vocab = model.get("vocab") if isinstance(model := content.get("model"), dict) else None
    if isinstance(vocab, list):
        return [str(row[0]) for row in vocab if isinstance(row, list) and row]
    return vocab if isinstance(vocab, dict) else ()


def _model_tokens(path: Path, data: bytes) -> Collection[object]:
    if rank_file.looks_like(data):
        return list(map(bytemap.to_unicode, rank_file.parse(data, path)))
    return [piece.piece for piece in sentencepiece_model.parse(data).pieces]
