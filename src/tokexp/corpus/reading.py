"""Whatever a user calls a corpus, as one stream of documents."""

import os
import random
import reprlib
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import KW_ONLY, dataclass, replace
from itertools import chain, islice
from numbers import Real
from pathlib import Path
from types import GeneratorType
from typing import TypeAlias

from tokexp import examples
from tokexp.corpus import columns, delimited, files, hub, paths
from tokexp.errors import TokexpError, plural, true_or_false, warn, whole_number

# What `Corpus` takes, and so does every function that takes a corpus. A DataFrame is an iterable too.
CorpusLike: TypeAlias = str | os.PathLike[str] | Iterable[object]

_STARTED: weakref.WeakSet[Iterable[object]] = weakref.WeakSet()  # generators that we have read from
_NOT_ON_DISK = (examples.PREFIX, hub.PREFIX)
_CHECKED_ITEMS = 20  # how many items of a list show whether it holds file names
_ONE_SHOT = "A generator or iterator can be read only once: make a new one, or pass a list."
_NOT_TEXT = (
    "counts of pre-tokens, not text. Give the text that was counted. Only training takes counts, and only as "
    "one value: load each file with tokexp.Counts.load(path), and add up several with sum(...)."
)


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """A corpus with options for reading it. It goes wherever a corpus does, and iterates over its documents.

    - `source`: a file, folder or glob, a list of `Path`s, "hf://datasets/OWNER/NAME?config=...&split=...",
      an example such as "example:hi", a DataFrame, or an iterable of str documents or of dicts.
    - `column`: the text column of a table. Dots lead into nested fields, as in "translation.hi".
    - `encoding`: that of files which are not UTF-8, such as "cp1252".
    - `documents`: "files" makes each file one document, as source code needs, and "lines" each line,
      whatever the file's format. By default the format decides.
    - `max_documents`: read only this many, from the start.
    - `keep_empty`: iterating also gives the empty lines and cells, so that translations stay aligned.

        reviews = tokexp.Corpus("reviews.csv", column="body", encoding="cp1252")
    """

    source: CorpusLike
    _: KW_ONLY
    column: str | None = None
    encoding: str = "utf-8"
    documents: str | None = None
    max_documents: int | None = None
    keep_empty: bool = False

    def __post_init__(self) -> None:
        true_or_false("keep_empty", self.keep_empty)
        if self.max_documents is not None:
            whole_number("max_documents", self.max_documents)
        if not isinstance(self.column, str | None):
            raise TokexpError(f"column must be a column's name, not {self.column!r}.")
        if not isinstance(self.documents, str | None) or self.documents not in (None, "files", "lines"):
            raise TokexpError(f"documents must be 'files', 'lines' or None, not {self.documents!r:.80}.")
        if self.documents and self.column is not None:
            raise TokexpError(
                f"documents={self.documents!r} reads plain text, which has no column={self.column!r}. "
                "Leave out one of the two."
            )
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError, ValueError):
            raise TokexpError(
                f"encoding={self.encoding!r} is no text encoding. Give one such as 'cp1252' or 'utf-16'."
            ) from None

    def __iter__(self) -> Iterator[str]:
        return _not_empty(_read(self, "corpus"), self, "corpus")

    def __repr__(self) -> str:
        return f"<Corpus: {describe(self)}>"


def documents(corpus: CorpusLike, *, name: str = "corpus") -> Iterator[str]:
    """Stream the documents of a corpus, without the empty ones. Messages call the argument `name`.

    A missing file is an error at once; a problem inside one, or a corpus without text, only on reading.
    """
    return _not_empty(_read(Corpus(corpus), name), corpus, name)


def aligned_documents(corpus: CorpusLike, *, name: str = "corpus") -> Iterator[str]:
    """As `documents`, but an empty line or cell is an empty document, so that translations stay aligned."""
    return _not_empty(_read(Corpus(corpus, keep_empty=True), name), corpus, name)


def describe(corpus: object) -> str:
    """A short name for messages. It reads nothing and holds no folder's path."""
    source = _unwrapped(corpus)
    if isinstance(source, str | os.PathLike):
        if (name := os.fspath(source)).startswith(hub.PREFIX):
            return name.partition("datasets/")[2]
        return Path(name).name or "a folder"
    if isinstance(source, list | tuple) and source and isinstance(source[0], os.PathLike | Corpus):
        return describe(source[0]) + (f" and {len(source) - 1:,} more" if len(source) > 1 else "")
    return (
        plural(len(source), "document") if isinstance(source, list | tuple | Set) else type(source).__name__
    )


def is_on_disk(corpus: object) -> bool:
    """Whether a corpus names local files, and not an example, a Hub data set or objects in memory."""
    source = _unwrapped(corpus)
    if isinstance(source, list | tuple) and source and isinstance(source[0], os.PathLike | Corpus):
        return is_on_disk(source[0])
    return isinstance(source, str | os.PathLike) and not os.fspath(source).startswith(_NOT_ON_DISK)


def train_test_split(
    corpus: CorpusLike, *, test_share: float = 0.1, seed: int = 0
) -> tuple[list[str], list[str]]:
    """Two lists of documents, to train on and to hold out, each in the corpus's order.

    `corpus` is anything that `Corpus` takes, and is read into memory. `test_share`, between 0 and 1, is the
    share of its distinct documents to hold out, drawn with the whole number `seed`. All copies of a document
    go to the same side, so that no held-out text has been trained on.

        train, held_out = tokexp.train_test_split("example:hi", test_share=0.1)
    """
    if not isinstance(test_share, Real) or not 0 < test_share < 1:
        raise TokexpError(f"test_share must be between 0 and 1, such as 0.1, not {test_share!r}.")
    generator = random.Random(whole_number("seed", seed, minimum=0))
    texts = list(documents(corpus))
    if len(distinct := list(dict.fromkeys(texts))) < 2:
        raise TokexpError(
            f"corpus ({describe(corpus)}) has one distinct document, and a split needs two. Each line of a "
            "text file is a document, so put each sentence or paragraph on a line of its own."
        )
    size = min(max(1, round(test_share * len(distinct))), len(distinct) - 1)
    held_out = set(generator.sample(distinct, size))
    return [text for text in texts if text not in held_out], [text for text in texts if text in held_out]


def _unwrapped(corpus: object) -> object:
    return _unwrapped(corpus.source) if isinstance(corpus, Corpus) else corpus


def _not_empty(texts: Iterator[str], corpus: CorpusLike, name: str) -> Iterator[str]:
    for text in texts:
        yield text
        if text:
            yield from texts
            return
    is_used_up = isinstance(_unwrapped(corpus), Iterator)
    advice = _ONE_SHOT if is_used_up else "Give at least one document with text in it."
    raise TokexpError(f"{name} ({describe(corpus)}) is empty. {advice}")


def _read(corpus: Corpus, name: str) -> Iterator[str]:
    texts = _from_source(corpus, name)
    return islice(texts if corpus.keep_empty else filter(None, texts), corpus.max_documents)


def _from_source(corpus: Corpus, name: str) -> Iterable[str]:
    source = corpus.source
    if isinstance(source, Corpus):  # the outer one's options fill in what the inner one leaves unsaid
        inner = replace(
            source,
            column=None if source.documents else source.column or corpus.column,
            encoding=corpus.encoding if source.encoding == Corpus.encoding else source.encoding,
            documents=source.documents or corpus.documents,
            keep_empty=source.keep_empty or corpus.keep_empty,
        )
        return _read(inner, name)
    if isinstance(source, str | os.PathLike):
        if not (address := os.fspath(source)).startswith(_NOT_ON_DISK):
            return _from_files(source, corpus, name)
        _check_no_file_options(corpus, name)
        is_example = address.startswith(examples.PREFIX)
        return examples.read(address) if is_example else hub.read(address, corpus.column, name)
    # A module that is not loaded has made no objects, so neither pandas nor Counts needs importing.
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        _check_no_file_options(corpus, name)
        return columns.from_frame(source, corpus.column, name)
    _check_not_counts(source, name)
    if isinstance(source, Mapping):
        raise TokexpError(
            f"{name} is a {type(source).__name__} with the keys {reprlib.repr(list(source))}. "
            "Pass one of its values, such as a data set's ['train']."
        )
    is_scalar = getattr(source, "ndim", None) == 0  # np.array(3) claims to be iterable
    if isinstance(source, bytes | bytearray) or not isinstance(source, Iterable) or is_scalar:
        raise TokexpError(
            f"{name} must be a path, a glob, an example such as 'example:hi', a DataFrame, or an iterable "
            f"of str documents, not {reprlib.repr(source)}."
        )
    if isinstance(source, GeneratorType):
        if source in _STARTED:
            raise TokexpError(f"{name} is a generator that was already used. {_ONE_SHOT}")
        _STARTED.add(source)
    # A set's order changes from run to run, and results must not.
    return _from_items(iter(sorted(source, key=str) if isinstance(source, Set) else source), corpus, name)


def _check_not_counts(value: object, name: str) -> None:
    if isinstance(value, getattr(sys.modules.get("tokexp.counting.counts"), "Counts", ())):
        raise TokexpError(f"{name} holds {_NOT_TEXT}")


def _check_no_file_options(corpus: Corpus, name: str) -> None:
    if corpus.documents:
        raise TokexpError(
            f"documents={corpus.documents!r} is for files on disk, and {name} ({describe(corpus)}) names "
            "none. Leave it out, or give a path, a glob or a list of pathlib.Path objects."
        )


def _from_files(source: str | os.PathLike[str], corpus: Corpus, name: str) -> Iterator[str]:
    found = paths.find(source, name, any_name=corpus.documents is not None)
    # Read as a table, saved counts would give each pre-token once. Naming that column asks for just this.
    if corpus.column != "pre_token" and (saved := next(filter(files.holds_counts, found), None)):
        raise TokexpError(f"{name}: {saved} holds saved {_NOT_TEXT}")
    if corpus.documents == "files" and (binary := {p for p in found if files.is_binary(p, corpus.encoding)}):
        cause = f"not {corpus.encoding.upper()} text, such as {min(binary)}"
        advice = "If that is text, give its encoding, as in tokexp.Corpus(path, encoding='utf-16')."
        if len(binary) == len(found):
            raise TokexpError(f"{name} has only files that are {cause}. {advice}")
        warn(f"{name}: left out {len(binary):,} of {len(found):,} files as {cause}. {advice}")
        found = [path for path in found if path not in binary]
    if corpus.documents is None and (code := next(filter(paths.is_source_code, found), None)):
        warn(
            f"{name}: each line of {code.name} is a document, so no token with a line break can be learned. "
            f"{paths.WHOLE_FILES} To keep to lines, say documents='lines'."
        )
    options = corpus.column, corpus.encoding, corpus.documents
    return chain.from_iterable(files.read(path, *options) for path in found)


def _from_items(items: Iterator[object], corpus: Corpus, name: str) -> Iterator[str]:
    """The first item says whether these are files, rows of a table or documents."""
    if not (head := list(islice(items, _CHECKED_ITEMS))):
        return
    first, items = head[0], chain(head, items)
    if isinstance(first, os.PathLike | Corpus):
        parts = []
        for item in items:  # all are found first, so that a missing one does not show after hours of work
            _check_not_counts(item, name)
            if not isinstance(item, os.PathLike | Corpus):
                raise TokexpError(f"{name} mixes paths with {reprlib.repr(item)}. Make each file a Path.")
            parts.append(_read(replace(corpus, source=item), name))
        yield from chain.from_iterable(parts)
        return
    texts = [item for item in head if isinstance(item, str) and item]
    _check_not_file_names(texts, name)
    _check_no_file_options(corpus, name)
    if isinstance(next(iter(first), None) if columns.is_list(first) else first, Mapping):  # a list is a chat
        yield from columns.from_records(enumerate(items), corpus.column, f"{name}, item")
        return
    if corpus.column is not None and delimited.is_table(texts, corpus.column):
        raise TokexpError(f"{name} holds the lines of a table. Give the file's path, or leave out column.")
    for number, item in enumerate(items):
        if type(item) is not str:
            _check_not_counts(item, name)
            item = columns.as_text(item, f"{name}, item {number}")
        yield item


def _check_not_file_names(texts: list[str], name: str) -> None:
    """They are refused and not read, since a document from elsewhere must never open a local file."""
    names = [text for text in texts if paths.looks_like_path(text.strip())]
    if names and 2 * len(names) >= len(texts):
        raise TokexpError(
            f"Each str in {name} is a document, but {str(names[0])!r} looks like the name of a corpus. To "
            "read files, make each a pathlib.Path: [Path(name) for name in names]. If this is the text "
            "itself, pass [{'text': text} for text in texts]."
        )
