"""Data and small reference tokenizers that the tests share."""

import io
import json
import os
from functools import cache
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import strategies as st

import tokexp

BERT = "google-bert/bert-base-uncased"
MBERT = "google-bert/bert-base-multilingual-cased"
GPT2 = "openai-community/gpt2"
ROBERTA = "FacebookAI/roberta-base"
SMOLLM = "HuggingFaceTB/SmolLM2-135M"
T5 = "google-t5/t5-small"
XLMR = "FacebookAI/xlm-roberta-base"
LANGUAGES = ["code", "el", "en", "et", "hi", "ka", "ko", "ta", "th", "vi", "zh"]

_rows = (Path(__file__).parent / "data" / "tricky.jsonl").read_text(encoding="utf-8").split("\n")
_tricky = [json.loads(row)["text"] for row in _rows if row]
SURROGATES = [text for text in _tricky if any(0xD800 <= ord(char) <= 0xDFFF for char in text)]
TRICKY = [text for text in _tricky if text not in SURROGATES]  # model-written hard strings

# The fragments that splitters and normalizers treat specially, so that random texts often meet them.
_FRAGMENTS = [
    *" \t\n\r\x0b\x1c\x85\xa0\u2028\u3000'’/.,!-_<>|▁\x00\x04aAbBsStTdD019ſéΩǅʰ²٣कािั่ก中あ한😀\u0301\u200d",
    *[
        "  ",
        "\r\n",
        "'s",
        "'LL",
        "'re",
        "'Ve",
        " the",
        "The",
        "ing",
        " việc",
        "हिन्दी",
        "12345",
        "<s>",
        "</s>",
    ],
]
texts = st.lists(st.sampled_from(_FRAGMENTS) | st.characters(codec="utf-8"), max_size=30).map("".join)


def shared(path):
    """A file of the test data folder. The test is skipped only if no folder is named."""
    folder = os.environ.get("TOKEXP_TEST_DATA")
    if not folder:
        pytest.skip(f"needs {path} in the folder that TOKEXP_TEST_DATA names")
    if not (Path(folder) / path).exists():
        pytest.fail(f"TOKEXP_TEST_DATA names {folder}, which has no {path}. Fix or unset it.")
    return Path(folder) / path


def lines(name):
    """The lines of a corpus such as "hi.test" or "parallel/hi"."""
    return [line for line in shared(f"corpora/{name}.txt").read_bytes().decode().split("\n") if line]


@cache
def loaded(source):
    return tokexp.load(source)


@cache
def hub_file(repo, name="tokenizer.json"):
    return hf_hub_download(repo, name)


def byte_bpe(merges=(), extra=(), **options):
    """A `tokenizers` byte-level BPE: 256 bytes, then the results of "a b" style merges, then `extra`."""
    pairs = [tuple(merge.split(" ")) for merge in merges]
    tokens = dict.fromkeys([*tokexp.bytemap.ALPHABET, *map("".join, pairs), *extra])
    model = tokenizers.models.BPE({token: index for index, token in enumerate(tokens)}, pairs, **options)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer


def train_sentencepiece(sentences, **options):
    """A small SentencePiece BPE processor; `options` go to its trainer."""
    model = io.BytesIO()
    defaults = {"model_type": "bpe", "vocab_size": 600, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences), model_writer=model, num_threads=1, **defaults | options
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
