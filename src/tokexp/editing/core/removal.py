"""What `prune` and `replace` share: the text that decides which tokens go, and what a removal needs."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from tokexp.corpus import CHUNK_CHARACTERS, chunks
from tokexp.corpus.sketch import Sketch
from tokexp.counting.tally import Tally
from tokexp.encoding import stages
from tokexp.errors import TokexpError
from tokexp.formats import hf_rewrites
from tokexp.spec import SPACE, Spec
from tokexp.util.progress import progress

NEW_DECODER = "The base had no decoder. The result has one, so that a word's parts are joined again."


class Needs(NamedTuple):
    """What decides which tokens a vocabulary can lose."""

    chunks: Iterable[Sequence[str]]  # of documents, which should stay short
    counted: Tally | None = None  # more such text
    spared: Collection[int] = ()  # ids that must stay
    unwanted: Collection[int] = ()  # ids that go first, unless a token that stays is built on them


class Reading:
    """Documents in chunks, which are sketched on their way past."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts, self.sketch = texts, Sketch()

    def __iter__(self) -> Iterator[list[str]]:
        with progress("Counting tokens", " documents", self._texts) as texts:
            for chunk in chunks(texts, CHUNK_CHARACTERS):
                self.sketch |= Sketch.of(chunk)
                yield chunk


def removal_reason(cost: float, texts: str) -> str:
    return f"{'rarely' if cost > 0 else 'never'} needed by {texts}"


def with_parts_decoded(spec: Spec, edit: str) -> Spec:
    """With no decoder, tokens are joined by spaces, so a broken word would come back in parts."""
    if spec.sentencepiece is not None or spec.pipeline.get("decoder"):
        return spec
    keeps_spaces = spec.rules.byte_level or spec.rules.marks_word_starts or _has_token_for_space(spec)
    if not keeps_spaces:
        raise TokexpError(
            f"{edit} cannot work on {spec.name}: it drops spaces and has no decoder, so nothing would tell a "
            "broken word's parts from words. Train it with a Metaspace pre-tokenizer and decoder."
        )
    return hf_rewrites.with_plain_decoder(spec)


def _has_token_for_space(spec: Spec) -> bool:
    return any(
        space in piece and space in spec.vocab
        for piece in stages.pre_tokenize(spec, "a b")
        for space in (" ", SPACE)
    )
