"""Which part of a rendered chat the assistant wrote, and which ids spell that part.

Comparing the chat with each of its beginnings would tell, but it takes quadratic time, and it fails on
templates that write a turn differently once another follows, as those that drop old reasoning do. So the
template is made to say where each turn starts: it is rendered once more, with a line added to its loop over
the messages that prints a signal, a character that the chat does not use.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, islice, pairwise

from tokexp.chat.template import Chat, Message, Rendered, render, unused_characters
from tokexp.encoding.encoder import Encoder
from tokexp.errors import TokexpError
from tokexp.spec import Spec

Span = tuple[int, int]  # the start and end of a part of a text, or of its ids

# A Jinja statement, as its keyword, the rest, and its closing bracket. A comment matches with no groups.
_STATEMENT = re.compile(r"\{#.*?#\}|\{%[-+]?\s*(\w+)(.*?)([-+]?%\})", re.DOTALL)
_NESTING = {"for": 1, "macro": 1, "endfor": -1, "endmacro": -1}
_MARGIN = 100  # characters of context, which nearly always settle how the text at a position is encoded


def assistant_spans(chat: Chat, text: str) -> list[Span]:
    """What the assistant writes in `text`, the rendered chat: each turn's content and end, but no header."""
    numbers = [number for number, message in enumerate(chat.messages) if message["role"] == "assistant"]
    if not numbers:
        return []
    spans = _signalled(chat, text)
    if spans and _has_generation_tags(chat):
        return spans
    if spans and (header := _header(chat, numbers[0])) is not None:
        spans = [(start + _header_length(header, text[start:end]), end) for start, end in spans]
        start, end = spans[-1]
        if numbers[-1] == len(chat.messages) - 1 and text[end:].strip() == chat.tokens.get("eos_token"):
            spans[-1] = start, len(text)  # The template ends the last answer only after its loop.
        if not _starts_in_prompt(chat, text, numbers[-1], start):
            return spans
    return [_by_comparison(chat, text, number) for number in numbers]


def _has_generation_tags(chat: Chat) -> bool:
    """Whether the template itself marks the assistant's text, with transformers' `{% generation %}` tag."""
    return any(found[1] == "generation" for found in _STATEMENT.finditer(chat.template))


def _signalled(chat: Chat, text: str) -> list[Span]:
    """What the template writes for the assistant's messages, or nothing if the signals do not show it."""
    on, off = islice(unused_characters(chat), 2)
    template = _with_signals(chat, on, off)
    # Some loops look ahead, and write a tool's result inside the turn that called the tool.
    for messages in [_signalling_result(message, off) for message in chat.messages], chat.messages:
        with suppress(TokexpError):
            signalled = render(replace(chat, template=template, messages=messages)).text
            if signalled.replace(on, "").replace(off, "") == text:
                return _spans_between(signalled, on, off)
    return []


def _signalling_result(message: Message, off: str) -> Message:
    if message["role"] != "tool":
        return message
    # The signal follows any leading whitespace, which the template may trim.
    return _with_text(message, lambda text: re.sub(r"(?=\S)", off, text, count=1))


def _with_text(message: Message, changed: Callable[[str], str]) -> Message:
    """The message with its text changed. Content is one string, or a list of parts that may hold text."""

    def part_with_text(part: object) -> object:
        if isinstance(part, Mapping) and isinstance(part.get("text"), str):
            return {**part, "text": changed(part["text"])}
        return part

    content = message.get("content")
    if isinstance(content, list):
        return {**message, "content": list(map(part_with_text, content))}
    return {**message, "content": changed(content)} if isinstance(content, str) else message


def _dummy_message(chat: Chat, role: str, text: str) -> Message:
    """A message whose content has the form that the chat uses for that role, as a template may need."""
    as_parts = any(each["role"] == role and isinstance(each.get("content"), list) for each in chat.messages)
    return {"role": role, "content": [{"type": "text", "text": text}] if as_parts else text}


def _spans_between(signalled: str, on: str, off: str) -> list[Span]:
    signals = list(re.finditer(f"[{on}{off}]|\\Z", signalled))
    # Each signal pushes the text after it one position to the right.
    places = [(found.start() - earlier, found[0]) for earlier, found in enumerate(signals)]
    return [(start, end) for (start, signal), (end, _) in pairwise(places) if signal == on and start < end]


def _with_signals(chat: Chat, on: str, off: str) -> str:
    """The template, changed to print `on` before the assistant's text and `off` before other text."""
    has_tags, depth = _has_generation_tags(chat), 0

    def signal_after(keyword: str, rest: str) -> str | None:
        nonlocal depth
        if has_tags:
            return {"generation": f"'{on}'", "endgeneration": f"'{off}'"}.get(keyword)
        depth += _NESTING.get(keyword, 0)
        if keyword == "for" and depth == 1 and (item := re.match(r"\s*(\w+)\s+in\b", rest)):
            return f"'{on}' if {item[1]} is mapping and {item[1]}.role == 'assistant' else '{off}'"
        return f"'{off}'" if keyword == "endfor" and depth == 0 else None

    def changed(found: re.Match[str]) -> str:
        keyword, rest, bracket = found.groups()
        if keyword is None or (signal := signal_after(keyword, rest)) is None:
            return found[0]
        # A statement's closing bracket strips the whitespace after it, so an empty statement takes it over.
        return found[0].removesuffix(bracket) + "%}{{ " + signal + " }}{% if false %}{% endif " + bracket

    return _STATEMENT.sub(changed, chat.template)


def _header(chat: Chat, number: int) -> str | None:
    """What the template writes at the start of the assistant's turn, before the model takes over."""
    before = list(chat.messages[:number]) or [_dummy_message(chat, "user", "?")]
    # A template may refuse a chat that ends in a call to a tool, so a plain answer is tried too.
    for answer in chat.messages[number], _dummy_message(chat, "assistant", "!"):
        with suppress(TokexpError):
            prompt, shorter = _prompt(chat, before), _variant(chat, [*before, answer], prompt=False)
            text = render(shorter).text
            if (spans := _signalled(shorter, text)) and prompt.startswith(text[: spans[-1][0]]):
                return prompt[spans[-1][0] :]
    return None


def _header_length(header: str, turn: str) -> int:
    """How much of the header this turn has. A prompt may end in a `<think>` that old turns leave out."""
    length = _shared_length(header, turn)
    # The "<t" of a turn's `<tool_call>` is no part of that `<think>`.
    return length if length == len(header) else len(re.sub(r"<[^<>]*\Z", "", header[:length]))


def _starts_in_prompt(chat: Chat, text: str, number: int, start: int) -> bool:
    """Whether a span starts too early, as when a loop holds back a question and writes it with the answer."""
    with suppress(TokexpError):
        prompt = _text(chat, chat.messages[:number], prompt=True)
        return start < len(prompt) and text.startswith(prompt)
    return False


def _prompt(chat: Chat, before: Sequence[Message]) -> str:
    """The text after which the model would answer these messages."""
    if before and (prompt := _text(chat, before, prompt=True)) != _text(chat, before, prompt=False):
        return prompt
    # A template without a generation prompt shows its header by what it puts before an answer.
    answer = next(unused_characters(chat))
    text = _text(chat, [*before, _dummy_message(chat, "assistant", answer)], prompt=False)
    return text.partition(answer)[0] if answer in text else _text(chat, before, prompt=True)


def _by_comparison(chat: Chat, text: str, number: int) -> Span:
    """One turn's span, for a template that has no plain loop over the messages."""
    with suppress(TokexpError):
        prompt = _prompt(chat, chat.messages[:number])
        is_last = number == len(chat.messages) - 1 and not chat.options["add_generation_prompt"]
        through = text if is_last else _text(chat, chat.messages[: number + 1], prompt=False)
        if text.startswith(through) and through.startswith(prompt):
            return len(prompt), len(through)
    raise TokexpError(
        f"The chat template of {chat.tokenizer} does not show where message {number} starts and ends. Pass "
        "a copy as chat_template=, with {% generation %} and {% endgeneration %} around the assistant's text."
    )


def _variant(chat: Chat, messages: Sequence[Message], *, prompt: bool) -> Chat:
    options = {**chat.options, "add_generation_prompt": prompt, "continue_final_message": False}
    return replace(chat, messages=messages, options=options)


def _text(chat: Chat, messages: Sequence[Message], *, prompt: bool) -> str:
    return render(_variant(chat, messages, prompt=prompt)).text


def id_spans(
    spec: Spec, encoder: Encoder, rendered: Rendered, ids: list[int], spans: Sequence[Span]
) -> list[Span]:
    """For each span of the text, in order, the span of the `ids` that spell any part of it.

    The encoder keeps no offsets, and adding up the tokens' lengths fails wherever a normalizer changes the
    text or a dummy prefix adds to it. So the text is cut at a position, and the ids before it are counted.
    """

    def encode(start: int, end: int) -> list[int]:
        return encoder.encode_parts(rendered.parts(start, min(end, len(rendered.text))))

    cuts, place, count = [], 0, 0  # `count` ids lie wholly before the text's position `place`
    for following in (each for span in spans if span[0] < span[1] for each in span):
        # Only the stretch since the last cut is encoded again, so the time is linear in the text.
        start = max(0, place - _MARGIN)
        nearby = encode(start, following + _MARGIN)
        first, _ = _cut(spec, encode(start, place), nearby)
        last, is_inside = _cut(spec, encode(start, following), nearby)
        if nearby[first : last + 1] == ids[count : count + last + 1 - first]:
            count += last - first
        else:  # The margin was too short, as it can be inside a long run of digits or spaces.
            count, is_inside = _cut(spec, encode(0, following), ids)
        cuts.append((count, is_inside))
        place = following
    starts, ends = cuts[::2], cuts[1::2]
    return [(start, end + is_inside) for (start, _), (end, is_inside) in zip(starts, ends, strict=True)]


def _shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the beginning that two texts, or two lists, have in common."""
    differences = (place for place, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(first), len(second)))


def _cut(spec: Spec, before: list[int], whole: list[int]) -> tuple[int, bool]:
    """How many ids of a whole text lie before a cut, and whether the cut is inside the next one.

    `before` holds the ids of the text up to the cut. They differ from the whole's only near their end.
    """
    count = _shared_length(before, whole)
    left = sum(len(spec.token_bytes(index)) for index in before[count:])
    for size in accumulate(len(spec.token_bytes(index)) for index in whole[count:]):
        if size >= left:
            return count + (size == left), 0 < left < size
        count += 1
    return count, False
