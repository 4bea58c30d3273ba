"""Settings, special tokens and chat templates carry over as transformers reads them."""

import json

import pytest
from format_checks import small_content, write
from transformers import AutoTokenizer

import tokexp
from tokexp import TokexpError

CONFIG = "tokenizer_config.json"
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
OLD_STYLE = {"__type": "AddedToken", "content": "<mask>", "lstrip": True, "normalized": False}
TEMPLATES = [{"name": "default", "template": "A"}, {"name": "tool_use", "template": "B"}]
FOLDERS = {
    "roles": {CONFIG: GENERIC | {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}},
    "sides": {CONFIG: GENERIC | {"padding_side": "left", "truncation_side": "left", "model_max_length": 9}},
    "new tokens": {CONFIG: GENERIC | {"pad_token": "[PAD]", "additional_special_tokens": ["<b>", "<a>"]}},
    "token with flags": {CONFIG: GENERIC | {"mask_token": OLD_STYLE}},
    "ordinary token as padding": {CONFIG: GENERIC | {"pad_token": "!"}},
    "own roles": {CONFIG: GENERIC | {"extra_special_tokens": {"image_token": "<a>"}, "audio_token": "<b>"}},
    "roles and a list": {
        CONFIG: GENERIC
        | {"extra_special_tokens": {"image_token": "<a>"}, "additional_special_tokens": ["<b>"]}
    },
    "extra list": {CONFIG: GENERIC | {"extra_special_tokens": ["<a>", "</s>"]}},
    "token map": {CONFIG: GENERIC | {"eos_token": "<s>"}, "special_tokens_map.json": {"eos_token": "</s>"}},
    "added tokens file": {CONFIG: GENERIC, "added_tokens.json": {"<b>": 270, "<a>": 269}},
    "ignored add_bos_token": {CONFIG: GENERIC | {"bos_token": "<s>", "add_bos_token": False}},
    "template": {CONFIG: GENERIC | {"chat_template": "{{ 'é' }}\n"}},
    "named templates": {CONFIG: GENERIC | {"chat_template": TEMPLATES}},
    "template files": {
        CONFIG: GENERIC | {"chat_template": "old"},
        "chat_template.jinja": "<header>\r\n{{ 1 }}",
        "additional_chat_templates/rag.jinja": "C",
    },
}


def behaviour(fast):
    names = ["chat_template", "padding_side", "truncation_side", "model_max_length", "special_tokens_map"]
    ids = fast("the <mask> [PAD]!<a><b></s>", "Zürich")["input_ids"]
    return ids, fast.get_vocab(), sorted(fast.all_special_ids), [getattr(fast, name) for name in names]


@pytest.mark.parametrize("name", FOLDERS)
def test_to_hf_and_save_behave_as_the_source_does_in_transformers(tmp_path, name):
    source = write(tmp_path / "source", {"tokenizer.json": small_content(), **FOLDERS[name]})
    auto = AutoTokenizer.from_pretrained(source)
    for tok in (tokexp.load(source), tokexp.load(auto)):
        assert behaviour(tok.to_hf()) == behaviour(auto)
        saved = tok.save(tmp_path / "saved", overwrite=True)
        assert behaviour(AutoTokenizer.from_pretrained(saved)) == behaviour(auto)


def test_settings_that_run_code_or_name_files_are_dropped_and_others_kept(tmp_path):
    code = {"auto_map": {"AutoTokenizer": ["custom.Custom", None]}, "tokenizer_class": "Custom"}
    config = code | {"vocab_file": "/old/vocab.json", "legacy": False, "add_bos_token": True, "mine": [1]}
    write(tmp_path, {"tokenizer.json": small_content(), CONFIG: config, "custom.py": "raise SystemExit"})
    with pytest.warns(tokexp.TokexpWarning, match="custom.Custom.*never runs or copies"):
        saved = json.loads((tokexp.load(tmp_path).save(tmp_path / "out") / CONFIG).read_text())
    inputs = [
        "input_ids",
        "attention_mask",
    ]  # transformers 4 would add token_type_ids, which `generate` refuses
    assert saved == GENERIC | {"add_bos_token": True, "mine": [1], "model_input_names": inputs}


def test_special_tokens_past_the_listed_ones_stay_special(tmp_path):
    names = [f"<user {number}>" for number in range(5_010)]
    tok = tokexp.add_special_tokens(write(tmp_path, {"tokenizer.json": small_content()}), names)
    auto = AutoTokenizer.from_pretrained(tok.save(tmp_path / "out"))
    assert len(auto.extra_special_tokens) == 5_000
    assert auto.encode(names[-1], add_special_tokens=False) == [len(tok) - 1]
    assert auto.decode([len(tok) - 1], skip_special_tokens=True) == ""


@pytest.mark.parametrize(
    "config",
    [
        {"eos_token": 5},
        {"padding_side": None},
        {"chat_template": [1]},
        {"added_tokens_decoder": {"x": {}}},
        {"a": "\ud800"},
        "[]",
        "{",
    ],
)
def test_malformed_settings_name_their_file(tmp_path, config):
    with pytest.raises(TokexpError, match=CONFIG):
        tokexp.load(write(tmp_path, {"tokenizer.json": small_content(), CONFIG: config}))
