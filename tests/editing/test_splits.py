import json
import warnings

import pytest
import tiktoken
import tokenizers
from edit_checks import assert_grew_soundly, extend, sample, small
from support import TRICKY, byte_bpe
from tokenizers import Regex, pre_tokenizers

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.encoding.patterns import FAMILIES, SplitRule, regex
from tokexp.tokenizer import encoder_of

TINY = tokexp.load(byte_bpe())


def with_pattern(pattern):
    base = byte_bpe()
    stages = [
        pre_tokenizers.Split(Regex(pattern), "isolated"),
        pre_tokenizers.ByteLevel(False, use_regex=False),
    ]
    base.pre_tokenizer = pre_tokenizers.Sequence(stages)
    return tokexp.load(base)


def pieces(tok, text):
    cut = tok.to_hf().backend_tokenizer.pre_tokenizer.pre_tokenize_str(text)
    return [text[start:end] for _, (start, end) in cut]


@pytest.mark.parametrize(
    ("family", "split"),
    [("gpt2", "marks"), ("llama3", "marks"), *((name, "phrases") for name in FAMILIES if name != "deepseek")],
)
def test_the_new_regex_runs_alike_in_tokenizers_tiktoken_and_the_kernels(family, split, tmp_path):
    base, held_out = with_pattern(regex(SplitRule(family))), [*sample("hi")[400:500], *TRICKY]
    new = extend(base, sample("hi")[:400], 500, split=split, protect=["A word: नहीं है."])
    assert_grew_soundly(base, new, held_out)
    folder = new.save(tmp_path / "new")
    assert encoder_of(new).jitted and encoder_of(tokexp.load(folder)).jitted

    saved = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    pattern = saved["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]
    ranks = {new.token_bytes(index): index for index in range(len(new))}
    library = tiktoken.Encoding("new", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    assert list(map(library.encode, held_out)) == list(new.encode_batch(held_out))


@pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")
@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("keep", ["क", "ा", " क", "ी", " to", " be"]),
        ("marks", ["का", " की", " to", " be"]),
        ("phrases", ["का की", " to", " be"]),
    ],
)
def test_where_each_split_cuts(split, expected):
    new = extend(TINY, ["का की"] * 30 + ["a b"], 3, split=split)
    assert pieces(new, "का की to be") == expected
    assert any("further training" in note for note in new.changes.notes) == (split != "keep")


def test_a_widened_split_stays_widened_and_gains_scripts():
    hindi = extend(TINY, ["का की"], 2, split="phrases")
    kept = extend(hindi, ["abc"], 1)
    both = extend(kept, ["α β"], 1, split="phrases")
    assert pieces(kept, "का की,α β") == ["का की", ",", "α", " β"] and not kept.changes.notes
    assert pieces(both, "का की,α β") == ["का की", ",", "α β"]


def test_a_phrase_is_learned_as_soon_as_it_saves_more_than_a_word():
    new = extend(byte_bpe(["Ġ b"]), ["a b"] * 3 + ["cd"] * 4 + ["ef"] * 2, 3, split="phrases")
    assert [row.text for row in new.changes.rows] == ["cd", "a b", "ef"]


def test_a_phrase_never_takes_the_letters_of_a_word():
    # In one stage, "a" + " " (5 times) would go before " " + "b" and " " + "c", and split those words.
    new = extend(TINY, ["a b"] * 3 + ["a c"] * 2, 4, split="phrases")
    assert [row.text for row in new.changes.rows] == [" b", "a b", " c", "a c"]


def test_the_metaspace_decoder_loses_no_space_inside_a_first_token():
    base = tokenizers.Tokenizer(tokenizers.models.BPE({"▁": 0, "a": 1}, []))
    base.pre_tokenizer, base.decoder = pre_tokenizers.Metaspace(split=False), tokenizers.decoders.Metaspace()
    corpus = ["a a", "a    a"]
    for split in "keep", "phrases":
        library = extend(base, corpus, 1 + (split == "phrases"), split=split).to_hf().backend_tokenizer
        assert [library.decode(library.encode(text).ids) for text in corpus] == corpus
    assert extend(base, ["a a"], 2, split="phrases").id_to_token(3) == "▁a▁a"


def test_patterns_that_cannot_be_widened():
    with pytest.raises(TokexpError, match='Use split="keep"'):
        extend(with_pattern(r"\S+|\s+"), ["abc"], 1, split="phrases")
    words = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1}, []))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    with pytest.raises(TokexpError, match="must cut at spaces"):
        extend(words, ["ab ab"], 1, split="phrases")


def test_an_unknown_pattern_can_be_kept():
    base = with_pattern(r"\S+|\s+")
    assert len(extend(base, ["a1!"], 2).encode("a1!")) == 1


def test_keep_warns_of_the_cuts_at_marks():
    with pytest.warns(TokexpWarning, match=r'combining marks.*split="marks"'):
        extend(small("bytes"), sample("hi"), 600)


def test_keep_warns_when_words_are_single_tokens_already():
    with pytest.warns(TokexpWarning, match=r'more than 10\.0%.*split="phrases"'):
        extend(byte_bpe(["Ġ a"]), ["bc" + " a" * 8], 1)  # ten tokens in nine pre-tokens


@pytest.mark.parametrize(
    ("kind", "language", "split"),
    [("bytes", "el", "keep"), ("bytes", "hi", "marks"), ("sentencepiece", "hi", "keep")],
)
def test_no_warning_where_there_is_room(kind, language, split):
    with warnings.catch_warnings(action="error"):
        tokexp.extend(small(kind), sample(language), 600, split=split)
