import json
import re

import pytest
from notebook_runs import run_cells
from support import GPT2, T5, TRICKY, train_sentencepiece

import tokexp


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "words.txt").write_text("naïve café\nplain words\nčaj <b>$x$</b>\n", encoding="utf-8")
    return tmp_path / "words.txt"


def test_bytes_to_unicode(tmp_path, corpus):
    text = run_cells("01_bytes_to_unicode", tmp_path, tokenizer=GPT2, corpus=corpus, output_folder="out")
    assert "on 6 of 6 words. Mapping code points would turn 2 of them" in text
    assert json.loads((tmp_path / "out" / "bytemap.json").read_text())[0x20] == "Ġ"


def test_bpe_step_by_step(tmp_path, corpus):
    parameters = {"tokenizer": "example:mistral", "corpus": corpus, "word": "čaj", "output_folder": "out"}
    assert "agree on 3 of 3 documents" in run_cells("02_bpe_step_by_step", tmp_path, **parameters)
    rows = json.loads((tmp_path / "out" / "parity.json").read_text())
    assert {row["library"]: row["matches"] for row in rows} == {"sentencepiece": 3, "tokenizers": 3}


def test_sentencepiece_bpe(tmp_path, corpus):
    model = train_sentencepiece(
        TRICKY, byte_fallback=True, vocab_size=1200, normalization_rule_name="identity"
    )
    (tmp_path / "small.model").write_bytes(model.serialized_model_proto())
    text = run_cells("05_sentencepiece_bpe", tmp_path, tokenizer="small.model", corpus=corpus)
    assert re.search(r"merges build, 0 share their score with another, and 0 merge later", text)
    assert "the same ids on 3 of 3 texts" in text


@pytest.mark.parametrize(
    ("name", "tokenizer", "message"),
    [
        ("01_bytes_to_unicode", "example:mistral", "not a byte-level"),
        ("02_bpe_step_by_step", T5, "Unigram"),
        ("05_sentencepiece_bpe", GPT2, "not a SentencePiece"),
    ],
)
def test_the_wrong_kind_of_tokenizer(tmp_path, name, tokenizer, message):
    with pytest.raises(tokexp.TokexpError, match=message):
        run_cells(name, tmp_path, tokenizer=tokenizer)
