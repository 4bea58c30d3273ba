"""A converted SentencePiece model equals sentencepiece, or says where it cannot."""

import json

import pytest
import sentencepiece
from format_checks import LLAMA_STYLE, SHORT, model_bytes, random_texts, reported, write
from hypothesis import given, settings
from sentencepiece import sentencepiece_model_pb2
from support import LANGUAGES, T5, XLMR, hub_file, lines, shared, texts
from transformers import AutoTokenizer

import tokexp
from tokexp.formats import example_files, hf_json
from tokexp.formats import sentencepiece_gaps as gaps
from tokexp.runtimes import spm
from tokexp.spec import NORMAL, UNKNOWN, UNUSED

PLAIN = {"normalization_rule_name": "identity"}
OPTIONS = {
    "plain": PLAIN,
    "llama": LLAMA_STYLE,
    "no prefix": LLAMA_STYLE | {"add_dummy_prefix": False},
    "spaces kept": PLAIN | {"remove_extra_whitespaces": False},
    "suffix": PLAIN | {"treat_whitespace_as_suffix": True},
    "suffix, spaces kept": LLAMA_STYLE | {"treat_whitespace_as_suffix": True},
    "phrases": PLAIN | {"split_by_whitespace": False},
    "user-defined": LLAMA_STYLE | {"user_defined_symbols": ["<x>", "<x>y", "ing", "\n", "▁▁"]},
    "control": PLAIN | {"control_symbols": ["<x>"], "user_defined_symbols": ["(y"]},
    "moved ids": PLAIN | {"pad_id": 0, "eos_id": 1, "bos_id": -1, "unk_id": 2, "unk_surface": "??"},
}
TEXTS = SHORT + random_texts(400, ["<x>", "y", "(", "[REFERENCE_DOC_1]", "[INST]"])


def processor_of(data):
    return sentencepiece.SentencePieceProcessor(model_proto=data)


def ids_of(fast, texts):
    return fast(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]


def assert_equals(fast, processor, texts):
    ids = processor.encode(texts)
    assert ids_of(fast, texts) == ids
    assert fast.batch_decode(ids) == processor.decode(ids)


def model_in(folder):
    return processor_of((folder / "tokenizer.model").read_bytes())


def recorded(folder):
    return {each["cause"]: each for each in json.loads((folder / "tokexp.json").read_bytes())["differences"]}


def hand_made(pieces):
    """A BPE model of (piece, score, type) rows that adds no prefix."""
    proto = sentencepiece_model_pb2.ModelProto()
    proto.trainer_spec.model_type = proto.trainer_spec.BPE
    proto.normalizer_spec.add_dummy_prefix = False
    for piece, score, kind in [("<unk>", 0, UNKNOWN), ("▁", -9, NORMAL), ("a", -9, NORMAL), *pieces]:
        proto.pieces.add(piece=piece, score=score, type=kind)
    return processor_of(proto.SerializeToString())


@pytest.mark.filterwarnings("error::tokexp.TokexpWarning")
@pytest.mark.parametrize("name", ["mistral", "mistral-v3", "chatglm3"])
def test_real_bpe_models_are_exact(tmp_path, name):
    path = shared("tokenizers/chatglm3.model") if name == "chatglm3" else example_files.tokenizer_file(name)
    processor, tok = processor_of(path.read_bytes()), tokexp.load(path)
    spaces = [" " * before + "a" + " " * after for before in range(40) for after in (0, 1, 17, 33)]
    for fast in (tok.to_hf(), AutoTokenizer.from_pretrained(tok.save(tmp_path))):
        assert_equals(fast, processor, TEXTS + spaces)
    assert model_in(tmp_path).encode(TEXTS) == processor.encode(TEXTS)


def test_mistral_is_exact_on_real_text_in_every_language():
    path = example_files.tokenizer_file("mistral")
    sample = [line for language in LANGUAGES for line in lines(f"{language}.test")[:40]]
    assert_equals(tokexp.load(path).to_hf(), processor_of(path.read_bytes()), sample)


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
@pytest.mark.parametrize("name", OPTIONS)
def test_small_models_are_exact_but_for_unigrams_equal_paths(tmp_path, kind, name):
    processor = processor_of(model_bytes(model_type=kind, **OPTIONS[name]))
    with reported():
        auto = AutoTokenizer.from_pretrained(tokexp.load(processor).save(tmp_path))
    ids = processor.encode(TEXTS)
    assert model_in(tmp_path).encode(TEXTS) == ids
    assert auto.batch_decode(ids) == processor.decode(ids)
    if kind == "bpe":
        assert (ids_of(auto, TEXTS), recorded(tmp_path)) == (ids, {})
    else:
        assert list(map(sorted, ids_of(auto, TEXTS))) == list(map(sorted, ids))
        assert set(recorded(tmp_path)) <= {gaps.EQUAL_PATHS}


@pytest.fixture(scope="module")
def with_user_defined():
    processor = processor_of(model_bytes(**OPTIONS["user-defined"]))
    return tokexp.load(processor).to_hf(), processor


@settings(max_examples=200)
@given(texts)
def test_any_text_converts_exactly(with_user_defined, text):
    assert_equals(*with_user_defined, [text, "a"])


@pytest.mark.parametrize(("repo", "name"), [(T5, "spiece.model"), (XLMR, "sentencepiece.bpe.model")])
def test_real_unigram_models_differ_only_in_the_two_reported_ways(tmp_path, repo, name):
    processor = sentencepiece.SentencePieceProcessor(model_file=hub_file(repo, name))
    with reported() as messages:
        auto = AutoTokenizer.from_pretrained(tokexp.load(processor).save(tmp_path))
    assert set(recorded(tmp_path)) == {gaps.NORMALIZER, gaps.EQUAL_PATHS}
    for message, example in zip(messages, recorded(tmp_path).values(), strict=True):
        text = example["text"]
        assert repr(text) in message
        assert processor.encode(text) == example["expected"] != example["found"] == ids_of(auto, text)
    normalize = auto.backend_tokenizer.normalizer.normalize_str
    same = [text for text in [*TEXTS, "x</s>", "＜/s＞"] if normalize(text) == processor.normalize(text)]
    assert len(same) > 0.95 * len(TEXTS)
    ids = processor.encode(same)
    assert list(map(sorted, ids_of(auto, same))) == list(map(sorted, ids))
    assert auto.batch_decode(ids) == processor.decode(ids)
    assert model_in(tmp_path).encode(TEXTS) == processor.encode(TEXTS)


@pytest.mark.parametrize(
    ("cause", "pieces"),
    [
        (gaps.TIED_SCORES, [("b", -9, NORMAL), ("ab", -1, NORMAL), ("ba", -1, NORMAL)]),
        (gaps.MISSING_CHARACTER, [("aZ", -1, NORMAL)]),
        (gaps.UNUSED_PIECE, [("b", -9, NORMAL), ("ab", -1, UNUSED)]),
    ],
)
def test_what_a_list_of_merges_cannot_say_is_reported_with_a_true_example(tmp_path, cause, pieces):
    processor = hand_made(pieces)
    with reported() as messages:
        fast = tokexp.load(processor).to_hf()
        tokexp.load(processor).save(tmp_path)
    assert [cause in message for message in messages] == [True, True]
    example = recorded(tmp_path)[cause]
    assert processor.encode(example["text"]) == example["expected"] != ids_of(fast, example["text"])
    assert tokexp.load(tmp_path).encode(example["text"]) == example["expected"]


def test_a_user_defined_piece_that_the_normalizer_would_change_is_reported():
    with reported() as messages:
        tokexp.load(processor_of(model_bytes(user_defined_symbols=["²"]))).to_hf()
    assert any(gaps.SHIELDED_PIECE in message and "²" in message for message in messages)


def test_a_denormalizer_is_reported(tmp_path):
    rules = write(tmp_path, {"rules.tsv": "61\t41\n"}) / "rules.tsv"
    with reported() as messages:
        tokexp.load(processor_of(model_bytes(denormalization_rule_tsv=str(rules), **PLAIN))).to_hf()
    assert len(messages) == 1
    assert gaps.DENORMALIZER in messages[0]
    assert "'a' decodes as 'a' instead of 'A'" in messages[0]


def test_an_added_word_that_a_model_file_cannot_match_is_reported(tmp_path):
    data = model_bytes(**LLAMA_STYLE)
    write(tmp_path, {"tokenizer.model": data, "added_tokens.json": {"Qq": len(processor_of(data))}})
    with reported():
        saved = tokexp.load(tmp_path).save(tmp_path / "out")
    assert recorded(saved)[spm.ADDED_IN_TEXT]["text"] == "Qq"


def test_a_wrong_conversion_is_an_error_and_no_known_gap(monkeypatch):
    convert = hf_json.to_dict
    monkeypatch.setattr(hf_json, "to_dict", lambda spec: convert(spec) | {"normalizer": {"type": "NFC"}})
    with pytest.raises(tokexp.TokexpError, match="was not exported, because tokenizers gives"):
        tokexp.load(processor_of(model_bytes(**LLAMA_STYLE))).to_hf()
