"""Splitting text into the pre-tokens that are counted. No learned token crosses from one to the next."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tokexp.counting.splits import recut
from tokexp.counting.tally import Tally
from tokexp.encoding.batch import Pieces
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.fast.splitter import split_texts
from tokexp.encoding.patterns import SplitRule, rule_of, with_rule
from tokexp.encoding.scripts import EVERY_SCRIPT, main_scripts
from tokexp.errors import TokexpError
from tokexp.spec import SPACE, Spec
from tokexp.util.forks import cached_property

# Saved counts hold a digest of how this text is cut, so changing it needs a new format version.
_PROBE = [
    "It's HTMLParser we'LL see,  twice:\n\n\t(x_1) = 1234567 + ٣²;\r\n a/b  ",
    " हिन्दी में, தமிழ் ที่นี่ 中文 字，かな 한국어 λόγος και слово việc làm e\u0301 Ａﬁ 😀",
]


@dataclass(frozen=True)
class PreTokenSplitter:
    """Normalizes and splits text, with the regex widened for every script. Training narrows it later.

    SentencePiece has no pre-tokenizer, so its text is split as GPT-2 would with marks kept. Its `▁` is
    counted as a space. WordPiece's words are counted with a space in front.
    """

    spec: Spec
    split: str
    runtime: str | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return PreTokenSplitter, (self.spec, self.split, self.runtime)  # a worker builds its own splitter

    @cached_property
    def _widest(self) -> Spec:
        return recut(self.spec, self.split, runtime=self.runtime)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._widest)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers that normalize and split alike, whatever their vocabularies and formats."""
        rule = rule_of(self._widest)
        # The probe has only a few scripts, so it cannot show for which ones a regex is widened.
        parts = [*self.pieces(_PROBE).tolist(), *map(str.encode, rule.mark_scripts if rule else ())]
        return hashlib.sha256(b"\xff".join(parts)).hexdigest()[:16]

    def pieces(self, texts: Sequence[str]) -> Pieces:
        pieces = self._encoder.pre_tokens(texts)
        if self.spec.rules.byte_level:
            return pieces
        if self.spec.rules.marks_word_starts:
            return Pieces.from_bytes(b" " + piece for piece in pieces.tolist())
        segments = Pieces.from_bytes(segment.replace(SPACE.encode(), b" ") for segment in pieces.tolist())
        return self._split(segments, SplitRule("gpt2", True, EVERY_SCRIPT if self.split == "phrases" else ()))

    def adapted(self, tally: Tally, split: str, fingerprint: str) -> Tally | None:
        """A tally that was counted under `split`, as this splitter would have counted it, or None.

        Words can be recovered from phrases, and a widened base's pre-tokens from the counts that widened it.
        """
        if fingerprint == self.fingerprint or self._counted_with_exemptions(tally, fingerprint):
            return tally
        rule = rule_of(self._widest)
        is_widened = rule is not None and rule.lifted
        if not (is_widened or self.fingerprint == fingerprint_of(self._widest, "marks")):
            return None
        is_coarser = split != "keep" and fingerprint == fingerprint_of(self._widest, split)
        return self._narrowed(tally, rule or SplitRule("gpt2", True)) if is_coarser else None

    def _counted_with_exemptions(self, tally: Tally, fingerprint: str) -> bool:
        """Older saved counts obey a base's exemptions. They serve for any script that is not exempt."""
        old, widest = rule_of(self.spec), rule_of(self._widest)
        if old is None or widest is None or self.runtime or not (old.kept_scripts or old.kept_words):
            return False
        rule = replace(widest, kept_scripts=old.kept_scripts, kept_words=old.kept_words)
        return fingerprint == PreTokenSplitter(with_rule(self.spec, rule), "keep").fingerprint and not (
            {*old.kept_scripts} & {*main_scripts(tally.characters())}
        )

    def for_training(self, tally: Tally, targets: Sequence[str]) -> tuple[Tally, Tally | None]:
        """The words and the phrases of a tally, with the regex widened only for the target scripts."""
        if self.split == "keep":
            return tally, None
        rule = rule_of(recut(self.spec, self.split, targets, self.runtime))
        if self.split == "marks":
            return (self._narrowed(tally, rule) if rule and rule != rule_of(self._widest) else tally), None
        rule = rule or SplitRule("gpt2", True)
        words, phrases = (replace(rule, phrase_scripts=scripts) for scripts in ((), tuple(targets)))
        return self._narrowed(tally, words), self._narrowed(tally, phrases)

    def _narrowed(self, tally: Tally, rule: SplitRule) -> Tally:
        return Tally.sum([part.cut_at(self._split(part.pieces, rule).offsets) for part in tally.parts()])

    def _split(self, pieces: Pieces, rule: SplitRule) -> Pieces:
        data, offsets = split_texts(rule, map(bytes.decode, pieces.tolist()))
        if self.spec.space_ends_words:
            inner = np.setdiff1d(offsets, pieces.offsets)
            offsets = np.union1d(pieces.offsets, inner + (data[inner] == ord(" ")))  # a space ends its word
        return Pieces(data, offsets)


def fingerprint_of(spec: Spec, split: str, runtime: str | None = None) -> str | None:
    """None if `spec` does not take these options."""
    try:
        return PreTokenSplitter(spec, split, runtime).fingerprint
    except TokexpError:
        return None
