"""A chat's messages and options, checked and copied as plain JSON data, in which all text can be found."""

import json
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

from tokexp.errors import TokexpError, library_errors

_EXAMPLE = "[{'role': 'user', 'content': 'hi'}]"
# `apply_chat_template` takes these for itself, so they would never reach the template.
_NOT_FOR_THE_TEMPLATE = (
    "conversation",
    "max_length",
    "padding",
    "return_assistant_tokens_mask",
    "return_dict",
    "return_tensors",
    "sanitize_control_tokens",
    "tokenize",
    "tokenizer_kwargs",
    "truncation",
)


def messages(given: object) -> list[dict[str, Any]]:
    """The messages as a list of dicts. As in transformers, a field that is None is left out."""
    if not _is_list(given):
        raise TokexpError(f"messages must be a list such as {_EXAMPLE}, not {reprlib.repr(given)}.")
    checked = []
    for number, message in enumerate(given):
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise TokexpError(f"Message {number}, {reprlib.repr(message)}, needs a role, as in {_EXAMPLE}.")
        if len(fields := {key: value for key, value in message.items() if value is not None}) == 1:
            raise TokexpError(
                f"Message {number} has a role and no content. Give it some, or an empty string."
            )
        checked.append(_plain(fields, f"Message {number}"))
    if not checked:
        raise TokexpError(f"messages is empty. Give at least one, as in {_EXAMPLE}.")
    return checked


def options(given: Mapping[str, Any], add_generation_prompt: bool) -> dict[str, Any]:
    """The template's options. A tool that is a Python function becomes its JSON schema."""
    checked = {**given, "add_generation_prompt": add_generation_prompt}
    for name in _NOT_FOR_THE_TEMPLATE:
        if name in checked:
            raise TokexpError(
                f"{name} is not an option of a chat template. Leave it out: the ids always come as a plain "
                "list, neither padded nor truncated."
            )
    if add_generation_prompt and checked.get("continue_final_message"):
        raise TokexpError("continue_final_message starts no new turn. Pass add_generation_prompt=False too.")
    if not isinstance(source := checked.get("chat_template"), str | None):
        raise TokexpError(f"chat_template must be a template's text or name, not {reprlib.repr(source)}.")
    if checked.get("tools") is not None:
        checked["tools"] = _schemas(checked["tools"])
    return {name: _plain(value, f"The option {name}") for name, value in checked.items()}


def _schemas(tools: object) -> list[object]:
    from transformers.utils import get_json_schema

    listed: list[Any] = list(tools) if _is_list(tools) else [None]
    if not all(isinstance(tool, Mapping) or callable(tool) for tool in listed):
        raise TokexpError(f"tools must be a list of JSON schemas or functions, not {reprlib.repr(tools)}.")
    with library_errors("A function in tools needs type hints, and a docstring with each argument"):
        return [get_json_schema(tool) if callable(tool) else dict(tool) for tool in listed]


def _is_list(value: object) -> TypeGuard[Iterable[object]]:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _plain(value: object, name: str) -> Any:
    with library_errors(f"{name} may hold only text, numbers, lists and dicts"):
        return json.loads(json.dumps(value))
