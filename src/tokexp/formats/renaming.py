"""Renaming tokens in all the stages and settings that hold their names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokexp.formats import sentencepiece_model
from tokexp.spec import Spec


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


def with_roles(spec: Spec, roles: Mapping[str, str]) -> Spec:
    """`spec` with settings such as `pad_token`, whose values are among its added tokens."""
    pipeline = dict(spec.pipeline)
    if "pad_token" in roles and (padding := pipeline.get("padding")):
        index = next(token.id for token in spec.added if token.content == roles["pad_token"])
        pipeline["padding"] = {**padding, "pad_id": index, "pad_token": roles["pad_token"]}
    return replace(spec, pipeline=pipeline, config={**spec.config, **roles})
