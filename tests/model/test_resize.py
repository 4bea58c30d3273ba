import subprocess
import sys

import pytest
import tiny_models as tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import base, chained, extended, pruned, torch

import tokexp
from tokexp import TokexpError, resize_embeddings


def table(model):
    return model.get_input_embeddings().weight


def kept_ids(old, new):
    """Matched by transformers' own view of the two vocabularies."""
    before, after = old.to_hf().get_vocab(), new.to_hf().get_vocab()
    common = sorted(before.keys() & after.keys())
    return [before[token] for token in common], [after[token] for token in common]


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_old_text_gets_the_same_logits_before_and_after_a_reload(kind, tmp_path):
    model, new, text = tiny.model(kind), chained(), "the cat and</s>"
    was_tied = model.get_output_embeddings().weight is table(model)
    old_ids, new_ids = kept_ids(base(), new)
    before = tiny.logits(model, base().encode(text, allow_special=True))[:, old_ids]
    rows = table(model)[old_ids], model.get_output_embeddings().weight[old_ids]

    assert resize_embeddings(model, base(), new) is model
    model.save_pretrained(tmp_path)
    for each in model, tiny.auto_class(kind).from_pretrained(tmp_path):
        after = tiny.logits(each, new.encode(text, allow_special=True))
        assert after.shape[1] == len(table(each)) == each.config.vocab_size == len(new)
        torch.testing.assert_close(after[:, new_ids], before)
        assert torch.equal(table(each)[new_ids], rows[0])
        assert torch.equal(each.get_output_embeddings().weight[new_ids], rows[1])
        assert (each.get_output_embeddings().weight is table(each)) == was_tied
        assert each.config.eos_token_id == new.token_to_id("</s>")


@pytest.mark.parametrize("kind", ["llama", "phi", "bart", "bert"])
def test_it_trains_afterwards_even_with_an_old_graph_alive(kind):
    model, ids = tiny.model(kind), torch.tensor([[5, 6, 7]])
    old_loss = model(input_ids=ids, labels=ids).loss
    old_loss.backward()
    with torch.inference_mode():
        resize_embeddings(model, base(), extended())
    model(input_ids=ids + 280, labels=ids + 280).loss.backward()
    assert table(model).grad[285].any()


def test_pieces_averages_rows_and_biases():
    model, new = tiny.model("phi"), tokexp.add_words(base(), ["thein"])
    old = [tensor.clone() for tensor in (table(model), model.lm_head.weight, model.lm_head.bias)]
    resize_embeddings(model, base(), new)
    pieces = [base().token_to_id("Ġthe"), base().token_to_id("in")]
    for before, after in zip(old, (table(model), model.lm_head.weight, model.lm_head.bias), strict=True):
        torch.testing.assert_close(after[new.token_to_id("Ġthein")], before[pieces].mean(0))


def test_mean_is_what_transformers_does():
    ours, theirs = tiny.model("phi"), tiny.model("phi")
    resize_embeddings(ours, base(), extended(), init="mean")
    theirs.resize_token_embeddings(len(extended()))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


@settings(max_examples=6)
@given(st.lists(st.tuples(st.booleans(), st.integers(1, 3)), min_size=1, max_size=3))
def test_any_chain_of_edits_keeps_each_surviving_row(edits):
    new = base()
    for grows, count in edits:  # "xyz" lets a pruned token come back under another id
        new = tokexp.extend(new, ["xyz καλή"] * 3, count) if grows else tokexp.prune(new, ["the"], count)
    model = tiny.model()
    old_ids, new_ids = kept_ids(base(), new)
    before = table(model)[old_ids]
    assert torch.equal(table(resize_embeddings(model, base(), new))[new_ids], before)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_dtype_and_frozenness_stay(dtype):
    model = tiny.model("phi").to(dtype)
    before = table(model).requires_grad_(False).clone()
    resize_embeddings(model, base(), extended())
    assert {tensor.dtype for tensor in model.parameters()} == {dtype}
    assert torch.equal(table(model)[:268], before)
    assert not table(model).requires_grad and model.lm_head.weight.requires_grad


@pytest.mark.parametrize(
    ("rows", "edit", "multiple_of", "expected"),
    [(320, extended, 1, 320), (272, extended, 1, 298), (268, extended, 64, 320), (320, pruned, 1, 265)],
)
def test_padding(rows, edit, multiple_of, expected):
    model, new = tiny.model(vocab_size=rows), edit()
    before = table(model).clone()
    resize_embeddings(model, base(), new, multiple_of=multiple_of)
    assert len(table(model)) == model.config.vocab_size == model.lm_head.out_features == expected
    if edit is extended:
        pieces = [base().token_to_id(char) for char in new.id_to_token(268)]
        torch.testing.assert_close(table(model)[268], before[pieces].mean(0))
        assert torch.equal(table(model)[298:rows], before[298:])


def test_a_position_table_as_long_as_the_vocabulary_is_left_alone():
    model = resize_embeddings(tiny.model("gpt2", n_positions=268), base(), extended())
    assert len(model.transformer.wpe.weight) == 268


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({"vocab_size": 267, "bos_token_id": 0, "eos_token_id": 0}, {}, "too few"),
        ({"vocab_size": 600}, {}, "more than padding"),
        ({"eos_token_id": 265}, {}, "eos_token_id is 265, the token 'qq'"),
        ({}, {"init": "random"}, "init must be"),
        ({}, {"init": "fit"}, "needs a corpus"),
        ({}, {"init": "fit", "corpus": "missing.txt"}, "missing.txt"),
        ({}, {"init": "fit", "corpus": tiny.OLD_TEXT}, "none of the 30 new tokens"),
        ({}, {"multiple_of": 0}, "multiple_of"),
        ({}, {"multiple_of": 10**12}, "multiple_of"),
    ],
)
def test_refusals_change_nothing(config, options, message):
    model = tiny.model(**config)
    before = tiny.snapshot(model)
    with pytest.raises(TokexpError, match=message):
        resize_embeddings(model, base(), chained(), **options)
    assert tiny.snapshot(model) == before


def test_what_is_not_a_whole_model_is_refused():
    with pytest.raises(TokexpError, match="must be a transformers model"):
        resize_embeddings("gpt2", base(), extended())
    with pytest.raises(TokexpError, match="offloaded"):
        resize_embeddings(tiny.model().to("meta"), base(), extended())


def test_a_model_without_a_head():
    body = tiny.model().model
    assert len(table(resize_embeddings(body, base(), chained()))) == body.config.vocab_size == len(chained())


def test_without_torch_only_the_calls_fail():
    script = """
import sys
class NoTorch:
    def find_spec(name, path, target=None):
        if name == "torch":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoTorch)
import tokexp
tokexp.check_deployment, tokexp.export_tiktoken
for call in tokexp.resize_embeddings, tokexp.bits_per_byte:
    try:
        call(None, None, None)
    except tokexp.TokexpError as error:
        print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.count("'model' extra") == 2
