"""The regexes of `patterns`, matched one piece at a time. `split_kernel` calls these on padded UTF-8."""

from numba import int64, uint64

from tokexp.encoding.fast.intrinsics import load64, trailing_zeros
from tokexp.util.jit import Bytes, Ints, inlined, kernel

# The bits of a character's class. UPPER and LOWER are o200k's two overlapping sets of word characters.
# Where a pattern takes marks for letters, as Qwen 3.5's does, each mark has the LETTER bit too.
LETTER, NUMBER, IS_SPACE, MARK, UPPER, LOWER, JOINS, KEPT = (1 << bit for bit in range(8))
SYMBOL = UPPER  # DeepSeek's punctuation and symbols: its pattern knows no case, so the bit is free

# A family is a sum of the ways in which its pattern differs from Llama 3's.
GPT2 = 1  # only a space leads a piece, numbers have any length, and newlines are plain white space
SINGLE_DIGITS = 2
CASED = 4  # a capital after a small letter starts a word, and a contraction ends one
NO_CONTRACTIONS = 8
WHOLE_ENDING = 16  # the white space at the end of a segment is one piece
DEEPSEEK = 32  # see `deepseek_end`

WORD_ENDS = 0xFF  # the column of the kept-word trie that marks a whole word: UTF-8 never has this byte

# Bytes have names here because `ord` in a kernel makes numba compile its whole support for strings.
APOSTROPHE, SPACE, LINE_FEED, RETURN, _SLASH = b"' \n\r/"
SMALL_A, SMALL_Z, CAPITAL_A, CAPITAL_Z, ZERO, NINE = b"azAZ09"
_D, _E, _L, _M, _R, _S, _T, _V = b"delmrstv"

_EACH_BYTE = 0x0101010101010101
_HIGH_BITS, _LOW_BITS, _CASE_BITS = (uint64(byte * _EACH_BYTE) for byte in (0x80, 0x7F, 0x20))
_FROM_A, _PAST_Z = uint64((0x80 - SMALL_A) * _EACH_BYTE), uint64((0x7F - SMALL_Z) * _EACH_BYTE)


@inlined
def byte_at(text: Bytes, at: int) -> int:
    return int64(text[uint64(at)])  # an unsigned index needs no check for counting from the end


@inlined
def char_at(text: Bytes, at: int, classes: Bytes) -> tuple[int, int]:
    """The class of the character that starts at `at`, and where the next one starts."""
    lead = byte_at(text, at)
    if lead < 0x80:
        return byte_at(classes, lead), at + 1
    point = (lead & 0x1F) << 6 | byte_at(text, at + 1) & 0x3F
    if lead < 0xE0:
        return byte_at(classes, point), at + 2
    point = point << 6 | byte_at(text, at + 2) & 0x3F
    if lead < 0xF0:
        return byte_at(classes, point), at + 3
    return byte_at(classes, (point & 0x7FFF) << 6 | byte_at(text, at + 3) & 0x3F), at + 4


@inlined
def class_at(text: Bytes, at: int, end: int, classes: Bytes) -> int:
    """The end of a segment counts as a space: it is no letter, number or punctuation."""
    return char_at(text, at, classes)[0] if at < end else IS_SPACE


@inlined
def run_end(text: Bytes, at: int, end: int, classes: Bytes, bits: int, wanted: bool) -> int:
    """Skip characters while having one of `bits` is as `wanted`."""
    while at < end:
        kind, following = char_at(text, at, classes)
        if (kind & bits != 0) != wanted:
            break
        at = following
    return at


@inlined
def _letters(text: Bytes, at: int, end: int, classes: Bytes, bits: int) -> int:
    """`run_end` for letters, with ASCII ones taken eight at a time."""
    while at < end:
        word = load64(text, at)
        folded = (word | _CASE_BITS) & _LOW_BITS
        is_letter = (folded + _FROM_A) & ~(folded + _PAST_Z) & ~word
        count = trailing_zeros(~is_letter & _HIGH_BITS) >> 3
        at += count
        if count < 8:
            if byte_at(text, at) >= 0x80:
                at = run_end(text, at, end, classes, bits, True)
            break
    return min(at, end)


@inlined
def contraction_end(text: Bytes, at: int, end: int, any_case: bool) -> int:
    """The end of 's, 't, 're, 've, 'm, 'll or 'd at `at`; `at` itself if there is none."""
    if at + 1 >= end or byte_at(text, at) != APOSTROPHE:
        return at
    first, second = byte_at(text, at + 1), byte_at(text, at + 2)
    if any_case:
        if first == 0xC5 and second == 0xBF:  # U+017F, the long s
            return at + 3
        first, second = first | 0x20, second | 0x20
    if (first == _S) | (first == _T) | (first == _M) | (first == _D):
        return at + 2
    if (first == _R) | (first == _V):
        return at + 3 if at + 2 < end and second == _E else at
    return at + 3 if at + 2 < end and first == _L and second == _L else at


@inlined
def _is_newline(byte: int) -> bool:
    return (byte == LINE_FEED) | (byte == RETURN)


@inlined
def _spaces(text: Bytes, start: int, end: int, classes: Bytes, family: int) -> int:
    """White space up to its last newline; failing that, all but the space that leads the next piece."""
    at = last = after_newline = start
    while at < end:
        kind, following = char_at(text, at, classes)
        if not kind & IS_SPACE:
            break
        if not family & GPT2 and _is_newline(byte_at(text, at)):
            after_newline = following
        last, at = at, following
    if after_newline > start and not (at == end and family & WHOLE_ENDING):
        return after_newline
    return last if at < end and last > start else at


@kernel
def whole_word_end(text: Bytes, start: int, end: int, classes: Bytes, kept: Ints) -> int:
    """The end of the word at `start`, marks included; `start` itself if the word keeps its old cut."""
    if char_at(text, start, classes)[0] & KEPT:
        return start
    stop = _letters(text, start, end, classes, LETTER | MARK)
    node = 0
    for at in range(start, stop):
        node = int64(kept[node, text[at]])
        if node == 0:
            return stop
    return start if kept[node, WORD_ENDS] else stop


@kernel
def _cased(text: Bytes, start: int, end: int, classes: Bytes) -> tuple[int, int]:
    """Where o200k's `UPPER*LOWER+` and `UPPER+` end; `start` for one that does not match."""
    at = after_lower = start
    while at < end:
        kind, following = char_at(text, at, classes)
        if not kind & UPPER:
            if kind & LOWER:
                return run_end(text, at, end, classes, LOWER, True), at
            break
        if kind & LOWER:
            after_lower = following
        at = following
    return after_lower, at


@inlined
def _cased_word(text: Bytes, start: int, begin: int, end: int, classes: Bytes) -> int:
    """o200k's two word alternatives, in its order of backtracking. A mark can lead or belong."""
    lower, upper = _cased(text, begin, end, classes)
    if lower > begin:
        return lower
    if begin > start and char_at(text, start, classes)[0] & MARK:
        return begin
    return upper if upper > begin else start


@inlined
def piece_end(
    text: Bytes, start: int, end: int, classes: Bytes, kept: Ints, family: int, lifted: bool
) -> int:
    """The end of the regex's match at `start`, for a family that knows no case."""
    stop = contraction_end(text, start, end, not family & GPT2)
    if stop > start:
        return stop
    byte = byte_at(text, start)
    kind, second = char_at(text, start, classes)
    leads = byte == SPACE if family & GPT2 else _may_lead(byte, kind)
    word = second if leads else start
    if class_at(text, word, end, classes) & LETTER:
        stop = whole_word_end(text, word, end, classes, kept) if lifted else word
        return stop if stop > word else _letters(text, word, end, classes, LETTER)
    return _no_word_end(text, start, end, classes, family)


@inlined
def cased_end(
    text: Bytes, start: int, end: int, classes: Bytes, kept: Ints, family: int, lifted: bool
) -> int:
    """`piece_end` for the CASED families."""
    kind, second = char_at(text, start, classes)
    word = stop = second if _may_lead(byte_at(text, start), kind) else start
    if lifted and class_at(text, word, end, classes) & LETTER:
        stop = whole_word_end(text, word, end, classes, kept)
    if stop == word:
        stop = _cased_word(text, start, word, end, classes)
    if stop > start:
        return stop if family & NO_CONTRACTIONS else contraction_end(text, stop, end, True)
    return _no_word_end(text, start, end, classes, family)


@inlined
def _may_lead(byte: int, kind: int) -> bool:
    """Whether a character of this first byte and class belongs to a word that follows it."""
    return not kind & (LETTER | NUMBER) and not _is_newline(byte)


@inlined
def _no_word_end(text: Bytes, start: int, end: int, classes: Bytes, family: int) -> int:
    """The regex's last alternatives: a number, punctuation or white space."""
    kind, second = char_at(text, start, classes)
    body = second if byte_at(text, start) == SPACE else start  # past the one space that may lead a piece
    body_kind = class_at(text, body, end, classes)
    if family & GPT2 and body_kind & NUMBER:
        return run_end(text, body, end, classes, NUMBER, True)
    if kind & NUMBER:
        for _ in range(0 if family & SINGLE_DIGITS else 2):
            if class_at(text, second, end, classes) & NUMBER:
                second = char_at(text, second, classes)[1]
        return second
    if body_kind & (NUMBER | IS_SPACE):
        return _spaces(text, start, end, classes, family)
    stop = run_end(text, body, end, classes, LETTER | NUMBER | IS_SPACE, False)
    while not family & GPT2 and stop < end:
        if not (_is_newline(byte_at(text, stop)) or (family & CASED and byte_at(text, stop) == _SLASH)):
            break
        stop += 1
    return stop


@inlined
def _is_ascii_letter(text: Bytes, at: int, end: int) -> bool:
    return at < end and SMALL_A <= byte_at(text, at) | 0x20 <= SMALL_Z


@kernel
def deepseek_end(text: Bytes, start: int, end: int, classes: Bytes) -> int:
    """The end of the piece at `start` under DeepSeek-V3's last regex, which leaves some text unmatched."""
    byte = byte_at(text, start)
    kind, stop = char_at(text, start, classes)
    following = class_at(text, stop, end, classes)
    if kind & SYMBOL and byte < 0x80 and _is_ascii_letter(text, stop, end):
        while _is_ascii_letter(text, stop, end):
            stop += 1
        return stop
    if kind & LETTER or (following & LETTER and not kind & SYMBOL and not _is_newline(byte)):
        return _letters(text, stop, end, classes, LETTER)
    if kind & SYMBOL or (byte == SPACE and following & SYMBOL):
        stop = run_end(text, stop, end, classes, SYMBOL, True)
        while stop < end and _is_newline(byte_at(text, stop)):
            stop += 1
        return stop
    if kind & IS_SPACE:
        return _spaces(text, start, end, classes, DEEPSEEK)
    # Numbers and control characters match nothing. They stay together, but the last may lead a word.
    last = start
    while not class_at(text, stop, end, classes) & (LETTER | SYMBOL | IS_SPACE):
        last, stop = stop, char_at(text, stop, classes)[1]
    return last if class_at(text, stop, end, classes) & LETTER else stop
