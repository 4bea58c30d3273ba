"""The two steps of BPE training in plain Python. A word is a tuple of tokens, as ids or as text."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import TypeVar

Token = TypeVar("Token")
Word = tuple[Token, ...]
Pair = tuple[Token, Token]


def count_pairs(words: Mapping[Word[Token], float]) -> dict[Pair[Token], float]:
    """How often each two tokens are neighbours, given how often each word occurs."""
    counts: dict[Pair[Token], float] = defaultdict(int)
    for word, count in words.items():
        for pair in pairwise(word):
            counts[pair] += count
    return dict(counts)


def join_pair(word: Word[Token], pair: Pair[Token], token: Token) -> Word[Token]:
    """The word with `token` wherever it has `pair`, from left to right."""
    for at in range(len(word)):
        if word[at : at + 2] == pair:
            word = (*word[:at], token, *word[at + 2 :])
    return word
