"""A chat as text, by transformers itself, which runs the template in Jinja's sandbox."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import tokenizers

from tokexp.errors import TokexpError, library_errors
from tokexp.formats import hf_config
from tokexp.spec import Spec

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

Message = Mapping[str, Any]  # JSON data: a role, a content and whatever else the template reads

# Placeholders start among the Braille patterns, which are rare, printable and without case.
_PLACEHOLDER_CODES = range(0x2801, 0xD800)


@dataclass(frozen=True)
class Chat:
    """All that one rendering needs. Make a variant with `dataclasses.replace`."""

    tokenizer: str  # its name, for error messages
    template: str
    tokens: Mapping[str, str]  # the tokenizer's `eos_token` and the like, which templates read
    messages: Sequence[Message]
    options: Mapping[str, Any]
    placeholders: Mapping[str, str] = field(default_factory=dict)  # the original character of each


class Rendered(NamedTuple):
    text: str
    restored: Sequence[int]  # the positions of placeholders, in order; no special token may cover one

    def parts(self, start: int = 0, end: int | None = None) -> list[tuple[str, bool]]:
        """`text[start:end]` as `Encoder.encode_parts` takes it: True where special tokens may match."""
        end = len(self.text) if end is None else end
        parts = []
        for place in self.restored[bisect_left(self.restored, start) : bisect_left(self.restored, end)]:
            parts += [(self.text[start:place], True), (self.text[place], False)]
            start = place + 1
        return [*parts, (self.text[start:end], True)]


def chat_of(spec: Spec, messages: Sequence[Message], options: Mapping[str, Any]) -> Chat:
    """These messages with their template, which is chosen as transformers chooses it."""
    config, options = hf_config.settings(spec), dict(options)
    own, asked = config.get("chat_template"), options.pop("chat_template", None)
    named = own if isinstance(own, dict) else {"default": own}
    if asked is not None:
        source = named.get(asked, asked)
    else:
        source = (options.get("tools") is not None and named.get("tool_use")) or named.get("default")
    if not source:
        raise TokexpError(
            f"{spec.name} has no default chat template. Load the model's instruction-tuned tokenizer, pass "
            "a template as chat_template=, or give this tokenizer a chat format with tokexp.chatglm3."
        )
    tokens = {
        key: value for key, value in config.items() if key.endswith("_token") and isinstance(value, str)
    }
    return Chat(spec.name, source, tokens | config.get("extra_special_tokens", {}), messages, options)


def render(chat: Chat) -> Rendered:
    """The chat's text, with each placeholder turned back into its character."""
    refusal = f"The chat template of {chat.tokenizer} refuses these messages. Check their roles and options"
    with library_errors(refusal):
        text = _renderer().apply_chat_template(
            chat.messages, chat_template=chat.template, tokenize=False, **{**chat.tokens, **chat.options}
        )
    if not chat.placeholders:
        return Rendered(text, [])
    for placeholder, char in chat.placeholders.items():
        # The filter `tojson(ensure_ascii=True)` escapes every placeholder, but not every original.
        text = text.replace(_escaped(placeholder), placeholder if _escaped(char) == char else _escaped(char))
    restored = [found.start() for found in re.finditer(f"[{''.join(chat.placeholders)}]", text)]
    return Rendered(text.translate(str.maketrans(dict(chat.placeholders))), restored)


def unused_characters(chat: Chat) -> Iterator[str]:
    """Characters that this chat holds neither as they are nor as escapes, and that filters leave alone."""
    everything = json.dumps([chat.template, chat.tokens, chat.messages, chat.options, chat.placeholders])
    taken = {int(code, 16) for code in re.findall(r"\\u([0-9a-fA-F]{4})", everything)}
    for code in _PLACEHOLDER_CODES:
        if code not in taken and (char := chr(code)).isprintable() and char.lower() == char.upper():
            yield char
    raise TokexpError("This chat uses nearly all of Unicode's characters. Split it into shorter chats.")


def _escaped(char: str) -> str:
    return json.dumps(char)[1:-1]


@cache
def _renderer() -> "PreTrainedTokenizerFast":
    """Rendering needs no vocabulary, and converting a real one would take seconds."""
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(tokenizers.models.BPE()))
