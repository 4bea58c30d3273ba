"""The jitted splitters with the tables that they need."""

import string
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from tokexp.bytemap import utf8
from tokexp.encoding import char_classes
from tokexp.encoding.batch import Pieces
from tokexp.encoding.char_classes import members
from tokexp.encoding.fast import split_kernel, utf8_kernel
from tokexp.encoding.fast.intrinsics import PADDING
from tokexp.encoding.fast.match_kernel import (
    CASED,
    DEEPSEEK,
    GPT2,
    IS_SPACE,
    JOINS,
    KEPT,
    LETTER,
    LOWER,
    MARK,
    NO_CONTRACTIONS,
    NUMBER,
    SINGLE_DIGITS,
    SYMBOL,
    UPPER,
    WHOLE_ENDING,
    WORD_ENDS,
)
from tokexp.encoding.fast.split_kernel import KEEP, MARKS, PHRASES
from tokexp.encoding.patterns import CJK, DEEPSEEK_STAGES, SplitRule, regex, script_class
from tokexp.errors import TokexpError
from tokexp.formats import hf_stages
from tokexp.util.jit import Bytes, Ints

MAX_BLOCK_BYTES = 2**30  # offsets within a block are 32-bit

_FAMILIES = {
    "gpt2": GPT2,
    "llama3": 0,
    "qwen": SINGLE_DIGITS,
    "qwen35": SINGLE_DIGITS,
    "cl100k": WHOLE_ENDING,
    "cl100k-2023": 0,
    "o200k": CASED,
    "tekken": CASED | SINGLE_DIGITS | NO_CONTRACTIONS,
    "deepseek": DEEPSEEK,
}


class Splitter(NamedTuple):
    """A kernel of `split_kernel` and the arguments that follow its text, offsets and cuts."""

    kernel: Callable[..., int]
    tables: tuple[Any, ...]

    def __call__(self, text: Bytes, offsets: Ints, cuts: Ints | None = None) -> Ints:
        """The finer offsets. They are written to `cuts`, if given, which needs an entry for each byte."""
        cuts = np.empty(len(text), np.int32) if cuts is None else cuts
        return cuts[: self.kernel(text, offsets, cuts, *self.tables) + 1]


def by_each(splitters: Sequence[Splitter], text: Bytes, offsets: Ints, cuts: Ints, spare: Ints) -> Ints:
    """The offsets that these splitters leave, one after the other. There are at most two."""
    for split in splitters:
        offsets = split(text, offsets, cuts if split is splitters[-1] else spare)
    return offsets


def all_tables(splitters: Iterable[Splitter]) -> Any:
    """For `by_all`, which runs byte pairs, or a pattern with or without runs before it, or nothing."""
    tables, none = dict(splitters), np.zeros(0, np.uint8)
    pattern = tables.get(split_kernel.by_pattern) or tables.get(split_kernel.by_windows)
    return (
        *tables.get(split_kernel.around_runs, [none]),
        pattern or (none, np.zeros((0, 0), np.int32), 0, 0),
        *tables.get(split_kernel.between_bytes, [none]),
    )


def pack(parts: list[bytes]) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Byte strings as kernels take them: end to end and padded, with their offsets.

    Like every text that kernels get, it is writable: for a read-only array numba would compile them again.
    """
    offsets = [0, *accumulate(map(len, parts))]
    if offsets[-1] > MAX_BLOCK_BYTES:
        raise TokexpError(
            f"{offsets[-1]:,} bytes of text have no place where they can be cut; the limit is "
            f"{MAX_BLOCK_BYTES:,}. Break the text into documents."
        )
    return np.frombuffer(bytearray().join([*parts, PADDING]), np.uint8), np.array(offsets, np.int32)


def pack_texts(texts: list[str], room: Bytes) -> tuple[Bytes, Ints]:
    """`pack` for the UTF-8 of some texts. It is written to `room` if that is sure to be large enough."""
    held = tuple(texts)  # the kernel reads these where they lie, whatever another thread does to the list
    size = sum(map(str.__len__, held))  # a subclass's own `len` must not mislead the kernel
    if 4 * size + len(PADDING) <= len(room) and not numba.config.DISABLE_JIT:
        addresses, offsets = np.fromiter(map(id, held), np.int64), np.empty(len(held) + 1, np.int32)
        if utf8_kernel.to_utf8(addresses, utf8_kernel.spellings(), room, offsets):
            text = room[: offsets[-1] + len(PADDING)]
            text[offsets[-1] :] = 0
            return text, offsets
    return pack(encode_all(texts))


def encode_all(texts: list[str]) -> list[bytes]:
    try:
        return list(map(str.encode, texts))
    except UnicodeEncodeError:
        return list(map(utf8, texts))  # raises, naming the surrogate


def for_stages(earlier: Sequence[hf_stages.Stage], rule: SplitRule) -> list[Splitter]:
    """The splitters that cut as the `earlier` stages and then `rule` do. Empty if there are none."""
    if rule.family == "deepseek":
        return [_for_numbers_and_cjk(), for_rule(rule)] if list(earlier) == DEEPSEEK_STAGES else []
    if rule.family not in _FAMILIES or list(earlier) not in ([], [hf_stages.DIGITS]):
        return []
    return [*(for_digits() for _ in earlier), for_rule(rule)]


@lru_cache(maxsize=16)
def for_rule(rule: SplitRule) -> Splitter:
    family, letters = _FAMILIES[rule.family], members(r"\p{L}")
    bits = {LETTER: letters, NUMBER: members(r"\p{N}"), IS_SPACE: members(r"\s")}
    if rule.lifted or rule.family_keeps_marks:
        bits[MARK] = members(r"\p{M}")
    if family & CASED:
        bits[UPPER] = members(r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]")
        bits[LOWER] = members(r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]")
    elif rule.family_keeps_marks:
        bits[LETTER] = letters | bits[MARK]
    if family & DEEPSEEK:
        bits[SYMBOL] = members(r"[\p{P}\p{S}]")
    for bit, scripts in (JOINS, rule.phrase_scripts), (KEPT, rule.kept_scripts):
        if scripts:
            bits[bit] = members(script_class(scripts)) & letters
    if only := rule.mark_scripts if rule.marks else rule.phrase_scripts:
        bits[KEPT] = bits.get(KEPT, False) | letters & ~members(script_class(only))
    classes = np.zeros(char_classes.CODE_POINTS, np.uint8)
    for bit, mask in bits.items():
        classes[mask] |= bit
    lift = KEEP if not rule.lifted else PHRASES if rule.phrase_scripts else MARKS
    is_usual = not family & (CASED | DEEPSEEK) and lift != PHRASES
    chosen = split_kernel.by_windows if is_usual else split_kernel.by_pattern
    return Splitter(chosen, (classes, _trie(rule.kept_words), family, lift))


def _trie(words: tuple[str, ...]) -> NDArray[np.int32]:
    """`nodes[prefix, byte]` is the node of that prefix with one more byte; 0 where no word goes on."""
    encoded = [word.encode() for word in words]
    nodes = np.zeros((1 + sum(map(len, encoded)), 256), np.int32)
    used = 1
    for word in encoded:
        node = 0
        for byte in word:
            if not nodes[node, byte]:
                nodes[node, byte], used = used, used + 1
            node = nodes[node, byte]
        nodes[node, WORD_ENDS] = 1
    return nodes


@cache
def for_digits() -> Splitter:
    return Splitter(split_kernel.around_runs, (char_classes.digits().astype(np.uint8),))


@cache
def _for_numbers_and_cjk() -> Splitter:
    return Splitter(
        split_kernel.around_runs, ((3 * members(r"\p{N}") + 0xFF * members(CJK)).astype(np.uint8),)
    )


def for_byte_pairs(may_cut: NDArray[np.bool_]) -> Splitter:
    """Cuts between bytes `a` and `b` where `may_cut[a, b]`."""
    return Splitter(split_kernel.between_bytes, (may_cut.T.astype(np.uint8).ravel(),))


def always_cuts(rule: SplitRule, before: str, after: str) -> bool:
    """Whether the text on each side of these two characters splits as it would alone, in any context."""
    if members(r"\p{N}")[ord(before)]:
        return not members(r"\p{N}")[ord(after)]
    if not members(r"\p{L}")[ord(before)] or after == "'" or (after == " " and rule.phrase_scripts):
        return False
    return not (members(r"\p{L}")[ord(after)] or members(r"\p{M}")[ord(after)])


def cut_in_digits(rule: SplitRule, text: str, start: int, near: int) -> int | None:
    """A piece's end at or just before `near`, in a run of ASCII digits. A piece starts at `start`."""
    if rule.family == "gpt2" or text[near - 1] not in string.digits:
        return None
    head = text[start:near]
    all_digits = head.isascii() and head.encode().isdigit()  # ten times as quick as the strip
    first = start if all_digits else start + len(head.rstrip(string.digits))
    if near - first < 3 or (first > start and members(r"\p{N}")[ord(text[first - 1])]):
        return None
    return near - (near - first) % 3  # the other families take digits singly or in threes


def split_texts(rule: SplitRule, texts: Iterable[str]) -> Pieces:
    """The pieces that `rule` finds in each text, as UTF-8. `tokenizers` runs a family without a kernel."""
    if not (splitters := for_stages(DEEPSEEK_STAGES if rule.family == "deepseek" else [], rule)):
        cut = hf_stages.build("pre_tokenizer", hf_stages.split(regex(rule))).pre_tokenize_str
        return Pieces.from_bytes(piece.encode() for text in texts for piece, _ in cut(text))
    text, offsets = pack(encode_all(list(texts)))
    for split in splitters:
        offsets = split(text, offsets)
    return Pieces(text[: offsets[-1]], offsets.astype(np.int64))
