import pytest
from notebook_runs import run_cells
from support import byte_bpe, train_sentencepiece
from transformers import AutoTokenizer

import tokexp

NAME = "06_special_tokens"


def test_it_runs_on_any_model_file_with_other_sizes(tmp_path):
    options = {
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    }
    processor = train_sentencepiece(tokexp.examples.sample("drugs"), **options)
    (tmp_path / "own.model").write_bytes(processor.serialized_model_proto())
    parameters = {"tokenizer": "own.model", "corpus": "example:medical", "n_users": 3, "n_items": 7}

    text = run_cells(NAME, tmp_path, **parameters, output_folder="out")
    assert "differs from sentencepiece on 0," in text
    assert "encode_chat, system turns: 0" in text
    assert "apply_chat_template, system turns: 1" in text
    assert "has no <user_id_3>" in text
    assert AutoTokenizer.from_pretrained(tmp_path / "out/chat")("").input_ids == [
        len(processor) + 1,
        len(processor) + 3,
    ]
    p5 = AutoTokenizer.from_pretrained(tmp_path / "out/p5")
    assert p5("<user_id_0><item_id_0>").input_ids == [32102, 32109, 1]


def test_a_tokenizer_of_another_kind_is_refused(tmp_path):
    byte_bpe().save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(tokexp.TokexpError, match="is not a SentencePiece model"):
        run_cells(NAME, tmp_path, tokenizer="tokenizer.json")
