import pickle
import tracemalloc
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TRICKY, byte_bpe, loaded, texts
from transformers import PreTrainedTokenizerFast

import tokexp
from tokexp import TokexpError, training_blocks

EOS = 256


@cache
def reference(*merges):
    """One token for each byte, then the merges, then </s>."""
    return PreTrainedTokenizerFast(tokenizer_object=byte_bpe(merges), eos_token="</s>")


@cache
def tok(*merges):
    return tokexp.load(reference(*merges))


def test_a_hand_worked_case():
    blocks = training_blocks(tok(), ["ab", "", "cdefg", "</s>", "h"], 4)
    expected = [[*b"ab", EOS, *b"c"], [*b"defg"], [EOS, *b"</s"], [*b">", EOS, *b"h", EOS]]
    assert list(blocks) == [{"input_ids": ids, "labels": ids} for ids in expected]
    assert [blocks[-1]] == blocks[3:]
    assert len(training_blocks(tok(), ["ab", "cdefg"], 4)) == 2  # The ninth token is left out.


@settings(max_examples=10)
@given(st.lists(texts.filter(len), min_size=1, max_size=8), st.integers(2, 20), st.integers(1, 40))
def test_blocks_are_the_stream_that_transformers_gives(tmp_path_factory, corpus, length, shard_tokens):
    corpus, hf = [*corpus, "enough text for one block of the longest length"], reference("t h", "th e")
    stream = [each for ids in hf(corpus, split_special_tokens=True).input_ids for each in (*ids, 258)]
    expected = [stream[start : start + length] for start in range(0, len(stream) - length + 1, length)]
    ours, folder = tok("t h", "th e"), tmp_path_factory.mktemp("shards")
    shards = tokexp.encode_to_shards(ours, corpus, folder, shard_tokens=shard_tokens)
    for source in iter(corpus), shards, str(folder):
        assert [block["input_ids"] for block in training_blocks(ours, source, length)] == expected


@pytest.mark.parametrize("source", ["example:llama3", "example:mistral", "google-t5/t5-small"])
@pytest.mark.parametrize("length", [2, 5])
def test_each_document_starts_as_the_tokenizer_starts_it(source, length):
    corpus, hf = ["One document.", "Two", "And a third one."], loaded(source).to_hf()
    encoded = [[each for each in ids if each != hf.eos_token_id] for ids in hf(corpus).input_ids]
    stream = [each for ids in encoded for each in (*ids, hf.eos_token_id)]
    found = [each for block in training_blocks(loaded(source), corpus, length) for each in block["input_ids"]]
    assert found == stream[: len(stream) // length * length]


def test_shards_stay_on_disk_even_in_a_pickle(tmp_path):
    shards = tokexp.encode_to_shards(tok(), ["abcdefg"] * 200_000, tmp_path)  # 7 MB
    training_blocks(tok(), shards, 8)  # The first call builds the tokenizer's tables.
    tracemalloc.start()
    blocks = training_blocks(tok(), shards, 8)
    copy = pickle.loads(pickle.dumps(blocks))
    assert copy[150_000]["input_ids"] == [*b"abcdefg", EOS]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


@pytest.mark.parametrize("other", [(), ("a n",)], ids=["another size", "the same size"])
def test_another_tokenizers_shards_are_refused(other, tmp_path):
    shards = tokexp.encode_to_shards(tok(*other), ["the end and the start"] * 3, tmp_path)
    with pytest.raises(TokexpError, match="another tokenizer"):
        training_blocks(tok("t h"), shards, 4)


def test_shards_of_a_sibling_are_refused_though_most_documents_agree(tmp_path):
    shards = tokexp.encode_to_shards(tok("x y"), ["plain words"] * 50 + ["xy"], tmp_path, shard_tokens=100)
    with pytest.raises(TokexpError, match="another tokenizer"):
        training_blocks(tok("x z"), shards, 4)
    renamed = tokexp.rename_special_tokens(tok("x y"), {"</s>": "<end>"})
    assert training_blocks(renamed, tmp_path, 4)[0]["input_ids"] == [*b"plai"]


@pytest.mark.parametrize("source", ["example:mistral", "google-t5/t5-small"])
def test_a_tokenizer_that_normalizes_knows_its_own_shards(source, tmp_path):
    ours = loaded(source)
    for number, corpus in enumerate([TRICKY, ["καλή μέρα " * 200], ["a </s> b"]]):
        shards = tokexp.encode_to_shards(ours, corpus, tmp_path / str(number))
        assert training_blocks(ours, shards, 3)[:5] == training_blocks(ours, corpus, 3)[:5]


@pytest.mark.parametrize(
    ("corpus", "length", "message"),
    [
        (["abc"], 1, "length must be"),
        (["abc"], 2.5, "length must be"),
        (["abc"], 5, "4 tokens, too few"),
        ([], 2, "corpus_or_shards.*is empty"),
        ("missing.txt", 2, "missing.txt"),
        (7, 2, "corpus_or_shards must be"),
    ],
)
def test_bad_arguments(corpus, length, message):
    with pytest.raises(TokexpError, match=message):
        training_blocks(tok(), corpus, length)


def test_the_advice_for_a_tokenizer_without_eos_works():
    names = {"tok": tokexp.load(byte_bpe()), "tokexp": tokexp}
    with pytest.raises(TokexpError, match="names no eos_token") as error:
        training_blocks(names["tok"], ["ab"], 3)
    exec(str(error.value).partition("name one: ")[2].removesuffix("."), names)
    assert training_blocks(names["tok"], ["ab"], 3)[0]["input_ids"] == [*b"ab", EOS]
