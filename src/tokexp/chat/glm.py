"""ChatGLM3's chat format. It is built from ids alone, so no text can become a special token."""

import json
from collections.abc import Mapping, Sequence

from tokexp.chat.template import Message
from tokexp.encoding.encoder import Encoder
from tokexp.errors import TokexpError
from tokexp.spec import Spec

GLM_PREFIX = ("[gMASK]", "<sop>")
GLM_MARKERS = {role: f"<|{role}|>" for role in ("system", "user", "assistant", "observation")}


def encode(
    spec: Spec, encoder: Encoder, messages: Sequence[Message], options: Mapping[str, object]
) -> tuple[list[int], list[tuple[int, int]]]:
    """The chat's ids, and where among them each of the assistant's turns starts and ends."""
    for number, message in enumerate(messages):
        _check(number, message)
    special = spec.added_ids
    ids, assistant_spans = [special[name] for name in GLM_PREFIX], []
    for message in _with_tools(messages, options.get("tools")):
        role, content = message["role"], message["content"]
        if role == "system" and "tools" in message:
            content += "\n" + json.dumps(message["tools"], indent=4, ensure_ascii=False)
        ids.append(special[GLM_MARKERS[role]])
        start = len(ids)
        ids += encoder.encode(message.get("metadata", "") + "\n") + encoder.encode(content)
        if role == "assistant":
            assistant_spans.append((start, len(ids)))
    if options["add_generation_prompt"]:
        ids.append(special[GLM_MARKERS["assistant"]])
    return ids, assistant_spans


def _check(number: int, message: Message) -> None:
    if message["role"] not in GLM_MARKERS:
        raise TokexpError(
            f"Message {number} has the unknown role {message['role']!r}. Use {', '.join(GLM_MARKERS)}."
        )
    if not isinstance(message.get("metadata", ""), str) or not isinstance(message.get("content"), str):
        raise TokexpError(f"Message {number} needs a str as its content, and as its metadata if it has any.")


def _with_tools(messages: Sequence[Message], tools: object) -> Sequence[Message]:
    """This format lists tools in a system message, so the option `tools` goes into an opening one."""
    if not tools:
        return messages
    first, *rest = messages
    if first["role"] == "system" and "tools" not in first:
        return [{**first, "tools": tools}, *rest]
    return [{"role": "system", "content": "", "tools": tools}, *messages]
