"""Edits of bases whose pipelines or alphabets break the usual assumptions."""

import pytest
import tokenizers
from edit_checks import assert_grew_soundly, extend, outcomes, sample, small
from support import byte_bpe
from tokenizers import pre_tokenizers

import tokexp

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")


def falcon_style():
    """Digits runs after ByteLevel, so it cuts out the bytes spelled `²` or `¼`, as in `ü` (`Ã¼`)."""
    tokenizer = byte_bpe()
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False), pre_tokenizers.Digits()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokexp.load(tokenizer)


def test_training_skips_a_character_that_the_pre_tokenizer_cuts(tmp_path):
    base = falcon_style()
    counts = tokexp.Counts.load(tokexp.count(base, ["grün", "grün"]).save(tmp_path / "counts"))
    assert sorted(counts.table["pre_token"]) == ["gr", "n"]
    assert list(outcomes(extend(base, counts, 5))) == ["gr"]


def test_a_pre_tokenizer_that_cuts_characters_takes_every_edit():
    base, corpus, protected = falcon_style(), sample("bn")[:200], sample("de")[:200]
    for new in (
        extend(base, corpus, 50, protect=protected, scripts="Bengali"),
        tokexp.graft(base, small("sentencepiece", "bn"), 50, protect=protected),
        tokexp.add_words(base, corpus[0].split(), protect=protected),
    ):
        assert len(new) > len(base)
        assert_grew_soundly(base, new, corpus)
        assert list(new.encode_batch(protected)) == list(base.encode_batch(protected))


def test_a_missing_byte_is_learned_and_not_merged_across():
    base = byte_bpe()
    base.model = tokenizers.models.BPE({"a": 0, "b": 1}, [])
    new = extend(base, ["axb"] * 3, 3)
    assert outcomes(new)["x"] == ("added", "a byte that the base lacked")
    assert new.to_hf().tokenize("axb") == ["axb"]
    assert tokexp.with_budget(new, 1).to_hf().tokenize("axb") == ["a", "x", "b"]


@pytest.mark.parametrize("options", [{"protect": ["x"]}, {"exclude": ["x"]}])
def test_no_merge_crosses_a_byte_that_must_stay_missing(options):
    base = byte_bpe()
    base.model = tokenizers.models.BPE({"a": 0, "b": 1}, [])
    assert list(outcomes(extend(base, ["axb", "axb", "bb"], 3, **options))) == ["bb"]


def test_sentencepiece_gets_no_piece_with_nul():
    base = small("sentencepiece")
    for new in (tokexp.graft(base, byte_bpe(["a Ā"]), 300), tokexp.add_words(base, ["a\0", "zzq"])):
        assert outcomes(new)["a\0"][0] == "skipped"
        assert_grew_soundly(base, new, ["a\0"])
