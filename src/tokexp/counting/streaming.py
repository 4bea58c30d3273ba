"""Counting a corpus in one pass and bounded memory, here or on an executor."""

import re
from collections.abc import Iterable
from concurrent.futures import Executor

import numpy as np

from tokexp.corpus import CHUNK_CHARACTERS, CorpusLike, chunks, describe, documents, map_chunks, quality
from tokexp.corpus.sketch import Sketch
from tokexp.counting.counts import Counts
from tokexp.counting.pre_tokens import PreTokenSplitter
from tokexp.counting.splits import checked_split
from tokexp.counting.tally import Tally, whole_characters
from tokexp.errors import TokexpError, warn, whole_number
from tokexp.tokenizer import TokenizerLike, load
from tokexp.util.progress import progress

MAX_PRE_TOKENS = 2_000_000
BYTES_EACH = 16  # the cap on pre-tokens also caps their total size, at this many bytes for each


def count(
    tok: TokenizerLike,
    corpus: CorpusLike,
    *,
    split: str = "keep",
    runtime: str | None = None,
    skip: str | Iterable[str] = "private",
    executor: Executor | None = None,
    in_flight: int | None = None,
    max_pre_tokens: int = MAX_PRE_TOKENS,
    seed: int = 0,
) -> Counts:
    """Count a corpus's pre-tokens, for `extend` with the same tokenizer, `split` and `runtime`.

    `tok` is a Tokenizer or anything that `load` takes, and `corpus` anything that `Corpus` takes. E-mail
    addresses, keys, long numbers and encoded data are left out; `skip=()` keeps them.

    The corpus is read once, a chunk at a time. Chunks go to two threads, or to any `executor`, which gets
    `in_flight` of them at once (by default two for each local core); the result is the same. Past
    `max_pre_tokens` distinct pre-tokens, or 16 bytes for each of them, rare ones give way to an unbiased
    sample drawn with `seed`, and a warning says so.

        counts = tokexp.count("example:llama3", "example:hi", split="marks")
    """
    splitter = PreTokenSplitter(load(tok).spec, checked_split(split, runtime), runtime)
    limits = whole_number("max_pre_tokens", max_pre_tokens), whole_number("seed", seed, 0)
    stream, kinds = chunks(documents(corpus), CHUNK_CHARACTERS), quality.checked_skip(skip)
    return count_chunks(splitter, stream, describe(corpus), executor, in_flight, *limits, kinds)


def count_chunks(
    splitter: PreTokenSplitter,
    stream: Iterable[list[str]],
    name: str,
    executor: Executor | None = None,
    in_flight: int | None = None,
    max_pre_tokens: int = MAX_PRE_TOKENS,
    seed: int = 0,
    skip: tuple[str, ...] = (),
) -> Counts:
    """`count` for checked arguments, and for a corpus called `name` that comes as lists of documents."""
    fingerprint, sketch, exact = splitter.fingerprint, Sketch(), True
    max_bytes, random = BYTES_EACH * max_pre_tokens, np.random.default_rng(seed)

    def capped_sum(tallies: list[Tally]) -> Tally:
        nonlocal exact
        total = Tally.sum(tallies)
        if len(total.weights) <= max_pre_tokens and len(total.pieces.data) <= max_bytes:
            return total
        exact = False
        return total.thinned(max_pre_tokens, max_bytes, random)

    held: list[Tally] = []
    with progress("Counting", "B", unit_scale=True) as bar:
        for tally, sample, size in map_chunks(_count_chunk, (splitter, skip), stream, executor, in_flight):
            held.append(tally)
            # Adding takes time in proportion to the whole sum. New tallies therefore wait until together they
            # are as large as the sum, which keeps the time linear in the size of the corpus.
            so_far, *waiting = (len(each.pieces.data) for each in held)
            if sum(waiting) >= so_far:
                held = [capped_sum(held)]
            sketch |= sample
            bar.update(size)
    if not held or not len((tally := capped_sum(held)).weights):
        raise TokexpError(
            f"No text of {name} is left once {splitter.spec.name} normalizes it, private strings are skipped "
            "and max_pre_tokens is applied. Give a corpus of ordinary text, or pass skip=()."
        )
    if not exact:
        warn(
            f"{name} has more distinct pre-tokens than max_pre_tokens={max_pre_tokens:,} allows, "
            "so the rare ones were sampled. Frequent pairs are still counted well. For exact counts, give "
            "tokexp.count a higher max_pre_tokens and pass its result to extend."
        )
    unit = 1.0 if exact else float(tally.weights.min())  # a sampled pre-token stands for several
    return Counts(tally, splitter.split, fingerprint, name, sketch, exact, skip, unit)


def _count_chunk(
    job: tuple[PreTokenSplitter, tuple[str, ...]], texts: list[str]
) -> tuple[Tally, Sketch, int]:
    splitter, skip = job
    kept, spec = quality.without(texts, skip), splitter.spec
    if not (spec.rules.has_merges or spec.sentencepiece) and max(map(len, texts)) > CHUNK_CHARACTERS:
        # `tokenizers` takes 100 bytes of memory for each character, so a long document is cut between words.
        kept = [part for text in kept for part in re.findall(rf"(?s).{{1,{CHUNK_CHARACTERS}}}\S*", text)]
    parts = list(chunks(kept, CHUNK_CHARACTERS)) or [kept]
    tallies = [Tally.of(whole_characters(splitter.pieces(part))) for part in parts]
    tally = tallies[0] if len(tallies) == 1 else Tally.sum(tallies)
    return tally, Sketch.of(texts), int(tally.lengths @ tally.weights)
