"""A tokenizer's files opened by their own libraries."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokexp.errors import TokexpError
from tokexp.formats import example_files, files, hub
from tokexp.runtimes import RUNTIMES, live
from tokexp.runtimes.base import Library
from tokexp.spec import Spec

_FILE_NAMES = ["tokenizer.json", "*.model", "tokenizer.model.v*", "*.tiktoken", "tekken*.json"]


def originals(source: Any, spec: Spec) -> list[Library]:
    """A live object, or every tokenizer file of a path, Hub id or example, each in its own library.

    A rank file holds no regex, so unless it is an example's it runs with that of `spec`.
    """
    if (library := live(source)) is not None:
        return [library]
    if not isinstance(source, str | os.PathLike):
        raise TokexpError(
            "against must be a path, a Hub id, an example or a live object of tokenizers, transformers, "
            f"sentencepiece or tiktoken, not {source!r:.80}. For a tokexp tokenizer, pass its to_hf()."
        )
    name = os.fspath(source)
    if name.startswith("example:"):
        return [_open(example_files.tokenizer_file(name), example_files.read(name))]
    found = [_open(path, spec) for path in _files_of(name)]
    if not found:
        raise TokexpError(
            f"{name} has no tokenizer.json, SentencePiece model or rank file. "
            "Load it with its own library, and pass that object as against."
        )
    return found


def _files_of(name: str) -> Iterator[Path]:
    path = Path(os.path.expanduser(name))
    if not os.path.exists(path):
        path = hub.download(name, _FILE_NAMES)
    if path.is_dir():
        for pattern in _FILE_NAMES:
            yield from sorted(path.glob(pattern))
    elif path.name not in (
        "vocab.json",
        "merges.txt",
        "vocab.txt",
    ):  # no library runs these without further settings
        yield path


def _open(path: Path, spec: Spec) -> Library:
    data = files.read_bytes(path)
    for runtime in RUNTIMES:
        if (library := runtime.opened(path, data, spec)) is not None:
            return library
    raise TokexpError(
        f"{path} is not a tokenizer.json, a SentencePiece model or a rank file. Leave it out of against."
    )
