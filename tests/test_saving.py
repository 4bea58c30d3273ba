"""`save` and `to_hf`: what carries over, what is refused, and that nothing is lost."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
from format_checks import (
    LLAMA_STYLE,
    SHORT,
    assert_encodes_like,
    contents_of,
    hf_ids,
    model_bytes,
    small_content,
    write,
)
from hypothesis import given
from hypothesis import strategies as st
from support import GPT2, ROBERTA, SMOLLM, T5, byte_bpe, hub_file, loaded
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import tokexp
from tokexp import TokexpError, TokexpWarning, saving
from tokexp.formats import hf_json, sentencepiece_model
from tokexp.formats.folder import tokenizer_files
from tokexp.util import atomic

MODEL_FILES = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b"{}",
    "model.safetensors": b"weights",
    "checkpoint-1/tokenizer.json": b"not ours to touch",
}
STALE_FILES = {
    "tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer"},
    "special_tokens_map.json": {"pad_token": "[STALE]"},
    "added_tokens.json": {"[STALE]": 999},
    "chat_template.jinja": "stale",
    "additional_chat_templates/tools.jinja": "stale",
    "vocab.json": small_content()["model"]["vocab"],
    **dict.fromkeys(["merges.txt", "tokenizer.model", "tokenizer.model.v3", "tekken.json"], "stale"),
}


@pytest.fixture
def small():
    return tokexp.load(tokenizers.Tokenizer.from_str(json.dumps(small_content())))


@pytest.fixture
def pieces(tmp_path):
    return tokexp.load(write(tmp_path / "source", {"a.model": model_bytes(**LLAMA_STYLE)}))


@pytest.mark.filterwarnings("ignore:The fast tokenizer of google-t5")
@pytest.mark.parametrize("repo", [GPT2, ROBERTA, f"{SMOLLM}-Instruct", T5])
def test_settings_and_post_processor_carry_over_through_an_edit(tmp_path, repo):
    source, tok = AutoTokenizer.from_pretrained(repo), tokexp.add_special_tokens(loaded(repo), ["<|new|>"])
    for fast in (tok.to_hf(), AutoTokenizer.from_pretrained(tok.save(tmp_path))):
        for name in ("special_tokens_map", "chat_template", "padding_side", "model_max_length"):
            assert getattr(fast, name) == getattr(source, name)
        assert fast("Hello there", "again") == source("Hello there", "again")
        assert fast.get_vocab() == source.get_vocab() | {"<|new|>": len(source)}


def test_smollms_digit_splitter_survives_auto_tokenizer_beside_its_model(tmp_path):
    write(tmp_path, {"config.json": Path(hub_file(SMOLLM, "config.json")).read_bytes()})
    texts, original = ["a  1 and 2024", *SHORT], tokenizers.Tokenizer.from_file(hub_file(SMOLLM))
    auto = AutoTokenizer.from_pretrained(loaded(SMOLLM).save(tmp_path))
    assert auto(texts)["input_ids"] == hf_ids(original, texts, allow_special=True)
    original.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    assert auto.encode(texts[0]) != original.encode(texts[0]).ids


def test_llama3_keeps_its_special_ids_after_growing(tmp_path):
    tok = tokexp.add_words(loaded("example:llama3"), ["acetaminophenum"])
    auto = AutoTokenizer.from_pretrained(tok.save(tmp_path))
    assert (auto.bos_token_id, len(auto)) == (128_000, len(tok))
    assert auto.encode(" acetaminophenum") == [128_000, *tok.encode(" acetaminophenum")]
    assert_encodes_like(tok, auto.backend_tokenizer)


def test_a_special_token_that_unigram_finds_in_plain_text_is_reported(tmp_path):
    with pytest.warns(TokexpWarning, match="even with split_special_tokens.*'</s>' gives"):
        loaded(T5).save(tmp_path)


@pytest.mark.filterwarnings("ignore:transformers finds special tokens")
@pytest.mark.parametrize("kind", ["example:mistral", "tokenizer.json"])
def test_a_special_character_before_new_tokens_is_reported(kind, tmp_path):
    base = loaded("example:mistral")
    base = tokexp.add_special_tokens(base.to_hf() if kind == "tokenizer.json" else base, ["𐍈"])
    with pytest.warns(TokexpWarning, match="even with split_special_tokens.*'𐍈' gives"):
        tokexp.add_words(base, ["zzq"]).save(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).encode("𐍈", split_special_tokens=True)[-1] == 32_000


@pytest.mark.parametrize("token", ["Ġzq", tokenizers.AddedToken("zq", single_word=True)])
def test_an_added_token_that_ignore_merges_finds_is_reported(token, tmp_path):
    base = byte_bpe(ignore_merges=True)
    base.add_tokens([token])
    with pytest.warns(TokexpWarning, match="listed only to keep its id"):
        tokexp.add_words(base, ["ab"]).save(tmp_path)
    assert 256 not in base.encode("zq1 zq1").ids
    assert 256 in AutoTokenizer.from_pretrained(tmp_path).encode("zq1 zq1")


def test_beside_a_sentence_transformer_its_settings_stay(tmp_path):
    sentence_transformers = pytest.importorskip("sentence_transformers")
    name, text = "sentence-transformers/all-MiniLM-L6-v2", "the dose " * 200
    model = sentence_transformers.SentenceTransformer(name, device="cpu")
    model.tokenizer.truncation_side = "left"
    expected, new = model.encode("first " + text), tokexp.add_words(name, ["metformin"])
    tokexp.resize_embeddings(model[0].auto_model, name, new)
    model.save(str(tmp_path))
    again = sentence_transformers.SentenceTransformer(str(new.save(tmp_path, overwrite=True)), device="cpu")
    assert (again.max_seq_length, again.tokenizer.tokenize("metformin")) == (256, ["metformin"])
    assert again.encode("first " + text) == pytest.approx(expected, abs=1e-5)


def test_a_plain_save_does_not_import_torch_and_checks_the_class_that_auto_tokenizer_picks(tmp_path):
    code = "import sys, tokexp; tokexp.load(sys.argv[1]).save(sys.argv[2]); sys.exit('torch' in sys.modules)"
    write(tmp_path, {"base.json": small_content()})
    subprocess.run([sys.executable, "-c", code, tmp_path / "base.json", tmp_path / "out"], check=True)
    assert type(AutoTokenizer.from_pretrained(tmp_path / "out")) is PreTrainedTokenizerFast


def test_to_hf_gives_a_fresh_object_each_time(small):
    small.to_hf().add_tokens(["extra"])
    assert len(small.to_hf()) == len(small)


@pytest.mark.parametrize("name", ["tokenizer.json", "vocab.json", "spiece.model", "tokenizer_config.json"])
def test_no_tokenizer_is_replaced_without_overwrite(tmp_path, small, name):
    write(tmp_path, {name: b"mine"})
    with pytest.raises(TokexpError, match=rf"already holds a tokenizer \({name}\).*overwrite=True"):
        small.save(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: b"mine"}


def test_beside_a_model_stale_tokenizer_files_go_and_the_models_stay(tmp_path, small):
    folder = write(tmp_path / "model", MODEL_FILES)
    before = (folder / "model.safetensors").stat()
    small.save(folder)  # a model without a tokenizer needs no overwrite
    small.save(write(folder, STALE_FILES), overwrite=True)
    assert contents_of(folder) == MODEL_FILES | contents_of(small.save(tmp_path / "alone"))
    after = (folder / "model.safetensors").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_folder_can_be_loaded_edited_and_saved_over(tmp_path, small):
    tokexp.add_words(small.save(tmp_path), ["thing"]).save(tmp_path, overwrite=True)
    assert len(AutoTokenizer.from_pretrained(tmp_path).tokenize(" thing")) == 1


def qwen(folder):
    """A model folder whose tokenizer is just what Qwen2Tokenizer builds."""
    model = json.loads(byte_bpe(["1 2", "b c", "a b", "ab c"], ["<|endoftext|>"]).to_str())["model"]
    merges = "\n".join(map(" ".join, model["merges"]))
    write(
        folder, {"vocab.json": model["vocab"], "merges.txt": merges, "config.json": {"model_type": "qwen2"}}
    )
    return AutoTokenizer.from_pretrained(folder).backend_tokenizer


def test_beside_qwen2_an_unchanged_regex_saves(tmp_path):
    tok = tokexp.add_words(qwen(tmp_path), ["thing"])
    assert_encodes_like(
        tok, AutoTokenizer.from_pretrained(tok.save(tmp_path, overwrite=True)).backend_tokenizer
    )


@pytest.mark.parametrize("change", ["regex", "normalizer", "ignore_merges"])
def test_beside_qwen2_what_its_class_would_discard_is_kept(tmp_path, change):
    backend = qwen(tmp_path)
    if change == "regex":
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    elif change == "normalizer":
        backend.normalizer = tokenizers.normalizers.NFKC()
    else:
        backend.model.ignore_merges = True
    auto = AutoTokenizer.from_pretrained(tokexp.load(backend).save(tmp_path, overwrite=True))
    texts = [*SHORT, "abc", "12"]
    assert hf_ids(auto.backend_tokenizer, texts) == hf_ids(backend, texts)


@pytest.mark.parametrize("config", [{"model_type": "chatglm", "auto_map": {"AutoConfig": "code.Config"}}, {}])
def test_beside_a_model_that_transformers_does_not_know_no_code_runs(tmp_path, pieces, config):
    write(tmp_path / "model", {"config.json": config, "code.py": "raise SystemExit"})
    assert (pieces.save(tmp_path / "model") / "tokenizer.model").exists()


def test_files_that_give_other_ids_are_never_left_behind(tmp_path, small, pieces, monkeypatch):
    other_model = sentencepiece_model.parse(model_bytes(**LLAMA_STYLE))
    other_model.normalizer_spec.add_dummy_prefix = False
    monkeypatch.setattr(
        saving, "_contents", wrong_file(pieces, "tokenizer.model", other_model.SerializeToString())
    )
    with pytest.raises(TokexpError, match="because sentencepiece gives"):
        pieces.save(tmp_path / "out")
    monkeypatch.undo()
    content = hf_json.to_dict(small.spec)
    content["model"]["merges"].pop(1)
    monkeypatch.setattr(
        saving, "_contents", wrong_file(small, "tokenizer.json", json.dumps(content).encode())
    )
    with pytest.raises(TokexpError, match="because tokenizers gives"):
        small.save(tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def wrong_file(tok, name, data):
    contents = saving._contents(tok.spec) | {name: data}
    return lambda spec: contents


@pytest.mark.parametrize("target", [None, "", 5, "file", "file/below"])
def test_what_cannot_be_a_folder(tmp_path, small, monkeypatch, target):
    monkeypatch.chdir(write(tmp_path, {"file": b"kept"}))
    with pytest.raises(TokexpError, match=r"must be a path|is a file|Cannot write"):
        small.save(target)
    assert contents_of(tmp_path) == {"file": b"kept"}


def test_equal_inputs_give_equal_bytes_in_another_process(tmp_path):
    code = (
        "import sys, tokexp; base = tokexp.add_special_tokens(sys.argv[1], {'<b>', '<a>', '<c>'});"
        "tokexp.add_words(base, ['thing', 'other']).save(sys.argv[2])"
    )
    source = write(
        tmp_path / "source", {"a.model": model_bytes(user_defined_symbols=["<x>", "<y>"], **LLAMA_STYLE)}
    )
    subprocess.run(
        [sys.executable, "-c", code, source, tmp_path / "a"],
        check=True,
        env=os.environ | {"PYTHONHASHSEED": "1"},
    )
    here = tokexp.add_words(tokexp.add_special_tokens(source, {"<b>", "<a>", "<c>"}), ["thing", "other"])
    assert contents_of(here.save(tmp_path / "b")) == contents_of(tmp_path / "a")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_at_every_step_or_a_full_disk_leaves_the_old_files_or_the_new(tmp_path, small, pieces):
    model = pieces.save(write(tmp_path / "model", MODEL_FILES))
    old = contents_of(write(model, {"chat_template.jinja": "old"}))
    new = contents_of(small.save(tmp_path / "new"))
    script, out = Path(__file__).with_name("interrupted_saves.py"), tmp_path / "out"
    befores = [model, tmp_path / "absent", shutil.copytree(model, tmp_path / "windows")]
    subprocess.run([sys.executable, script, tmp_path / "new", out, *befores], check=True)

    mixed = {
        folder
        for folder in (out / "windows").iterdir()
        if contents_of(folder) not in (old, MODEL_FILES | new)
    }
    assert mixed
    for folder in mixed:  # the next write puts the old files back
        with pytest.raises(TokexpError, match="already holds"):
            small.save(folder)
        assert contents_of(folder) == old

    states = {folder: contents_of(folder) for folder in (out / "model").iterdir()}
    assert all(state in (old, MODEL_FILES | new) for state in states.values())
    assert all(states[folder] == old for folder in (out / "model").glob("full-*"))
    assert all(contents_of(folder) == new for folder in (out / "absent").glob("kill-*"))
    assert not list((out / "absent").glob("*full-*"))

    unfinished = [folder for folder in states if any(path.is_symlink() for path in folder.iterdir())]
    assert {states[folder] == old for folder in unfinished} == {True, False}
    for folder in {states[folder] == old: folder for folder in sorted(unfinished)}.values():
        expected = pieces if states[folder] == old else small
        assert tokexp.load(folder).spec.origin == expected.spec.origin
        assert AutoTokenizer.from_pretrained(folder).get_vocab() == expected.to_hf().get_vocab()
        with pytest.raises(TokexpError, match="already holds"):  # even a refused save tidies up
            small.save(folder)
        assert contents_of(folder) == states[folder]
        assert not any(path.is_symlink() or path.name == atomic.WORK for path in folder.iterdir())


@pytest.mark.parametrize(
    "vocabulary",
    [b'{"the": 12, "thing": 3}', b'{"word": "a"}\n{"word": "b"}\n', b'{"a": 0, "b": 1, "c": 2}'],
    ids=["word counts", "JSON Lines", "a speech model's alphabet"],
)
def test_a_users_files_with_a_tokenizers_names_stay(tmp_path, small, vocabulary):
    own = {
        "vocab.txt": b"the\nthing\n",
        "vocab.json": vocabulary,
        "merges.txt": b"branches to merge\n",
        "spm.model": model_bytes(**LLAMA_STYLE),
        "tokenizer.model.v1.backup": b"kept",
        "normalizer.json": b"{}",
    }
    saved = contents_of(small.save(write(tmp_path, {"vocab.txt": own["vocab.txt"]})))
    small.save(write(tmp_path, own), overwrite=True)
    assert contents_of(tmp_path) == saved | own


@pytest.mark.parametrize("with_json", [True, False])
@pytest.mark.parametrize("name", ["vocab.txt", "vocab.json", "spiece.model"])
def test_the_old_tokenizers_vocabulary_goes(tmp_path, small, pieces, name, with_json):
    wordpiece = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "a": 1}, unk_token="[UNK]"))
    content, main = {
        "vocab.txt": ("[UNK]\r\na\r\n", wordpiece.to_str()),
        "vocab.json": (small_content()["model"]["vocab"], small_content()),
        "spiece.model": (model_bytes(**LLAMA_STYLE), hf_json.to_text(pieces.spec)),
    }[name]
    folder = write(tmp_path / "old", {name: content} | ({"tokenizer.json": main} if with_json else {}))
    assert name not in contents_of(small.save(folder, overwrite=True))


def test_a_users_file_is_not_written_over_for_a_class(tmp_path):
    base = {"tokenizer.json": small_content(), "normalizer.json": {"colour": "color"}}
    write(tmp_path / "base", base | {"tokenizer_config.json": {"tokenizer_class": "WhisperTokenizer"}})
    folder = write(tmp_path / "out", {"normalizer.json": b"mine"})
    with pytest.raises(TokexpError, match=r"normalizer\.json is not part of a tokenizer"):
        tokexp.load(tmp_path / "base").save(folder, overwrite=True)
    assert contents_of(folder) == {"normalizer.json": b"mine"}


def test_templates_behind_a_link_stay_and_are_no_longer_read(tmp_path, small):
    shared, folder = write(tmp_path / "shared", {"tools.jinja": b"kept"}), small.save(tmp_path / "out")
    (folder / "additional_chat_templates").symlink_to(shared)
    assert AutoTokenizer.from_pretrained(small.save(folder, overwrite=True)).chat_template is None
    assert contents_of(shared) == {"tools.jinja": b"kept"}


@pytest.mark.parametrize("name", ["a\ud800", "a\udc80"])
def test_a_surrogate_in_the_path(tmp_path, small, name):
    with pytest.raises(TokexpError, match="surrogate"):
        small.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@given(
    name=st.sampled_from(["vocab.txt", "vocab.json", "merges.txt", "spm.model", "tiktoken.model"]),
    words=st.lists(st.text(st.characters(codec="utf-8", categories=["L"]), min_size=1), max_size=5),
    form=st.sampled_from(["\n".join, json.dumps, lambda words: json.dumps(dict.fromkeys(words, 3))]),
)
def test_no_word_list_is_taken_for_a_tokenizers_file(tmp_path_factory, name, words, form):
    assert tokenizer_files(write(tmp_path_factory.mktemp("words"), {name: form(words)})) == []
