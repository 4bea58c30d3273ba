"""BERT's vocab.txt: a WordPiece token on each line. The folder's settings and class supply the rest."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokexp.errors import TokexpError, library_errors, shape_errors, warn
from tokexp.formats import files, hf_config, hf_json, hf_stages
from tokexp.spec import MAX_IDS, Spec

NAME = "vocab.txt"

_ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_SWITCHES = ("do_lower_case", "strip_accents", "tokenize_chinese_chars")
_CASED_SHARE = 0.01  # an uncased vocabulary has capitals in a few tokens only, such as [UNK]


def looks_like(path: Path, data: bytes) -> bool:
    return path.name.endswith(NAME) or (
        path.suffix == ".txt" and bool(re.search(rb"[\r\n]\[UNK\][\r\n]", data))
    )


def read(data: bytes, path: Path, name: str) -> Spec:
    """A token that is listed twice takes its last line's id, as in transformers."""
    lines = files.as_lines(data, MAX_IDS, path)
    while lines and not lines[-1]:
        lines.pop()
    vocab = {token: index for index, token in enumerate(lines)}
    config = hf_config.read(path.parent)
    if not (config.get("tokenizer_class") or config.get("model_type")):
        config["tokenizer_class"] = "BertTokenizer"
    if "do_lower_case" not in config and _is_cased(vocab):
        warn(
            f"No setting says whether {path} is cased. It has many capitals, so tokexp keeps case, where "
            f'transformers would lowercase. To choose, set "do_lower_case" in a {hf_config.CONFIG} beside it.'
        )
        config["do_lower_case"] = False
    with shape_errors(f"Cannot load {path}: its {hf_config.CONFIG} has a malformed entry. Mend it"):
        plain = {
            key: value["content"] if key in _ROLES and isinstance(value, dict) else value
            for key, value in config.items()
        }
        plain |= {key: str(plain[key]) for key in _ROLES if plain.get(key) is not None}
    # Looking the class up imports transformers, which takes seconds.
    is_bert = hf_config.family(config) in ("bert", "berttokenizer", "berttokenizerfast")
    if is_bert or (found := hf_config.tokenizer_class(config)) is None:
        config = {role: token for role, token in _ROLES.items() if token in vocab} | config
        content = _as_bert_builds(vocab, _ROLES | plain, path)
    else:
        content = _as_class_builds(found, vocab, plain, path)
    return hf_config.apply(hf_json.from_dict(content, name, path), config, path)


def _is_cased(vocab: Mapping[str, int]) -> bool:
    words = [token for token in vocab if token.isalpha()]
    return sum(word != word.lower() for word in words) > _CASED_SHARE * len(words)


def _as_bert_builds(vocab: dict[str, int], config: Mapping[str, Any], path: Path) -> dict[str, Any]:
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


def _as_class_builds(found: Any, vocab: dict[str, int], config: Mapping[str, Any], path: Path) -> Any:
    """MPNet's template is in no file. Japanese BERT finds its words in Python, so it is refused here."""
    options = {
        key: value
        for key, value in config.items()
        if key in _SWITCHES or key in (*_ROLES, "bos_token", "eos_token")
    }
    with library_errors(
        f"{found.__name__} cannot be built from {path} as a fast tokenizer. Load tokenizer.json"
    ):
        if not hasattr(found, "backend_tokenizer"):
            raise ValueError("it encodes in Python code of its own, which tokexp cannot follow")
        return json.loads(found(vocab=vocab, **options).backend_tokenizer.to_str())
