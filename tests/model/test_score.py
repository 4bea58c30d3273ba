import math

import pytest
import tiny_models as tiny
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import byte_bpe
from tiny_models import NEW_TEXT, OLD_TEXT, base, extended, torch

from tokexp import TokexpError, bits_per_byte, resize_embeddings
from tokexp.model import runner

TEXTS = ["a", "the end</s>", "καλή μέρα", *OLD_TEXT[8:12]]


def own_bits(model, ids, context=0):
    """transformers' loss on `ids` after the first `context` of them."""
    if model.config.is_encoder_decoder:
        loss = model(input_ids=torch.tensor([[267]]), labels=torch.tensor([ids])).loss
    else:
        labels = [-100] * (1 + context) + ids[context:]
        loss = model(input_ids=torch.tensor([[267, *ids]]), labels=torch.tensor([labels])).loss
    return loss.item() * (len(ids) - context) / math.log(2)


@pytest.mark.parametrize("kind", ["llama", "phi", "gemma2", "granite", "gpt2", "t5", "bart"])
@pytest.mark.parametrize("batch_tokens", [1, 1_024])
def test_it_is_transformers_own_loss(kind, batch_tokens):
    model = tiny.model(kind)
    expected = [own_bits(model, base().encode(text)) for text in TEXTS]
    score = bits_per_byte(model.train(), base(), TEXTS, batch_tokens=batch_tokens)
    assert model.training
    assert score.table["bits"].tolist() == pytest.approx(expected, rel=1e-5)
    assert float(score) == pytest.approx(sum(expected) / len("".join(TEXTS).encode()), rel=1e-5)


def test_a_long_document_is_read_in_overlapping_windows():
    model, text = tiny.model(), "0123456789abcde"
    ids = base().encode(text)
    expected = own_bits(model, ids[:8]) + own_bits(model, ids[4:12], 4) + own_bits(model, ids[7:], 5)
    assert bits_per_byte(model, base(), [text], window=8).value == pytest.approx(expected / 15, rel=1e-5)


@given(st.integers(0, 60), st.integers(2, 20), st.integers(1, 50))
def test_each_token_is_predicted_once_in_order(length, size, batch_tokens):
    windows = list(runner.windows(range(length), size))
    assert [index for ids, context in windows for index in ids[context:]] == list(range(length))
    assert all(len(ids) <= size for ids, _ in windows)
    assert all(context >= size // 2 for _, context in windows[1:])
    batches = runner.batches([len(ids) for ids, _ in windows], batch_tokens)
    assert sorted(number for batch in batches for number in batch) == list(range(len(windows)))


def test_a_uniform_model_past_its_context():
    model = tiny.model("gpt2")
    model.lm_head.weight.data.zero_()
    assert bits_per_byte(model, base(), ["é" * 500]).value == pytest.approx(math.log2(268))


def test_the_interval_narrows_with_more_documents():
    model, corpus = tiny.model(), OLD_TEXT + NEW_TEXT
    few, many = (bits_per_byte(model, base(), corpus * times) for times in (1, 4))
    assert few.low < many.low < few.value < many.high < few.high
    assert (few.high - few.low) / (many.high - many.low) == pytest.approx(2, rel=0.15)
    assert not few.notes and "100 documents" in repr(few) and f"{few.low:.3f}" in few._repr_html_()


def test_one_long_document_has_an_interval_too():
    score = bits_per_byte(tiny.model(), base(), [" ".join(OLD_TEXT)])
    assert score.low < score.value < score.high
    assert score.value == pytest.approx(score.table["bits"][0] / score.table["bytes"][0])
    assert "stretches" in repr(score)
    assert math.isnan(bits_per_byte(tiny.model(), base(), ["a"]).low)


def test_the_tokenizers_own_training_text_is_reported():
    model = resize_embeddings(tiny.model(), base(), extended())
    assert "was trained on" in repr(bits_per_byte(model, extended(), NEW_TEXT))
    assert not bits_per_byte(model, extended(), OLD_TEXT).notes


def test_lost_text_is_reported():
    backend = byte_bpe(tiny.MERGES, extra=["<pad>", "</s>"])
    backend.normalizer = tokenizers.normalizers.Replace("x", "")
    assert "in 2 of the documents" in repr(bits_per_byte(tiny.model(), backend, ["ax", "b", "x"]))
    with pytest.raises(TokexpError, match="gives no token"):
        bits_per_byte(tiny.model(), backend, ["x"])


def test_a_resized_model_still_takes_the_old_tokenizer_unless_ids_moved():
    grown = resize_embeddings(tiny.model(), base(), extended())
    assert bits_per_byte(grown, base(), OLD_TEXT).value == bits_per_byte(grown, extended(), OLD_TEXT).value
    with pytest.raises(TokexpError, match="already resized"):
        bits_per_byte(resize_embeddings(tiny.model(), base(), tiny.chained()), base(), OLD_TEXT)


def test_refusals():
    broken = tiny.model()
    broken.lm_head.weight.data[0] = math.nan
    for model, tok, options, message in [
        (tiny.model(), extended(), {}, "too few.*resize_embeddings"),
        (tiny.model(), base(), {"window": 65}, "at most 64"),
        (tiny.model(), base(), {"batch_tokens": 0}, "batch_tokens"),
        (tiny.model("bert"), base(), {}, "predicts the next token"),
        (tiny.model().model, base(), {}, "predicts the next token"),
        (tiny.model(bos_token_id=None, eos_token_id=None), byte_bpe(), {}, "BOS or EOS"),
        (broken, base(), {}, "not finite"),
    ]:
        with pytest.raises(TokexpError, match=message):
            bits_per_byte(model, tok, TEXTS, **options)
