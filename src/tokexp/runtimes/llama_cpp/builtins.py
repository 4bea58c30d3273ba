"""What llama.cpp has built in, as of build 9222, and which tokenizers that lets it run.

A GGUF file cannot carry a regex. It names a built-in pre-tokenizer, and the name also fixes `ignore_merges`.
"""

import re
from collections import Counter
from typing import NamedTuple

from tokexp.encoding import patterns
from tokexp.encoding.reachability import unreachable
from tokexp.formats import hf_stages
from tokexp.formats.gguf_vocabulary import BY_MERGES, BY_SCORES, token_texts
from tokexp.spec import SPACE, UNUSED, Spec

BUILD = 9222


class BuiltIn(NamedTuple):
    family: str  # a key of `patterns.FAMILIES`
    earlier: tuple[str, ...] = ()  # the regexes that cut the text before the family's does
    ignore_merges: bool = False


BUILT_IN = {
    "gpt-2": BuiltIn("gpt2"),
    "smollm": BuiltIn("gpt2", (r"\p{N}",)),
    "llama-bpe": BuiltIn("llama3", ignore_merges=True),
    "dbrx": BuiltIn("llama3"),
    "qwen2": BuiltIn("qwen"),
    "qwen35": BuiltIn("qwen35"),
    "deepseek-v3": BuiltIn("deepseek", (r"\p{N}{1,3}", f"{patterns.CJK}+")),
}
_INEXACT = {"o200k": "gpt-4o", "tekken": "tekken"}  # these built-in copies leave marks out of words
TILDE_GAP = (
    f"Under 'deepseek-v3', build {BUILD} of llama.cpp does not count ~ (a tilde) as a symbol, so the text "
    "next to one gets other ids. Its newer source has fixed that."
)


def name_of(spec: Spec) -> str | None:
    """The built-in pre-tokenizer that cuts text as this byte-level tokenizer does, and has its flags."""
    names = [] if (rule := patterns.rule_of(spec)) is None or rule.lifted else _names_by_family(spec)
    exact = [name for name in names if BUILT_IN[name].ignore_merges == spec.ignore_merges]
    # The flag changes nothing where merges build every token.
    return next(iter(exact or (names if names and not unreachable(spec) else [])), None)


def has_tilde_gap(spec: Spec) -> bool:
    return "deepseek-v3" in _names_by_family(spec)


def unsupported_reason(spec: Spec) -> str | None:
    """One sentence on why llama.cpp cannot give this tokenizer's ids, or None. Nothing is run."""
    if problem := certain_reason(spec):
        return problem
    if not spec.rules.has_merges:
        return (
            f"llama.cpp runs {spec.rules.label} at most for the architectures that came with it, and tokexp "
            "neither writes nor checks such a GGUF file."
        )
    if spec.rules.byte_level and name_of(spec) is None:
        return "llama.cpp runs only its built-in pre-tokenizers, and tokexp knows none that is this one."
    return None


def certain_reason(spec: Spec) -> str | None:
    """`unsupported_reason`, without what tokexp cannot judge: other kinds, and unknown regexes."""
    check = {"bytes": _byte_level_problem, "chars": _character_problem}.get(spec.kind)
    return (check(spec) or _entry_problem(spec)) if check else None


def nearest_name(spec: Spec) -> str | None:
    """The name to write in a GGUF file, or to try a tokenizer under that it cannot run."""
    if spec.kind == "chars":
        return BY_SCORES if spec.sentencepiece else BY_MERGES if _only_escapes_spaces(spec) else None
    rule = patterns.rule_of(spec)
    return name_of(spec) or next(iter(_names_by_family(spec)), _INEXACT.get(rule.family) if rule else None)


def _byte_level_problem(spec: Spec) -> str | None:
    normalizers = [step["type"] for step in hf_stages.steps(spec.pipeline.get("normalizer"))]
    if set(normalizers) - {"NFC"}:
        return f"llama.cpp runs no normalizer, and this tokenizer has one ({', '.join(normalizers)})."
    steps = hf_stages.steps(spec.pipeline.get("pre_tokenizer"))
    if hf_stages.PREFIX_SPACE in steps or any(step.get("add_prefix_space") for step in steps):
        return "llama.cpp puts no space before the text, and this tokenizer does."
    if any(spec.model_extras.values()):
        return "llama.cpp marks neither the inside nor the end of a word, and this tokenizer does."
    if (rule := patterns.rule_of(spec)) and rule.family in _INEXACT:
        return (
            f"In build {BUILD}, llama.cpp's copies of this regex ('gpt-4o', 'llama4', 'tekken') cut words at "
            "combining marks and know only ASCII case, so Hindi, Thai and others get other ids."
        )
    if rule and rule.lifted:
        return (
            "llama.cpp runs only its built-in regexes, and none is this changed one: edit the base with "
            "split='marks' and runtime='llama.cpp', which adopts the nearest ('qwen35' for Qwen), or with "
            "split='keep'."
        )
    if (names := _names_by_family(spec)) and name_of(spec) is None:
        return (
            f"llama.cpp sets ignore_merges by the pre-tokenizer's name, and {names[0]!r} differs from "
            "this tokenizer there, which changes tokens that no merge builds, such as "
            f"{spec.token_text(unreachable(spec)[0])!r}."
        )
    return None


def _character_problem(spec: Spec) -> str | None:
    if (model := spec.sentencepiece) is None:
        if _only_escapes_spaces(spec):
            return _line_end_problem(spec)
        return (
            "llama.cpp orders the merges of such a tokenizer by SentencePiece's scores, which tokenizer.json "
            "lacks: load the base's tokenizer.model itself, and edit and save that."
        )
    lacking = {
        "a normalizer": model.precompiled,
        "the removal of extra whitespace": model.remove_extra_whitespaces,
        "whitespace as a suffix": model.whitespace_as_suffix,
        "unescaped whitespace": not model.escape_whitespaces,
        "unused pieces": bool((model.types == UNUSED).any()),
        "a vocabulary without byte fallback": not spec.byte_fallback,
    }
    if needed := [name for name, is_needed in lacking.items() if is_needed]:
        return f"llama.cpp's SentencePiece BPE does not support {' or '.join(needed)}."
    return None


def _only_escapes_spaces(spec: Spec) -> bool:
    """Whether merges run over the whole text, with `▁` for each space and no dummy prefix, as in Gemma."""
    normalizers, stages = (hf_stages.steps(spec.pipeline.get(key)) for key in ("normalizer", "pre_tokenizer"))
    cuts_nothing = all(stage.get("pattern") == {"String": " "} for stage in stages)  # no space is left
    escapes = normalizers == [hf_stages.replacement(SPACE, String=" ")]
    return escapes and cuts_nothing and spec.byte_fallback and not spec.ignore_merges


def _line_end_problem(spec: Spec) -> str | None:
    tokens = (token for token, ordinary in zip(spec.tokens, spec.ordinary, strict=True) if token and ordinary)
    if mixed := next((token for token in tokens if "\n" in token and token.strip("\n")), None):
        return f"llama.cpp cuts such a tokenizer's text at line ends, so it never gives the token {mixed!r}."
    return None


def _entry_problem(spec: Spec) -> str | None:
    """llama.cpp reads each entry up to its first NUL, and aborts if two are then alike."""
    counts = Counter(text.partition("\0")[0] for text in token_texts(spec))
    if twice := next((text for text, count in counts.items() if count > 1), None):
        return f"llama.cpp cannot load a vocabulary in which two ids are spelled {twice!r}."
    return None


def _names_by_family(spec: Spec) -> list[str]:
    """The built-in pre-tokenizers with the stages of this one, or of the one that it was widened from."""
    if (found := patterns.split_stages(spec)) is None or found[2].get("add_prefix_space", True):
        return []
    stages = found[1].family, tuple(map(_regex, found[0]))
    return [name for name, built_in in BUILT_IN.items() if (built_in.family, built_in.earlier) == stages]


def _regex(stage: hf_stages.Stage) -> str:
    if stage == hf_stages.DIGITS:
        return r"\p{N}"
    regex = stage.get("pattern", {}).get("Regex", "") if stage.get("behavior") == "Isolated" else ""
    return re.sub(r"\\x\{([3-9][0-9a-fA-F]{3})\}", lambda found: chr(int(found[1], 16)), regex)
