"""Counted pre-tokens as a value: to look at, add, weight, save and load."""

from __future__ import annotations

import json
import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from textwrap import shorten
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokexp.corpus.files import COUNTS_KEY, holds_counts
from tokexp.corpus.quality import checked_skip, removed_by
from tokexp.corpus.sketch import Sketch
from tokexp.counting.pre_tokens import PreTokenSplitter, fingerprint_of
from tokexp.counting.splits import SPLITS
from tokexp.counting.tally import Tally, from_arrow, to_arrow
from tokexp.errors import TokexpError
from tokexp.util import atomic
from tokexp.util.report import BriefReport

FORMAT_VERSION = 2
MAX_TOTAL = 1e30
MAX_FILE_BYTES = 2**31  # unpacked

_BATCH_ROWS = 1024
_NAME_WIDTH = 120
_SCHEMA = pa.schema([("pre_token", pa.large_string()), ("count", pa.float64())])
_HEADER = {"split": str, "fingerprint": str, "exact": bool, "skip": list, "unit": float}


@dataclass(frozen=True, eq=False, repr=False)
class Counts(BriefReport):
    """How often each pre-token occurs. `tokexp.count` makes them; `extend` takes them in place of a corpus.

    They mix by arithmetic: `hindi + 3 * tamil`, or for equal shares `hindi + tamil * (hindi.total /
    tamil.total)`.
    """

    tally: Tally
    split: str
    fingerprint: str  # of the normalizer and pre-tokenizer that cut them
    corpus: str  # a description; like the sketch, it is not saved
    sketch: Sketch
    exact: bool = True  # False if rare pre-tokens were sampled
    skip: tuple[str, ...] = ()  # the kinds of string that were left out
    unit: float = 1.0  # the most that one occurrence weighs

    def __post_init__(self) -> None:
        for array in (*self.tally.pieces, self.tally.weights):
            array.flags.writeable = False

    def __len__(self) -> int:
        """The number of distinct pre-tokens."""
        return len(self.tally.weights)

    @property
    def total(self) -> float:
        """The number of pre-tokens, repeats included."""
        return float(self.tally.weights.sum())

    @property
    def table(self) -> pd.DataFrame:
        """Each `pre_token` with its `count`, most frequent first."""
        return self._arrow().to_pandas()

    def __eq__(self, other: object) -> bool:
        """The same splitter and the same count for each pre-token, whichever corpus they came from."""
        return (
            isinstance(other, Counts)
            and self.fingerprint == other.fingerprint
            and self.table.equals(other.table)
        )

    def __add__(self, other: Counts) -> Counts:
        if not isinstance(other, Counts):
            return NotImplemented
        if self.fingerprint != other.fingerprint:
            raise TokexpError(
                f'The counts of {self.corpus} (split="{self.split}") and of {other.corpus} '
                f'(split="{other.split}") were cut differently. Count both with one tokenizer and one split.'
            )
        return replace(
            self,
            tally=Tally.sum([self.tally, other.tally]),
            corpus=shorten(f"{self.corpus} + {other.corpus}", _NAME_WIDTH),
            sketch=self.sketch | other.sketch,
            exact=self.exact and other.exact,
            skip=min(self.skip, other.skip, key=lambda skip: len(removed_by(skip))),
            unit=max(self.unit, other.unit),
        )

    def __radd__(self, other: int) -> Counts:
        return self if other == 0 else NotImplemented  # `sum` starts from 0

    def __mul__(self, weight: float) -> Counts:
        weight = _checked_weight(weight)
        weights = self.tally.weights * weight
        if not (weights.min() > 1 / MAX_TOTAL and weights.sum() < MAX_TOTAL):
            raise TokexpError(f"The weight {weight!r} takes the counts of {self.corpus} out of range.")
        name = shorten(f"{weight:g} * ({self.corpus})", _NAME_WIDTH)
        return replace(self, tally=Tally(self.tally.pieces, weights), corpus=name, unit=self.unit * weight)

    __rmul__ = __mul__

    def __truediv__(self, weight: float) -> Counts:
        return self * (1 / _checked_weight(weight))

    def check_skip(self, skip: Collection[str]) -> None:
        """Pre-tokens no longer show an e-mail address or a key, so only `count` can leave them out."""
        if not removed_by(skip) <= removed_by(self.skip):
            raise TokexpError(
                f"The counts of {self.corpus} may hold private strings, such as e-mail addresses and keys, "
                "which would become tokens. Count the text again with tokexp.count's default skip, or "
                "pass skip=() here if it holds nothing private."
            )

    def cut_by(self, splitter: PreTokenSplitter) -> Tally:
        """The tally that `splitter` would have counted, where these counts can give it."""
        if (tally := splitter.adapted(self.tally, self.split, self.fingerprint)) is not None:
            return tally
        runtime = f', runtime="{splitter.runtime}"' if splitter.runtime else ""
        again = f'tokexp.count(base, corpus, split="{splitter.split}"{runtime})'
        if self.fingerprint == fingerprint_of(splitter.spec, self.split, splitter.runtime):
            raise TokexpError(
                f'The counts of {self.corpus} were cut with split="{self.split}". Pass that split here too, '
                f"or count again: {again}."
            )
        raise TokexpError(
            f"The counts of {self.corpus} were cut by another normalizer or pre-tokenizer than this edit of "
            f"{splitter.spec.name} uses. Count again: {again}."
        )

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write one Parquet file at `path`, all or nothing. Only `overwrite=True` replaces an existing one.

        Returns the path: `counts.save("hindi.parquet")`.
        """
        path = atomic.output_file(path, overwrite, "counts.parquet")
        header = {name: getattr(self, name) for name in _HEADER}
        metadata = {COUNTS_KEY: json.dumps({"format_version": FORMAT_VERSION, **header})}
        packed = pa.BufferOutputStream()
        pq.write_table(self._arrow().replace_schema_metadata(metadata), packed, write_page_checksum=True)
        atomic.write_file(path, packed.getvalue().to_pybytes())
        return path

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Counts:
        """Read the file that `save` wrote at `path`: `tokexp.Counts.load("hindi.parquet")`."""
        path = atomic.as_path(path, "path")
        try:
            with open(path, "rb") as stream:
                file = pq.ParquetFile(stream, page_checksum_verification=True)
                header = _read_header(file, path.name)
                tally = _read_tally(file)
        except (OSError, ValueError, RecursionError, pa.ArrowException, TokexpError) as error:
            raise TokexpError(
                f"Cannot read counts from {path}: {str(error).rstrip('.')}. "
                "Give a file that Counts.save wrote, or count the corpus again."
            ) from None
        return cls(tally, **header)

    def _headline(self) -> str:
        sampled = "" if self.exact else ", rare ones sampled"
        return (
            f'Counts of {self.corpus}, split="{self.split}": {self.total:,.10g} pre-tokens, '
            f"{len(self):,} distinct{sampled}"
        )

    def _shown(self) -> pd.DataFrame:
        top = self.table.head(10)
        return top.assign(pre_token=top["pre_token"].map(repr))

    def __repr__(self) -> str:
        return f"<{self._headline()}>"  # counts are also a value, which shows up inside lists and messages

    def _arrow(self) -> pa.Table:
        """Sorted, since the order of first occurrence would spell out the start of the corpus."""
        table = pa.table([to_arrow(self.tally.pieces), self.tally.weights], schema=_SCHEMA)
        return table.sort_by([("count", "descending"), ("pre_token", "ascending")])


def _checked_weight(weight: object) -> float:
    if isinstance(weight, bool) or not isinstance(weight, Real) or not 1e-15 <= float(weight) <= 1e15:
        raise TokexpError(f"A weight for counts must be a number from 1e-15 to 1e15, not {weight!r}.")
    return float(weight)


def as_counts(corpus: object) -> Counts | None:
    """The counts that `corpus` is or names. For any other corpus it is None."""
    if isinstance(corpus, str | os.PathLike):
        path = os.path.expanduser(corpus) if "\0" not in os.fspath(corpus) else ""
        return Counts.load(path) if os.path.isfile(path) and holds_counts(Path(path)) else None
    return corpus if isinstance(corpus, Counts) else None


def _read_header(file: pq.ParquetFile, name: str) -> dict[str, Any]:
    header = json.loads((file.schema_arrow.metadata or {}).get(COUNTS_KEY, b"null"))
    version = header.get("format_version") if isinstance(header, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(f"it has format version {version}, which needs a newer tokexp")
    if version == 1:  # it skipped nothing, and has the corpus's name and sketch
        header |= {"skip": [], "unit": 1.0}
    if (
        version not in (1, FORMAT_VERSION)
        or not all(isinstance(header.get(key), kind) for key, kind in _HEADER.items())
        or header["split"] not in SPLITS
        or not 0 < header["unit"] < MAX_TOTAL
        or not file.schema_arrow.equals(_SCHEMA)
    ):
        raise ValueError("it lacks the header or the columns of saved counts")
    return {key: header[key] for key in _HEADER} | {
        "skip": checked_skip(header["skip"]),
        "corpus": str(header.get("corpus", name)),
        "sketch": Sketch.from_json(header.get("sketch", "")),
    }


def _read_tally(file: pq.ParquetFile) -> Tally:
    too_large = f"it unpacks to more than {MAX_FILE_BYTES:,} bytes, tokexp's limit"
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    if sum(group.total_byte_size + 16 * group.num_rows for group in groups) > MAX_FILE_BYTES:
        raise ValueError(too_large)
    # A dictionary page can repeat one long text a million times, so the size is watched while reading too.
    batches, size = [], 0
    for batch in file.iter_batches(_BATCH_ROWS):
        if (size := size + batch.nbytes) > MAX_FILE_BYTES:
            raise ValueError(too_large)
        batches.append(batch)
    table = pa.Table.from_batches(batches, _SCHEMA)
    table.validate(full=True)  # the text is UTF-8
    texts, weights = table["pre_token"].combine_chunks(), table["count"].to_numpy()
    shortest = pc.min(pc.binary_length(texts), skip_nulls=False).as_py()
    if not (shortest and (weights > 0).all() and weights.sum() < MAX_TOTAL):
        raise ValueError("it needs a text and a positive count in each row")
    return Tally.of(from_arrow(texts), weights)
