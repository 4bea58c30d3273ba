"""Teaching a tokenizer a corpus by continuing its training, and smaller vocabularies from the same run."""

from collections.abc import Iterable, Mapping

from tokexp.changes import Changes
from tokexp.corpus import CorpusLike
from tokexp.counting.pre_tokens import PreTokenSplitter
from tokexp.counting.splits import checked_split
from tokexp.editing.algorithms import algorithm_for
from tokexp.editing.core.learning import Policy
from tokexp.editing.core.notes import finish_edit
from tokexp.editing.core.protection import read_protected
from tokexp.editing.training.data import TrainingCorpus, read_corpora
from tokexp.editing.training.history import NO_PART, History, truncated
from tokexp.editing.training.run import privacy_warning, run
from tokexp.encoding.unknowns import lost_characters
from tokexp.errors import TokexpError, warn, whole_number
from tokexp.tokenizer import Tokenizer, TokenizerLike, load


def extend(
    base: TokenizerLike,
    corpus: TrainingCorpus,
    n_tokens: int,
    *,
    split: str = "keep",
    protect: CorpusLike | None = None,
    runtime: str | None = None,
    parallel: Mapping[str, CorpusLike] | None = None,
    min_frequency: int = 0,
    max_length: int = 64,
    scripts: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    multiple_of: int = 1,
    mixed_fragments: bool = False,
    max_digits: int | None = None,
    skip: str | Iterable[str] = "private",
) -> Tokenizer:
    """Add `n_tokens` tokens learned from `corpus`, or from its `Counts`.

        new = tokexp.extend("example:llama3", "hindi.txt", 8000, split="marks")

    - `base`: a Tokenizer, or anything that `load` takes, such as a Hub id or a folder.
    - `corpus`: a path, a glob, a `Corpus`, a list of `str`, an example such as "example:hi", or `Counts`.
      A dict of those, such as `{"hi": ..., "ta": ...}`, teaches several languages, which count equally.
    - `n_tokens`: how many ids to add. A warning says so if the number that is added differs.
    - `split`: "keep" leaves the pre-tokenizer alone, "marks" keeps combining marks with their letters, and
      "phrases" also lets tokens join words. The last two change the regex of a byte-level tokenizer.
    - `protect`: a corpus whose ids stay as they are. If they cannot, that is an error.
    - `runtime`: "llama.cpp" allows only a pre-tokenizer that it has built in. "marks" adopts the nearest.
    - `parallel`: the same lines in a reference language and in each language of `corpus`, as in
      `{"en": lines, "hi": lines, "ta": lines}`. Each row then goes to the language that is worst off.
    - `min_frequency`, `max_length`: learn nothing seen less often, or longer in characters.
    - `scripts`: learn no letters but those of these Unicode scripts, such as "Devanagari". After a corpus in
      another script than Latin, no new token applies to ASCII text unless this names "Latin".
    - `exclude`: tokens not to learn, as text (`" word"` and `"word"` are two). Others take their rows.
    - `multiple_of`: raise `n_tokens` until the vocabulary's size is a multiple of this.
    - `mixed_fragments`: allow tokens that join a fragment of one character to another character.
    - `max_digits`: learn no token with more digits. With `skip="private"` it is 4 unless given.
    - `skip`: "private" learns nothing from e-mail addresses, keys, long numbers and base64, and no token
      that occurs only once or twice. "blobs" leaves out only base64 and the like, and `()` nothing.
    """
    n_tokens, multiple_of = whole_number("n_tokens", n_tokens), whole_number("multiple_of", multiple_of)
    split, base = checked_split(split, runtime), load(base)
    algorithm = algorithm_for(base.spec, "extend")
    policy = Policy(min_frequency, max_length, scripts, exclude, mixed_fragments, max_digits, skip)
    protected = read_protected(base, protect)
    data = read_corpora(PreTokenSplitter(base.spec, split, runtime), policy, corpus, parallel)
    padding = -(len(base) + n_tokens) % multiple_of
    done = run(algorithm, base, data, protected, n_tokens + padding, multiple_of)

    notes, size = [*done.history.lasting_notes, *done.notes], len(done.grown)
    if size % multiple_of:
        notes.append(f"Too few tokens could be learned to reach a multiple of {multiple_of:,}.")
    elif multiple_of > 1 and size != len(base) + n_tokens:
        notes.append(f"This run ended at {size:,} ids, which is a multiple of {multiple_of:,}.")
    changes = Changes("extend", done.rows, tuple(notes), details=done.history._asdict() | done.details)
    arguments = {"n_tokens": n_tokens, "multiple_of": multiple_of, "trained_on": data.sketch.to_json()}
    return finish_edit(base, done.grown, changes, done.warnings, protect, **data.arguments(), **arguments)


def with_budget(tok: TokenizerLike, n_tokens: int) -> Tokenizer:
    """The result of `extend` with only its best `n_tokens` new tokens, without training again.

    `tok` may have been saved and loaded since. Tokens keep their order, and mostly their ids: phrases, and
    the tokens of a run with `parallel`, move down to close the gaps.

        small = tokexp.with_budget(tokexp.extend("example:llama3", "example:hi", 2000), 500)
    """
    tok, n_tokens = load(tok), whole_number("n_tokens", n_tokens)
    history = History.read(tok)
    if n_tokens > history.learned:
        raise TokexpError(
            f"n_tokens is {n_tokens:,}, but this run of extend added {history.learned:,}. Ask for no more."
        )
    if n_tokens <= history.repair_rows:
        raise TokexpError(
            f"n_tokens is {n_tokens:,}, but the first {history.repair_rows:,} rows of this run only keep the "
            "base's own tokens working in llama.cpp. Ask for more."
        )
    head, spec = history.head(n_tokens), truncated(tok.spec, history, n_tokens)
    new_id: dict[int | None, int] = {old: new for new, old in enumerate(head.ids())}
    kept = set(head.results)
    steps = [[*(new_id.get(index, NO_PART) for index in ids), seen] for *ids, seen in head.steps]
    rows = tuple(row._replace(id=new_id[row.id]) for row in tok.changes.rows if row.id in kept)
    notes = [f"These are the best {n_tokens:,} of a run of {history.learned:,} tokens."]
    dropped = "".join(row.text for row in tok.changes.rows if row.id not in kept)
    if lost := lost_characters(spec, dict.fromkeys(dropped)):
        notes.append(
            f"At this budget there is no token for {len(lost):,} of the corpus's characters, such as "
            f"{lost[0]!r}, and text that holds them is damaged. Raise n_tokens."
        )
        warn(notes[-1])
    notes += [*privacy_warning(rows), *history.lasting_notes]
    recipe = (*tok.recipe[:-1], *({**step, "budget": n_tokens} for step in tok.recipe[-1:]))
    details = head._replace(steps=steps)._asdict()
    return Tokenizer(spec, Changes("extend", rows, tuple(notes), details=details), recipe)
