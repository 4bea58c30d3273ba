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


def require_merges(spec: Spec, edit: str) -> None:
    """For the edits that only add merges."""
    if not spec.rules.has_merges:
        raise TokexpError(
            f"{edit} needs a BPE tokenizer, but {spec.name} is a {spec.rules.label} model, which has no "
            "merges to repair. tokexp.prune removes the tokens that are never used."
        )
    require_editable(spec, edit)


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
    apart = spec.rules.keeps_digits_apart(spec.vocab)
    return lambda token: apart and len(token) > 1 and any(map(str.isdecimal, token))


def append(
    spec: Spec,
    tokens: Sequence[str],
    merges: Sequence[Sequence[int]] | NDArray[np.integer],
    scores: Sequence[float] = (),
) -> Spec:
    """`spec` with `tokens` after its last id, and `merges` (left, right and result ids) after its last merge.

    A SentencePiece model lists no merges: it joins any two parts of a piece. There `merges` only ranks the
    new pieces; those that it does not build come last. A Unigram model takes the tokens' `scores` instead.
    """
    if len(spec.tokens) + len(tokens) > MAX_IDS or len(spec.merges) + len(merges) > MAX_MERGES:
        raise TokexpError(
            f"{len(tokens):,} more tokens would take {spec.name} past tokexp's limit of {MAX_IDS:,} ids "
            f"or {MAX_MERGES:,} merges. Ask for fewer."
        )
    if not len(tokens) and not len(merges):
        return spec
    grown = (*spec.tokens, *tokens)
    if not spec.rules.has_merges:
        return _with_scores(spec, grown, scores)
    new = np.array(merges, dtype=np.int32).reshape(-1, 3)
    if (model := spec.sentencepiece) is not None:
        ranked = dict.fromkeys([*new[:, RESULT].tolist(), *range(len(spec.tokens), len(grown))])
        ranks = np.argsort([index for index in ranked if index >= len(spec.tokens)])
        below = _scores_below(model.scores.min(), len(tokens), spec.name)[ranks]
        model = replace(
            model,
            scores=np.concatenate([model.scores, below]),
            types=np.concatenate([model.types, np.full(len(tokens), NORMAL, np.uint8)]),
        )
        return replace(spec, tokens=grown, sentencepiece=model, merges=from_scores(grown, model))
    return with_merge_list(replace(spec, tokens=grown), np.concatenate([spec.merges[:, :PRIORITY], new]))


def _with_scores(spec: Spec, grown: tuple[str | None, ...], scores: Sequence[float]) -> Spec:
    if (model := spec.sentencepiece) is not None:
        types = np.concatenate([model.types, np.full(len(scores), NORMAL, np.uint8)])
        model = replace(
            model, scores=np.concatenate([model.scores, np.array(scores, np.float32)]), types=types
        )
        return replace(spec, tokens=grown, sentencepiece=model)
    if (old := spec.scores) is None:
        return replace(spec, tokens=grown)
    # tokenizer.json must now list the tokens that were added on top. A low score keeps them out of text.
    old[[token.id for token in spec.added if not token.in_vocab]] = old.min()
    return replace(spec, tokens=grown, model_extras={"scores": (*old.tolist(), *scores)})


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
