"""The jitted UTF-8 against its twin, `str.encode`."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokexp
from tokexp.encoding.fast.intrinsics import PADDING
from tokexp.encoding.fast.splitter import pack_texts


def check(texts):
    """The room is the least that the kernel accepts, and holds an earlier block's bytes."""
    room = np.full(4 * len("".join(texts)) + len(PADDING), 0xFF, np.uint8)
    text, offsets = pack_texts(texts, room)
    assert np.shares_memory(text, room)
    assert [text[start:end].tobytes() for start, end in pairwise(offsets)] == [
        each.encode() for each in texts
    ]
    assert text[offsets[-1] :].tobytes() == PADDING


@pytest.mark.parametrize("limit", [0x80, 0x100, 0x10000, 0x110000])
def test_every_code_point_in_each_width_of_str(limit):
    check(["".join(chr(point) for point in range(limit) if not 0xD800 <= point < 0xE000)])


@pytest.mark.parametrize("odd", "\x80é\u0100\u0141中\U00010041")  # some have an ASCII byte as their lowest
def test_one_odd_character_anywhere_among_ascii(odd):
    check(["a" * before + odd + "b" * after for before in range(70) for after in (0, 1, 31, 32, 50)])


@given(st.lists(st.text() | st.text("ab é", min_size=30), max_size=5))
def test_random_texts(texts):
    check(texts)


def test_each_str_is_read_in_its_own_width():
    check(["plain " * 9, "é" * 40, "", "中" * 40, "😀" * 40, np.str_("ü" * 40), "end"])


def test_texts_that_may_not_fit_leave_the_room_alone():
    room = np.zeros(len(PADDING) + 7, np.uint8)
    assert pack_texts(["😀😀"], room)[0].tobytes() == "😀😀".encode() + PADDING
    assert not room.any()


def test_a_subclass_of_str_is_read_by_its_true_length():
    class Boastful(str):
        def __len__(self):
            return 1000

    check([Boastful("é")])


@pytest.mark.parametrize("text", ["ab\ud800", "😀b\udfff", "ab\ud83d\ude00"])
def test_a_surrogate_is_named(text):
    with pytest.raises(tokexp.TokexpError, match=r"lone surrogate, U\+D..., at position 2"):
        pack_texts(["fine", text], np.zeros(1000, np.uint8))
