"""Adding chosen tokens to a Unigram or WordPiece model. A token needs no parts, only a row and a score."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tokexp.changes import Change
from tokexp.editing.core.append import append
from tokexp.editing.core.draft import OVER_BUDGET, PROTECTED, RESERVED, Draft
from tokexp.editing.core.protection import Start
from tokexp.editing.lookup import scores
from tokexp.editing.lookup.words import ProtectedWords
from tokexp.encoding.lookup import best_cuts, is_too_long, model_of, symbols_of
from tokexp.spec import AddedToken, Spec

WORD_TOO_LONG = "is longer than any word that this WordPiece model reads"
WHOLE_WORD = "matched only as a whole word, because it starts a protected one"


class LookupDraft(Draft):
    """`wanted` holds every token that may be built. `as_terms` keeps them out of other words."""

    def __init__(self, start: Start, wanted: Iterable[str], as_terms: bool) -> None:
        super().__init__(start.spec, start.forbids)
        self._model, self._as_terms = model_of(self.spec), as_terms
        self._preferred = self._model.lowest_score if as_terms else scores.middle_score(self._model)
        texts = list(map(self._text, wanted))
        symbols = {symbol for text in texts for symbol in symbols_of(self.spec, text)}
        self._protected = ProtectedWords(self._model, start, [*texts, *symbols])
        self._scores: list[float] = []
        self._taken: set[tuple[str, float]] = set()
        self._whole_words: list[str] = []

    def expect(self, tokens: Iterable[str]) -> None:
        """No row is shared, so there is nothing to plan."""

    def refusal(self, token: str) -> str | None:
        return WORD_TOO_LONG if is_too_long(self.spec, self._text(token)) else super().refusal(token)

    def build(self, token: str, budget: float = math.inf) -> str | None:
        if token in self.ids:
            return None
        if refusal := self.refusal(token):
            return refusal
        text = self._text(token)
        needed = dict.fromkeys([*map(self.spec.spell, symbols_of(self.spec, text)), token])
        rows = {each: self._score(self._text(each)) for each in needed if each not in self.ids}
        if any(map(self._is_reserved, rows)):
            return RESERVED
        if any(map(self._forbids, rows)):
            return PROTECTED
        if len(self.rows) + len(rows) > budget:
            return OVER_BUDGET
        if not all(self._protected.admits(self._text(each), score) for each, score in rows.items()):
            return self._as_whole_word(token, text)
        for each, score in rows.items():
            super().add_row(each)
            self._scores.append(score)
            self._taken.add((scores.letters(self._text(each)), score))
        return None

    def build_all(self, tokens: Sequence[str]) -> dict[str, str]:
        return {token: refusal for token in tokens if (refusal := self.build(token))}

    def copy(self, tokens: Sequence[str], merges: Sequence[tuple[str, str]]) -> None:
        """There are no merges to leave out, so even a plain copy of a token works."""
        for token in tokens:
            self.build(token, len(tokens))

    def finish(self) -> Spec:
        spec = append(self.spec, self.rows, (), self._scores)
        # These go last: an added token with rows after it would have to be listed in the vocabulary.
        words = [word for word in self._whole_words if word not in self.ids]
        added = (
            AddedToken(index, word, special=False, single_word=True, normalized=True)
            for index, word in enumerate(words, len(spec.tokens))
        )
        return replace(spec, tokens=(*spec.tokens, *words), added=(*spec.added, *added)) if words else spec

    def added(self, finished: Spec, reasons: Mapping[str, str]) -> list[Change]:
        lacked = dict.fromkeys(self.rows, "a character that the base lacked")
        words = (token for token in finished.added if token.id >= len(self.spec.tokens))
        return [
            *super().added(finished, {**lacked, **reasons}),
            *(Change("added", word.content, word.content, word.id, WHOLE_WORD) for word in words),
        ]

    def _text(self, token: str) -> str:
        return self.spec.rules.unspell(token).decode()

    def _score(self, text: str) -> float:
        """The margin grows with the length, so a token also beats any cut through shorter new tokens."""
        if self._model.takes_longest:
            return 0.0
        rival = best_cuts(self._model, text)[-1].score
        score = scores.usable(self._model, self._preferred, rival + scores.MARGIN * (len(text) - 0.5))
        return scores.unique(text, score, self._taken)

    def _as_whole_word(self, token: str, text: str) -> str | None:
        """WordPiece's `iron` would take the start of `ironic`. An added token can ask for a whole word."""
        is_free_word = text.startswith(" ") and token.isalnum() and text not in self._protected.words
        if not (self._as_terms and self._model.takes_longest and is_free_word):
            return PROTECTED
        self._whole_words.append(token)
        return None
