"""`runtime="llama.cpp"`: edits under a pre-tokenizer that it has built in."""

import pytest
from edit_checks import assert_grew_soundly, dead_ids, extend, sample, small
from published import DEEPSEEK_V3, O200K, QWEN35, TEKKEN, with_patterns
from support import byte_bpe, loaded
from tokenizers import normalizers, pre_tokenizers

import tokexp
from tokexp import TokexpError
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
        (extend(TINY, ["தமிழ்"], 2, split="marks"), DEEPSEEK_V3),
    ],
)
def test_each_edit_adopts_the_nearest_published_pre_tokenizer(base, expected):
    for new in (
        extend(base, sample("hi")[:100], 100, **SHIP),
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
    new = extend(base, ["का"], 1, **SHIP)
    assert new.spec.pipeline == base.spec.pipeline and not any("regex" in note for note in new.changes.notes)


def test_old_tokens_that_the_regex_cuts_are_counted_and_new_tokens_change_no_protected_id():
    base = tokexp.load(byte_bpe(["1 2", "3 4", "12 34"]))
    new = extend(base, ["ab"] * 3 + ["ef"], 1, protect=["ab"], **SHIP)
    assert [to_tokenizers(new.spec).encode(text).tokens for text in ("ab", "ef")] == [["a", "b"], ["ef"]]
    assert any("cuts 1 of the base's 259 tokens apart, such as '1234'" in note for note in new.changes.notes)


def test_each_edit_repairs_the_tokens_that_only_ignore_merges_gave(tmp_path):
    # Merges stop at a|bc|d|e, so "abcde" needs two more rows. replace takes them from "uv", "wx" and "yz".
    base = with_patterns([rank_file.LLAMA3], ["b c", "u v", "w x", "y z"], ["abcde"], ignore_merges=True)
    hindi = ["का"] * 3
    for new, growth in (
        (tokexp.extend(base, hindi, 5, **SHIP), 5),
        (tokexp.graft(base, small("sentencepiece", "hi"), 5, **SHIP), 5),
        (tokexp.add_words(base, ["uv"], **SHIP), None),
        (tokexp.replace(base, hindi, 3, keep=["abcde"], **SHIP), 0),
    ):
        assert to_tokenizers(new.spec).encode("abcde").ids == base.encode("abcde") == [260]
        assert growth in (None, len(new) - len(base))
    saved = tokexp.extend(base, hindi, 5, **SHIP).save(tmp_path / "new")
    smaller, direct = tokexp.with_budget(saved, 3), tokexp.extend(base, hindi, 3, **SHIP)
    assert smaller.spec.tokens == direct.spec.tokens and smaller.encode("abcde") == [260]
    assert tokexp.budget_curve(saved, ["abcde"], [5]).table["tokens"].tolist() == [1, 1]
    with pytest.raises(TokexpError, match="first 2 rows"):
        tokexp.with_budget(saved, 2)
    with pytest.warns(tokexp.TokexpWarning, match="needs 2 new rows.*on top of the 1"):
        assert len(tokexp.extend(base, hindi, 1, **SHIP)) == len(base) + 3
    with pytest.raises(TokexpError, match="needs 2 rows"):
        tokexp.replace(base, hindi, 1, keep=["abcde"], **SHIP)
    assert len(tokexp.extend(tokexp.repair(base), hindi, 1, **SHIP)) == len(base) + 3


def test_llama3_keeps_every_token():
    new = tokexp.extend(loaded("example:llama3"), sample("hi")[:600], 600, **SHIP)
    assert len(new) == 128_256 + 600 and dead_ids(new) == []


def test_the_other_scripts_that_change_are_named():
    notes = tokexp.add_words(byte_bpe(extra=map(TINY.spec.spell, "ी้ி")), ["தமிழ்"], **SHIP).changes.notes
    (note,) = (note for note in notes if "every script" in note)
    assert "Thai" in note and "Devanagari" in note and "Tamil" not in note


def test_budgets_start_from_the_base_as_it_was(tmp_path):
    new = tokexp.load(extend(LOOKED_UP, ["का"], 4, **SHIP).save(tmp_path / "new"))
    assert tokexp.budget_curve(new, ["abc", "abc का"], [4]).table["tokens"].tolist()[0] == 1 + 1 + 7
    smaller, direct = tokexp.with_budget(new, 2), extend(LOOKED_UP, ["का"], 2, **SHIP)
    assert smaller.encode("abc का") == direct.encode("abc का") and regexes(smaller) == DEEPSEEK_V3


def test_counts_are_made_for_the_runtime_or_refused_with_that_advice():
    corpus = sample("hi")[:100]
    with pytest.raises(TokexpError, match=r'count\(base, corpus, split="marks", runtime="llama.cpp"\)'):
        extend(TINY, tokexp.count(TINY, corpus, split="marks"), 50, **SHIP)
    counted = extend(TINY, tokexp.count(TINY, corpus, **SHIP), 50, **SHIP)
    assert counted.spec.tokens == extend(TINY, corpus, 50, **SHIP).spec.tokens


def lowercasing():
    base = byte_bpe()
    base.normalizer = normalizers.Lowercase()
    return base


@pytest.mark.parametrize(
    ("base", "options", "cause"),
    [
        (TINY, {"split": "phrases"}, "joins the words"),
        (extend(TINY, ["a b"], 2, split="phrases"), {}, "without phrases"),
        (with_patterns([TEKKEN]), {"split": "keep"}, 'split="marks" adopts'),
        (lowercasing(), {}, "no normalizer.*leave runtime out"),
        (TINY, {"runtime": "vllm"}, 'runtime must be "llama.cpp" or None'),
    ],
)
def test_what_cannot_run_is_refused_before_the_corpus_is_read(base, options, cause):
    corpus = iter(["a", "b"])
    with pytest.raises(TokexpError, match=cause):
        extend(base, corpus, 1, **SHIP | options)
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
