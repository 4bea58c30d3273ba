"""Reading a tokenizer's files, with the checks that every format shares."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tokexp.errors import TokexpError
from tokexp.spec import MAX_IDS, MAX_TOKEN_CHARS

MAX_FILE_BYTES = 256 * 2**20
MAX_JSON_VALUES = 20_000_000
MAX_NESTING = 64
MAX_SPLIT_WORK = 2_000_000_000


def damaged(source: object, cause: str) -> TokexpError:
    """The error for a tokenizer whose content is wrong."""
    return TokexpError(f"Cannot load {source}: {cause}. Fix the file, or get a fresh copy from its maker.")


def bad_id(source: object, token: str, value: object) -> TokexpError:
    problem = "is outside" if type(value) is int else "is not written as a whole number from"
    return damaged(source, f"the id of {token!r:.80}, {value!r:.40}, {problem} 0 to {MAX_IDS - 1:,}")


def over_limit(source: object, what: str) -> TokexpError:
    return TokexpError(
        f"Cannot load {source}: it has {what}, which is tokexp's limit. Check that it is the right file."
    )


@contextmanager
def reading(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise TokexpError(f"Cannot read {path}: {cause}. Check the path and its permissions.") from error


def read_bytes(path: Path) -> bytes:
    """A file's content without a BOM, unless it is one of the things that a failed download leaves."""
    with reading(path):
        if not path.is_file():  # opening a pipe would wait for ever
            raise TokexpError(f"Cannot load {path}: there is no such file. Check the path.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise over_limit(path, f"more than {MAX_FILE_BYTES // 2**20} MB")
        data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if not data or data.isspace():
        raise damaged(path, "the file is empty")
    start = data[:200].lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        raise TokexpError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` beside it.")
    if re.match(rb"<(!doctype|html|head|body|\?xml)[\s>]", start):
        raise TokexpError(f"{path} is a web page (HTML), not a tokenizer file. Download the raw file.")
    return data


def starts_with(path: Path, start: bytes) -> bool:
    """For files that may be too large to read."""
    with reading(path):
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(start)) == start


def matching(folder: Path, pattern: str) -> list[Path]:
    """Not the `._` companions that macOS adds to archives, nor the dead links of an interrupted save."""
    return sorted(path for path in folder.glob(pattern) if path.is_file() and not path.name.startswith("._"))


def as_text(data: bytes, source: object) -> str:
    """UTF-8, with any system's line ends as line feeds."""
    try:
        return data.decode().replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise damaged(source, f"it is cut off or not UTF-8 (byte {error.start:,})") from None


def as_lines(data: bytes, limit: int, source: object) -> list[str]:
    """Lines without the blanks around them. `splitlines` would also cut at characters that tokens hold."""
    text = as_text(data, source)
    if text.count("\n") > limit:
        raise over_limit(source, f"more than {limit:,} lines")
    return [line.strip(" \t") for line in text.split("\n")]


def parse_json(data: bytes, source: object) -> dict[str, Any]:
    # A few bytes of JSON make a hundred of Python objects, so the file's size alone does not bound memory.
    if len(data) > MAX_JSON_VALUES and sum(map(data.count, b",[{")) > MAX_JSON_VALUES:
        raise over_limit(source, f"more than {MAX_JSON_VALUES:,} JSON values")
    try:
        content = json.loads(as_text(data, source))
    except ValueError as error:
        raise damaged(source, f"it is cut off or not valid JSON ({error})") from None
    except RecursionError:
        raise over_limit(source, f"nesting deeper than {MAX_NESTING} levels") from None
    if not isinstance(content, dict):
        raise damaged(source, "its JSON is not an object")
    return content


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(read_bytes(path), path)


def read_settings(path: Path) -> dict[str, Any]:
    """A small JSON file beside a tokenizer; empty where there is none."""
    check_nesting(content := read_json(path) if path.exists() else {}, path)
    return content


def check_nesting(content: Any, source: object) -> None:
    level = [content]
    for _ in range(MAX_NESTING):
        groups = [each.values() if isinstance(each, dict) else each for each in level]
        level = [child for group in groups for child in group if isinstance(child, dict | list)]
    if level:
        raise over_limit(source, f"nesting deeper than {MAX_NESTING} levels")


def check_tokens(tokens: Collection[str], source: object) -> None:
    if len(tokens) > MAX_IDS:
        raise over_limit(source, f"more than {MAX_IDS:,} tokens")
    if max(map(len, tokens), default=0) > MAX_TOKEN_CHARS:
        raise over_limit(source, f"a token longer than {MAX_TOKEN_CHARS:,} characters")
    try:
        "".join(tokens).encode()
    except UnicodeEncodeError as error:
        raise damaged(source, f"a token holds the lone surrogate {error.object[error.start]!r}") from None


def check_distinct(pieces: Collection[str], source: object) -> None:
    if len(set(pieces)) < len(pieces):
        raise damaged(source, f"the piece {Counter(pieces).most_common(1)[0][0]!r:.80} is a duplicate")


def check_split_work(tokens: Collection[str], source: object) -> None:
    """Deriving merges tries every cut of every token, in time that grows with the square of its length."""
    if sum(length * length for length in map(len, tokens)) > MAX_SPLIT_WORK:
        raise over_limit(source, f"tokens whose squared lengths add up to more than {MAX_SPLIT_WORK:,}")


def tokens_by_id(vocab: dict[str, Any], source: object) -> list[str | None]:
    """A checked vocabulary as a list, with None for an id that no token has."""
    if not vocab:
        raise damaged(source, "its vocabulary is empty")
    check_tokens(vocab, source)
    ids = vocab.values()
    if set(map(type, ids)) != {int} or min(ids) < 0 or max(ids) >= MAX_IDS:
        token = next(token for token, each in vocab.items() if not is_id(each))
        raise bad_id(source, token, vocab[token])
    positions = np.fromiter(ids, np.int64, len(ids))
    uses = np.bincount(positions)
    if uses.max() > 1:
        first, second, *_ = (token for token, each in vocab.items() if each == uses.argmax())
        raise damaged(source, f"{first!r} and {second!r} have the duplicate id {vocab[first]}")
    tokens = np.full(len(uses), None, dtype=object)
    tokens[positions] = np.fromiter(vocab, object, len(ids))
    return tokens.tolist()


def is_id(value: object, limit: int = MAX_IDS) -> bool:
    return type(value) is int and 0 <= value < limit
