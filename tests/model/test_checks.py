"""A model must have its tokenizer's rows before a resize, and its old outputs after one."""

import copy
import shutil

import pytest
import tiny_models as tiny
from support import byte_bpe, loaded
from tiny_models import base, chained, extended, pruned, torch, transformers
from tokenizers.processors import TemplateProcessing

import tokexp
from tokexp import TokexpError, resize_embeddings

SMALL = {"vocab_size": 268, "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2}


def table(model):
    return model.get_input_embeddings().weight


def ending_in_eos(name="</s>", written=None):
    hf, written = base().to_hf(), written or name
    hf.add_special_tokens({"eos_token": name})
    special = [(written, hf.convert_tokens_to_ids(written))]
    hf.backend_tokenizer.post_processor = TemplateProcessing(f"$A {written}", special_tokens=special)
    return tokexp.load(hf)


def test_a_second_resize_must_start_from_the_first_ones_result(tmp_path):
    same_size = tokexp.extend(pruned(), tiny.NEW_TEXT, 3)
    resize_embeddings(tiny.model(), base(), same_size).save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    with pytest.raises(TokexpError, match="already resized"):
        resize_embeddings(model, base(), same_size)
    assert len(table(resize_embeddings(model, same_size, chained()))) == len(chained())


def test_another_tokenizer_of_the_same_size_is_refused(tmp_path):
    tiny.model().save_pretrained(tmp_path)
    base().to_hf().save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    other = byte_bpe([f"z {letter}" for letter in "abcdefghijkl"])
    with pytest.raises(TokexpError, match=r"came with another tokenizer.*256"):
        resize_embeddings(copy.deepcopy(model), other, other)
    resize_embeddings(model, base(), extended())


def test_a_model_at_another_revision_has_that_revisions_tokenizer(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    snapshots, other = tmp_path / "models--a--b/snapshots", byte_bpe([f"z {each}" for each in "abcdefghijkl"])
    model = tiny.model(name_or_path="a/b")
    model.save_pretrained(snapshots / "2")
    base().to_hf().save_pretrained(snapshots / "2")
    (snapshots / "1").mkdir()
    other.save(str(snapshots / "1/tokenizer.json"))
    resize_embeddings(copy.deepcopy(model), base(), base())
    with pytest.raises(
        TokexpError, match="came with another tokenizer"
    ):  # That revision has no weights here.
        resize_embeddings(model, other, other)
    shutil.copy(snapshots / "2/model.safetensors", snapshots / "1")
    resize_embeddings(model, base(), base())


def test_a_model_that_reads_ids_in_its_own_way_is_refused_and_left_alone():
    class Odd(transformers.LlamaForCausalLM):
        def forward(self, input_ids, **options):
            outputs = super().forward(input_ids, **options)
            outputs.logits = outputs.logits + input_ids[..., None] % 2
            return outputs

    old, model = ending_in_eos(), Odd(tiny.model().config)
    before = tiny.snapshot(model)
    with pytest.raises(TokexpError, match="output logits changes"):
        resize_embeddings(model, old, tokexp.prune(old, tiny.OLD_TEXT, 3))
    assert tiny.snapshot(model) == before
    resize_embeddings(model, old, tokexp.add_words(old, ["cat"]))


@pytest.mark.parametrize("eos_token_id", [2, 267])
def test_clip_pools_at_the_end_of_a_text_with_a_new_token(eos_token_id, tmp_path):
    letters = [f"{letter}{end}" for end in ("", "</w>") for letter in tokexp.bytemap.ALPHABET[33:166]]
    vocab = {token: index for index, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    old = tokexp.load(transformers.CLIPTokenizer(vocab=vocab, merges=[]))
    new = tokexp.add_special_tokens(old, ["<cat>"])
    config = transformers.CLIPTextConfig(**SMALL, bos_token_id=0, eos_token_id=eos_token_id)
    model = resize_embeddings(transformers.CLIPTextModel(config).eval(), old, new)
    model.save_pretrained(tmp_path)
    for each in model, type(model).from_pretrained(tmp_path):
        outputs = each(**new.to_hf()("a <cat> b", return_tensors="pt"))
        assert torch.equal(outputs.pooler_output, outputs.last_hidden_state[:, -1])


def test_a_model_that_always_pools_at_the_highest_id_takes_no_later_one():
    old, model = ending_in_eos(), transformers.OwlViTTextModel(transformers.OwlViTTextConfig(**SMALL))
    with pytest.raises(TokexpError, match="pooler_output changes when a token has a new id"):
        resize_embeddings(model, old, tokexp.add_words(old, ["cat"]))
    resize_embeddings(model, old, tokexp.replace(old, ["cat"] * 3, 1, keep=tiny.OLD_TEXT))


@pytest.mark.parametrize("init", ["pieces", "mean"])
def test_barts_classifier_gives_the_same_logits_with_a_new_eos(init, tmp_path):
    old, model = ending_in_eos(), transformers.BartForSequenceClassification(tiny.model("bart").config).eval()
    with pytest.raises(TokexpError, match="fails on a text"):
        resize_embeddings(model, old, ending_in_eos("<end>", written="</s>"))
    new = tokexp.add_special_tokens(old, {"eos_token": "<end>"})
    before = model(**old.to_hf()("the cat", return_tensors="pt")).logits
    resize_embeddings(model, old, new, init=init).save_pretrained(tmp_path)
    after = type(model).from_pretrained(tmp_path)(**new.to_hf()("the cat", return_tensors="pt")).logits
    torch.testing.assert_close(after, before)


def test_sentencepieces_own_ids_are_refused_for_a_model_that_renumbers_them():
    tok = loaded("example:mistral")
    model = transformers.XLMRobertaModel(
        transformers.XLMRobertaConfig(**SMALL | {"vocab_size": len(tok) + 2})
    )
    with pytest.raises(TokexpError, match="numbers its pieces differently"):
        resize_embeddings(model, tok, tok)


def test_roberta_takes_a_new_padding_token_only_after_the_text():
    hf, model = base().to_hf(), tiny.model("roberta")
    hf.add_special_tokens({"pad_token": "<|pad|>"})
    right = tokexp.load(hf)
    hf.padding_side = "left"
    with pytest.raises(TokexpError, match="its positions"):
        resize_embeddings(model, base(), hf)
    before, batch = (
        tiny.logits(model, [ord("a")]),
        right.to_hf()(["a", "abc"], padding=True, return_tensors="pt"),
    )
    torch.testing.assert_close(resize_embeddings(model, base(), right)(**batch).logits[0, :1, :268], before)
