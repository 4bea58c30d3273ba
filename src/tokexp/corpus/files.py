"""One file's documents: text, JSON, CSV or Parquet. pyarrow loads slowly, so it is imported on use."""

from __future__ import annotations

import codecs
import io
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from tokexp.corpus import columns, delimited, json_records, paths
from tokexp.errors import TokexpError, warn

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

MAX_LINE_CHARS = 100_000_000  # also of a file that is one document, and of JSON that is parsed at once
COUNTS_KEY = b"tokexp"  # the metadata that marks a Parquet file as saved counts

_LFS_POINTER, _PARQUET_MAGIC = b"version https://git-lfs.github.com/spec/", b"PAR1"
_UNSUPPORTED = {".arrow", ".docx", ".feather", ".ods", ".pdf", ".tar", ".tgz", ".xls", ".xlsx", ".zip"}
_SERIALIZED = re.compile(r"""\[?\{\s*(["'])\w+\1\s*:""")  # a record as JSON or Python prints it
_BINARY_BYTES = 8_000  # as in Git, a file is binary if this many of its first bytes include a NUL
_USUAL_ENCODINGS = (
    "'cp1252' (Western European), 'cp1250' (Central European), 'cp1257' (Baltic), 'cp1251' (Cyrillic), "
    "'cp1253' (Greek), 'cp1254' (Turkish), 'cp1255' (Hebrew), 'cp1256' (Arabic), 'cp874' (Thai), "
    "'cp1258' (Vietnamese), 'cp932' (Japanese), 'cp949' (Korean), 'gb18030' (Simplified Chinese), "
    "'cp950' (Traditional Chinese), 'utf-16' (a spreadsheet's Unicode text)"
)


def read(path: Path, column: str | None, encoding: str, documents: str | None) -> Iterator[str]:
    """Stream a file's documents, the empty ones too. The options are those of `Corpus`."""
    if (suffix := paths.suffix_of(path)) in _UNSUPPORTED:
        raise TokexpError(
            f"{path}: tokexp reads no {suffix} files. Unpack it, or save it as text, CSV or Parquet."
        )
    form, lines = paths.FORMATS.get(suffix, "text"), partial(_lines, path, encoding)
    with _reported(path, encoding):
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise TokexpError(f"{path} is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.")
        if form == "parquet" or _is_parquet(path):
            if documents:
                raise TokexpError(f"{path} is Parquet, not text. Leave out documents={documents!r}.")
            yield from _checked_cells(_parquet_texts(path, column), column, path)
        elif documents == "files":
            yield _whole(path, encoding, "one document. Split it, or leave out documents='files'")
        elif not documents and (form == "jsonl" or json_records.is_json(lines())):
            whole = partial(_whole, path, encoding, "JSON that is not one record to a line. Use JSON Lines")
            yield from _checked_cells(json_records.read(lines(), whole, column, str(path)), column, path)
        elif not documents and (form != "text" or (column and delimited.is_table(lines(), column))):
            yield from _checked_cells(delimited.read(lines, form != "csv", column, str(path)), column, path)
        else:
            yield from (line.rstrip("\r\n") for line in lines())


def is_binary(path: Path, encoding: str) -> bool:
    """Whether a file is an image, an archive, compiled code or the like."""
    if paths.suffix_of(path) in _UNSUPPORTED:
        return True
    if b"\0" in "a".encode(encoding):  # UTF-16 and UTF-32 have NUL bytes in any text
        return False
    with _reported(path, encoding), _open(path) as file:
        return b"\0" in file.read(_BINARY_BYTES)


def holds_counts(path: Path) -> bool:
    """Whether `Counts.save` wrote this file. For one that is damaged, its reader gives the error."""
    if _is_parquet(path):
        import pyarrow as pa
        import pyarrow.parquet as pq

        with suppress(OSError, pa.ArrowException):
            return COUNTS_KEY in (pq.read_schema(path).metadata or {})
    return False


@contextmanager
def _reported(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        failed = repr(codecs.lookup(encoding).name)
        others = ", ".join(each for each in _USUAL_ENCODINGS.split(", ") if failed not in each)
        raise TokexpError(
            f"{path} is not {encoding.upper()} text. Save it as UTF-8, or name the encoding that it was "
            "written in with tokexp.Corpus(path, encoding=...), and check that the text reads right: a wrong "
            f"one can garble it without an error. The usual ones are {others}."
        ) from error
    except (OSError, EOFError, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:
            raise TokexpError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error
        raise TokexpError(f"{path} is cut off or misnamed ({error}). Fetch it again.") from error


def _open(path: Path) -> IO[bytes]:
    if (compression := paths.compression_of(path)) is None:
        return path.open("rb")
    if compression == "xz":
        return lzma.open(path)
    import pyarrow as pa

    return pa.input_stream(path, compression=compression)


def _open_text(path: Path, encoding: str, newline: str | None) -> IO[str]:
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return io.TextIOWrapper(_open(path), encoding=codec, newline=newline)


def _lines(path: Path, encoding: str) -> Iterator[str]:
    """Lines with their ends, which are \\n, \\r\\n or \\r and nothing else."""
    with _open_text(path, encoding, newline="") as file:
        for line in iter(partial(file.readline, MAX_LINE_CHARS + 1), ""):
            if len(line) > MAX_LINE_CHARS:
                raise TokexpError(
                    f"{path} has a line of more than {MAX_LINE_CHARS:,} characters, tokexp's limit. "
                    "Put each document on a line of its own."
                )
            yield line


def _whole(path: Path, encoding: str, limit_for: str) -> str:
    """Each line end becomes \\n, so that a Windows checkout gives the same text."""
    with _open_text(path, encoding, newline=None) as file:
        text = file.read(MAX_LINE_CHARS + 1)
    if len(text) > MAX_LINE_CHARS:
        raise TokexpError(f"{path} has more than {MAX_LINE_CHARS:,} characters, the limit for {limit_for}.")
    return text


def _checked_cells(cells: Iterator[str], column: str | None, path: Path) -> Iterator[str]:
    """A table's cells, with a warning if the column that we chose starts with a record and not with text."""
    for cell in cells:
        if column is None and _SERIALIZED.match(cell):
            warn(
                f"{path}: the cells hold records such as {cell[:60]!r}, which were read as text, brackets "
                "and all. Save them as nested records, or name the column if this is meant."
            )
        yield cell
        if cell:
            yield from cells


def _is_parquet(path: Path) -> bool:
    """Whether a file starts and ends as Parquet does, whatever its name."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC:
            file.seek(-len(_PARQUET_MAGIC), io.SEEK_END)
            return file.read() == _PARQUET_MAGIC
    return False


def _parquet_texts(path: Path, column: str | None) -> Iterator[str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            field = columns.choose_in_one_column(_parquet_fields(file), column, str(path))
            batches = file.iter_batches(batch_size=1024, columns=[field.keys[0]])
            cells = (cell for batch in batches for cell in batch.column(field.keys[0]).to_pylist())
            yield from columns.from_cells(cells, field, str(path))
    except pa.ArrowException as error:
        raise TokexpError(
            f"{path} is not a whole Parquet file ({error}). Unpack it, or fetch it again."
        ) from error


def _parquet_fields(file: pq.ParquetFile) -> list[columns.Field]:
    """The types say which fields are text, even if the first rows are null, and those rows say how much."""
    examples = [(each.name, [_example(each.type)]) for each in file.schema_arrow]
    with_text = dict.fromkeys(field.keys[0] for field in columns.find_fields(examples) if field.amount)
    head = next(file.iter_batches(batch_size=columns.SAMPLE_ROWS, columns=list(with_text)), None)
    sample = {} if head is None else head.to_pydict()
    # A map's keys are data, so only its rows can name its fields.
    maps = {each.name for each in file.schema_arrow if str(each.type).startswith("map<")}
    return columns.find_fields(
        (name, sample.get(name, []) + ([] if name in maps else cells)) for name, cells in examples
    )


def _example(kind: pa.DataType) -> object:
    """A value of an Arrow type's shape, with "" for each text and 0 for anything else."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return {each.name: _example(each.type) for each in kind}
    if pa.types.is_map(kind):
        return {columns.EVERY_KEY: _example(kind.item_type)}
    if hasattr(kind, "value_type"):  # a list or a dictionary, neither of which adds to a field's name
        return _example(kind.value_type)
    return "" if kind in (pa.string(), pa.large_string(), pa.string_view()) else 0
