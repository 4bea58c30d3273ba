"""A small random model of each kind that `outputs_for` knows, all for the tokenizer `tiny_models.base()`."""

import pytest
import tiny_models as tiny
from tiny_models import torch, transformers

_CLASSES = {
    "encoder": ("AutoModel", {}),
    "classifier": ("AutoModelForSequenceClassification", {"id2label": {0: "Bad", 1: "Good"}}),
    "reranker": ("AutoModelForSequenceClassification", {"num_labels": 1}),
    "tagger": ("AutoModelForTokenClassification", {"id2label": {0: "O", 1: "PER"}, "label2id": {"O": 0}}),
    "answers": ("AutoModelForQuestionAnswering", {}),
}
KINDS = ["llama", "t5", "bert", *_CLASSES]


def model(kind):
    if kind not in _CLASSES:
        return tiny.model(kind)
    name, settings = _CLASSES[kind]
    config = tiny.model("bert", initializer_range=0.6, **settings).config
    torch.manual_seed(0)
    return getattr(transformers, name).from_config(config).eval()


def damaged(kind, noise=1.0):
    """The same model, with noise on each input row."""
    made = model(kind)
    table = made.get_input_embeddings().weight.data
    table += noise * table.std() * torch.randn(table.shape, generator=torch.Generator().manual_seed(1))
    return made


def saved(kind, folder):
    model(kind).save_pretrained(folder)
    return tiny.base().save(folder, overwrite=True)


def sentence_transformer(folder):
    """An encoder with mean pooling, which reads 40 tokens."""
    made = pytest.importorskip("sentence_transformers").SentenceTransformer(str(saved("encoder", folder)))
    made.max_seq_length = 40
    return made
