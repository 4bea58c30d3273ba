"""A chat's ids and training labels. Only the chat format places special tokens.

A marker is the text of a special token, such as `<|im_end|>`. Inside a message or an option it stays text.

A chat goes through these modules in order: `arguments` checks it, `template` renders it as text, and
`markers` finds out which of the markers in that text the template wrote. `labels` then finds the assistant's
ids. ChatGLM3's format, in `glm`, is built from ids and needs only the first step.
"""

from collections.abc import Iterable, Mapping

from tokexp.chat import arguments, glm, labels, markers, template
from tokexp.chat.glm import GLM_MARKERS, GLM_PREFIX
from tokexp.chat.template import Message
from tokexp.encoding.encoder import Encoder
from tokexp.errors import true_or_false, warn
from tokexp.spec import Spec

__all__ = ["GLM_MARKERS", "GLM_PREFIX", "PRESET", "chat_labels", "encode_chat"]

PRESET = "chat"
_IGNORED = -100  # the label that PyTorch's losses skip


def encode_chat(
    spec: Spec,
    encoder: Encoder,
    messages: Iterable[Message],
    add_generation_prompt: bool,
    options: Mapping[str, object],
) -> list[int]:
    """The ids of some messages. `options` go to the chat template."""
    checked, options = arguments.messages(messages), arguments.options(options, add_generation_prompt)
    if _is_glm(spec, options):
        return glm.encode(spec, encoder, checked, options)[0]
    _, rendered = markers.render_escaped(spec, encoder, template.chat_of(spec, checked, options))
    return encoder.encode_parts(rendered.parts())


def chat_labels(
    spec: Spec, encoder: Encoder, messages: Iterable[Message], options: Mapping[str, object]
) -> dict[str, list[int]]:
    """The ids of a whole chat, and a copy of them in which all but the assistant's turns are ignored."""
    prompt = true_or_false("add_generation_prompt", options.get("add_generation_prompt", False))
    checked, options = arguments.messages(messages), arguments.options(options, prompt)
    if _is_glm(spec, options):
        ids, learned = glm.encode(spec, encoder, checked, options)
    else:
        chat, rendered = markers.render_escaped(spec, encoder, template.chat_of(spec, checked, options))
        ids = encoder.encode_parts(rendered.parts())
        learned = labels.id_spans(spec, encoder, rendered, ids, labels.assistant_spans(chat, rendered.text))
    targets = [_IGNORED] * len(ids)
    for start, end in learned:
        targets[start:end] = ids[start:end]
    if all(target == _IGNORED for target in targets):
        warn("This chat has no text from the role 'assistant', so every label is -100. It trains nothing.")
    return {"input_ids": ids, "labels": targets}


def _is_glm(spec: Spec, options: Mapping[str, object]) -> bool:
    return spec.presets.get(PRESET) == "chatglm3" and options.get("chat_template") is None
