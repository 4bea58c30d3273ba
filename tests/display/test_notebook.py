import logging
import warnings
from xml.etree import ElementTree

import pytest

import tokexp
from tokexp import display, examples


def test_warnings_become_notes_and_are_collected(capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "filters", [])
    with warnings.catch_warnings(action="always"):
        warned = display.show_warnings()
        tokexp.extend(examples.toy([]), ["ab"] * 3, 5)
    assert warned[0].startswith("Only 1 of the 5 tokens")
    assert capsys.readouterr() == ("".join(f"Warning: {each}\n" for each in warned), "")


def test_source_stays_text_and_only_its_keywords_and_comments_are_styled():
    def example():
        return "<b> if # $x$"  # or <i>

    view = display.source(example)
    page = ElementTree.fromstring(view.html)
    assert "".join(page.itertext()) == view.text == 'def example():\n    return "<b> if # $x$"  # or <i>'
    assert [span.text for span in page.iter("span")] == ["def", "return", "# or <i>"]


@pytest.mark.filterwarnings("error")
def test_only_another_corpus_is_kept(tmp_path):
    def save(word, n_tokens):
        new = tokexp.extend(examples.toy([]), [word] * 3, n_tokens)
        display.keep_earlier(tmp_path / "out", new)
        new.save(tmp_path / "out", overwrite=True)

    save("abc", 1)
    save("abc", 2)
    for word in ("xyz", "klm"):
        with pytest.warns(tokexp.TokexpWarning, match="is now in"):
            save(word, 2)
    folders = [*sorted((tmp_path / "out/earlier").iterdir()), tmp_path / "out"]
    assert [tokexp.load(folder).id_to_token(257) for folder in folders] == ["abc", "xyz", "klm"]


@pytest.mark.parametrize("source", [examples.toy([("a", "a"), ("aa", "b")]), "example:mistral"])
def test_speeds_runs_the_kernel_on_every_piece(source):
    found = display.speeds(source, ["aab aab", "a" * 31, "鬱"])
    is_toy = not isinstance(source, str)
    assert (found.agreeing, found.pieces, found.long) == ((4, 4, 1) if is_toy else (3, 3, None))
    assert found.table["mb_per_second"].tolist() == pytest.approx(41e-6 / found.table["seconds"])
