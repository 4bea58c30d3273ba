"""The text that rows learn from, whether drawn from a corpus or written."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import texts
from tiny_models import NEW_TEXT, OLD_TEXT, WORDS, base, extended, pruned

import tokexp
from tokexp.model.fit import sample, writing
from tokexp.model.rows import plan_rows


def drawn(new, corpus):
    return sample.draw(base(), new, plan_rows(base(), new), corpus)


@given(texts, st.integers(4, 20))
def test_cutting_loses_nothing(text, chars):
    parts = sample.cut([text], chars)
    assert "".join(parts) == text and all(len(part) <= chars for part in parts)


def test_a_new_language_is_told_from_the_old_one_and_from_terms():
    found = drawn(extended(), OLD_TEXT * 50 + NEW_TEXT)
    assert found.is_language and set(found.passages) == set(NEW_TEXT) and set(found.old) == set(OLD_TEXT)
    assert not drawn(extended(), [f"{text} νερό {text}" for text in OLD_TEXT]).is_language


def test_the_corpora_of_a_dict_take_turns():
    found = drawn(extended(), {"much": ["νερό"] * 500, "little": ["ήλιος"] * 5})
    assert found.passages[:10].count("ήλιος") == 5


def test_kept_rows_train_only_if_they_often_spell_removed_tokens():
    assert drawn(pruned(), OLD_TEXT * 3 + ["qq"]).trained == []
    assert drawn(pruned(), ["the qq"] * 5).trained == [pruned().token_to_id("q")]
    # A token that still stands for itself in most of its uses keeps its row.
    assert drawn(pruned(), ["the qq" + " q" * 5] * 5).trained == []


def test_an_endless_corpus_is_cut_off(monkeypatch):
    monkeypatch.setattr(sample, "MAX_CHARS", 50)
    with pytest.warns(tokexp.TokexpWarning, match="only the first 50 characters"):
        drawn(extended(), iter(lambda: NEW_TEXT[0] * 50, None))


def test_boilerplate_comes_last_and_a_rare_token_early():
    random = np.random.default_rng(0)
    fresh = [" ".join(random.choice(WORDS[:5], 12)) for _ in range(40)]
    ordered, _ = sample.by_variety(extended(), [" ".join(["νερό"] * 12)] * 60 + fresh)
    assert not any("νερό" in text for text in ordered[:20])
    assert "b" in sample.by_coverage(base(), ["a"] * 9 + ["b", "c"], base().encode("ab"))[:4]


def test_every_listed_word_gets_prompts_and_its_parts_get_none():
    new = tokexp.add_words(base(), ["insulin", "proinsulin"])
    found = writing.terms(new, range(len(base()), len(new)))
    assert ["Insulin", "insulin"] in found and ["Proinsulin", "proinsulin"] in found
    assert not any("ins" in forms or "in" in forms for forms in found)


def test_a_token_is_put_inside_text_that_has_no_spaces():
    made = writing.inserted(base(), base().encode("x"), ["一二三四五六七八"], 12)
    assert any(text.index("x") < text.index("八") for text in made)
