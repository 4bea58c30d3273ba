import re

import pytest
from edit_checks import sample, small
from support import SMOLLM, byte_bpe, lines, loaded
from tokenizers import Regex, pre_tokenizers

import tokexp
from tokexp import TokexpError
from tokexp.formats.hf_json import to_tokenizers


def test_a_diagnosis_worked_by_hand():
    found = tokexp.diagnose(byte_bpe(["t o"]), iter(["का की", "to be"]))
    assert (found.bytes, found.words, found.tokens) == (18, 4, 17)
    assert (found.bytes_per_token, found.tokens_per_word) == (18 / 17, 17 / 4)
    assert found.partial_share == 12 / 17
    assert found.scripts == {"Latin": 0.5, "Devanagari": 0.5}
    assert found.table.to_numpy().tolist() == [
        [split, floor, 1 - floor / 17] for split, floor in [("keep", 6), ("marks", 4), ("phrases", 2)]
    ]
    assert found.recommendation in repr(found) and "76.5%" in found._repr_html_()


@pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")
@pytest.mark.parametrize("split", ["keep", "marks"])
def test_an_endless_budget_reaches_the_floor(split):
    base, corpus = small("bytes"), sample("hi")[:200]
    new = tokexp.extend(base, corpus, 10**6, split=split, skip=(), scripts=["Devanagari", "Latin"])
    assert len(new.encode_batch(corpus).ids) == tokexp.diagnose(base, corpus).floors[split]


@pytest.mark.parametrize(
    ("source", "language", "split"),
    [
        ("example:llama3", "hi", "marks"),
        ("example:llama3", "el", "keep"),
        ("example:llama3", "en", "phrases"),
        ("example:mistral", "hi", "keep"),
    ],
)
def test_the_recommendation(source, language, split):
    found = tokexp.diagnose(loaded(source), sample(language))
    assert found.split == split and f'se split="{split}"' in found.recommendation


def saving_of(base, corpus, n_tokens, **options):
    before, after = (
        len(tok.encode_batch(corpus).ids) for tok in (base, tokexp.extend(base, corpus, n_tokens, **options))
    )
    return 1 - after / before


@pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")
@pytest.mark.parametrize(("language", "split"), [("code", "keep"), ("hi", "marks")])
def test_following_the_advice_saves_what_it_says(language, split):
    base, corpus = loaded(SMOLLM), lines(f"{language}.test")
    found = tokexp.diagnose(base, corpus, runtime="llama.cpp")
    assert found.split == split and ("combining marks" in found.recommendation) == (language == "hi")
    few, many = (saving_of(base, corpus, n, split=split, runtime="llama.cpp") for n in (10, 2000))
    assert few > 0 and re.findall(r"[\d.]+%", found.recommendation) == [f"{many:.1%}"]


@pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")
def test_a_sample_stands_for_a_corpus_that_changes_language(monkeypatch):
    monkeypatch.setattr("tokexp.analysis.diagnose._SAMPLE_CHARS", 500_000)
    base, corpus = loaded(SMOLLM), lines("et.train")[:4000] + lines("vi.train")[:4000]
    found = tokexp.diagnose(base, iter(corpus))
    assert len("".join(corpus)) > 700_000
    assert found.savings["keep"] == pytest.approx(saving_of(base, corpus, 2000), abs=0.03)


def test_the_floor_is_the_number_of_pieces_that_tokenizers_cuts():
    base, corpus = loaded("example:llama3"), sample("hi")[:500]
    cut = to_tokenizers(base.spec).pre_tokenizer.pre_tokenize_str
    assert tokexp.diagnose(base, corpus).floors["keep"] == sum(len(cut(text)) for text in corpus)


def test_a_pattern_that_cannot_be_lifted_has_no_floor_for_phrases():
    base = byte_bpe(["a b"])
    stages = [pre_tokenizers.Split(Regex("ab"), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    base.pre_tokenizer = pre_tokenizers.Sequence(stages)
    found = tokexp.diagnose(base, ["abab"])
    assert found.floors == {"keep": 2, "marks": 2} and "hardly help" in found.recommendation
    assert "another way" in repr(found)


def test_unigram_is_measured_and_has_floors():
    found = tokexp.diagnose(small("unigram"), ["qzx wvk"])
    assert found.tokens == len(small("unigram").encode("qzx wvk"))
    assert (found.split, found.floors) == ("keep", {"keep": 2, "marks": 2, "phrases": 1})


def test_text_without_words_or_letters():
    assert "Scripts: none" in repr(tokexp.diagnose(byte_bpe(), ["  "]))
    with pytest.raises(TokexpError, match="empty"):
        tokexp.diagnose(byte_bpe(), [""])
