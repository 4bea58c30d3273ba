"""What a run of `extend` or `replace` learns from: the checked options, and each language's counted text."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from tokexp.corpus import CHUNK_CHARACTERS, aligned_documents, chunks, describe, documents
from tokexp.corpus.quality import PRIVATE, CorpusScanner
from tokexp.corpus.sketch import Sketch
from tokexp.counting.counts import Counts, as_counts
from tokexp.counting.cutter import PreTokenSplitter
from tokexp.counting.streaming import count_chunks
from tokexp.counting.tally import Tally
from tokexp.editing.core.corpora import by_language
from tokexp.editing.training.policy import PRIVATE_FREQUENCY, Policy
from tokexp.encoding.scripts import taught_scripts
from tokexp.errors import TokexpError


class Language(NamedTuple):
    name: str  # empty if the run has one plain corpus
    words: Tally
    phrases: Tally | None
    weight: float  # what its counts are multiplied by, at most 1
    survey: CorpusScanner

    @property
    def pieces(self) -> Tally:
        """Its text as the new tokenizer will cut it."""
        return self.words if self.phrases is None else self.phrases


class Syllabus(NamedTuple):
    cutter: PreTokenSplitter
    policy: Policy
    taught: tuple[str, ...]  # the scripts whose words are lifted
    languages: list[Language]
    parallel: dict[str, list[str]]  # aligned lines to steer by, or nothing
    description: str
    sketch: Sketch

    @property
    def has_languages(self) -> bool:
        return bool(self.languages[0].name)

    def pooled(self) -> tuple[Tally, Tally | None]:
        """The words and the phrases of all languages, weighted."""
        if not self.has_languages:
            return self.languages[0].words, self.languages[0].phrases

        def total(tallies: list[Any]) -> Tally:
            pairs = zip(tallies, self.languages, strict=True)
            return Tally.sum([Tally(tally.pieces, tally.weights * each.weight) for tally, each in pairs])

        words, phrases = ([getattr(each, part) for each in self.languages] for part in ("words", "phrases"))
        return total(words), None if phrases[0] is None else total(phrases)

    def how_to_learn_more(self) -> str:
        advice = "Give more text, or relax min_frequency, max_length, scripts or protect."
        if PRIVATE in self.policy.skip:
            advice += f' skip="private" keeps min_frequency at {PRIVATE_FREQUENCY} or more.'
        if self.has_languages and self.policy.min_frequency:
            smallest = max(self.languages, key=lambda each: each.weight).name
            advice += (
                f" min_frequency sees counts that are weighted down to the smallest corpus, {smallest!r}: "
                "give more of that, or pool the corpora in one list."
            )
        return advice

    def arguments(self) -> dict[str, Any]:
        """For the recipe."""
        runtime = self.cutter.runtime
        return {
            "split": self.cutter.split,
            **({"runtime": runtime} if runtime else {}),
            **({"parallel": list(self.parallel)} if self.parallel else {}),
        }


def prepared(cutter: PreTokenSplitter, policy: Policy, corpus: Any, parallel: Any = None) -> Syllabus:
    """Read `corpus`, which may be a dict by language. Each language then weighs as much as the smallest."""
    corpora = by_language(corpus, "corpus") if isinstance(corpus, Mapping) else {"": corpus}
    aligned = {} if parallel is None else _aligned(parallel, corpora)
    # Every source is opened before any is read, so that a missing file does not show after hours of work.
    sources = {name: _opened(name, each, policy) for name, each in corpora.items()}
    surveys = {name: CorpusScanner(policy.skip, len(corpora)) for name in corpora}
    counts = {
        name: source
        if isinstance(source, Counts)
        else count_chunks(
            cutter, surveys[name].watch(chunks(source, CHUNK_CHARACTERS)), describe(corpora[name])
        )
        for name, source in sources.items()
    }
    tallies = {name: each.cut_by(cutter) for name, each in counts.items()}
    if policy.scripts is not None:
        tallies = {name: each.without(policy.foreign(each.characters())) for name, each in tallies.items()}
    needs_characters = cutter.split != "keep" or "" not in tallies
    characters = {name: each.characters() for name, each in tallies.items() if needs_characters}
    taught: tuple[str, ...] = ()
    if cutter.split != "keep":
        taught = policy.scripts or tuple(sorted({*sum(map(taught_scripts, characters.values()), ())}))
    sizes = {name: size for name, each in characters.items() if (size := sum(each.values()))}
    weights = {name: min(sizes.values()) / size for name, size in sizes.items()}
    languages = [
        Language(name, *cutter.for_training(tally, taught), weights.get(name, 1.0), surveys[name])
        for name, tally in tallies.items()
    ]
    description = ", ".join(
        f"{name}: {each.corpus}" if name else each.corpus for name, each in counts.items()
    )
    sketch = reduce(or_, (each.sketch for each in counts.values()))
    return Syllabus(cutter, policy, taught, languages, aligned, description, sketch)


def _opened(name: str, corpus: Any, policy: Policy) -> Any:
    """Counts, or a stream of documents."""
    if (counts := as_counts(corpus)) is None:
        return documents(corpus, name=f"corpus[{name!r}]" if name else "corpus")
    if policy.skip:
        raise TokexpError("skip needs the text itself, and counts hold only its pre-tokens. Pass the corpus.")
    return counts


def _aligned(parallel: Any, corpora: Mapping[str, Any]) -> dict[str, list[str]]:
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
    lines = {
        name: list(aligned_documents(each, name=f"parallel[{name!r}]")) for name, each in sources.items()
    }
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
