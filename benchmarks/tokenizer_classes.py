"""Does a save keep what each of transformers' tokenizer classes could do?

Usage: python benchmarks/tokenizer_classes.py [CLASS...]

Each class gets a small vocabulary of its own kind and is saved by transformers. tokexp loads that folder,
edits it and saves it. AutoTokenizer's objects before and after, and `to_hf()`, must then behave alike.
"""

import inspect
import json
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
import transformers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import tokexp

TEXTS = ["the thing in the rain.", " Then  12 things,\nin Zürich"]
BOXES = [[1, 2, 3, 4], [5, 6, 7, 8]]
WHISPER = ["startoftranscript", "en", "zh", "de", "translate", "transcribe", "startofprev", "notimestamps"]
# What some classes need before they can be built, and their own language codes.
ARGUMENTS: dict[str, dict[str, Any]] = {
    "MarkupLMTokenizer": {"tags_dict": {"html": 0, "body": 1}},
    "MPNetTokenizer": {"vocab": {"<s>": 0, "<pad>": 1, "</s>": 2, "[UNK]": 3, "<mask>": 4}},
    "ParakeetTokenizer": {"vocab": {"<unk>": 0, "<pad>": 1}, "merges": [], "pad_token": "<pad>"},
    "SeamlessM4TTokenizer": {"additional_special_tokens": ["__eng__", "__fra__", "__deu__"]},
    "WhisperTokenizer": {"additional_special_tokens": [f"<|{name}|>" for name in WHISPER]},
}
LANGUAGES = {"Nllb": ("fra_Latn", "deu_Latn"), "MBart": ("fr_XX", "de_DE"), "Seamless": ("fra", "deu")}
SETTINGS = ["special_tokens_map", "padding_side", "truncation_side", "model_input_names", "model_max_length"]
CALLS: dict[str, Callable[[Any], Any]] = {
    "class": lambda tok: type(tok).__name__,
    "settings": lambda tok: [getattr(tok, name) for name in SETTINGS],
    "special ids": lambda tok: sorted(set(tok.all_special_ids) - {tok.get_vocab().get("<|new|>")}),
    "one text": lambda tok: dict(tok(TEXTS[0], return_special_tokens_mask=True)),
    "pair": lambda tok: dict(tok(*TEXTS, return_token_type_ids=True)),
    "padded": lambda tok: dict(tok(TEXTS, padding=True, truncation=True, max_length=12)),
    "offsets": lambda tok: dict(tok(TEXTS[1], return_offsets_mapping=True)),
    "words": lambda tok: dict(tok(["the", "thing"], is_split_into_words=True)),
    "target": lambda tok: dict(tok(TEXTS[0], text_target=TEXTS[1])),
    "decode": lambda tok: [tok.decode(tok.encode(TEXTS[1]), skip_special_tokens=s) for s in (False, True)],
    "special text": lambda tok: tok.encode(" a ".join(sorted(tok.special_tokens_map.values()))),
    "boxes": lambda tok: dict(tok(["the", "thing"], boxes=BOXES)) if hasattr(tok, "pad_token_box") else None,
    "markup": lambda tok: dict(tok(["the"], xpaths=["/html/body"])) if hasattr(tok, "tags_dict") else None,
    "entities": lambda tok: (
        dict(tok(TEXTS[0], entity_spans=[(0, 3)])) if hasattr(tok, "entity_vocab") else None
    ),
    "infilling": lambda tok: tok.encode("the <FILL_ME> thing"),
    "sentinels": lambda tok: sorted(tok.get_sentinel_token_ids()),
    "prompt": lambda tok: tok.get_decoder_prompt_ids(language="de", task="translate"),
}


def class_names() -> list[str]:
    """Every model's tokenizer class that is built on `tokenizers`, without aliases."""
    found = (getattr(transformers, name) for name in dir(transformers) if name.endswith("Tokenizer"))
    return sorted({each.__name__ for each in found if issubclass(each, PreTrainedTokenizerFast)})


def small(name: str, **more: Any) -> Any:
    """A tokenizer of this class: its own default tokens, then a small vocabulary that suits its stages."""
    found, options = getattr(transformers, name), ARGUMENTS.get(name, {}) | more
    roles = {role: each.default for role, each in inspect.signature(found.__init__).parameters.items()}
    if name == "PegasusTokenizer":  # it cannot be built from its defaults
        options["vocab"] = [(token, 0.0) for token in ("<pad>", "</s>", "<mask_1>", "<mask_2>", "<unk>")]
    empty = json.loads(found(**options).backend_tokenizer.to_str())
    model, stages = empty["model"], json.dumps([empty["normalizer"], empty["pre_tokenizer"]])
    if model["type"] == "WordPiece":
        return found(**options)
    is_bytes = "ByteLevel" in stages
    space, end = "Ġ" if is_bytes else "▁", model.get("end_of_word_suffix") or ""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet() if is_bytes else {*"".join(TEXTS), space})
    merges = [("t", "h"), ("th", "e"), ("i", "n"), ("in", "g"), (space, "the"), (space, space)]
    tokens = [*letters, *(letter + end for letter in letters), *map("".join, merges)]
    tokens += [f"<0x{byte:02X}>" for byte in range(256) if model.get("byte_fallback")]
    if model["type"] == "Unigram":
        own = list(dict(model["vocab"]).items())  # DeBERTa-v2's defaults repeat
        new = [token for token in dict.fromkeys(tokens) if token not in dict(own)]
        scored = [(token, -3 - index / 64) for index, token in enumerate(new)]
        return found(**options | {"vocab": own[:5] + scored + own[5:] if "MBart" in name else own + scored})
    own = [*sorted(model["vocab"], key=model["vocab"].get), *filter(None, [roles.get("unk_token")])]
    vocab = {token: index for index, token in enumerate(dict.fromkeys([*map(str, own), *tokens]))}
    return found(**options | {"vocab": vocab, "merges": merges})


def behaviour(tok: Any) -> dict[str, Any]:
    """The result of each call that works."""
    results = {}
    for name, call in CALLS.items():
        try:
            results[name] = call(tok)
        except Exception:  # no class has all of these abilities
            continue
    return results


def reloaded(folder: Path, name: str) -> dict[str, Any]:
    """The behaviour of a folder in AutoTokenizer: as it is, and with the options that its class takes."""
    arguments = inspect.signature(getattr(transformers, name).__init__).parameters
    options: dict[str, Any] = {"language": "de", "task": "translate"} if "language" in arguments else {}
    for family, (source, target) in LANGUAGES.items():
        options |= {"src_lang": source, "tgt_lang": target} if name.startswith(family) else {}
    options |= {"add_prefix_space": True} if "add_prefix_space" in arguments else {}
    with_options = behaviour(AutoTokenizer.from_pretrained(folder, **options)) if options else {}
    results = behaviour(AutoTokenizer.from_pretrained(folder))
    return results | {f"{key} with options": value for key, value in with_options.items()}


def outcome(name: str, folder: Path) -> tuple[str, str]:
    """ "kept", "lost and told", "lost silently", "refused" or "no base", and the details."""
    try:
        small(name).save_pretrained(folder / "base")
        before = reloaded(folder / "base", name)
    except Exception as error:
        return "no base", f"{type(error).__name__}: {error!s:.80}"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            tok = tokexp.add_special_tokens(folder / "base", ["<|new|>"])
            if tok.spec.rules.has_merges and not tok.spec.model_extras.get("end_of_word_suffix"):
                tok = tokexp.add_words(tok, ["gig"])
            after, live = reloaded(tok.save(folder / "saved"), name), behaviour(tok.to_hf())
        except tokexp.TokexpError as error:
            return "refused", str(error).replace(str(folder), "")[:160]
    changed = [key for key, value in before.items() if after.get(key) != value]
    changed += [f"to_hf {key}" for key in CALLS if key in before and live.get(key) != before[key]]
    if not changed:
        return "kept", f"{len(before)} calls"
    told = [str(each.message) for each in caught if "is lost" in str(each.message)]
    return ("lost and told", told[0]) if told else ("lost silently", ", ".join(changed))


def main(names: list[str]) -> None:
    transformers.logging.set_verbosity_error()
    totals: Counter[str] = Counter()
    for name in names or class_names():
        with tempfile.TemporaryDirectory() as folder:
            result, details = outcome(name, Path(folder))
        totals[result] += 1
        print(f"{name}: {result} ({details})", flush=True)
    print(dict(totals))


if __name__ == "__main__":
    main(sys.argv[1:])
