from dataclasses import replace

import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from support import BERT, GPT2, ROBERTA, T5, TRICKY, byte_bpe, hub_file, loaded, texts
from transformers import AutoTokenizer

import tokexp
from tokexp import TokexpError, TokexpWarning, add_id_families, add_special_tokens
from tokexp.editing.special import family_id, family_of
from tokexp.formats.hf_json import to_tokenizers

P5 = {"extra_id": 100, "user_id": 50, "item_id": 50}
# What `tokenizers` cannot match on T5 is reported on every export, and tested with the conversion.
pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be exact on every text")


@pytest.fixture(scope="module", params=["spiece.model", "tokenizer.json"])
def p5(request):
    return add_id_families(loaded(hub_file(T5, request.param)), P5)


@pytest.mark.parametrize("source", ["example:llama3", "example:mistral", T5])
def test_special_tokens_follow_the_last_id_in_the_saved_files(source, tmp_path):
    base = loaded(source)
    tok, first = add_special_tokens(base, ["<tool>", "</tool>"]), len(base)
    assert tok.spec.tokens == (*base.spec.tokens, "<tool>", "</tool>")
    plain = [*TRICKY, "a<tool>b"]
    assert list(tok.encode_batch(plain)) == list(base.encode_batch(plain))
    ids = tok.encode("a<tool>b</tool>", allow_special=True)
    assert ids == [*base.encode("a"), first, *base.encode("b"), first + 1]

    auto = AutoTokenizer.from_pretrained(tok.save(tmp_path))
    assert auto.encode("a<tool>b</tool>", add_special_tokens=False) == ids
    assert "<tool>" in auto.all_special_tokens
    assert auto.decode([first], skip_special_tokens=True) == ""


@pytest.mark.parametrize("source", [GPT2, T5, BERT, "example:mistral"])
def test_tags_equal_those_of_add_tokens(source, tmp_path):
    names, text = ["<think>", "</think>", "?"], "So <think>a b</think> c<THINK>why?"
    reference = loaded(source).to_hf()
    reference.add_tokens(
        [tokenizers.AddedToken(name, normalized=source != "example:mistral") for name in names]
    )
    tok, ids = (
        add_special_tokens(loaded(source), names, special=False),
        reference.encode(text, add_special_tokens=False),
    )
    auto = AutoTokenizer.from_pretrained(tok.save(tmp_path))
    assert tok.encode(text) == auto.encode(text, add_special_tokens=False) == ids and len(tok) == len(
        reference
    )
    assert (
        "</think>"
        in auto.decode(ids, skip_special_tokens=True)
        == reference.decode(ids, skip_special_tokens=True)
    )
    assert tokexp.load(tmp_path).encode(text) == ids


def test_a_tag_takes_no_role():
    with pytest.raises(TokexpError, match="must be special"):
        add_special_tokens(byte_bpe(), {"eos_token": "<e>"}, special=False)


@pytest.mark.parametrize(("source", "old"), [(ROBERTA, 2), (T5, 1)])
def test_the_post_processor_writes_a_new_eos(source, old, tmp_path):
    base = loaded(source)
    auto = AutoTokenizer.from_pretrained(add_special_tokens(base, {"eos_token": "<eos>"}).save(tmp_path))
    expected = [
        len(base) if each == old else each
        for each in AutoTokenizer.from_pretrained(source)("a", "b").input_ids
    ]
    assert auto("a", "b").input_ids == expected and expected[-1] == auto.eos_token_id == len(base)


@pytest.mark.parametrize(
    ("role", "expected"), [("bos_token", "<n> a <x> <n> b <x>"), ("eos_token", "<x> a <n> <x> b <n>")]
)
def test_a_token_with_both_roles_changes_only_in_the_place_of_the_new_one(role, expected):
    library = byte_bpe()
    library.add_special_tokens(["<x>"])
    library.post_processor = tokenizers.processors.TemplateProcessing(
        "<x> $A <x>", "<x> $A <x> <x> $B <x>", [("<x>", 256)]
    )
    base = tokexp.Tokenizer(
        replace(tokexp.load(library).spec, config={"bos_token": "<x>", "eos_token": "<x>"})
    )
    assert (
        to_tokenizers(add_special_tokens(base, {role: "<n>"}).spec).encode("a", "b").tokens
        == expected.split()
    )


def test_sentencepiece_gets_control_pieces(tmp_path):
    add_special_tokens(loaded("example:mistral"), ["<tool>"]).save(tmp_path)
    processor = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "tokenizer.model"))
    assert processor.id_to_piece(32000) == "<tool>"
    assert processor.is_control(32000)
    assert processor.get_score(32000) == 0


@given(texts, texts)
def test_ids_equal_those_of_tokenizers_own_method(before, after):
    reference = byte_bpe(["< |", "a b"])
    tok = add_special_tokens(reference, ["<|>", "<|>a"])
    reference.add_special_tokens(["<|>", "<|>a"])
    text = f"{before}<|>{after}"
    assert tok.encode(text, allow_special=True) == reference.encode(text).ids


def test_a_name_that_is_special_already_keeps_its_id():
    tok = add_special_tokens(loaded(GPT2), ["<|endoftext|>", "<a>", "<a>"])
    assert len(tok) == 50258
    assert tok.changes.table[["action", "id"]].values.tolist() == [["added", 50257], ["skipped", 50256]]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["hello"], "ordinary token"),
        ([" hello"], "ordinary token"),
        (["é"], "ordinary token"),
        ("<tool>", "must be a list"),
        ([], "empty"),
        ([""], "1 to 4,096"),
        ([["<a>"]], "must be a str"),
        (["<\ud800>"], "surrogate"),
    ],
)
def test_bad_names(names, message):
    with pytest.raises(TokexpError, match=message):
        add_special_tokens(loaded(GPT2), names)


def test_a_name_that_is_a_word_gets_a_warning():
    with pytest.warns(TokexpWarning, match="inside longer words"):
        tok = add_special_tokens(byte_bpe(), ["sop"])
    assert 256 in tok.to_hf().encode("philosophy")


@pytest.mark.parametrize(("source", "family"), [(GPT2, "café"), ("example:mistral", "user▁id")])
def test_a_name_that_transformers_garbles_gets_a_warning(source, family):
    name = f"<{family}_0>"
    for edit, argument in ((add_special_tokens, [name]), (add_id_families, {family: 1})):
        with pytest.warns(TokexpWarning, match="decode intact"):
            tok = edit(loaded(source), argument)
    assert tok.to_hf().decode([len(tok) - 1]) != name


def test_p5_layout(p5):
    assert len(p5) == 32200
    assert [family_id(p5, family, 0) for family in P5] == [32099, 32149, 32199]
    for family, last in zip(P5, (32099, 32149, 32199), strict=True):
        for number in range(P5[family]):
            assert family_id(p5, family, number) == last - number
            assert family_of(p5, last - number) == (family, number)
    assert family_of(p5, 1) is None
    assert p5.encode("a<user_id_3>b", allow_special=True) == [3, 9, 32146, 3, 115]


def test_a_number_past_the_end_is_no_other_familys_id(p5):
    with pytest.raises(TokexpError, match=r"no <user_id_50>.*<user_id_0> to <user_id_49>"):
        family_id(p5, "user_id", 50)
    with pytest.raises(TokexpError, match="number"):
        family_id(p5, "user_id", -1)
    with pytest.raises(TokexpError, match="not an id"):
        family_of(p5, 32200)
    assert max(p5.encode("<user_id_50><user_id_03>", allow_special=True)) < 32000
    assert max(p5.encode("<user_id_3>")) < 32000


def test_p5_after_saving(p5, tmp_path):
    auto = AutoTokenizer.from_pretrained(p5.save(tmp_path))
    assert auto("a<user_id_3>b").input_ids == [3, 9, 32146, 3, 115, 1]
    assert auto("a", "b").input_ids == [3, 9, 1, 3, 115, 1]
    assert auto.convert_ids_to_tokens([32000, 32100, 32199]) == [
        "<extra_id_99>",
        "<user_id_49>",
        "<item_id_0>",
    ]
    assert max(auto("<user_id_3>", split_special_tokens=True).input_ids) < 32000
    assert family_id(tmp_path, "item_id", 49) == 32150


def test_any_names_and_a_size_of_zero():
    tok = add_id_families(byte_bpe(), {"shop": 2, "none": 0, "shop_1": 1})
    assert tok.spec.tokens[256:] == ("<shop_1>", "<shop_0>", "<shop_1_0>")
    assert family_of(tok, 258) == ("shop_1", 0)
    with pytest.raises(TokexpError, match="no <none_0>"):
        family_id(tok, "none", 0)


def test_a_base_with_bos_gets_no_t5_template():
    tok = add_id_families(tokexp.formats.example_files.tokenizer_file("mistral"), {"user_id": 1})
    assert tok.model_inputs([""])["input_ids"].tolist() == [[]]


def test_a_family_survives_later_edits():
    base = add_id_families(byte_bpe(), {"user_id": 3})
    later = tokenizers.Tokenizer.from_str(tokexp.add_words(base, ["word"]).to_hf().backend_tokenizer.to_str())
    assert later.token_to_id("<user_id_0>") == family_id(later, "user_id", 0) == 258


@pytest.mark.parametrize(
    ("families", "message"),
    [
        ({"extra_id": 50}, "already has 100 tokens from <extra_id_0> to <extra_id_99>"),
        ({"extra_id": 0}, "conflicts"),
        ({"user_id": -1}, "size of 'user_id'"),
        ({"user_id": 2.0}, "whole number"),
        ({"user_id": 10**12}, "limit"),
        ({"<user>": 1}, "cannot name a family"),
        (["user_id"], "must be a dict"),
    ],
)
def test_bad_families(families, message):
    with pytest.raises(TokexpError, match=message):
        add_id_families(loaded(T5), families)
