"""Teaching a tokenizer a corpus in the rows of the tokens that it needs least."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from tokexp.changes import Changes
from tokexp.corpus import CorpusLike
from tokexp.counting.pre_tokens import PreTokenSplitter
from tokexp.counting.splits import checked_split
from tokexp.counting.tally import Tally
from tokexp.editing.algorithms import Algorithm, algorithm_for
from tokexp.editing.core.learning import Policy
from tokexp.editing.core.notes import finish_edit
from tokexp.editing.core.protection import Protected, read_protected
from tokexp.editing.core.removal import NEW_DECODER, KeptText, PruneInputs, removal_row, with_decoder
from tokexp.editing.core.renumber import renumbered, without
from tokexp.editing.training.data import TrainingCorpus, TrainingData, read_corpora
from tokexp.editing.training.run import Run, run
from tokexp.encoding.batch import TokenBatch
from tokexp.encoding.scripts import scripts_of
from tokexp.errors import TokexpError, plural, whole_number
from tokexp.model.undertrained import undertrained
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, TokenizerLike, load

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_HARMED_SHARE = 0.1  # of a script's tokens
_FEWEST_TOKENS = 5  # a script with fewer had no real support to lose
_SCRIPTS_NAMED = 5
_ALL_NEEDED = (
    "the rest of the vocabulary is bytes, single characters, special or protected tokens, or what those are "
    "built from. tokexp.extend adds rows instead."
)


def replace(
    base: TokenizerLike,
    corpus: TrainingCorpus,
    n_tokens: int,
    *,
    keep: CorpusLike,
    split: str = "keep",
    protect: CorpusLike | None = None,
    runtime: str | None = None,
    model: "PreTrainedModel | None" = None,
    parallel: Mapping[str, CorpusLike] | None = None,
    min_frequency: int = 0,
    max_length: int = 64,
    scripts: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    mixed_fragments: bool = False,
    max_digits: int | None = None,
    skip: str | Iterable[str] = "private",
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
    algorithm, decodable = algorithm_for(base.spec, "replace"), with_decoder(base.spec, "replace")
    policy = Policy(min_frequency, max_length, scripts, exclude, mixed_fragments, max_digits, skip)
    kept, protected = KeptText(keep, "keep"), read_protected(base, protect)
    untrained = {} if model is None else undertrained(base, model)
    data = read_corpora(PreTokenSplitter(base.spec, split, runtime), policy, corpus, parallel)

    spared = {index for _, batch in protected for index in np.unique(batch.ids).tolist()}
    counted = Tally.sum([language.text.words for language in data.languages])
    costs, _ = algorithm.cheapest(base, PruneInputs(kept, counted, spared, untrained), n_tokens)
    retired, done = _exchange(algorithm, decodable, data, protected, list(costs))
    # If ids 1 and 3 of five were retired, the run's result holds the tokens for the ids 0 2 4 1 3, in order.
    final_ids = [*np.delete(np.arange(len(base)), retired).tolist(), *sorted(retired)]
    spec = renumbered(done.grown.spec, np.argsort(final_ids).tolist())

    rows = []  # each retired token, directly above its successor
    for row in done.rows:
        index = final_ids[row.id or 0]
        if row.action == "added":
            old = removal_row("retired", base.spec, index, costs[index], "keep or corpus")
            rows.append(old._replace(reason="hardly trained by the model") if index in untrained else old)
        rows.append(row._replace(id=index))
    notes = [*done.history.lasting_notes, *done.notes, *[NEW_DECODER] * (decodable is not base.spec)]
    notes.append(
        f"The meaning of {plural(len(retired), 'id')} has changed: resize_embeddings gives a model new "
        "rows for them, and data that was encoded with the base must be encoded again."
    )
    if model is not None:
        notes.append(
            f"{len(untrained.keys() & retired):,} of the {len(untrained):,} tokens that the model has hardly "
            "trained are retired. Any others are single symbols, or parts of tokens that stay."
        )
    warnings = []
    if len(retired) < n_tokens:
        reason = data.shortfall_reason if len(retired) < len(costs) else _ALL_NEEDED
        warnings.append(f"Only {len(retired):,} of the {n_tokens:,} tokens could be replaced: {reason}")
    warnings += [*done.warnings, *_harmed_scripts(base.spec, retired)]
    arguments = data.arguments() | {"n_tokens": n_tokens, "keep": kept.description}
    arguments["model"] = None if model is None else type(model).__name__
    arguments["trained_on"] = [data.sketch.to_json(), kept.sketch.to_json()]
    changes = Changes("replace", tuple(rows), tuple(notes), details=done.details)
    return finish_edit(base, spec, changes, warnings, protect, **arguments)


def _exchange(
    algorithm: Algorithm, base: Spec, data: TrainingData, protected: Protected, retired: list[int]
) -> tuple[list[int], Run]:
    """Remove the tokens `retired` and learn as many. If the corpus has fewer to give, fewer are removed."""
    while True:
        # An id moves down by the number of retired ids below it.
        below = np.searchsorted(sorted(retired), np.arange(len(base.tokens))).astype(np.int32)
        moved = [(texts, TokenBatch(old.ids - below[old.ids], old.offsets)) for texts, old in protected]
        # A retired token that came back would have another id.
        banned = frozenset(base.tokens[index] or "" for index in retired)
        done = run(algorithm, Tokenizer(without(base, retired)[0]), data, moved, len(retired), banned=banned)
        if done.history.learned == len(retired):
            return retired, done
        if done.history.learned > len(retired):
            raise TokexpError(
                f'With runtime="llama.cpp", {base.name} needs {plural(done.history.repair_rows, "row")} to '
                "keep its old tokens, and replace must take them from n_tokens. Raise it well above that."
            )
        retired = retired[: done.history.learned]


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
        losses = ", ".join(f"{name} {lost[name]:,} of {had[name]:,}" for name in harmed[:_SCRIPTS_NAMED])
        more = f", and {len(harmed) - _SCRIPTS_NAMED} more" * (len(harmed) > _SCRIPTS_NAMED)
        yield (
            f"These scripts lose many of their tokens: {losses}{more}. Their languages may get much longer. "
            "To spare one, add text in it to keep."
        )
