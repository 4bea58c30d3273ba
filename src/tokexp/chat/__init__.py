"""A chat's ids and training labels. Only the chat format places special tokens.

A marker is the text of a special token, such as `<|im_end|>`. Inside a message or an option it stays text.

A chat goes through these modules in order: `arguments` checks it, `template` renders it as text, and
`markers` finds out which of the markers in that text the template wrote. For labels, `turns` then finds the
assistant's part of the text, and `alignment` the ids that spell it. ChatGLM3's format, in `glm`, is built
from ids and needs only the first step.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from tokexp.chat import alignment, arguments, glm, markers, template, turns
from tokexp.chat.glm import GLM_MARKERS, GLM_PREFIX
from tokexp.encoding.encoder import Encoder
from tokexp.errors import true_or_false, warn
from tokexp.spec import Spec

__all__ = ["GLM_MARKERS", "GLM_PREFIX", "PRESET", "chat_labels", "encode_chat"]

PRESET = "chat"
_IGNORED = -100  # the label that PyTorch's losses skip


def encode_chat(
    spec: Spec,
    encoder: Encoder,
    messages: Iterable[Mapping[str, Any]],
    add_generation_prompt: bool,
    options: Mapping[str, Any],
) -> list[int]:
    """The ids of some messages. `options` go to the chat template."""
    checked, options = arguments.messages(messages), arguments.options(options, add_generation_prompt)
    if _is_glm(spec, options):
        return glm.encoded(spec, encoder, checked, options)[0]
    _, rendered = markers.guarded(spec, encoder, template.chat_of(spec, checked, options))
    return encoder.encode_parts(rendered.parts())


def chat_labels(
    spec: Spec, encoder: Encoder, messages: Iterable[Mapping[str, Any]], options: Mapping[str, Any]
) -> dict[str, list[int]]:
    """The ids of a whole chat, and a copy of them in which all but the assistant's turns are ignored."""
    prompt = true_or_false("add_generation_prompt", options.get("add_generation_prompt", False))
    checked, options = arguments.messages(messages), arguments.options(options, prompt)
    if _is_glm(spec, options):
        ids, learned = glm.encoded(spec, encoder, checked, options)
    else:
        chat, rendered = markers.guarded(spec, encoder, template.chat_of(spec, checked, options))
        ids = encoder.encode_parts(rendered.parts())
        learned = alignment.id_spans(spec, encoder, rendered, ids, turns.assistant_spans(chat, rendered.text))
    labels = [_IGNORED] * len(ids)
    for start, end in learned:
        labels[start:end] = ids[start:end]
    if all(label == _IGNORED for label in labels):
        warn(
            "This chat has no text from the role 'assistant', so every label is -100 and it teaches nothing."
        )
    return {"input_ids": ids, "labels": labels}


def _is_glm(spec: Spec, options: Mapping[str, Any]) -> bool:
    return spec.presets.get(PRESET) == "chatglm3" and options.get("chat_template") is None
