import pytest
from edit_checks import KINDS, assert_grew_soundly, extend, sample, small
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
EDITS = {
    "extend": lambda base, **options: tokexp.extend(base, ["नहीं"] * 3, 1, **options),
    "replace": lambda base, **options: tokexp.replace(base, ["नहीं"] * 3, 1, keep=["का 1234"], **options),
    "graft": lambda base, **options: tokexp.graft(base, small("sentencepiece", "hi"), 5, **options),
    "add_words": lambda base, **options: tokexp.add_words(base, ["नहीं"], **options),
}


def changed(base, new, corpus):
    """How many documents get other ids from `tokenizers`."""
    old_ids, new_ids = (to_tokenizers(tok.spec).encode_batch_fast(corpus) for tok in (base, new))
    return sum(old.ids != ours.ids for old, ours in zip(old_ids, new_ids, strict=True))


def test_a_forbidden_token_gives_its_row_to_another():
    new = extend(byte_bpe(), ["ab"] * 3 + ["cd"], 1, protect=iter(["grab"]))
    assert [row.text for row in new.changes.rows] == ["cd"]


def test_a_whole_word_is_protected_from_ignore_merges():
    # Merges stop at a|bc in both texts. Only the look-up would find "abc", but that is enough.
    base = tokexp.load(byte_bpe(["b c"], ignore_merges=True))
    assert changed(base, extend(base, ["abc"], 3, protect=["abc"]), ["abc"]) == 0


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("kind", KINDS)
def test_protected_ids_do_not_change(kind, split):
    base, corpus, protected = small(kind), sample("vi")[:600], [*sample("en")[:600], *TRICKY]
    new = extend(base, corpus, 400, split=split, protect=protected)
    assert changed(base, new, protected) == 0 < changed(base, extend(base, corpus, 400), protected)
    assert len(new) == len(base) + 400
    assert_grew_soundly(base, new, corpus[:50])


@settings(max_examples=40)
@given(st.lists(texts.filter(str.strip), min_size=2, max_size=6), *map(st.sampled_from, (KINDS, SPLITS)))
def test_any_text_can_be_protected(corpus, kind, split):
    base = small(kind, "hi")
    try:
        new = extend(base, corpus, 50, split=split, protect=corpus[::2])
    except TokexpError as error:
        assert split != "keep" and 'Use split="keep"' in str(error)
    else:
        assert changed(base, new, corpus[::2]) == 0


def test_the_regex_names_only_protected_words_that_are_tokens_of_the_base(monkeypatch):
    # Only ignore_merges gives " abc", so inside a phrase it would fall apart.
    base = tokexp.load(byte_bpe(["b c"], ["Ġabc"], ignore_merges=True))
    new = extend(base, ["x y"], 2, split="phrases", protect=["secret abc"])
    assert rule_of(new.spec).kept_words == ("abc",) and changed(base, new, ["secret abc"]) == 0
    monkeypatch.setattr(protection, "MAX_KEPT_WORDS", 0)
    with pytest.raises(TokexpError, match="a regex can exempt 0"):
        extend(base, ["x y"], 2, split="phrases", protect=["secret abc"])


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize(
    ("text", "options", "advice"),
    [("का", {}, 'Use split="keep"'), ("1234", {"runtime": "llama.cpp"}, "Leave out runtime")],
)
def test_ids_that_the_new_regex_would_change_are_an_error(edit, text, options, advice):
    # The first of these joins the last byte of क to the first of a vowel sign.
    base = tokexp.load(byte_bpe(["ķ à", "1 2", "3 4", "12 34", "x y"]))
    with pytest.raises(TokexpError, match=f"{text}.*cannot be kept.*{advice}"):
        edit(base, split="marks", protect=["fine", text], **options)
    assert changed(base, edit(base, protect=[text]), [text]) == 0


def test_a_byte_that_the_base_lacks_stays_lacking():
    base = loaded(SMOLLM)
    assert changed(base, tokexp.add_words(base, ["a\x04b"], protect=["x\x04y"]), ["x\x04y"]) == 0


@pytest.mark.parametrize(("language", "split"), [("vi", "phrases")])
def test_four_megabytes_protect_other_english_too(language, split):
    base, english, unseen = loaded("example:llama3"), lines("en.train"), lines("en.test")
    new = extend(base, lines(f"{language}.train"), 8000, split=split, protect=english[:12_000])
    assert changed(base, new, unseen) <= 0.01 * len(unseen)
