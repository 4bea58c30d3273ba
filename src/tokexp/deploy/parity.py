"""Do the real libraries give tokexp's ids, and how fast?"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from tokexp.corpus import CorpusLike, chunks, documents
from tokexp.deploy.mismatch import Mismatch, MismatchFinder, originals
from tokexp.encoding.encoder import Encoder
from tokexp.errors import TokexpError, plural, whole_number
from tokexp.runtimes import runtimes_for
from tokexp.runtimes.base import Library
from tokexp.tokenizer import Tokenizer, TokenizerLike, load
from tokexp.util import html, statistics
from tokexp.util.memory import gc_paused
from tokexp.util.progress import progress
from tokexp.util.report import Report, interval_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHUNK_CHARS = 1_000_000  # the first chunk is also the text that is timed
_FAIR_TIMING_CHARS = 200_000
_MISMATCHES_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Parity(Report):
    """How far each library agrees with a tokenizer.

    `table` has a row for each library and `source` ("export" or "original"): the documents that match
    exactly, their rate with its Clopper-Pearson interval, and `speedup`, tokexp's throughput over the
    library's. `mismatches` has a row for each document that differs. `skipped` says why a library is absent.
    """

    name: str
    table: pd.DataFrame
    mismatches: pd.DataFrame
    skipped: Mapping[str, str]
    timed_characters: int

    @property
    def exact(self) -> bool:
        """Whether every library that ran gave tokexp's ids for every document."""
        return self.mismatches.empty

    def plot(self, ax: Axes | None = None) -> Axes:
        """Speed bars: tokexp's throughput as a multiple of each library's, with 95% intervals."""
        from tokexp.util import plots

        if self.table["speedup"].isna().all():
            raise TokexpError("Nothing was timed. Run parity again with repeats=5.")
        rows = {f"{row['library']} ({row['source']})": row for row in self.table.to_dict("records")}
        ax = plots.bars(
            {name: row["speedup"] for name, row in rows.items()},
            intervals={name: (row["speedup_low"], row["speedup_high"]) for name, row in rows.items()},
            label=f"tokexp's throughput over the library's, for {self.name} on one thread",
            number_format="{:.1f}×",
            ax=ax,
        )
        plots.rule(ax, 1)
        return ax

    def _headline(self) -> str:
        total = plural(self.table["documents"].max(), "document")
        if self.exact:
            libraries = ", ".join(self.table["library"].unique())
            return f"{self.name}: the same ids as {libraries} on all {total}"
        rows = self.table[self.table["mismatches"] > 0].itertuples()
        differing = ", and ".join(f"{row.library} ({row.source}) on {row.mismatches:,}" for row in rows)
        return f"For {self.name}, tokexp's ids differ from those of {differing} of {total}"

    def _notes(self) -> list[str]:
        stages = self.mismatches.groupby(["library", "source", "stage"], sort=False).size()
        notes = [
            f"{library} ({source}) differs on {count:,}, at the stage {stage!r}."
            for library, source, stage, count in stages.reset_index().itertuples(index=False)
        ]
        if ("tiktoken", "export", "model") in stages.index:
            notes.append(
                "tiktoken joins any two tokens that spell a third, lowest id first, where a merge list joins "
                "only its own pairs, in its own order. Use tokenizer.json rather than a rank file."
            )
        if 0 < self.timed_characters < _FAIR_TIMING_CHARS:
            notes.append(f"Only {self.timed_characters:,} characters were timed, so start-up costs weigh in.")
        return notes + [f"{library} was not run. {reason}" for library, reason in self.skipped.items()]

    def _shown(self) -> pd.DataFrame:
        rows = self.table.to_dict("records")
        shown = self.table[["library", "source"]].assign(
            matches=[f"{row['matches']:,} of {row['documents']:,}" for row in rows],
            **{
                "match rate (95% interval)": [interval_text(row, "match_rate", "{:.2%}") for row in rows],
                "tokexp's speed": [interval_text(row, "speedup", "{:.1f}×") for row in rows],
            },
        )
        return shown.loc[:, (shown != "").any()]

    def _examples(self) -> pd.DataFrame:
        return self.mismatches.drop(columns=["our_id", "their_id"]).head(_MISMATCHES_SHOWN)

    def _shown_as_text(self) -> list[str]:
        return [*super()._shown_as_text(), *([] if self.exact else [self._examples().to_string(index=False)])]

    def _repr_html_(self) -> str:
        examples = "" if self.exact else html.report("The first mismatches", (), self._examples())
        return super()._repr_html_() + examples


def parity(
    tok: TokenizerLike,
    corpus: CorpusLike,
    *,
    against: TokenizerLike | Sequence[TokenizerLike] | None = None,
    repeats: int = 5,
) -> Parity:
    """Check a tokenizer's ids against the real tokenizers, sentencepiece and tiktoken, where each applies.

    Each library runs what tokexp would export to it, which checks the encoder and the export. To check the
    reading too, give the original as `against`: a path, Hub id, example or live object, or a list of them.
    If `tok` is itself such a source, it is the original. `repeats` rounds of interleaved timings run on the
    corpus's first million characters; 0 skips them.

        print(tokexp.parity("example:mistral", "example:hi"))
    """
    repeats = whole_number("repeats", repeats, minimum=0)
    texts = documents(corpus)
    loaded = load(tok)
    finders, skipped = _finders(loaded, tok, against)
    sample: list[str] = []
    total = 0
    with progress("Checking", " documents") as bar:
        for chunk in chunks(texts, _CHUNK_CHARS):
            ours = loaded.encode_batch(chunk)
            for finder in finders:
                finder.check(chunk, ours, total)
            sample, total = sample or chunk, total + len(chunk)
            bar.update(len(chunk))
    speedups = _speedups(loaded, [finder.library for finder in finders], sample, repeats)
    rows = [_row(finder, total, speedup) for finder, speedup in zip(finders, speedups, strict=True)]
    found = [
        (finder.library.name, finder.source, document, *mismatch)
        for finder in finders
        for document, mismatch in finder.found.items()
    ]
    mismatches = pd.DataFrame(found, columns=["library", "source", "document", *Mismatch._fields])
    mismatches = mismatches.astype({"our_id": "Int64", "their_id": "Int64"})
    timed = sum(map(len, sample)) if repeats else 0
    name = " + ".join([loaded.spec.name, *(step["edit"] for step in loaded.recipe)])
    return Parity(name, pd.DataFrame(rows), mismatches, skipped, timed)


def _finders(tok: Tokenizer, source: object, against: object) -> tuple[list[MismatchFinder], dict[str, str]]:
    libraries: list[tuple[Library, str]] = []
    skipped = {}
    for runtime in runtimes_for(tok.spec):
        try:
            if (export := runtime.exported(tok.spec)) is not None:
                libraries.append((export, "export"))
        except TokexpError as reason:
            skipped[runtime.name] = str(reason)
    found = []
    if against is not None:
        given = against if isinstance(against, list | tuple) else [against]
        found = [library for each in given for library in originals(each, tok.spec)]
    elif source is not tok:
        try:
            found = originals(source, tok.spec)
        except TokexpError as reason:
            skipped["The original"] = str(reason)
    names = [library.name for library in found]
    for at, library in enumerate(found):
        number = f" {names[: at + 1].count(library.name)}" if names.count(library.name) > 1 else ""
        libraries.append((library, f"original{number}"))
        skipped.pop(library.name, None)
    if not libraries:
        raise TokexpError(f"No library can run {tok.spec.name}. {' '.join(skipped.values())}")
    return [MismatchFinder(tok, library, kind) for library, kind in libraries], skipped


def _row(finder: MismatchFinder, total: int, speedup: statistics.Estimate) -> dict[str, Any]:
    matches = total - len(finder.found)
    return {
        "library": finder.library.name,
        "source": finder.source,
        "documents": total,
        "matches": matches,
        "mismatches": len(finder.found),
        **statistics.rate_interval(matches, total).columns("match_rate"),
        **speedup.columns("speedup"),
    }


def _speedups(
    tok: Tokenizer, libraries: Sequence[Library], texts: list[str], repeats: int
) -> list[statistics.Estimate]:
    """Every round times each side once, starting with another side than the round before."""
    if not repeats:
        return [statistics.Estimate(np.nan, np.nan, np.nan)] * len(libraries)
    seconds = np.empty((repeats, 1 + len(libraries)))
    with patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):  # `tokenizers` has no argument for this
        for turn in range(repeats):
            # A new encoder has an empty cache; the one that ran the check has seen every word already.
            encoder = Encoder(tok.spec)
            encoder.encode("a")
            sides: list[Callable[[list[str]], object]] = [partial(encoder.encode_batch, threads=1)]
            sides += [partial(library.encode_lists, threads=1) for library in libraries]
            for side in np.roll(range(len(sides)), -turn):
                with gc_paused():  # or the sides that make Python lists would pay for our objects' scans
                    started = perf_counter()
                    sides[side](texts)
                    seconds[turn, side] = perf_counter() - started
    return [statistics.timing_ratio(theirs, seconds[:, 0]) for theirs in seconds.T[1:]]
