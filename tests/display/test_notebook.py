import logging
import warnings
from xml.etree import ElementTree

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
