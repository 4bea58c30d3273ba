"""Can more tokens help on a corpus, and how much at most?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tokexp.corpus import chunks, describe, documents
from tokexp.corpus.quality import CorpusScanner, Finding
from tokexp.counting.cutter import PreTokenSplitter
from tokexp.counting.splits import SPLITS, checked_split, recut
from tokexp.counting.streaming import CHUNK_CHARACTERS
from tokexp.editing.core.append import require_editable
from tokexp.editing.core.split_notes import LOW_CEILING, MANY_CUTS
from tokexp.encoding import unknowns
from tokexp.encoding.scripts import script_shares
from tokexp.errors import TokexpError
from tokexp.runtimes.llama_cpp.builtins import unsupported_reason
from tokexp.spec import Spec
from tokexp.tokenizer import load
from tokexp.util.progress import progress
from tokexp.util.report import Report

_UNSPACED = {"Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"}


@dataclass(frozen=True, repr=False)
class Diagnosis(Report):
    """How a tokenizer fares on a corpus. A split's floor is its number of pre-tokens: one token for each."""

    tokenizer: str
    corpus: str
    bytes: int
    words: int  # separated by whitespace
    tokens: int
    partial_share: float  # of the tokens, those that begin or end inside a character
    scripts: Mapping[str, float]  # each script's share of the letters, largest first
    floors: Mapping[str, int]  # for each split that this tokenizer can take
    obstacles: tuple[str, ...]  # why it cannot take the others
    unknown_share: float = 0.0  # of the tokens; a dropped character counts as one
    lost_bytes: int = 0  # of `bytes`, those in characters that no token spells
    problems: tuple[Finding, ...] = ()  # of the corpus
    runtime: str | None = None  # the floors are those of the pre-tokenizers that it runs
    caveat: str = ""  # where the recommended split will not run

    @property
    def bytes_per_token(self) -> float:
        """Bytes that the tokenizer loses do not count."""
        return (self.bytes - self.lost_bytes) / self.tokens

    @property
    def tokens_per_word(self) -> float:
        return self.tokens / self.words if self.words else np.nan

    @property
    def max_saving(self) -> dict[str, float]:
        """For each split, the share of the tokens that an endless vocabulary would save."""
        return {split: 1 - floor / self.tokens for split, floor in self.floors.items()}

    @property
    def table(self) -> pd.DataFrame:
        rows = [(split, self.floors[split], saving) for split, saving in self.max_saving.items()]
        return pd.DataFrame(rows, columns=["split", "floor", "max_saving"])

    @property
    def split(self) -> str | None:
        """The recommended split: the mildest that leaves room to gain. None if `extend` cannot be used."""
        if not self.floors:
            return None
        cut_at_marks = self.floors.get("marks", np.inf) < (1 - MANY_CUTS) * self.floors.get("keep", np.inf)
        mildest = "marks" if cut_at_marks else "keep"
        saving = self.max_saving
        is_exhausted = saving[mildest] < LOW_CEILING and self.unknown_share <= unknowns.HARMLESS_SHARE
        return "phrases" if is_exhausted and saving.get("phrases", 0) >= LOW_CEILING else mildest

    @property
    def recommendation(self) -> str:
        pass_on = f'Pass runtime="{self.runtime}" to the edit too.' if self.runtime and self.floors else ""
        return " ".join(filter(None, [self._advice(), pass_on, self.caveat]))

    def _advice(self) -> str:
        if self.split is None:
            return "tokexp.extend cannot work on this tokenizer."
        if "keep" not in self.floors:
            return (
                f'Use split="marks", which adopts a pre-tokenizer that {self.runtime} runs. New tokens can '
                f"then save up to {self.max_saving['marks']:.1%}."
            )
        keep, best = self.max_saving["keep"], self.max_saving[self.split]
        if self.split == "marks":
            return (
                'Use split="marks". The pre-tokenizer cuts these words at their combining marks, so no '
                f"number of new tokens can save more than {keep:.1%}. With whole words the limit is "
                f"{best:.1%}."
            )
        if self.split == "phrases":
            return (
                f'Most words are single tokens already: split="keep" can save at most {keep:.1%}. For more, '
                f'use split="phrases", whose tokens join words; its limit is {best:.1%}.'
            )
        if self.unknown_share > unknowns.HARMLESS_SHARE:
            return 'Use split="keep". New tokens will spell the characters that are now lost.'
        if keep < LOW_CEILING:
            return f"More tokens will hardly help: no number of them can save more than {keep:.1%}."
        return f'Use split="keep". New tokens can save up to {keep:.1%} with the pre-tokenizer as it is.'

    def _headline(self) -> str:
        return (
            f"{self.tokenizer} on {self.corpus}: {self.tokens:,} tokens, {self.bytes_per_token:.2f} bytes "
            f"per token, {self.tokens_per_word:.2f} tokens per word, {self.unknown_share:.1%} unknown"
        )

    def _notes(self) -> list[str]:
        shown = [f"{script} {share:.0%}" for script, share in self.scripts.items() if share >= 0.005]
        facts = f"Scripts: {', '.join(shown) or 'none'}."
        facts += f" {self.partial_share:.1%} of the tokens split a character."
        if next(iter(self.scripts), None) in _UNSPACED:
            facts += " This script puts no spaces between words, so a word here is often a whole clause."
        if self.unknown_share > unknowns.HARMLESS_SHARE:
            facts += (
                f" The tokenizer loses {self.lost_bytes / self.bytes:.0%} of this text's bytes, so its token "
                "count is too low, and new tokens may raise it."
            )
        problems = (f"{problem.fact} {problem.advice}" for problem in self.problems)
        return [facts, *problems, self.recommendation, *self.obstacles]

    def _shown_as_text(self) -> list[str]:
        return [
            f'  split="{split}": at least {self.floors[split]:,} tokens, a saving of at most {saving:.1%}'
            for split, saving in self.max_saving.items()
        ]

    def _shown(self) -> pd.DataFrame | None:
        table = self.table
        shown = table.assign(
            floor=table["floor"].map("{:,}".format), max_saving=table["max_saving"].map("{:.1%}".format)
        )
        return shown if self.floors else None


def diagnose(tok: Any, corpus: Any, *, runtime: str | None = None) -> Diagnosis:
    """Measure a tokenizer on a corpus, find the fewest tokens that each `split` allows, and recommend one.

    `tok` is a Tokenizer or anything that `load` takes, and `corpus` is any corpus. The result also says when
    the corpus itself is the problem: its normal form, encoded data, boilerplate or private data.
    `runtime="llama.cpp"` weighs only the pre-tokenizers that it has built in.

        print(tokexp.diagnose("example:llama3", "example:hi"))
    """
    checked_split("keep", runtime)
    tok = load(tok)
    cutters, obstacles = _cutters(tok.spec, runtime)
    uses = np.zeros(len(tok), np.int64)
    floors = dict.fromkeys(cutters, 0)
    counted, survey, words = unknowns.CharacterCounts(), CorpusScanner(), 0
    with progress(
        "Diagnosing", " chunks", survey.watch(chunks(documents(corpus), CHUNK_CHARACTERS))
    ) as stream:
        for texts in stream:
            uses += np.bincount(tok.encode_batch(texts).ids, minlength=len(tok))
            counted.add(texts)
            words += sum(len(text.split()) for text in texts)
            for split, cutter in cutters.items():
                floors[split] += len(cutter.pieces(texts).offsets) - 1
    characters = counted.to_dict()
    tokens = int(uses.sum())
    if not tokens:
        raise TokexpError(
            f"{tok.spec.name} makes no token of {describe(corpus)}. Give a corpus of ordinary text."
        )
    partial = [index for index in np.flatnonzero(uses).tolist() if _is_partial(tok.spec.token_bytes(index))]
    found = Diagnosis(
        tokenizer=tok.spec.name,
        corpus=describe(corpus),
        bytes=sum(len(character.encode()) * seen for character, seen in characters.items()),
        words=words,
        tokens=tokens,
        partial_share=float(uses[partial].sum() / tokens),
        scripts=script_shares(characters),
        # A SentencePiece model may have pieces that cross the cuts that training respects.
        floors={split: min(floor, tokens) for split, floor in floors.items()},
        obstacles=obstacles,
        unknown_share=unknowns.unknown_share(tok.spec, uses, characters),
        lost_bytes=sum(
            len(char.encode()) * characters[char] for char in unknowns.lost_characters(tok.spec, characters)
        ),
        problems=tuple(survey.findings(tok)),
        runtime=runtime,
    )
    return found if runtime or not found.split else replace(found, caveat=_caveat(tok.spec, found.split))


def _cutters(spec: Spec, runtime: str | None) -> tuple[dict[str, PreTokenSplitter], tuple[str, ...]]:
    """A cutter for each split that `extend` would accept, and its reason for refusing the mildest other."""
    try:
        require_editable(spec, "extend")
    except TokexpError as error:
        return {}, (str(error),)
    cutters, refusals = {}, []
    for split in SPLITS:
        try:
            recut(spec, split, runtime=runtime)
            cutters[split] = PreTokenSplitter(spec, split, runtime)
        except TokexpError as error:
            refusals.append(str(error))
    return cutters, tuple(refusals[:1])


def _caveat(spec: Spec, split: str) -> str:
    """One sentence, if llama.cpp would give other ids for what `split` makes of `spec`."""
    if (fault := unsupported_reason(recut(spec, split))) is None:
        return ""
    if _cutters(spec, "llama.cpp")[0]:
        return (
            "The result will not run in llama.cpp, whose regexes are built in: "
            'diagnose with runtime="llama.cpp" finds a split that does.'
        )
    return f"The result will not run in llama.cpp: {fault}"


def _is_partial(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() != data
