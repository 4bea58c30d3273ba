"""A smaller vocabulary from a finished run of `extend`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from tokexp.editing.training.history import NO_PART, History, truncated
from tokexp.editing.training.waste import privacy_warnings
from tokexp.encoding.unknowns import lost_characters
from tokexp.errors import TokexpError, warn, whole_number
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, load


def with_budget(tok: Any, n_tokens: int) -> Tokenizer:
    """The result of `extend` with only its best `n_tokens` new tokens, without training again.

    `tok` may have been saved and loaded since. Tokens keep their order, and mostly their ids: phrases, and
    the tokens of a run with `parallel`, move down to close the gaps.

        small = tokexp.with_budget(tokexp.extend("example:llama3", "example:el", 2000), 500)
    """
    tok = load(tok)
    history = History.read(tok)
    n_tokens, learned = whole_number("n_tokens", n_tokens), history.learned
    if n_tokens > learned:
        raise TokexpError(
            f"n_tokens is {n_tokens:,}, but this run of extend added {learned:,}. Ask for at most that many."
        )
    head = history.head(n_tokens)
    new_id: dict[int | None, int] = {old: new for new, old in enumerate(head.ids())}
    kept = {result for _, _, result, _ in head.steps}
    steps = [[*(new_id.get(index, NO_PART) for index in ids), seen] for *ids, seen in head.steps]
    rows = tuple(row._replace(id=new_id[row.id]) for row in tok.changes.rows if row.id in kept)
    spec = truncated(tok.spec, history, n_tokens)
    losses = list(_losses(spec, (row.text for row in tok.changes.rows if row.id not in kept)))
    for message in losses:
        warn(message)
    changes = replace(
        tok.changes,
        rows=rows,
        notes=(
            f"These are the best {n_tokens:,} of a run of {learned:,} tokens.",
            *losses,
            *privacy_warnings(rows),
            *history.lasting_notes,
        ),
        details=head._replace(steps=steps)._asdict(),
    )
    recipe = (*tok.recipe[:-1], *({**step, "budget": n_tokens} for step in tok.recipe[-1:]))
    return Tokenizer(spec, changes, recipe)


def _losses(spec: Spec, dropped: Iterable[str]) -> Iterator[str]:
    """The rows that are dropped may have been the only ones to spell some characters."""
    if lost := lost_characters(spec, dict.fromkeys("".join(dropped))):
        yield (
            f"At this budget there is no token for {len(lost):,} of the corpus's characters, such as "
            f"{lost[0]!r}, and text that holds them is damaged. Raise n_tokens."
        )
