import re
from pathlib import Path

import pandas as pd
import pytest

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.corpus import read_words

pytestmark = pytest.mark.filterwarnings("error::tokexp.TokexpWarning")

COUNTS = (Path(__file__).parents[1] / "data" / "corpora" / "counts.txt").read_text()


@pytest.mark.parametrize(
    "form", ['"{}"', "“{}”", "„{}“", "« {} »", "'{}',", "\u200b{}", "\ufeff{}", ' \u200e" {}\u200b"\u00a0']
)
def test_what_surrounds_a_term_is_dropped(file, form):
    lines = ["aspirin", form.format("metformin"), " "]
    assert read_words(file("a.txt", "\r\n".join(lines))) == read_words(lines) == ["aspirin", "metformin"]


@pytest.mark.parametrize("form", ["- {}", "• {}", "{},", '- "{}";'])
def test_a_files_bullets_and_commas_are_dropped(file, form):
    assert read_words(file("a.txt", form.format("metformin") + "\n\u200b\n")) == ["metformin"]


def test_real_terms_stay_as_they_are(file):
    terms = [
        "1,3-butadiene",
        "Boeing 747",
        "Crohn's",
        "5'",
        "-itis",
        "{",
        '""',
        "&nbsp;",
        "അവന്\u200d",
        "ก\u200bข",
    ]
    assert read_words(file("a.txt", "\n".join(terms))) == read_words(terms) == terms


def test_a_line_break_in_a_list_is_a_term_unless_it_is_a_blank_line():
    assert read_words(["\n"]) == ["\n"]
    assert read_words(["{", "\n\n", "\t", " ", "\u200b"]) == ["{", "\n\n", "\t", "\u200b"]
    assert read_words(["aspirin\n", "\n", "heparin"]) == ["aspirin", "heparin"]


def test_a_total_at_the_end_of_a_table_stays_with_a_warning(file):
    terms = ["metformin", "aspirin", "Total"]
    frame = pd.DataFrame({"term": terms, "n": [3, 4, 7]})
    for source in frame, file("a.csv", frame.to_csv()):
        with pytest.warns(TokexpWarning, match="ends in 'Total'"):
            assert read_words(source) == terms
    assert read_words(terms) == terms


@pytest.mark.parametrize("content", [COUNTS, "120\tmetformin\r\n \r\n80\taspirin"])
def test_counts_after_a_tab_do_not_become_terms(file, content):
    path = file("a.txt", content)
    with pytest.raises(TokexpError, match="has a tab in 2 of its 2 terms") as caught:
        read_words(path)
    advice = re.search(r"\[line.*\]", str(caught.value))[0]
    assert read_words(eval(advice, {"tokexp": tokexp, "words": path})) == ["metformin", "aspirin"]
    with pytest.warns(TokexpWarning, match="tabs were kept"):
        assert read_words(["a\tb"]) == ["a\tb"]


@pytest.mark.parametrize("form", ["{} 12", "{},12", "{}; 1.5", "12 {}", "1. {}", "1) {}"])
def test_numbers_beside_most_terms_need_a_choice(file, form):
    lines = list(map(form.format, ["metformin", "vitamin B12"]))
    path = file("a.txt", "\n".join(lines))
    with pytest.raises(TokexpError, match=r"a number beside 2 of its 2 terms.*list\(tokexp.Corpus"):
        read_words(path)
    assert read_words(list(tokexp.Corpus(path))) == lines
