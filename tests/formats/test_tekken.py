"""tekken.json in and out, against mistral-common."""

import json
from functools import cache

import pytest
from edit_checks import sample
from format_checks import SHORT, write
from mistral_common.protocol.instruct.messages import UserMessage
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from transformers import AutoTokenizer

import tokexp
from tokexp import TokexpError, TokexpWarning
from tokexp.formats.example_files import tokenizer_file


@cache
def _small():
    content = json.loads(tokenizer_file("tekken").read_bytes())
    content["config"] |= {"default_vocab_size": 3000, "default_num_special_tokens": 30}
    return json.dumps(content | {"vocab": content["vocab"][:3500]})


@pytest.fixture
def folder(tmp_path):
    """The real file, cut down to 3,000 ids."""
    return write(tmp_path, {"tekken.json": _small()})


def assert_agrees(tok, path):
    library, batch = Tekkenizer.from_file(path), [*SHORT, *sample("el")[:50], "<s>[INST]"]
    assert list(tok.encode_batch(batch)) == [library.encode(text, False, False) for text in batch]
    assert len(tok) == library.n_words


def test_the_example():
    tok = tokexp.load("example:tekken")
    assert tok.encode("Tere, 2026!") == [1084, 1441, 1044, 1032, 1050, 1048, 1050, 1054, 1033]
    assert (len(tok), tok.encode("[INST]<SPECIAL_999>", allow_special=True)) == (131_072, [3, 999])


def test_a_file_a_folder_and_live_objects(folder):
    path = folder / "tekken.json"
    for source in (path, folder, Tekkenizer.from_file(path), MistralTokenizer.from_file(path)):
        tok = tokexp.load(source)
        assert_agrees(tok, path)
        assert tok.model_inputs([""])["input_ids"].tolist() == [[1]]
        assert tok.token_to_id("[/INST]") == 4
    report = tokexp.parity(folder, SHORT, repeats=0)
    assert report.exact
    assert report.table["library"].tolist().count("mistral-common") == 2


@pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")
@pytest.mark.parametrize("edit", [tokexp.extend, tokexp.prune])
def test_mistral_common_loads_a_saved_edit_with_our_ids(folder, edit):
    new = edit(folder, "example:el", 200)
    write(folder, {"config.json": {"model_type": "mistral"}})
    new.save(folder, overwrite=True)
    assert_agrees(new, folder / "tekken.json")
    text = sample("el")[0]
    request = ChatCompletionRequest(messages=[UserMessage(content=text)])
    chat = MistralTokenizer.from_file(folder / "tekken.json")
    assert chat.encode_chat_completion(request).tokens == [1, 3, *new.encode(text), 4]
    assert chat.instruct_tokenizer.tokenizer.image.image_patch_size == 16
    assert AutoTokenizer.from_pretrained(folder).encode(text) == [1, *new.encode(text)]
    assert tokexp.check_deployment(folder).verdicts["AutoTokenizer"] == "same"
    assert (tokexp.load(folder).save(folder / "again") / "tekken.json").is_file()


def test_a_folder_with_both_files_keeps_both(folder):
    saved = tokexp.load(folder).save(folder / "saved")
    (saved / "tokexp.json").unlink()
    tok = tokexp.load(saved)
    assert tok.spec.origin == "hf"
    assert_agrees(tok, tok.save(folder / "again") / "tekken.json")


def test_a_save_says_why_it_writes_none(folder):
    new = tokexp.add_special_tokens(folder, ["<late>"])
    with pytest.warns(TokexpWarning, match="No tekken.json.*'<late>' has the id 3000"):
        new.save(folder, overwrite=True)
    assert not (folder / "tekken.json").exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content["config"].pop("pattern"), "pattern"),
        (lambda content: content["config"].update(default_vocab_size=9000), "lists 3,500 of its 8,970"),
        (lambda content: content["config"].update(default_num_special_tokens="30"), "are special"),
        (lambda content: content["vocab"].pop(300), "order of their ranks"),
        (lambda content: content["vocab"][300].update(token_bytes="AA=="), "duplicate"),
        (lambda content: content["vocab"][300].update(token_bytes="?"), "no complete tekken.json"),
        (lambda content: content.update(special_tokens=[{"rank": 0, "token_str": 5}]), "some text"),
    ],
)
def test_a_damaged_file(tmp_path, damage, cause):
    content = json.loads(_small())
    damage(content)
    with pytest.raises(TokexpError, match=cause):
        tokexp.load(write(tmp_path, {"tekken.json": content}))
