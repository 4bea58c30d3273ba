"""Teaching a tokenizer a corpus in the rows of the tokens that it needs least."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np

from tokexp.changes import Change, Changes
from tokexp.corpus import describe
from tokexp.counting.cutter import PreTokenSplitter
from tokexp.counting.splits import checked_split
from tokexp.counting.tally import Tally
from tokexp.editing.core.cautions import cautions
from tokexp.editing.core.protection import Protected, Protection, read_protected
from tokexp.editing.core.removal import NEW_DECODER, KeptText, PruneInputs, removal_reason, with_decoder
from tokexp.editing.core.renumber import renumbered, without
from tokexp.editing.growers import Grower, grower_for
from tokexp.editing.training.policy import checked_policy
from tokexp.editing.training.run import Run, run
from tokexp.editing.training.syllabus import Syllabus, prepared
from tokexp.encoding.batch import TokenBatch
from tokexp.encoding.scripts import scripts_of
from tokexp.errors import warn, whole_number
from tokexp.model.undertrained import undertrained
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, edited, encoder_of, load

_HARMED_SHARE = 0.1  # of a script's tokens
_FEWEST_TOKENS = 5  # a script with fewer had no real support to lose
_SCRIPTS_NAMED = 5


def replace(
    base: Any,
    corpus: Any,
    n_tokens: int,
    *,
    keep: Any,
    split: str = "keep",
    protect: Any = None,
    runtime: str | None = None,
    model: Any = None,
    parallel: Mapping[str, Any] | None = None,
    min_frequency: int = 0,
    max_length: int = 64,
    scripts: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    mixed_fragments: bool = False,
    max_digits: int | None = None,
    skip: str | Iterable[str] = (),
) -> Tokenizer:
    """Retire `n_tokens` tokens, and give their ids to tokens learned from `corpus`. No other id changes.

        new = tokexp.replace("example:llama3", "estonian.txt", 8000, keep="english.txt")

    - `keep`: a corpus of all that the tokenizer should stay good at. The tokens that go are those whose loss
      lengthens `keep` and `corpus` least, so a language that neither holds can lose all of its own.
    - `model`: the base's transformers model. The tokens that it has hardly trained then go first.

    The other arguments are those of `extend`. `.changes.successors` has each retired token beside the new
    one. `resize_embeddings` then gives the model's reused rows their new values.
    """
    n_tokens = whole_number("n_tokens", n_tokens)
    split, base = checked_split(split, runtime), load(base)
    grower, decodable = grower_for(base.spec, "replace"), with_decoder(base.spec, "replace")
    policy = checked_policy(
        base.spec, min_frequency, max_length, scripts, exclude, mixed_fragments, max_digits, skip
    )
    reading = KeptText(keep, "keep")
    untrained = {} if model is None else undertrained(base, model)
    protected = [] if protect is None else read_protected(encoder_of(base), protect)
    syllabus = prepared(PreTokenSplitter(base.spec, split, runtime), policy, corpus, parallel)

    spared = {index for _, batch in protected for index in np.unique(batch.ids).tolist()}
    counted = Tally.sum([language.words for language in syllabus.languages])
    costs, _ = grower.cheapest(base, PruneInputs(reading, counted, spared, untrained), n_tokens)
    retired, done = _exchanged(grower, decodable, syllabus, protected, list(costs))
    spec, heirs = _in_retired_rows(done.grown.spec, retired)

    warnings = [*_shortfall(syllabus, n_tokens, len(costs), len(retired)), *done.warnings]
    warnings += [*done.lasting_warnings, *_harmed_scripts(base.spec, retired), *cautions(base, spec, protect)]
    for message in warnings:
        warn(message)
    notes = [*warnings, *done.lasting_notes, *done.notes, *[NEW_DECODER] * (decodable is not base.spec)]
    notes.append(
        f"{len(retired):,} ids have a new meaning: resize_embeddings gives a model new rows for them, and "
        "data that was encoded with the base must be encoded again."
    )
    if model is not None:
        gone = len(untrained.keys() & retired)
        notes.append(
            f"{gone:,} of the {len(untrained):,} tokens that the model has hardly trained are "
            "retired. Any others are single symbols, or parts of tokens that stay."
        )
    rows = _rows(base.spec, done.rows, heirs, {index: costs[index] for index in retired}, untrained)
    return edited(
        base,
        spec,
        Changes("replace", tuple(rows), tuple(notes), details=done.details),
        corpus=syllabus.description,
        n_tokens=n_tokens,
        keep=reading.description,
        **syllabus.arguments(),
        protect=None if protect is None else describe(protect),
        model=None if model is None else type(model).__name__,
        **policy.arguments(),
        trained_on=[syllabus.sketch.to_json(), reading.sketch.to_json()],
    )


def _exchanged(
    grower: Grower, base: Spec, syllabus: Syllabus, protected: Protected, retired: list[int]
) -> tuple[list[int], Run]:
    """Remove the tokens `retired` and learn as many. If the corpus has fewer to give, fewer are removed."""
    texts = list(chain.from_iterable(texts for texts, _ in protected)) or None
    while True:
        smaller, _ = without(base, retired)
        # An id moves down by the number of retired ids below it.
        moved = [
            (
                chunk,
                TokenBatch(
                    batch.ids - np.searchsorted(sorted(retired), batch.ids).astype(np.int32), batch.offsets
                ),
            )
            for chunk, batch in protected
        ]
        Protection(smaller, protected=moved).verify(smaller)
        # A retired token that came back would have moved to another id.
        banned = syllabus.policy.banned | {base.tokens[index] or "" for index in retired}
        strict = syllabus._replace(policy=dataclasses.replace(syllabus.policy, banned=banned))
        done = run(grower, Tokenizer(smaller), strict, texts, len(retired))
        if done.history.learned == len(retired):
            return retired, done
        retired = retired[: done.history.learned]


def _in_retired_rows(grown: Spec, retired: Collection[int]) -> tuple[Spec, list[int]]:
    """`grown` with the survivors at their old ids and the new tokens in the gaps; and where each id went.

    If ids 1 and 3 of five were retired, then `grown` holds the tokens for the ids 0 2 4 1 3, in that order.
    """
    gaps = np.array(sorted(retired), np.int64)
    final_ids = np.concatenate([np.delete(np.arange(len(grown.tokens)), gaps), gaps])
    return renumbered(grown, np.argsort(final_ids).tolist()), final_ids.tolist()


def _rows(
    base: Spec,
    learned: Iterable[Change],
    final_ids: list[int],
    costs: Mapping[int, float],
    untrained: Collection[int],
) -> Iterator[Change]:
    """Each retired token, directly above its successor."""
    for row in learned:
        index = final_ids[row.id or 0]
        if index in costs:
            is_untrained = index in untrained
            reason = (
                "hardly trained by the model"
                if is_untrained
                else removal_reason(costs[index], "keep or corpus")
            )
            yield Change("retired", base.tokens[index] or "", base.token_text(index), index, reason)
        yield row._replace(id=index)


def _shortfall(syllabus: Syllabus, n_tokens: int, removable: int, replaced: int) -> Iterator[str]:
    only = f"Only {replaced:,} of the {n_tokens:,} tokens could be replaced"
    if replaced < removable:
        advice = syllabus.how_to_learn_more()
        yield f"{only}: the corpus has no more to learn that the options allow. {advice}"
    elif replaced < n_tokens:
        yield (
            f"{only}. The rest of the vocabulary is bytes, single characters, special or protected tokens, "
            "or what those are built from. tokexp.extend adds rows instead."
        )


def _harmed_scripts(base: Spec, retired: Collection[int]) -> Iterator[str]:
    ids = np.flatnonzero(base.ordinary).tolist()
    texts = {index: base.token_bytes(index).decode(errors="ignore") for index in ids}
    script_of = scripts_of("".join(texts.values()))

    def counted(ids: Iterable[int]) -> Counter[str]:
        """A token belongs to the script of its first letter."""
        scripts = (next(filter(None, map(script_of.get, texts[index])), None) for index in ids)
        return Counter(filter(None, scripts))

    had, lost = counted(texts), counted(retired)
    harmed = [name for name, n in lost.most_common() if n >= max(_FEWEST_TOKENS, _HARMED_SHARE * had[name])]
    if harmed:
        losses = ", ".join(
            f"{name} {lost[name]:,} of {had[name]:,}" for name in islice(harmed, _SCRIPTS_NAMED)
        )
        more = f", and {len(harmed) - _SCRIPTS_NAMED} more scripts" * (len(harmed) > _SCRIPTS_NAMED)
        yield (
            f"These scripts lose many of their tokens: {losses}{more}. Their languages may get much longer. "
            "To spare one, add text in it to keep."
        )
