"""Whatever a user calls a corpus, as one stream of documents."""

import os
import random
import reprlib
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import KW_ONLY, dataclass, replace
from itertools import chain
from numbers import Real
from pathlib import Path
from types import GeneratorType
from typing import Any, TypeAlias

from tokexp import examples
from tokexp.corpus import columns, fields, files, hub, parquet, paths
from tokexp.errors import TokexpError, warn, whole_number

# What `Corpus` takes, and so does every function that takes a corpus. A DataFrame is an iterable too.
CorpusLike: TypeAlias = str | os.PathLike[str] | Iterable[object]

_STARTED: weakref.WeakSet[Any] = weakref.WeakSet()  # generators that we have read from, perhaps only in part
_KINDS = "a path, a glob, an example such as 'example:hi', a DataFrame, or an iterable of str documents"
_ONE_SHOT = "A generator or iterator can be read only once: make a new one, or pass a list."
_COUNTS = (
    "Give the text that was counted. Only training takes counts, and only as one value: load each file with "
    "tokexp.Counts.load(path), and add up several with sum(...)."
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

        reviews = tokexp.Corpus("reviews.csv", column="body", encoding="cp1252")
    """

    source: Any
    _: KW_ONLY
    column: str | None = None
    encoding: str = "utf-8"
    documents: str | None = None  # a pickle from before this field falls back on the class's default

    def __post_init__(self) -> None:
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
        return documents(self)

    def __repr__(self) -> str:
        return f"<Corpus: {describe(self)}>"


def documents(corpus: Any, *, name: str = "corpus") -> Iterator[str]:
    """Stream the documents of a corpus, without the empty ones. Messages call the argument `name`.

    A missing file is an error at once; a fault inside one, or a corpus without text, only on reading.
    """
    return filter(None, aligned_documents(corpus, name=name))


def aligned_documents(corpus: Any, *, name: str = "corpus") -> Iterator[str]:
    """As `documents`, but an empty line or cell is an empty document, so that translations stay in step."""
    wrapped = _wrapped(corpus)
    return _not_empty(_read(wrapped, name), wrapped.source, name)


def describe(corpus: Any) -> str:
    """A short name for messages and recipes. It reads nothing and holds no folder's path."""
    source = _wrapped(corpus).source
    if isinstance(source, Corpus):
        return describe(source)
    if isinstance(source, str | os.PathLike):
        address = os.fspath(source)
        return (
            address.partition("datasets/")[2] if hub.is_address(address) else Path(source).name or "a folder"
        )
    if isinstance(source, list | tuple) and source and isinstance(source[0], os.PathLike | Corpus):
        return describe(source[0]) + (f" and {len(source) - 1:,} more" if len(source) > 1 else "")
    if isinstance(source, list | tuple | Set):
        return f"{len(source):,} document{'s' * (len(source) != 1)}"
    return type(source).__name__


def is_on_disk(corpus: Any) -> bool:
    """Whether a corpus names local files, and not an example, a Hub data set or objects in memory."""
    source = _wrapped(corpus).source
    if isinstance(source, Corpus):
        return is_on_disk(source)
    if isinstance(source, list | tuple) and source and isinstance(source[0], os.PathLike | Corpus):
        return is_on_disk(source[0])
    if not isinstance(source, str | os.PathLike):
        return False
    return not (os.fspath(source).startswith(examples.PREFIX) or hub.is_address(os.fspath(source)))


def train_test_split(corpus: Any, *, test_share: float = 0.1, seed: int = 0) -> tuple[list[str], list[str]]:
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
    distinct = list(dict.fromkeys(texts))
    if len(distinct) < 2:
        raise TokexpError(f"corpus ({describe(corpus)}) has one distinct document, and a split needs two.")
    size = min(max(1, round(test_share * len(distinct))), len(distinct) - 1)
    held_out = set(generator.sample(distinct, size))
    return [text for text in texts if text not in held_out], [text for text in texts if text in held_out]


def _wrapped(corpus: Any) -> Corpus:
    return corpus if isinstance(corpus, Corpus) else Corpus(corpus)


def _not_empty(texts: Iterable[str], source: Any, name: str) -> Iterator[str]:
    texts = iter(texts)
    for text in texts:
        yield text
        if text:
            yield from texts
            return
    advice = _ONE_SHOT if isinstance(source, Iterator) else "Give at least one document with text in it."
    raise TokexpError(f"{name} ({describe(source)}) is empty. {advice}")


def _read(corpus: Corpus, name: str) -> Iterable[str]:
    source = corpus.source
    if isinstance(source, Corpus):  # the outer one's options fill in what the inner one leaves unsaid
        inner = replace(
            source,
            column=source.column or corpus.column,
            encoding=corpus.encoding if source.encoding == Corpus.encoding else source.encoding,
            documents=source.documents or corpus.documents,
        )
        return _read(inner, name)
    if isinstance(source, str | os.PathLike):
        if is_on_disk(source):
            return _from_files(corpus, name)
        _check_no_file_options(corpus, name)
        address = os.fspath(source)
        return hub.read(address, corpus.column, name) if hub.is_address(address) else examples.read(address)
    if _is_instance(source, "pandas", "DataFrame"):
        _check_no_file_options(corpus, name)
        return columns.from_frame(source, corpus.column, name)
    _check_not_counts(source, name)
    if isinstance(source, Mapping):
        raise TokexpError(
            f"{name} is a {type(source).__name__} with the keys {reprlib.repr(list(source))}. "
            f"Pass one of its values, such as a data set's ['train']."
        )
    # An array of no dimensions, such as np.array(3), claims to be iterable and is not.
    if isinstance(source, bytes | bytearray) or not isinstance(source, Iterable) or _is_scalar(source):
        raise TokexpError(f"{name} must be {_KINDS}, not {reprlib.repr(source)}.")
    if isinstance(source, GeneratorType):
        if source in _STARTED:
            raise TokexpError(f"{name} is a generator that was already used. {_ONE_SHOT}")
        _STARTED.add(source)
    # A set's order changes from run to run, and results must not.
    return _from_items(iter(sorted(source, key=str) if isinstance(source, Set) else source), corpus, name)


def _is_scalar(source: Any) -> bool:
    return getattr(source, "ndim", None) == 0


def _is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` without the import: a module that is not loaded has made no objects."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _check_not_counts(value: Any, name: str) -> None:
    if _is_instance(value, "tokexp.counting.counts", "Counts"):
        raise TokexpError(f"{name} holds counts of pre-tokens, not text. {_COUNTS}")


def _check_no_file_options(corpus: Corpus, name: str) -> None:
    if corpus.documents:
        raise TokexpError(
            f"documents={corpus.documents!r} is for files on disk, and {name} ({describe(corpus)}) names "
            "none. Leave it out, or give a path, a glob or a list of pathlib.Path objects."
        )


def _from_files(corpus: Corpus, name: str) -> Iterator[str]:
    whole = corpus.documents == "files"
    found = paths.find(corpus.source, name, any_name=corpus.documents is not None)
    # Read as a table, saved counts would give each pre-token once. Naming that column asks for just this.
    if corpus.column != "pre_token" and (saved := next(filter(parquet.holds_counts, found), None)):
        raise TokexpError(f"{name}: {saved} holds saved counts of pre-tokens, not text. {_COUNTS}")
    if whole and (binary := {path for path in found if files.is_binary(path, corpus.encoding)}):
        cause = f"not {corpus.encoding.upper()} text, such as {min(binary)}"
        advice = "If that is text, give its encoding, as in tokexp.Corpus(path, encoding='utf-16')."
        if len(binary) == len(found):
            raise TokexpError(f"{name} has only files that are {cause}. {advice}")
        warn(f"{name}: left out {len(binary):,} of {len(found):,} files that are {cause}. {advice}")
        found = [path for path in found if path not in binary]
    if corpus.documents is None and (code := next(filter(paths.is_source_code, found), None)):
        warn(
            f"{name}: each line of {code.name} is a document, so no token with a line break can be learned. "
            f"{paths.WHOLE_FILES} To keep to lines, say documents='lines'."
        )
    options = corpus.column, corpus.encoding, corpus.documents
    return chain.from_iterable(files.read(path, *options) for path in found)


def _from_items(items: Iterator[Any], corpus: Corpus, name: str) -> Iterator[str]:
    """The first item says whether these are files, rows of a table or documents."""
    try:
        first = next(items)
    except StopIteration:
        return
    items = chain([first], items)
    if isinstance(first, os.PathLike | Corpus):
        parts = []
        for item in items:  # all are found first, so that a missing one does not show after hours of work
            _check_not_counts(item, name)
            if not isinstance(item, os.PathLike | Corpus):
                raise TokexpError(f"{name} mixes paths with {reprlib.repr(item)}. Make each file a Path.")
            parts.append(_read(replace(corpus, source=item), name))
        yield from chain.from_iterable(parts)
        return
    _check_no_file_options(corpus, name)
    is_chat = fields.is_list(first) and len(first) > 0 and isinstance(first[0], Mapping)
    if isinstance(first, Mapping) or is_chat:
        yield from columns.from_records(enumerate(items), corpus.column, f"{name}, item")
        return
    if isinstance(first, str) and (paths.names_corpus_file(first) or hub.is_address(first)):
        warn(f"Each str in {name} is a document, {first!r} too. To read files, make each a pathlib.Path.")
    for number, item in enumerate(items):
        if type(item) is not str:
            _check_not_counts(item, name)
            item = fields.as_text(item, f"{name}, item {number}")
        yield item
