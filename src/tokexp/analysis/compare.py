"""Several tokenizers on several corpora, with intervals and tests."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tokexp.analysis.comparison import Comparison, judged
from tokexp.analysis.usage import CorpusUsage, measure_usage, new_ids
from tokexp.analysis.word_shapes import morpheme_scores, read_segmented
from tokexp.corpus import aligned_documents
from tokexp.corpus.sketch import training_note
from tokexp.encoding.unknowns import HARMLESS_SHARE, lost_characters, unknown_share
from tokexp.errors import TokexpError, by_name, warn, whole_number
from tokexp.runtimes import live
from tokexp.runtimes.base import Library
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, load
from tokexp.util import statistics
from tokexp.util.statistics import MIN_DOCUMENTS, Estimate

_UNKNOWN = Estimate(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class _Entrant:
    encoder: Tokenizer | Library
    spec: Spec | None  # None if tokexp cannot read it
    new: NDArray[np.intp] | None  # the ids that the baseline lacks; None if either cannot be read


def compare(
    tokenizers: Mapping[str, Any],
    corpora: Mapping[str, Any],
    *,
    reference: str | None = None,
    seed: int = 0,
    morphemes: Any = None,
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
    entrants = _entrants(sources)
    unk_ids = {name: entrant.spec.unk_id if entrant.spec else None for name, entrant in entrants.items()}
    encoders = {name: entrant.encoder for name, entrant in entrants.items()}
    usages = {corpus: measure_usage(encoders, unk_ids, lines, corpus) for corpus, lines in streams.items()}
    for corpus, counted in usages.items():
        if not counted.tokens.iloc[:, 0].any():
            raise TokexpError(f"The baseline makes no token of corpora[{corpus!r}]. Give ordinary text.")
    aligned = None if reference is None else usages[reference]
    table = pd.DataFrame(
        {"tokenizer": name, "corpus": corpus}
        | _saving(counted.tokens, name, seed)
        | _measures(counted, name, entrant)
        | _premium(counted, aligned, name, seed).columns("premium")
        | (morpheme_scores(entrant.encoder, entrant.spec, segmented[corpus]) if corpus in segmented else {})
        for corpus, counted in usages.items()
        for name, entrant in entrants.items()
    )
    table = _without_unfair_savings(table)
    notes = [note for corpus in usages for note in _cautions(encoders, usages, corpus, reference)]
    for note in notes:
        warn(note)
    counts = {corpus: counted.tokens for corpus, counted in usages.items()}
    return Comparison(judged(table), counts, tuple(notes))


def _without_unfair_savings(table: pd.DataFrame) -> pd.DataFrame:
    """No saving is given where the side with fewer tokens loses more of the text."""
    extra_loss = table["unknown_share"] - table.groupby("corpus")["unknown_share"].transform(
        lambda shares: shares.iloc[0]
    )
    table.loc[
        extra_loss * np.sign(table["saving"]) > HARMLESS_SHARE,
        ["saving", "saving_low", "saving_high", "p_value"],
    ] = np.nan
    return table


def _segmented(morphemes: Any, corpora: Collection[str]) -> dict[str, list[list[str]]]:
    if morphemes is None:
        return {}
    if isinstance(morphemes, Mapping) and morphemes and all(str(key) in corpora for key in morphemes):
        return {str(key): read_segmented(table, f"morphemes[{key!r}]") for key, table in morphemes.items()}
    return dict.fromkeys(corpora, read_segmented(morphemes, "morphemes"))


def _entrants(sources: Mapping[str, Any]) -> dict[str, _Entrant]:
    entrants: dict[str, _Entrant] = {}
    baseline = None
    for name, source in sources.items():
        encoder, spec = _open(name, source)
        baseline = baseline if entrants else spec
        entrants[name] = _Entrant(encoder, spec, new_ids(spec, baseline) if spec and baseline else None)
    return entrants


def _open(name: str, source: Any) -> tuple[Tokenizer | Library, Spec | None]:
    try:
        library = live(source)
        if library is None:
            tok = load(source)
            return tok, tok.spec
    except TokexpError as error:
        raise TokexpError(f"tokenizers[{name!r}]: {error}") from error
    try:
        return library, load(getattr(source, "backend_tokenizer", source)).spec
    except TokexpError:  # such as WordPiece: its library counts tokens all the same
        return library, None


def _saving(tokens: pd.DataFrame, name: str, seed: int) -> dict[str, Any]:
    baseline = tokens.iloc[:, 0]
    saved = baseline - tokens[name]
    is_baseline = name == baseline.name
    saving = Estimate(0.0, 0.0, 0.0) if is_baseline else statistics.ratio_interval(saved, baseline, seed=seed)
    return {
        "documents": len(tokens),
        "tokens": int(tokens[name].sum()),
        **saving._replace(high=np.minimum(saving.high, 1.0)).columns("saving"),
        "p_value": np.nan if is_baseline else statistics.paired_p_value(saved),
        "p_holm": np.nan,  # these two need the whole table
        "significant": False,
    }


def _measures(counted: CorpusUsage, name: str, entrant: _Entrant) -> dict[str, Any]:
    usage, new, spec, characters = counted.usage[name], entrant.new, entrant.spec, counted.characters
    lost = sum(
        len(char.encode()) * characters[char] for char in (lost_characters(spec, characters) if spec else ())
    )
    frequencies, total = usage.frequencies, int(usage.frequencies.sum())
    return {
        "bytes_per_token": _share(counted.bytes - lost, total),
        "tokens_per_word": _share(total, counted.words),
        "whole_word_share": _share(usage.whole_words, counted.letter_runs),
        "new_tokens": np.nan if new is None else len(new),
        "new_used_share": np.nan if new is None else _share(np.count_nonzero(frequencies[new]), len(new)),
        "renyi_efficiency": statistics.renyi_efficiency(frequencies, len(frequencies)),
        "round_trip_failures": usage.round_trip_failures,
        "changed_share": usage.changed / len(counted.tokens),
        "unknown_share": unknown_share(spec, frequencies, characters) if spec else np.nan,
    }


def _share(part: float | np.integer, whole: int) -> float:
    return float(part / whole) if whole else np.nan


def _premium(counted: CorpusUsage, reference: CorpusUsage | None, name: str, seed: int) -> Estimate:
    if reference is None or not counted.is_aligned_with(reference):
        return _UNKNOWN
    here, there = counted.tokens[name].align(reference.tokens[name], join="inner")
    return statistics.ratio_interval(here, there, seed=seed)


def _cautions(
    encoders: Mapping[str, Tokenizer | Library],
    usages: Mapping[str, CorpusUsage],
    corpus: str,
    reference: str | None,
) -> Iterator[str]:
    counted = usages[corpus]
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
    if reference is not None and not counted.is_aligned_with(usages[reference]):
        yield (
            f"{corpus!r} has {counted.lines:,} lines and {reference!r} has {usages[reference].lines:,}, so "
            "they are not aligned and it gets no premium. Give translations of the same lines."
        )
    for name, encoder in encoders.items():
        recipe = encoder.recipe if isinstance(encoder, Tokenizer) else ()
        if note := training_note(recipe, counted.sketch, repr(name), f"the corpus {corpus!r}"):
            yield note
