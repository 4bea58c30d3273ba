"""tokexp.json gives back the tokenizer that was saved, and is never applied to other files."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from format_checks import (
    LLAMA_STYLE,
    PATTERN,
    SHORT,
    assert_encodes_like,
    contents_of,
    model_bytes,
    rank_text,
    reported,
    small_content,
    small_ranks,
    write,
)
from support import XLMR, loaded
from transformers import AutoTokenizer

import tokexp
from tokexp import TokexpError, TokexpWarning

pytestmark = pytest.mark.filterwarnings("error::tokexp.TokexpWarning")

CHAT = [{"role": "user", "content": "the dose"}]
EDITS = {
    "none": lambda base: base,
    "special tokens": lambda base: tokexp.add_special_tokens(base, ["<|a|>"]),
    "words after special tokens": lambda base: tokexp.add_words(
        tokexp.add_special_tokens(base, ["<|a|>"]), ["zebra"]
    ),
    "prune": lambda base: tokexp.prune(base, ["the thing"], 2),
}


def base_of(origin, folder):
    content = {
        "hf": small_content(),
        "tiktoken": rank_text(small_ranks()),
        "sentencepiece": model_bytes(**LLAMA_STYLE),
    }
    path = write(folder, {"base": content[origin]}) / "base"
    return tokexp.load(path, pattern=PATTERN if origin == "tiktoken" else None)


@pytest.fixture
def glm(tmp_path):
    return tokexp.chatglm3(base_of("sentencepiece", tmp_path)).save(tmp_path / "glm")


def rewrite(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes, indent=4, sort_keys=True))


@pytest.mark.parametrize("origin", ["hf", "tiktoken", "sentencepiece"])
@pytest.mark.parametrize("edit", EDITS)
def test_a_saved_tokenizer_comes_back_whole_and_saves_the_same_bytes(tmp_path, origin, edit):
    tok = EDITS[edit](base_of(origin, tmp_path))
    again = tokexp.load(tok.save(tmp_path / "a"))
    for name in {each.name for each in fields(tok.spec)} - {"name", "pipeline", "config", "sentencepiece"}:
        np.testing.assert_equal(getattr(again.spec, name), getattr(tok.spec, name), name)
    assert [step["edit"] for step in again.recipe] == [step["edit"] for step in tok.recipe]
    assert (again.spec.name, again.changes.id_map) == ("a", tok.changes.id_map)
    assert list(again.encode_batch(SHORT)) == list(tok.encode_batch(SHORT))
    assert again.decode(range(len(tok))) == tok.decode(range(len(tok)))
    assert contents_of(again.save(tmp_path / "b")) == contents_of(tmp_path / "a")


PRIVATE_EDITS = {
    "extend": lambda base, file: tokexp.extend(base, file, 5, exclude=[" Okonkwo"], protect=["Okonkwo 2010"]),
    "languages": lambda base, file: tokexp.extend(base, {"Okonkwo": file, "el": ["καλή μέρα"] * 9}, 5),
    "replace": lambda base, file: tokexp.replace(base, file, 1, keep=["the thing 12 é"]),
    "prune": lambda base, file: tokexp.prune(tokexp.add_words(base, ["Okonkwo"]), file, 14),
    "graft": lambda base, file: tokexp.graft(base, tokexp.train_donor(file, 12), 1),
    "add_words": lambda base, file: tokexp.add_words(base, ["zebra", "Okonkwo, Ada"]),
}


@pytest.mark.parametrize("edit", PRIVATE_EDITS)
def test_the_manifest_holds_no_text_file_name_hash_or_absent_token(tmp_path, edit):
    """It is the same for a corpus under another name, whose documents differ only in unlearned text."""
    manifests = []
    for name, code in ("Okonkwo", "4"), ("Adichie", "7"):
        corpus = "\n".join(["zebra quartz zebra"] * 30 + [code])
        write(tmp_path, {f"{name}.json": small_content(), f"{name}.txt": corpus})
        with reported():
            tok = PRIVATE_EDITS[edit](tmp_path / f"{name}.json", tmp_path / f"{name}.txt")
        manifests.append((tok.save(tmp_path / name) / "tokexp.json").read_text(encoding="utf-8"))
    rows = json.loads(manifests[0])["changes"]["rows"]
    assert all(tok.id_to_token(index) == token for _, token, _, index, _ in rows)
    assert manifests[0] == manifests[1]
    assert "Okonkwo" not in manifests[0] or any("Okonkwo" in row[1] for row in rows)


def test_saving_an_old_folder_again_drops_what_it_leaked_and_keeps_its_budgets(tmp_path):
    old = Path(__file__).parents[1] / "data/released/7538240/folder"
    new = tokexp.load(old).save(tmp_path)
    for leak in "zonk", "trained_on", "small-bytes", "protected documents":
        assert [leak in (each / "tokexp.json").read_text(encoding="utf-8") for each in (old, new)] == [
            True,
            False,
        ]
    assert tokexp.with_budget(new, 4).spec.tokens == tokexp.with_budget(old, 4).spec.tokens


def test_the_manifest_stays_small_after_pruning_200_000_tokens(tmp_path):
    with reported():
        tok = tokexp.prune(loaded(XLMR), tokexp.examples.sample("medical"), 200_000)
        tok.save(tmp_path)
    assert (tmp_path / "tokexp.json").stat().st_size < 1_000_000
    again = tokexp.load(tmp_path)
    assert (again.spec.name, again.changes.id_map) == (XLMR, tok.changes.id_map)


def test_a_preset_comes_back_from_the_folder_or_its_tokenizer_json(glm):
    for source in (glm, glm / "tokenizer.json"):
        assert tokexp.load(source).spec.presets == {"chat": "chatglm3"}


def test_reformatting_and_unknown_keys_change_nothing(glm):
    rewrite(glm / "tokexp.json", comment="for the March run")
    rewrite(glm / "tokenizer_config.json", padding_side="right")
    tok = tokexp.load(glm)
    assert (tok.changes.edit, tok.spec.presets, tok.to_hf().padding_side) == (
        "chatglm3",
        {"chat": "chatglm3"},
        "right",
    )


def test_an_edited_chat_template_wins_over_the_preset(glm):
    write(glm, {"chat_template.jinja": "<|user|>{{ messages[0].content }}"})
    with pytest.warns(TokexpWarning, match="chat template .* was changed"):
        tok = tokexp.load(glm)
    assert tok.encode_chat(CHAT) == AutoTokenizer.from_pretrained(glm).apply_chat_template(CHAT)["input_ids"]


def add_with_transformers(folder):
    auto = AutoTokenizer.from_pretrained(folder)
    auto.add_tokens(["aspirin"])
    auto.save_pretrained(folder)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("tokenizer.json", add_with_transformers),
        (
            "tokenizer.json",
            lambda folder: write(folder, {"tokenizer.json": small_content(), "tokenizer_config.json": {}}),
        ),
        ("tokenizer.model", lambda folder: write(folder, {"tokenizer.model": model_bytes()})),
        ("tokenizer.model", lambda folder: (folder / "tokenizer.model").unlink()),
        ("tokexp.json", lambda folder: rewrite(folder / "tokexp.json", origin="tiktoken")),
        ("tokexp.json", lambda folder: rewrite(folder / "tokexp.json", changes={"id_map": [[0, 1]]})),
    ],
)
def test_a_changed_folder_loads_as_its_tokenizer_json_without_history(glm, name, change):
    change(glm)
    with pytest.warns(TokexpWarning, match=f"{name} was changed or removed"):
        tok = tokexp.load(glm)
    assert (tok.spec.origin, tok.recipe, len(tok.changes), tok.spec.presets) == ("hf", (), 0, {})
    assert_encodes_like(tok, tokenizers.Tokenizer.from_file(str(glm / "tokenizer.json")))


def test_a_newer_format_asks_for_an_upgrade_whatever_else_changed(glm):
    write(glm, {"tokexp.json": {"format_version": 2}, "tokenizer.json": {"model": {"type": "Future"}}})
    with pytest.raises(TokexpError, match=r"tokexp\.json has format version 2.*reads version 1\. Upgrade"):
        tokexp.load(glm)


@pytest.mark.parametrize("content", ["", '{"format_version": 1, "na', {}, {"format_version": "1"}])
def test_a_damaged_manifest_says_how_to_load_without_it(glm, content):
    with pytest.raises(TokexpError, match=r"tokexp\.json.*move it away"):
        tokexp.load(write(glm, {"tokexp.json": content}))
