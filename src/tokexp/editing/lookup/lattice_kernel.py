"""Counting the tokens of words in which every possible token has been found beforehand.

`encoding.lookup` has `best_cut` and `longest_cut` in plain Python.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from tokexp.util.jit import Ints, Longs, inlined, kernel

ABSENT = -np.inf  # the score of a token that is not in the vocabulary now
NO_TOKEN = -1

Floats = NDArray[np.float64]


class Graph(NamedTuple):
    """Words end to end. An edge is one occurrence of a token; those at one offset come shortest first."""

    word_offsets: Longs  # in characters
    counts: Floats  # how often each word occurs
    weights: Floats  # what a token of each word costs
    first_edges: Ints  # for each offset, and one past the last
    edge_lengths: Ints
    edge_tokens: Ints
    scores: Floats  # of each token
    unknown_score: float
    takes_longest: bool  # as WordPiece does; otherwise the best sum of scores wins
    paths: Floats  # room for one word: the score, tokens and uses of the best cut up to each offset


@inlined
def best_cut(graph: Graph, start: int, end: int, watched: int) -> tuple[float, float, float]:
    """Unigram's cut of a span: its score, its number of tokens, and how many of them are `watched`."""
    paths = graph.paths
    paths[0, 0] = paths[0, 1] = paths[0, 2] = 0
    for at in range(1, end - start + 1):
        paths[at, 0] = ABSENT
    for at in range(end - start):
        score, tokens, uses = paths[at, 0], paths[at, 1] + 1, paths[at, 2]
        is_known = False
        for edge in range(graph.first_edges[start + at], graph.first_edges[start + at + 1]):
            # An unsigned index spares numba its test for a negative one.
            token = graph.edge_tokens[uint64(edge)]
            own = graph.scores[uint64(token)]
            if own == ABSENT:
                continue
            stop = at + graph.edge_lengths[uint64(edge)]
            is_known |= stop == at + 1
            if start + stop <= end and score + own > paths[uint64(stop), 0]:
                paths[uint64(stop), 0], paths[uint64(stop), 1] = score + own, tokens
                paths[uint64(stop), 2] = uses + (token == watched)
        if not is_known and score + graph.unknown_score > paths[at + 1, 0]:
            paths[at + 1, 0], paths[at + 1, 1], paths[at + 1, 2] = score + graph.unknown_score, tokens, uses
    return paths[end - start, 0], paths[end - start, 1], paths[end - start, 2]


@inlined
def longest_cut(graph: Graph, start: int, end: int, watched: int) -> tuple[float, float, float]:
    """The same for WordPiece. An unknown word is one token, but here it costs more than any known cut."""
    at, tokens, uses = start, 0.0, 0.0
    while at < end:
        edge = graph.first_edges[at + 1] - 1
        while edge >= graph.first_edges[at] and graph.scores[graph.edge_tokens[edge]] == ABSENT:
            edge -= 1
        if edge < graph.first_edges[at]:
            return 0.0, end - start + 1.0, uses
        at += graph.edge_lengths[edge]
        tokens, uses = tokens + 1, uses + (graph.edge_tokens[edge] == watched)
    return 0.0, tokens, uses


@kernel
def score_of(graph: Graph, start: int, end: int) -> float:
    return best_cut(graph, start, end, NO_TOKEN)[0]


@kernel
def recount(
    graph: Graph, words: Ints, watched: int, lengths: Floats, keep: bool
) -> tuple[float, float, float]:
    """The tokens that these words now take beyond their `lengths`, by weight and by count; and their uses.

    Uses are those of `watched`. With `keep`, `lengths` is brought up to date.
    """
    cost = growth = all_uses = 0.0
    for word in words:
        start, end = graph.word_offsets[word], graph.word_offsets[word + 1]
        if graph.takes_longest:
            _, tokens, uses = longest_cut(graph, start, end, watched)
        else:
            _, tokens, uses = best_cut(graph, start, end, watched)
        cost += graph.weights[word] * (tokens - lengths[word])
        growth += graph.counts[word] * (tokens - lengths[word])
        all_uses += graph.counts[word] * uses
        if keep:
            lengths[word] = tokens
    return cost, growth, all_uses
