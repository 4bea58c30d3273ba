import subprocess
import sys
import zlib

import pytest
import tokenizers
from edit_checks import sample
from support import byte_bpe

import tokexp
from tokexp.editing import donor as module
from tokexp.editing.donor import by_merit
from tokexp.formats import sentencepiece_model


def ranked(library):
    spec = tokexp.load(library).spec
    return [spec.tokens[index] for index in by_merit(spec)]


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
def test_another_process_trains_the_same_model(model_type):
    donor = tokexp.train_donor("example:tr", 500, model_type=model_type)
    code = (
        "import tokexp, zlib; from tokexp.formats.sentencepiece_model import to_bytes;"
        f"print(zlib.crc32(to_bytes(tokexp.train_donor('example:tr', 500, model_type={model_type!r}).spec)))"
    )
    other = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert int(other.stdout) == zlib.crc32(sentencepiece_model.to_bytes(donor.spec))
    assert donor.spec.ordinary.sum() == 500
    assert donor.decode(donor.encode("ﬁ  çok 中")) == "ﬁ  çok 中"


def test_one_very_long_document_is_learned_from():
    donor = tokexp.train_donor(["中文" * 50_000], 4)
    assert donor.token_to_id("中文") is not None


def test_the_seed_chooses_the_sample_of_a_large_corpus(monkeypatch):
    monkeypatch.setattr(module, "MAX_SENTENCES", 300)
    first, again, other = (
        tokexp.train_donor(sample("en"), 200, seed=seed, skip=()).spec.tokens for seed in (0, 0, 1)
    )
    assert first == again != other


def test_a_small_corpus_says_that_it_gave_fewer():
    with pytest.warns(tokexp.TokexpWarning, match="of the 1,000 pieces"):
        tokexp.train_donor(["a few words"], 1000)


@pytest.mark.parametrize(
    ("corpus", "n_tokens", "options", "message"),
    [
        (["text"], 0, {}, "n_tokens"),
        (["text"], 9, {"model_type": "word"}, "model_type"),
        ([" ", "\n"], 9, {}, "whitespace"),
        (["a\ud800"], 9, {}, "surrogate"),
        (["abcdefgh"], 2, {}, "room for each"),
    ],
)
def test_bad_arguments(corpus, n_tokens, options, message):
    with pytest.raises(tokexp.TokexpError, match=message):
        tokexp.train_donor(corpus, n_tokens, **options)


def test_bpe_merit_follows_the_merges_with_symbols_before_their_first_use():
    assert ranked(byte_bpe(["y z", "a yz"]))[:5] == ["y", "z", "yz", "a", "ayz"]


def test_unigram_merit_follows_the_scores():
    model = tokenizers.models.Unigram([("<unk>", 0.0), ("a", -3.0), ("ab", -1.0), ("b", -2.0)], 0)
    assert ranked(tokenizers.Tokenizer(model)) == ["ab", "b", "a"]


def test_characters_listed_by_frequency_come_no_later_than_rarer_ones():
    vocab = {"xy": 0, "ab": 1, "q": 2, "x": 3, "a": 4, "y": 5, "b": 6, "z": 7}
    library = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("x", "y"), ("a", "b")]))
    assert ranked(library) == ["q", "x", "a", "y", "xy", "b", "ab", "z"]
