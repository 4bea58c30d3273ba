r"""Splitting regexes: those that tokexp knows by name, and how one is widened for `marks` or `phrases`.

Every regex is widened in one way. Its first run of letters, such as `\p{L}+`, becomes a choice between a
phrase, a whole word, and that run as it was. The rest of the pattern is not touched.
"""

import re
from dataclasses import dataclass

from tokexp.errors import TokexpError
from tokexp.formats import hf_rewrites, hf_stages, rank_file
from tokexp.spec import Spec

MAX_KEPT_WORDS = 1_000

_WORD = r"\p{L}[\p{L}\p{M}]*"
_CONTRACTION, _LEAD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_QWEN = rank_file.LLAMA3.replace("{1,3}", "")
_CL100K = rf"'(?i:[sdmt]|ll|ve|re)|{_LEAD}+\p{{L}}+"

# The patterns that have a jitted splitter, as a tokenizer.json spells them.
FAMILIES = {
    "gpt2": rank_file.GPT2,
    "llama3": rank_file.LLAMA3,
    "qwen": _QWEN,
    "qwen35": _QWEN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}"),
    "cl100k": _CL100K + r"+|(?>\p{N}{1,3})| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++\z|\s*[\r\n]|\s+(?!\S)|\s",
    "cl100k-2023": _CL100K + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+",
    "o200k": rank_file.O200K,
    "tekken": rank_file.O200K.replace(f"{_CONTRACTION}?", "").replace("{1,3}", ""),
    # DeepSeek-V3's file holds the newline characters themselves, not their escapes.
    "deepseek": (
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        rf"|[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}"
    ).replace(r"\r\n", "\r\n"),
}
CJK = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]"
DEEPSEEK_STAGES = [hf_stages.split(r"\p{N}{1,3}"), hf_stages.split(f"{CJK}+")]  # these run before its regex

# A run of letters: `\p{L}+`, a class of letters and marks, or o200k's capitals and then small letters.
_CLASS_END = r"(?:[^\[\]]|\[[^\]]*\])*\]"
_LETTERS = re.compile(
    rf"(?:\\p\{{L\}}|\[\\p\{{Lu\}}{_CLASS_END}\*\[{_CLASS_END}|\[\\p\{{L\}}{_CLASS_END})\+\+?(?!\?)"
)


@dataclass(frozen=True)
class SplitRule:
    """How text is cut into pieces. A word is a letter followed by letters and combining marks.

    `marks` keeps words whole: those that start in one of `mark_scripts`, or all if none is named. Words that
    start in one of `phrase_scripts`, which `marks` must cover if it is on, also join over single spaces.
    A word that starts in one of `kept_scripts`, or is one of `kept_words`, is cut as the family cuts it.
    """

    family: str  # a key of FAMILIES, or any other pattern itself
    marks: bool = False
    phrase_scripts: tuple[str, ...] = ()
    kept_scripts: tuple[str, ...] = ()
    kept_words: tuple[str, ...] = ()
    mark_scripts: tuple[str, ...] = ()

    @property
    def lifted(self) -> bool:
        return self.marks or bool(self.phrase_scripts)

    @property
    def family_keeps_marks(self) -> bool:
        return r"\p{M}" in _around_letters(self.family)[1]


def _around_letters(family: str) -> tuple[str, str, str]:
    """A family's pattern as (what comes before, its first run of letters, the rest)."""
    pattern = FAMILIES.get(family, family)
    found = _LETTERS.search(pattern)
    return (pattern[: found.start()], found[0], pattern[found.end() :]) if found else (pattern, "", "")


def script_class(scripts: tuple[str, ...]) -> str:
    return "[" + "".join(rf"\p{{{script}}}" for script in scripts) + "]"


def _choices(rule: SplitRule) -> list[str]:
    """What a widened rule tries before the family's own run of letters."""
    guard = f"(?!{script_class(rule.kept_scripts)})" if rule.kept_scripts else ""
    if rule.kept_words:  # letters and marks only, so nothing in them needs escaping
        guard += f"(?!(?:{'|'.join(rule.kept_words)})" + r"(?![\p{L}\p{M}]))"
    joining = f"(?={script_class(rule.phrase_scripts)}){guard}{_WORD}"
    only = f"(?=(?:{script_class(rule.mark_scripts)}))" if rule.mark_scripts else ""
    return [f"{joining}(?: {joining})*"] * bool(rule.phrase_scripts) + [only + guard + _WORD] * rule.marks


def regex(rule: SplitRule) -> str:
    """The pattern of a rule, in syntax that both `tokenizers` and tiktoken accept."""
    before, letters, after = _around_letters(rule.family)
    choices = _choices(rule)
    if _WORD not in choices or rule.family not in FAMILIES:  # no letter gets past a word without conditions
        choices.append(letters)
    return before + (choices[0] if len(choices) == 1 else f"(?:{'|'.join(choices)})") + after


def parse(pattern: str) -> SplitRule | None:
    """The rule whose regex is `pattern`. None if that has no run of letters to widen."""
    pattern = pattern.removeprefix(hf_stages.CONVERTER_GUARD)

    def scripts(opening: str) -> tuple[str, ...]:
        found = re.search(re.escape(opening) + r"((?:\\p\{[A-Z][A-Za-z_]+\})+)\]\)", pattern)
        return tuple(re.findall(r"\{(\w+)\}", found[1])) if found else ()

    # Any ASCII character but a letter might be regex syntax, which the jitted splitter would take as text.
    listed = re.search(r"\(\?!\(\?:([A-Za-z|\x80-\U0010ffff]+)\)", pattern)
    words = tuple(filter(None, listed[1].split("|"))) if listed else ()
    joined, kept, only = scripts("(?=["), scripts("(?!["), scripts("(?=(?:[")
    options = [(True, joined, kept, words, only)] * (not only or {*joined} <= {*only})
    options += [(False, joined, kept, words, ())] * bool(joined)
    families = [*FAMILIES, *(_unwidened(pattern, _choices(SplitRule("", *each))) for each in options)]
    rules = [SplitRule(family, *each) for family in families for each in options]
    for rule in *map(SplitRule, FAMILIES), *(rule for rule in rules if rule.marks != rule.family_keeps_marks):
        if regex(rule).replace("\r\n", r"\r\n") == pattern.replace("\r\n", r"\r\n"):
            return rule
    return SplitRule(pattern) if _LETTERS.search(pattern) else None


def _unwidened(pattern: str, choices: list[str]) -> str:
    """`pattern` without the group that puts `choices` before a run of letters."""
    before, _, rest = pattern.partition(f"(?:{'|'.join(choices)}|")
    letters = _LETTERS.match(rest)
    return before + letters[0] + rest[letters.end() + 1 :] if letters else ""


def split_stages(spec: Spec) -> tuple[list[hf_stages.Stage], SplitRule, hf_stages.Stage] | None:
    """A byte-level pre-tokenizer as (earlier stages, rule, ByteLevel stage), if it has that form."""
    stages = hf_stages.steps(spec.pipeline.get("pre_tokenizer"))
    if not spec.rules.byte_level or not stages or stages[-1]["type"] != "ByteLevel":
        return None
    *earlier, byte_level = stages
    if byte_level.get("use_regex", True):
        return earlier, SplitRule("gpt2"), byte_level
    if not earlier or earlier[-1]["type"] != "Split" or byte_level.get("add_prefix_space", True):
        return None
    split = earlier.pop()
    rule = parse(split["pattern"].get("Regex", ""))
    # All the named patterns but DeepSeek's match every character, so dropping what they miss drops nothing.
    drops = (split["behavior"], split["invert"]) == ("Removed", True)
    if rule is None or not (split["behavior"] == "Isolated" or (drops and rule.family != "deepseek")):
        return None
    if earlier[-1:] == [hf_stages.PREFIX_SPACE]:
        return earlier[:-1], rule, {**byte_level, "add_prefix_space": True}
    return earlier, rule, byte_level


def rule_of(spec: Spec) -> SplitRule | None:
    """The rule that a byte-level tokenizer's pre-tokenizer ends with."""
    found = split_stages(spec)
    return None if found is None else found[1]


def with_rule(spec: Spec, rule: SplitRule) -> Spec:
    """`spec`, which must have a rule, with `rule` instead."""
    if rule == rule_of(spec):
        return spec
    if len(rule.kept_words) > MAX_KEPT_WORDS:
        raise TokexpError(f"A regex can keep at most {MAX_KEPT_WORDS:,} words as the base cuts them.")
    return hf_rewrites.with_regex(spec, (hf_stages.CONVERTER_GUARD if rule.lifted else "") + regex(rule))


def has_guard(spec: Spec) -> bool:
    """Whether the regex cuts `hf_stages.GUARDED_TEXT` in a way that its rule, and so the kernel, does not."""
    patterns = (step.get("pattern", {}) for step in hf_stages.steps(spec.pipeline.get("pre_tokenizer")))
    return any(pattern.get("Regex", "").startswith(hf_stages.CONVERTER_GUARD) for pattern in patterns)


def without_prefix_stage(spec: Spec) -> Spec:
    """For deciding whether the kernel can run `spec`: `split_stages` hands it that stage as an option."""
    steps = hf_stages.steps(spec.pipeline.get("pre_tokenizer"))
    if hf_stages.PREFIX_SPACE not in steps:
        return spec
    kept = [step for step in steps if step != hf_stages.PREFIX_SPACE]
    return hf_rewrites.with_stages(spec, pre_tokenizer=hf_stages.sequence("pre_tokenizer", kept))
