import gettext
import re
import sys
from importlib import metadata

import pytest

from tokexp import TokexpError, examples
from tokexp.corpus import documents, read_words


def test_hindi_holds_every_translation_of_the_compiled_catalogue(capsys):
    compiled = metadata.distribution("plone.app.locales").locate_file("plone/app/locales/locales")
    catalogue = gettext.translation("plone", compiled, ["hi"])._catalog
    texts = examples.texts("hi")
    assert {text for key, text in catalogue.items() if key} <= set(texts)
    assert len(texts) == len(set(texts))
    assert list(documents("example:hi")) == texts
    assert capsys.readouterr() == ("", "")


def test_english_is_the_default_text_and_not_the_key():
    texts = examples.texts("en")
    assert "Events in next 7 days." in texts
    assert "7days_events" not in texts
    assert not any("Content-Type: text/plain; charset" in text for text in texts)


def test_word_lists():
    drugs = read_words("example:drugs")
    assert len(set(drugs)) == len(drugs) >= 500
    assert all(re.fullmatch("[a-z]+", name) for name in drugs)
    assert {"Ménière", "beta-blocker", "atrial fibrillation"} < set(examples.sample("medical"))


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(TokexpError, match=r"'\.\./hi'.* hi, .*drugs"):
        documents("example:../hi")
    with pytest.raises(TokexpError, match="'drugs' or 'medical'"):
        examples.sample("hi")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "babel.messages.pofile", None)
    with pytest.raises(TokexpError, match="'examples' extra"):
        examples.texts("cy")


def test_the_sentence_shown_is_the_users_own_and_never_a_quotation():
    assert examples.sentence("mine.txt", ["a", "b" * 55, "c" * 300]) == "b" * 55
    for language in "el", "hi", "vi":
        texts = examples.texts(language)
        assert examples.sentence(f"example:{language}", texts) not in texts


def test_the_prose_is_aligned_and_only_for_examples():
    lines = {language: examples.prose(f"example:{language}") for language in ("en", "el", "hi", "tr")}
    assert {len(set(each)) for each in lines.values()} == {60}
    questions = {tuple(line[-1] in "?;" for line in each) for each in lines.values()}
    assert len(questions) == 1 and sum(*questions) == 1
    assert examples.prose("example:vi") == examples.prose("el") == examples.prose(["example:el"]) == []


def test_paragraphs_and_code_have_their_documented_sizes():
    paragraphs, code = examples.paragraphs(), examples.code()
    assert (len(set(paragraphs)), len(set(code))) == (36, 32)
    assert all(50 <= len(text.split()) <= 70 for text in paragraphs)
    assert all(4 <= text.count("\n") <= 10 for text in code)
    for snippet in code[:16]:
        compile(snippet, "snippet", "exec")


def test_a_toy_has_the_bytes_and_then_its_merges():
    assert examples.toy([("a", "n"), ("an", "a")]).encode("banana é") == [98, 256, 257, 32, 0xC3, 0xA9]
    with pytest.raises(TokexpError, match="can join only"):
        examples.toy([("an", "a")])
    with pytest.raises(TokexpError, match="pairs of tokens"):
        examples.toy(["a n"])
