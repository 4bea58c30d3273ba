"""The stages around a tokenizer.json's model: walking, building and checking them."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tokenizers

from tokexp.errors import library_errors
from tokexp.formats import files

STAGES = ("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder")

Stage = dict[str, Any]

FIRST_TEXT, SECOND_TEXT = "\0A", "\0B"  # no special token holds NUL
DIGITS = {"type": "Digits", "individual_digits": True}
# Does what ByteLevel's add_prefix_space does, but can run before a Split.
PREFIX_SPACE = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}
# llama.cpp's converter never reads a regex. It names one by the ids of a test text, which a widened regex may
# leave as they were. A regex that starts with the guard cuts this run of that text inside a word, so the
# converter stops instead of naming the base's regex. The guard changes no other text.
GUARDED_TEXT = "multiple emojis concatenated) ✅ 🦙🦙"
CONVERTER_GUARD = r"mu(?=ltiple emojis concatenated\) ✅ 🦙🦙)|"

_CHILDREN = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}


def steps(stage: Any) -> list[Stage]:
    """A stage's steps in order, with every Sequence opened."""
    if not isinstance(stage, dict):
        return []
    if stage.get("type") != "Sequence":
        return [stage]
    lists = (stage[key] for key in _CHILDREN.values() if isinstance(stage.get(key), list))
    return [step for children in lists for child in children for step in steps(child)]


def sequence(name: str, children: Sequence[Mapping[str, Any]]) -> Stage:
    """Several steps as one stage. `name` is the stage's key in tokenizer.json."""
    return {"type": "Sequence", _CHILDREN[name]: list(children)}


def build(name: str, stage: Mapping[str, Any] | None) -> Any:
    """The `tokenizers` object that runs one stage."""
    return getattr(_holding(name, stage), name)


def _holding(name: str, stage: object) -> tokenizers.Tokenizer:
    empty = {"type": "BPE", "vocab": {}, "merges": []}
    return tokenizers.Tokenizer.from_str(json.dumps({name: stage, "model": empty}))


def replacement(content: str, **pattern: str) -> Stage:
    return {"type": "Replace", "pattern": pattern, "content": content}


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Stage:
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def byte_level(use_regex: bool, add_prefix_space: bool = False) -> Stage:
    options = {"add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}
    return {"type": "ByteLevel", **options}


def template(before: Mapping[str, int], after: Mapping[str, int]) -> Stage | None:
    """A post-processor that puts special tokens around each text."""
    if not before and not after:
        return None
    first, second = ([*before, text, *after] for text in (FIRST_TEXT, SECOND_TEXT))
    return pair_template(first, second, {**before, **after})


def pair_template(first: Sequence[str], second: Sequence[str], ids: Mapping[str, int]) -> Stage:
    """A post-processor that gives one text as `first`, and a pair as `first` and then `second`.

    Both list special tokens by name, with FIRST_TEXT or SECOND_TEXT where the text goes.
    """

    def parts(names: Sequence[str], type_id: int) -> list[Stage]:
        texts = {FIRST_TEXT: "A", SECOND_TEXT: "B"}
        kinds = ["Sequence" if name in texts else "SpecialToken" for name in names]
        fields = [{"id": texts.get(name, name), "type_id": type_id} for name in names]
        return [{kind: each} for kind, each in zip(kinds, fields, strict=True)]

    return {
        "type": "TemplateProcessing",
        "single": parts(first, 0),
        "pair": parts(first, 0) + parts(second, 1),
        "special_tokens": {name: {"id": name, "ids": [ids[name]], "tokens": [name]} for name in sorted(ids)},
    }


def layout(post_processor: Stage | None, first: int, second: int | None) -> list[int]:
    """The ids that a post-processor makes of one or two texts, each of which is a single id."""
    model = {"type": "WordLevel", "vocab": {"A": first, "B": second or first + 1}, "unk_token": "A"}
    content = json.dumps({"model": model, "post_processor": post_processor})
    return tokenizers.Tokenizer.from_str(content).encode("A", None if second is None else "B").ids


def checked(content: Mapping[str, Any], n_ids: int, source: object) -> dict[str, Any]:
    """The stages as `tokenizers` writes them today: old spellings updated, every default filled in."""
    stages = {name: content.get(name) for name in STAGES}
    files.check_nesting(stages, source)
    for step in steps(stages["normalizer"]):
        if "precompiled_charsmap" in step and not _is_sound_charsmap(step["precompiled_charsmap"]):
            raise files.damaged(source, "the table of its Precompiled normalizer is damaged")
    for name, stage in stages.items():
        with library_errors(f"Cannot load {source}: tokenizers refuses its {name}. Fix or replace it"):
            stages[name] = json.loads(_holding(name, stage).to_str())[name]
    if problem := next(_problems(stages, n_ids), None):
        raise files.damaged(source, problem)
    return stages


def _problems(stages: Mapping[str, Any], n_ids: int) -> Iterator[str]:
    """What `tokenizers` loads without an error, only to panic or to give ids out of range later."""
    ids: list[int] = [stages["padding"]["pad_id"]] if stages["padding"] else []
    for step in steps(stages["post_processor"]):
        ids += [step[name][1] for name in ("cls", "sep") if name in step]
        if step["type"] == "TemplateProcessing":
            ids += [each for token in step["special_tokens"].values() for each in token["ids"]]
            yield from _template_problems(step)
    if max(ids, default=0) >= n_ids:
        yield f"its post_processor or padding uses the id {max(ids)}, which is out of range"
    if (cut := stages["truncation"]) and cut["stride"] >= cut["max_length"] > 0:
        yield "its truncation has a stride that is not below max_length"
    for step in steps(stages["normalizer"]):
        if step.get("prepend") == "" or "" in step.get("pattern", {}).values():
            yield f"its {step['type']} normalizer has an empty pattern"
    if any(step.get("length") == 0 for step in steps(stages["pre_tokenizer"])):
        yield "its FixedLength pre_tokenizer has length 0"


def _template_problems(step: Stage) -> Iterator[str]:
    parts: Sequence[Stage] = step["single"] + step["pair"]
    for name in (part["SpecialToken"]["id"] for part in parts if "SpecialToken" in part):
        if name not in step["special_tokens"]:
            yield f"its post_processor uses {name!r} without giving its id"
    if any(part.get("Sequence", {}).get("id") == "B" for part in step["single"]):
        yield "its post_processor puts a second text into the template for one"


def _is_sound_charsmap(encoded: Any) -> bool:
    """Whether every link of a normalizer's double-array trie stays in bounds; `tokenizers` trusts them."""
    try:
        blob = base64.b64decode(encoded, validate=True)
        size = int.from_bytes(blob[:4], "little")
        units = np.frombuffer(blob, "<u4", size // 4, offset=4).astype(np.int64)
        replacements = np.frombuffer(blob[4 + size :].decode().encode(), np.uint8)
    except (TypeError, ValueError):
        return False
    if size == 0 or size % 1024 or units[0] >> 31:
        return False
    nodes = np.flatnonzero(units >> 31 == 0)  # the other units hold values
    children = nodes ^ (units[nodes] >> 10 << ((units[nodes] & 0x200) >> 6))
    if children.max() >= len(units):
        return False
    starts = units[children[units[nodes] & 0x100 > 0]] & 0x7FFFFFFF
    return bool((starts < len(replacements)).all() and (replacements[starts] & 0xC0 != 0x80).all())
