"""From counted pre-tokens to a grown vocabulary: characters, then words, then phrases.

Each stage trains on what the real encoder gives after the stages before it, and may fill the whole budget.
All their steps then compete by gain, so the switch from words to phrases falls wherever a phrase saves more.
No token ranks above its parts, so the first n of that ranking are a working vocabulary for any n. Ids follow
the order of the merges instead, phrases last, because a tiktoken rank file takes an id for its priority.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count, takewhile

import numpy as np
from numpy.typing import NDArray

from tokexp.corpus import map_chunks
from tokexp.counting.tally import Tally
from tokexp.editing.bpe import trainer
from tokexp.editing.core.append import append
from tokexp.editing.core.learning import Counted, Growth, Policy, Step, encode_counted, rounded_down
from tokexp.editing.core.protection import Start
from tokexp.encoding.batch import TokenBatch, offsets_of
from tokexp.spec import PRIORITY, RESULT, Spec
from tokexp.tokenizer import Tokenizer
from tokexp.util.progress import progress

_Runs = tuple[TokenBatch, NDArray[np.float64]]  # runs of ordinary ids that hold a pair, and their weights


def learn(start: Start, text: Counted, policy: Policy, n_rows: int, multiple_of: int) -> Growth:
    spec, allowed, (words, phrases) = start.spec, policy.allows(start), text

    def stage(title: str, earlier: Sequence[Step], tally: Tally, least: float) -> tuple[list[Step], float]:
        tok = Tokenizer(_with_steps(spec, earlier, earlier)) if earlier else start.tok
        # With ignore_merges a whole pre-token needs no merges, but the same word inside a phrase does.
        runs, weights = _encoded(
            tok, _without_dropped(tok.spec, tally), whole=phrases is None or tally is phrases
        )
        steps = trainer.learn(runs, weights, [token or "" for token in tok.spec.tokens], allowed)
        frequent = takewhile(lambda step: step.seen >= least, steps)
        with progress(title, " tokens", frequent, total=n_rows) as bar:
            return list(_within(n_rows, spec, bar)), float(((runs.lengths - 1) * weights).sum())

    missing, least = _missing_symbols(spec, words), policy.least_for_symbols(spec)
    characters = [step for step in missing if step.seen >= least and allowed(step.token)]
    merges, joins = stage("Learning words", characters, words, policy.least)
    single = {step.token for step in characters + merges}
    if phrases is not None:
        to_beat = merges[-1].gain if len(merges) >= n_rows > 0 else 0
        joined, _ = stage("Learning phrases", characters + merges, phrases, max(policy.least, to_beat))
        merges += _capped(joined, merges)
    ranked = sorted(_worthwhile(characters, merges) + merges, key=lambda step: -step.gain)

    possible = min(n_rows, sum(step.token not in spec.vocab for step in ranked))
    steps = list(_within(rounded_down(spec, possible, multiple_of), spec, ranked))
    kept = {step.token for step in steps}
    by_id = sorted(steps, key=lambda step: step.token not in single)
    grown = _with_steps(spec, by_id, [step for step in merges if step.token in kept])
    return Growth(grown, [step for step in steps if not _is_listed(spec, step)], joins)


def _capped(later: Sequence[Step], earlier: Sequence[Step]) -> list[Step]:
    """Steps of a later stage, each valued no higher than its parts."""
    gains = {step.token: step.gain for step in earlier}
    for step in later:
        gains[step.token] = min(step.gain, gains.get(step.left, np.inf), gains.get(step.right, np.inf))
    return [step._replace(gain=gains[step.token]) for step in later]


def _within(n_rows: int, spec: Spec, steps: Iterable[Step]) -> Iterator[Step]:
    """The steps that fill a budget. One that builds an old, unreachable token takes no row."""
    for step in steps if n_rows else ():
        yield step
        n_rows -= step.token not in spec.vocab
        if n_rows == 0:
            return


def _missing_symbols(spec: Spec, words: Tally) -> list[Step]:
    """The bytes or characters of the corpus that the base lacks."""
    if not spec.rules.byte_level:
        least = 0 if spec.byte_fallback else 1  # without fallback, even a one-byte character is worth having
        return [
            Step(char, "", char, seen, seen * max(len(char.encode()) - 1, least))
            for char, seen in words.characters().items()
            # Models rely on the byte ids of line ends and tabs, and SentencePiece refuses NUL.
            if char > " " and char not in spec.vocab
        ]
    totals = dict.fromkeys(map(spec.rules.byte_token, spec.missing_bytes), 0.0)
    for char, seen in words.characters().items() if totals else ():
        for symbol in filter(totals.__contains__, spec.spell(char)):
            totals[symbol] += seen
    return [Step(symbol, "", symbol, seen, seen) for symbol, seen in totals.items() if seen]


def _without_dropped(spec: Spec, tally: Tally) -> Tally:
    """Cut out each character of which encoding drops a byte, so that no token is learned across the gap."""
    if not (spec.rules.byte_level and spec.missing_bytes):
        return tally
    return tally.without(
        each for each in tally.characters() if not all(symbol in spec.vocab for symbol in spec.spell(each))
    )


def _worthwhile(characters: Sequence[Step], merges: Sequence[Step]) -> list[Step]:
    """A one-byte character saves nothing by itself: it is worth as much as the best merge that needs it."""
    rising = sorted(merges, key=lambda step: step.gain)
    best = {part: step.gain for step in rising for part in (step.left, step.right)}
    valued = (step._replace(gain=max(step.gain, best.get(step.token, 0))) for step in characters)
    return [step for step in valued if step.gain > 0]


def _with_steps(spec: Spec, by_id: Sequence[Step], by_priority: Sequence[Step]) -> Spec:
    tokens = [step.token for step in by_id if step.token not in spec.vocab]
    ids = dict(spec.vocab)
    ids.update(zip(tokens, count(len(spec.tokens))))
    merges = [step for step in by_priority if step.right and not _is_listed(spec, step)]
    return append(spec, tokens, [(ids[step.left], ids[step.right], ids[step.token]) for step in merges])


def _is_listed(spec: Spec, step: Step) -> bool:
    """Whether the step is an old merge that a new token lets run. Listing it again would move it."""
    if step.token not in spec.vocab:
        return False
    ids = [spec.vocab.get(token) for token in (step.left, step.right, step.token)]
    return ids in spec.merges[spec.merges[:, RESULT] == ids[RESULT], :PRIORITY].tolist()


def _encoded(tok: Tokenizer, tally: Tally, whole: bool) -> _Runs:
    parts = tally.parts(1 << 19)
    results = map_chunks(partial(_encoded_part, whole=whole), tok, parts)
    with progress("Encoding counts", " parts", results, total=len(parts)) as bar:
        batches, weights = zip(*bar, strict=True)
    lengths = np.concatenate([batch.lengths for batch in batches])
    ids = np.concatenate([batch.ids for batch in batches])
    return TokenBatch(ids, offsets_of(lengths)), np.concatenate(weights)


def _encoded_part(tok: Tokenizer, part: Tally, whole: bool) -> _Runs:
    spec, batch = tok.spec, encode_counted(tok, part, whole)
    is_edge = np.zeros(len(batch.ids) + 1, np.bool_)
    apart = np.flatnonzero(~spec.ordinary[batch.ids])
    is_edge[batch.offsets] = is_edge[apart] = is_edge[apart + 1] = True
    offsets = np.flatnonzero(is_edge)
    sizes = np.diff(offsets)
    has_pair = sizes > 1
    owners = np.searchsorted(batch.offsets, offsets[:-1][has_pair], "right") - 1
    ids = batch.ids[np.repeat(has_pair, sizes)]
    return TokenBatch(ids, offsets_of(sizes[has_pair])), part.weights[owners]
