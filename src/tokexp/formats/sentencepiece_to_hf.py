"""A SentencePiece model in the terms of `tokenizers`. `sentencepiece_gaps` names what cannot be exact."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from tokexp.formats import hf_added, hf_stages, sentencepiece_model
from tokexp.formats.hf_stages import Stage, replacement
from tokexp.spec import BYTE, CONTROL, NORMAL, SPACE, UNKNOWN, UNUSED, USER_DEFINED, SentencePieceData, Spec


def convert(spec: Spec) -> Spec:
    """The tokenizer of origin "hf" that comes closest to one of origin "sentencepiece"."""
    if (model := spec.sentencepiece) is None:
        return spec
    settings = sentencepiece_model.parse(model.settings)
    splits = _unigram_splits(spec) if spec.kind == "unigram" else _bpe_splits(spec)
    stages = {
        "normalizer": _normalizer(model, settings.normalizer_spec.precompiled_charsmap),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits} if splits else None,
        "decoder": _decoder(spec, model, settings.trainer_spec.unk_surface),
    }
    return replace(
        spec,
        origin="hf",
        sentencepiece=None,
        pipeline={**spec.pipeline, **stages},
        ignore_merges=spec.kind == "chars" and bool(splits),
        model_extras={"scores": unigram_scores(spec)} if spec.kind == "unigram" else {},
    )


def pieces(spec: Spec, *types: int) -> list[str]:
    """The model's own pieces of some types, in id order."""
    ids = spec.ids_of_type(*types)
    return [token for index in ids if (token := spec.tokens[index]) is not None and token in spec.vocab]


def _normalizer(model: SentencePieceData, charsmap: bytes) -> Stage:
    space = SPACE if model.escape_whitespaces else " "
    steps = []
    if charsmap:
        steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()})
    if model.remove_extra_whitespaces:
        steps.append(replacement("", Regex=r"\A +|(?<= ) +"))
    has_suffix = model.add_dummy_prefix and model.whitespace_as_suffix
    if has_suffix:
        steps.append(replacement(space, Regex=r"(?<=[\s\S])\z"))
    elif model.add_dummy_prefix:
        steps.append({"type": "Prepend", "prepend": space})
    if model.escape_whitespaces:
        steps.append(replacement(SPACE, String=" "))
    if model.remove_extra_whitespaces:  # the look-behind keeps a long run from taking quadratic time
        steps.append(replacement(space if has_suffix else "", Regex=rf"(?<!{space}){space}+\z"))
    return {"type": "Sequence", "normalizers": steps}


def _decoder(spec: Spec, model: SentencePieceData, unknown_text: str) -> Stage:
    steps = [replacement(" ", String=SPACE)]
    if spec.byte_fallback:
        steps.append({"type": "ByteFallback"})
    else:
        (unknown,) = pieces(spec, UNKNOWN)
        steps.append(replacement(unknown_text, Regex=rf"\A{_escape(unknown)}\z"))
    steps.append({"type": "Fuse"})
    # The unknown mark, " ⁇ ", keeps its own space when it starts a text.
    mark = "" if spec.byte_fallback or not unknown_text.startswith(" ") else _escape(unknown_text[1:])
    unless_mark = f"(?!{mark})" if mark else ""
    if model.remove_extra_whitespaces:
        steps.append(replacement("", Regex=rf"\A +{unless_mark}"))
    elif model.add_dummy_prefix and model.whitespace_as_suffix:
        steps.append(replacement("", Regex=rf"\A {unless_mark}"))
    elif model.add_dummy_prefix:
        steps.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {"type": "Sequence", "decoders": steps}


def _bpe_splits(spec: Spec) -> list[Stage]:
    """Isolate each user-defined piece, for `ignore_merges` to look up whole.

    As added tokens they would start a new segment, which gets a dummy prefix that SentencePiece does not
    give. The price is that `ignore_merges` also finds entries that merges never build, such as `<s>`,
    when one is a whole chunk. Such a chunk is cut where SentencePiece cuts it.
    """
    user_defined = pieces(spec, USER_DEFINED)
    if not user_defined:
        return []
    entries = list(hf_added.written_vocab(spec))
    cuts = {entry: ends[0] for entry, ends in _inner_cuts(spec, entries).items() if ends}
    splits = [hf_stages.split(_any_of(user_defined))]
    while cuts:
        splits.append(hf_stages.split(r"\A(?:" + _heads(cuts, end=r"\z") + ")"))
        cuts = {rest: cuts[rest] for entry, cut in cuts.items() if (rest := entry[cut:]) in cuts}
    return splits


def _unigram_splits(spec: Spec) -> list[Stage]:
    """Cut the text of control and byte pieces in two, or Unigram in `tokenizers` would match it."""
    ordinary = "\n".join(pieces(spec, NORMAL, USER_DEFINED))
    cuts = {}
    pinned = [token.content for token in hf_added.pinned(spec) if token.special]
    for piece, ends in _inner_cuts(spec, pieces(spec, CONTROL, UNKNOWN, BYTE) + pinned).items():
        unspanned = (end for end in ends if piece[end - 1 : end + 1] not in ordinary)
        if ends:
            cuts[piece] = next(unspanned, ends[0])
    return [hf_stages.split(_heads(cuts), "MergedWithPrevious")] if cuts else []


def _inner_cuts(spec: Spec, texts: list[str]) -> dict[str, list[int]]:
    """The character positions inside each normalized text at which SentencePiece ends a piece."""
    byte_of = {spec.tokens[index]: byte for index, byte in spec.byte_pieces.items()}
    cuts, encoded = {}, sentencepiece_model.to_bare_processor(spec).encode_as_pieces(texts)
    for text, parts in zip(texts, encoded, strict=True):
        starts, position = [], 0
        for part in parts:
            if byte_of.get(part, 0) & 0xC0 != 0x80:  # a continuation byte starts no character
                starts.append(position)
                position += 1 if part in byte_of else len(part)
        cuts[text] = starts[1:]
    return cuts


def _heads(cuts: Mapping[str, int], end: str = "") -> str:
    """A regex for each text's part before its cut, where the rest follows."""
    rests = defaultdict(list)
    for text, cut in cuts.items():
        rests[text[:cut]].append(text[cut:])
    return "|".join(f"{_escape(head)}(?=(?:{_any_of(rests[head])}){end})" for head in sorted(rests))


def _any_of(texts: Iterable[str]) -> str:
    """A regex for the longest of some texts."""
    return "|".join(map(_escape, sorted(texts, key=lambda text: (-len(text), text))))


def _escape(text: str) -> str:
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


def unigram_scores(spec: Spec) -> tuple[float, ...]:
    """What each of a Unigram model's own tokens adds to a cut's score, for a model of either origin."""
    if (model := spec.sentencepiece) is None:
        return spec.model_extras["scores"]
    scores = model.scores.astype(np.float64)
    scores[model.types != NORMAL] = 0
    lowest = scores.min()
    scores[np.isin(model.types, (UNUSED, BYTE))] = lowest  # any lower would change the price of an unknown
    for index in np.flatnonzero(model.types == USER_DEFINED):  # SentencePiece's bonus for taking one whole
        scores[index] = 0.1 * (len((spec.tokens[index] or "").encode()) - 1)
    return tuple(scores.tolist())
