"""Which tokens of a Unigram or WordPiece model a corpus needs least."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice

import numpy as np

from tokexp.editing.core.removal import Needs
from tokexp.editing.core.renumber import named_ids
from tokexp.editing.lookup.lattice import Lattice
from tokexp.editing.lookup.selection import removals
from tokexp.editing.lookup.words import bounded, words_of
from tokexp.encoding.lookup import model_of, symbols_of
from tokexp.encoding.scripts import scripts_of
from tokexp.spec import Spec
from tokexp.util.progress import progress

MAX_CHARACTERS = 5_000_000  # of distinct words, which bounds time and memory

_MOST_WEIGHT = 4  # or a few stray words of another script would keep their tokens


def cheapest(spec: Spec, needs: Needs, n_tokens: int) -> tuple[dict[int, float], float]:
    """The ids to remove, in order, each with the tokens that its loss adds; and the tokens of the corpus.

    Single characters stay, and so does a token that holds a character which is no token itself.
    """
    model, named = model_of(spec), {*named_ids(spec), *needs.spared}
    words = words_of(spec, needs.chunks, model.scores)
    if needs.counted is not None:
        for word, weight in zip(needs.counted.texts(), needs.counted.weights.tolist(), strict=True):
            words[word] = words.get(word, 0) + weight
    lattice = Lattice(model, bounded(spec, words, MAX_CHARACTERS), weigh=_script_balance(words))
    total, characters = lattice.total, set("".join(words))

    def is_removable(text: str, index: int) -> bool:
        symbols = symbols_of(spec, text)
        is_spelled = len(symbols) > 1 and all(symbol in model.ids for symbol in symbols)
        return is_spelled and spec.ordinary[index] and index not in named

    # Of tokens that cost the same, those that the base ranks lowest go first: by score, or else by id.
    removable = [text for text, index in model.ids.items() if is_removable(text, index)]
    removable.sort(key=lambda text: (characters.issuperset(text), model.scores[text], -model.ids[text]))
    priors = dict(zip(removable, np.linspace(0, 0.5, len(removable)).tolist(), strict=True))

    present = {text: token for token, text in enumerate(lattice.texts)}

    def in_order(texts: list[str]) -> Iterator[tuple[int, float]]:
        yield from ((model.ids[text], 0.0) for text in texts if text not in present)
        for each in removals(lattice, {present[text]: priors[text] for text in texts if text in present}):
            yield model.ids[lattice.texts[each.token]], each.growth

    first = [text for text in removable if model.ids[text] in needs.unwanted]
    rest = [text for text in removable if model.ids[text] not in needs.unwanted]
    with progress("Pruning", " tokens", islice(chain(in_order(first), in_order(rest)), n_tokens)) as bar:
        return dict(bar), total


def _script_balance(words: Mapping[str, float]) -> Callable[[str, float], float]:
    """A word's weight. Unweighted, a language with less text would be lengthened far more.

    A script with a ninth of the largest one's text weighs three times as much. That stops at `_MOST_WEIGHT`.
    """
    script_of = scripts_of("".join(words))

    def script(word: str) -> str | None:
        return next(filter(None, map(script_of.get, word)), None)

    sizes: dict[str | None, float] = defaultdict(float)
    for word, count in words.items():
        sizes[script(word)] += count * len(word)
    largest = max(sizes.values(), default=0)
    weights = {name: min((largest / size) ** 0.5, _MOST_WEIGHT) for name, size in sizes.items() if name}
    return lambda word, count: count * weights.get(script(word) or "", 1)
