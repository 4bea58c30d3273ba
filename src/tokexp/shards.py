"""A corpus as token ids on disk, in shards that NumPy alone can read. docs/corpora.md describes the files."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tokexp.corpus import CorpusLike, aligned_documents, chunks, describe, documents, map_chunks
from tokexp.encoding.batch import TokenBatch, offsets_of
from tokexp.errors import (
    TokexpError,
    checked_index,
    library_errors,
    plural,
    shape_errors,
    true_or_false,
    whole_number,
)
from tokexp.formats import files
from tokexp.tokenizer import Tokenizer, TokenizerLike, load
from tokexp.util import atomic
from tokexp.util.progress import progress
from tokexp.util.report import BriefReport

if TYPE_CHECKING:
    import pandas as pd

MANIFEST = "shards.json"
FORMAT_VERSION = 1

_FILES = (MANIFEST, "shard-*.ids.npy", "shard-*.offsets.npy")
_CHUNK_CHARS = 1_000_000  # also the longest document that is encoded in one go
_PART_CHARS, _CONTEXT_CHARS, _CUTS_TRIED = 200_000, 1_000, 64


@dataclass(frozen=True, repr=False)
class Shards(BriefReport):
    """Encoded documents in a folder: a sequence of memory-mapped `TokenBatch`es, one for each shard."""

    folder: Path
    tokenizer: str
    n_ids: int  # the tokenizer's size
    sizes: tuple[tuple[int, int], ...]  # each shard's documents and tokens
    _vocabulary: str | None = None  # the tokenizer's `vocabulary_digest`, if the manifest has it

    @property
    def n_documents(self) -> int:
        return sum(size[0] for size in self.sizes)

    @property
    def n_tokens(self) -> int:
        return sum(size[1] for size in self.sizes)

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.sizes, columns=["documents", "tokens"]).reset_index(names="shard")

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> TokenBatch:
        index = checked_index(index, len(self), "shards")
        n_documents, n_tokens = self.sizes[index]
        ids_path, offsets_path = _paths(self.folder, index)
        return TokenBatch(_mapped(ids_path, "<i4", n_tokens), _mapped(offsets_path, "<i8", n_documents + 1))

    def __iter__(self) -> Iterator[TokenBatch]:
        return map(self.__getitem__, range(len(self)))

    def _headline(self) -> str:
        tokens = f"{plural(self.n_tokens, 'token')} of {self.tokenizer}"
        return f"{plural(self.n_documents, 'document')} as {tokens}, in {plural(len(self), 'shard')}"

    def _shown(self) -> pd.DataFrame:
        return self.table


def encode_to_shards(
    tok: TokenizerLike,
    corpus: CorpusLike,
    folder: str | os.PathLike[str],
    *,
    executor: Executor | None = None,
    overwrite: bool = False,
    shard_tokens: int = 25_000_000,
    allow_special: bool = False,
    keep_empty: bool = False,
    in_flight: int | None = None,
) -> Shards:
    """Encode a corpus of any size into `folder`, all or nothing. The files do not depend on the executor.

    Documents keep their order and get no BOS or EOS. A shard holds whole documents and is closed once it has
    `shard_tokens`. Empty documents are left out unless `keep_empty`, which keeps rows in step with a table's.
    Chunks go to two threads, or to any `executor`, which gets `in_flight` of them at once (by default two for
    each local core). Only this process reads and writes files, so workers need no shared disk.

    `tok` is a Tokenizer or anything that `load` takes, and `corpus` is any corpus. `overwrite` replaces
    the folder's shards. With `allow_special`, the text of a special token becomes its id.

        shards = tokexp.encode_to_shards("example:llama3", "example:hi", "outputs/shards")
    """
    tok, target = load(tok), atomic.as_path(folder, "folder")
    shard_tokens = whole_number("shard_tokens", shard_tokens)
    overwrite = true_or_false("overwrite", overwrite)
    texts = aligned_documents(corpus) if true_or_false("keep_empty", keep_empty) else documents(corpus)
    stream = chunks(texts, min(_CHUNK_CHARS, shard_tokens))
    batches = map_chunks(_encode, (tok, allow_special), stream, executor, in_flight)
    with atomic.staged_files(target, _FILES) as staging:
        if not overwrite and any(path for pattern in _FILES for path in target.glob(pattern)):
            raise TokexpError(
                f"{target} already holds shards. Choose another folder, or pass overwrite=True."
            )
        sizes = []
        for index, shard in enumerate(_gathered(_reported(batches, corpus), shard_tokens)):
            ids_path, offsets_path = _paths(staging, index)
            np.save(ids_path, shard.ids)
            np.save(offsets_path, shard.offsets)
            sizes.append({"documents": len(shard), "tokens": len(shard.ids)})
        manifest = {
            "format_version": FORMAT_VERSION,
            "tokenizer": tok.spec.name + "".join(f" + {step['edit']}" for step in tok.recipe),
            "n_ids": len(tok),
            "vocabulary_sha256": vocabulary_digest(tok),
            "allow_special": bool(allow_special),
            "shards": sizes,
        }
        (staging / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    return read_shards(target)


def read_shards(folder: str | os.PathLike[str]) -> Shards:
    """Open the `folder` that `encode_to_shards` wrote. The ids stay on disk, memory-mapped.

    first_document = tokexp.read_shards("outputs/shards")[0][0]
    """
    path = atomic.as_path(folder, "folder") / MANIFEST
    manifest = files.parse_json(files.read_bytes(path), path)
    version = manifest.get("format_version")
    if version != FORMAT_VERSION:
        raise TokexpError(
            f"{path} has format version {version!r:.40}, and this tokexp reads version {FORMAT_VERSION}. "
            "Upgrade tokexp, or encode the corpus again."
        )
    with shape_errors(f"{path} is damaged. Encode the corpus again"):
        sizes = tuple((int(shard["documents"]), int(shard["tokens"])) for shard in manifest["shards"])
        name, n_ids = str(manifest["tokenizer"]), int(manifest["n_ids"])
        return Shards(path.parent.absolute(), name, n_ids, sizes, manifest.get("vocabulary_sha256"))


def vocabulary_digest(tok: Tokenizer) -> str:
    """A hash of what each id stands for. Special tokens count by place alone, since they get renamed."""
    special = {token.id for token in tok.spec.added if token.special}
    tokens = [None if index in special else token for index, token in enumerate(tok.spec.tokens)]
    return hashlib.sha256(json.dumps(tokens).encode()).hexdigest()


def _encode(job: tuple[Tokenizer, bool], texts: list[str]) -> TokenBatch:
    tok, allow_special = job
    encode = partial(tok.encode_batch, allow_special=allow_special, threads=1)  # the chunks run in parallel
    # SentencePiece's Unigram sums its scores over the whole text, so in parts they would round differently.
    needs_whole = tok.spec.sentencepiece is not None and not tok.spec.rules.has_merges
    if needs_whole or len(texts[-1]) <= _CHUNK_CHARS:  # a longer document always ends its chunk
        return encode(texts)
    ids = _encode_in_parts(lambda part: encode([part]).ids, texts[-1])
    return _joined([encode(texts[:-1]), TokenBatch(ids, offsets_of([len(ids)]))])


def _encode_in_parts(encode: Callable[[str], np.ndarray], text: str) -> np.ndarray:
    """The ids of a long text, for which `tokenizers` would take 100 bytes of memory for each character.

    Each part is encoded after some context, whose ids are dropped, so that it gets no leading space or new
    word. A cut stands only if the context ends in the same ids alone, after the text before it and before the
    text after it. Where none does, the part grows.
    """
    parts, start, size, context = [], 0, _PART_CHARS, np.zeros(0, np.int32)
    while start + size + _CONTEXT_CHARS < len(text):
        lead, size = start + size - _CONTEXT_CHARS, 2 * size
        window = text[lead : lead + 2 * _CONTEXT_CHARS]
        across = encode(window)
        for cut in range(_CONTEXT_CHARS, _CONTEXT_CHARS + _CUTS_TRIED):
            if len(before := encode(window[:cut])) and np.array_equal(before, across[: len(before)]):
                ids, ending = encode(text[start : lead + cut]), before[len(before) // 2 :]
                if np.array_equal(ids[-len(ending) :], ending):
                    parts.append((context, ids))
                    start, size, context = lead, _PART_CHARS, before
                break
    parts.append((context, encode(text[start:])))
    if all(np.array_equal(context, ids[: len(context)]) for context, ids in parts):
        return np.concatenate([ids[len(context) :] for context, ids in parts])
    return encode(text)


def _reported(batches: Iterable[TokenBatch], corpus: CorpusLike) -> Iterator[TokenBatch]:
    """A dropped connection is an OSError too, and must not be blamed on the folder's disk."""
    try:
        yield from batches
    except OSError as error:
        raise TokexpError(
            f"Reading or encoding the corpus ({describe(corpus)}) broke off: {error!r}. No shard was "
            "written. Check the corpus's source and the executor, and try again."
        ) from error


def _gathered(batches: Iterable[TokenBatch], shard_tokens: int) -> Iterator[TokenBatch]:
    """Consecutive batches, joined until they hold `shard_tokens`."""
    held: list[TokenBatch] = []
    filled = 0
    with progress("Encoding", " tokens") as bar:
        for batch in batches:
            held.append(batch)
            filled += len(batch.ids)
            bar.update(len(batch.ids))
            if filled >= shard_tokens:
                yield _joined(held)
                held, filled = [], 0
    if held:
        yield _joined(held)


def _joined(batches: list[TokenBatch]) -> TokenBatch:
    lengths = np.concatenate([batch.lengths for batch in batches])
    return TokenBatch(np.concatenate([batch.ids for batch in batches]), offsets_of(lengths))


def _paths(folder: Path, index: int) -> tuple[Path, Path]:
    return folder / f"shard-{index:05}.ids.npy", folder / f"shard-{index:05}.offsets.npy"


def _mapped(path: Path, dtype: str, length: int) -> np.ndarray:
    with library_errors(f"{path} is missing or damaged. Copy it again, or encode the corpus again"):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        if array.dtype != dtype or array.shape != (length,):
            raise ValueError(f"{MANIFEST} says that it holds {length:,} numbers of type {dtype}")
    return array
