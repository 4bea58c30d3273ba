"""What training takes and gives for any kind of model: counted text, the allowed tokens, and its steps."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokexp import bytemap
from tokexp.corpus.quality import PRIVATE, checked_skip
from tokexp.counting.tally import Tally
from tokexp.editing.core.append import joins_digits, reserved
from tokexp.editing.core.protection import Start
from tokexp.encoding.batch import Pieces, TokenBatch
from tokexp.encoding.scripts import checked_scripts
from tokexp.encoding.unknowns import can_lose_text
from tokexp.errors import TokexpError, true_or_false, whole_number
from tokexp.formats import hf_stages
from tokexp.spec import SPACE, Spec
from tokexp.tokenizer import Tokenizer, encoder_of

PRIVATE_FREQUENCY, PRIVATE_DIGITS = 3, 4  # a token that is rarer, or has more digits, may be private

_ONE_FRAGMENT = re.compile(rb"[\xc2-\xf4]?[\x80-\xbf]*")


class Counted(NamedTuple):
    words: Tally
    phrases: Tally | None  # the same text, with split="phrases"

    @property
    def pieces(self) -> Tally:
        """The text as the new pre-tokenizer will cut it."""
        return self.words if self.phrases is None else self.phrases


class Step(NamedTuple):
    """One thing learned: a merge of two tokens, or a token without parts, whose `right` is empty."""

    left: str
    right: str
    token: str
    seen: float  # how often it occurred in the corpus
    gain: float  # the tokens that it is expected to save, which ranks it


class Growth(NamedTuple):
    spec: Spec
    steps: list[Step]  # best first
    joins: float  # how many tokens the words would have lost, had each become a single one


class Policy:
    """Which tokens `extend` and `replace` may learn, from their arguments of the same names."""

    def __init__(
        self,
        min_frequency: int,
        max_length: int,
        scripts: str | Iterable[str] | None,
        exclude: str | Iterable[str],
        mixed_fragments: bool,
        max_digits: int | None,
        skip: str | Iterable[str],
    ) -> None:
        texts = list(exclude) if isinstance(exclude, Iterable) and not isinstance(exclude, str) else [exclude]
        for text in texts:
            if not isinstance(text, str):
                raise TokexpError(f'exclude takes the text of tokens, such as [" word"], not {text!r}.')
            bytemap.utf8(text)
        self.min_frequency = whole_number("min_frequency", min_frequency, 0)
        self.max_length = whole_number("max_length", max_length)
        self.scripts = None if scripts is None else checked_scripts(scripts)
        self.exclude = tuple(sorted(set(texts)))
        self.mixed_fragments = true_or_false("mixed_fragments", mixed_fragments)
        self.skip = checked_skip(skip)
        default_digits = PRIVATE_DIGITS if PRIVATE in self.skip else None
        self.max_digits = default_digits if max_digits is None else whole_number("max_digits", max_digits, 0)
        given = vars(self).items()  # for the recipe
        self.arguments = {key: list(value) if isinstance(value, tuple) else value for key, value in given}
        self.unit = 1.0  # the most that one occurrence counts, once the corpora have their weights

    @property
    def least(self) -> float:
        """How often a new token must occur."""
        return max(self.min_frequency, PRIVATE_FREQUENCY * self.unit * (PRIVATE in self.skip))

    def least_for_symbols(self, spec: Spec) -> float:
        """A single character gives nothing away, so a rare one is learned where it would be unknown."""
        return self.min_frequency if can_lose_text(spec) else self.least

    def allows(self, start: Start) -> Callable[[str], bool]:
        """A test of whether a token, spelled as in the vocabulary, may be learned."""
        spec = start.spec
        rules, is_reserved, joins_a_digit = spec.rules, reserved(spec), joins_digits(spec)
        excluded = {*self.exclude, *map(spec.spell, self.exclude)}
        # This decoder drops every space of a text's first token, so a later one would not round-trip.
        decoder = {step["type"] for step in hf_stages.steps(spec.pipeline.get("decoder"))}
        drops_spaces = rules.marks_spaces and "Metaspace" in decoder

        def allowed(token: str) -> bool:
            if token in excluded or is_reserved(token) or start.forbids(token):
                return False
            if joins_a_digit(token) or (drops_spaces and SPACE in token[1:]):
                return False
            data = rules.unspell(token)
            text = data.decode(errors="replace")
            if self.max_digits is not None and text[1:] and sum(map(str.isdecimal, text)) > self.max_digits:
                return False
            is_mixed = data.decode(errors="ignore").encode() != data and not _ONE_FRAGMENT.fullmatch(data)
            return len(text) <= self.max_length and (self.mixed_fragments or not is_mixed)

        return allowed


def rounded_down(spec: Spec, n_rows: int, multiple_of: int) -> int:
    """The most of `n_rows` new rows that leave the size a multiple, or all of them if no number does."""
    rounded = n_rows - (len(spec.tokens) + n_rows) % multiple_of
    return rounded if rounded > 0 else n_rows


def encode_counted(tok: Tokenizer, tally: Tally, whole: bool = True) -> TokenBatch:
    """The ids of each counted piece. Counts hold plain spaces, which a model may spell differently."""
    spec, pieces = tok.spec, tally.pieces
    marks_spaces = spec.rules.marks_spaces and (SPACE in spec.vocab or " " not in spec.vocab)
    if marks_spaces or spec.rules.marks_word_starts:
        pieces = Pieces.from_bytes(spec.spell(text).encode() or b" " for text in tally.texts())
    return encoder_of(tok).encode_pieces(pieces, whole=whole)


def token_uses(tok: Tokenizer, tally: Tally) -> NDArray[np.float64]:
    """How often each id occurs in counted text."""
    total = np.zeros(len(tok))
    for part in tally.parts():
        batch = encode_counted(tok, part)
        total += np.bincount(batch.ids, np.repeat(part.weights, batch.lengths), len(tok))
    return total
