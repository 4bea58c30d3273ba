"""A vocabulary as a prefix tree, and the two ways to cut text that need no merges."""

from collections.abc import Callable, Mapping
from itertools import groupby

import numpy as np

from tokexp import bytemap
from tokexp.encoding import lookup, stages
from tokexp.encoding.batch import Pieces
from tokexp.encoding.fast import trie_kernel
from tokexp.encoding.fast.trie_kernel import NOTHING
from tokexp.encoding.segments import Segmenter
from tokexp.errors import TokexpError, whole_number
from tokexp.spec import Spec
from tokexp.tokenizer import TokenizerLike, load

MAX_ID = 2**31 - 1


def _as_bytes(text: str | bytes) -> bytes:
    if not isinstance(text, str | bytes):
        raise TokexpError(f"A trie takes str or bytes, not {type(text).__name__}.")
    return bytemap.utf8(text) if isinstance(text, str) else text


class Trie:
    """Tokens by their bytes. Give them as plain text, `" the"`, not as a vocabulary spells them.

    `tokens` maps `str` or `bytes` to ids.

        tokexp.Trie({"a": 0, "ab": 1}).greedy("aba")  # [1, 0]
    """

    def __init__(self, tokens: Mapping[str, int] | Mapping[bytes, int] | None = None) -> None:
        if not isinstance(tokens, Mapping | None):
            raise TokexpError(
                "Trie takes a dict of tokens and ids. For a tokenizer, use Trie.from_tokenizer."
            )
        self._edges = np.full((2, 2), NOTHING, np.int64)
        self._values = np.full(1, NOTHING, np.int32)
        self._nodes, self._size = 1, 0
        self._segmenter: Segmenter | None = None
        self._spec: Spec | None = None
        self._insert_all(tokens or {})

    @classmethod
    def from_tokenizer(cls, source: TokenizerLike) -> "Trie":
        """The ordinary tokens and fallback bytes of a tokenizer, or of any source that `load` takes.

        `greedy` and `fewest` then normalize and split text as it does, so that their ids compare with its
        own, and decode to the same text.
        """
        spec = load(source).spec
        ids = [*spec.byte_pieces, *np.flatnonzero(spec.ordinary).tolist()]  # so `a` wins over `<0x61>`
        trie = cls({token: index for index in ids if (token := spec.token_bytes(index))})
        trie._spec, trie._segmenter = spec, Segmenter(spec, quick=False)
        return trie

    def __len__(self) -> int:
        return self._size

    def __contains__(self, token: str | bytes) -> bool:
        return self.search(token) is not None

    def __repr__(self) -> str:
        return f"<Trie: {self._size:,} tokens, {self._nodes:,} nodes>"

    def insert(self, token: str | bytes, token_id: int) -> None:
        """Store a token under an id of your choice, in place of any id that it had."""
        self._insert_all({_as_bytes(token): token_id})

    def search(self, token: str | bytes) -> int | None:
        """The id of exactly this token, or None."""
        found = self.longest_prefix(token)
        return found[1] if found and found[0] == _as_bytes(token) else None

    def longest_prefix(self, text: str | bytes) -> tuple[bytes, int] | None:
        """The longest token that `text` starts with, and its id. It may end inside a character."""
        data = _as_bytes(text)
        stop, token = trie_kernel.longest(
            self._edges, self._values, np.frombuffer(data, np.uint8), 0, len(data)
        )
        return None if token == NOTHING else (data[:stop], int(token))

    def greedy(self, text: str) -> list[int]:
        """The ids that come of always taking the longest token."""
        return self._segment(text, trie_kernel.choose_longest)

    def fewest(self, text: str) -> list[int]:
        """The ids of a segmentation with as few tokens as this vocabulary allows."""
        return self._segment(text, trie_kernel.choose_fewest)

    def _insert_all(self, tokens: Mapping[str, int] | Mapping[bytes, int]) -> None:
        ids = [whole_number("A token's id", token_id, 0) for token_id in tokens.values()]
        text, offsets = Pieces.from_bytes(map(_as_bytes, tokens))
        if max(ids, default=0) > MAX_ID or not np.diff(offsets).all():
            raise TokexpError(f"A trie's tokens cannot be empty, and their ids go up to {MAX_ID:,}.")
        if (needed := self._nodes + len(text)) > len(self._values):
            room = 1 << needed.bit_length()
            edges = np.full((2 * room, 2), NOTHING, np.int64)
            trie_kernel.move_edges(self._edges, edges)
            values = np.pad(self._values, (0, room - len(self._values)), constant_values=NOTHING)
            self._edges, self._values = edges, values
        self._nodes, fresh = trie_kernel.insert(
            self._edges, self._values, self._nodes, text, offsets, np.array(ids, np.int32)
        )
        self._size += fresh

    def _ids_of(self, data: bytes, choose: Callable[..., None]) -> list[int]:
        choices, ids = np.empty((len(data) + 1, 3), np.int64), np.empty(len(data), np.int32)
        choose(self._edges, self._values, np.frombuffer(data, np.uint8), choices)
        return ids[: trie_kernel.follow(choices, ids)].tolist()

    def _segment(self, text: str, choose: Callable[..., None]) -> list[int]:
        if not isinstance(text, str):
            raise TokexpError(f"greedy and fewest take one str, not {type(text).__name__}.")
        data, spec = bytemap.utf8(text), self._spec
        if spec is None or self._segmenter is None:
            if NOTHING in (ids := self._ids_of(data, choose)):
                raise TokexpError(
                    f"This trie's tokens leave part of {text!r:.80} uncovered. Insert its characters."
                )
            return ids
        ids = []
        for item in self._segmenter.items(text, False):
            if isinstance(item, int):
                ids.append(item)
                continue
            for piece in stages.split_normalized(spec, *item):
                found = self._ids_of(spec.rules.unspell(piece), choose)
                if spec.rules.marks_word_starts and (NOTHING in found or lookup.is_too_long(spec, piece)):
                    found = [NOTHING]  # WordPiece gives up on the whole word
                ids += _with_unknowns(found, spec.unk_id)
        return ids


def _with_unknowns(ids: list[int], unk_id: int | None) -> list[int]:
    """A run of uncovered bytes becomes the unknown token or, as in BPE where there is none, nothing."""
    unknown = [] if unk_id is None else [unk_id]
    return [each for token, run in groupby(ids) for each in (unknown if token == NOTHING else run)]
