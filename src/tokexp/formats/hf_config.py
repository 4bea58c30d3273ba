"""The files that transformers keeps beside a tokenizer: its settings, special tokens and chat templates."""

import inspect
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokexp.errors import TokexpError, shape_errors
from tokexp.formats import files, hf_added, hf_stages, sentencepiece_model
from tokexp.spec import MAX_IDS, USER_DEFINED, Spec

CONFIG = "tokenizer_config.json"
TEMPLATE = "chat_template.jinja"
MORE_TEMPLATES = "additional_chat_templates"
ADDED = "added_tokens.json"
SETTINGS_FILES = (CONFIG, "special_tokens_map.json", ADDED, TEMPLATE, f"{MORE_TEMPLATES}/*.jinja")
# Data that only some classes read: the families of those classes, and the attribute that holds it.
CLASS_FILES = {
    "normalizer.json": (("whisper",), "english_spelling_normalizer"),
    "entity_vocab.json": (("luke", "mluke"), "entity_vocab"),
}
FILES = (*SETTINGS_FILES, *CLASS_FILES)

GENERIC = "PreTrainedTokenizerFast"
GENERIC_NAMES = (GENERIC, "TokenizersBackend")
BASE_CLASS = "base_tokenizer_class"  # the setting that remembers the class that GENERIC replaced
# Two facts about a source's files that travel with its settings, and are never written as settings.
CARRIED = "class_files"  # the content of each of CLASS_FILES
HAD_TEMPLATE_FILES = "had_template_files"

_LISTED = "additional_special_tokens"
# transformers loads that list in quadratic time. Tokens past its end are still special, by tokenizer.json.
_MAX_LISTED = 5_000
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
# Settings that would make transformers run code or rebuild a stage, and facts about the old files.
_DROPPED = {
    *("auto_map", "legacy", "from_slow", "use_fast", "fix_mistral_regex", "sp_model_kwargs", "init_inputs"),
    *("added_tokens_decoder", "model_type", "vocab_size", "extra_ids", "fast_tokenizer_files"),
    *("name_or_path", "_name_or_path", "is_local", "local_files_only", "backend", "files_loaded"),
    *("vocab", "merges", "post_processor", "tokenizer_padding", "tokenizer_truncation", "tokenizer_object"),
    *(CARRIED, HAD_TEMPLATE_FILES),
}
# In transformers 4, these classes replace the post-processor by what `add_bos_token` and `add_eos_token` say.
_REBUILD_ENDS = ("llama", "codellama", "gemma", "cohere", "gptneox")


def read(folder: Path) -> dict[str, Any]:
    """A folder's settings as one tokenizer_config.json. The newer file wins, as it does in transformers."""
    config = files.read_settings(folder / CONFIG)
    if "added_tokens_decoder" not in config:
        config |= files.read_settings(folder / "special_tokens_map.json")
        listed = files.read_settings(folder / ADDED).items()
        config["added_tokens_decoder"] = {str(index): {"content": content} for content, index in listed}
    if "tokenizer_class" not in config:
        model = files.read_settings(folder / "config.json")
        config |= {key: model[key] for key in ("tokenizer_class", "model_type") if model.get(key)}
    paths = {path.stem: path for path in files.matching(folder / MORE_TEMPLATES, "*.jinja")}
    if (folder / TEMPLATE).exists():
        paths["default"] = folder / TEMPLATE
    if templates := {name: files.as_text(files.read_bytes(path), path) for name, path in paths.items()}:
        config |= {"chat_template": templates, HAD_TEMPLATE_FILES: True}
    config.pop(CARRIED, None)
    for name, (families, _) in CLASS_FILES.items():
        if family(config).startswith(families) and (folder / name).is_file():
            config[CARRIED] = {name: files.read_settings(folder / name)}
    return config


def apply(spec: Spec, config: Mapping[str, Any], source: object) -> Spec:
    """Give a tokenizer its settings, and the tokens that transformers would add because they name them."""
    with shape_errors(f"Cannot load {source}: its {CONFIG} has a malformed entry. Fix it"):
        plain = plain_settings({**spec.config, **config})
        entries = _missing_tokens(spec, config, plain)
    if entries:
        spec = sentencepiece_model.with_control_rows(hf_added.with_added(spec, spec.vocab, entries, source))
    plain.pop("added_tokens_decoder", None)
    return replace(spec, config=plain)


def plain_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """One spelling for each setting: tokens as strings, and several chat templates as a dict by name."""
    plain = dict(config)
    for key, value in config.items():
        if key.endswith("_token") and (isinstance(value, dict) or (key in ROLES and value is not None)):
            plain[key] = _content(value)
    named = {**(plain.pop("model_specific_special_tokens", None) or {})}
    listed, extra = list(plain.pop(_LISTED, None) or ()), plain.pop("extra_special_tokens", None) or ()
    if isinstance(extra, dict):
        named |= extra
    else:
        listed += extra
    if listed:
        plain[_LISTED] = list(dict.fromkeys(map(_content, listed)))
    if named:
        plain["extra_special_tokens"] = {role: _content(token) for role, token in named.items()}
    templates = plain.pop("chat_template", None)
    if isinstance(templates, list):
        templates = {each["name"]: each["template"] for each in templates}
    if isinstance(templates, dict):
        templates = {name: _content(text) for name, text in templates.items()}
        plain["chat_template"] = templates["default"] if list(templates) == ["default"] else templates
    elif templates is not None:
        plain["chat_template"] = _content(templates)
    for key in ("padding_side", "truncation_side"):
        if plain.get(key, "left") not in ("left", "right"):
            raise ValueError(f'{key} must be "left" or "right"')
    json.dumps(plain, ensure_ascii=False).encode()  # a lone surrogate could not be saved again
    return plain


def _content(token: Any) -> str:
    content = token["content"] if isinstance(token, dict) else token
    if not isinstance(content, str):
        raise TypeError(f"{token!r:.60} is not text")
    return content


def _named(config: Mapping[str, Any]) -> list[str]:
    """Every special token that plain settings name, in the order in which transformers adds them."""
    roles = [*ROLES, *(key for key in config if key.endswith("_token") and key not in ROLES)]
    names = [config[role] for role in roles if isinstance(config.get(role), str)]
    listed = config.get(_LISTED, [])
    if config.get("extra_ids"):  # T5 lists its sentinels upwards and numbers them downwards
        listed = listed[::-1]
    return [*names, *config.get("extra_special_tokens", {}).values(), *listed]


def _missing_tokens(spec: Spec, config: Mapping[str, Any], plain: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The added-token entries that the settings hold or imply and the tokenizer lacks."""
    have = {token.content: token for token in spec.added}
    declared = {int(index): entry for index, entry in (config.get("added_tokens_decoder") or {}).items()}
    entries = {_content(declared[index]): {**declared[index], "id": index} for index in sorted(declared)}
    entries = {content: entry for content, entry in entries.items() if content not in have}
    flagged = {each["content"]: each for key in ROLES if isinstance(each := config.get(key), dict)}
    for content in _named(plain):
        if content not in have:
            entry = entries.get(content) or flagged.get(content) or {"content": content}
            entries[content] = {**entry, "special": True}
        elif not have[content].special:
            entries[content] = {**vars(have[content]), "special": True}
    if spec.sentencepiece is None:
        return list(entries.values())
    # SentencePiece matches user-defined pieces itself, and its dummy prefix must not join an added token.
    own = {spec.tokens[index] for index in spec.ids_of_type(USER_DEFINED)}
    kept = (entry for content, entry in entries.items() if entry.get("special") or content not in own)
    return [{**entry, "normalized": False} for entry in kept]


def with_sentinels(config: Mapping[str, Any]) -> dict[str, Any]:
    """T5's `<extra_id_n>` are not in its .model file. Where no setting lists them, its class adds them."""
    count = config.get("extra_ids", 100)
    listed = any(config.get(key) for key in (_LISTED, "extra_special_tokens", "added_tokens_decoder"))
    if listed or not family(config).startswith("t5") or not files.is_id(count):
        return dict(config)
    return {**config, "extra_ids": count, _LISTED: [f"<extra_id_{number}>" for number in range(count)]}


def with_bos_and_eos(spec: Spec) -> Spec:
    """For files that have no post-processor: the one that `add_bos_token` and `add_eos_token` ask for."""
    config, ids = settings(spec), spec.added_ids
    implied = {
        "bos": family(spec.config).startswith(("llama", "codellama", "mistral", "gemma")),
        "eos": family(spec.config).startswith(("t5", "mt5")),
    }
    before, after = (
        {name: ids[name]}
        if spec.config.get(f"add_{role}_token", default) and (name := config.get(f"{role}_token", "")) in ids
        else {}
        for role, default in implied.items()
    )
    return replace(spec, pipeline={**spec.pipeline, "post_processor": hf_stages.template(before, after)})


def family(config: Mapping[str, Any]) -> str:
    """The declared class or model type, spelled so that both start alike: `xlmroberta...`."""
    return re.sub("[-_]", "", str(_declared(config) or config.get("model_type"))).lower()


def _declared(config: Mapping[str, Any]) -> Any:
    name = config.get("tokenizer_class")
    return config.get(BASE_CLASS, name) if name in GENERIC_NAMES else name


def tokenizer_class(config: Mapping[str, Any]) -> Any:
    """The class of transformers' own that the settings declare or the model's type implies, or None."""
    name, model_type = _declared(config), config.get("model_type")
    if name in GENERIC_NAMES or not (name or model_type):
        return None
    import transformers

    if not name:  # this import brings in torch
        from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

        name = TOKENIZER_MAPPING_NAMES.get(str(model_type))
    name = str(name).removesuffix("Fast")
    found = getattr(transformers, name, None) if name.endswith("Tokenizer") else None
    is_tokenizer = isinstance(found, type) and issubclass(found, transformers.PreTrainedTokenizerBase)
    return found if is_tokenizer else None


def refuse_python_class(found: type | None, source: object) -> None:
    """Refuse a class of transformers that has no `tokenizers` backend: its ids are in no file."""
    if found is None or hasattr(found, "backend_tokenizer"):
        return
    advice = ""
    if any(name.endswith((".model", ".spm")) for name in getattr(found, "vocab_files_names", {}).values()):
        advice = " For SentencePiece's ids, which may not be the model's, give a SentencePieceProcessor."
    raise TokexpError(
        f"Cannot load {source}: tokexp does not support {found.__name__}, which encodes in Python code of "
        f"its own. It supports BPE, Unigram and WordPiece from tokenizers, sentencepiece or tiktoken.{advice}"
    )


def settings(spec: Spec) -> dict[str, Any]:
    """The settings for a generic fast tokenizer, with all that the source left to its class spelled out.

    GPT-2's files, for one, never name `eos_token`. Looking that up imports transformers.
    """
    config = plain_settings(spec.config)
    added = spec.added_ids
    if found := tokenizer_class(config):
        config = _class_defaults(found) | config | {BASE_CLASS: _declared(config) or found.__name__}
    # Without this, transformers 4 also returns token_type_ids, which `generate` refuses.
    config.setdefault("model_input_names", ["input_ids", "attention_mask"])
    for key, value in list(config.items()):
        # transformers would give a new id to any named token that the tokenizer does not have.
        is_missing = key.endswith("_token") and isinstance(value, str) and value not in added
        if is_missing or key in _DROPPED or key.endswith("_file"):
            del config[key]
    if _LISTED in config:
        config[_LISTED] = [token for token in config[_LISTED] if token in added][:_MAX_LISTED]
    if (padding := spec.pipeline.get("padding")) and spec.tokens[padding["pad_id"]] != padding["pad_token"]:
        stand_in = spec.tokens[padding["pad_id"]]  # `enable_padding()` says "[PAD]", whatever the vocabulary
        is_special = any(token.special and token.content == stand_in for token in spec.added)
        config.setdefault("pad_token", stand_in if is_special else None)
    return config | {"tokenizer_class": GENERIC}


def _class_defaults(found: Any) -> dict[str, Any]:
    arguments = inspect.signature(found.__init__).parameters
    tokens = {role: str(arguments[role].default) for role in ROLES if role in arguments}
    return {"padding_side": found.padding_side, "model_input_names": found.model_input_names, **tokens}


def class_settings(spec: Spec, found: Any) -> dict[str, Any]:
    """The settings for `found`, a class of transformers that builds its own stages from the vocabulary."""
    config, arguments = settings(spec), inspect.signature(found.__init__).parameters
    config.pop(BASE_CLASS, None)
    # Left to itself, the class would give a new id to each of its default tokens that is missing.
    config = dict.fromkeys(role for role in ROLES if role in arguments) | config
    config |= {key: spec.config[key] for key in ("legacy", "extra_ids") if key in spec.config}
    is_own = found is tokenizer_class(spec.config)
    config["tokenizer_class"] = (_declared(spec.config) if is_own else None) or found.__name__
    if family(config).startswith(_REBUILD_ENDS):
        first, *_, last = hf_stages.layout(spec.pipeline.get("post_processor"), MAX_IDS, None) * 2
        config["add_bos_token"] = first == spec.added_ids.get(config.get("bos_token", ""))
        config["add_eos_token"] = last == spec.added_ids.get(config.get("eos_token", ""))
    return config


def with_model_settings(spec: Spec, folder: Path) -> Spec:
    """A SentenceTransformer keeps max_seq_length and more in its tokenizer's settings. Those stay its own."""
    if not any((folder / name).is_file() for name in ("modules.json", "sentence_bert_config.json")):
        return spec
    with shape_errors(f"{folder / CONFIG} has a malformed entry. Fix it"):
        theirs = plain_settings(read(folder))
    keys = ["model_max_length", "padding_side", "truncation_side"]
    keys += [key for key in ("pad_token", "chat_template") if not spec.config.get(key)]
    return replace(spec, config={**spec.config, **{key: theirs[key] for key in keys if key in theirs}})
