"""`save`, `export_gguf` and `check_deployment` on the config.json beside a tokenizer."""

import pytest
from format_checks import contents_of, model_bytes, reported, small_content, write

import tokexp
from tokexp import TokexpError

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
        ({"vocab_size": 266}, "266 rows, and the tokenizer has 269 ids"),
        ({"model_type": "gemma3", "text_config": {"vocab_size": 266}}, "266 rows"),
        ({"vocab_size": 32_000}, "more than padding explains"),
        ({"eos_token_id": 266}, "eos_token_id is 266, but the eos_token '</s>' has the id 267"),
        ({"model_type": "gemma3", "text_config": {"bos_token_id": 2}}, "text_config.bos_token_id is 2, but"),
        ({"image_token_index": 300}, "image_token_index is 300, and the last id is 268"),
        ({"decoder_start_token_id": 257}, "the ordinary token 'the'"),
        ({"model_type": "gemma2", "tie_word_embeddings": False}, "keep_tied=True"),
        ({"model_type": "cohere", "tie_word_embeddings": False}, "keep_tied=True"),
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


def test_new_tokens_in_padding_rows_are_told(tmp_path, tok):
    (found,) = told(tokexp.add_words(tok, ["zebra"]), tmp_path / "model", {"vocab_size": 320})
    assert "untrained padding rows" in found


def save_model(folder, *resize):
    pytest.importorskip("torch")
    from transformers import GPT2Config, GPT2LMHeadModel

    ids = {"vocab_size": IDS, "bos_token_id": 266, "eos_token_id": 267}
    model = GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1, n_positions=64, **ids))
    (tokexp.resize_embeddings(model, *resize) if resize else model).save_pretrained(folder)
    return folder


@pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")
@pytest.mark.parametrize("case", ["prune", "prune and extend", "replace", "another resize"])
def test_rows_of_other_tokens_stop_save_and_export(tmp_path, tok, case):
    pruned, zebras = tokexp.prune(tok, ["the thing"], 2), ["zebra"] * 9
    new = {
        "prune": pruned,
        "prune and extend": tokexp.extend(pruned, zebras, 2),
        "replace": tokexp.replace(tok, zebras, 2, keep=["the thing"]),
        "another resize": tokexp.extend(tok, zebras, 2),
    }[case]
    resize = (tok, tokexp.extend(tok, ["quartz"] * 9, 2)) if case == "another resize" else ()
    before = contents_of(folder := save_model(tmp_path / "wrong", *resize))
    with pytest.raises(TokexpError, match=r"not saved.*resize_embeddings"):
        new.save(folder, overwrite=True)
    assert contents_of(folder) == before
    with pytest.raises(TokexpError, match=r"export.*resize_embeddings"):
        tokexp.export_gguf(write(new.save(tmp_path / "first"), before), tmp_path / "model.gguf")
    right = new.save(save_model(tmp_path / "right", tok, new), overwrite=True)
    assert tokexp.export_gguf(right, tmp_path / "model.gguf").path.exists()


def test_a_resize_holds_after_renaming_and_can_record_rows_that_fit_already(tmp_path, tok):
    new = tokexp.replace(tok, ["zebra"] * 9, 2, keep=["the thing"])
    folder = save_model(tmp_path / "model", new, new)
    assert tokexp.rename_special_tokens(new, {"<s>": "<go>"}).save(folder, overwrite=True) == folder


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            {"tokenizer.json": small_content(), "config.json": {"vocab_size": 500}},
            "came with another tokenizer",
        ),
        ({"config.json": {"model_type": "xlm-roberta", "vocab_size": 502}}, "numbers its pieces differently"),
    ],
)
def test_an_unrelated_tokenizer_is_not_saved_beside_a_model(tmp_path, files, cause):
    pieces = tokexp.load(write(tmp_path / "source", {"a.model": model_bytes()}))
    with pytest.raises(TokexpError, match=cause):
        pieces.save(write(tmp_path / "model", files), overwrite=True)
