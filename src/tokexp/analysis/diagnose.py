"""Can more tokens help on a corpus, under which `split`, and how much?"""

import random
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tokexp.corpus import CorpusLike, chunks, describe, documents
from tokexp.corpus.quality import CorpusScanner, Finding
from tokexp.counting.pre_tokens import PreTokenSplitter
from tokexp.counting.splits import SPLITS, checked_split, recut
from tokexp.editing.core.append import require_editable
from tokexp.editing.core.notes import LOW_CEILING, MANY_CUTS
from tokexp.editing.extend import extend
from tokexp.encoding import unknowns
from tokexp.encoding.char_classes import matching
from tokexp.encoding.scripts import script_shares
from tokexp.errors import TokexpError, TokexpWarning, plural
from tokexp.runtimes.llama_cpp.builtins import unsupported_reason
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, TokenizerLike, load
from tokexp.util.progress import progress
from tokexp.util.report import Report, number_text

_TRIAL_TOKENS = 2_000
_SAMPLE_CHARS = 4_000_000  # at most, for the trials
_SLICE_CHARS = 5_000  # a sample of a few long documents would share too many of its words, and overstate
_UNSPACED = {"Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"}
_REASONS = {
    "keep": "which leaves the pre-tokenizer as it is",
    "marks": "because the pre-tokenizer cuts these words at their combining marks",
    "phrases": "whose tokens join words, because most words are single tokens already",
}


@dataclass(frozen=True, repr=False)
class Diagnosis(Report):
    """How a tokenizer does on a corpus. A split's floor is its number of pre-tokens: one token for each."""

    tokenizer: str
    corpus: str
    bytes: int
    words: int  # separated by whitespace
    tokens: int
    partial_share: float  # of the tokens, those that begin or end inside a character
    scripts: Mapping[str, float]  # each script's share of the letters, largest first
    floors: Mapping[str, int]  # for each split that this tokenizer supports
    obstacles: tuple[str, ...]  # why it does not support the others
    unknown_share: float  # of the tokens; a dropped character counts as one
    lost_bytes: int  # of `bytes`, those in characters that no token spells
    problems: tuple[Finding, ...]  # of the corpus
    savings: Mapping[str, float]  # for each split that was tried, what up to 2,000 new tokens save
    split: str | None  # the recommended one; None if `extend` cannot be used
    recommendation: str

    @property
    def bytes_per_token(self) -> float:
        """Bytes that the tokenizer loses do not count."""
        return (self.bytes - self.lost_bytes) / self.tokens

    @property
    def tokens_per_word(self) -> float:
        return self.tokens / self.words if self.words else np.nan

    @property
    def max_saving(self) -> dict[str, float]:
        """For each split, the share of the tokens that an unlimited vocabulary would save."""
        return {split: 1 - floor / self.tokens for split, floor in self.floors.items()}

    @property
    def table(self) -> pd.DataFrame:
        rows = [(split, self.floors[split], saving) for split, saving in self.max_saving.items()]
        return pd.DataFrame(rows, columns=["split", "floor", "max_saving"])

    def _headline(self) -> str:
        return (
            f"{self.tokenizer} on {self.corpus}: {plural(self.tokens, 'token')}, {self.bytes_per_token:.2f} "
            f"bytes per token, {self.tokens_per_word:.2f} tokens per word, {self.unknown_share:.1%} unknown"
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

    def _shown(self) -> pd.DataFrame | None:
        tried = {split: number_text(saving, "{:.1%}") for split, saving in self.savings.items()}
        rows = [
            (split, f"{self.floors[split]:,}", f"{limit:.1%}", tried.get(split, ""))
            for split, limit in self.max_saving.items()
        ]
        columns = ["split", "fewest tokens possible", "highest saving possible", "saving in the trial"]
        return pd.DataFrame(rows, columns=columns) if rows else None


def diagnose(tok: TokenizerLike, corpus: CorpusLike, *, runtime: str | None = None) -> Diagnosis:
    """Measure a tokenizer on a corpus, recommend a `split`, and try 2,000 new tokens under it.

    The result also says when the corpus itself is the problem: its normal form, encoded data, boilerplate or
    private data. `runtime="llama.cpp"` considers only the pre-tokenizers that it has built in.

        print(tokexp.diagnose("example:llama3", "example:hi"))
    """
    checked_split("keep", runtime)
    tok = load(tok)
    splitters, obstacles = _splitters(tok.spec, runtime)
    uses, floors = np.zeros(len(tok), np.int64), dict.fromkeys(splitters, 0)
    characters, scanner, words = Counter[str](), CorpusScanner(), 0
    sample, rate, draw = list[str](), 1.0, random.Random(0).random
    with progress("Diagnosing", " chunks", chunks(documents(corpus))) as stream:
        for texts in scanner.watch(stream):
            uses += np.bincount(tok.encode_batch(texts).ids, minlength=len(tok))
            characters.update(unknowns.count_characters(texts))
            words += sum(len(text.split()) for text in texts)
            for split, splitter in splitters.items():
                floors[split] += len(splitter.pieces(texts).offsets) - 1
            slices = (
                text[at : at + _SLICE_CHARS] for text in texts for at in range(0, len(text), _SLICE_CHARS)
            )
            sample += [text for text in slices if draw() < rate]
            while sum(map(len, sample)) > _SAMPLE_CHARS:
                sample, rate = [text for text in sample if draw() < 0.75], rate * 0.75
    name = describe(corpus)
    if not (tokens := int(uses.sum())):
        raise TokexpError(f"{tok.spec.name} makes no token of {name}. Give a corpus of ordinary text.")
    partial = [index for index in np.flatnonzero(uses).tolist() if _is_partial(tok.spec.token_bytes(index))]
    found = Diagnosis(
        tokenizer=tok.spec.name,
        corpus=name,
        bytes=unknowns.byte_count(characters),
        words=words,
        tokens=tokens,
        partial_share=float(uses[partial].sum() / tokens),
        scripts=script_shares(characters),
        # A SentencePiece model may have pieces that cross the cuts that training respects.
        floors={split: min(floor, tokens) for split, floor in floors.items()},
        obstacles=obstacles,
        unknown_share=unknowns.unknown_share(tok.spec, uses, characters),
        lost_bytes=unknowns.lost_bytes(tok.spec, characters),
        problems=tuple(scanner.findings(tok)),
        savings={},
        split=None,
        recommendation="tokexp.extend cannot work on this tokenizer.",
    )
    marks = sum(characters[mark] for mark in matching(r"\p{M}", "".join(characters)))
    return _with_advice(found, tok, sample, marks, runtime) if floors else found


def _with_advice(
    found: Diagnosis, tok: Tokenizer, sample: list[str], marks: int, runtime: str | None
) -> Diagnosis:
    """Recommend the mildest split that leaves room to gain, unless it does worse than "keep" in a trial."""
    floors, limits = found.floors, found.max_saving
    is_lossy = found.unknown_share > unknowns.HARMLESS_SHARE
    spared = floors.get("keep", np.inf) - floors.get("marks", np.inf)
    marks_helps = "keep" not in floors or spared > MANY_CUTS * floors["keep"]
    # A runtime's regex also changes how punctuation is cut. A mark explains two cuts at most.
    split = "marks" if "keep" not in floors or (marks_helps and 4 * marks >= spared) else "keep"
    if limits[split] < LOW_CEILING <= limits.get("phrases", 0) and not is_lossy:
        split = "phrases"
    tried = [each for each in floors if each in ("keep", split) or (each == "marks" and marks_helps)]
    trials = {each: _trial(tok, sample, each, runtime) for each in tried}
    savings = {each: saving for each, (_, saving) in trials.items()}
    split = "keep" if savings[split] < savings.get("keep", -np.inf) else split
    added, saving = trials[split]

    reason = _REASONS[split] if "keep" in floors else f"which adopts a pre-tokenizer that {runtime} runs"
    advice = [f'Use split="{split}", {reason}.']
    if is_lossy:
        advice.append("New tokens will spell the characters that are now lost.")
    elif saving > 0:
        advice.append(f"In a trial, {plural(added, 'new token')} made this text {saving:.1%} shorter.")
        advice.append("Text that they were not learned from gains less.")
    elif saving < 0:
        advice = [f"Do not extend this tokenizer: a trial made this text {-saving:.1%} longer."]
    elif saving == 0 and limits[split] >= LOW_CEILING:
        advice.append("The text is too small to tell how much new tokens save.")
    if limits[split] < LOW_CEILING and not is_lossy:
        advice.append("More tokens will hardly help under this split.")
    if split == "keep" and savings.get("marks", 0) > max(saving, 0):
        advice.append('split="marks" saved more, but under its regex a few new tokens can lengthen the text.')
    recut_spec = recut(tok.spec, split, runtime=runtime)
    if recut_spec is not tok.spec and _n_tokens(Tokenizer(recut_spec), sample) > _n_tokens(tok, sample):
        advice.append("The new regex by itself lengthens the text, so add at least a few hundred tokens.")
    if runtime:
        advice.append(f'Pass runtime="{runtime}" to the edit too.')
    elif reason_against := unsupported_reason(recut_spec):
        has_other = _splitters(tok.spec, "llama.cpp")[0]
        other = 'its regexes are built in, and diagnose with runtime="llama.cpp" finds a split that does.'
        advice.append(f"The result will not run in llama.cpp: {other if has_other else reason_against}")
    return replace(found, savings=savings, split=split, recommendation=" ".join(advice))


def _trial(tok: Tokenizer, sample: list[str], split: str, runtime: str | None) -> tuple[int, float]:
    """How many tokens `extend` learns from the sample, and the share of its tokens that they save."""
    try:
        with warnings.catch_warnings(action="ignore", category=TokexpWarning):
            new = extend(tok, iter(sample), _TRIAL_TOKENS, split=split, runtime=runtime)
    except TokexpError:  # such as a corpus with nothing to learn from; the rest of the diagnosis still holds
        return 0, np.nan
    return len(new) - len(tok), 1 - _n_tokens(new, sample) / max(_n_tokens(tok, sample), 1)


def _n_tokens(tok: Tokenizer, texts: list[str]) -> int:
    return len(tok.encode_batch(texts).ids)


def _splitters(spec: Spec, runtime: str | None) -> tuple[dict[str, PreTokenSplitter], tuple[str, ...]]:
    """A splitter for each split that `extend` would accept, and its reason for refusing the mildest other."""
    splitters, refusals = {}, []
    for split in SPLITS:
        try:
            require_editable(spec, "extend")
            recut(spec, split, runtime=runtime)
            splitters[split] = PreTokenSplitter(spec, split, runtime)
        except TokexpError as error:
            refusals.append(str(error))
    return splitters, tuple(refusals[:1])


def _is_partial(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() != data
