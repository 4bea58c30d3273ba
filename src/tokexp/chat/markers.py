"""Telling the markers that a template writes from those that came in with the messages and options.

Before rendering, a character of each marker in the input is swapped for a placeholder: one rare character,
so that lengths and slices stay right. Afterwards it is put back, and no special token may match across it.
"""

import re
import reprlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokexp.chat.template import Chat, Rendered, render, unused_characters
from tokexp.encoding.encoder import Encoder
from tokexp.errors import TokexpError
from tokexp.spec import Spec

Finder = Callable[[str], Iterable[int]]  # gives the positions of the characters to swap in a text


def render_escaped(spec: Spec, encoder: Encoder, chat: Chat) -> tuple[Chat, Rendered]:
    """The chat with placeholders, and its text, in which only the template's own markers can match.

    The text is always the one that the template writes when nothing but whole markers is swapped, so input
    without markers reaches the template unchanged.
    """
    markers = _Markers(spec, encoder)
    least = _swapped(chat, markers.whole)
    wanted = render(least)
    # A template can also assemble a marker from parts of the input, by joining two texts or by changing
    # their case. Swapping more shows where it did, provided that the template then writes the same text.
    other = None
    for find in (markers.with_brackets, markers.with_beginnings):
        if (more := _swapped(chat, find)) == least:
            return least, wanted
        with suppress(TokexpError):
            if (other := render(more)).text == wanted.text:
                return more, other
    # The template acts on the very characters that begin a marker. That is harmless if it adds no marker.
    if other is not None and markers.count(wanted) <= markers.count(other):
        return least, wanted
    raise TokexpError(
        f"A text in this chat ends in the beginning of a marker, and the chat template of {spec.name} "
        "completes it, so it cannot be kept as text. Add a character such as '.' to the end of that text."
    )


class _Markers:
    """A tokenizer's markers, and three finders for them, of which each finds more than the one before."""

    def __init__(self, spec: Spec, encoder: Encoder) -> None:
        special = [token for token in spec.added if token.special and token.content]
        self._name, self._encoder, self._ids = spec.name, encoder, {token.id for token in special}
        self._texts = {token.content for token in special}
        self._sorted, self._lengths = sorted(self._texts), set(map(len, self._texts))
        self._initial = _any_of({text[0] for text in self._texts})
        ends = {char for text in self._texts for char in (text[0], text[-1])}
        self._bracket = _any_of({char for char in ends if re.match(r"[^\w\s]", char)})
        self._are_normalized = any(token.normalized for token in special)

    def whole(self, text: str) -> list[int]:
        """Where a marker starts."""
        starts = (found.start() for found in self._initial.finditer(text))
        places = [at for at in starts if any(text[at : at + size] in self._texts for size in self._lengths)]
        if self._are_normalized:
            self._refuse_look_alikes(text, places)
        return places

    def with_beginnings(self, text: str) -> Iterator[int]:
        """Also where the text ends in the beginning of a marker, such as `<|im_`."""
        yield from self.whole(text)
        text = text.rstrip()
        for found in self._initial.finditer(text, max(0, len(text) - max(self._lengths, default=0))):
            ending = text[found.start() :]
            nearest = self._sorted[min(bisect_left(self._sorted, ending), len(self._sorted) - 1)]
            if nearest.startswith(ending) and not ending[0].isalnum():
                yield found.start()

    def with_brackets(self, text: str) -> Iterator[int]:
        """Also every sign that opens or closes a marker, such as `<` and `>`."""
        yield from self.with_beginnings(text)
        yield from (found.start() for found in self._bracket.finditer(text))

    def count(self, rendered: Rendered) -> int:
        return sum(index in self._ids for index in self._encoder.encode_parts(rendered.parts()))

    def _refuse_look_alikes(self, text: str, places: list[int]) -> None:
        """A normalizer can make a marker of other characters, such as full-width brackets."""
        rest = _with_swaps(text, places, lambda char: "")
        if self._encoder.encode(rest, True) != self._encoder.encode(rest, False):
            raise TokexpError(
                f"The normalizer of {self._name} turns part of {reprlib.repr(text)} into a special token, "
                "and it cannot be kept as text. Remove that part from the message."
            )


def _swapped(chat: Chat, find: Finder) -> Chat:
    placeholder: dict[str, str] = defaultdict(unused_characters(chat).__next__)

    def swap(value: Any) -> Any:
        if isinstance(value, dict):
            return {swap(key): swap(item) for key, item in value.items()}
        if isinstance(value, list):
            return [swap(item) for item in value]
        return _with_swaps(value, find(value), placeholder.__getitem__) if isinstance(value, str) else value

    messages, options = swap(chat.messages), {name: swap(value) for name, value in chat.options.items()}
    originals = {new: old for old, new in placeholder.items()}
    return replace(chat, messages=messages, options=options, placeholders=originals)


def _with_swaps(text: str, places: Iterable[int], swap: Callable[[str], str]) -> str:
    parts, done = [], 0
    for place in sorted(set(places)):
        parts += [text[done:place], swap(text[place])]
        done = place + 1
    return "".join([*parts, text[done:]])


def _any_of(chars: set[str]) -> re.Pattern[str]:
    return re.compile(f"[{re.escape(''.join(sorted(chars)))}]" if chars else "(?!)")
