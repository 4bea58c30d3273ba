"""Several tokenizers on several corpora, with intervals and tests."""

import operator
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tokexp.analysis.comparison import Comparison
from tokexp.analysis.word_shapes import Morphemes, morpheme_scores, read_segmented, whole_uses, words_of
from tokexp.corpus import CorpusLike, aligned_documents, chunks
from tokexp.corpus.sketch import Sketch, training_note
from tokexp.encoding import unknowns
from tokexp.encoding.batch import changed_documents
from tokexp.errors import TokexpError, by_name, plural, warn, whole_number
from tokexp.runtimes import live
from tokexp.runtimes.base import Library
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, TokenizerLike, load
from tokexp.util import statistics
from tokexp.util.progress import progress
from tokexp.util.statistics import MIN_DOCUMENTS, Estimate

_CHUNK_CHARS = 500_000


class _Candidate(NamedTuple):
    encoder: Tokenizer | Library
    spec: Spec | None  # None if tokexp cannot read it


@dataclass
class _Usage:
    """What one tokenizer made of a corpus."""

    frequencies: NDArray[np.int64]  # by id
    changed: int = 0  # documents whose ids are not the baseline's
    round_trip_failures: int = 0
    whole_words: int = 0  # runs of letters that are one token in mid-sentence


class _Counted(NamedTuple):
    """What one pass over a corpus keeps."""

    lines: int  # empty ones too
    characters: Mapping[str, int]
    words: int  # separated by whitespace
    letter_runs: int
    sketch: Sketch
    usage: Mapping[str, _Usage]
    tokens: pd.DataFrame  # a column for each tokenizer; a row for each document, under its line's number

    def is_aligned_with(self, other: "_Counted") -> bool:
        """Whether both have as many lines, with or without the empty ones at their ends."""
        return self.lines == other.lines or self.tokens.index[-1] == other.tokens.index[-1]


def compare(
    tokenizers: Mapping[str, TokenizerLike],
    corpora: Mapping[str, CorpusLike],
    *,
    reference: str | None = None,
    seed: int = 0,
    morphemes: "Morphemes | Mapping[str, Morphemes] | None" = None,
) -> Comparison:
    """Measure each tokenizer on each corpus, against the first tokenizer. Both arguments are dicts by name.

    A live object of sentencepiece, tokenizers, transformers or tiktoken is run by its own library. With
    line-aligned translations, `reference` names the corpus that the others' premium is measured over.
    `seed` fixes the bootstrap. Each corpus is streamed once.

    `morphemes` is a table of segmented words, such as `{"unkindness": "un+kind+ness"}` or a file with one on
    each line, or a dict of such tables by corpus. It adds how well token boundaries match morphemes'.

        print(tokexp.compare({"base": base, "new": new}, {"Hindi": "held-out.txt"}))
    """
    seed = whole_number("seed", seed, minimum=0)
    sources = by_name("tokenizers", tokenizers, '{"base": base, "extended": new}')
    streams = {
        name: aligned_documents(corpus, name=f"corpora[{name!r}]")
        for name, corpus in by_name("corpora", corpora, '{"Hindi": held_out}').items()
    }
    if reference is not None and (reference := str(reference)) not in streams:
        raise TokexpError(f"reference must name one of the corpora, {list(streams)}, not {reference!r:.80}.")
    segmented = _segmented(morphemes, streams)
    candidates = {name: _open(name, source) for name, source in sources.items()}
    baseline = next(iter(candidates.values())).spec
    new = {name: new_ids(spec, baseline) for name, (_, spec) in candidates.items() if spec and baseline}
    counts = {corpus: _count(candidates, lines, corpus) for corpus, lines in streams.items()}
    aligned = None if reference is None else counts[reference]
    table = pd.DataFrame(
        {"tokenizer": name, "corpus": corpus}
        | _measures(counted, name, candidate.spec, new.get(name), seed)
        | _premium(counted, aligned, name, seed).columns("premium")
        | (morpheme_scores(*candidate, segmented[corpus]) if corpus in segmented else {})
        for corpus, counted in counts.items()
        for name, candidate in candidates.items()
    )
    table["saving_high"] = table["saving_high"].clip(upper=1)
    # No saving is given where the side with fewer tokens loses more of the text.
    baseline_loss = table.groupby("corpus")["unknown_share"].transform("first", skipna=False)
    is_unfair = (table["unknown_share"] - baseline_loss) * np.sign(table["saving"]) > unknowns.HARMLESS_SHARE
    table.loc[is_unfair, ["saving", "saving_low", "saving_high", "p_value"]] = np.nan
    notes = tuple(note for corpus in counts for note in _notes(candidates, counts, corpus, reference))
    for note in notes:
        warn(note)
    documents = {corpus: counted.tokens for corpus, counted in counts.items()}
    return Comparison(statistics.with_significance(table, "saving"), documents, notes)


def new_ids(spec: Spec, baseline: Spec) -> NDArray[np.intp]:
    """The ids of `spec` whose bytes are no token of `baseline`."""
    if spec.kind == baseline.kind:  # spelled alike, so nothing needs decoding
        entries = {None, *baseline.tokens}
        return np.flatnonzero([token not in entries for token in spec.tokens])
    known = {b"", *map(baseline.token_bytes, range(len(baseline.tokens)))}
    return np.flatnonzero([spec.token_bytes(token_id) not in known for token_id in range(len(spec.tokens))])


def _segmented(morphemes: object, corpora: Collection[str]) -> dict[str, list[list[str]]]:
    if morphemes is None:
        return {}
    if isinstance(morphemes, Mapping) and morphemes and all(str(key) in corpora for key in morphemes):
        return {str(key): read_segmented(table, f"morphemes[{key!r}]") for key, table in morphemes.items()}
    return dict.fromkeys(corpora, read_segmented(morphemes, "morphemes"))


def _open(name: str, source: TokenizerLike) -> _Candidate:
    try:
        if (library := live(source)) is None:
            return _Candidate(tok := load(source), tok.spec)
    except TokexpError as error:
        raise TokexpError(f"tokenizers[{name!r}]: {error}") from error
    try:
        return _Candidate(library, load(getattr(source, "backend_tokenizer", source)).spec)
    except TokexpError:  # such as WordLevel: its library counts tokens all the same
        return _Candidate(library, None)


def _count(candidates: Mapping[str, _Candidate], lines: Iterable[str], corpus: str) -> _Counted:
    """Stream a corpus through all the tokenizers. Empty lines keep their numbers, but are not documents."""
    usage = {name: _Usage(np.zeros(len(tok), np.int64)) for name, (tok, _) in candidates.items()}
    lengths: list[NDArray[np.int64]] = []
    filled: list[bool] = []
    characters, n_words, n_runs, sketch = Counter[str](), 0, 0, Sketch()
    with progress(corpus, " documents") as bar:
        for chunk in chunks(lines, _CHUNK_CHARS):
            filled += map(bool, chunk)
            if not (texts := list(filter(None, chunk))):
                continue
            characters.update(unknowns.count_characters(texts))
            sketch |= Sketch.of(texts)
            runs = words_of(spaced := Counter(" ".join(texts).split()))
            n_words, n_runs = n_words + spaced.total(), n_runs + runs.total()
            batches = [tok.encode_batch(texts) for tok, _ in candidates.values()]
            lengths.append(np.column_stack([batch.lengths for batch in batches]))
            for (tok, spec), batch, used in zip(candidates.values(), batches, usage.values(), strict=True):
                used.frequencies += np.bincount(batch.ids, minlength=len(tok))
                used.changed += int(changed_documents(batches[0], batch).sum())
                used.round_trip_failures += sum(map(operator.ne, tok.decode_batch(batch), texts))
                used.whole_words += whole_uses(tok, runs, spec.unk_id if spec else None)
            bar.update(len(texts))
    tokens = pd.DataFrame(np.concatenate(lengths), np.flatnonzero(filled), list(candidates))
    if not tokens.iloc[:, 0].any():
        raise TokexpError(f"The baseline makes no token of corpora[{corpus!r}]. Give ordinary text.")
    return _Counted(len(filled), characters, n_words, n_runs, sketch, usage, tokens)


def _measures(
    counted: _Counted, name: str, spec: Spec | None, new: NDArray[np.intp] | None, seed: int
) -> dict[str, float]:
    usage, characters, baseline = counted.usage[name], counted.characters, counted.tokens.iloc[:, 0]
    frequencies, total = usage.frequencies, int(usage.frequencies.sum())
    saved = None if name == baseline.name else baseline - counted.tokens[name]
    kept_bytes = unknowns.byte_count(characters) - (unknowns.lost_bytes(spec, characters) if spec else 0)
    return {
        "documents": len(baseline),
        "tokens": total,
        **statistics.paired("saving", saved, baseline, seed=seed),
        "bytes_per_token": _share(kept_bytes, total),
        "tokens_per_word": _share(total, counted.words),
        "whole_word_share": _share(usage.whole_words, counted.letter_runs),
        "new_tokens": np.nan if new is None else len(new),
        "new_used_share": np.nan if new is None else _share(np.count_nonzero(frequencies[new]), len(new)),
        "renyi_efficiency": statistics.renyi_efficiency(frequencies, len(frequencies)),
        "round_trip_failures": usage.round_trip_failures,
        "changed_share": usage.changed / len(baseline),
        "unknown_share": unknowns.unknown_share(spec, frequencies, characters) if spec else np.nan,
    }


def _share(part: float | np.integer, whole: int) -> float:
    return float(part / whole) if whole else np.nan


def _premium(counted: _Counted, reference: _Counted | None, name: str, seed: int) -> Estimate:
    if reference is None or not counted.is_aligned_with(reference):
        return Estimate(np.nan, np.nan, np.nan)
    here, there = counted.tokens[name].align(reference.tokens[name], join="inner")
    return statistics.ratio_interval(here, there, seed=seed)


def _notes(
    candidates: Mapping[str, _Candidate], counts: Mapping[str, _Counted], corpus: str, reference: str | None
) -> Iterator[str]:
    counted = counts[corpus]
    if len(counted.tokens) < MIN_DOCUMENTS:
        yield (
            f"{corpus!r} has too few documents ({len(counted.tokens)}) for an interval or a test. "
            f"Give at least {MIN_DOCUMENTS}; a text file holds one document per line."
        )
    elif (distinct := len(counted.sketch.hashes)) < MIN_DOCUMENTS:
        yield (
            f"{corpus!r} has too few distinct documents ({distinct}). Copies add no evidence, so its "
            f"intervals are too narrow. Give at least {MIN_DOCUMENTS} different ones."
        )
    if reference is not None and not counted.is_aligned_with(counts[reference]):
        yield (
            f"{corpus!r} has {plural(counted.lines, 'line')} and {reference!r} has "
            f"{counts[reference].lines:,}, so it gets no premium. Give translations, line for line."
        )
    for name, (encoder, _) in candidates.items():
        recipe = encoder.recipe if isinstance(encoder, Tokenizer) else ()
        if note := training_note(recipe, counted.sketch, repr(name), f"the corpus {corpus!r}"):
            yield note
