"""Encoding words first and joining them afterwards, against `tokenizers`, with merges in any order."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import byte_bpe
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

import tokexp
from tokexp.encoding.patterns import SplitRule, regex

# The last byte of à is also that of the no-break space.
CHARACTERS = "abà \xa0"
rows = st.lists(st.text(CHARACTERS + "a  ", max_size=25), min_size=1, max_size=8)


@st.composite
def shuffled_merges(draw, symbols):
    tokens, merges = list(symbols), []
    for _ in range(draw(st.integers(1, 25))):
        pair = draw(st.tuples(st.sampled_from(tokens), st.sampled_from(tokens)))
        if pair not in merges and len("".join(pair)) < 9:
            merges.append(pair)
            tokens.append("".join(pair))
    return draw(st.permutations(merges))


def with_phrases(hf):
    split = pre_tokenizers.Split(Regex(regex(SplitRule("llama3", True, ("Latin",)))), "isolated")
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    hf.pre_tokenizer = pre_tokenizers.Sequence([split, byte_level])
    return hf


def check(hf, texts):
    assert list(tokexp.load(hf).encode_batch(texts)) == [hf.encode(text).ids for text in texts]


@settings(max_examples=150)
@given(shuffled_merges("abÃÂłĠ"), st.booleans(), rows)
def test_byte_level(merges, ignore_merges, texts):
    hf = byte_bpe(map(" ".join, merges), ["ab", "aĠb", "ĠaĠa"], ignore_merges=ignore_merges)
    spelled = [hf.decode([index]) for index in range(256, hf.get_vocab_size())]
    check(with_phrases(hf), [*texts, *spelled, "".join(spelled)])


@settings(max_examples=100)
@given(shuffled_merges("abà\xa0▁"), rows)
def test_marked_spaces(merges, texts):
    tokens = list(dict.fromkeys([*"abà\xa0▁", *map("".join, merges)]))
    vocab = {token: index for index, token in enumerate([*tokens, "<unk>"])}
    hf = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>"))
    hf.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    check(hf, [*texts, *tokens, "".join(tokens).replace("▁", " ")])


@pytest.mark.parametrize("links", [1, 3, 20])
def test_a_join_sets_off_a_chain_of_earlier_merges(links):
    chain = [f"aĠ{'b' * count} b" for count in range(links)]
    tok = tokexp.load(with_phrases(byte_bpe([*reversed(chain), "a Ġ"])))
    (ids,) = tok.encode_batch(["a " + "b" * links])
    assert list(map(tok.id_to_token, ids)) == ["aĠ" + "b" * links]


def test_a_phrase_does_not_run_on_into_the_next_text():
    check(with_phrases(byte_bpe(["Ġ b", "a Ġb"])), ["a", "", " b", "a b", " b"])
