"""Keeping a generation config's bans and biases in force, now that their text has new spellings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from tokexp.model.rows import RowPlan, ids_by_bytes, pieces_of, special_ids
from tokexp.tokenizer import Tokenizer
from tokexp.util.forks import cached_property

Ids = tuple[int, ...]

_MOST_SPELLINGS = 200  # of one entry, in several tokens. A long phrase has more than `generate` could check.


class Respeller:
    """Carries old ids over to the new tokenizer. A new token counts as the old tokens that spell it."""

    def __init__(self, base: Tokenizer, new: Tokenizer, plan: RowPlan) -> None:
        self._base, self._new, self._plan = base, new, plan
        special = special_ids(new)
        self._pieces = {index: ids for index, ids in plan.pieces.items() if index not in special}

    def tokens(self, ids: Sequence[int], *, first_only: bool) -> list[int]:
        """The new ids of these tokens, and the new tokens that hold one of them, or start with one."""
        pieces = self._pieces | {index: [old] for index, old in self._plan.copies.items()}
        listed, end = set(ids), 1 if first_only else None
        holders = [index for index, each in pieces.items() if not listed.isdisjoint(each[:end])]
        return [*(index for old in ids for each in self._moved([old]) for index in each), *holders]

    def sequences(self, ids: Sequence[int]) -> list[Ids]:
        """The new ids of this sequence, and the other ways to write its text that the edit made."""
        base, found = self._base, self._moved(ids)
        are_tokens = all(0 <= old < len(base) and base.spec.tokens[old] for old in ids)
        if are_tokens and special_ids(base).isdisjoint(ids):
            text = b"".join(map(base.token_bytes, ids))
            if not found or pieces_of(base, text) == list(ids):
                found.append(tuple(pieces_of(self._new, text)))
            found += self._with_new_tokens(text)
        else:
            found += [
                tuple(index if each == old else self._plan.kept.get(each, each) for each in ids)
                for index, old in self._plan.copies.items()
                if found and old in ids
            ]
        return list(filter(None, dict.fromkeys(found)))

    def _moved(self, ids: Sequence[int]) -> list[Ids]:
        """The same tokens under their new ids, unless one is gone. The id of a padding row stays."""
        plan = self._plan
        stays = all(old in plan.kept or (old >= plan.old_size and old not in plan.pieces) for old in ids)
        return [tuple(plan.kept.get(old, old) for old in ids)] if stays else []

    def _with_new_tokens(self, text: bytes) -> list[Ids]:
        """The shortest spellings that use a new token. The first and last token may reach past the text."""
        # For each number of bytes, the ways to write those: without a new token, and with one.
        paths: list[tuple[list[Ids], list[Ids]]] = [([()], [])]
        for end in range(1, len(text) + 1):
            paths.append(([], []))
            for start in range(end):
                for index in self._matches(text[start:end], start == 0, end == len(text)):
                    for has_new, earlier in enumerate(paths[start]):
                        paths[end][has_new or index in self._pieces].extend((*ids, index) for ids in earlier)
            for each in paths[end]:
                each.sort(key=len)
                del each[sum(len(ids) == 1 for ids in each) + _MOST_SPELLINGS :]
        return paths[-1][True]

    def _matches(self, data: bytes, is_first: bool, is_last: bool) -> Iterator[int]:
        if data in self._whole:
            yield self._whole[data]
        for index, has_more_before, has_more_after in self._parts.get(data, ()):
            if (is_first or not has_more_before) and (is_last or not has_more_after):
                yield index

    @cached_property
    def _whole(self) -> dict[bytes, int]:
        return ids_by_bytes(self._new)

    @cached_property
    def _parts(self) -> dict[bytes, list[tuple[int, bool, bool]]]:
        """By the bytes of a run of a new token's pieces: the token, and whether it goes on at each side."""
        parts = defaultdict(list)
        for index, ids in self._pieces.items():
            data = list(map(self._base.token_bytes, ids))
            for start, end in combinations(range(len(ids) + 1), 2):
                if end - start < len(ids):
                    parts[b"".join(data[start:end])].append((index, start > 0, end < len(ids)))
        return parts
