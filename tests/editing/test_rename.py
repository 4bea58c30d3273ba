import json
from dataclasses import replace

import pytest
import sentencepiece
import tiny_models
import torch
from edit_checks import small
from support import byte_bpe, loaded
from transformers import AutoTokenizer

import tokexp
from tokexp import TokexpError, rename_special_tokens

CHAT = [{"role": "user", "content": "hi"}]


def chatty(template="{% for m in messages %}<a>{{ m.content }}<a>>{% endfor %}{{ eos_token }}"):
    tok = tokexp.add_special_tokens(
        byte_bpe(), {"additional_special_tokens": ["<a>", "<a>>"], "eos_token": "<e>"}
    )
    return tokexp.Tokenizer(replace(tok.spec, config={**tok.spec.config, "chat_template": template}))


def test_a_reserved_token_of_llama3_keeps_its_id():
    new = rename_special_tokens(loaded("example:llama3"), {"<|reserved_special_token_0|>": "<dose>"})
    assert len(new) == 128256 and new.encode("<dose>", allow_special=True) == [128002]
    assert new.token_to_id("<|reserved_special_token_0|>") is None


def test_names_change_in_every_saved_file_and_template(tmp_path):
    new = rename_special_tokens(chatty(), {"<a>": "<turn>", "<e>": "<end>"})
    auto = AutoTokenizer.from_pretrained(new.save(tmp_path))
    assert auto.apply_chat_template(CHAT, tokenize=False) == "<turn>hi<a>><end>"
    assert auto.apply_chat_template(CHAT)["input_ids"] == [256, 104, 105, 257, 258]
    assert (auto.eos_token, auto.eos_token_id, len(auto)) == ("<end>", 258, 259)
    assert [path.name for path in tmp_path.iterdir() if '"<e>"' in path.read_text()] == ["tokexp.json"]


def test_two_names_can_swap():
    new = rename_special_tokens(chatty(), {"<a>": "<e>", "<e>": "<a>"})
    assert (new.token_to_id("<e>"), new.to_hf().eos_token) == (256, "<a>")


def test_bos_in_a_sentencepiece_model_and_its_post_processor(tmp_path):
    folder = rename_special_tokens(loaded("example:mistral"), {"<s>": "<start>"}).save(tmp_path)
    processor = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    assert (processor.bos_id(), processor.id_to_piece(1)) == (1, "<start>")
    auto = AutoTokenizer.from_pretrained(folder)
    assert auto.decode(auto("a")["input_ids"]).startswith("<start>") and len(auto) == 32000


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["<a>"], "must be a dict"),
        ({"<b>": "<c>"}, "no token"),
        ({"a": "<c>"}, "ordinary token"),
        ({"<a>": "b"}, "ordinary token"),
        ({"<a>": "<e>"}, "already"),
        ({"<a>": "<c>", "<e>": "<c>"}, "one name"),
        ({"<a>": 3}, "must be a str"),
        ({"<a>": "{{ 1 }}"}, "as code"),
    ],
)
def test_refusals(names, message):
    with pytest.raises(TokexpError, match=message):
        rename_special_tokens(chatty(), names)


def test_a_name_that_the_chat_format_puts_together_is_refused():
    with pytest.raises(TokexpError, match="together"):
        rename_special_tokens(chatty("{{ '<' + 'a>' }}"), {"<a>": "<c>"})
    with pytest.raises(TokexpError, match="together"):
        rename_special_tokens(tokexp.chatglm3(small("sentencepiece")), {"<|user|>": "<|human|>"})


def test_a_role_is_set_as_transformers_sets_it(tmp_path):
    backend = byte_bpe()
    backend.enable_padding(pad_token="a", pad_id=97)
    base, roles = tokexp.load(backend), {"pad_token": "<|pad|>", "additional_special_tokens": ["<x>"]}
    expected = base.to_hf()
    expected.add_special_tokens(roles)
    found = AutoTokenizer.from_pretrained(tokexp.add_special_tokens(base, roles).save(tmp_path))
    assert found.get_vocab() == expected.get_vocab() and found.pad_token == expected.pad_token
    assert found(["a", "ab"], padding=True)["input_ids"] == [[97, 256], [97, 98]]
    assert json.loads((tmp_path / "tokenizer.json").read_text())["padding"]["pad_id"] == 256
    with pytest.raises(TokexpError, match="no role"):
        tokexp.add_special_tokens(base, {"padding": "<p>"})


def test_a_resize_starts_a_renamed_tokens_untrained_row_from_its_pieces():
    base = tokexp.add_special_tokens(
        tiny_models.base(), ["<|reserved_special_token_0|>", "<spare>", "<used>"]
    )
    model = tiny_models.model("phi", vocab_size=len(base))
    model.get_input_embeddings().weight.data[269] = 0
    before = model.get_input_embeddings().weight.detach().clone()
    names = {"<|reserved_special_token_0|>": "<a>", "<spare>": "<b>", "<used>": "<c>"}
    after = (
        tokexp.resize_embeddings(model, base, rename_special_tokens(base, names))
        .get_input_embeddings()
        .weight
    )
    assert (after != before).any(1).nonzero().ravel().tolist() == [268, 269]
    torch.testing.assert_close(after[269], before[list(b"<b>")].mean(0))


def test_a_resize_carries_new_roles_into_both_configs():
    new = tokexp.add_special_tokens(tiny_models.base(), {"pad_token": "<|pad|>", "eos_token": "<|end|>"})
    model = tokexp.resize_embeddings(tiny_models.model(), tiny_models.base(), new)
    pad, end = new.token_to_id("<|pad|>"), new.token_to_id("<|end|>")
    assert (model.config.pad_token_id, model.config.eos_token_id) == (pad, end)
    assert (model.generation_config.pad_token_id, model.generation_config.eos_token_id) == (pad, [end, 267])


def test_a_model_that_counts_positions_from_its_padding_keeps_that_id():
    new = tokexp.add_special_tokens(tiny_models.base(), {"pad_token": "<|pad|>"})
    model = tokexp.resize_embeddings(tiny_models.model("roberta"), tiny_models.base(), new)
    assert model.config.pad_token_id == 1
