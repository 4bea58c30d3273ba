import re

import pandas as pd
import pytest
import tokenizers
from support import T5, byte_bpe, hub_file, loaded

import tokexp
from tokexp import TokexpError, display, examples


def titles(view):
    return re.findall(r'title="([^"]*)"', view._repr_html_())


def test_tokens_side_by_side_mark_what_the_first_lacks():
    view = display.tokens({"<old>": byte_bpe(["a b"]), "new": byte_bpe(["a b", "ab c"])}, "abc ab")
    assert repr(view) == "<old> (4 tokens): ab|c| |ab\nnew (3 tokens, 1 new): abc| |ab"
    assert titles(view) == ["id 256", "id 99", "id 32", "id 256", "id 257 (new)", "id 32", "id 256"]
    assert "<old>" not in view._repr_html_()


def test_a_list_of_tokenizers_gets_names_that_differ():
    base = examples.toy([("a", "b")])
    new = tokexp.add_words(base, ["abc"])
    assert repr(display.tokens([base, new], "abc")).splitlines() == [
        "toy (2 tokens): ab|c",
        "toy + add_words (1 token, 1 new): abc",
    ]
    assert (
        repr(display.tokens((base, examples.toy([])), "ab")) == "1. toy (1 token): ab\n2. toy (2 tokens): a|b"
    )


def test_every_row_of_a_trace_has_ids_and_outlines_its_merge():
    trace = examples.toy([("b", "c"), ("a", "bc")]).trace("abcd")
    assert [int(title[3:]) for title in titles(trace)] == [97, 98, 99, 100, 97, 256, 100, 257, 100, 257, 100]
    assert re.findall(r"outline:[^>]*>(\w+)<", trace._repr_html_()) == ["bc", "abc"]
    assert "b + c, priority 0" in repr(trace) and "'a' ['bc'] 'd'" in repr(trace)


def test_a_trace_without_merges_has_ids_too():
    tok = loaded(T5)
    trace, library = tok.trace("saved"), tokenizers.Tokenizer.from_file(hub_file(T5))
    for cut in trace.cuts:
        assert list(cut.ids) == [library.token_to_id(each.decode().replace(" ", "▁")) for each in cut.symbols]
    assert len(titles(trace)) == 6 + sum(len(cut.symbols) for cut in trace.cuts) + len(trace.ids)


def test_one_tokenizer_marks_what_its_last_edit_added():
    new = tokexp.add_special_tokens(byte_bpe(), ["<x>"])
    assert titles(display.tokens(new, "a<x>", allow_special=True)) == ["id 97", "id 256 (new)"]
    assert len(titles(display.tokens(new, "a<x>"))) == 4


def test_novelty_goes_by_bytes_across_kinds_of_tokenizer():
    view = display.tokens({"bytes": byte_bpe(["Ġ a"]), "Mistral": loaded("example:mistral")}, "a the")
    assert repr(view).endswith("Mistral (2 tokens, 1 new):  a| the")


def test_a_merge_tree_by_hand():
    view = display.merge_tree(byte_bpe(["b c", "Ġ a", "Ġa bc"]), " abcd", base=byte_bpe(["b c", "Ġ a"]))
    assert repr(view) == "((␣ a) (b c)) | d"
    assert titles(view) == ["id 258 (new)", "id 257", "id 32", "id 97", "id 256", "id 98", "id 99", "id 100"]
    assert re.findall(r">(\d)</small>", view._repr_html_()) == ["3", "2", "1"]


def test_a_merge_tree_runs_in_its_words_direction():
    assert 'dir="rtl"' in display.merge_tree(byte_bpe(), " שלום")._repr_html_()
    assert 'dir="rtl"' not in display.merge_tree(byte_bpe(), " peace")._repr_html_()


def test_a_merge_tree_shows_byte_fallback():
    assert repr(display.merge_tree(loaded("example:mistral"), "鬱")) == "␣ | \\xe9 | \\xac | \\xb1"


def test_a_merge_tree_says_when_encoding_skips_the_merges():
    assert "looks 'ab' up whole, as id 256" in repr(
        display.merge_tree(byte_bpe([], ["ab"], ignore_merges=True), "ab")
    )
    added = byte_bpe(["a b"])
    added.add_tokens(["bc"])
    assert "ids are [97, 257]" in repr(display.merge_tree(added, "abc"))


def test_say_never_reads_its_text():
    view = display.say("<img src=x> $5 and $6")
    assert repr(view) == "<img src=x> $5 and $6"
    assert "&lt;img src=x&gt; $5 and $6" in view._repr_html_()
    assert "mathjax_ignore" in view._repr_html_()


def test_a_table_formats_columns_and_keeps_a_meaningful_index():
    frame = pd.DataFrame({"saving": [0.123, None], "token": [" a", "b"]}, index=["x", "y"])
    view = display.table(frame, {"saving": "{:.1%}"})
    assert repr(view).split() == ["saving", "token", "x", "12.3%", "␣a", "y", "b"]
    assert frame["saving"].iloc[0] == 0.123
    assert repr(display.table(frame.reset_index(drop=True).tail(1))).split() == ["saving", "token", "b"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: display.tokens({}, "a"), "empty"),
        (lambda: display.tokens([], "a"), "empty"),
        (lambda: display.merge_stepper(loaded(T5), "a"), "Unigram"),
        (lambda: display.merge_stepper(byte_bpe(), "a" * 201), "at most 200"),
        (lambda: display.budget_slider(byte_bpe(), ["a"], "a"), "extend"),
        (lambda: display.speeds(loaded(T5), ["a"]), "its own library"),
        (lambda: display.source(len), "written in Python"),
        (lambda: display.tokens(byte_bpe(), ["a"]), "str"),
        (lambda: display.merge_tree(byte_bpe(), "a" * 201), "at most 200"),
        (lambda: display.merge_tree(loaded(T5), "a"), "Unigram"),
        (lambda: display.table([1]), "DataFrame"),
        (lambda: display.table(pd.DataFrame({"a": ["x"]}), {"b": "{}"}), "columns"),
        (lambda: display.table(pd.DataFrame({"a": ["x"]}), {"a": "{:.1%}"}), "suits"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(TokexpError, match=message):
        call()
