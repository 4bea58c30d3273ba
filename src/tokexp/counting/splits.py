"""What `split` and `runtime` mean: the pre-tokenizer that an edit builds on."""

from collections.abc import Sequence
from dataclasses import replace

from tokexp.encoding import stages
from tokexp.encoding.patterns import DEEPSEEK_STAGES, FAMILIES, SplitRule, rule_of, with_rule
from tokexp.encoding.scripts import EVERY_SCRIPT, scripts_of
from tokexp.errors import TokexpError
from tokexp.formats import hf_rewrites, hf_stages
from tokexp.runtimes.llama_cpp.builtins import unsupported_reason
from tokexp.spec import Spec

SPLITS = ("keep", "marks", "phrases")

_MARKED_WORD = "किताब"  # each of its two vowel signs is a combining mark


def checked_split(split: object, runtime: object = None) -> str:
    if not isinstance(split, str) or split not in SPLITS:
        raise TokexpError(f'split must be "keep", "marks" or "phrases", not {split!r}.')
    if runtime is not None and not (isinstance(runtime, str) and runtime == "llama.cpp"):
        raise TokexpError(
            f'runtime must be "llama.cpp" or None, not {runtime!r}. Leave it out for a runtime that reads '
            "the regex from tokenizer.json, as transformers and vLLM do."
        )
    return split


def recut(
    spec: Spec,
    split: str,
    scripts: Sequence[str] = EVERY_SCRIPT,
    runtime: str | None = None,
    joined: Sequence[str] | None = None,
) -> Spec:
    """`spec` with the pre-tokenizer that `split` and `runtime` ask for; `spec` itself if it has that already.

    The regex is widened for `scripts`, and phrases join the words of `joined`, by default the same. Any other
    script is split as before, unless the runtime has no regex for that.
    """
    checked_split(split, runtime)
    if runtime is not None:
        spec = _for_llama_cpp(spec, split)
    if split == "keep":
        return spec
    if not spec.rules.byte_level:
        return _with_spaces_joined(spec) if split == "phrases" else spec
    if split == "marks" and keeps_marks(spec):
        return spec
    if (rule := rule_of(spec)) is None or not _widening_helps(spec, rule, split):
        raise TokexpError(
            f'split="{split}" widens the run of letters, such as \\p{{L}}+, in the last regex of a '
            f'pre-tokenizer, but {spec.name} cuts words in another way. Use split="keep".'
        )
    joined = () if split == "marks" else scripts if joined is None else joined
    return with_rule(spec, _widened(rule, {*scripts, *joined}, joined))


def keeps_marks(spec: Spec) -> bool:
    """Whether a byte-level tokenizer leaves marks with their letters without any help from tokexp."""
    rule = rule_of(spec)
    if rule is not None and rule.marks:
        return False
    return _n_pieces(spec, _MARKED_WORD) == 1


def _n_pieces(spec: Spec, text: str) -> int:
    return len(stages.split_normalized(spec, text))


def _widening_helps(spec: Spec, rule: SplitRule, split: str) -> bool:
    """Whether words come out whole. An earlier stage or alternative may cut them all the same."""
    if split == "marks" and rule.family_keeps_marks:
        return False
    widest = with_rule(spec, _widened(rule, {*EVERY_SCRIPT}, EVERY_SCRIPT))
    return _n_pieces(widest, _MARKED_WORD if split == "marks" else f"{_MARKED_WORD} {_MARKED_WORD}") == 1


def _widened(rule: SplitRule, targets: set[str], joined: Sequence[str]) -> SplitRule:
    """`rule` widened for the target scripts too. Earlier exemptions in those scripts end."""
    if not targets:
        return rule
    everything = not targets.isdisjoint(EVERY_SCRIPT)
    script_of = scripts_of(word[0] for word in rule.kept_words)
    marks = not rule.family_keeps_marks
    unlimited = everything or not marks or (rule.marks and not rule.mark_scripts)
    return SplitRule(
        rule.family,
        marks,
        tuple(sorted({*rule.phrase_scripts, *joined})),
        () if everything else tuple(script for script in rule.kept_scripts if script not in targets),
        ()
        if everything
        else tuple(word for word in rule.kept_words if script_of.get(word[0]) not in targets),
        () if unlimited else tuple(sorted({*rule.mark_scripts, *targets})),
    )


def _with_spaces_joined(spec: Spec) -> Spec:
    """A character-level tokenizer has no regex. At most, its Metaspace stage cuts before each word."""
    spec = hf_rewrites.without_metaspace_cuts(spec)
    if len(stages.pre_tokenize(spec, "a b")) > 1:
        raise TokexpError(
            f'split="phrases" cannot join words in {spec.name}, whose pre-tokenizer must cut at spaces. '
            'Use split="keep".'
        )
    return hf_rewrites.with_inner_spaces_decoded(spec)


def _for_llama_cpp(spec: Spec, split: str) -> Spec:
    """`spec` with a pre-tokenizer that llama.cpp has built in and that does what `split` asks."""
    if spec.rules.byte_level and (split == "phrases" or ((rule := rule_of(spec)) and rule.phrase_scripts)):
        asked = 'split="phrases" asks' if split == "phrases" else f"{spec.name} does"
        raise TokexpError(
            f"No regex that llama.cpp has built in joins the words of chosen scripts, as {asked}. Use "
            'split="marks" on a base without phrases, or leave runtime out.'
        )
    problem = unsupported_reason(spec)
    if problem is None and (split == "keep" or not spec.rules.byte_level or keeps_marks(spec)):
        return spec
    advice = 'split="marks" adopts a pre-tokenizer that it does run.'
    adopted = _with_built_in(spec) if spec.rules.byte_level else spec
    if remaining := unsupported_reason(adopted):
        problem, advice = remaining, "No split fixes that, so leave runtime out or choose another base."
    elif split == "marks":
        return adopted
    raise TokexpError(f'runtime="llama.cpp" cannot take {spec.name} with split="{split}". {problem} {advice}')


def _with_built_in(spec: Spec) -> Spec:
    """`spec` with the built-in regex that keeps marks with their letters and splits numbers as it does.

    llama.cpp runs both candidates without ignore_merges, so that goes off.
    """
    if _n_pieces(spec, "1234") == 4:
        rule = rule_of(spec)  # llama.cpp's converter would take Qwen's own ids for a sign of Qwen's own regex
        guard = hf_stages.CONVERTER_GUARD if rule and rule.family == "qwen" else ""
        splits = [hf_stages.split(guard + FAMILIES["qwen35"])]
    else:
        splits = [*DEEPSEEK_STAGES, hf_stages.split(FAMILIES["deepseek"])]
    steps = hf_stages.steps(spec.pipeline.get("pre_tokenizer"))
    byte_level = next((step for step in steps if step["type"] == "ByteLevel"), hf_stages.byte_level(False))
    return replace(hf_rewrites.with_splits(spec, splits, byte_level), ignore_merges=False)
