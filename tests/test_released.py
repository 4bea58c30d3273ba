"""Folders, pickles and shards that earlier releases stored open whole. They are never regenerated."""

import pickle
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from format_checks import SHORT, assert_encodes_like
from transformers import AutoTokenizer

import tokexp

pytestmark = pytest.mark.filterwarnings("error::tokexp.TokexpWarning")

DATA = Path(__file__).parent / "data"
BYTES, PIECES, MARKS = "format1/bytes", "format1/sentencepiece", "released/7538240/folder"
PICKLES = {BYTES: "tokenizer", PIECES: "tokenizer-sentencepiece", MARKS: "7538240/tokenizer"}
CHAT = [{"role": "user", "content": "take aspirin"}]


def backend(folder):
    return tokenizers.Tokenizer.from_file(str(DATA / folder / "tokenizer.json"))


@pytest.mark.parametrize("folder", PICKLES)
def test_a_folder_and_its_pickle_have_their_ids_chats_and_history(tmp_path, folder):
    saved, auto = tokexp.load(DATA / folder), AutoTokenizer.from_pretrained(DATA / folder)
    unpickled = pickle.loads((DATA / f"released/{PICKLES[folder]}.pickle").read_bytes())
    assert (unpickled.changes.rows, unpickled.recipe) == (saved.changes.rows, saved.recipe)
    assert (unpickled.changes.notes, unpickled.changes.id_map) == (saved.changes.notes, saved.changes.id_map)
    chat = auto.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    for tok in saved, unpickled, tokexp.load(saved.save(tmp_path)):
        assert_encodes_like(tok, backend(folder))
        assert tok.encode_chat(CHAT) == chat
        assert tok.to_hf()(["a", "a b c"], padding=True) == auto(["a", "a b c"], padding=True)


def test_the_pruned_folder_has_its_id_map():
    tok = tokexp.load(DATA / BYTES)
    assert (tok.spec.name, tok.spec.origin, len(tok)) == ("small-bytes", "hf", 297)
    assert [step["edit"] for step in tok.recipe] == ["add_words", "prune"]
    assert tok.changes.counts == {"removed": 12}
    assert tok.changes.id_map[300] == tok.token_to_id("<s>") < 300
    assert len(tok.changes.id_map) == len(tok)


def test_the_sentencepiece_folder_has_its_origin_preset_and_training_steps():
    tok = tokexp.load(DATA / PIECES)
    assert (tok.spec.origin, tok.spec.presets, len(tok)) == ("sentencepiece", {"chat": "chatglm3"}, 349)
    assert [row.id for row in tok.changes.rows] == list(range(339, 349))
    processor = sentencepiece.SentencePieceProcessor(model_file=str(DATA / PIECES / "tokenizer.model"))
    assert list(tok.encode_batch(SHORT)) == processor.encode(SHORT)
    assert tok.decode([331]) == "[gMASK]"
    assert tokexp.with_budget(tok, 4).spec.tokens == tok.spec.tokens[:343]


def test_the_folder_with_a_widened_regex_has_its_arguments_notes_and_training_steps():
    tok = tokexp.load(DATA / MARKS)
    assert (tok.recipe[-1]["exclude"], len(tok.changes.notes)) == ([" zonk"], 3)
    assert tokexp.with_budget(tok, 4).spec.tokens == tok.spec.tokens[:301]


def test_shards_in_format_1():
    shards, texts = tokexp.read_shards(DATA / "released/shards"), ["low lower lowest", "new newer newest"]
    expected = backend(BYTES).encode_batch([*texts, "low new"], add_special_tokens=False)
    assert len(shards) == 2
    assert [ids for shard in shards for ids in shard] == [each.ids for each in expected]
