import re

import pytest

import tokexp
from tokexp import display, examples

pytest.importorskip("ipywidgets")
TOY = examples.toy([("c", "d"), ("a", "b"), ("Ġ", "cd")])


def rows(markup):
    """Each row's name and tokens."""
    parts = re.split(r"<b><bdi>(.*?)</bdi>", markup)[1:]
    return {
        name: re.findall(r'title="id[^>]*>(.*?)<', row)
        for name, row in zip(parts[::2], parts[1::2], strict=True)
    }


def test_the_stepper_takes_the_best_merge_of_any_word_next():
    view = display.merge_stepper(TOY, "ab cd")
    assert rows(view.html) == {
        "start": ["a", "b", " ", "c", "d"],
        "merge 1": ["a", "b", " ", "cd"],
        "merge 2": ["ab", " ", "cd"],
        "merge 3": ["ab", " cd"],
        "ids": ["ab", " cd"],
    }
    assert re.findall(r"outline:[^>]*>(.*?)<", view.html) == ["cd", "ab", " cd"]


def test_typing_and_sliding():
    box, slider, shown = display.merge_stepper(TOY, "ab cd").widget().children
    slider.value = 3
    assert rows(shown.value) == {"merge 2": ["ab", " ", "cd"], "merge 3": ["ab", " cd"]}
    box.value = "<i>"
    assert (slider.value, rows(shown.value)["ids"]) == (1, ["&lt;", "i", "&gt;"])
    box.value = "<i>" * 100
    assert "at most 200" in shown.value and "<i>" not in shown.value
    box.value = ""
    assert rows(shown.value) == {"start": [], "ids": []}


def test_the_budget_slider():
    # ab is learned first, then abc, then abcd.
    new = tokexp.extend(examples.toy([]), ["ab"] * 12 + ["abc"] * 3 + ["abcd"] * 2, 3, skip=())
    view = display.budget_slider(new, ["abcde"], "abcd")
    assert rows(view.html) == {"base": list("abcd"), "1 new": ["ab", "c", "d"], "3 new": ["abcd"]}
    slider, shown = view.widget().children
    slider.value = 2
    assert rows(shown.value) == {"base": list("abcd"), "2 new": ["abc", "d"]}
    assert "With 2 new tokens, 1 of them rare, the saving is 40.0%" in shown.value
