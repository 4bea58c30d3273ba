"""What an edit tells its user about `split`: the cost of lifting the ceiling, and of leaving it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tokexp.counting.splits import keeps_marks, recut
from tokexp.counting.tally import Tally
from tokexp.encoding.char_classes import members
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.patterns import rule_of
from tokexp.encoding.reachability import unreachable
from tokexp.encoding.scripts import EVERY_SCRIPT, main_scripts, matching, scripts_of
from tokexp.errors import TokexpError
from tokexp.runtimes.llama_cpp.builtins import name_of
from tokexp.spec import Spec

LOW_CEILING = 0.15  # a split is worth lifting if no vocabulary can save this much under it
MANY_CUTS = 0.1  # a language needs "marks" if they are the cause of this share of its pre-tokens

_RETRAIN = (
    "The target language is now cut differently, even where no new token applies, so the model needs "
    "further training on it."
)


def cost_notes(base: Spec, new: Spec) -> list[str]:
    """What a lifted pre-tokenizer costs. Nothing, if it has not changed."""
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


def adoption_costs(base: Spec, adopted: Spec, taught: Sequence[str]) -> tuple[list[str], list[str]]:
    """The notes and the warnings on what a runtime's own pre-tokenizer does to the base's old languages."""
    ids = np.flatnonzero(base.ordinary).tolist()
    texts = [base.token_bytes(index).decode(errors="ignore") for index in ids]
    before, after = (set(Encoder(spec).pre_tokens(texts).tolist()) for spec in (base, adopted))
    whole = [index for index in ids if base.token_bytes(index) in before]
    cut = [index for index in whole if base.token_bytes(index) not in after]
    notes = [
        f"The pre-tokenizer is now llama.cpp's {name_of(adopted)!r}. {_RETRAIN}",
        f"Other text can change too: the new regex cuts {len(cut):,} of the base's {len(ids):,} tokens "
        f"apart{_such_as(base, cut)}. The changes on any text given as protect are counted.",
    ]
    if name_of(adopted) == "deepseek-v3":
        notes.append("Under that name, build 9222 of llama.cpp can give other ids next to a ~ (a tilde).")
    if others := _also_lifted(base, "".join(texts), taught):
        notes.append(
            "A built-in regex cannot lift one script alone, so the words of every script with combining "
            f"marks are cut differently. Among the base's tokens, those are {', '.join(others)}."
        )
    lost = sorted({*unreachable(base)} & {*whole} - {*cut}) if base.ignore_merges else []
    warning = (
        f"llama.cpp's {name_of(adopted)!r} has ignore_merges off, so {len(lost):,} old tokens that no merge "
        f"builds will no longer appear{_such_as(base, lost)}. To keep them, edit tokexp.repair(base) instead."
    )
    return notes, [warning] * bool(lost)


def _such_as(spec: Spec, ids: Sequence[int]) -> str:
    return f", such as {', '.join(repr(spec.token_text(index)) for index in ids[:3])}" if ids else ""


def _also_lifted(base: Spec, text: str, taught: Sequence[str]) -> list[str]:
    """The untaught scripts at whose marks `base` cuts, those with the most marks in `text` first."""
    if keeps_marks(base):
        return []
    marks = Counter(matching(r"\p{M}", text))
    script_of = scripts_of(marks)
    found = Counter(script_of[mark] for mark in marks.elements() if mark in script_of)
    rule = rule_of(base)
    lifted = {*(rule.mark_scripts or found)} - {*rule.kept_scripts} if rule and rule.marks else set()
    return [script for script, _ in found.most_common() if script not in {*taught, *lifted}]


def _can_lift(base: Spec, split: str, scripts: Sequence[str], runtime: str | None) -> bool:
    """Whether an edit would accept `split`, and it would change anything. Advice names no other split."""
    try:
        return recut(base, split, scripts, runtime) is not base
    except TokexpError:
        return False


def ceiling_note(base: Spec, runtime: str | None, lost_share: float) -> str | None:
    """The warning for split="keep", if cuts at combining marks block most of the possible gain."""
    if lost_share <= 0.5 or keeps_marks(base):
        return None
    way_out = (
        'split="marks" lifts it; tokexp.diagnose shows the floor under each split.'
        if _can_lift(base, "marks", EVERY_SCRIPT, runtime)
        else "No split lifts it on this tokenizer; tokexp.diagnose says why."
    )
    return (
        f'With split="keep", the pre-tokenizer cuts these words at their combining marks. That ceiling '
        f"blocks {lost_share:.0%} of what is left to gain. {way_out}"
    )


def ceiling_reached(base: Spec, runtime: str | None, words: Tally, joins: float, saved: float) -> str | None:
    """The warning for a run with split="keep" that has `saved` so many tokens, of a possible `joins`."""
    if not base.rules.byte_level:
        return None
    pre_tokens, left = words.weights.sum(), max(joins - saved, 0)
    cuts = words.weights[members(r"\p{M}")[words.first_characters()]].sum()
    if cuts > MANY_CUTS * pre_tokens:
        return ceiling_note(base, runtime, cuts / (cuts + left))
    is_low = left < saved and joins < LOW_CEILING * (joins + pre_tokens)
    if is_low and _can_lift(base, "phrases", main_scripts(words.characters()), runtime):
        return (
            f'With split="keep", no number of tokens can save more than {joins / (joins + pre_tokens):.1%} '
            'on this corpus, as most of its words are single tokens already. split="phrases" lifts that '
            "ceiling; tokexp.diagnose shows the floor under each split."
        )
    return None
