"""What a run of `extend` or `replace` learns from: the checked options, and each language's counted text."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import NamedTuple

from tokexp.corpus import CorpusLike, aligned_documents, chunks, describe, documents
from tokexp.corpus.quality import PRIVATE, CorpusScanner
from tokexp.corpus.sketch import Sketch
from tokexp.counting.counts import Counts, as_counts
from tokexp.counting.pre_tokens import PreTokenSplitter
from tokexp.counting.streaming import count_chunks
from tokexp.counting.tally import Tally
from tokexp.editing.core.corpora import by_language, equal_weights
from tokexp.editing.core.learning import PRIVATE_FREQUENCY, Counted, Policy
from tokexp.editing.core.protection import Target
from tokexp.encoding.scripts import scripts_of
from tokexp.errors import TokexpError

TrainingCorpus = CorpusLike | Counts | Mapping[str, CorpusLike | Counts]
Parallel = Mapping[str, CorpusLike]


class Language(NamedTuple):
    name: str  # empty if the run has one plain corpus
    text: Counted
    weight: float  # what its counts are multiplied by, at most 1
    unit: float  # the most that one occurrence counts before that
    scanner: CorpusScanner


class TrainingData(NamedTuple):
    splitter: PreTokenSplitter
    policy: Policy
    target: Target
    languages: list[Language]
    parallel: dict[str, list[str]]  # aligned lines by which to share the rows, or nothing
    description: str
    sketch: Sketch

    @property
    def has_languages(self) -> bool:
        return bool(self.languages[0].name)

    def pooled(self) -> Counted:
        """The text of all languages, weighted."""
        if not self.has_languages:
            return self.languages[0].text

        def total(tallies: list[Tally]) -> Tally:
            pairs = zip(tallies, self.languages, strict=True)
            return Tally.sum([Tally(tally.pieces, tally.weights * each.weight) for tally, each in pairs])

        words = [each.text.words for each in self.languages]
        phrases = [each.text.phrases for each in self.languages if each.text.phrases is not None]
        return Counted(total(words), total(phrases) if phrases else None)

    def with_weights(self, weights: list[float]) -> "TrainingData":
        pairs = zip(self.languages, weights, strict=True)
        return self._replace(languages=[each._replace(weight=weight) for each, weight in pairs])

    def less_even(self) -> "TrainingData | None":
        """With larger corpora weighing twice as much, if their weights hide tokens that are not private."""
        weights = [min(2 * each.weight, self.policy.unit / each.unit) for each in self.languages]
        can_rise = any(new > old.weight for old, new in zip(self.languages, weights, strict=True))
        return (
            self.with_weights(weights) if can_rise and self.policy.least > self.policy.min_frequency else None
        )

    @property
    def shortfall_reason(self) -> str:
        reason = "the corpus is too small for more. Give more text, or relax the options that rule some out."
        if PRIVATE in self.policy.skip:
            reason += f" To keep names private, a token must occur {PRIVATE_FREQUENCY} times, unless skip=()."
        if self.has_languages and self.policy.min_frequency:
            smallest = max(self.languages, key=lambda each: each.weight).name
            reason += (
                f" min_frequency sees counts that are weighted down to the smallest corpus, {smallest!r}: "
                "give more of that, or pool the corpora in one list."
            )
        return reason

    def arguments(self) -> dict[str, object]:
        """For the recipe."""
        options = {"runtime": self.splitter.runtime, "parallel": list(self.parallel)}
        given = {key: value for key, value in options.items() if value}
        return {"corpus": self.description, "split": self.splitter.split, **given, **self.policy.arguments}


def read_corpora(
    splitter: PreTokenSplitter, policy: Policy, corpus: TrainingCorpus, parallel: Parallel | None
) -> TrainingData:
    """Read `corpus`, which may be a dict by language. Each language then weighs as much as the smallest."""
    corpora = by_language(corpus, "corpus") if isinstance(corpus, Mapping) else {"": corpus}
    aligned = {} if parallel is None else _aligned(parallel, corpora)
    counts = {name: found for name, each in corpora.items() if (found := as_counts(each)) is not None}
    for each in counts.values():
        each.check_skip(policy.skip)
    # Every source is opened before any is read, so that a missing file does not show after hours of work.
    streams = {
        name: chunks(documents(each, name=f"corpus[{name!r}]" if name else "corpus"))
        for name, each in corpora.items()
        if name not in counts and not isinstance(each, Counts)
    }
    scanners = {name: CorpusScanner(policy.skip, len(corpora)) for name in corpora}
    for name, stream in streams.items():
        counts[name] = count_chunks(splitter, scanners[name].watch(stream), describe(corpora[name]))
    tallies = {name: counts[name].cut_by(splitter) for name in corpora}
    for name, tally in tallies.items() if policy.scripts else ():
        letters = scripts_of(tally.characters())
        tallies[name] = tally.without(each for each in letters if letters[each] not in (policy.scripts or ()))
    characters = {name: each.characters() for name, each in tallies.items()}
    target = Target.of(characters.values(), policy.scripts)
    weights = equal_weights({name: sum(each.values()) for name, each in characters.items()})
    languages = []
    for name, tally in tallies.items():
        text = Counted(*splitter.for_training(tally, target.scripts))
        languages.append(Language(name, text, weights[name], counts[name].unit, scanners[name]))
    policy.unit = max(each.unit * each.weight for each in languages)
    description = ", ".join(f"{name}: " * bool(name) + counts[name].corpus for name in corpora)
    sketch = reduce(or_, (each.sketch for each in counts.values()))
    return TrainingData(splitter, policy, target, languages, aligned, description, sketch)


def _aligned(parallel: Parallel, corpora: Mapping[str, object]) -> dict[str, list[str]]:
    """The lines that no language leaves empty."""
    if "" in corpora:
        raise TokexpError(
            'parallel shares the rows among languages, so corpus must name them, as in {"hi": "hindi.txt"}.'
        )
    sources = by_language(parallel, "parallel")
    if missing := [name for name in corpora if name not in sources]:
        raise TokexpError(
            f"parallel has no lines for {missing[0]!r}, only for {list(sources)}. Give each language of "
            "corpus the same lines, after those of the reference language."
        )
    lines = {name: list(aligned_documents(sources[name], name=f"parallel[{name!r}]")) for name in sources}
    for each in lines.values():
        while each and not each[-1].strip():
            each.pop()
    if len({len(each) for each in lines.values()}) > 1:
        sizes = ", ".join(f"{name!r} has {len(each):,}" for name, each in lines.items())
        raise TokexpError(f"parallel needs the same lines in each language, but {sizes}. Align them.")
    rows = [row for row in zip(*lines.values(), strict=True) if all(map(str.strip, row))]
    if not rows:
        raise TokexpError("parallel has no line that holds text in every language. Align the lines.")
    return dict(zip(lines, map(list, zip(*rows, strict=True)), strict=True))
