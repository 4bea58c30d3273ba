"""One budget for several languages: equal weights, sharing by aligned text, and what is reported."""

import unicodedata
from functools import cache

import numpy as np
import pytest
from edit_checks import assert_grew_soundly, extend, sample, small
from support import byte_bpe, lines

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.editing.training.languages import LanguageGains, picks

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")


def learned(tok):
    return [row.text for row in tok.changes.rows]


def size(tok, text):
    return len(tok.encode_batch(text).ids)


def test_each_language_counts_equally_whatever_its_size():
    # ab is 60% of the first language and cd 40%; xy is half of the second, and the rest is rarer.
    first, second = ["ab"] * 600 + ["cd"] * 400, ["xy"] * 5 + ["uv"] * 3 + ["st"] * 2
    new = extend(byte_bpe(), {"one": first, "two": second}, 4)
    assert learned(new) == ["ab", "xy", "cd", "uv"]
    assert learned(extend(byte_bpe(), first + second, 4)) == ["ab", "cd", "xy", "uv"]
    assert new.changes.languages.to_dict("list") == {
        "language": ["one", "two"],
        "rows": [2, 2],
        "saving": pytest.approx([1000 / 2000, 8 / 20]),
    }
    # How rare a token is follows the corpora as they are, and not their weights.
    curve = tokexp.budget_curve(new, {"one": ["ab cd"], "two": ["xy"]}, [2, 4], rare_below=10).table
    assert curve[["language", "n_tokens", "tokens", "rare"]].to_numpy().tolist() == [
        ["one", 0, 5, 0],
        ["one", 2, 4, 1],
        ["one", 4, 3, 2],
        ["two", 0, 2, 0],
        ["two", 2, 1, 1],
        ["two", 4, 1, 2],
    ]


def test_repeating_a_corpus_changes_nothing():
    greek, finnish = sample("el")[:300], sample("fi")[:300]
    once, often = (extend(small("bytes"), {"el": greek * n, "fi": finnish}, 200) for n in (1, 8))
    assert len(set(learned(once)) ^ set(learned(often))) <= 4  # rounding can break a last tie


def test_a_small_language_has_its_regex_widened_too():
    corpus = {"fi": sample("fi"), "hi": sample("hi")[:40]}
    new = extend(small("bytes"), corpus, 400, split="marks")
    assert any("ा" in text[1:] for text in learned(new))
    saving = new.changes.languages.set_index("language")["saving"]
    for name, text in corpus.items():
        assert saving[name] == pytest.approx(1 - size(new, text) / size(small("bytes"), text), abs=0.005)


def test_picks_by_hand():
    # The first language starts at 10 tokens and the second at 7. Step 2 serves both.
    first = LanguageGains(np.array([9.0, 0, 5, 2]), np.array([2.0, 0, 2, 1]), 10)
    second = LanguageGains(np.array([0.0, 8, 1, 0]), np.array([0.0, 3, 0, 0]), 7)
    assert picks([first, second], [], [True] * 4, 3) == ([0, 2, 1], [5, 8])
    assert picks([first, second], [], [True] * 4, 9)[0] == [0, 2, 1, 3]


def test_rows_go_to_the_language_that_is_worst_off():
    corpus = {"short": ["ab"] * 9 + ["cd"] * 8, "long": ["uvwxyz"] * 2 + list("0123456789") * 9}
    parallel = {"en": ["e", "", "e"], "short": ["ab", "x", "cd"], "long": ["uvwxyz", "y", "uvwxyz", ""]}
    assert learned(extend(byte_bpe(), corpus, 4))[:2] == ["ab", "cd"]
    new = extend(byte_bpe(), corpus, 4, parallel=parallel)
    # Its 12 tokens fall by 2 with each row, to the other's 4.
    assert new.changes.languages[["rows", "ratio_before", "ratio"]].to_numpy().tolist() == [
        [0, 2, 2],
        [4, 6, 2],
    ]


@cache
def shared(kind):
    base = small(kind)
    corpus = {name: lines(f"{name}.test")[:300] for name in ("el", "et", "ta")}
    parallel = {name: lines(f"parallel/{name}")[:300] for name in ("en", *corpus)}
    options = {
        "split": "phrases" if kind == "bytes" else "keep",
        "protect": sample("en")[:50],
        "multiple_of": 8,
    }
    return base, *(extend(base, corpus, 500, parallel=each, **options) for each in (None, parallel))


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece", "unigram"])
def test_sharing_helps_the_worst_on_other_lines_and_keeps_the_rules(kind, tmp_path):
    base, pooled, fair = shared(kind)
    news = [lines(f"parallel/{name}")[300:600] for name in ("el", "et", "ta")]
    assert max(size(fair, text) for text in news) < max(size(pooled, text) for text in news)
    assert len(fair) == len(pooled) and len(fair) % 8 == 0
    assert list(fair.encode_batch(sample("en")[:50])) == list(base.encode_batch(sample("en")[:50]))
    smaller = tokexp.with_budget(fair, 300)
    assert tokexp.with_budget(fair.save(tmp_path / "fair"), 300).spec.tokens == smaller.spec.tokens
    assert smaller.changes.languages.empty and not any("rows, and" in note for note in smaller.changes.notes)
    for tok in (fair, smaller) if base.spec.rules.has_merges else ():
        assert_grew_soundly(base, tok, news[0])


def test_the_curve_draws_each_language():
    held_out = {name: lines(f"parallel/{name}")[300:400] for name in ("el", "ta")}
    curve = tokexp.budget_curve(shared("bytes")[2], held_out, [100, 500])
    assert [text.get_text() for text in curve.plot().get_legend().get_texts()] == ["el", "ta"]
    assert " on el, " in repr(curve)


def test_a_problem_is_reported_with_its_language():
    decomposed = [unicodedata.normalize("NFD", text) for text in sample("vi")]
    with pytest.warns(TokexpWarning, match="vi: The text is decomposed"):
        extend(small("bytes"), {"fi": sample("fi"), "vi": decomposed}, 200)


@pytest.mark.parametrize(
    ("corpus", "parallel", "cause"),
    [
        ({}, None, "must name 1 to 500 languages"),
        ({1: ["a"]}, None, "must name"),
        ({"train": ["a"], "test": ["b"]}, None, "splits of a data set"),
        ({"a": ["a"], "b": []}, None, r"corpus\['b'\] .* is empty"),
        (["a"], {"en": ["a"]}, "corpus must name them"),
        ({"a": ["a"]}, [["a"]], "parallel must name"),
        ({"a": ["a"]}, {"en": ["a"], "b": ["a"]}, "no lines for 'a'"),
        ({"a": ["a"]}, {"en": ["a", "b"], "a": ["a"]}, "'en' has 2, 'a' has 1"),
    ],
)
def test_bad_arguments(corpus, parallel, cause):
    with pytest.raises(TokexpError, match=cause):
        extend(byte_bpe(), corpus, 1, parallel=parallel)
