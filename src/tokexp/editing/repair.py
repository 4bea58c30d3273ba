"""Making the tokens that a vocabulary already has reachable by merges."""

import math
from collections.abc import Iterator

from tokexp.changes import Changes
from tokexp.editing.core.append import require_editable
from tokexp.editing.core.draft import Draft, build_unreachable
from tokexp.editing.core.notes import finish_edit
from tokexp.editing.core.renumber import misplaced, with_ids_fixed
from tokexp.encoding.reachability import unreachable
from tokexp.encoding.reference import merge_by
from tokexp.errors import TokexpError, plural
from tokexp.formats.hf_added import CLASHING_IDS
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, TokenizerLike, load

Merges = dict[tuple[str, ...], float]  # the priority of each pair


def repair(tok: TokenizerLike) -> Tokenizer:
    """Make every token reachable by merges alone, adding as few intermediate tokens as it can.

    No id moves. Added tokens that the file would lose to an id clash keep the ids that it declares, and the
    post-processor and padding are pointed at the ids that their tokens have. A token that no text could ever
    produce, such as one that crosses a pre-tokenizer boundary, is listed in `.changes` with the reason.

        fixed = tokexp.repair("example:llama3")
    """
    base = load(tok)
    spec = base.spec
    if not spec.rules.has_merges:
        raise TokexpError(
            f"repair needs a BPE tokenizer, but {spec.name} is a {spec.rules.label} model, which has no "
            "merges to repair. tokexp.prune removes the tokens that are never used."
        )
    require_editable(spec, "repair")
    draft = Draft(spec)
    outcomes = build_unreachable(draft)
    fixed = with_ids_fixed(draft.finish())
    rows = (*outcomes, *draft.added(fixed, {}))
    added = f"Added {plural(len(draft.merges), 'merge')} and {plural(len(draft.rows), 'row')}; no id moved."
    failed = sum(row.action == "skipped" for row in outcomes)
    warning = f"{plural(failed, 'token')} cannot be repaired; .changes.table gives the reasons."
    changes = Changes("repair", rows, (added, *_id_notes(spec)))
    return finish_edit(base, fixed, changes, [warning] if failed else [])


def _id_notes(spec: Spec) -> Iterator[str]:
    if clashing := spec.presets.get(CLASHING_IDS):
        yield f"The file's declared ids are now kept for {plural(len(clashing), 'added token')}."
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


def two_piece_pass(tok: TokenizerLike) -> Tokenizer:
    """The usual shortcut, to compare `repair` with: a merge for each token that ends in two parts."""
    base = load(tok)
    draft = Draft(base.spec)
    for parts in [draft.parts(base.id_to_token(index)) for index in unreachable(base.spec)]:
        if len(parts) == 2 and all(part in draft.ids for part in parts):
            draft.add_merge(*parts)
    note = f"Added {plural(len(draft.merges), 'merge')}."
    return finish_edit(base, draft.finish(), Changes("two_piece_pass", notes=(note,)))
