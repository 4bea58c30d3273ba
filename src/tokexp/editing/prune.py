"""Removing the tokens that a corpus needs least."""

from collections import Counter

from tokexp.changes import Changes
from tokexp.corpus import CorpusLike
from tokexp.editing.algorithms import algorithm_for
from tokexp.editing.core.notes import finish_edit
from tokexp.editing.core.removal import NEW_DECODER, KeptText, PruneInputs, removal_row, with_decoder
from tokexp.editing.core.renumber import without
from tokexp.encoding.scripts import scripts_of
from tokexp.encoding.unknowns import can_lose_text, lost_characters
from tokexp.errors import TokexpError, plural, whole_number
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, TokenizerLike, load

_MUCH_GROWTH = 0.1


def prune(
    base: TokenizerLike, corpus: CorpusLike, n_tokens: int | None = None, *, size: int | None = None
) -> Tokenizer:
    """Remove the tokens whose loss lengthens `corpus` least, and renumber the rest.

        small = tokexp.prune("google-t5/t5-small", "example:en", size=8000)

    - `corpus`: any corpus, or a dict of them by language, which then count equally.
    - `n_tokens`: how many tokens to remove. No text becomes unknown.
    - `size`: how many ids to leave, in place of `n_tokens`. Characters that the corpus lacks go before any
      token that it uses, and `.changes` says which scripts can no longer be spelled.

    Bytes, printable ASCII and special tokens stay, and in BPE a token goes only after all that are built from
    it. A number that cannot be met is an error.
    `.changes.id_map` maps the old id of each kept token to its new.
    """
    if (n_tokens is None) == (size is None):
        raise TokexpError("prune needs either n_tokens, the number to remove, or size, the number to keep.")
    base = load(base)
    wanted = whole_number("n_tokens", n_tokens) if size is None else len(base) - whole_number("size", size)
    if wanted < 0:
        raise TokexpError(f"size is {size:,}, but {base.spec.name} has only {len(base):,} ids. Give less.")
    algorithm, decodable = algorithm_for(base.spec, "prune"), with_decoder(base.spec, "prune")
    text = KeptText(corpus, "corpus")
    costs, total = algorithm.cheapest(base, PruneInputs(text, drops_characters=size is not None), wanted)
    if len(costs) < wanted:
        raise TokexpError(_too_many(base.spec, len(costs), n_tokens))
    spec, id_map = without(decodable, costs)

    rows = tuple(removal_row("removed", base.spec, *each, "the corpus") for each in costs.items())
    missing = lost_characters(spec, sorted({char for row in rows for char in row.text}))
    lost = sorted({*missing} - {*lost_characters(base.spec, missing)})
    by_size = Counter(scripts_of(lost).values()).most_common()
    scripts = [name for name, _ in by_size if name not in text.scripts]
    growth = sum(costs.values()) / max(1, total)
    notes = [
        f"The corpus grows by about {growth:.2%}. Another language or domain may grow by far more.",
        "Ids have changed: resize_embeddings moves a model's rows to match.",
        *[NEW_DECODER] * (decodable is not base.spec),
    ]
    if lost:
        named = f" These scripts can no longer be spelled: {', '.join(scripts)}." if scripts else ""
        notes.append(f"No token is left for {plural(len(lost), 'character')} that the corpus lacks.{named}")
    warnings = []
    if size is None and growth > _MUCH_GROWTH and _is_mostly_characters(spec):
        warnings.append(
            f"The corpus grows by {growth:.0%}, because most of the ids that are left are single characters. "
            f"With size={len(spec.tokens)} in place of n_tokens, those that it lacks make room for its words."
        )
    changes = Changes("prune", rows, tuple(notes), id_map, {"lost_scripts": scripts} if lost else {})
    asked = {"n_tokens": wanted} if size is None else {"size": len(spec.tokens)}
    arguments = {"corpus": text.description, **asked, "trained_on": text.sketch.to_json()}
    return finish_edit(base, spec, changes, warnings, None, **arguments)


def _too_many(spec: Spec, removable: int, n_tokens: int | None) -> str:
    left = len(spec.tokens) - removable
    if n_tokens is None:
        return (
            f"{spec.name} cannot go below {left:,} ids: those are bytes, special tokens, printable ASCII and "
            "the corpus's own characters. Raise size, to well above that if words are to stay whole."
        )
    advice = "Lower n_tokens"
    if can_lose_text(spec) and not spec.rules.byte_level:
        advice += f", or pass size={max(len(spec.tokens) - n_tokens, 1)}, which may drop unused characters"
    return (
        f"Only {removable:,} of the {n_tokens:,} tokens can be removed from {spec.name}. The other {left:,} "
        f"are bytes, single characters and special tokens, or what those are built from. {advice}."
    )


def _is_mostly_characters(spec: Spec) -> bool:
    singles = sum(len(spec.token_text(index).strip()) == 1 for index in spec.vocab.values())
    return can_lose_text(spec) and not spec.rules.byte_level and 2 * singles > len(spec.tokens)
