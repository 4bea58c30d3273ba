"""The documents of a Parquet file. pyarrow is imported on use, since it is slow to load."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokexp.corpus import columns, fields
from tokexp.errors import TokexpError

COUNTS_KEY = b"tokexp"  # the metadata that marks a file as saved counts
_MAGIC = b"PAR1"


def is_parquet(path: Path) -> bool:
    """Whether a file starts and ends as Parquet does, whatever its name."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(_MAGIC)) == _MAGIC:
            file.seek(-len(_MAGIC), 2)
            return file.read() == _MAGIC
    return False


def holds_counts(path: Path) -> bool:
    """Whether `Counts.save` wrote this file. One that cannot be read is left for its reader to judge."""
    if not is_parquet(path):
        return False
    import pyarrow as pa
    from pyarrow import parquet

    with suppress(OSError, pa.ArrowException):
        return COUNTS_KEY in (parquet.read_schema(path).metadata or {})
    return False


def read(path: Path, column: str | None) -> Iterator[str]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            field = columns.in_one_column(columns.choose(_fields(file), column, str(path)), str(path))
            name = field.keys[0]
            batches = file.iter_batches(batch_size=1024, columns=[name])
            cells = (cell for batch in batches for cell in batch.column(name).to_pylist())
            yield from columns.from_cells(cells, field, str(path))
    except pa.ArrowException as error:
        raise TokexpError(
            f"{path} is not a whole Parquet file ({error}). Unpack it, or fetch it again."
        ) from error


def _fields(file: Any) -> list[fields.Field]:
    """The types say which fields are text, even if the first rows are null, and those rows say how much."""
    examples = [(each.name, _example(each.type)) for each in file.schema_arrow]
    with_text = [name for name, cell in examples if any(f.amount for f in fields.survey([(name, [cell])]))]
    head = next(file.iter_batches(batch_size=fields.SAMPLE_ROWS, columns=with_text), None)
    sample = {} if head is None else head.to_pydict()
    # A map's keys are data, so only its rows can name its fields.
    maps = {each.name for each in file.schema_arrow if str(each.type).startswith("map<")}
    return fields.survey(
        (name, [*sample.get(name, ()), *([] if name in maps else [cell])]) for name, cell in examples
    )


def _example(kind: Any) -> Any:
    """A value of an Arrow type's shape, with "" for each text and 0 for anything else."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return {each.name: _example(each.type) for each in kind}
    if pa.types.is_map(kind):
        return {fields.EVERY_KEY: _example(kind.item_type)}
    if hasattr(kind, "value_type"):  # a list or a dictionary, neither of which adds to a field's name
        return _example(kind.value_type)
    return "" if kind in (pa.string(), pa.large_string(), pa.string_view()) else 0
