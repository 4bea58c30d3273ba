"""GPT-2's two files, vocab.json and merges.txt. They hold the model only; a class supplies the rest."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import AddedToken

from tokexp.errors import TokexpError, library_errors, warn
from tokexp.formats import files, hf_added, hf_config, hf_json, hf_stages
from tokexp.spec import MAX_MERGES, RESULT, Spec

_END_OF_TEXT = "<|endoftext|>"


def read(vocab: dict[str, Any], path: Path, name: str) -> Spec:
    """The tokenizer of the vocabulary at `path`, the merges.txt beside it and their folder's settings."""
    merges_path = path.with_name(path.name.replace("vocab.json", "merges.txt"))
    if merges_path == path or not merges_path.exists():
        merges_path = path.with_name("merges.txt")
    if not merges_path.exists():
        raise TokexpError(
            f"{path} is only a vocabulary. Put its merges.txt beside it, or load tokenizer.json."
        )
    lines = files.as_lines(files.read_bytes(merges_path), MAX_MERGES, merges_path)
    merges = [line for line in lines if line and not line.startswith("#version")]
    if lines[-1] and merges and not _is_merge(merges[-1], vocab):
        cause = (
            f"it is cut off, or its last merge, {merges[-1]!r:.60}, needs a token that {path.name} is missing"
        )
        raise files.damaged(merges_path, cause)
    source, config = f"{path} with {merges_path.name}", hf_config.read(path.parent)
    content = {
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
        "pre_tokenizer": hf_stages.byte_level(True, bool(config.get("add_prefix_space"))),
        "decoder": hf_stages.byte_level(True, True),
    }
    spec = hf_config.apply(hf_json.from_dict(content, name, source), config, source)
    _check_complete(spec, merges_path, ends_mid_line=bool(lines[-1]))
    found = hf_config.tokenizer_class(config)
    if found is not None and found.__name__ != "GPT2Tokenizer":
        content = _as_class_builds(found, vocab, merges, spec, source)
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
        warn(f"{path} may be cut off: {cause}. Get a fresh copy, or mend it with tokexp.repair.")


def _as_class_builds(found: Any, vocab: dict[str, int], merges: list[str], plain: Spec, source: str) -> Any:
    """RoBERTa's post-processor and Qwen's regex are in no file, only in their classes."""
    options = {key: value for key, value in plain.config.items() if key.endswith(("_token", "prefix_space"))}
    options["added_tokens_decoder"] = {  # a post-processor may use any of them, as Whisper's does
        token.id: AddedToken(token.content, **{flag: getattr(token, flag) for flag in hf_added.FLAGS})
        for token in plain.added
    }
    with library_errors(f"{found.__name__} cannot be built from {source}. Load tokenizer.json instead"):
        built = found(vocab=vocab, merges=[tuple(merge.split(" ")) for merge in merges], **options)
        return json.loads(built.backend_tokenizer.to_str())
