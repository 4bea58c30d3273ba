import pytest
from edit_checks import KINDS, assert_grew_soundly, sample, small
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SMOLLM, TRICKY, byte_bpe, lines, loaded, texts

import tokexp
from tokexp import TokexpError
from tokexp.editing.core import protection
from tokexp.encoding.patterns import rule_of
from tokexp.formats.hf_json import to_tokenizers

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")

SPLITS = ["keep", "marks", "phrases"]


def changed(base, new, corpus):
    """How many documents get other ids from `tokenizers`."""
    old_ids, new_ids = (to_tokenizers(tok.spec).encode_batch_fast(corpus) for tok in (base, new))
    return sum(old.ids != ours.ids for old, ours in zip(old_ids, new_ids, strict=True))


def test_a_forbidden_token_gives_its_row_to_another():
    new = tokexp.extend(byte_bpe(), ["ab"] * 3 + ["cd"], 1, protect=iter(["grab"]))
    assert [row.text for row in new.changes.rows] == ["cd"]


def test_a_whole_word_is_protected_from_ignore_merges():
    # Merges stop at a|bc in both texts. Only the look-up would find "abc", but that is enough.
    base = tokexp.load(byte_bpe(["b c"], ignore_merges=True))
    assert changed(base, tokexp.extend(base, ["abc"], 3, protect=["abc"]), ["abc"]) == 0


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("kind", KINDS)
def test_protected_ids_do_not_change(kind, split):
    base, corpus, protected = small(kind), sample("vi")[:600], [*sample("en")[:600], *TRICKY]
    new = tokexp.extend(base, corpus, 400, split=split, protect=protected)
    assert changed(base, new, protected) == 0 < changed(base, tokexp.extend(base, corpus, 400), protected)
    assert len(new) == len(base) + 400
    assert_grew_soundly(base, new, corpus[:50])


@settings(max_examples=60)
@given(st.lists(texts.filter(str.strip), min_size=2, max_size=6), *map(st.sampled_from, (KINDS, SPLITS)))
def test_any_text_can_be_protected(corpus, kind, split):
    base = small(kind, "hi")
    new = tokexp.extend(base, corpus, 50, split=split, protect=corpus[::2])
    assert changed(base, new, corpus[::2]) == 0


def test_protected_words_with_marks_keep_their_old_cut():
    base, protected = loaded("example:llama3"), ["The word नहीं, as in हिन्दी है।", *sample("th")[:100]]
    new = tokexp.extend(base, sample("hi")[:600], 500, split="marks", protect=protected)
    assert changed(base, new, protected) == 0
    assert "नहीं" in rule_of(new.spec).kept_words
    assert "words as the base does" in new.changes.notes[-1]


def test_too_much_of_the_taught_language_cannot_be_protected_from_a_new_cut(monkeypatch):
    monkeypatch.setattr(protection, "MAX_KEPT_WORDS", 5)
    with pytest.raises(TokexpError, match="out of the protected text"):
        tokexp.extend(loaded("example:llama3"), ["नहीं"], 5, split="marks", protect=sample("hi")[:50])


def test_a_byte_that_the_base_lacks_stays_lacking():
    base = loaded(SMOLLM)
    assert changed(base, tokexp.add_words(base, ["a\x04b"], protect=["x\x04y"]), ["x\x04y"]) == 0


def test_the_final_check_catches_a_change():
    base = tokexp.load(byte_bpe())
    guard = protection.protection_for(base.spec, base.spec, ["fine", "grab"])
    with pytest.raises(TokexpError, match="'grab'"):
        guard.verify(tokexp.load(byte_bpe(["a b"])).spec)


@pytest.mark.parametrize(("language", "split"), [("vi", "phrases"), ("et", "keep")])
def test_four_megabytes_protect_other_english_too(language, split):
    base, english, unseen = loaded("example:llama3"), lines("en.train"), lines("en.test")
    new = tokexp.extend(base, lines(f"{language}.train"), 8000, split=split, protect=english[:12_000])
    assert changed(base, new, unseen) <= 0.01 * len(unseen)
