"""The documents of one file."""

import codecs
import io
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tokexp.corpus import delimited, json_records, parquet, paths
from tokexp.errors import TokexpError, warn

MAX_LINE_CHARS = 100_000_000  # also of a file that is one document

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# UTF-16 without its byte-order mark is often valid UTF-8: a NUL beside a line's end, or after each letter.
_UTF_16 = re.compile(r"^\x00|\x00[\r\n]|(?:[^\x00]\x00){4}")
_UNREAD = {".arrow", ".docx", ".feather", ".ods", ".pdf", ".tar", ".tgz", ".xls", ".xlsx", ".zip"}
_SERIALISED = re.compile(r"""\[?\{\s*(["'])\w+\1\s*:""")  # a record as JSON or Python prints it
_BINARY_BYTES = 8_000  # as in Git, a file is binary if this many of its first bytes include a NUL


def read(path: Path, column: str | None, encoding: str, documents: str | None) -> Iterator[str]:
    """Stream a file's documents, the empty ones too. The options are those of `Corpus`."""
    suffix = paths.suffix_of(path)
    form = paths.FORMATS.get(suffix, "text")
    if suffix in _UNREAD:
        raise TokexpError(
            f"{path}: tokexp reads no {suffix} files. Unpack it, or save it as text, CSV or Parquet."
        )
    lines = partial(_lines, path, encoding)
    with _reported(path, encoding):
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise TokexpError(f"{path} is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.")
        if form == "parquet" or parquet.is_parquet(path):
            if documents:
                raise TokexpError(f"{path} is Parquet, not text. Leave out documents={documents!r}.")
            yield from _checked_cells(parquet.read(path, column), column, path)
        elif documents == "files":
            yield _whole(lines(), path)
        elif not documents and (form == "jsonl" or json_records.is_json(lines())):
            yield from _checked_cells(json_records.read(lines(), column, str(path)), column, path)
        elif documents == "lines" or form == "text":
            yield from (line.rstrip("\r\n") for line in lines())
        else:
            yield from _checked_cells(delimited.read(lines, form == "tsv", column, str(path)), column, path)


def is_binary(path: Path, encoding: str) -> bool:
    """Whether a file is an image, an archive, compiled code or the like."""
    if paths.suffix_of(path) in _UNREAD:
        return True
    if b"\0" in "a".encode(encoding):  # UTF-16 and UTF-32 have NUL bytes in any text
        return False
    with _reported(path, encoding), _open(path) as file:
        return b"\0" in file.read(_BINARY_BYTES)


@contextmanager
def _reported(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise TokexpError(
            f"{path} is not {encoding.upper()} text ({error}). Save it as UTF-8, or name its encoding: "
            f"tokexp.Corpus(path, encoding='cp1252'), or 'utf-16' for a spreadsheet's \"Unicode text\"."
        ) from None
    except (OSError, EOFError, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:
            raise TokexpError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error
        raise TokexpError(f"{path} is cut off or misnamed ({error}). Fetch it again.") from error


def _open(path: Path) -> Any:
    if (compression := paths.compression_of(path)) is None:
        return path.open("rb")
    if compression == "xz":
        return lzma.open(path)
    import pyarrow

    return pyarrow.input_stream(path, compression=compression)


def _lines(path: Path, encoding: str) -> Iterator[str]:
    """Lines with their ends, which are \\n, \\r\\n or \\r and nothing else."""
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    with io.TextIOWrapper(_open(path), encoding=codec, newline="") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARS + 1), "")):
            if number < 2 and codec == "utf-8-sig" and _UTF_16.search(line):
                raise UnicodeError("its NUL bytes look like UTF-16")
            if len(line) > MAX_LINE_CHARS:
                raise TokexpError(
                    f"{path} has a line of more than {MAX_LINE_CHARS:,} characters, tokexp's limit. "
                    "Put each document on a line of its own."
                )
            yield line


def _whole(lines: Iterator[str], path: Path) -> str:
    text = io.StringIO(newline=None)  # turns each line end into \n, so a Windows checkout gives the same text
    for line in lines:
        text.write(line)
        if text.tell() > MAX_LINE_CHARS:
            raise TokexpError(
                f"{path} has more than {MAX_LINE_CHARS:,} characters, tokexp's limit for one document. "
                "Split it, or leave out documents='files'."
            )
    return text.getvalue()


def _checked_cells(cells: Iterator[str], column: str | None, path: Path) -> Iterator[str]:
    """A table's cells, with a warning if the column that we chose holds records and not text."""
    for cell in cells:
        if column is None and _SERIALISED.match(cell):
            warn(
                f"{path}: the cells hold records such as {cell[:60]!r}, which were read as text, brackets "
                "and all. Save them as nested records, or name the column if this is meant."
            )
        yield cell
        if cell:
            yield from cells
