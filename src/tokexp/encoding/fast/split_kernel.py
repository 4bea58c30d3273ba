"""Jitted splitters. Their twins are the regexes in `patterns`, which the tests hold them to.

Each takes valid, padded UTF-8 and the offsets of its segments, cuts the segments finer, writes the new
offsets to `cuts` and returns the number of pieces.
"""

from typing import Any

from numba import int64, uint64

from tokexp.encoding.fast.intrinsics import bytes_between, leading_zeros, load64, trailing_zeros
from tokexp.encoding.fast.match_kernel import (
    APOSTROPHE,
    CAPITAL_A,
    CAPITAL_Z,
    CASED,
    DEEPSEEK,
    GPT2,
    IS_SPACE,
    JOINS,
    KEPT,
    LETTER,
    LINE_FEED,
    MARK,
    NINE,
    NUMBER,
    RETURN,
    SINGLE_DIGITS,
    SMALL_A,
    SMALL_Z,
    SPACE,
    SYMBOL,
    ZERO,
    byte_at,
    cased_end,
    char_at,
    class_at,
    contraction_end,
    deepseek_end,
    piece_end,
    run_end,
    whole_word_end,
)
from tokexp.util.jit import Bytes, Ints, inlined, kernel

KEEP, MARKS, PHRASES = range(3)  # how far a family's cut is lifted

# The tables of `around_runs`, `by_pattern` and `between_bytes`. Those of a splitter that is off are empty.
Splitting = tuple[Bytes, tuple[Bytes, Ints, int, int], Bytes]

_ONE = uint64(1)


@inlined
def _onward(seeds: Any, runs: Any) -> Any:
    """The bits of `runs` from each seed to the end of its run: an addition's carry travels along them."""
    return (runs + (seeds & runs) ^ runs | seeds) & runs


@inlined
def _window(text: Bytes, at: int, end: int, classes: Bytes, family: int, lifted: bool) -> tuple[Any, int]:
    """Where pieces start in the 64 bytes from a piece's start, as bits: the regex's rules, all at once.

    Each mask has a bit for each byte, so `mask << 1` means "after one of these". The rules stop short of
    the first hard byte, whose offset is returned too: a contraction, blanks before a newline, a space or
    digit beyond ASCII, or a mark after a letter that may be of a kept script.
    """
    letter = bytes_between(text, at, SMALL_A, SMALL_Z) | bytes_between(text, at, CAPITAL_A, CAPITAL_Z)
    digit, space = bytes_between(text, at, ZERO, NINE), bytes_between(text, at, SPACE, SPACE)
    white, later_byte = space | bytes_between(text, at, 9, 13), bytes_between(text, at, 0x80, 0xBF)
    hard = _ONE << uint64(min(end - at, 63))
    leads = bytes_between(text, at, 0xC0, 0xFF) & hard - _ONE
    wide_letters, mark, kept = uint64(0), uint64(0), letter  # ASCII letters count as kept, to be safe
    while leads:
        bit = leads & ~leads + _ONE
        kind = char_at(text, at + trailing_zeros(leads), classes)[0]
        wide_letters |= bit * uint64(kind & LETTER)
        hard |= bit * uint64(kind & (NUMBER | IS_SPACE) != 0)
        if lifted:
            mark, kept = mark | bit * uint64(kind & MARK != 0), kept | bit * uint64(kind & KEPT != 0)
        leads ^= bit
    letter |= wide_letters | _onward(wide_letters << _ONE, later_byte)
    if mark:
        run = letter | mark | _onward(mark << _ONE, later_byte)
        letter, hard = _onward(letter, run), hard | mark & _onward(kept, run)
    other = ~(letter | digit | white)

    starts = other & ~((other | space) << _ONE)
    if family & GPT2:
        starts |= letter & ~((letter | space) << _ONE) | digit & ~((digit | space) << _ONE)
        starts |= white & ~(white << _ONE & white >> _ONE)
    else:
        newline = bytes_between(text, at, LINE_FEED, LINE_FEED) | bytes_between(text, at, RETURN, RETURN)
        blank = white & ~newline
        hard |= blank & newline >> _ONE
        led = later_byte + (starts << _ONE) & ~later_byte  # after one character that starts a piece
        starts |= letter & ~((letter | blank) << _ONE | led)
        starts |= newline & ~((white | other) << _ONE) | blank & ~(blank << _ONE & white >> _ONE)
        group = digit if family & SINGLE_DIGITS else digit & ~(digit << _ONE)
        while group:
            starts |= group
            group = ((group << _ONE & digit) << _ONE & digit) << _ONE & digit & ~starts
    hard |= starts & bytes_between(text, at, APOSTROPHE, APOSTROPHE) & letter >> _ONE
    sure = ~white & hard - _ONE & ~hard  # white space is only settled by what follows it
    return starts & ~_ONE & ~uint64(0) >> uint64(leading_zeros(sure | _ONE)), trailing_zeros(hard)


@kernel
def join_phrases(
    text: Bytes, offsets: Ints, cuts: Ints, labels: Ints, classes: Bytes, kept: Ints, family: int
) -> int:
    """Turn the cuts of `marks` into those of `phrases`: the labels of the cuts that stay move up."""
    count = piece = 0
    for segment in range(len(offsets) - 1):
        start, end, follows = int64(offsets[segment]), int64(offsets[segment + 1]), False
        while start < end:
            stop, spaced = int64(cuts[uint64(piece + 1)]), byte_at(text, start) == SPACE
            word = start + 1
            if not spaced:
                kind, word = char_at(text, start, classes)
                if kind & (LETTER | MARK) == LETTER:
                    word = start
                elif family & DEEPSEEK:
                    word = stop if kind & SYMBOL else word
                elif not family & CASED:
                    word = max(word, contraction_end(text, start, stop, not family & GPT2))
            joins = class_at(text, word, stop, classes) & (JOINS | KEPT) == JOINS
            if len(kept) > 1 and joins:
                joins = whole_word_end(text, word, end, classes, kept) > word
            labels[uint64(count)] = labels[uint64(piece)]
            count, piece, start, follows = count + 1 - (follows & spaced & joins), piece + 1, stop, joins
            if family & CASED and joins:  # a contraction ends the phrase
                follows = whole_word_end(text, word, end, classes, kept) == stop
    labels[count] = labels[piece]
    return count


@inlined
def _one_by_one(
    text: Bytes, offsets: Ints, cuts: Ints, classes: Bytes, kept: Ints, family: int, lifted: bool
) -> int:
    """For the families that `_window` has no rules for."""
    count = cuts[0] = 0
    for segment in range(len(offsets) - 1):
        at, end = int64(offsets[segment]), int64(offsets[segment + 1])
        while family & DEEPSEEK and at < end:
            at, count = deepseek_end(text, at, end, classes), count + 1
            cuts[uint64(count)] = at
        while at < end:
            at, count = cased_end(text, at, end, classes, kept, family, lifted), count + 1
            cuts[uint64(count)] = at
    return count


@kernel
def by_windows(
    text: Bytes, offsets: Ints, cuts: Ints, classes: Bytes, kept: Ints, family: int, lift: int
) -> int:
    """`by_pattern` for the usual rules, which have no case and no phrases. It compiles in half the time."""
    count = cuts[0] = 0
    lifted = lift != KEEP
    for segment in range(len(offsets) - 1):
        at, end = int64(offsets[segment]), int64(offsets[segment + 1])
        while at < end:
            one_by_one = end  # pieces are matched singly until they pass this offset
            if len(kept) == 1:  # no word is kept
                starts, hard = _window(text, at, end, classes, family, lifted)
                origin, one_by_one = at, at + hard if hard < 63 or not starts else -1
                while starts:
                    at, count = origin + trailing_zeros(starts), count + 1
                    cuts[uint64(count)] = at
                    starts &= starts - _ONE
            while at <= one_by_one and at < end:
                at, count = piece_end(text, at, end, classes, kept, family, lifted), count + 1
                cuts[uint64(count)] = at
    return count


@kernel
def by_pattern(
    text: Bytes, offsets: Ints, cuts: Ints, classes: Bytes, kept: Ints, family: int, lift: int
) -> int:
    if family & (CASED | DEEPSEEK):
        count = _one_by_one(text, offsets, cuts, classes, kept, family, lift != KEEP)
    else:
        count = by_windows(text, offsets, cuts, classes, kept, family, lift)
    return join_phrases(text, offsets, cuts, cuts, classes, kept, family) if lift == PHRASES else count


@kernel
def around_runs(text: Bytes, offsets: Ints, cuts: Ints, longest: Bytes) -> int:
    """Cut between characters that differ in `longest`, and after that many alike; 0 and 255 set no limit."""
    count = cuts[0] = 0
    for segment in range(len(offsets) - 1):
        at, end = int64(offsets[segment]), int64(offsets[segment + 1])
        while at < end:
            limit, at = char_at(text, at, longest)
            if limit == 0:
                at = run_end(text, at, end, longest, 0xFF, False)
            else:
                left = end if limit == 0xFF else limit - 1
                while left and at < end:
                    kind, following = char_at(text, at, longest)
                    if kind != limit:
                        break
                    at, left = following, left - 1
            count += 1
            cuts[count] = at
    return count


@kernel
def between_bytes(text: Bytes, offsets: Ints, cuts: Ints, may_cut: Bytes) -> int:
    """Cut between bytes `a` and `b` wherever `may_cut[a + 256 * b]` is 1."""
    count = cuts[0] = 0
    for segment in range(len(offsets) - 1):
        start, end = int64(offsets[segment]), int64(offsets[segment + 1])
        for first in range(start + 1, end, 64):
            bits = uint64(0)
            for step in range(min(64, end - first)):
                bits |= uint64(may_cut[load64(text, first + step - 1) & uint64(0xFFFF)]) << uint64(step)
            while bits:
                count += 1
                cuts[uint64(count)], bits = first + trailing_zeros(bits), bits & bits - _ONE
        if start < end:
            count += 1
            cuts[count] = end
    return count


@inlined
def by_all(text: Bytes, offsets: Ints, cuts: Ints, spare: Ints, tables: Splitting) -> int:
    """Whichever of the splitters above have tables, for a kernel that cannot be handed functions."""
    longest, (classes, kept, family, lift), may_cut = tables
    if len(may_cut):
        return between_bytes(text, offsets, cuts, may_cut)
    if len(longest):
        offsets = spare[: around_runs(text, offsets, spare, longest) + 1]
    if len(classes):
        return by_pattern(text, offsets, cuts, classes, kept, family, lift)
    for at in range(len(offsets)):
        cuts[at] = offsets[at]
    return len(offsets) - 1
