from functools import cache

import pytest
from edit_checks import dead_ids
from hypothesis import given
from hypothesis import strategies as st
from support import byte_bpe, train_sentencepiece

import tokexp
from tokexp.editing.core.draft import OVER_BUDGET, PROTECTED, Draft
from tokexp.encoding import reference
from tokexp.formats import hf_json

words = st.text("abcé", min_size=1, max_size=16)


def draft_of(merges=(), extra=(), forbidden=()):
    return Draft(tokexp.load(byte_bpe(merges, extra)).spec, forbidden.__contains__)


@cache
def base_of(kind):
    if kind == "bytes":
        return tokexp.load(byte_bpe(["b c", "a b", "a a", "ab c", "aa aa", "c a", "bc a"]))
    text = ["abc aab cab bca aaaa abab ccab"] * 3
    return tokexp.load(train_sentencepiece(text, vocab_size=275, byte_fallback=True))


def test_tokens_share_an_intermediate():
    draft = draft_of()
    draft.build_all(["xab", "yab", "abz"])
    assert draft.rows == ["ab", "xab", "yab", "abz"]


def test_a_short_token_waits_where_its_merge_would_cut_across_a_long_one():
    draft = draft_of()
    draft.build_all(["ab", "bc", "bcd", "abcd"])  # "ab" first would leave "ab c d", and cost a row
    assert sorted(draft.rows) == ["ab", "abcd", "bc", "bcd"]


def test_of_equally_cheap_intermediates_the_longer_is_chosen():
    draft = draft_of(["c d", "cd e"])
    draft.build("abcde")
    assert draft.rows == ["bcde", "abcde"]


def test_the_whole_tree_is_planned_rather_than_the_next_pair():
    draft = draft_of(extra=["bcd"])  # "bc" or "cd" leads to a row that exists; "ab" would need one more
    draft.build("abcd")
    assert len(draft.rows) == 2


def test_a_way_around_forbidden_tokens_is_found():
    draft = draft_of(forbidden={"abc", "cd"})
    assert draft.build("abcd") is None
    assert draft.rows == ["bc", "bcd", "abcd"]


@pytest.mark.parametrize(
    ("forbidden", "budget", "outcome"),
    [((), 2, OVER_BUDGET), ({"a" * size for size in range(3, 20)}, 99, PROTECTED)],
)
def test_a_failed_build_leaves_nothing_behind(forbidden, budget, outcome):
    draft = draft_of(forbidden=forbidden)
    assert draft.build("a" * 20, budget) == outcome
    assert (draft.rows, draft.merges, draft.parts("aaa"), len(draft.ids)) == ([], [], ["a"] * 3, 256)


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece"])
@given(wanted=st.lists(words, max_size=8, unique=True), text=words)
def test_the_real_libraries_build_every_token_and_lose_none(kind, wanted, text):
    base = base_of(kind)
    draft, tokens = Draft(base.spec), [base.spec.spell(word) for word in wanted]
    assert draft.build_all(tokens) == {}
    spec = draft.finish()
    dead = set(dead_ids(tokexp.Tokenizer(spec)))
    assert dead <= set(dead_ids(base)) - {spec.vocab[token] for token in tokens}

    piece = spec.spell(text)
    ids = [token.id for token in hf_json.to_tokenizers(spec).model.tokenize(piece)]
    assert ids == reference.bpe(spec, piece)
    if all(symbol in spec.vocab for symbol in piece):
        assert [spec.vocab[part] for part in draft.parts(piece)] == ids
