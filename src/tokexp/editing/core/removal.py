"""What `prune` and `replace` share: the text that decides which tokens go, and the decoder they need."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, TypeVar

from tokexp.changes import Change
from tokexp.corpus import CorpusLike, chunks, describe, documents
from tokexp.corpus.sketch import Sketch
from tokexp.counting.tally import Tally
from tokexp.editing.core.corpora import by_language, equal_weights
from tokexp.encoding import stages
from tokexp.encoding.scripts import main_scripts
from tokexp.encoding.unknowns import count_characters
from tokexp.errors import TokexpError
from tokexp.formats import hf_rewrites
from tokexp.spec import SPACE, Spec
from tokexp.util.progress import progress

NEW_DECODER = "The base had no decoder. The result has one, so that a word's parts are joined again."

Result = TypeVar("Result")


class KeptText:
    """The corpus, or dict of corpora, that should stay short. It is read once, and sketched on the way."""

    def __init__(self, corpus: CorpusLike, argument: str) -> None:
        corpora = by_language(corpus, argument) if isinstance(corpus, Mapping) else {"": corpus}
        self.streams = {
            name: documents(each, name=f"{argument}[{name!r}]" if name else argument)
            for name, each in corpora.items()
        }
        self.description, self.sketch = ", ".join(map(describe, corpora.values())), Sketch()
        self.scripts: set[str] = set()  # those that its languages are written in
        self._sizes: dict[str, int] = {}

    def count(self, counter: Callable[[Iterator[list[str]]], Result]) -> list[tuple[Result, float]]:
        """What `counter` makes of each language's chunks of documents, with that language's weight."""
        counts = [counter(self._chunks(name)) for name in self.streams]
        return list(zip(counts, equal_weights(self._sizes).values(), strict=True))

    def _chunks(self, name: str) -> Iterator[list[str]]:
        characters: Counter[str] = Counter()
        with progress("Counting tokens", " documents", self.streams[name]) as texts:
            for chunk in chunks(texts):
                self.sketch |= Sketch.of(chunk)
                characters.update(count_characters(chunk))
                yield chunk
        self._sizes[name] = characters.total()
        self.scripts.update(main_scripts(characters))


class PruneInputs(NamedTuple):
    """What decides which tokens a vocabulary can lose."""

    text: KeptText
    counted: Tally | None = None  # more such text
    spared: Collection[int] = ()  # ids that must stay
    unwanted: Collection[int] = ()  # ids that go first, unless a token that stays is built on them
    drops_characters: bool = False  # whether characters that the text lacks may become unknown


def is_essential(character: str) -> bool:
    """Printable ASCII and the space keep their tokens, whatever the corpus holds."""
    return character == SPACE or (character.isascii() and character.isprintable())


def removal_row(action: str, base: Spec, index: int, cost: float, texts: str) -> Change:
    reason = f"{'rarely' if cost > 0 else 'never'} needed by {texts}"
    return Change(action, base.tokens[index] or "", base.token_text(index), index, reason)


def with_decoder(spec: Spec, edit: str) -> Spec:
    """With no decoder, tokens are joined by spaces, so a word that loses its token would decode in parts."""
    if spec.sentencepiece is not None or spec.pipeline.get("decoder"):
        return spec
    spaces = {space for space in (" ", SPACE) if space in spec.vocab}
    has_space_token = not spaces.isdisjoint("".join(stages.pre_tokenize(spec, "a b")))
    if not (spec.rules.byte_level or spec.rules.marks_word_starts or has_space_token):
        raise TokexpError(
            f"{edit} cannot work on {spec.name}: it drops spaces and has no decoder, so the parts of a word "
            "would decode as separate words. Train it with a Metaspace pre-tokenizer and decoder."
        )
    return hf_rewrites.with_plain_decoder(spec)
