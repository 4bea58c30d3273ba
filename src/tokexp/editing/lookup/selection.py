"""Adding the token that saves most, and removing the one that saves least.

Each change alters what the other tokens are worth. Measuring them all again would be slow, so a heap keeps
each one's last value, and only the token on top is measured again. If it stays on top, it is taken.
"""

import heapq
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tokexp.editing.lookup.lattice import Lattice
from tokexp.editing.lookup.lattice_kernel import ABSENT


class Removal(NamedTuple):
    token: int
    score: float
    growth: float  # of the words, in tokens


def additions(
    lattice: Lattice,
    hopes: Mapping[int, float],
    score_of: Callable[[int], float],
    admits: Callable[[int, float], bool],
) -> Iterator[int]:
    """Add tokens while any saves something. `hopes` has the candidates, and the most that each could save."""
    heap = [(-hope, token) for token, hope in hopes.items()]
    heapq.heapify(heap)
    while heap:
        _, token = heapq.heappop(heap)
        score = score_of(token)
        if (cost := lattice.tried(token, score).cost) >= 0:
            continue
        if heap and cost > heap[0][0]:
            heapq.heappush(heap, (cost, token))
        elif admits(token, score):
            lattice.set(token, score)
            yield token


def removals(lattice: Lattice, priors: Mapping[int, float]) -> Iterator[Removal]:
    """Remove the tokens of `priors`, cheapest first. A prior is added to what a token's loss costs."""
    heap = [(lattice.tried(token, ABSENT).cost + prior, token) for token, prior in priors.items()]
    heapq.heapify(heap)
    while heap:
        _, token = heapq.heappop(heap)
        trial = lattice.tried(token, ABSENT)
        if heap and trial.cost + priors[token] > heap[0][0]:
            heapq.heappush(heap, (trial.cost + priors[token], token))
        else:
            removal = Removal(token, float(lattice.scores[token]), trial.growth)
            lattice.set(token, ABSENT)
            yield removal
