"""`runtime="llama.cpp"`: edits under a pre-tokenizer that it has built in."""

import pytest
from edit_checks import assert_grew_soundly, sample, small
from published import DEEPSEEK_V3, O200K, QWEN35, TEKKEN, with_patterns
from support import byte_bpe
from tokenizers import normalizers, pre_tokenizers

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.formats import hf_stages, rank_file
from tokexp.formats.hf_json import to_tokenizers
from tokexp.tokenizer import encoder_of

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")

SHIP = {"split": "marks", "runtime": "llama.cpp"}
TINY = tokexp.load(byte_bpe())
# Merges stop at a|bc, so only ignore_merges gives "abc".
LOOKED_UP = with_patterns([rank_file.LLAMA3], ["b c"], ["abc"], ignore_merges=True)


def regexes(tok):
    *splits, byte_level = hf_stages.steps(tok.spec.pipeline["pre_tokenizer"])
    assert byte_level["type"] == "ByteLevel" and not byte_level["use_regex"]
    return [split["pattern"]["Regex"].removeprefix(hf_stages.CONVERTER_GUARD) for split in splits]


def smollm():
    base = byte_bpe()
    base.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), base.pre_tokenizer])
    return tokexp.load(base)


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        (with_patterns([rank_file.LLAMA3.replace("{1,3}", "")]), [QWEN35]),
        (smollm(), [QWEN35]),
        (with_patterns([TEKKEN]), [QWEN35]),
        (LOOKED_UP, DEEPSEEK_V3),
        (TINY, DEEPSEEK_V3),
        (with_patterns([O200K]), DEEPSEEK_V3),
        (tokexp.extend(TINY, ["தமிழ்"], 2, split="marks"), DEEPSEEK_V3),
    ],
)
def test_each_edit_adopts_the_nearest_published_pre_tokenizer(base, expected):
    for new in (
        tokexp.extend(base, sample("hi")[:100], 100, **SHIP),
        tokexp.graft(base, small("sentencepiece", "hi"), 100, **SHIP),
        tokexp.add_words(base, ["किताब"], **SHIP),
    ):
        assert regexes(new) == expected and not new.spec.ignore_merges and encoder_of(new).jitted
        assert new.recipe[-1]["runtime"] == "llama.cpp"
        assert_grew_soundly(base, new, sample("hi")[100:120])
    assert len(new.encode("किताब")) == 1


@pytest.mark.parametrize(
    "base", [with_patterns([QWEN35]), with_patterns(DEEPSEEK_V3), small("sentencepiece")]
)
def test_a_base_that_runs_there_and_keeps_marks_stays_as_it_is(base):
    new = tokexp.extend(base, ["का"], 1, **SHIP)
    assert new.spec.pipeline == base.spec.pipeline and not new.changes.notes


def test_lines_that_the_regex_changes_are_counted_and_new_tokens_change_none():
    base, protected = tokexp.load(byte_bpe(["1 2", "3 4", "12 34"])), ["1234", "ab", "cd"]
    with pytest.warns(TokexpWarning, match="1 of the 3 protected documents.*from 5 to 7 tokens"):
        new = tokexp.extend(base, ["ab 123"] * 3 + ["ef"], 2, protect=protected, **SHIP)
    library = to_tokenizers(new.spec)
    assert [library.encode(text).tokens for text in protected] == [["12", "3", "4"], ["a", "b"], ["c", "d"]]
    assert any("cuts 1 of the base's 259 tokens apart, such as '1234'" in note for note in new.changes.notes)


def test_the_other_scripts_that_change_are_named():
    notes = tokexp.add_words(byte_bpe(extra=map(TINY.spec.spell, "ी้ி")), ["தமிழ்"], **SHIP).changes.notes
    (note,) = (note for note in notes if "every script" in note)
    assert "Thai" in note and "Devanagari" in note and "Tamil" not in note


def test_repair_keeps_the_tokens_that_only_ignore_merges_gave():
    with pytest.warns(TokexpWarning, match=r"1 old tokens.*'abc'.*tokexp\.repair\(base\)"):
        assert len(tokexp.extend(LOOKED_UP, ["का"], 1, **SHIP).encode("abc")) == 2
    new = tokexp.extend(tokexp.repair(LOOKED_UP), ["का"], 1, **SHIP)
    assert new.encode("abc") == LOOKED_UP.encode("abc")
    assert not any("ignore_merges" in note for note in new.changes.notes)


def test_budgets_start_from_the_base_as_it_was(tmp_path):
    new = tokexp.load(tokexp.extend(LOOKED_UP, ["का"], 4, **SHIP).save(tmp_path / "new"))
    assert tokexp.budget_curve(new, ["abc", "abc का"], [4]).table["tokens"].tolist()[0] == 1 + 1 + 7
    smaller, direct = tokexp.with_budget(new, 2), tokexp.extend(LOOKED_UP, ["का"], 2, **SHIP)
    assert smaller.encode("abc का") == direct.encode("abc का") and regexes(smaller) == DEEPSEEK_V3


def test_counts_are_made_for_the_runtime_or_refused_with_that_advice():
    corpus = sample("hi")[:100]
    with pytest.raises(TokexpError, match=r'count\(base, corpus, split="marks", runtime="llama.cpp"\)'):
        tokexp.extend(TINY, tokexp.count(TINY, corpus, split="marks"), 50, **SHIP)
    counted = tokexp.extend(TINY, tokexp.count(TINY, corpus, **SHIP), 50, **SHIP)
    assert counted.spec.tokens == tokexp.extend(TINY, corpus, 50, **SHIP).spec.tokens


def lowercasing():
    base = byte_bpe()
    base.normalizer = normalizers.Lowercase()
    return base


@pytest.mark.parametrize(
    ("base", "options", "cause"),
    [
        (TINY, {"split": "phrases"}, "joins the words"),
        (tokexp.extend(TINY, ["a b"], 2, split="phrases"), {}, "without phrases"),
        (with_patterns([TEKKEN]), {"split": "keep"}, 'split="marks" adopts'),
        (lowercasing(), {}, "no normalizer.*leave runtime out"),
        (TINY, {"runtime": "vllm"}, 'runtime must be "llama.cpp" or None'),
    ],
)
def test_what_cannot_run_is_refused_before_the_corpus_is_read(base, options, cause):
    corpus = iter(["a", "b"])
    with pytest.raises(TokexpError, match=cause):
        tokexp.extend(base, corpus, 1, **SHIP | options)
    assert "b" in corpus


def test_diagnose_says_where_its_advice_will_not_run():
    hindi = ["का की"]
    assert "will not run in llama.cpp" in tokexp.diagnose(TINY, hindi).recommendation
    assert "llama.cpp" not in tokexp.diagnose(TINY, ["ab cd"]).recommendation
    found = tokexp.diagnose(TINY, hindi, runtime="llama.cpp")
    assert (found.split, dict(found.floors)) == ("marks", {"keep": 4, "marks": 2})
    assert "will not run" not in str(found)
    found = tokexp.diagnose(with_patterns([TEKKEN]), ["ab cd"], runtime="llama.cpp")
    assert found.split == "marks" and "adopts" in found.recommendation
    assert tokexp.diagnose(lowercasing(), hindi, runtime="llama.cpp").split is None
