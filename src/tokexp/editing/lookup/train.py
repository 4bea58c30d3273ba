"""Learning tokens against a fixed vocabulary: the missing characters, then the substrings that save most."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import islice

import numpy as np

from tokexp.editing.core.append import append
from tokexp.editing.core.learning import Counted, Growth, Policy, Step, rounded_down
from tokexp.editing.core.protection import Start
from tokexp.editing.lookup import scores
from tokexp.editing.lookup.lattice import Candidates, Lattice, additions, removals
from tokexp.editing.lookup.lattice_kernel import ABSENT
from tokexp.editing.lookup.words import ProtectedWords, bounded
from tokexp.encoding.lookup import Model, is_too_long, model_of, symbols_of
from tokexp.spec import Spec
from tokexp.util.progress import progress

# A word counts as its frequency to this power. Words that are frequent in one corpus, such as the names in
# it, are mostly less so in the next, and a token that serves many words carries over better.
DAMPING = 0.7
MAX_CHARACTERS = 2_000_000  # of distinct words, which bounds time and memory
_CANDIDATES_PER_ROW, _FEWEST_CANDIDATES = 5, 20_000  # of each length


def learn(start: Start, counted: Counted, policy: Policy, n_rows: int, multiple_of: int) -> Growth:
    spec, allowed, model = start.spec, policy.allows(start), model_of(start.spec)
    words = dict(zip(counted.pieces.texts(), counted.pieces.weights.tolist(), strict=True))
    middle, total = scores.middle_score(model), sum(words.values())

    def is_allowed(text: str) -> bool:
        token = spec.spell(text)  # WordPiece has no spelling for a lone space, or for a word that starts `##`
        return bool(token) and spec.rules.unspell(token).decode() == text and allowed(token)

    def preferred(seen: float) -> float:
        return scores.by_frequency(middle, seen / total)

    missing = _missing_symbols(spec, model, words)
    per_length = max(_CANDIDATES_PER_ROW * n_rows, _FEWEST_CANDIDATES)
    whole_words = counted.phrases is not None and not spec.space_ends_words
    candidates = Candidates(per_length, policy.max_length, policy.least, whole_words)
    sample = bounded(spec, words, MAX_CHARACTERS)
    lattice = Lattice(model, sample, missing, candidates, lambda _, seen: seen**DAMPING)
    protected = ProtectedWords(model, start, [*missing, *lattice.texts])

    learned: dict[str, tuple[float, Step]] = {}  # by text, best first
    least = policy.least_for_symbols(spec)
    for text, seen in missing.items():
        score, token = scores.usable(model, preferred(seen)), spec.spell(text)
        if seen >= least and is_allowed(text) and protected.admits(text, score):
            learned[text] = score, Step(token, "", token, seen, 0)
    known = {*model.scores, *learned}
    for index, text in enumerate(lattice.texts):
        if text in learned:
            lattice.set(index, learned[text][0])
    before = lattice.total
    taken: set[tuple[str, float]] = set()

    def score_of(index: int) -> float:
        to_beat = lattice.rival_score(index) + scores.MARGIN
        score = scores.usable(model, preferred(lattice.seen[index]), to_beat)
        return scores.unique(lattice.texts[index], score, taken)

    def admits(index: int, score: float) -> bool:
        text = lattice.texts[index]
        is_spelled = spec.byte_fallback or known.issuperset(symbols_of(spec, text))
        if is_admitted := is_spelled and is_allowed(text) and protected.admits(text, score):
            taken.add((scores.letters(text), score))
        return is_admitted

    chosen = _chosen(lattice, n_rows - len(learned), policy.least, score_of, admits)
    uses = {index: lattice.tried(index, lattice.scores[index]).uses for index in chosen}
    final = lattice.scores.tolist()
    # Taking them all out again ranks them: the last to go is the best.
    for index, gain in reversed(list(removals(lattice, dict.fromkeys(chosen, 0.0)))):
        token = spec.spell(lattice.texts[index])
        learned[lattice.texts[index]] = final[index], Step(token, "", token, uses[index], gain)

    kept = list(learned.values())[: rounded_down(spec, min(n_rows, len(learned)), multiple_of)]
    grown = append(spec, [step.token for _, step in kept], (), [score for score, _ in kept])
    return Growth(grown, [step for _, step in kept], before - total)


def _missing_symbols(spec: Spec, model: Model, words: Mapping[str, float]) -> dict[str, float]:
    """The characters that have no token, most frequent first."""
    seen: dict[str, float] = defaultdict(float)
    for word, weight in words.items():
        for symbol in () if is_too_long(spec, word) else symbols_of(spec, word):
            if symbol not in model.scores:
                seen[symbol] += weight
    if spec.rules.marks_word_starts:  # a character that this corpus has only inside words can start one too
        starts = {" " + symbol: n for symbol, n in seen.items() if len(symbol.strip()) == len(symbol) == 1}
        seen = {symbol: times for symbol, times in starts.items() if symbol not in model.scores} | seen
    # Models rely on the byte ids of line ends and tabs.
    wanted = (symbol for symbol in seen if symbol >= " " or not spec.byte_fallback)
    return {symbol: seen[symbol] for symbol in sorted(wanted, key=lambda symbol: (-seen[symbol], symbol))}


def _chosen(
    lattice: Lattice,
    n_rows: int,
    min_frequency: float,
    score_of: Callable[[int], float],
    admits: Callable[[int, float], bool],
) -> list[int]:
    """Leave at most `n_rows` new tokens in the lattice, all of them in use."""
    absent = np.flatnonzero(lattice.scores == ABSENT).tolist()
    bounds = {index: lattice.worth[index] * (len(lattice.texts[index]) - 1) for index in absent}
    added = additions(lattice, bounds, score_of, admits)
    chosen: list[int] = []
    with progress("Learning tokens", " tokens", added, total=n_rows) as bar:
        more = iter(bar)
        while fresh := list(islice(more, max(n_rows - len(chosen), 0))):
            chosen += fresh
            for index in chosen:  # later tokens can take all the uses of an earlier one, which frees its row
                uses = lattice.tried(index, lattice.scores[index]).uses
                if not uses or uses < min_frequency:
                    lattice.set(index, ABSENT)
            chosen = [index for index in chosen if lattice.scores[index] != ABSENT]
    return chosen
