"""Byte-pair encoding in plain Python: slow, short, and what the kernel is tested against."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from tokexp.encoding.stages import once
from tokexp.spec import NORMAL, UNUSED, Spec

Priority = Callable[[str, str], float]  # how early a pair merges: lowest first, and infinity for never


class Step(NamedTuple):
    position: int  # of the left operand, among the symbols before this step
    priority: float
    symbols: tuple[str, ...]  # after this step


def merge_by(priority: Priority, symbols: tuple[str, ...]) -> Iterator[Step]:
    """Merge the best pair, the leftmost among ties, until no pair merges."""
    while len(symbols) > 1:
        priorities = list(map(priority, symbols, symbols[1:]))
        if (best := min(priorities)) == math.inf:
            return
        at = priorities.index(best)
        symbols = (*symbols[:at], symbols[at] + symbols[at + 1], *symbols[at + 2 :])
        yield Step(at, best, symbols)


def merge_steps(spec: Spec, symbols: tuple[str, ...], priority: Priority | None = None) -> Iterator[Step]:
    """`merge_by` under a tokenizer's own merges, unless `priority` is given."""
    return merge_by(priority or once(spec, "priorities", lambda: Priorities(spec)).of, symbols)


class Priorities:
    """How early each pair merges, lowest first. A pair that never merges has the priority infinity.

    `tokenizers` looks a pair up in its list of merges. SentencePiece has no such list: it joins any two
    symbols that spell a token, and the token with the highest score goes first.
    """

    def __init__(self, spec: Spec) -> None:
        tokens, self._by_result = spec.tokens, spec.sentencepiece is not None
        self._table: dict[object, float]
        if spec.sentencepiece is not None:
            scores = spec.sentencepiece.scores.tolist()
            self._table = {tokens[index]: -scores[index] for index in spec.ids_of_type(NORMAL, UNUSED)}
        else:
            merges = spec.merges.tolist()
            self._table = {(tokens[left], tokens[right]): priority for left, right, _, priority in merges}
        self._last = math.ceil(max(self._table.values(), default=0))

    def of(self, left: str, right: str) -> float:
        return self._table.get(self._key(left, right), math.inf)

    def append(self, left: str, right: str) -> None:
        """Let a pair merge, after all the others."""
        self._last += 1
        self._table[self._key(left, right)] = self._last

    def remove(self, left: str, right: str) -> None:
        del self._table[self._key(left, right)]

    def _key(self, left: str, right: str) -> object:
        return left + right if self._by_result else (left, right)


def parts(
    spec: Spec, symbols: Iterable[str], at_least: int = 1, priorities: Priorities | None = None
) -> tuple[str, ...]:
    """What merging leaves of a token, or of some parts of one. It stops early at `at_least` parts."""
    remaining = tuple(symbols)
    steps = merge_steps(spec, remaining, priorities.of if priorities else None)
    for step in islice(steps, max(len(remaining) - at_least, 0)):
        remaining = step.symbols
    return remaining


def fallback_bytes(spec: Spec, text: str) -> list[str]:
    """The byte tokens that stand in for an unknown text, or none if the tokenizer lacks any of them."""
    tokens = [f"<0x{byte:02X}>" for byte in text.encode()]
    return tokens if spec.byte_fallback and all(token in spec.vocab for token in tokens) else []


def first_symbols(spec: Spec, piece: str) -> tuple[str, ...]:
    """What merging starts from. `tokenizers` replaces unknown characters first, SentencePiece last."""
    if spec.sentencepiece is not None:
        return tuple(piece)
    symbols: list[str] = []
    in_unknown = False
    for char in piece:
        if char in spec.vocab:
            symbols.append(char)
            in_unknown = False
        elif as_bytes := fallback_bytes(spec, char):
            symbols += as_bytes
        elif spec.unk_id is not None and not (in_unknown and spec.fuse_unk):
            symbols.append(spec.tokens[spec.unk_id] or "")
            in_unknown = True
    return tuple(symbols)


def leftover_ids(spec: Spec, symbol: str) -> list[int]:
    """The ids of a symbol that SentencePiece's merging ends with."""
    assert spec.sentencepiece is not None and spec.unk_id is not None
    token = spec.vocab.get(symbol)
    kind = None if token is None else spec.sentencepiece.types[token]
    if kind == UNUSED and len(symbol) > 1 and len(parts(spec, symbol)) == 1:  # undo the merge that made it
        return [each for part in parts(spec, symbol, at_least=2) for each in leftover_ids(spec, part)]
    if token is not None and kind in (NORMAL, UNUSED):
        return [token]
    return [spec.vocab[name] for name in fallback_bytes(spec, symbol)] or [spec.unk_id]


def final_ids(spec: Spec, symbols: tuple[str, ...]) -> list[int]:
    if spec.sentencepiece is None:
        return [spec.vocab[symbol] for symbol in symbols]
    ids = [each for symbol in symbols for each in leftover_ids(spec, symbol)]
    return [each for at, each in enumerate(ids) if not (at and each == ids[at - 1] == spec.unk_id)]


def whole_token(spec: Spec, piece: str) -> int | None:
    """The token that `ignore_merges` gives for a piece. Special tokens never come from plain text."""
    token = spec.vocab.get(piece) if spec.ignore_merges else None
    added = None if token is None else spec.added_by_id.get(token)
    return None if added is not None and added.special else token


def bpe(spec: Spec, piece: str, whole: bool = False) -> list[int]:
    """The ids of one pre-token, spelled as the vocabulary does: by merges alone, unless `whole`."""
    if whole and (token := whole_token(spec, piece)) is not None:
        return [token]
    return final_ids(spec, parts(spec, first_symbols(spec, piece)))
