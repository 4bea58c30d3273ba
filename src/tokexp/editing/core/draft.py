"""Making chosen tokens reachable by merges, in as few new rows as possible.

Two facts carry this module. A merge at the end of the list runs only when all others have finished, so it
breaks no token that was built before. And wherever two parts join inside a longer text, they are the two
that the token's own text reaches alone. So it is enough to encode a token alone and join what is left.

The fewest rows for a set of tokens is a smallest-grammar problem, which is NP-hard. Each token gets its
cheapest tree instead, where the price of a new row is shared among the tokens that could use it.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from tokexp.changes import Change
from tokexp.editing.core.append import append, reserved
from tokexp.encoding import reference
from tokexp.encoding.reachability import unreachable, why_unreachable
from tokexp.spec import Spec
from tokexp.util.progress import progress

MAX_SYMBOLS = 512  # bytes or characters in a token that is built, which takes quadratic time

INTERMEDIATE = "intermediate: other tokens are built from it"
RESERVED = "needs a spelling that the base reserves"
PROTECTED = "would change protected text"
TOO_LONG = f"is longer than the limit of {MAX_SYMBOLS} symbols"
OVER_BUDGET = "over budget"

_REPAIRED = "merges now build it"
_PLANNED_PARTS = 12  # planning is cubic, so a token in more parts first joins its cheapest pairs
_TIE_BREAK = 1e-6  # of equally cheap rows the longer wins, as it turns up in fewer unrelated words


class Draft:
    """A tokenizer with rows and merges being added to it. Tokens are spelled as in its vocabulary."""

    def __init__(self, spec: Spec, forbids: Callable[[str], bool] = lambda token: False) -> None:
        self.spec = spec
        self.rows: list[str] = []
        self.merges: list[tuple[str, str]] = []
        self.ids = dict(spec.vocab)
        self._is_reserved = reserved(spec)
        self._forbids = forbids
        self._wanted: dict[str, Collection[str]] = {}  # until built, with the strings it could go through
        self._users: Counter[str] = Counter()  # how many wanted tokens could still go through a string
        self._priorities = reference.Priorities(spec)

    def parts(self, symbols: Iterable[str]) -> list[str]:
        """What the merges so far, new ones included, leave of a token or of its parts."""
        return list(reference.parts(self.spec, symbols, priorities=self._priorities))

    def expect(self, tokens: Iterable[str]) -> None:
        """Name the tokens that will be built, so that each can go through rows that others need too."""
        for token in tokens:
            self._wanted[token] = runs = tuple(set(_runs(self.parts(token))))
            self._users.update(runs)

    def refusal(self, token: str) -> str | None:
        """Why `token` may not be a row, however it would be built."""
        if len(token) > MAX_SYMBOLS:
            return TOO_LONG
        if self._is_reserved(token):
            return RESERVED
        missing = (symbol for symbol in token if symbol not in self.spec.vocab)
        return PROTECTED if any(map(self._forbids, (token, *missing))) else None

    def build(self, token: str, budget: float = math.inf) -> str | None:
        """Make `token` reachable within `budget` rows for the whole draft. Or change nothing, and say why."""
        row_count, merge_count = len(self.rows), len(self.merges)
        refusal = self.refusal(token) or self._join_up(token)
        self._users.subtract(self._wanted.pop(token, ()))
        if refusal is None and len(self.rows) <= budget:
            return None
        self._take_back(row_count, merge_count)
        return refusal or OVER_BUDGET

    def build_all(self, tokens: Sequence[str]) -> dict[str, str]:
        """Build every token. Returns those that cannot be built, each with the reason.

        Long ones go first: a short token's merge could cut across the only free way to a long one.
        """
        self.expect(token for token in tokens if not self.refusal(token))
        with progress("Building tokens", " tokens", sorted(tokens, key=len, reverse=True)) as longest_first:
            return {token: refusal for token in longest_first if (refusal := self.build(token))}

    def copy(self, tokens: Sequence[str], merges: Sequence[tuple[str, str]]) -> None:
        """Copy tokens, then those of `merges` that give them, with no check that these ever run."""
        for token in tokens:
            self.add_row(token)
        new = set(tokens)
        for left, right in dict.fromkeys(merges):
            if left + right in new and left in self.ids and right in self.ids:
                self.add_merge(left, right)

    def add_row(self, token: str) -> None:
        if token not in self.ids:
            self.ids[token] = len(self.spec.tokens) + len(self.rows)
            self.rows.append(token)

    def add_merge(self, left: str, right: str) -> None:
        self.add_row(left + right)
        self._priorities.append(left, right)
        self.merges.append((left, right))

    def finish(self) -> Spec:
        ids = self.ids
        merges = [(ids[left], ids[right], ids[left + right]) for left, right in self.merges]
        return append(self.spec, self.rows, merges)

    def added(self, finished: Spec, reasons: Mapping[str, str]) -> list[Change]:
        """A record of each new row. One with no reason of its own is there for the sake of others."""
        return [
            Change("added", token, finished.token_text(index), index, reasons.get(token, INTERMEDIATE))
            for index, token in enumerate(self.rows, start=len(self.spec.tokens))
        ]

    def _take_back(self, row_count: int, merge_count: int) -> None:
        while len(self.rows) > row_count:
            del self.ids[self.rows.pop()]
        while len(self.merges) > merge_count:
            self._priorities.remove(*self.merges.pop())

    def _join_up(self, token: str) -> str | None:
        for symbol in token:
            if symbol not in self.ids:  # a byte that the base lacks, or a character that it has only as bytes
                if self._is_reserved(symbol):
                    return RESERVED
                self.add_row(symbol)
        parts = self.parts(token)
        while len(parts) > 1:
            cost, at = self._next_join(parts)
            if cost == math.inf:
                return PROTECTED if any(map(self._forbids, _runs(parts))) else RESERVED
            self.add_merge(parts[at], parts[at + 1])
            parts = self.parts(parts)  # older merges may apply to the result, so plan again
        return None

    def _price(self, token: str) -> float:
        """What going through `token` costs, in rows. Those who could use a new row share its cost."""
        if self._forbids(token) or self._is_reserved(token):
            return math.inf
        if token in self.ids or token in self._wanted:
            return 0.0
        return 1 / max(1, self._users[token]) + _TIE_BREAK / len(token)

    def _next_join(self, parts: list[str]) -> tuple[float, int]:
        """The cost of the cheapest tree over `parts`, and the index of a pair that this tree joins."""
        count = len(parts)
        best = {(at, at + 2): (self._price(parts[at] + parts[at + 1]), at) for at in range(count - 1)}
        if count > _PLANNED_PARTS:
            return min(best.values())
        best |= {(at, at + 1): (0.0, count) for at in range(count)}
        for width in range(3, count + 1):
            for start in range(count - width + 1):
                end = start + width
                halves = ((best[start, cut], best[cut, end]) for cut in range(start + 1, end))
                cost, at = min((left[0] + right[0], min(left[1], right[1])) for left, right in halves)
                best[start, end] = (cost + self._price("".join(parts[start:end])), at)
        return best[0, count]


def build_unreachable(draft: Draft) -> list[Change]:
    """Build the old tokens that no merges reach. Each gets a record: "repaired", or why it was "skipped"."""
    spec = draft.spec
    dead = {spec.tokens[index] or "": index for index in unreachable(spec)}
    failed = why_unreachable(spec, list(dead))
    failed |= draft.build_all([token for token in dead if token not in failed])
    return [
        Change("skipped" if token in failed else "repaired", token, text, index, failed.get(token, _REPAIRED))
        for (token, index), text in zip(dead.items(), map(spec.token_text, dead.values()), strict=True)
    ]


def _runs(parts: list[str]) -> Iterator[str]:
    """The text of every two or more neighbouring parts."""
    for start in range(len(parts) - 1):
        for end in range(start + 2, min(len(parts), start + _PLANNED_PARTS) + 1):
            yield "".join(parts[start:end])
