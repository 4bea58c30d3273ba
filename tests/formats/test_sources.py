"""Every kind of source encodes as its own library does."""

import json
import shutil
from pathlib import Path

import pytest
import sentencepiece
import tiktoken
import tokenizers
from format_checks import (
    LLAMA_STYLE,
    PATTERN,
    SHORT,
    assert_encodes_like,
    model_bytes,
    rank_text,
    small_content,
    small_ranks,
    write,
)
from support import GPT2, ROBERTA, SMOLLM, T5, XLMR, byte_bpe, hub_file, loaded
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerFast

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.formats import example_files

pytestmark = pytest.mark.filterwarnings("error::tokexp.TokexpWarning", "ignore:The fast tokenizer")


def copied(repo, names, folder):
    for name in names:
        shutil.copyfile(hub_file(repo, name), folder / name)
    return folder


def encoding(ranks=None, specials=None):
    ranks = ranks or small_ranks()
    return tiktoken.Encoding("small", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=specials or {})


@pytest.mark.parametrize("repo", [GPT2, ROBERTA, SMOLLM])
def test_a_hub_id_follows_its_tokenizer_json(repo):
    backend = tokenizers.Tokenizer.from_file(hub_file(repo))
    assert_encodes_like(loaded(repo), backend)
    assert (loaded(repo).spec.name, len(loaded(repo))) == (repo, backend.get_vocab_size())


@pytest.mark.parametrize("as_strings", [False, True])
@pytest.mark.parametrize("name", ["tokenizer.json", "mine.json", "download"])
def test_merges_as_strings_or_pairs_under_any_file_name(tmp_path, as_strings, name):
    content = small_content()
    if as_strings:
        content["model"]["merges"] = ["#version: 0.2", *map(" ".join, content["model"]["merges"])]
    path = write(tmp_path, {name: content}) / name
    for source in (path, str(path)):
        assert_encodes_like(tokexp.load(source), tokenizers.Tokenizer.from_file(str(path)))


def test_tokenizer_json_wins_in_a_folder(tmp_path):
    write(tmp_path, {"tokenizer.json": small_content(), "tokenizer.model": model_bytes(), "vocab.json": "{"})
    assert tokexp.load(tmp_path).spec.origin == "hf"
    assert tokexp.load(tmp_path / "tokenizer.model").spec.origin == "sentencepiece"


def test_two_models_in_a_folder_need_a_choice_but_a_macos_companion_does_not(tmp_path):
    write(tmp_path, {"a.model": model_bytes(), "._a.model": b"\0\5\x16\7"})
    assert tokexp.load(tmp_path).spec.origin == "sentencepiece"
    with pytest.raises(TokexpError, match=r"a\.model and b\.model"):
        tokexp.load(write(tmp_path, {"b.model": model_bytes()}))


@pytest.mark.parametrize("source", ["", "vocab.json", "merges.txt"])
def test_vocab_and_merges_alone_are_gpt2(tmp_path, source):
    tok = tokexp.load(copied(GPT2, ["vocab.json", "merges.txt"], tmp_path) / source)
    assert_encodes_like(tok, tokenizers.Tokenizer.from_file(hub_file(GPT2)))


def test_vocab_and_merges_take_their_class_from_the_model_type(tmp_path):
    copied(ROBERTA, ["vocab.json", "merges.txt", "config.json"], tmp_path)
    tok, auto = tokexp.load(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    assert_encodes_like(tok, auto.backend_tokenizer)
    assert tok.to_hf()("a <mask>", "b")["input_ids"] == auto("a <mask>", "b")["input_ids"]


def test_vocab_and_merges_of_qwen_get_its_regex_and_added_tokens(tmp_path):
    model = small_content()["model"]
    added = {"266": {"content": "<|endoftext|>", "special": True}, "267": {"content": "<tool>"}}
    config = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    merges = "\n".join(map(" ".join, model["merges"]))
    write(tmp_path, {"vocab.json": model["vocab"], "merges.txt": merges, "tokenizer_config.json": config})
    tok = tokexp.load(tmp_path)
    assert tok.encode("12<tool>") == [ord("1"), ord("2"), 267]
    assert_encodes_like(tok, AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer)


def test_a_class_builds_its_post_processor_from_the_added_tokens(tmp_path):
    model = small_content()["model"]
    names = ["<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"]
    added = {str(index): {"content": name, "special": True} for index, name in enumerate(names, 266)}
    config = {"tokenizer_class": "WhisperTokenizer", "added_tokens_decoder": added}
    merges = "\n".join(map(" ".join, model["merges"]))
    write(tmp_path, {"vocab.json": model["vocab"], "merges.txt": merges, "tokenizer_config.json": config})
    assert tokexp.load(tmp_path).to_hf().encode("a") == [267, 268, ord("a"), 266]


def test_the_files_that_a_tokenizers_model_saves_under_a_prefix(tmp_path):
    backend = byte_bpe(["t h", "th e"])
    vocab, _ = backend.model.save(str(tmp_path), "mine")
    assert_encodes_like(tokexp.load(vocab), backend)


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_a_sentencepiece_model_as_file_folder_and_object(tmp_path, kind):
    data = model_bytes(model_type=kind)
    processor = sentencepiece.SentencePieceProcessor(model_proto=data)
    for source in (write(tmp_path, {"spm.model": data}), tmp_path / "spm.model", processor):
        assert list(tokexp.load(source).encode_batch(SHORT)) == processor.encode(SHORT)


def test_a_llama_folder_without_tokenizer_json_gets_bos_and_its_added_tokens(tmp_path):
    data = model_bytes(**LLAMA_STYLE)
    processor = sentencepiece.SentencePieceProcessor(model_proto=data)
    config = {"tokenizer_class": "LlamaTokenizer", "pad_token": "[PAD]"}
    added = {"[PAD]": len(processor)}
    write(tmp_path, {"tokenizer.model": data, "tokenizer_config.json": config, "added_tokens.json": added})
    fast = tokexp.load(tmp_path).to_hf()
    assert fast(" the dose")["input_ids"] == processor.encode(" the dose", add_bos=True)
    assert (fast.pad_token_id, fast.padding_side) == (len(processor), "left")


@pytest.mark.parametrize("names", [["config.json"], ["config.json", "tokenizer_config.json"]])
def test_a_t5_folder_without_tokenizer_json_has_the_ids_of_transformers(tmp_path, names):
    copied(T5, ["spiece.model", *names], tmp_path)
    auto = AutoTokenizer.from_pretrained(tmp_path)
    # Unlike sentencepiece, that class finds </s> in plain text.
    with pytest.warns(TokexpWarning, match="T5Tokenizer gives .* for '</s>'"):
        fast = tokexp.load(tmp_path).to_hf()
    assert fast.get_vocab() == auto.get_vocab()
    assert fast("a <extra_id_3> b", "c")["input_ids"] == auto("a <extra_id_3> b", "c")["input_ids"]


def test_xlm_rs_model_file_has_sentencepieces_ids_alone_and_the_models_beside_its_config(tmp_path):
    file = copied(XLMR, ["sentencepiece.bpe.model"], tmp_path) / "sentencepiece.bpe.model"
    assert tokexp.load(file).encode("Hello") == [35377]
    copied(XLMR, ["config.json"], tmp_path)
    theirs = tokenizers.Tokenizer.from_file(hub_file(XLMR)).encode("Hello, wörld", add_special_tokens=False)
    assert tokexp.load(file).encode("Hello, wörld") == theirs.ids
    with pytest.raises(TokexpError, match="numbers its pieces differently"):
        tokexp.load(file.rename(tmp_path / "other.model"))


def test_wav2vec2_is_refused_by_name_as_a_folder_an_object_and_each_file(tmp_path):
    vocab = {token: index for index, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", "E", "T"])}
    files = {"vocab.json": vocab, "tokenizer_config.json": {}, "config.json": {"model_type": "wav2vec2"}}
    write(tmp_path, files | {"preprocessor_config.json": {}})
    for source in tmp_path, AutoTokenizer.from_pretrained(tmp_path), *tmp_path.iterdir():
        with pytest.raises(TokexpError, match=r"not support Wav2Vec2CTCTokenizer.*tiktoken\.$"):
            tokexp.load(source)
    with pytest.raises(TokexpError, match="wav2vec2"):
        tokexp.load(write(tmp_path / "alone", {"vocab.json": vocab}))


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("ByT5", {}),
        ("Speech2Text", {"sentencepiece.bpe.model": None}),
        ("BioGpt", {"vocab.json": {"a": 0, "b": 1, "ab": 2}, "merges.txt": "a b\n"}),
        ("Esm", {"vocab.txt": "<unk>\nL\nA\n"}),
    ],
)
def test_other_python_tokenizers_are_refused_by_name(tmp_path, name, files):
    write(tmp_path, {file: content or model_bytes() for file, content in files.items()})
    write(tmp_path, {"tokenizer_config.json": {"tokenizer_class": f"{name}Tokenizer"}})
    for source in tmp_path, *tmp_path.iterdir():
        with pytest.raises(TokexpError, match=f"not support {name}Tokenizer"):
            tokexp.load(source)


@pytest.mark.parametrize("name", ["tokenizer.model", "small.tiktoken"])
def test_a_rank_file_alone_and_in_a_folder(tmp_path, name):
    write(tmp_path, {name: rank_text(small_ranks())})
    for source in (tmp_path, tmp_path / name):
        tok = tokexp.load(source, pattern=PATTERN)
        assert list(tok.encode_batch(SHORT)) == encoding().encode_ordinary_batch(SHORT, num_threads=1)


def test_special_tokens_beside_a_rank_file_keep_ids_with_gaps(tmp_path):
    added = {"270": {"content": "<|a|>", "special": True}, "300": {"content": "<|b|>", "special": True}}
    config = {"added_tokens_decoder": added}
    write(tmp_path, {"tiktoken.model": rank_text(small_ranks()), "tokenizer_config.json": config})
    assert tokexp.load(tmp_path, pattern=PATTERN).to_hf().encode("<|b|><|a|>") == [300, 270]


def test_a_live_tiktoken_encoding_with_gaps_among_its_ids(tmp_path):
    live = encoding(small_ranks() | {b"er": 280}, {"<|end|>": 270, "<|far|>": 300})
    tok, text = tokexp.load(live), "the tester<|end|> 1234<|far|>"
    assert len(tok) == live.n_vocab
    assert tok.encode(text) == live.encode_ordinary(text)
    assert tok.encode(text, allow_special=True) == live.encode(text, allowed_special="all")
    auto = AutoTokenizer.from_pretrained(tok.save(tmp_path))
    assert auto.encode(text) == live.encode(text, allowed_special="all")


def test_tiktoken_special_tokens_that_share_an_id_keep_the_first_name():
    with pytest.warns(TokexpWarning, match="share the id 270"):
        tok = tokexp.load(encoding(specials={"<|end|>": 270, "<|reserved|>": 270}))
    assert tok.id_to_token(270) == "<|end|>"


def test_live_tokenizers_objects_are_copied_and_left_alone():
    backend = tokenizers.Tokenizer.from_str(json.dumps(small_content()))
    backend.enable_truncation(3)
    before, tok = backend.to_str(), tokexp.load(backend)
    assert_encodes_like(tok, backend)
    assert backend.to_str() == before
    wrapped = tokenizers.ByteLevelBPETokenizer(add_prefix_space=True, lowercase=True)
    wrapped.train_from_iterator(SHORT, vocab_size=300, show_progress=False)
    assert_encodes_like(tokexp.load(wrapped), wrapped)


def test_a_live_transformers_tokenizer_is_taken_as_it_is_now():
    fast = PreTrainedTokenizerFast(tokenizer_object=byte_bpe(["t h"]), eos_token="</s>")
    fast.add_special_tokens({"pad_token": "[PAD]"})
    fast.add_tokens(["aspirin"])
    fast.padding_side, fast.chat_template = "left", "{{ messages[0].content }}"
    fast(["a", "a long text"], padding=True, truncation=True, max_length=2)  # stays behind in its backend
    tok = tokexp.load(fast)
    assert_encodes_like(tok, fast.backend_tokenizer)
    assert tok.spec.pipeline["truncation"] is tok.spec.pipeline["padding"] is None
    again = tok.to_hf()
    assert (again.padding_side, again.chat_template) == ("left", fast.chat_template)
    assert again.special_tokens_map == fast.special_tokens_map


def test_the_llama3_example_has_its_makers_ids():
    tok = loaded("example:llama3")
    assert (len(tok), len(tok.spec.merges)) == (128_256, 280_147)
    assert tok.encode("<|begin_of_text|>Hello world<|eot_id|>", allow_special=True) == [
        128000,
        9906,
        1917,
        128009,
    ]


@pytest.mark.parametrize("name", ["llama3", "llama4"])
def test_the_llama_examples_agree_with_their_makers_code(name):
    module = pytest.importorskip(f"llama_models.{name}.tokenizer")
    theirs = module.Tokenizer(Path(example_files.tokenizer_file(name)))
    tok = loaded(f"example:{name}")
    assert {token.content: token.id for token in tok.spec.added} == theirs.special_tokens
    assert list(tok.encode_batch(SHORT)) == list(map(theirs.model.encode_ordinary, SHORT))


def test_a_missing_example_package_names_the_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(TokexpError, match=r"llama-models.*'examples'"):
        tokexp.load("example:llama3")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "Cannot load a tokenizer from None"),
        (b"gpt2", "Give a path"),
        ("", "not a file or a folder"),
        ("no/such/folder", "not a file or a folder"),
        ("tokenizer.json", "not a file or a folder"),
        ("a\0b", "not a file or a folder"),
        (Path("missing"), "not a file or a folder"),
        (Path("x" * 5000), "not a file or a folder"),
        ("example:hi", "Choose one of example:llama3"),
        (sentencepiece.SentencePieceProcessor(), "has no model"),
        (ByT5Tokenizer(), "Python code of its own"),
        (tokenizers.Tokenizer(tokenizers.models.WordLevel()), "WordLevel"),
        (tokenizers.Tokenizer(tokenizers.models.BPE()), "vocabulary is empty"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_source(source, cause):
    with pytest.raises(TokexpError, match=cause):
        tokexp.load(source)


def test_a_pattern_is_only_for_rank_files(tmp_path):
    write(tmp_path, {"tokenizer.json": small_content(), "a.model": model_bytes()})
    for source in (tmp_path, tmp_path / "a.model", "example:mistral", byte_bpe()):
        with pytest.raises(TokexpError, match="pattern is for tiktoken rank files"):
            tokexp.load(source, pattern=PATTERN)
