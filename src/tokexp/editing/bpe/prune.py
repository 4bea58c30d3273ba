"""Which tokens of a BPE model a corpus needs least. Only a leaf can go: a token that builds no other."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from tokexp.editing.core.learning import token_uses
from tokexp.editing.core.removal import PruneInputs, is_essential
from tokexp.editing.core.renumber import named_ids
from tokexp.encoding import reference
from tokexp.formats import hf_stages
from tokexp.spec import RESULT, SPACE, Spec
from tokexp.tokenizer import Tokenizer

Operands = Mapping[int, list[int | None]]  # by token id; None stands for a part that has no row


def cheapest(tok: Tokenizer, inputs: PruneInputs, n_tokens: int) -> tuple[dict[int, float], float]:
    def count(chunks: Iterator[list[str]]) -> NDArray[np.float64]:
        total = np.zeros(len(tok))
        for texts in chunks:
            total += np.bincount(tok.encode_batch(texts).ids, minlength=len(tok))
        return total

    uses = np.zeros(len(tok)) if inputs.counted is None else token_uses(tok, inputs.counted)
    for counts, weight in inputs.text.count(count):
        uses += weight * counts
    return _cheapest_leaves(tok.spec, uses.tolist(), inputs, n_tokens), float(uses.sum())


def _operands(spec: Spec, drops_characters: bool) -> Operands:
    """What each token's text falls into without it. A character that would become unknown has no parts.

    Of all the listed merges that give a token, only one ever runs, so only its operands must stay.
    """
    steps = hf_stages.steps(spec.pipeline.get("decoder"))
    decodes_bytes = spec.sentencepiece is not None or any(step["type"] == "ByteFallback" for step in steps)
    byte_ids = {byte: index for index, byte in spec.byte_pieces.items() if decodes_bytes}
    operands: dict[int, list[int | None]] = {}
    for token, index in spec.vocab.items():
        if len(token) > 1:
            operands[index] = [spec.vocab.get(part) for part in reference.parts(spec, token, at_least=2)]
        elif not token.isascii() and token != SPACE and all(byte in byte_ids for byte in token.encode()):
            operands[index] = [byte_ids[byte] for byte in token.encode()]
        elif drops_characters and not (spec.rules.byte_level or is_essential(token)):
            operands[index] = []
    return operands


def _cheapest_leaves(spec: Spec, uses: list[float], inputs: PruneInputs, n_tokens: int) -> dict[int, float]:
    operands = _operands(spec, inputs.drops_characters)
    removable = {index for index in operands if spec.ordinary[index]} - {*named_ids(spec), *inputs.spared}
    # An added or control token is matched whole, so it holds on to no operand unless merges build it too.
    holders = {index: operands.get(index, []) for index in removable | set(spec.merges[:, RESULT].tolist())}
    parents = Counter(part for parts in holders.values() for part in parts)
    turns = _unwanted_first(inputs.unwanted, holders, removable, uses)
    leaves: list[tuple[float, float, bool, int]] = []

    def offer(index: int) -> None:
        """Of tokens that cost the same, the last learned goes first, and a character without bytes last."""
        parts = operands[index]
        if not parents[index] and (parts or not uses[index]):
            cost = uses[index] * max(len(parts) - 1, 0)
            heapq.heappush(leaves, (turns.get(index, np.inf), cost, not parts, -index))

    for index in removable:
        offer(index)
    costs: dict[int, float] = {}
    while leaves and len(costs) < n_tokens:
        _, cost, _, negated = heapq.heappop(leaves)
        costs[-negated] = cost
        for part in operands[-negated]:
            parents[part] -= 1
            if part in removable:
                uses[part] += uses[-negated]
                offer(part)
    return costs


def _unwanted_first(
    unwanted: Collection[int], operands: Operands, removable: set[int], uses: list[float]
) -> dict[int, int]:
    """The ids that go before all others, each with its turn.

    A model seldom sees a token that is only a step to a longer one, as ` TheNitrome` is to ` TheNitromeFan`.
    So an unwanted token takes with it all that is built on it, unless the texts need one of those.
    """
    built_on = defaultdict(list)
    for index, parts in operands.items() if unwanted else ():
        for part in parts:
            built_on[part].append(index)

    def descendants(first: int) -> set[int]:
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
    for turn, members in enumerate(sorted(map(descendants, unwanted), key=len)):
        for index in members:
            turns.setdefault(index, turn)
    return turns
