"""Bare vocabularies: GPT-2's vocab.json with merges.txt, and BERT's vocab.txt.

They hold the model only. The folder's settings and tokenizer class supply the other stages.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import AddedToken

from tokexp.errors import TokexpError, library_errors, shape_errors, warn
from tokexp.formats import files, hf_added, hf_config, hf_json, hf_stages
from tokexp.spec import MAX_IDS, MAX_MERGES, RESULT, Spec

_END_OF_TEXT = "<|endoftext|>"
_ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_SWITCHES = ("do_lower_case", "strip_accents", "tokenize_chinese_chars")
_CASED_SHARE = 0.01  # an uncased vocabulary has capitals in a few tokens only, such as [UNK]


def read_bpe(vocab: dict[str, Any], path: Path, name: str) -> Spec:
    """The tokenizer of the vocabulary at `path`, the merges.txt beside it and their folder's settings."""
    merges_path = path.with_name(path.name.replace("vocab.json", "merges.txt"))
    if merges_path == path or not merges_path.exists():
        merges_path = path.with_name("merges.txt")
    config = hf_config.read(path.parent)
    hf_config.refuse_python_class(found := hf_config.tokenizer_class(config), path)
    if not merges_path.exists():
        raise TokexpError(
            f"{path} is only a vocabulary. Put its merges.txt beside it, if it has one. tokexp does not "
            "support vocabularies of characters, as in wav2vec2 and other CTC models, or of whole words."
        )
    lines = files.as_lines(files.read_bytes(merges_path), MAX_MERGES, merges_path)
    merges = [line for line in lines if line and not line.startswith("#version")]
    if lines[-1] and merges and not _is_merge(merges[-1], vocab):
        cause = f"it is cut off, or {path.name} is missing a token of its last merge, {merges[-1]!r:.60}"
        raise files.damaged(merges_path, cause)
    source = f"{path} with {merges_path.name}"
    content = {
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
        "pre_tokenizer": hf_stages.byte_level(True, bool(config.get("add_prefix_space"))),
        "decoder": hf_stages.byte_level(True, True),
    }
    spec = hf_config.apply(hf_json.from_dict(content, name, source), config, source)
    _check_complete(spec, merges_path, ends_mid_line=bool(lines[-1]))
    if found is not None and found.__name__ != "GPT2Tokenizer":
        content = _build_bpe(found, vocab, merges, spec, source)
        return hf_config.apply(hf_json.from_dict(content, name, source), config, source)
    if "Ġ" not in vocab:
        raise TokexpError(
            f"Cannot load {source}: the vocabulary is not byte-level, and these files do not say how its "
            "text is split. Load the tokenizer.json or the live tokenizer instead."
        )
    if _END_OF_TEXT in vocab:
        config = dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT) | config
    return hf_config.with_bos_and_eos(hf_config.apply(replace(spec, config={}), config, source))


def _is_merge(line: str, vocab: Mapping[str, int]) -> bool:
    parts = line.split(" ")
    return len(parts) == 2 and all(token in vocab for token in (*parts, "".join(parts)))


def _check_complete(spec: Spec, path: Path, ends_mid_line: bool) -> None:
    """What is left of a cut merges.txt is often valid, and only the tokens that nothing builds tell."""
    built = set(spec.merges[:, RESULT].tolist())
    unbuilt = [token for token, index in spec.vocab.items() if token[1:] and index not in built]
    unbuilt = [token for token in unbuilt if spec.ordinary[spec.vocab[token]] and token[0] not in "<["]
    if len(unbuilt) > len(spec.tokens) / 100:
        cause = f"no merge builds {len(unbuilt):,} of the vocabulary's tokens, such as {unbuilt[0]!r}"
        if ends_mid_line or not built:
            raise files.damaged(path, f"it looks cut off, as it ends early and {cause}")
        warn(f"{path} may be cut off: {cause}. Get a fresh copy, or fix it with tokexp.repair.")


def _build_bpe(found: type, vocab: dict[str, int], merges: list[str], plain: Spec, source: str) -> Any:
    """RoBERTa's post-processor and Qwen's regex are in no file, only in their classes."""
    options = {key: value for key, value in plain.config.items() if key.endswith(("_token", "prefix_space"))}
    options["added_tokens_decoder"] = {  # a post-processor may use any of them, as Whisper's does
        token.id: AddedToken(**hf_added.entry_of(token)) for token in plain.added
    }
    pairs = [tuple(merge.split(" ")) for merge in merges]
    return _build_with_class(found, source, vocab=vocab, merges=pairs, **options)


def _build_with_class(found: type, source: object, **options: object) -> dict[str, Any]:
    with library_errors(f"{found.__name__} cannot be built from {source}. Load tokenizer.json instead"):
        return json.loads(found(**options).backend_tokenizer.to_str())


def looks_like_wordpiece(path: Path, data: bytes) -> bool:
    has_unknown = path.suffix == ".txt" and re.search(rb"[\r\n]\[UNK\][\r\n]", data)
    return path.name.endswith("vocab.txt") or bool(has_unknown)


def read_wordpiece(data: bytes, path: Path, name: str) -> Spec:
    """A token that is listed twice takes its last line's id, as in transformers."""
    lines = files.as_lines(data, MAX_IDS, path)
    while lines and not lines[-1]:
        lines.pop()
    vocab = {token: index for index, token in enumerate(lines)}
    config = hf_config.read(path.parent)
    if not (config.get("tokenizer_class") or config.get("model_type")):
        config["tokenizer_class"] = "BertTokenizer"
    # Looking the class up imports transformers, which takes seconds.
    is_bert = hf_config.family(config) in ("bert", "berttokenizer", "berttokenizerfast")
    hf_config.refuse_python_class(found := None if is_bert else hf_config.tokenizer_class(config), path)
    if "do_lower_case" not in config and _is_cased(vocab):
        warn(
            f"No setting says whether {path} is cased. It has many capitals, so tokexp keeps case, where "
            f'transformers would lowercase. To choose, set "do_lower_case" in a {hf_config.CONFIG} beside it.'
        )
        config["do_lower_case"] = False
    with shape_errors(f"Cannot load {path}: its {hf_config.CONFIG} has a malformed entry. Fix it"):
        plain = hf_config.plain_settings(config)
    if found is None:
        config = {role: token for role, token in _ROLES.items() if token in vocab} | config
        content = _build_bert(vocab, _ROLES | plain, path)
    else:  # MPNet's template, for one, is only in its class
        options = {key: value for key, value in plain.items() if key in (*_SWITCHES, *hf_config.ROLES)}
        content = _build_with_class(found, path, vocab=vocab, **options)
    return hf_config.apply(hf_json.from_dict(content, name, path), config, path)


def _is_cased(vocab: Mapping[str, int]) -> bool:
    words = [token for token in vocab if token.isalpha()]
    return sum(word != word.lower() for word in words) > _CASED_SHARE * len(words)


def _build_bert(vocab: dict[str, int], config: Mapping[str, Any], path: Path) -> dict[str, Any]:
    unknown, first, last = (config[f"{role}_token"] for role in ("unk", "cls", "sep"))
    if unknown not in vocab:
        raise TokexpError(
            f"{path} is no WordPiece vocabulary, or is cut off: it has no line {unknown}. If its unknown "
            f'token has another name, give that as "unk_token" in a {hf_config.CONFIG} beside it.'
        )
    model = {"unk_token": unknown, "continuing_subword_prefix": "##", hf_json.LONGEST_WORD: 100}
    template = None
    if first in vocab and last in vocab:
        parts = [first, hf_stages.FIRST_TEXT, last], [hf_stages.SECOND_TEXT, last]
        template = hf_stages.pair_template(*parts, {first: vocab[first], last: vocab[last]})
    return {
        "model": {"type": "WordPiece", "vocab": vocab, **model},
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
            "strip_accents": config.get("strip_accents"),
            "lowercase": config.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": template,
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }
