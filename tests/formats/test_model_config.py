"""`save` and `check_deployment` say where the config.json beside a tokenizer disagrees with it."""

import pytest
from format_checks import reported, small_content, write

import tokexp

IDS = 269  # 256 bytes, 10 merges, then <s>, </s> and Zürich
ROLES = {"bos_token": "<s>", "eos_token": "</s>"}


@pytest.fixture
def tok(tmp_path):
    return tokexp.load(
        write(tmp_path / "base", {"tokenizer.json": small_content(), "tokenizer_config.json": ROLES})
    )


def told(tok, folder, config):
    with reported() as messages:
        tok.save(write(folder, {"config.json": {"model_type": "llama"} | config}))
    assert list(tokexp.check_deployment(folder).notes) == messages
    return messages


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"vocab_size": 266}, "266 rows (vocab_size in config.json), and the tokenizer has 269 ids"),
        ({"model_type": "gemma3", "text_config": {"vocab_size": 266}}, "266 rows (text_config.vocab_size"),
        ({"vocab_size": 32_000}, "more than padding explains"),
        ({"eos_token_id": 266}, "eos_token_id is 266, but the eos_token '</s>' has the id 267"),
        ({"model_type": "gemma3", "text_config": {"bos_token_id": 2}}, "text_config.bos_token_id is 2, but"),
        ({"image_token_index": 300}, "image_token_index is 300, and the last id is 268"),
        ({"decoder_start_token_id": 257}, "the ordinary token 'the'"),
        ({"model_type": "gemma2", "tie_word_embeddings": False}, "skips lm_head.weight"),
    ],
)
def test_a_disagreement_is_told_and_the_save_goes_ahead(tmp_path, tok, config, message):
    (found,) = told(tok, tmp_path / "model", config)
    assert message in found


@pytest.mark.parametrize(
    "config",
    [
        {"vocab_size": IDS, "bos_token_id": 266, "eos_token_id": [5, 267], "pad_token_id": 0},
        {"vocab_size": 512, "pad_token_id": -1, "eos_token_id": None, "tie_word_embeddings": False},
        {"model_type": "gemma2", "tie_word_embeddings": True},
    ],
)
def test_a_model_that_agrees_draws_no_word(tmp_path, tok, config):
    assert told(tok, tmp_path / "model", config) == []


def test_a_last_special_token_without_a_row_as_in_gemma_3(tmp_path, tok):
    (found,) = told(tokexp.add_special_tokens(tok, ["<image>"]), tmp_path / "model", {"vocab_size": IDS})
    assert "from '<image>' on, so text without them works" in found


def test_a_pruned_tokenizer_beside_the_model_from_before(tmp_path, tok):
    found = told(tokexp.prune(tok, ["the thing"], n_tokens=2), tmp_path / "model", {"vocab_size": IDS})
    assert "Pruning has moved the ids" in found[0]
