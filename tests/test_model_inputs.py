import pytest
import tokenizers
import transformers
from support import BERT, GPT2, ROBERTA, T5, hub_file, loaded, train_sentencepiece
from transformers import AutoTokenizer

import tokexp
from tokexp import TokexpError

TEXTS, PAIRS = ["one", "a rather longer text", "so"], ["its pair", "x", "y"]


def as_lists(batch):
    return {name: array.tolist() for name, array in batch.items()}


@pytest.mark.parametrize(
    ("source", "model_type", "side"),
    [(BERT, "bert", "right"), (ROBERTA, "roberta", "right"), (T5, "t5", "right"), (GPT2, "gpt2", "left")],
)
def test_a_model_gives_the_outputs_that_it_gives_on_transformers_inputs(source, model_type, side):
    torch = pytest.importorskip("torch")
    theirs = AutoTokenizer.from_pretrained(source, padding_side=side)
    theirs.pad_token = theirs.pad_token or theirs.eos_token
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": len(theirs)}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **sizes)).eval()
    model = model.encoder if model_type == "t5" else model
    tok = loaded(source) if side == "right" else tokexp.load(theirs)
    for pairs in None, PAIRS:
        ours, expected = (
            tok.model_inputs(TEXTS, pairs),
            theirs(TEXTS, pairs, padding=True, return_tensors="pt"),
        )
        assert as_lists(ours) == as_lists(expected)
        found = model(**{name: torch.from_numpy(array) for name, array in ours.items()})
        assert torch.equal(found.last_hidden_state, model(**expected).last_hidden_state)


def test_berts_backend_alone_still_marks_the_second_text():
    tok = tokexp.load(tokenizers.Tokenizer.from_file(hub_file(BERT)))
    assert tok.model_inputs(["a"], ["b"])["token_type_ids"].tolist() == [[0, 0, 0, 1, 1]]


def test_a_template_that_only_the_class_knows(tmp_path):
    symbols = {"control_symbols": ["[CLS]", "[SEP]", "[MASK]"], "pad_id": 3}
    model = train_sentencepiece(TEXTS + PAIRS, model_type="unigram", **symbols)
    (tmp_path / "spiece.model").write_bytes(model.serialized_model_proto())
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "AlbertTokenizer"}')
    expected = AutoTokenizer.from_pretrained(tmp_path)(TEXTS, PAIRS, padding=True)
    assert as_lists(tokexp.load(tmp_path).model_inputs(TEXTS, PAIRS)) == dict(expected)


def test_without_a_pad_token_eos_stands_in():
    batch = loaded(GPT2).model_inputs(["a b", "a b c", ""])
    assert batch["input_ids"].tolist() == [[64, 275, 50256], [64, 275, 269], [50256] * 3]
    assert batch["attention_mask"].tolist() == [[1, 1, 0], [1, 1, 1], [0, 0, 0]]
    assert loaded(GPT2).model_inputs([])["input_ids"].shape == (0, 0)


def test_special_tokens_are_text_unless_allowed():
    assert 32099 not in loaded(T5).model_inputs(["<extra_id_0>"])["input_ids"]
    assert loaded(T5).model_inputs(["<extra_id_0>"], allow_special=True)["input_ids"].tolist() == [[32099, 1]]


@pytest.mark.parametrize(
    ("texts", "pairs", "message"), [("hi", None, "in a list"), (TEXTS, ["x"], "3 texts and 1")]
)
def test_bad_arguments(texts, pairs, message):
    with pytest.raises(TokexpError, match=message):
        loaded(GPT2).model_inputs(texts, pairs)
