"""The road from a resized model through PEFT and Trainer to a folder that plain transformers loads."""

import copy

import pytest
import tiny_models as tiny
from tiny_models import base, chained, extended, pruned, torch, transformers

import tokexp
from tokexp import TokexpError, lora_config, resize_embeddings

peft = pytest.importorskip("peft")
pytest.importorskip("accelerate")
pytestmark = pytest.mark.filterwarnings("ignore:.*unties the head", "ignore:fan_in_fan_out")

TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }}</s>{% endfor %}"


def matrices(model):
    return [
        each.weight.detach().clone() for each in (model.get_input_embeddings(), model.get_output_embeddings())
    ]


def new_ids(new):
    """By transformers' own view of the two vocabularies."""
    old = base().to_hf().get_vocab()
    return {index for token, index in new.to_hf().get_vocab().items() if token not in old}


def changed_rows(before, after):
    return set((before != after).any(1).nonzero().flatten().tolist())


def trained(model, dataset, folder, **options):
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=4,
        per_device_train_batch_size=4,
        learning_rate=0.02,
        weight_decay=0.1,  # It would shrink any old row that the optimizer could reach.
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=dataset, **options)
    before = trainer.evaluate(dataset)["eval_loss"]
    trainer.train()
    assert trainer.evaluate(dataset)["eval_loss"] < before
    return model.eval()


@pytest.mark.parametrize(
    ("kind", "edit", "init", "is_tied"),
    [
        ("llama", extended, "pieces", True),
        ("llama", extended, "fit", False),
        ("phi", chained, "pieces", False),
    ],
)
def test_trainer_changes_only_new_rows_and_the_result_reloads(kind, edit, init, is_tied, tmp_path):
    new, corpus = edit(), tiny.NEW_TEXT[:20] + tiny.OLD_TEXT[:10]
    options = {"corpus": corpus, "fit_tokens": 300} if init == "fit" else {}
    model = resize_embeddings(tiny.model(kind), base(), new, init=init, **options)
    model.save_pretrained(tmp_path / "resized")
    before, shards = matrices(model), tokexp.encode_to_shards(new, corpus, tmp_path / "shards")
    adapted = peft.get_peft_model(model, lora_config(model, base(), new, r=2))
    adapted = trained(adapted, tokexp.training_blocks(new, shards, 16), tmp_path)
    ids = new.encode(corpus[0] + corpus[-1])
    expected = tiny.logits(adapted, ids)

    adapted.save_pretrained(tmp_path / "adapter")
    adapted.merge_and_unload().save_pretrained(tmp_path / "merged")
    new.save(tmp_path / "merged", overwrite=True)
    merged, resized = (
        tiny.auto_class(kind).from_pretrained(tmp_path / name) for name in ("merged", "resized")
    )
    assert (
        transformers.AutoTokenizer.from_pretrained(tmp_path / "merged").encode(corpus[0] + corpus[-1]) == ids
    )
    for each in merged, peft.PeftModel.from_pretrained(resized, tmp_path / "adapter"):
        torch.testing.assert_close(tiny.logits(each, ids), expected, atol=1e-4, rtol=1e-4)
    assert (merged.get_output_embeddings().weight is merged.get_input_embeddings().weight) == is_tied
    assert [changed_rows(*pair) for pair in zip(before, matrices(merged), strict=True)] == [new_ids(new)] * 2


def test_trainer_takes_labelled_chats(tmp_path):
    new = extended()
    model = resize_embeddings(tiny.model(), base(), new)
    chats = [
        [{"role": "user", "content": "the cat"}, {"role": "assistant", "content": text}]
        for text in tiny.NEW_TEXT[:8]
    ]
    examples = [new.chat_labels(chat, chat_template=TEMPLATE) for chat in chats]
    before, collator = matrices(model)[0], transformers.DataCollatorForSeq2Seq(new.to_hf())
    adapted = peft.get_peft_model(model, lora_config(model, base(), new))
    merged = trained(adapted, examples, tmp_path, data_collator=collator).merge_and_unload()
    assert changed_rows(before, matrices(merged)[0]) == new_ids(new)


@pytest.mark.parametrize("kind", ["gemma2", "gpt2", "t5", "bart", "marian", "bert"])
def test_one_step_reaches_the_new_rows_of_every_kind_of_model(kind):
    model = resize_embeddings(tiny.model(kind), base(), extended())
    before, ids = matrices(model), torch.arange(250, len(extended()))[None]
    adapted = peft.get_peft_model(model, lora_config(model, base(), extended(), target_modules="all-linear"))
    adapted.eval()(input_ids=ids, labels=ids).loss.backward()
    torch.optim.AdamW(adapted.parameters(), lr=0.01).step()
    expected = tiny.logits(adapted, ids[0].tolist())
    merged = adapted.merge_and_unload()
    torch.testing.assert_close(tiny.logits(merged, ids[0].tolist()), expected, atol=1e-4, rtol=1e-4)
    assert [changed_rows(*pair) for pair in zip(before, matrices(merged), strict=True)] == [
        new_ids(extended())
    ] * 2


def test_options_reach_peft_and_a_prune_has_no_rows_to_train():
    model = resize_embeddings(tiny.model(), base(), pruned())
    config = lora_config(model, base(), pruned(), r=3, target_modules=["up_proj"])
    assert config == peft.LoraConfig(r=3, target_modules=["up_proj"], task_type="CAUSAL_LM")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 3}, "rank"),
        ({"trainable_token_indices": [1]}, "Leave that option out"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save names lm_head"),
        ({"target_modules": ["q_proj", "embed_tokens"]}, "target_modules names model.embed_tokens"),
        ({"target_modules": ".*head"}, "target_modules names lm_head"),
    ],
)
def test_bad_options(options, message):
    model = resize_embeddings(tiny.model(), base(), extended())
    with pytest.raises(TokexpError, match=message):
        lora_config(model, base(), extended(), **options)


def test_a_model_that_does_not_read_new_is_refused():
    with pytest.raises(TokexpError, match="too few"):
        lora_config(tiny.model(), base(), extended())
    with pytest.raises(TokexpError, match="no row for the new id 268"):
        lora_config(tiny.model(), base(), tokexp.add_special_tokens(base(), ["<|tool|>"]))
    with pytest.raises(TokexpError, match="already resized"):
        lora_config(resize_embeddings(tiny.model(), base(), extended()), extended(), base())


def test_a_config_that_is_wrong_about_tying_is_refused_until_fixed():
    model = resize_embeddings(tiny.model(), base(), extended())
    model.lm_head.weight = copy.deepcopy(model.lm_head.weight)
    with pytest.raises(TokexpError, match="tie_word_embeddings = False"):
        lora_config(model, base(), extended())
    model.config.tie_word_embeddings = False
    assert set(lora_config(model, base(), extended()).trainable_token_indices) == {
        "model.embed_tokens",
        "lm_head",
    }


SMALL = {"vocab_size": 268, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "pad_token_id": 266}
SMALL |= {"bos_token_id": 267, "eos_token_id": 267}


@pytest.mark.parametrize("task", ["SequenceClassification", "TokenClassification", "QuestionAnswering"])
def test_a_classifiers_head_is_trained_and_saved(task):
    model = getattr(transformers, f"AutoModelFor{task}").from_config(transformers.LlamaConfig(**SMALL))
    (head,) = (name for name, module in model.named_children() if isinstance(module, torch.nn.Linear))
    model = resize_embeddings(model, base(), extended())
    adapted = peft.get_peft_model(model, lora_config(model, base(), extended()))
    assert any(f".{head}." in name and each.requires_grad for name, each in adapted.named_parameters())
    saved = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    assert any(f".{head}." in name for name in saved)


@pytest.mark.parametrize("kind", ["mixtral", "mamba"])
def test_the_default_targets_suit_experts_and_state_space_models(kind):
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SMALL))
    model = resize_embeddings(model, base(), extended())
    adapted, ids = (
        peft.get_peft_model(model, lora_config(model, base(), extended())),
        torch.tensor([[1, 2, 3]]),
    )
    adapted(ids, labels=ids).loss.backward()
    assert any(each.grad.any() for name, each in adapted.named_parameters() if "lora_B" in name)
