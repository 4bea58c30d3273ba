"""Teaching a tokenizer a corpus by continuing its training."""

from collections.abc import Iterable, Mapping
from typing import Any

from tokexp.changes import Changes
from tokexp.corpus import describe, documents
from tokexp.counting.cutter import PreTokenSplitter
from tokexp.counting.splits import checked_split
from tokexp.editing.core.cautions import cautions
from tokexp.editing.growers import grower_for
from tokexp.editing.training.policy import checked_policy
from tokexp.editing.training.run import run
from tokexp.editing.training.syllabus import prepared
from tokexp.errors import warn, whole_number
from tokexp.tokenizer import Tokenizer, edited, load


def extend(
    base: Any,
    corpus: Any,
    n_tokens: int,
    *,
    split: str = "keep",
    protect: Any = None,
    runtime: str | None = None,
    parallel: Mapping[str, Any] | None = None,
    min_frequency: int = 0,
    max_length: int = 64,
    scripts: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    multiple_of: int = 1,
    mixed_fragments: bool = False,
    max_digits: int | None = None,
    skip: str | Iterable[str] = (),
) -> Tokenizer:
    """Add `n_tokens` tokens learned from `corpus`, or from its `Counts`.

        new = tokexp.extend("example:llama3", "hindi.txt", 8000, split="marks", protect="english.txt")

    - `base`: a Tokenizer, or anything that `load` takes, such as a Hub id or a folder.
    - `corpus`: a path, a glob, a `Corpus`, a list of `str`, an example such as "example:hi", or `Counts`.
      A dict of those, such as `{"hi": ..., "ta": ...}`, teaches several languages, which count equally.
    - `n_tokens`: how many ids to add. If the corpus gives fewer, a warning says so.
    - `split`: "keep" leaves the pre-tokenizer alone, "marks" keeps combining marks with their letters, and
      "phrases" also lets tokens join words. The last two change the regex of a byte-level tokenizer.
    - `protect`: a corpus whose ids must not change.
    - `runtime`: "llama.cpp" allows only a pre-tokenizer that it has built in. "marks" adopts the nearest.
    - `parallel`: the same lines in a reference language and in each language of `corpus`, as in
      `{"en": lines, "hi": lines, "ta": lines}`. Each row then goes to the language that is worst off.
    - `min_frequency`, `max_length`: learn nothing seen less often, or longer in characters.
    - `scripts`: learn no letters but those of these Unicode scripts, such as "Devanagari".
    - `exclude`: tokens not to learn, as text (`" word"` and `"word"` are two). Others take their rows.
    - `multiple_of`: raise `n_tokens` until the vocabulary's size is a multiple of this.
    - `mixed_fragments`: allow tokens that join a fragment of one character to another character.
    - `max_digits`: learn no token with more digits.
    - `skip`: "blobs" learns nothing from base64 and the like. "private" learns nothing from e-mail
      addresses, keys and long numbers, and no token that occurs only once or twice. A list gives both.
    """
    n_tokens, multiple_of = whole_number("n_tokens", n_tokens), whole_number("multiple_of", multiple_of)
    split, base = checked_split(split, runtime), load(base)
    grower = grower_for(base.spec, "extend")
    policy = checked_policy(
        base.spec, min_frequency, max_length, scripts, exclude, mixed_fragments, max_digits, skip
    )
    budget = n_tokens + -(len(base) + n_tokens) % multiple_of
    protected = None if protect is None else documents(protect, name="protect")  # fails before the long part
    syllabus = prepared(PreTokenSplitter(base.spec, split, runtime), policy, corpus, parallel)
    done = run(grower, base, syllabus, protected, budget, multiple_of)

    # These hold for any budget of this run, so `with_budget` keeps them.
    chain = [*done.lasting_warnings, *cautions(base, done.grown.spec, protect)]
    history = done.history._replace(lasting_notes=[*chain, *done.lasting_notes])
    for message in (*done.warnings, *chain):
        warn(message)
    sizes = _size_notes(len(base), len(done.grown), n_tokens, multiple_of)
    notes = (*done.warnings, *history.lasting_notes, *done.notes, *sizes)
    return edited(
        base,
        done.grown,
        Changes("extend", done.rows, notes, details=history._asdict() | done.details),
        corpus=syllabus.description,
        n_tokens=n_tokens,
        **syllabus.arguments(),
        protect=None if protect is None else describe(protect),
        **policy.arguments(),
        multiple_of=multiple_of,
        trained_on=syllabus.sketch.to_json(),
    )


def _size_notes(old_size: int, size: int, n_tokens: int, multiple_of: int) -> list[str]:
    if size % multiple_of:
        return [f"Too few tokens could be learned to reach a multiple of {multiple_of:,}."]
    if multiple_of > 1 and size != old_size + n_tokens:
        return [f"This run ended at {size:,} ids, which is a multiple of {multiple_of:,}."]
    return []
