"""Changes to the stages and settings of an existing tokenizer."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import numpy as np

from tokexp.formats import hf_stages, sentencepiece_model
from tokexp.formats.hf_stages import Stage
from tokexp.spec import RIGHT, Spec

Move = Callable[[str, int], int]  # from a token's name and id to the id that it should have


def with_stages(spec: Spec, **stages: Any) -> Spec:
    return replace(spec, pipeline={**spec.pipeline, **stages})


def with_splits(spec: Spec, splits: Sequence[Stage], byte_level: Stage) -> Spec:
    """The pre-tokenizer becomes `splits`, then `byte_level` without its own regex."""
    steps = [*splits, {**byte_level, "use_regex": False}]
    return with_stages(spec, pre_tokenizer=hf_stages.sequence("pre_tokenizer", steps))


def with_regex(spec: Spec, regex: str) -> Spec:
    """Replace the last regex of a pre-tokenizer that ends in ByteLevel: that stage's own, or a Split's."""
    *earlier, byte_level = hf_stages.steps(spec.pipeline["pre_tokenizer"])
    old = hf_stages.split(regex) if byte_level.get("use_regex", True) else earlier.pop()
    if byte_level.get("add_prefix_space", True):  # after a Split, it would put a space before every piece
        earlier, byte_level = [*earlier, hf_stages.PREFIX_SPACE], {**byte_level, "add_prefix_space": False}
    return with_splits(spec, [*earlier, {**old, "pattern": {"Regex": regex}}], byte_level)


def with_left_padding(spec: Spec) -> Spec:
    padding = spec.pipeline.get("padding")
    return with_stages(spec, padding=padding and {**padding, "direction": "Left"})


def without_metaspace_cuts(spec: Spec) -> Spec:
    """Stop a Metaspace pre-tokenizer from cutting before each word, unless that would change any id."""
    stage = spec.pipeline.get("pre_tokenizer")
    if not stage or stage.get("type") != "Metaspace" or not stage.get("split", True):
        return spec
    # Without those cuts, an old merge that reaches across a space would start to apply.
    starts_word = np.array([(token or "").startswith(stage["replacement"]) for token in spec.tokens])
    if starts_word[spec.merges[:, RIGHT]].any():
        return spec
    return with_stages(spec, pre_tokenizer={**stage, "split": False})


def with_inner_spaces_decoded(spec: Spec) -> Spec:
    """The Metaspace decoder drops every space of a text's first token. Give it one that drops only one."""
    steps = hf_stages.steps(spec.pipeline.get("decoder"))
    ending: list[Stage] = []
    for index, step in enumerate(steps):
        if step["type"] == "Metaspace":
            steps[index] = hf_stages.replacement(" ", String=step["replacement"])
            prepended = int(step.get("prepend_scheme") != "never")
            ending = [{"type": "Fuse"}, {"type": "Strip", "content": " ", "start": prepended, "stop": 0}]
    return with_stages(spec, decoder=hf_stages.sequence("decoder", steps + ending)) if ending else spec


def with_plain_decoder(spec: Spec) -> Spec:
    """For a tokenizer that has none: a decoder that joins the parts of a word."""
    if spec.rules.byte_level:
        return with_stages(spec, decoder=hf_stages.byte_level(use_regex=True, add_prefix_space=True))
    if spec.rules.marks_word_starts:
        return with_stages(spec, decoder={"type": "WordPiece", "prefix": spec.spell(""), "cleanup": False})
    return with_stages(spec, decoder={"type": "Fuse"})


def for_later_text(pre_tokenizer: Stage) -> Stage:
    """The pre-tokenizer for text after an added token, which gets no space if only the first text does."""
    steps = [
        {**step, "prepend_scheme": "never"} if step.get("prepend_scheme") == "first" else step
        for step in hf_stages.steps(pre_tokenizer)
    ]
    return hf_stages.sequence("pre_tokenizer", steps)


def inserted(spec: Spec) -> list[tuple[str, int]]:
    """Each token that the pipeline inserts by number, with that number."""
    found = []

    def note(name: str, index: int) -> int:
        found.append((name, index))
        return index

    moved_pipeline(spec.pipeline, note)
    return found


def moved_pipeline(pipeline: Mapping[str, Any], move: Move) -> dict[str, Any]:
    result = dict(pipeline)
    if padding := pipeline.get("padding"):
        result["padding"] = {**padding, "pad_id": move(padding["pad_token"], padding["pad_id"])}
    if processor := pipeline.get("post_processor"):
        result["post_processor"] = _moved_processor(processor, move)
    return result


def _moved_processor(step: Mapping[str, Any], move: Move) -> dict[str, Any]:
    result = {**step, **{role: [step[role][0], move(*step[role])] for role in ("cls", "sep") if role in step}}
    if "processors" in step:
        result["processors"] = [_moved_processor(child, move) for child in step["processors"]]
    if "special_tokens" in step:
        result["special_tokens"] = {
            name: {**token, "ids": list(map(move, chain(token["tokens"], repeat("")), token["ids"]))}
            for name, token in step["special_tokens"].items()
        }
    return result


def renamed(spec: Spec, names: Mapping[str, str]) -> Spec:
    """`spec` with these names replaced wherever one stands alone. The text of a chat template is left."""

    def rename(value: Any) -> Any:
        if isinstance(value, Mapping):
            # {"Sequence": {"id": "A"}} stands for a text, even if some token is called A.
            return {rename(key): item if key == "Sequence" else rename(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(rename, value))
        return names.get(value, value) if isinstance(value, str) else value

    model = spec.sentencepiece
    if model is not None:
        settings = sentencepiece_model.parse(model.settings)
        for field in (f"{role}_piece" for role in ("unk", "bos", "eos", "pad")):
            if (name := getattr(settings.trainer_spec, field)) in names:
                setattr(settings.trainer_spec, field, names[name])
        model = replace(model, settings=settings.SerializeToString(deterministic=True))
    stages = {
        name: rename(spec.pipeline[name]) for name in ("post_processor", "padding") if name in spec.pipeline
    }
    return replace(
        spec,
        tokens=tuple(names.get(token, token) if token else token for token in spec.tokens),
        added=tuple(replace(token, content=rename(token.content)) for token in spec.added),
        pipeline={**spec.pipeline, **stages},
        config=rename(spec.config),
        presets=rename(spec.presets),
        sentencepiece=model,
    )


def with_roles(spec: Spec, roles: Mapping[str, str], old: Mapping[str, Any]) -> Spec:
    """`spec` with settings such as `pad_token`, whose values are among its added tokens.

    Padding and the post-processor write each role's new token where they wrote its `old` one.
    """
    ids = spec.added_ids
    # RoBERTa's class writes sep_token, which is also its eos_token, so the two must stay equal.
    for role, other in ("bos_token", "cls_token"), ("eos_token", "sep_token"):
        if role in roles and old.get(other) and old.get(other) == old.get(role):
            roles = {other: roles[role], **roles}
    openers = {old.get(role): roles[role] for role in ("cls_token", "bos_token") if role in roles}
    closers = {old.get(role): roles[role] for role in ("sep_token", "eos_token") if role in roles}
    pipeline = dict(spec.pipeline)
    if (pad := roles.get("pad_token")) and (padding := pipeline.get("padding")):
        pipeline["padding"] = {**padding, "pad_id": ids[pad], "pad_token": pad}
    pipeline["post_processor"] = copy.deepcopy(pipeline.get("post_processor"))
    for step in hf_stages.steps(pipeline["post_processor"]):
        for key, names in ("cls", openers), ("sep", closers):
            if key in step and (name := names.get(step[key][0])):
                step[key] = [name, ids[name]]
        for part, closes in list(_template_tokens(step)):
            if name := (closers if closes else openers).get(part["id"]):
                part["id"] = name
                step["special_tokens"][name] = {"id": name, "ids": [ids[name]], "tokens": [name]}
    return replace(spec, pipeline=pipeline, config={**spec.config, **roles})


def _template_tokens(step: Stage) -> Iterator[tuple[Stage, bool]]:
    """Each special token of a template, and whether it closes a text. One name may be both BOS and EOS."""
    single = [part.get("SpecialToken", {}).get("id") for part in step.get("single", ())] + [None]
    before, after = single[: single.index(None)], single[single.index(None) :]
    for parts in step.get("single", ()), step.get("pair", ()):
        for at, part in enumerate(parts):
            if token := part.get("SpecialToken"):
                follows_text = at > 0 and "Sequence" in parts[at - 1]
                yield token, token["id"] not in before or (token["id"] in after and follows_text)
