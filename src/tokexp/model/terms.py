"""The words that one tokenizer adds to another, and prompts that ask a model about them."""

import random
from collections.abc import Sequence
from itertools import islice

import regex

from tokexp.formats import hf_config
from tokexp.model.runner import Runner
from tokexp.tokenizer import Tokenizer

PROMPTS = 72  # enough to show that replies lose a term in one case of five

# Distillation trains on other prompts than these. The openings give a short list enough different ones.
_QUESTIONS = ("What is {}?", "Tell me about {}.", "Can you explain {} to me?")
_READING = tuple(
    f"The {noun} was about {{}}. What was the {noun} about?" for noun in ("lecture", "letter", "debate")
)
_OPENINGS = (
    *("", "Hello! ", "Quick question. ", "Good morning. ", "I am curious. ", "One more thing. "),
    *("Please be brief. ", "I need some help. ", "Thanks. ", "I forgot. ", "Sorry to ask. ", "Next topic. "),
)
_WORD = regex.compile(r" ?[\p{L}\p{M}][\p{L}\p{M}\p{N} ]+")


def new_ids(base: Tokenizer, tok: Tokenizer) -> set[int]:
    """The ids of `tok` whose bytes are no token of `base`."""
    known = set(map(base.spec.token_bytes, range(len(base)))) | {b""}
    return {index for index in range(len(tok)) if tok.spec.token_bytes(index) not in known}


def new_words(base: Tokenizer, tok: Tokenizer, count: int = PROMPTS) -> list[str]:
    """A seeded sample of the words that are new tokens, without those that are only parts of longer ones."""
    ids = [index for index in sorted(new_ids(base, tok)) if tok.spec.ordinary[index]]
    texts = list(filter(_WORD.fullmatch, map(tok.spec.token_text, ids)))
    words: dict[str, str] = {}
    for text in [text for text in texts if text.startswith(" ")] or texts:  # some scripts have no spaces
        # The key keeps its space, so that " statin" is no part of " atorvastatin".
        words.setdefault(text.rstrip().casefold(), text.strip())
    joined, shuffled = "\n".join(words), random.Random(0).sample(list(words), len(words))
    return list(islice((words[key] for key in shuffled if joined.count(key) == 1), count))


def is_chat(runner: Runner) -> bool:
    spec = runner.tok.spec
    has_format = "chat" in spec.presets or bool(hf_config.settings(spec).get("chat_template"))
    return runner.outputs.kind == "causal" and has_format


def are_wanted(base: Runner, tok: Tokenizer) -> bool:
    """Whether to ask about new words: the user listed them, or the model's job is to answer prompts."""
    is_listed = any(step["edit"] == "add_words" for step in tok.recipe[len(base.tok.recipe) :])
    return is_listed or is_chat(base) or base.outputs.kind == "seq2seq"


def prompts(terms: Sequence[str], kind: str) -> list[tuple[str, str]]:
    """Pairs of a term and a prompt about it: one for each term, and more for a short list."""
    # An encoder-decoder seldom repeats the subject of a question, so it is asked to extract it.
    questions = _READING if kind == "seq2seq" else _QUESTIONS
    forms = [opening + question for opening in _OPENINGS for question in questions]
    pairs = [
        (term, forms[(number + turn) % len(forms)].format(term))
        for turn in range(len(forms))
        for number, term in enumerate(terms[: None if turn == 0 else PROMPTS])
    ]
    return pairs[: max(len(terms), PROMPTS)]
