"""Edits of BPE models: continued training, and pruning."""

from collections.abc import Iterable

from tokexp.editing.bpe.prune import cheapest as cheapest
from tokexp.editing.bpe.train import learn as learn
from tokexp.editing.core.draft import Draft
from tokexp.editing.core.protection import Start


def new_draft(start: Start, wanted: Iterable[str], as_terms: bool) -> Draft:
    return Draft(start.spec, start.forbids)
