"""Which tokens of a Unigram or WordPiece model a corpus needs least."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice, zip_longest

import numpy as np

from tokexp.editing.core.removal import PruneInputs, is_essential
from tokexp.editing.core.renumber import named_ids
from tokexp.editing.lookup.lattice import Lattice, removals
from tokexp.editing.lookup.words import bounded, words_of
from tokexp.encoding.lookup import model_of, symbols_of
from tokexp.encoding.scripts import scripts_of
from tokexp.tokenizer import Tokenizer
from tokexp.util.progress import progress

MAX_CHARACTERS = 5_000_000  # of distinct words, which bounds time and memory

_MOST_WEIGHT = 4  # or a few stray words of another script would keep their tokens


def cheapest(tok: Tokenizer, inputs: PruneInputs, n_tokens: int) -> tuple[dict[int, float], float]:
    spec, model = tok.spec, model_of(tok.spec)
    words: dict[str, float] = defaultdict(float)
    for counts, weight in inputs.text.count(lambda chunks: words_of(spec, chunks, model.scores)):
        for word, count in counts.items():
            words[word] += weight * count
    if inputs.counted is not None:
        for word, count in zip(inputs.counted.texts(), inputs.counted.weights, strict=True):
            words[word] += count
    weigh = _script_balance(words if len(inputs.text.streams) == 1 else {})
    lattice = Lattice(model, bounded(spec, words, MAX_CHARACTERS), weigh=weigh)
    total, characters, fixed = lattice.total, set("".join(words)), {*named_ids(spec), *inputs.spared}

    # Of tokens that cost the same, those that the base ranks lowest go first: by score, or else by id.
    texts = [text for text, index in model.ids.items() if spec.ordinary[index] and index not in fixed]
    texts.sort(key=lambda text: (characters.issuperset(text), model.scores[text], -model.ids[text]))
    removable, lossy = [], []  # without one of `lossy`, some text becomes unknown
    for text in texts:
        symbols = symbols_of(spec, text)
        lost = [symbol[-1] for symbol in symbols if symbol == text or symbol not in model.ids]
        if not lost:
            removable.append(text)
        elif inputs.drops_characters and characters.isdisjoint(lost) and not any(map(is_essential, lost)):
            lossy += [text] * (spec.unk_id is not None)
    priors = dict(zip(removable, np.linspace(0, 0.5, len(removable)).tolist(), strict=True))
    present = {text: token for token, text in enumerate(lattice.texts)}

    def in_order(texts: list[str], lossy: list[str]) -> Iterator[tuple[int, float]]:
        foreign = [text for text in texts if not characters.issuperset(text)]
        unused = [text for text in texts if text not in present and characters.issuperset(text)]
        yield from ((model.ids[text], 0.0) for text in [*foreign, *_interleaved(unused, lossy)])
        used = {present[text]: priors[text] for text in texts if text in present}
        for token, growth in removals(lattice, used):
            yield model.ids[lattice.texts[token]], growth

    first = [text for text in removable if model.ids[text] in inputs.unwanted]
    rest = [text for text in removable if model.ids[text] not in inputs.unwanted]
    order = islice(chain(in_order(first, []), in_order(rest, lossy)), n_tokens)
    with progress("Pruning", " tokens", order) as bar:
        return dict(bar), total


def _interleaved(unused: list[str], characters: list[str]) -> list[str]:
    """Both lists in one whose end alternates, so that they share the rows that the corpus leaves over.

    Unused tokens of the corpus's own letters are the words that other text in its language will need.
    """
    pairs = zip_longest(reversed(characters), reversed(unused))
    return [text for pair in pairs for text in pair if text is not None][::-1]


def _script_balance(words: Mapping[str, float]) -> Callable[[str, float], float]:
    """A word's weight in one pooled corpus. Unweighted, a language with less text would grow far more.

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
