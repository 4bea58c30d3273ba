"""Every regex is widened the same way, and only for the target scripts."""

import warnings

import pytest
from edit_checks import assert_grew_soundly, extend, sample, small
from published import CL100K, DEEPSEEK_V3, O200K, QWEN35, TEKKEN, pieces, with_patterns
from support import TRICKY, byte_bpe

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.counting.pre_tokens import PreTokenSplitter
from tokexp.encoding import patterns
from tokexp.encoding.patterns import SplitRule
from tokexp.formats import rank_file
from tokexp.tokenizer import encoder_of

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")

TINY = tokexp.load(byte_bpe())
NAMED = {
    "qwen35": [QWEN35],
    "tekken": [TEKKEN],
    "o200k": [O200K],
    "cl100k": [rank_file.split_stage(CL100K)["pattern"]["Regex"]],
    "deepseek": DEEPSEEK_V3,
}
UNNAMED = {
    "pairs of digits": [rank_file.LLAMA3.replace("{1,3}", "{1,2}")],
    "two stages": [r"\p{N}", r"\s?\p{L}+|\s?[^\s\p{L}]+|\s+"],
    "han apart": [r"[\p{Han}]+|" + O200K.replace(r"\p{Lo}\p{M}]", r"\p{Lo}\p{M}&&[^\p{Han}]]")],
}
# The regex that the first release wrote for split="marks" on GPT-2, with Devanagari protected.
RELEASED = (
    r"'s|'t|'re|'ve|'m|'ll|'d| ?(?:(?![\p{Devanagari}])\p{L}[\p{L}\p{M}]*|\p{L}+)"
    r"| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
)


@pytest.mark.parametrize("name", NAMED | UNNAMED)
def test_every_pattern_takes_marks_and_phrases(name):
    base, train = with_patterns((NAMED | UNNAMED)[name]), sample("hi")[:200]
    floors = tokexp.diagnose(base, train).floors
    assert floors["keep"] >= floors["marks"] > floors["phrases"]
    for split, expected in ("marks", ["का", " की", " to", " be"]), ("phrases", ["का की", " to", " be"]):
        new = extend(base, train, 200, split=split, protect=["नहीं है"])
        assert pieces(new, "का की to be") == expected
        assert new.encode("नहीं है") == base.encode("नहीं है")
        assert encoder_of(new).jitted == encoder_of(base).jitted == (name in NAMED)
        assert_grew_soundly(base, new, sample("hi")[200:250])
        assert pieces(extend(new, ["ที่นี่"], 1, split="marks"), "ที่นี่ का") == ["ที่นี่", " का"]


@pytest.mark.parametrize("regexes", [[QWEN35], [TEKKEN], [O200K], DEEPSEEK_V3, [r"\S+|\s+"]])
def test_marks_is_keep_where_the_pattern_keeps_them(regexes):
    base = with_patterns(regexes)
    new = extend(base, ["का"], 4, split="marks")
    assert new.spec.pipeline == base.spec.pipeline and len(new.encode("का")) == 1


def test_deepseek_joins_no_phrase_across_its_earlier_cuts():
    new = extend(with_patterns(DEEPSEEK_V3), ["a b 中 b", "中 b"] * 3, 20, split="phrases")
    assert_grew_soundly(with_patterns(DEEPSEEK_V3), new, ["a b 中 b", "a中 b b", "中 a b"])
    assert len(new.encode("a b")) == 1


@pytest.mark.parametrize("split", ["marks", "phrases"])
@pytest.mark.parametrize("edit", ["extend", "graft", "add_words"])
def test_teaching_one_script_leaves_the_others_alone(edit, split):
    base, hindi = small("bytes", "th"), sample("hi")[:300]
    arguments = {
        "extend": lambda: (hindi, 200),
        "graft": lambda: (small("sentencepiece", "hi"), 200),
        "add_words": lambda: (["किताब", "नई दिल्ली"],),
    }[edit]()
    new = getattr(tokexp, edit)(base, *arguments, split=split)
    others = "ที่นี่ ภาษาไทย தமிழ் மொழி বাংলা"
    assert pieces(new, others) == pieces(base, others) and new.encode(others) == base.encode(others)
    assert pieces(new, "किताब") == ["किताब"]


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece"])
def test_add_words_makes_one_token_of_a_marked_word_and_of_a_phrase(kind):
    terms = ["किताब", "heart attack"]
    new = tokexp.add_words(small(kind), terms, split="phrases")
    assert [len(new.encode(f"a {term}")) - len(new.encode("a")) for term in terms] == [1, 1]
    assert_grew_soundly(small(kind), new, terms)


def test_a_chain_widens_each_script_as_it_is_taught():
    tamil = extend(TINY, ["தமிழ்"], 2, split="marks", protect=["का"])
    both = extend(tamil, ["का"], 2, split="marks")
    assert pieces(tamil, "தமிழ் का") == ["தமிழ்", " क", "ा"]
    assert pieces(both, "தமிழ் का ที่") == ["தமிழ்", " का", " ท", "ี่"]


def test_teaching_a_script_ends_its_exemption():
    released = with_patterns([RELEASED])
    assert encoder_of(released).jitted and pieces(released, "का ที่") == ["क", "ा", " ที่"]
    assert pieces(extend(released, ["தமிழ்"], 2, split="marks"), "का ที่") == ["क", "ा", " ที่"]
    assert len(extend(released, ["का"], 5, split="marks").encode("का")) == 1

    exempting = tokexp.Tokenizer(patterns.with_rule(TINY.spec, SplitRule("gpt2", True, kept_words=("का",))))
    assert pieces(exempting, "का की") == ["क", "ा", " की"]
    assert pieces(extend(exempting, ["का"], 1, split="marks"), "का की") == ["का", " की"]


def test_counts_that_obey_an_exemption_serve_other_scripts_only():
    released = with_patterns([RELEASED])  # under "keep" it cuts as the first release did under "marks"
    tamil, hindi = (tokexp.count(released, [word]) for word in ("தமிழ்", "का"))
    assert (
        PreTokenSplitter(released.spec, "marks").adapted(tamil.tally, "marks", tamil.fingerprint)
        is tamil.tally
    )
    assert PreTokenSplitter(released.spec, "marks").adapted(hindi.tally, "marks", hindi.fingerprint) is None


def test_counts_follow_the_target_scripts():
    counts = tokexp.count(TINY, ["বাংলা"], split="marks")
    bengali = extend(TINY, counts, 1, split="marks")
    assert len(extend(bengali, counts, 20).encode("বাংলা")) == 1
    with pytest.raises(TokexpError, match="Count again"):
        extend(bengali, tokexp.count(TINY, ["বাংলা"]), 20)


def test_a_script_without_a_name_is_kept_whole_too():
    kharoshthi = "\U00010a10\U00010a01"
    assert len(extend(TINY, [kharoshthi], 9, split="marks").encode(kharoshthi)) == 1


@pytest.mark.parametrize(
    "base", [with_patterns([r"\p{M}+", rank_file.GPT2]), with_patterns([r"\p{M}+|\P{M}+"])]
)
def test_keep_advises_no_split_that_would_be_refused(base):
    with pytest.raises(TokexpError, match='Use split="keep"'):
        extend(base, ["का"], 1, split="marks")
    assert tokexp.diagnose(base, ["का की"]).split == "keep"
    for edit, source in (extend, ["का की"]), (tokexp.graft, small("sentencepiece", "hi")):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TokexpWarning)
            edit(base, source, 300)
        said = " ".join(str(each.message) for each in caught)
        assert "No split changes that" in said and 'split="marks"' not in said


@pytest.mark.parametrize("name", NAMED)
def test_published_patterns_run_on_the_kernels(name):
    base = with_patterns(NAMED[name])
    assert patterns.rule_of(base.spec) == SplitRule(name)
    texts = [text for text in TRICKY if text]
    expected = [piece.encode() for text in texts for piece in pieces(base, text)]
    assert encoder_of(base).pre_tokens(texts).tolist() == expected
