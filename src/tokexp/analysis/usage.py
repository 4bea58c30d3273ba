"""One streaming pass over a corpus that keeps, for several tokenizers, a few numbers for each document."""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tokexp.analysis.word_shapes import whole_uses, words_of
from tokexp.corpus import chunks
from tokexp.corpus.sketch import Sketch
from tokexp.encoding.batch import changed_documents
from tokexp.encoding.unknowns import CharacterCounts
from tokexp.runtimes.base import Library
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer
from tokexp.util.progress import progress

_CHUNK_CHARS = 500_000


@dataclass
class Usage:
    """What one tokenizer made of a corpus."""

    frequencies: NDArray[np.int64]  # by id
    lengths: list[NDArray[np.int64]] = field(default_factory=list)  # tokens in each document, by chunk
    changed: int = 0  # documents whose ids are not the baseline's
    round_trip_failures: int = 0
    whole_words: int = 0  # runs of letters that are one token in mid-sentence


@dataclass(frozen=True)
class CorpusUsage:
    lines: int  # empty ones too
    characters: Mapping[str, int]
    words: int  # separated by whitespace
    letter_runs: int
    sketch: Sketch
    usage: Mapping[str, Usage]
    tokens: pd.DataFrame  # a column for each tokenizer; a row for each document, under its line's number

    @property
    def bytes(self) -> int:
        return sum(len(char.encode()) * seen for char, seen in self.characters.items())

    def is_aligned_with(self, other: "CorpusUsage") -> bool:
        """Whether both have as many lines, with or without the empty ones at their ends."""
        return self.lines == other.lines or self.tokens.index[-1] == other.tokens.index[-1]


def measure_usage(
    tokenizers: Mapping[str, Tokenizer | Library],
    unk_ids: Mapping[str, int | None],
    lines: Iterable[str],
    name: str,
) -> CorpusUsage:
    """The first tokenizer is the baseline. Empty lines keep their numbers, but are no documents."""
    usage = {key: Usage(np.zeros(len(tok), np.int64)) for key, tok in tokenizers.items()}
    filled: list[bool] = []
    characters, n_words, n_runs, sketch = CharacterCounts(), 0, 0, Sketch()
    with progress(name, " documents") as bar:
        for chunk in chunks(lines, _CHUNK_CHARS):
            filled += map(bool, chunk)
            if not (texts := list(filter(None, chunk))):
                continue
            characters.add(texts)
            spaced = Counter(" ".join(texts).split())
            runs = words_of(spaced)
            n_words, n_runs = n_words + spaced.total(), n_runs + runs.total()
            for key, tok in tokenizers.items():
                usage[key].whole_words += whole_uses(tok, runs, unk_ids[key])
            sketch |= Sketch.of(texts)
            _encode(tokenizers.values(), usage.values(), texts)
            bar.update(len(texts))
    lengths = {key: np.concatenate(used.lengths) for key, used in usage.items()}
    return CorpusUsage(
        len(filled),
        characters.to_dict(),
        n_words,
        n_runs,
        sketch,
        usage,
        pd.DataFrame(lengths, np.flatnonzero(filled)),
    )


def _encode(tokenizers: Iterable[Tokenizer | Library], usage: Iterable[Usage], texts: list[str]) -> None:
    baseline = None
    for tok, used in zip(tokenizers, usage, strict=True):
        batch = tok.encode_batch(texts)
        baseline = batch if baseline is None else baseline
        used.lengths.append(batch.lengths)
        used.frequencies += np.bincount(batch.ids, minlength=len(tok))
        used.changed += int(changed_documents(baseline, batch).sum())
        used.round_trip_failures += sum(map(operator.ne, tok.decode_batch(batch), texts))


def new_ids(spec: Spec, baseline: Spec) -> NDArray[np.intp]:
    """The ids of `spec` whose bytes are no token of `baseline`."""
    if spec.kind == baseline.kind:  # spelled alike, so nothing needs decoding
        entries = {None, *baseline.tokens}
        return np.flatnonzero([token not in entries for token in spec.tokens])
    known = {b"", *map(baseline.token_bytes, range(len(baseline.tokens)))}
    return np.flatnonzero([spec.token_bytes(token_id) not in known for token_id in range(len(spec.tokens))])
