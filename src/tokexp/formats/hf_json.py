"""tokenizer.json, the file of Hugging Face's `tokenizers`."""

import json
import math
import operator
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from tokexp import bytemap
from tokexp.errors import TokexpError, library_errors, warn
from tokexp.formats import files, hf_added, hf_stages, sentencepiece_to_hf
from tokexp.spec import LEFT, MAX_MERGES, RIGHT, Spec
from tokexp.util.memory import gc_paused

AFFIXES = ("continuing_subword_prefix", "end_of_word_suffix")
LONGEST_WORD = "max_input_chars_per_word"  # WordPiece makes a longer piece unknown

_BPE_FLAGS = ("fuse_unk", "byte_fallback", "ignore_merges")


def from_dict(content: Mapping[str, Any], name: str, source: object) -> Spec:
    """Check and read a tokenizer.json's content. `source` is what messages call it."""
    model = content.get("model")
    if not isinstance(model, dict):
        raise files.damaged(source, 'it has no "model" object, so it is not a tokenizer.json')
    readers = {"BPE": _read_bpe, "Unigram": _read_unigram, "WordPiece": _read_wordpiece}
    spec, vocab = readers[_model_type(model, source)](model, name, source)
    entries = content.get("added_tokens", [])
    if not isinstance(entries, list):
        raise files.damaged(source, "its added_tokens are not a list")
    spec = hf_added.with_added(spec, vocab, entries, source)
    stages = hf_stages.checked(content, len(spec.tokens), source)
    early_steps = chain(hf_stages.steps(stages["normalizer"]), hf_stages.steps(stages["pre_tokenizer"]))
    if spec.kind == "chars" and any(step["type"] == "ByteLevel" for step in early_steps):
        spec = replace(spec, kind="bytes")
    return replace(spec, pipeline=stages)


def _model_type(model: Mapping[str, Any], source: object) -> str:
    """Old files give no type, so it follows from their fields."""
    by_field = {"merges": "BPE", "unk_id": "Unigram", LONGEST_WORD: "WordPiece"}
    kind = model.get("type") or next((by_field[key] for key in by_field if key in model), "WordLevel")
    if kind not in ("BPE", "Unigram", "WordPiece"):
        raise TokexpError(
            f"Cannot load {source}: its model is {kind!s:.40}, and tokexp works on BPE, Unigram and "
            "WordPiece tokenizers. Choose one of those."
        )
    return kind


def _option(model: Mapping[str, Any], key: str, kind: type, source: object) -> Any:
    value = model.get(key)
    if value is not None and not isinstance(value, kind):
        raise files.damaged(source, f"its model's {key} should be a {kind.__name__}, not {value!r:.40}")
    return value


def _read_bpe(model: Mapping[str, Any], name: str, source: object) -> tuple[Spec, dict[str, int]]:
    if model.get("dropout"):
        raise TokexpError(f'Cannot load {source}: BPE dropout makes its ids random. Set "dropout" to null.')
    vocab = _option(model, "vocab", dict, source) or {}
    tokens = files.tokens_by_id(vocab, source)
    unknown = _option(model, "unk_token", str, source)
    if unknown is not None and unknown not in vocab and not vocab.keys() >= set(bytemap.ALPHABET):
        warn(
            f"The unknown token {unknown!r:.80} of {source} is not in its vocabulary. Where tokenizers would "
            "fail on a character that it lacks, tokexp drops it. Train with that token in special_tokens."
        )
    affixes = {key: model[key] for key in AFFIXES if _option(model, key, str, source)}
    files.check_tokens(affixes.values(), source)
    merges = _read_merges(model.get("merges"), vocab, affixes.get(AFFIXES[0], ""), source)
    flags: dict[str, Any] = {flag: bool(_option(model, flag, bool, source)) for flag in _BPE_FLAGS}
    spec = Spec("chars", "hf", name, tuple(tokens), merges, unk_id=vocab.get(unknown), **flags)
    return replace(spec, model_extras=affixes), vocab


def _operands(merges: Any, source: object) -> list[str]:
    """Left, right, left, right, ..."""
    if not isinstance(merges, list):
        raise files.damaged(source, "its model has no list of merges")
    if len(merges) > MAX_MERGES:
        raise files.over_limit(source, f"more than {MAX_MERGES:,} merges")
    forms = set(map(type, merges))
    if not forms <= {str, list}:
        raise files.damaged(source, 'its merges must be "a b" strings or ["a", "b"] pairs')
    if forms == {str, list}:  # a script appended strings to pairs, or pairs to strings
        warn(f"The merges of {source} mix strings and pairs, which tokenizers refuses. Save to fix it.")
    if str in forms:
        listed = (merge for merge in merges if type(merge) is list or not merge.startswith("#version"))
        merges = [merge if type(merge) is list else merge.split(" ") for merge in listed]
    if set(map(len, merges)) - {2}:
        odd = next(merge for merge in merges if len(merge) != 2)
        raise files.damaged(source, f"the merge {odd!r:.80} does not have two parts")
    return list(chain.from_iterable(merges))


def _read_merges(merges: Any, vocab: Mapping[str, int], prefix: str, source: object) -> NDArray[np.int32]:
    operands = _operands(merges, source)
    lefts, rights = operands[::2], operands[1::2]
    table = np.empty((len(lefts), 4), dtype=np.int32)
    try:
        table[:, :2] = np.fromiter(map(vocab.__getitem__, operands), np.int32, len(operands)).reshape(-1, 2)
        if prefix and not all(right.startswith(prefix) for right in rights):
            raise files.damaged(source, f"a merge's right part lacks the subword prefix {prefix!r}")
        tails = map(str.removeprefix, rights, repeat(prefix)) if prefix else rights
        results = map(operator.add, lefts, tails)
        table[:, 2] = np.fromiter(map(vocab.__getitem__, results), np.int32, len(lefts))
    except KeyError as error:
        raise files.damaged(source, f"a merge needs {error!s:.80}, which the vocabulary is missing") from None
    except TypeError:
        raise files.damaged(source, "a merge has a part that is not a string") from None
    pairs = table[:, LEFT].astype(np.int64) << 32 | table[:, RIGHT]
    if not np.diff(np.sort(pairs)).all():  # a repeated pair takes its last rank
        from_end = np.unique(pairs[::-1], return_index=True)[1]
        table = table[np.sort(len(pairs) - 1 - from_end)]
    table[:, 3] = np.arange(len(table))
    return table


def _read_unigram(model: Mapping[str, Any], name: str, source: object) -> tuple[Spec, dict[str, int]]:
    rows = _option(model, "vocab", list, source) or []
    for row in rows:
        match row:
            case [str(), float() | int() as score] if abs(score) < math.inf and not isinstance(score, bool):
                continue
        raise files.damaged(source, f"the Unigram entry {row!r:.80} is not a piece and its score")
    tokens = tuple(row[0] for row in rows)
    if not tokens:
        raise files.damaged(source, "its vocabulary is empty")
    files.check_tokens(tokens, source)
    files.check_distinct(tokens, source)
    vocab = dict(zip(tokens, range(len(tokens)), strict=True))
    if (unk_id := model.get("unk_id")) is not None and not files.is_id(unk_id, len(tokens)):
        raise files.damaged(source, f"its unk_id, {unk_id!r:.40}, is out of range")
    spec = Spec("unigram", "hf", name, tokens, np.empty((0, 4), np.int32), unk_id=unk_id, fuse_unk=True)
    byte_fallback, scores = bool(_option(model, "byte_fallback", bool, source)), tuple(row[1] for row in rows)
    return replace(spec, byte_fallback=byte_fallback, model_extras={"scores": scores}), vocab


def _read_wordpiece(model: Mapping[str, Any], name: str, source: object) -> tuple[Spec, dict[str, int]]:
    vocab = _option(model, "vocab", dict, source) or {}
    tokens = files.tokens_by_id(vocab, source)
    if (unknown := _option(model, "unk_token", str, source)) not in vocab:
        raise files.damaged(source, f"its unknown token, {unknown!r:.80}, is not in its vocabulary")
    prefix, longest = _option(model, AFFIXES[0], str, source), model.get(LONGEST_WORD)
    if prefix is None or not files.is_id(longest, 2**63):
        raise files.damaged(source, f"its model needs a {AFFIXES[0]} and a whole number as {LONGEST_WORD}")
    files.check_tokens([prefix], source)
    extras = {AFFIXES[0]: prefix, LONGEST_WORD: longest}
    merges = np.empty((0, 4), dtype=np.int32)
    spec = Spec("wordpiece", "hf", name, tuple(tokens), merges, unk_id=vocab[unknown], model_extras=extras)
    return spec, vocab


def to_dict(spec: Spec) -> dict[str, Any]:
    """The content of a tokenizer.json that gives the same ids, for a tokenizer of any origin."""
    if spec.sentencepiece is not None:
        spec = sentencepiece_to_hf.convert(spec)
    added = [{"id": token.id, **hf_added.entry_of(token)} for token in spec.added]
    stages = {name: spec.pipeline.get(name) for name in hf_stages.STAGES}
    return {"version": "1.0", "added_tokens": added, **stages, "model": _model(spec)}


def _model(spec: Spec) -> dict[str, Any]:
    vocab = hf_added.written_vocab(spec)
    unknown = None if spec.unk_id is None else spec.tokens[spec.unk_id]
    if spec.kind == "unigram":
        rows = [[piece, spec.model_extras["scores"][index]] for piece, index in vocab.items()]
        return {"type": "Unigram", "unk_id": spec.unk_id, "vocab": rows, "byte_fallback": spec.byte_fallback}
    if spec.kind == "wordpiece":
        return {"type": "WordPiece", "unk_token": unknown, **spec.model_extras, "vocab": vocab}
    with gc_paused():
        merges = np.array(spec.tokens, dtype=object)[spec.merges[:, [LEFT, RIGHT]]].tolist()
    return {
        "type": "BPE",
        "dropout": None,
        "unk_token": unknown,
        **{key: spec.model_extras.get(key) for key in AFFIXES},
        **{flag: getattr(spec, flag) for flag in _BPE_FLAGS},
        "vocab": vocab,
        "merges": merges,
    }


def with_specials_hidden(content: dict[str, Any]) -> dict[str, Any]:
    """Unigram and WordPiece find any token in plain text, `</s>` too. This respells the special ones."""
    model, added = content["model"], content["added_tokens"]
    hidden = {token["content"]: f"\uffff {token['id']} \uffff" for token in added if token["special"]}
    if model["type"] == "Unigram":
        model = model | {"vocab": [[hidden.get(token, token), score] for token, score in model["vocab"]]}
    elif model["type"] == "WordPiece":
        vocab = {hidden.get(token, token): index for token, index in model["vocab"].items()}
        model = model | {"vocab": vocab, "unk_token": hidden.get(model["unk_token"], model["unk_token"])}
    else:
        return content
    added = [token | {"content": hidden.get(token["content"], token["content"])} for token in added]
    return content | {"model": model, "added_tokens": added}


def to_text(spec: Spec) -> str:
    return json.dumps(to_dict(spec), ensure_ascii=False, separators=(",", ":"))


def to_tokenizers(spec: Spec) -> tokenizers.Tokenizer:
    """A fresh `tokenizers.Tokenizer`, with the source's truncation and padding."""
    with library_errors(f"tokenizers cannot load {spec.name}. Check the file that it came from"):
        return tokenizers.Tokenizer.from_str(to_text(spec))
