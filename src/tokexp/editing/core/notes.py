"""What an edit tells its user, and the ending that all edits share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tokexp.changes import Changes
from tokexp.corpus import CorpusLike, describe
from tokexp.counting.splits import keeps_marks, recut
from tokexp.counting.tally import Tally
from tokexp.encoding.char_classes import matching, members
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.patterns import rule_of
from tokexp.encoding.scripts import EVERY_SCRIPT, main_scripts, scripts_of
from tokexp.errors import TokexpError, warn
from tokexp.runtimes.llama_cpp.builtins import name_of
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, edited

LAST_BEFORE_TIMESTAMPS = "<|notimestamps|>"  # in Whisper
LOW_CEILING = 0.15  # a regex is worth widening if no vocabulary can save this much under it
MANY_CUTS = 0.1  # a language needs "marks" if they are the cause of this share of its pre-tokens

_REENCODING_EDITS = ("extend", "graft", "add_words", "repair", "prune", "replace")
_RETRAIN = (
    "The target language is now cut differently, even where no new token applies, so the model needs "
    "further training on it."
)


def finish_edit(
    base: Tokenizer,
    result: Spec | Tokenizer,
    changes: Changes,
    warnings: Iterable[str] = (),
    protect: CorpusLike | None = None,
    **arguments: object,
) -> Tokenizer:
    """Give the warnings, put them first among the notes, and add the edit's `arguments` to the recipe."""
    spec = result if isinstance(result, Spec) else result.spec
    said = [*warnings, *(_base_warnings(base, spec, protect) if changes.edit in _REENCODING_EDITS else ())]
    for message in said:
        warn(message)
    if protect is not None:
        arguments["protect"] = describe(protect)
    return edited(base, result, replace(changes, notes=(*said, *changes.notes)), **arguments)


def _base_warnings(base: Tokenizer, new: Spec, protect: CorpusLike | None) -> Iterator[str]:
    earlier = [step for step in base.recipe if step.get("edit") in _REENCODING_EDITS]
    if protect is None and earlier and earlier[-1].get("protect") and new.tokens != base.spec.tokens:
        yield (
            f"The protection of {earlier[-1]['protect']} ended with the {earlier[-1]['edit']} that it was "
            "given to, so this edit may change that text's ids. To keep them, pass it as protect to each "
            "later extend, replace, graft and add_words, and run repair and prune first."
        )
    if base.token_to_id(LAST_BEFORE_TIMESTAMPS) is not None and new.ordinary[len(base) :].any():
        yield (
            f"Whisper reads every id past {LAST_BEFORE_TIMESTAMPS} as a timestamp, so it would drop the new "
            "tokens from its transcripts. Use tokexp.replace, which gives them the ids of old tokens."
        )


def split_notes(base: Spec, new: Spec) -> list[str]:
    """What a widened pre-tokenizer costs. Nothing, if it has not changed."""
    if base.pipeline.get("pre_tokenizer") == new.pipeline.get("pre_tokenizer"):
        return []
    if (rule := rule_of(new)) is None:
        return ["The pre-tokenizer no longer cuts at spaces, so that tokens can join words."]
    where = f" in {' and '.join(rule.mark_scripts)}" if rule.mark_scripts else ""
    does = [f"keeps marks with their letters{where}"] * rule.marks
    does += [f"joins {' and '.join(rule.phrase_scripts)} words"] * bool(rule.phrase_scripts)
    return [
        f"The pre-tokenizer's regex has changed: it {', and '.join(does)}. {_RETRAIN}",
        'llama.cpp runs only its built-in regexes, and this is none of them. runtime="llama.cpp" with '
        'split="marks" adopts one.',
    ]


def adoption_notes(base: Spec, adopted: Spec, targets: Sequence[str]) -> list[str]:
    """What a runtime's own pre-tokenizer does to the base's old languages."""
    tokens = [base.token_bytes(index) for index in np.flatnonzero(base.ordinary).tolist()]
    texts = [token.decode(errors="ignore") for token in tokens]
    before, after = (set(Encoder(spec).pre_tokens(texts).tolist()) for spec in (base, adopted))
    cut = [repr(token.decode()) for token in tokens if token in before and token not in after]
    examples = f", such as {', '.join(cut[:3])}" if cut else ""
    notes = [
        f"The pre-tokenizer is now llama.cpp's {name_of(adopted)!r}. {_RETRAIN}",
        f"Other text can change too, ASCII included: the new regex cuts {len(cut):,} of the base's "
        f"{len(tokens):,} tokens apart{examples}.",
    ]
    if name_of(adopted) == "deepseek-v3":
        notes.append("Under that name, build 9222 of llama.cpp can give other ids next to a ~ (a tilde).")
    if others := [name for name in _scripts_cut_at_marks(base, "".join(texts)) if name not in targets]:
        notes.append(
            "A built-in regex cannot apply to one script alone, so the words of every script with combining "
            f"marks are cut differently. Among the base's tokens, those are {', '.join(others)}."
        )
    return notes


def _scripts_cut_at_marks(base: Spec, text: str) -> list[str]:
    """Those with the most marks in `text` come first."""
    marks = Counter("" if keeps_marks(base) else matching(r"\p{M}", text))
    script_of, rule = scripts_of(marks), rule_of(base)
    found = Counter(script_of[mark] for mark in marks.elements() if mark in script_of)
    whole = {*(rule.mark_scripts or found)} - {*rule.kept_scripts} if rule and rule.marks else set()
    return [script for script, _ in found.most_common() if script not in whole]


def _can_widen(base: Spec, split: str, scripts: Sequence[str], runtime: str | None) -> bool:
    """Whether an edit would accept `split`, and it would change anything. Advice names no other split."""
    try:
        return recut(base, split, scripts, runtime) is not base
    except TokexpError:
        return False


def marks_warning(base: Spec, runtime: str | None, lost_share: float) -> Iterator[str]:
    """For split="keep", if cuts at combining marks block most of the possible gain."""
    if lost_share > 0.5 and base.rules.byte_level and not keeps_marks(base):
        advice = (
            'split="marks" keeps the words whole; tokexp.diagnose shows what each split can save.'
            if _can_widen(base, "marks", EVERY_SCRIPT, runtime)
            else "No split changes that on this tokenizer; tokexp.diagnose says why."
        )
        yield (
            f'With split="keep", the pre-tokenizer cuts these words at their combining marks, which blocks '
            f"{lost_share:.0%} of what is left to gain. {advice}"
        )


def keep_warning(base: Spec, runtime: str | None, words: Tally, joins: float, saved: float) -> Iterator[str]:
    """For a run with split="keep" that has `saved` so many tokens, of a possible `joins`."""
    pre_tokens, left = words.weights.sum(), max(joins - saved, 0)
    cuts = words.weights[members(r"\p{M}")[words.first_characters()]].sum()
    is_low = base.rules.byte_level and left < saved and joins < LOW_CEILING * (joins + pre_tokens)
    if cuts > MANY_CUTS * pre_tokens:
        yield from marks_warning(base, runtime, cuts / (cuts + left))
    elif is_low and _can_widen(base, "phrases", main_scripts(words.characters()), runtime):
        yield (
            f'With split="keep", no number of tokens can save more than {joins / (joins + pre_tokens):.1%} '
            'on this corpus, as most of its words are single tokens already. split="phrases" can save more; '
            "tokexp.diagnose shows how much."
        )
