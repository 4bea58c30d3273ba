"""Adding rows and merges at the end of a tokenizer, which is all that any growing edit does.

A merge that ranks below every old one runs only once the old ones have finished. So it never lengthens a
text, and every token that merges could build before is still built the same way.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tokexp.errors import TokexpError
from tokexp.formats import hf_stages
from tokexp.merges import from_scores
from tokexp.spec import MAX_IDS, MAX_MERGES, MAX_TOKEN_CHARS, NORMAL, PRIORITY, RESULT, SPACE, Spec

_BYTE_NAME = re.compile(r"<0x[0-9A-Fa-f]{2}>")  # HF's decoder reads either case as a byte


def require_editable(spec: Spec, edit: str) -> None:
    """Refuse a tokenizer whose tokens do not spell text as its kind usually does."""
    if reason := next(_unsupported_reasons(spec), None):
        raise TokexpError(f"{edit} cannot work on {spec.name}: {reason}")


def _unsupported_reasons(spec: Spec) -> Iterator[str]:
    rules, kinds = spec.rules, {step["type"] for step in hf_stages.steps(spec.pipeline.get("pre_tokenizer"))}
    if rules.has_merges and (used := [name for name, value in spec.model_extras.items() if value]):
        yield f"its BPE model sets {' and '.join(used)}. Use a byte-level or SentencePiece-style one."
    if rules.byte_level and "ByteLevel" not in kinds:
        yield (
            "its ByteLevel step is in the normalizer. Move that step to the end of the pre-tokenizer, with "
            "use_regex off."
        )
    if not rules.has_merges:
        advice = "It can still take special tokens, or be the donor of a graft."
        if "ByteLevel" in kinds or (" " in spec.vocab and SPACE not in spec.vocab):
            yield f"its {rules.label} tokens spell spaces as bytes or as they are. {advice}"
        if rules.spell(" a") == rules.spell("a"):
            yield f"no prefix tells the {rules.label} tokens that continue a word. {advice}"


def reserved(spec: Spec) -> Callable[[str], bool]:
    """A test for the spellings that no merge may produce: added, control, byte and overlong tokens."""
    names = {spec.tokens[index] for index in np.flatnonzero(~spec.ordinary).tolist()}

    def is_reserved(token: str) -> bool:
        if spec.sentencepiece is not None and "\0" in token:  # it loads no model with such a piece
            return True
        return token in names or len(token) > MAX_TOKEN_CHARS or bool(_BYTE_NAME.fullmatch(token))

    return is_reserved


def joins_digits(spec: Spec) -> Callable[[str], bool]:
    """A test for the tokens that would join a digit to anything, in a base that never does."""
    # SentencePiece has no regex to say so. Only the lack of any token of several digits shows it.
    apart = spec.rules.marks_spaces and not any(token.isdecimal() and token[1:] for token in spec.vocab)
    return lambda token: apart and len(token) > 1 and any(map(str.isdecimal, token))


def append(
    spec: Spec, tokens: Sequence[str], merges: Sequence[Sequence[int]], scores: Sequence[float] = ()
) -> Spec:
    """`spec` with `tokens` after its last id, and `merges` (left, right and result ids) after its last merge.

    A SentencePiece model lists no merges: it joins any two parts of a piece. There `merges` only ranks the
    new pieces; those that it does not build come last. A Unigram model takes the tokens' `scores` instead.
    """
    check_room(spec, len(tokens), len(merges))
    if not tokens and not merges:
        return spec
    grown, new = (*spec.tokens, *tokens), np.array(merges, dtype=np.int32).reshape(-1, 3)
    if (model := spec.sentencepiece) is not None:
        new_scores = np.array(scores, np.float32)
        if spec.rules.has_merges:
            ranked = dict.fromkeys([*new[:, RESULT].tolist(), *range(len(spec.tokens), len(grown))])
            ranks = np.argsort([index for index in ranked if index >= len(spec.tokens)])
            new_scores = _scores_below(model.scores.min(), len(tokens), spec.name)[ranks]
        types = np.pad(model.types, (0, len(tokens)), constant_values=NORMAL)
        model = replace(model, scores=np.concatenate([model.scores, new_scores]), types=types)
        implied = from_scores(grown, model) if spec.rules.has_merges else spec.merges
        return replace(spec, tokens=grown, sentencepiece=model, merges=implied)
    if (old := spec.scores) is not None:
        # tokenizer.json must now list the tokens that were added on top. A low score keeps them out of text.
        old[[token.id for token in spec.added if not token.in_vocab]] = old.min()
        return replace(spec, tokens=grown, model_extras={"scores": (*old.tolist(), *scores)})
    return with_merge_list(replace(spec, tokens=grown), np.concatenate([spec.merges[:, :PRIORITY], new]))


def check_room(spec: Spec, n_tokens: int, n_merges: int = 0) -> None:
    if len(spec.tokens) + n_tokens > MAX_IDS or len(spec.merges) + n_merges > MAX_MERGES:
        raise TokexpError(
            f"{n_tokens:,} more tokens would take {spec.name} past tokexp's limit of {MAX_IDS:,} ids "
            f"or {MAX_MERGES:,} merges. Ask for fewer."
        )


def with_merge_list(spec: Spec, merges: NDArray[np.int32]) -> Spec:
    """`spec` with these merges, ranked by position as HF does. A rank file could not say "this pair only"."""
    return replace(
        spec, origin="hf", merges=np.column_stack([merges, np.arange(len(merges), dtype=np.int32)])
    )


def _scores_below(score: np.float32, count: int, name: str) -> NDArray[np.float32]:
    """Falling scores that stay distinct as float32, where -1e9 minus 1 is still -1e9."""
    scores = np.empty(count, dtype=np.float32)
    with np.errstate(over="ignore"):
        for index in range(count):
            scores[index] = score = min(score - np.float32(1), np.nextafter(score, np.float32(-np.inf)))
    if not np.isfinite(scores).all():
        raise TokexpError(f"{name} leaves no finite score below its lowest. Give its pieces finite scores.")
    return scores
