"""A data set on the Hugging Face Hub, streamed through `datasets`."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote

from tokexp.corpus import columns
from tokexp.errors import TokexpError, library_errors, require

if TYPE_CHECKING:
    from datasets import IterableDataset

PREFIX = "hf:/"
_FORM = "hf://datasets/OWNER/NAME?config=CONFIG&split=SPLIT"
_ADDRESS = re.compile(
    r"hf://?datasets/(?P<path>[\w.-]+/[\w.-]+)"  # pathlib turns the two slashes into one
    r"(@(?P<revision>(refs/[^/?]+/)?[^/?]+))?(/(?P<files>[^?]*))?(\?(?P<query>.*))?"
)
_MEDIA = {"Audio", "Image", "Video", "Pdf", "Nifti"}


def read(address: str, column: str | None, name: str) -> Iterator[str]:
    """A wrong name, config or split is an error at once. Rows are fetched as they are read."""
    options, split = _parsed(address, name)
    datasets = require("datasets", "hub")
    with library_errors(
        f"{name}: cannot open {address}. Write it as {_FORM}, check the connection, and for a gated data "
        "set run `hf auth login`"
    ):
        builder = datasets.load_dataset_builder(**options)
        if hasattr(builder.config, "keep_default_na"):  # in CSV, pandas would drop the words NA and null
            builder.config.keep_default_na, builder.config.na_values = False, builder.config.na_values or [""]
        splits = builder.as_streaming_dataset()
    if split is None:
        split = next(iter(splits)) if len(splits) == 1 else "train"
    if split not in splits:
        raise TokexpError(
            f"{name}: {address} has no split {split!r}, only {list(splits)}. Name one, as in {_FORM}."
        )
    return columns.from_records(enumerate(_rows(splits[split], address)), column, f"{address}, row")


def _parsed(address: str, name: str) -> tuple[dict[str, str | None], str | None]:
    """The arguments of `datasets.load_dataset`, and the split."""
    match = _ADDRESS.fullmatch(address)
    query = dict(parse_qsl(match["query"] or "", keep_blank_values=True)) if match else {}
    if not match or not query.keys() <= {"config", "split"} or not all(query.values()):
        raise TokexpError(
            f"{name}: {address} is not the address of a data set. Write {_FORM}, where config and split "
            "may be left out."
        )
    options = {
        "path": match["path"],
        "name": query.get("config"),
        "revision": match["revision"] and unquote(match["revision"]),
        "data_files": match["files"] or None,
    }
    return options, query.get("split")


def _rows(dataset: "IterableDataset", address: str) -> Iterator[columns.Json]:
    with library_errors(f"Reading {address} failed. Check the connection, or download its files first"):
        # Decoding pictures and sound would take time, and libraries that text does not need.
        media = [key for key, kind in (dataset.features or {}).items() if type(kind).__name__ in _MEDIA]
        yield from dataset.remove_columns(media) if media else dataset
