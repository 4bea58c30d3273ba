"""Text that the corpus lacks. The base model writes it, or new tokens are put into other text."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from tokexp.model.fit.run import Run
from tokexp.model.fit.sample import words_of
from tokexp.model.outputs import Causal, Example
from tokexp.tokenizer import Tokenizer

REPLY_TOKENS = 14
PROMPTS_PER_TERM = 16
_SAMPLED_TOKENS = 40
_TOKENS_PER_CONTEXT = 2  # that are put into one stretch of other text

# Prompts whose replies tend to repeat the terms, at the start of a sentence or inside one.
_PROMPTS = (
    "Define {0}.",
    "{0}: what does it mean?",
    "How is {0} related to {1}?",
    "Use {0} in a sentence.",
    "Why does {0} matter?",
    'Repeat this word: "{0}"',
    "Describe {0} briefly.",
    "Compare {0} and {1}.",
    "They wrote about {0} today. What did they write about?",
    "I need some facts on {0}.",
    "{0} or {1}: which is more common?",
    "Rewrite: She is studying {0} and {1}.",
    "Who should know about {0}?",
    "The cause was {0}, not {1}. Name the cause.",
    "Topic: {0}. What is the topic?",
    "My notes say {0}. What do my notes say?",
    "Last year he worked on {0}, and this year on {1}. What did he work on last year?",
)


class Reply(NamedTuple):
    prompt: str
    text: str
    system: bool  # a chat has the template's own system prompt


def terms(tok: Tokenizer, ids: Sequence[int]) -> list[list[str]]:
    """The spellings of each word among these tokens, without the tokens that only build another."""
    texts, groups = _texts(tok, ids), defaultdict(set)
    for text in texts:
        groups[text.strip().casefold()].add(text.strip())
    words, known = {text.strip().casefold() for text in texts if text[0] == " "}, set(texts)
    parts = {part for word in groups for at in range(1, len(word)) for part in (word[:at], word[at:])}
    # A listed word may be a part of another too, as "insulin" is. It then has its own capitalised form.
    listed = {word for word in words if {f" {word}", f" {word.capitalize()}", word} <= known}
    return [sorted(forms) for word, forms in groups.items() if word and (word in listed or word not in parts)]


def term_prompts(words: Sequence[Sequence[str]], count: int) -> list[str]:
    """Prompts that take the terms in turn, so that each gets as many as any other."""
    draw = random.Random(0)
    words = draw.sample(words, len(words))
    prompts = []
    for number in range(min(count, PROMPTS_PER_TERM * len(words))):
        turn, which = divmod(number, len(words))
        template = _PROMPTS[(which + 3 * turn) % len(_PROMPTS)]
        # Sorted spellings start with the capitalised one, which suits the start of a sentence.
        first = words[which][0 if template.startswith("{") or draw.random() < 0.15 else -1]
        prompts.append(template.format(first, draw.choice(words)[-1]))
    return prompts


def inserted(tok: Tokenizer, ids: Sequence[int], carriers: Sequence[str], rounds: int) -> list[str]:
    """The carrier texts with these tokens put between their words, each token once in each round."""
    draw, texts = random.Random(0), _texts(tok, ids)
    pending = [text for _ in range(rounds) for text in draw.sample(texts, len(texts))]
    made = []
    for start in range(0, len(pending), _TOKENS_PER_CONTEXT):
        words = words_of(draw.choice(carriers))
        for text in pending[start : start + _TOKENS_PER_CONTEXT]:
            # Without a space before it, a token ends a word, or follows a line break or a bracket.
            lead = "" if text[0] == " " or draw.random() < 0.5 else draw.choice(["\n", ' "', " (", "-"])
            words[draw.randrange(len(words))] += lead + text
        made.append("".join(words))
    return made


def _texts(tok: Tokenizer, ids: Sequence[int]) -> list[str]:
    """The text of each token that holds whole characters."""
    spelled = map(tok.token_bytes, ids)
    return [text for data in spelled if (text := data.decode(errors="ignore")) and text.encode() == data]


def example_of(model: Causal, tok: Tokenizer, reply: Reply, *, as_chat: bool) -> Example:
    if as_chat:
        system = [] if reply.system else [{"role": "system", "content": ""}]
        return model.chat(tok, [*system, {"role": "user", "content": reply.prompt}], reply.text)
    return model.example(tok, reply.prompt + "\n" * (model.kind == "causal"), reply.text)


def replies(model: Causal, tok: Tokenizer, asked: Sequence[Reply], run: Run, *, as_chat: bool) -> list[Reply]:
    """The model's greedy reply to each prompt."""
    prompts = {each: example_of(model, tok, each, as_chat=as_chat) for each in asked}
    ordered = sorted(prompts, key=lambda each: len(prompts[each].ids))
    texts = _written(model, tok, [prompts[each] for each in ordered], REPLY_TOKENS, run)
    found = {each: each._replace(text=text) for each, text in zip(ordered, texts, strict=True)}
    return [found[each] for each in asked]


def sampled(model: Causal, tok: Tokenizer, tokens: float, run: Run) -> list[str]:
    """About this many tokens of text in whatever language the model knows best."""
    prompts = [model.example(tok, "")] * round(tokens / _SAMPLED_TOKENS)
    options = {"do_sample": True, "temperature": 1.0, "top_k": 200, "top_p": 1.0}
    return [text for text in _written(model, tok, prompts, _SAMPLED_TOKENS, run, **options) if text.strip()]


def _written(
    model: Causal, tok: Tokenizer, prompts: Sequence[Example], tokens: int, run: Run, **options: object
) -> list[str]:
    size = 48 * run.scale
    batches = [prompts[start : start + size] for start in range(0, len(prompts), size)]
    texts: list[str] = run.keep([])
    for batch, seeds in run.steps(batches, lambda batch: sum(len(each.ids) + 2 * tokens for each in batch)):
        with torch.random.fork_rng([model.device] * (model.device.type != "cpu"), device_type=_kind(model)):
            torch.manual_seed(int(seeds.integers(1 << 31)))
            written = model.write(batch, tokens, **options)
        for ids in written:
            # Some models open a reply with a special token, and all end it with one.
            special = [at for at, index in enumerate(ids) if at > 1 and _is_special(tok, index)]
            kept = [index for index in ids[: min(special, default=None)] if not _is_special(tok, index)]
            texts.append(tok.decode(kept).rstrip("\ufffd"))
    return texts


def _kind(model: Causal) -> str:
    return "cuda" if model.device.type == "cpu" else model.device.type


def _is_special(tok: Tokenizer, index: int) -> bool:
    added = tok.spec.added_by_id.get(index)
    return index >= len(tok) or tok.spec.tokens[index] is None or (added is not None and added.special)
