"""Every kind of model learns. Each output is transformers' own, on texts that training did not read."""

import copy
from functools import cache

import pytest
import tokenizers
from support import byte_bpe
from tiny_models import MERGES, torch, transformers

import tokexp
from tokexp.model.fit import student
from tokexp.model.fit.examples import text_pair
from tokexp.model.outputs import outputs_for

pytestmark = pytest.mark.filterwarnings("ignore:init='.*' unties")
TERMS = ["lane", "dog", "river"]
CORPUS = [
    f"{a} {term} {b}"
    for term in TERMS
    for a in ("the", "in a", "and", "an old")
    for b in ("ran", "is in", "x")
]
HELD_OUT = [f"so the {term} and it" for term in TERMS]
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
BART = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
SETTINGS = {
    "bert": SIZES | {"initializer_range": 0.3},
    "albert": SIZES | {"initializer_range": 0.3, "embedding_size": 8},
    "llama": SIZES | {"initializer_range": 0.3, "pad_token_id": None},
    "bart": BART | {"init_std": 0.3, "decoder_start_token_id": 268},
    "t5": {
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 8,
        "num_layers": 2,
        "num_heads": 2,
        "decoder_start_token_id": 266,
    },
}


@pytest.fixture(autouse=True)
def same_arithmetic_on_every_machine(monkeypatch):
    monkeypatch.setattr(student, "has_fast_bfloat16", lambda: False)


@cache
def base():
    backend = byte_bpe(MERGES)
    backend.add_special_tokens(["<pad>", "<s>", "</s>", "<mask>"])
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> $B:1 </s>:1", special_tokens=[("<s>", 267), ("</s>", 268)]
    )
    roles = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "mask_token": "<mask>"}
    template = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}<s>"
    return tokexp.load(
        transformers.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, **roles)
    )


def built(kind, task, **settings):
    ids = {"vocab_size": 270, "pad_token_id": 266, "bos_token_id": 267, "eos_token_id": 268}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **ids | SETTINGS[kind] | settings)
    model = getattr(transformers, f"AutoModel{task}").from_config(config).eval()
    # To random weights, a text of fewer tokens would be a different text, so they get no positions.
    for name, tensor in [*model.state_dict().items(), *model.named_buffers()]:
        if tensor.is_floating_point() and ("position" in name or "inv_freq" in name):
            tensor.zero_()
    return model


def last_outputs(model, tok):
    """What the model gives for a whole text, or at its last tokens, which both tokenizers have.

    A random decoder's replies are noise, so an encoder-decoder is judged by its encoder.
    """
    reader = model.get_encoder() if model.can_generate() and model.config.is_encoder_decoder else model
    with torch.no_grad():
        found = [reader(input_ids=torch.tensor([[267, *tok.encode(text), 268]]))[0][0] for text in HELD_OUT]
    return torch.cat([values[-4:, :270].flatten() if values.ndim == 2 else values[-4:] for values in found])


@pytest.mark.parametrize(
    ("kind", "task", "corpus", "name"),
    [
        ("bert", "", None, "embedder"),
        ("albert", "", CORPUS, "embedder"),
        ("bert", "ForMaskedLM", CORPUS, "masked"),
        ("bert", "ForSequenceClassification", CORPUS, "classifier"),
        ("bart", "ForSequenceClassification", CORPUS, "classifier"),
        ("llama", "ForSequenceClassification", None, "classifier"),
        ("bert", "ForTokenClassification", CORPUS, "tagger"),
        ("bert", "ForQuestionAnswering", None, "tagger"),
        ("t5", "ForSeq2SeqLM", None, "seq2seq"),
        ("bart", "ForSeq2SeqLM", CORPUS, "seq2seq"),
        ("llama", "ForCausalLM", None, "causal"),
    ],
)
def test_distilled_rows_keep_the_outputs_nearer_the_bases_than_pieces_do(kind, task, corpus, name):
    new, model = tokexp.add_words(base(), TERMS), built(kind, task, num_labels=2 if "Question" in task else 4)
    assert outputs_for(model).kind == name
    wanted = last_outputs(model, base())
    pieces = tokexp.resize_embeddings(copy.deepcopy(model), base(), new)
    # In sixteen dimensions one row cannot serve as both an input and an output.
    tokexp.resize_embeddings(model, base(), new, init="distill", corpus=corpus, keep_tied=False)
    ours, theirs = ((last_outputs(each, new) - wanted).square().mean() for each in (model, pieces))
    assert ours < 0.98 * theirs


def test_a_rerankers_pair_scores_as_in_transformers_and_is_what_it_learns_from():
    model, texts = built("bert", "ForSequenceClassification", num_labels=1), ("a dog", "the dog ran")
    outputs, inputs = (
        outputs_for(model),
        base().to_hf()(*texts, return_token_type_ids=True, return_tensors="pt"),
    )
    examples = [outputs.example(base(), *texts), outputs.example(base(), "a longer question", "and answer")]
    torch.testing.assert_close(outputs.final(examples)[0], model(**inputs).logits[0])
    assert text_pair(outputs, base(), base(), "the dog ran").student.second > 0
