"""The verdict on llama.cpp, and what it rests on."""

import json
import unicodedata
from dataclasses import replace

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from llama_cpp_runs import HINDI, PLAIN, QWEN2, checkout, convert_vocabulary, llama_ids, program, trained
from support import GPT2, SMOLLM, TRICKY, byte_bpe, hub_file, loaded, texts, train_sentencepiece

import tokexp
from tokexp.deploy import check
from tokexp.encoding.patterns import FAMILIES
from tokexp.formats import rank_file
from tokexp.runtimes.llama_cpp import LlamaCppRuntime, builtins

pytest.importorskip("gguf")


@pytest.fixture(autouse=True)
def only_llama_cpp(monkeypatch):
    monkeypatch.setattr(check, "runtimes_for", lambda _: [LlamaCppRuntime()])


@pytest.fixture
def no_program(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "programs"))


def verdict(folder, **options):
    return tokexp.check_deployment(folder, **options).table.iloc[0]


def beside(folder, **config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def regexes(name):
    return *builtins.BUILT_IN[name].earlier, FAMILIES[builtins.BUILT_IN[name].family]


def is_known(text):
    """Whether llama.cpp's tables have every character, and its regexes fold case as those of `tokenizers`."""
    return "ſ" not in text and all(unicodedata.category(character) != "Cn" for character in text)


@pytest.mark.parametrize("name", builtins.BUILT_IN)
def test_each_built_in_regex_cuts_as_llama_tokenize_does(name, tmp_path):
    program("llama-tokenize")
    samples = []

    @settings(max_examples=5)
    @given(st.lists(texts, min_size=30, max_size=30))
    def collect(drawn):
        samples.extend(drawn)

    collect()
    samples += [form.format(chr(point)) for point in range(256) for form in ("a {} b", "!{0}{0}\n", "1{}a")]
    samples = [text for text in samples + TRICKY if is_known(text) and len(text) < 300]
    samples = [text for text in samples if name != "deepseek-v3" or "~" not in text]
    # Trained to the end, it has a token for each piece, so that any other cut gives other ids.
    tok = trained(samples, *regexes(name), size=50_000)
    backend = tok.to_hf().backend_tokenizer
    backend.model.ignore_merges = builtins.BUILT_IN[name].ignore_merges
    backend.save(str(tmp_path / "tokenizer.json"))
    file = tokexp.export_gguf(tmp_path, tmp_path / "vocabulary.gguf")
    assert file.pre_tokenizer == name
    text = "<|endoftext|>".join(samples)
    assert llama_ids(file, text, special=True) == backend.encode(text).ids


def test_the_tilde_is_named_unless_a_run_shows_that_it_is_cut_right(monkeypatch, tmp_path):
    program("llama-tokenize")
    tok = trained(["a ~ b"], *regexes("deepseek-v3"))
    file = tokexp.export_gguf(folder := tok.save(tmp_path / "saved"), tmp_path / "vocabulary.gguf")
    differs = llama_ids(file, "a ~ b") != tok.encode("a ~ b")
    assert ("tilde" in repr(file), "tilde" in verdict(folder)["reason"]) == (differs, differs)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.warns(tokexp.TokexpWarning, match="tilde"):
        tokexp.export_gguf(folder, file, overwrite=True)


def test_names_of_published_tokenizers():
    names = [builtins.name_of(loaded(source).spec) for source in (GPT2, SMOLLM, "example:llama3")]
    assert names == ["gpt-2", "smollm", "llama-bpe"]
    # 'llama-bpe' would turn ignore_merges on.
    assert builtins.name_of(replace(loaded("example:llama3").spec, ignore_merges=False)) == "dbrx"
    assert builtins.name_of(replace(loaded(GPT2).spec, ignore_merges=True)) == "gpt-2"


def test_unsupported_byte_level_tokenizers():
    lowered, spaced = byte_bpe(), byte_bpe()
    lowered.normalizer = tokenizers.normalizers.Lowercase()
    spaced.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
    for source, reason in [
        (lowered, "Lowercase"),
        (spaced, "no space"),
        (byte_bpe(extra=["abc"], ignore_merges=True), "'abc'"),
        (trained(HINDI, r"\S+"), "knows none"),
        (trained(HINDI, rank_file.O200K), "combining marks"),
        (tokexp.extend(trained(["the cat"], QWEN2), HINDI, 40, split="marks"), "'qwen35'"),
    ]:
        assert reason in builtins.unsupported_reason(tokexp.load(source).spec)


@pytest.mark.parametrize(
    ("options", "expected", "reason"),
    [
        ({}, "same", ""),
        ({"normalization_rule_name": "nfkc"}, "different", "a normalizer"),
        ({"byte_fallback": False}, "different", "byte fallback"),
        ({"user_defined_symbols": ["<x>"]}, "conditional", "'<x>'"),
        ({"model_type": "unigram"}, "conditional", "Unigram"),
    ],
)
def test_sentencepiece_settings(options, expected, reason, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(
        train_sentencepiece(HINDI, **PLAIN | options).serialized_model_proto()
    )
    found = verdict(tmp_path)
    assert found["verdict"] == expected and reason in found["reason"]


def test_without_the_program_the_verdict_is_inferred(no_program, tmp_path):
    for file in "tokenizer.json", "tokenizer_config.json":
        (tmp_path / file).symlink_to(hub_file(SMOLLM, file))
    assert verdict(tmp_path)[["verdict", "basis"]].tolist() == ["same", "inferred"]
    found = verdict(tokexp.add_words(trained(HINDI, QWEN2), ["zebra"]).save(tmp_path / "small"))
    assert found["verdict"] == "conditional" and "export_gguf" in found["reason"]


def test_a_broken_program_gives_no_verdict_of_same_and_no_file(no_program, tmp_path):
    (tmp_path / "programs").mkdir()
    (fake := tmp_path / "programs" / "llama-tokenize").write_text(
        "#!/bin/sh\necho 'error: too old' >&2; exit 1"
    )
    fake.chmod(0o755)
    folder = tokexp.load(train_sentencepiece(HINDI, **PLAIN)).save(tmp_path / "saved")
    found = verdict(folder)
    assert (found["verdict"], found["basis"]) == ("conditional", "inferred") and "too old" in found["reason"]
    with pytest.raises(tokexp.TokexpError, match="too old"):
        tokexp.export_gguf(folder, tmp_path / "vocabulary.gguf")
    assert not (tmp_path / "vocabulary.gguf").exists()


@pytest.mark.parametrize("regex", [rank_file.O200K, None], ids=["o200k", "marks"])
def test_a_run_shows_the_words_that_are_cut_at_their_marks(regex, tmp_path):
    program("llama-tokenize")
    tok = trained(HINDI, regex) if regex else tokexp.extend(trained(["a"], QWEN2), HINDI, 60, split="marks")
    found = verdict(tok.save(tmp_path))
    assert (found["verdict"], found["basis"]) == ("different", "run")
    assert ("As 'gpt-4o'" if regex else "runtime='llama.cpp'") in found["reason"]


def test_a_difference_that_only_the_corpus_holds_is_reported(tmp_path):
    """`tokenizers` takes the added token that starts first, and llama.cpp the one that is longest."""
    program("llama-tokenize")
    backend = byte_bpe(["t h"])
    backend.add_tokens(["xy", "yzz"])
    backend.save(str(tmp_path / "tokenizer.json"))
    assert verdict(tmp_path)["verdict"] == "conditional"
    found = verdict(tmp_path, corpus=["xyzz"])
    assert (
        found["verdict"] == "different"
        and "'xyzz' is [120, 258] instead of [257, 122, 122]" in found["reason"]
    )


@pytest.mark.parametrize(
    ("make", "expected", "reason"),
    [
        (lambda: tokexp.extend(loaded(SMOLLM), HINDI, 9), "same", "'smollm'"),
        (
            lambda: tokexp.extend(loaded(SMOLLM), HINDI, 9, split="marks", runtime="llama.cpp"),
            "conditional",
            "stops",
        ),
        # The converter turns the dummy prefix on.
        (lambda: train_sentencepiece(HINDI, **PLAIN, add_dummy_prefix=False), "conditional", "other ids"),
    ],
    ids=["keep", "marks", "sentencepiece"],
)
def test_a_checkouts_converter_is_run(tmp_path, make, expected, reason):
    source, _, _ = checkout(), program("llama-tokenize"), pytest.importorskip("torch")
    found = verdict(tokexp.load(make()).save(tmp_path), llama_cpp=source)
    assert (found["verdict"], found["basis"]) == (expected, "run") and reason in found["reason"]
    assert ("export_gguf" in found["reason"]) == (expected != "same")


def test_gemmas_bos_and_an_untied_head(tmp_path):
    tok = tokexp.load(train_sentencepiece(HINDI, **PLAIN, add_dummy_prefix=False))
    tok.to_hf().backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert "puts BOS" in verdict(tmp_path)["reason"]
    found = verdict(beside(tok.save(tmp_path / "saved"), model_type="openelm", tie_word_embeddings=False))
    assert found["verdict"] == "conditional" and "output head" in found["reason"]


def test_a_chat_marker_is_one_id_through_the_converter_as_it_comes(tmp_path):
    checkout(), program("llama-tokenize")
    transformers = pytest.importorskip("transformers")
    base = tokexp.load(train_sentencepiece(HINDI, **PLAIN, user_defined_symbols=["<start_of_turn>"]))
    tok = tokexp.add_special_tokens(base, ["<|tool|>"])
    folder = tok.save(tmp_path / "saved")
    transformers.LlamaConfig(vocab_size=len(tok), architectures=["LlamaForCausalLM"]).save_pretrained(folder)
    assert convert_vocabulary(folder, tmp_path / "stock.gguf").returncode == 0
    assert llama_ids(tmp_path / "stock.gguf", "<start_of_turn><|tool|>", special=True) == [3, len(base)]
