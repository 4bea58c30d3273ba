"""How each kind of model gains and loses tokens. The modules `bpe` and `lookup` both fit `Algorithm`."""

from collections.abc import Iterable
from typing import Protocol

from tokexp.editing import bpe, lookup
from tokexp.editing.core.append import require_editable
from tokexp.editing.core.draft import Draft
from tokexp.editing.core.learning import Counted, Growth, Policy
from tokexp.editing.core.protection import Start
from tokexp.editing.core.removal import PruneInputs
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer


class Algorithm(Protocol):
    def learn(self, start: Start, text: Counted, policy: Policy, n_rows: int, multiple_of: int) -> Growth:
        """`start` with its `n_rows` best new tokens or, if there are fewer, as many as keep it a multiple."""

    def new_draft(self, start: Start, wanted: Iterable[str], as_terms: bool) -> Draft:
        """A draft of `start` that can take any of the tokens `wanted`."""

    def cheapest(self, tok: Tokenizer, inputs: PruneInputs, n_tokens: int) -> tuple[dict[int, float], float]:
        """The ids that the text needs least, each with the tokens that its loss adds; and the text's tokens.

        Any first few of the ids can go without the others.
        """


def algorithm_for(spec: Spec, edit: str) -> Algorithm:
    """Raises a TokexpError if `edit` cannot work on this tokenizer."""
    require_editable(spec, edit)
    return bpe if spec.rules.has_merges else lookup
