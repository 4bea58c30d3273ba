"""Which tokens of a BPE model a corpus needs least. Only a leaf can go: a token that builds no other."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from tokexp.editing.core import usage
from tokexp.editing.core.removal import Needs
from tokexp.editing.core.renumber import named_ids
from tokexp.encoding import reference
from tokexp.formats import hf_stages
from tokexp.spec import RESULT, SPACE, Spec
from tokexp.tokenizer import Tokenizer


def cheapest(tok: Tokenizer, needs: Needs, n_tokens: int) -> tuple[Mapping[int, float], float]:
    """The ids to remove, in order, each with the tokens that its loss adds; and the tokens of the corpus."""
    uses = np.zeros(len(tok)) if needs.counted is None else usage.uses(tok, needs.counted)
    for texts in needs.chunks:
        uses += np.bincount(tok.encode_batch(texts).ids, minlength=len(tok))
    return _cheapest_leaves(tok.spec, uses.tolist(), needs, n_tokens), float(uses.sum())


def _operands(spec: Spec) -> dict[int, list[int | None]]:
    """What each token's text falls into without it; None stands for a symbol that has no row.

    Of all the listed merges that give a token, only one ever runs, so only its operands must stay.
    """
    vocab = spec.vocab
    byte_ids = {byte: index for index, byte in spec.byte_pieces.items()} if _decodes_bytes(spec) else {}
    operands: dict[int, list[int | None]] = {}
    for token, index in vocab.items():
        if len(token) > 1:
            operands[index] = [vocab.get(part) for part in reference.parts(spec, token, at_least=2)]
        elif not token.isascii() and token != SPACE and all(byte in byte_ids for byte in token.encode()):
            operands[index] = [byte_ids[byte] for byte in token.encode()]
    return operands


def _decodes_bytes(spec: Spec) -> bool:
    """Whether a character that falls back to bytes comes back from them."""
    steps = hf_stages.steps(spec.pipeline.get("decoder"))
    return spec.sentencepiece is not None or any(step["type"] == "ByteFallback" for step in steps)


def _cheapest_leaves(spec: Spec, uses: list[float], needs: Needs, n_tokens: int) -> Mapping[int, float]:
    """The ids to remove, in order, each with the number of tokens that its loss adds to the corpus."""
    operands, uses = _operands(spec), list(uses)
    removable = {index for index in operands if spec.ordinary[index]} - {*named_ids(spec), *needs.spared}
    # An added or control token is matched whole, so it holds on to no operand unless merges build it too.
    holders = removable | set(spec.merges[:, RESULT].tolist())
    parents = Counter(part for index in holders for part in operands.get(index, ()))

    turns = _turns(needs.unwanted, {index: operands.get(index, []) for index in holders}, removable, uses)

    def entry(index: int) -> tuple[float, float, int]:
        """Of tokens that cost the same, the last learned goes first."""
        return turns.get(index, np.inf), uses[index] * (len(operands[index]) - 1), -index

    leaves = [entry(index) for index in removable if not parents[index]]
    heapq.heapify(leaves)
    costs: dict[int, float] = {}
    while leaves and len(costs) < n_tokens:
        _, cost, negated = heapq.heappop(leaves)
        costs[-negated] = cost
        for part in operands[-negated]:
            parents[part] -= 1
            if part in removable:
                uses[part] += uses[-negated]
                if not parents[part]:
                    heapq.heappush(leaves, entry(part))
    return costs


def _turns(
    unwanted: Collection[int],
    operands: Mapping[int, list[int | None]],
    removable: set[int],
    uses: list[float],
) -> dict[int, int]:
    """The ids that go before all others, each with its turn.

    A model seldom sees a token that is only a step to a longer one, as ` TheNitrome` is to ` TheNitromeFan`.
    So an unwanted token takes with it all that is built on it, unless the texts need one of those.
    """
    built_on = defaultdict(list)
    for index, parts in operands.items() if unwanted else ():
        for part in parts:
            built_on[part].append(index)

    def family(first: int) -> set[int]:
        found, waiting = set(), [first]
        while waiting:
            index = waiting.pop()
            if index not in removable or (uses[index] and index not in unwanted):
                return set()
            if index not in found:
                found.add(index)
                waiting += built_on[index]
        return found

    turns: dict[int, int] = {}
    for turn, members in enumerate(sorted(map(family, unwanted), key=len)):
        for index in members:
            turns.setdefault(index, turn)
    return turns
