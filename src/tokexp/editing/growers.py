"""How each kind of model gains and loses tokens. The edits know a kind only through its `Grower`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from tokexp.counting.tally import Tally
from tokexp.editing.bpe import prune as leaves
from tokexp.editing.core.append import require_editable
from tokexp.editing.core.draft import Draft
from tokexp.editing.core.protection import Protection
from tokexp.editing.core.removal import PruneInputs
from tokexp.editing.lookup import prune as pruning
from tokexp.editing.lookup import training
from tokexp.editing.lookup.draft import LookupDraft
from tokexp.editing.training.continuation import Growth, continue_training
from tokexp.editing.training.policy import Policy
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer


class Grower(ABC):
    @abstractmethod
    def learn(
        self,
        start: Tokenizer,
        protection: Protection,
        words: Tally,
        phrases: Tally | None,
        policy: Policy,
        n_rows: int,
        multiple_of: int,
    ) -> Growth:
        """`start`, the tokenizer of `protection.spec`, with its `n_rows` best new tokens.

        Any first few of the steps work without the others.
        """

    @abstractmethod
    def draft(self, protection: Protection, wanted: Iterable[str], as_terms: bool = False) -> Draft:
        """A draft of `protection.spec` that can take any of the tokens `wanted`."""

    @abstractmethod
    def cheapest(
        self, tok: Tokenizer, needs: PruneInputs, n_tokens: int
    ) -> tuple[Mapping[int, float], float]:
        """The ids that the texts need least, each with the tokens that its loss adds; and the texts' tokens.

        Any first few of the ids can go without the others, and no text becomes unknown.
        """


class _ByMerges(Grower):
    def learn(
        self,
        start: Tokenizer,
        protection: Protection,
        words: Tally,
        phrases: Tally | None,
        policy: Policy,
        n_rows: int,
        multiple_of: int,
    ) -> Growth:
        return continue_training(start, words, phrases, policy, n_rows, multiple_of)

    def draft(self, protection: Protection, wanted: Iterable[str], as_terms: bool = False) -> Draft:
        return Draft(protection.spec, protection.forbidden)

    def cheapest(
        self, tok: Tokenizer, needs: PruneInputs, n_tokens: int
    ) -> tuple[Mapping[int, float], float]:
        return leaves.cheapest(tok, needs, n_tokens)


class _ByLookup(Grower):
    def learn(
        self,
        start: Tokenizer,
        protection: Protection,
        words: Tally,
        phrases: Tally | None,
        policy: Policy,
        n_rows: int,
        multiple_of: int,
    ) -> Growth:
        return training.train(protection, words if phrases is None else phrases, policy, n_rows, multiple_of)

    def draft(self, protection: Protection, wanted: Iterable[str], as_terms: bool = False) -> Draft:
        return LookupDraft(protection, wanted, as_terms)

    def cheapest(
        self, tok: Tokenizer, needs: PruneInputs, n_tokens: int
    ) -> tuple[Mapping[int, float], float]:
        return pruning.cheapest(tok, needs, n_tokens)


# By `Spec.kind`.
_GROWERS = {"bytes": _ByMerges(), "chars": _ByMerges(), "unigram": _ByLookup(), "wordpiece": _ByLookup()}


def grower_for(spec: Spec, edit: str) -> Grower:
    """The grower of a tokenizer's kind. A TokexpError says why `edit` cannot work on this tokenizer."""
    require_editable(spec, edit)
    return _GROWERS[spec.kind]
