from xml.etree import ElementTree

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import texts

from tokexp.util import html


def parsed(markup):
    for loose, strict in [("<br>", "<br/>"), ("<wbr>", ""), ("&lrm;", ""), ("&rlm;", "")]:
        markup = markup.replace(loose, strict)
    return ElementTree.fromstring(markup)


def chips(markup):
    return {span.get("title"): span.text for span in parsed(markup).iter("span") if span.get("title")}


def grouped(*tokens):
    data = [token if isinstance(token, bytes) else token.encode() for token in tokens]
    return [b"".join(data[group]).decode() for group in html.groups(data)]


def test_markup_and_mathematics_stay_text():
    markup = html.token_spans([b"<script>", b"$x$", b'"&amp;'], [1, 2, 3])
    assert chips(markup) == {"id 1": "<script>", "id 2": "$x$", "id 3": '"&amp;'}
    assert "mathjax_ignore" in parsed(markup).get("class")


def test_new_tokens_are_marked_by_more_than_colour():
    old, new = parsed(html.token_spans([b"a", b"b"], [1, 2], new={2})).iter("span")
    assert new.get("title") == "id 2 (new)"
    assert "border-bottom" in new.get("style")
    assert "border-bottom" not in old.get("style")


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (["a", " b"], ["a", " b"]),
        (["語", b"\xe9\xac", b"\xb1", "。"], ["語", "鬱", "。"]),
        (["ह", "ि", "न्", "दी", " में"], ["हि", "न्दी", " में"]),
        (["كت", "اب", " ", "ש", "ל"], ["كتاب", " ", "ש", "ל"]),  # Arabic letters join; Hebrew's do not
        (["👩", "\u200d", "💻", "!"], ["👩\u200d💻", "!"]),
    ],
)
def test_tokens_that_cut_what_is_drawn_as_one_are_grouped(tokens, expected):
    assert grouped(*tokens) == expected


def test_a_cut_character_is_shown_whole_above_its_parts():
    markup = html.token_spans([b"\xe9\xac", b"\xb1"], [1, 2])
    assert "".join(parsed(markup).itertext()) == "鬱\\xe9\\xac\\xb1"


def test_right_to_left_parts_run_right_to_left_but_their_escapes_do_not():
    spans = parsed(html.token_spans([b"\xd7", b"\xa9"], [1, 2])).iter("span")
    assert [span.get("dir") for span in spans if span.get("dir")] == ["rtl", "ltr", "ltr"]


def test_invisible_characters_get_signs():
    assert html.readable("a\n\t\r\x00\u202e\u200b".encode()) == "a↵⇥\\r\\x00\\u202e\\u200b"
    assert chips(html.token_spans(["ि".encode()], [1])) == {"id 1": "◌ि"}


@given(texts.filter(lambda text: not {"\ufffe", "\uffff"} & set(text)), st.integers(1, 5))
def test_any_cutting_of_any_text_shows_each_token_once_and_in_order(text, size):
    data = text.encode()
    tokens = [data[at : at + size] for at in range(0, len(data), size)]
    assert list(chips(html.token_spans(tokens, range(len(tokens))))) == [
        f"id {n}" for n in range(len(tokens))
    ]
    assert "".join(grouped(*tokens)) == text


def test_long_texts_and_tables_are_cut_short_and_say_so():
    assert "and 1,000 more" in html.token_spans([b"a"] * 3000, range(3000))
    report = parsed(html.report("", (), pd.DataFrame({"n": range(100)})))
    assert len(report.findall(".//td")) == 40
    assert "The first 40 of 100 rows." in "".join(report.itertext())


def test_a_report_escapes_every_part_and_shows_a_tokens_spaces():
    table = pd.DataFrame({"<th>": [" the", "<td> x", None], "id": pd.array([1, None, 128000], "Int64")})
    report = parsed(html.report("<h1>", ["<p>"], table))
    assert list(report.itertext()) == ["<h1>", "<p>", "<th>", "id", "␣the", "1", "<td> x", "128000"]


@pytest.mark.parametrize(("columns", "style"), [(2, "pre"), (12, "pre-wrap")])
def test_a_table_with_many_columns_wraps_and_scrolls(columns, style):
    shown = parsed(html.frame(pd.DataFrame([["28.6% (24.5% to 32.7%)"] * columns])))
    assert "overflow-x:auto" in shown.get("style")
    assert shown.find(".//td").get("style").endswith(f"white-space:{style}")


def test_whole_numbers_stay_whole_beside_floats():
    report = parsed(html.report("", (), pd.DataFrame({"id": [128000], "share": [0.123456]})))
    assert [cell.text for cell in report.findall(".//td/bdi")] == ["128000", "0.1235"]
