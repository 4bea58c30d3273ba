"""Making the tokens that a vocabulary already has reachable by merges."""

import math
from collections.abc import Iterator
from typing import Any

from tokexp.changes import Change, Changes
from tokexp.editing.core.append import require_merges
from tokexp.editing.core.cautions import cautions
from tokexp.editing.core.draft import Draft
from tokexp.editing.core.renumber import misplaced, with_ids_settled
from tokexp.encoding.reachability import obstacles, unreachable
from tokexp.encoding.reference import merge_by
from tokexp.errors import warn
from tokexp.formats.hf_added import CLASHING_IDS
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, edited, load

Merges = dict[tuple[str, ...], float]  # the priority of each pair


def repair(tok: Any) -> Tokenizer:
    """Make every token reachable by merges alone, adding as few intermediate tokens as it can.

    No id moves. Added tokens that the file would lose to an id clash keep the ids that it declares, and the
    post-processor and padding are pointed at the ids that their tokens have. A token that no text could ever
    produce, such as one that crosses a pre-tokenizer boundary, is listed in `.changes` with the reason.

    `tok` is a Tokenizer or anything that `load` takes.

        mended = tokexp.repair("example:llama3")
    """
    base = load(tok)
    spec = base.spec
    require_merges(spec, "repair")
    dead = [spec.tokens[index] or "" for index in unreachable(spec)]
    draft = Draft(spec)
    failed = obstacles(spec, dead)
    failed |= draft.build_all([token for token in dead if token not in failed])
    mended = with_ids_settled(draft.finish())

    def outcome(token: str) -> Change:
        action, reason = (
            ("skipped", failed[token]) if token in failed else ("repaired", "merges now build it")
        )
        return Change(action, token, spec.token_text(spec.vocab[token]), spec.vocab[token], reason)

    notes = [f"{len(draft.merges):,} merges and {len(draft.rows):,} rows were added, and no id moved."]
    notes += _id_notes(spec)
    warnings = list(cautions(base, mended)) if draft.merges else []
    if failed:
        warnings.append(f"{len(failed):,} tokens cannot be mended; .changes.table gives the reasons.")
    for message in warnings:
        warn(message)
    rows = (*map(outcome, dead), *draft.added(mended, {}))
    return edited(base, mended, Changes("repair", rows, (*notes, *warnings)))


def _id_notes(spec: Spec) -> Iterator[str]:
    if clashing := spec.presets.get(CLASHING_IDS):
        yield f"{len(clashing):,} added tokens now keep the ids that the file declared for them."
    for (name, index), own in misplaced(spec).items():
        yield (
            f"The post-processor or padding inserted {name!r} as {index}, and now does as {own}, the id "
            "that it has. Check that the model's row for it is there too."
        )


def repair_steps(token: str, merges: Merges) -> Iterator[tuple[str, ...]]:
    """Add to `merges` until they build `token`, and yield its parts at each turn."""
    parts = tuple(token)
    while True:
        for step in merge_by(lambda *pair: merges.get(pair, math.inf), parts):
            parts = step.symbols
        yield parts
        if len(parts) == 1:
            return
        # A merge that goes last cannot break a token that worked before.
        merges[parts[0], parts[1]] = max(merges.values(), default=0) + 1


def two_piece_pass(tok: Any) -> Tokenizer:
    """The usual shortcut, to compare `repair` with: a merge for each token that ends in two parts."""
    base = load(tok)
    require_merges(base.spec, "two_piece_pass")
    draft = Draft(base.spec)
    for parts in [draft.parts(base.id_to_token(index)) for index in unreachable(base.spec)]:
        if len(parts) == 2 and all(part in draft.ids for part in parts):
            draft.add_merge(*parts)
    note = f"{len(draft.merges):,} merges were added."
    return edited(base, draft.finish(), Changes("two_piece_pass", notes=(note,)))
