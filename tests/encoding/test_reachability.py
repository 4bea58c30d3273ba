import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import byte_bpe, loaded, texts, train_sentencepiece

import tokexp
from tokexp.bytemap import to_unicode
from tokexp.encoding import reachability as module
from tokexp.encoding import stages
from tokexp.encoding.reachability import why_unreachable


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a b", module.CROSSES),
        ("कि", module.CROSSES),
        ("1234", module.CROSSES),
        ("end.", module.CROSSES),
        (b"a \xe0", module.CROSSES),
        (b"caf\xe9s", module.NOT_UTF8),
        (b"\x80\x80\x80\x80", module.NOT_UTF8),
        ("िक", None),
        ("\n\n ", None),  # only before another newline
        (b"\xe0\xa4\x95\xe0\xa4", None),  # only if the cut character is a letter
        (b"\xbf\xe0\xa4\x95", None),
        (b"!\xf0\x9f", None),
    ],
)
def test_llama3(text, reason):
    token = to_unicode(text)
    assert why_unreachable(loaded("example:llama3").spec, [token]).get(token) == reason


def test_normalizer_added_tokens_and_foreign_spellings():
    library = byte_bpe()
    library.normalizer = tokenizers.normalizers.Lowercase()
    library.add_tokens(["xy"])
    assert why_unreachable(tokexp.load(library).spec, ["Ab", "axyb", "a中", "ab"]) == {
        "Ab": module.NORMALIZED,
        "axyb": module.HOLDS_ADDED,
        "a中": module.NOT_BYTES,
    }


def test_sentencepiece_joins_words_but_may_fold_spaces_and_ligatures():
    spec = tokexp.load(train_sentencepiece(["a few words of text"])).spec
    found = why_unreachable(spec, ["▁a", "ing", "a▁b", "a▁", "▁", "▁▁", "ﬁn"])
    assert found == {"▁▁": module.NORMALIZED, "ﬁn": module.NORMALIZED}


def test_a_user_defined_piece_is_matched_first():
    spec = tokexp.load(train_sentencepiece(["a few words of text"], user_defined_symbols=["-"])).spec
    assert why_unreachable(spec, ["a-b", "ab"]) == {"a-b": module.HOLDS_ADDED}


@pytest.mark.parametrize("source", ["example:llama3", None])
@given(text=texts, start=st.integers(0, 5), length=st.integers(1, 12))
def test_nothing_that_occurs_inside_a_real_pre_token_is_ruled_out(source, text, start, length):
    spec = (loaded(source) if source else tokexp.load(byte_bpe())).spec
    inside = [piece[start : start + length] for piece in stages.pre_tokenize(spec, text)]
    assert why_unreachable(spec, list(filter(None, inside))) == {}
