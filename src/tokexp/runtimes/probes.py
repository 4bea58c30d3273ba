"""Texts that are likely to tell a runtime's ids from a tokenizer's."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

from tokexp import bytemap
from tokexp.changes import Changes
from tokexp.formats import hf_added
from tokexp.formats.manifest import PUBLIC_ACTIONS
from tokexp.spec import Spec

_SAMPLE = 1_000
_TEXTS = (
    "",
    "Hello, world! It's 2024: I'LL pay $1234567.89 (really?).",
    " leading, trailing ",
    "    four,  two,\ttab\r\nnext line\n\n  \n",
    " " * 40,
    "def f(x):\n        return x_1 ** 2  # ok\n",
    "Zürich naïve e\u0301 ﬁne ＡＢＣ ½",
    "Καλημέρα κόσμε. Привет, мир.",
    "हिन्दी में लिखा वाक्य। தமிழ் மொழி ภาษาไทยง่าย",
    "tiếng Việt của chúng tôi",
    "中文和日本語のかな 한국어 ქართული مرحبا",
    "👩‍👩‍👧 🙂\u200b\x04\U000e0041▁",
)
_KINDS_OF_TEXT = ("the", "The", "1", "12345", "'s", "'S", "``", "  ", "कि", *" \n\t.\u0301中▁")


def probe_texts(spec: Spec, changes: Changes) -> list[str]:
    """Hard texts, a sample of all tokens (alone and run together), and every token of the last edit."""
    ordinary = spec.ordinary.nonzero()[0].tolist()
    rows = (row for row in changes.rows if row.action in PUBLIC_ACTIONS)  # a probe text may get saved
    changed = [spec.vocab[row.token] for row in rows if row.token in spec.vocab]
    words = texts_of(spec, _spread(ordinary) + _spread(changed) + _spread(list(spec.byte_pieces)))
    added = [token.content for token in _spread(spec.added)]
    runs = [*_joined(words, ""), *_joined(texts_of(spec, changed), "\n")]
    return list(dict.fromkeys([*_TEXTS, *words, *runs, *added, *marked_texts(spec), *_lookalikes(spec)]))


def stage_texts() -> list[str]:
    """Texts that tell one normalizer or regex from another, whatever the vocabulary."""
    neighbours = map("".join, product(_KINDS_OF_TEXT, repeat=3))
    characters = [chr(point) for point in range(0x2_0000) if not 0xD800 <= point < 0xE000]
    runs = ("".join(characters[start : start + 64]) for start in range(0, len(characters), 64))
    return [*_TEXTS, *neighbours, *runs]


def _lookalikes(spec: Spec) -> Iterator[str]:
    """The pre-tokens that `ignore_merges` would take for a pinned token: `" foo"` for `Ġfoo`."""
    for token in _spread(hf_added.pinned(spec)) if spec.ignore_merges and spec.rules.byte_level else ():
        if not token.special and set(token.content).issubset(bytemap.ALPHABET):
            # The digit keeps a single_word token from matching, and is a pre-token of its own.
            yield bytemap.to_bytes(token.content).decode(errors="ignore") + "1"


def _spread(items: Sequence[Any]) -> list[Any]:
    """At most about `_SAMPLE` items from all over a list, with its last."""
    return list(items[:: -(len(items) // _SAMPLE + 1)])


def texts_of(spec: Spec, ids: Iterable[int]) -> list[str]:
    return [spec.token_bytes(index).decode(errors="ignore") for index in ids]


def _joined(words: list[str], separator: str) -> Iterator[str]:
    return (separator.join(words[start : start + 16]) for start in range(0, len(words), 16))


def marked_texts(spec: Spec) -> list[str]:
    """Added tokens among plain text."""
    return [f"a{token.content}b {token.content}{token.content} c" for token in _spread(spec.added)]
