"""What a saved model does, measured with transformers and sentence-transformers alone.

Each function gives a value for each item, so that two models can be compared in pairs.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.functional import cross_entropy

QUESTIONS = "What is {}?", "Tell me about {}.", "Can you explain {} to me?"
EXTRACTIONS = (
    "Context: The patient was admitted on Monday with {}. Question: What was the patient admitted with?",
    "Read this and answer. The new report focuses on {} in children. What does the report focus on?",
    "Extract the key term: Our clinic has published three papers on {} this year.",
)


@lru_cache(maxsize=1)
def loaded(source: str, task: str) -> tuple[Any, Any]:
    model = getattr(transformers, f"AutoModelFor{task}").from_pretrained(source, dtype=torch.float32)
    return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(source)


def _batches(rows: Sequence[Sequence[int]], tokens: int) -> Iterator[list[int]]:
    batch: list[int] = []
    for at in sorted(range(len(rows)), key=lambda at: len(rows[at])):
        if batch and (len(batch) + 1) * len(rows[at]) > tokens:
            yield batch
            batch = []
        batch.append(at)
    yield batch


def bits(source: str, texts: Sequence[str], *, start: bool = True) -> np.ndarray:
    """A causal model's loss on each text, which follows BOS unless `start` is False."""
    model, tok = loaded(source, "CausalLM")
    rows = [[tok.bos_token_id] * start + ids for ids in tok(list(texts), add_special_tokens=False).input_ids]
    found = np.zeros(len(rows))
    for batch in _batches(rows, 512):
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(rows[at]) for at in batch], batch_first=True)
        for at, logits in zip(batch, model(padded, use_cache=False).logits, strict=True):
            targets = torch.tensor(rows[at][1:], dtype=torch.long)
            found[at] = cross_entropy(logits[: len(targets)], targets, reduction="sum") / math.log(2)
    return found


def right_choices(source: str, records: Sequence[dict[str, Any]]) -> np.ndarray:
    losses = bits(source, [choice for record in records for choice in record["choices"]]).reshape(-1, 2)
    return np.array([own[r["answer"]] < own[1 - r["answer"]] for own, r in zip(losses, records, strict=True)])


def says_terms(source: str, terms: Sequence[str], *, chat: bool) -> np.ndarray:
    """Whether the greedy reply of up to 24 tokens to a question about each term holds the term."""
    model, tok = loaded(source, "CausalLM" if chat else "Seq2SeqLM")
    forms = QUESTIONS if chat else EXTRACTIONS
    prompts = [forms[number % len(forms)].format(term) for number, term in enumerate(terms)]
    if chat:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        prompts = tok.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    inputs = tok(prompts, padding=True, padding_side="left" if chat else "right", return_tensors="pt")
    made = model.generate(**inputs, max_new_tokens=24, do_sample=False)
    replies = tok.batch_decode(made[:, chat * inputs.input_ids.shape[1] :], skip_special_tokens=True)
    return np.array([term.lower() in reply.lower() for term, reply in zip(terms, replies, strict=True)])


def vectors(source: str, texts: Sequence[str]) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(source).encode(list(texts), normalize_embeddings=True)


def retrieved(source: str, records: Sequence[dict[str, str]]) -> np.ndarray:
    """Whether each query's nearest document is its own."""
    queries, documents = np.split(
        vectors(source, [r[key] for key in ("query", "document") for r in records]), 2
    )
    return (queries @ documents.T).argmax(1) == np.arange(len(records))


def word_labels(source: str, texts: Sequence[str]) -> list[np.ndarray]:
    """A tagger's label at each word's first token."""
    model, tok = loaded(source, "TokenClassification")
    found = []
    for text in texts:
        inputs = tok(text, return_tensors="pt")
        words = inputs.word_ids()
        firsts = [at for at, word in enumerate(words) if word is not None and word != words[at - 1]]
        found.append(model(**inputs).logits[0, firsts].argmax(1).numpy())
    return found
