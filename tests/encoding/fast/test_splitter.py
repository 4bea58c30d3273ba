"""The jitted splitters against their twins: the same regexes, run by `tokenizers`."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from support import TRICKY, texts
from tokenizers import Regex, pre_tokenizers

from tokexp.encoding import patterns
from tokexp.encoding.batch import Pieces
from tokexp.encoding.fast import splitter
from tokexp.encoding.patterns import SplitRule

FAMILIES = ["gpt2", "llama3", "qwen"]
WITH_MARKS = ["o200k", "tekken", "qwen35", "deepseek"]
CUTS = [
    *map(SplitRule, patterns.FAMILIES),
    *(SplitRule(family, False, ("Devanagari", "Latin"), (), ("as", "sकि")) for family in WITH_MARKS),
    SplitRule("tekken", False, ("Devanagari",)),
    SplitRule("gpt2", True, mark_scripts=("Devanagari",)),
    SplitRule("cl100k", True, ("Latin",), mark_scripts=("Latin", "Thai")),
    *(SplitRule(family, marks=True) for family in FAMILIES),
    *(SplitRule(family, True, ("Devanagari", "Latin"), (), ("a", "as", "sकि")) for family in FAMILIES),
    *(SplitRule(family, True, ("Devanagari", "Latin")) for family in FAMILIES),
    SplitRule("llama3", True, ("Devanagari",), ("Latin",)),
    SplitRule("llama3", True, ("Devanagari", "Latin"), ("Devanagari",)),
]
# One character of each class that some pattern tells apart.
ALPHABET = "aAs'ſ1 \n\xa0/!किǅ"


def by_library(stage, strings):
    return [piece.encode() for text in strings for piece, _ in stage.pre_tokenize_str(text)]


def check(cut, strings):
    stage = pre_tokenizers.Split(Regex(patterns.regex(cut)), "isolated")
    if cut.family == "deepseek":
        first = [
            pre_tokenizers.Split(Regex(each), "isolated") for each in (r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+")
        ]
        stage = pre_tokenizers.Sequence([*first, stage])
    assert splitter.split_texts(cut, strings).tolist() == by_library(stage, strings)


@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_every_short_string_and_the_tricky_ones(cut):
    short = list(map("".join, product(ALPHABET, repeat=4)))
    check(cut, [*short, *(text + "a a" for text in short), *TRICKY])  # the end of a text takes another path


@pytest.mark.parametrize("cut", CUTS, ids=str)
@given(texts, texts)
def test_random_neighbours(cut, first, second):
    check(cut, [first, second, first + second])


@pytest.mark.parametrize("family", patterns.FAMILIES)
def test_long_mostly_ascii_text(family):
    random = np.random.default_rng(0)
    parts = [
        *"aaeZZ  \n\r\t.,'/0019",
        "'s",
        "'LL",
        "'re",
        "  ",
        " the",
        "é",
        "\xa0",
        "٣",
        *"\0\u200d中ア・€",
        "x" * 70,
        " " * 70,
    ]
    check(SplitRule(family), ["".join(random.choice(parts, size)) for size in random.integers(0, 400, 300)])


@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_long_text_with_marks(cut):
    random = np.random.default_rng(0)
    parts = [*"कककििि    aǅ\u0301\U00011001\U00011005\n!1", "'s", " as", " का की" * 6, "कि" * 15, "ि" * 25]
    check(cut, ["".join(random.choice(parts, size)) for size in random.integers(0, 200, 300)])


@pytest.mark.parametrize(
    "cut",
    [SplitRule("llama3"), SplitRule("llama3", True, ("Han",)), SplitRule("o200k"), SplitRule("deepseek")],
    ids=str,
)
def test_every_code_point(cut):
    points = [
        *range(0xD800),
        *range(0xE000, 0x34000),
        *range(0xE0000, 0xE0200),
        *range(0x34000, 0x110000, 997),
    ]
    check(cut, ["a".join(map(chr, points[at : at + 500])) for at in range(0, len(points), 500)])


def test_digits():
    strings = [*TRICKY, "".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000)]))]
    text, offsets = splitter.pack(splitter.encode_all(strings))
    pieces = Pieces(text, splitter.for_digits()(text, offsets))
    assert pieces.tolist() == by_library(pre_tokenizers.Digits(individual_digits=True), strings)


@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_a_cut_is_recognised_from_its_regex(cut):
    assert patterns.parse(patterns.regex(cut)) == cut
    # Without one alternative, the pattern is nobody's, and so must not reach a kernel.
    other = replace(cut, family=patterns.FAMILIES[cut.family].replace(r"\s+(?!\S)|", ""))
    assert patterns.parse(patterns.regex(other)) == other and not splitter.for_stages([], other)


@pytest.mark.parametrize("cut", CUTS, ids=str)
@given(texts)
def test_safe_places_to_slice_change_no_piece(cut, text):
    whole = splitter.split_texts(cut, [text]).tolist()
    for at in range(1, len(text)):
        if splitter.always_cuts(cut, text[at - 1], text[at]):
            assert splitter.split_texts(cut, [text[:at], text[at:]]).tolist() == whole


@pytest.mark.parametrize("family", patterns.FAMILIES)
@pytest.mark.parametrize("opening", ["", "a", " ", "٣", "12 "])
def test_slicing_a_run_of_digits_changes_no_piece(family, opening):
    cut, text = SplitRule(family), opening + "1234567890" * 2
    places = {splitter.cut_in_digits(cut, text, 0, near) for near in range(1, len(text))} - {None}
    assert bool(places) == (family != "gpt2" and opening != "٣")
    for at in places:
        assert (
            splitter.split_texts(cut, [text[:at], text[at:]]).tolist()
            == splitter.split_texts(cut, [text]).tolist()
        )
