import pytest
from edit_checks import KINDS, sample, small
from matplotlib.figure import Figure
from support import byte_bpe

import tokexp
from tokexp import TokexpError, TokexpWarning


@pytest.fixture(scope="module")
def new():
    return tokexp.extend(byte_bpe(), ["abc"] * 12 + ["ab"] * 3 + ["de"] * 3, 3)  # ab, abc, de


def test_a_curve_worked_by_hand(new):
    curve = tokexp.budget_curve(new, ["abc.", "abab."], [1, 2, 3], width=1_000_000)
    assert curve.table[["n_tokens", "vocabulary", "tokens", "rare", "unused"]].to_numpy().tolist() == [
        [0, 256, 9, 0, 0],
        [1, 257, 6, 0, 0],
        [2, 258, 5, 1, 0],  # "abc" leaves "ab" three uses
        [3, 259, 5, 2, 1],
    ]
    assert curve.table["saving"].tolist() == pytest.approx([0, 3 / 9, 4 / 9, 4 / 9])
    assert curve.table["embedding_mb"].tolist() == [0, 2, 4, 6]
    assert (curve.enough(0.7), curve.enough(1)) == (1, 2)
    assert "44.4%" in repr(curve) and "44.4%" in curve._repr_html_()
    assert curve.plot(Figure().subplots()).lines[0].get_xdata().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("kind", KINDS)
def test_each_point_is_what_that_budget_gives(kind):
    base, train, held_out = small(kind, "hi"), sample("hi")[:500], sample("hi")[500:600]
    new = tokexp.extend(base, train, 320, split="phrases")
    table = tokexp.budget_curve(new, iter(held_out)).table
    every = [base, *(tokexp.with_budget(new, size) for size in table["n_tokens"][1:])]
    assert table["tokens"].tolist() == [len(tok.encode_batch(held_out).ids) for tok in every]
    last = table.iloc[-1]
    assert last["n_tokens"] == 320 and 0 < last["saving_low"] < last["saving"] < last["saving_high"]


def test_the_advice_follows_the_share_of_rare_tokens(new):
    assert "supports 1 new token," in tokexp.budget_curve(new, ["abc."], [1, 2, 3]).advice
    assert "too small to tell" in repr(tokexp.budget_curve(new, ["abc."], rare_below=100))


def test_the_training_text_draws_a_warning(new):
    with pytest.warns(TokexpWarning, match="trained on"):
        tokexp.budget_curve(new, ["abc", "de"])


@pytest.mark.parametrize(
    "options", [{"budgets": [4]}, {"budgets": []}, {"budgets": "2"}, {"width": 0}, {"rare_below": 0}]
)
def test_a_bad_value_is_named(new, options):
    with pytest.raises(TokexpError, match=next(iter(options))):
        tokexp.budget_curve(new, ["x"], **options)


def test_a_run_that_added_nothing_has_no_curve():
    with pytest.warns(TokexpWarning):
        empty = tokexp.extend(byte_bpe(), ["a"], 1)
    with pytest.raises(TokexpError, match="added no token"):
        tokexp.budget_curve(empty, ["x"])
