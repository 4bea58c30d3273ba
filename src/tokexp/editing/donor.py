"""Donors for `graft`: training one, and reading its tokens in order of merit."""

import io
import random
import re
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from tokexp import bytemap
from tokexp.changes import Changes
from tokexp.corpus import CorpusLike, chunks, describe, documents, quality
from tokexp.corpus.sketch import Sketch
from tokexp.editing.core.learning import PRIVATE_FREQUENCY
from tokexp.editing.core.notes import finish_edit
from tokexp.editing.core.renumber import without
from tokexp.editing.lookup.lattice import Lattice
from tokexp.encoding.lookup import Model
from tokexp.encoding.reachability import NOT_BYTES
from tokexp.errors import TokexpError, whole_number
from tokexp.formats import hf_stages
from tokexp.spec import MAX_IDS, RESULT, Spec
from tokexp.tokenizer import Tokenizer, load

MAX_SENTENCES = 500_000  # SentencePiece trains in memory, so a larger corpus is sampled

NOT_TEXT = "a special, control, user-defined or byte piece"
FRAGMENT = "part of a character, which this base cannot hold"

_FIXED_PIECES = 257  # the unknown piece and one for each byte
_SENTENCE = re.compile(r".{1,1000}(?= |$)|.{1,1000}", re.MULTILINE)  # the trainer drops long lines


def train_donor(
    corpus: CorpusLike,
    n_tokens: int,
    *,
    model_type: str = "bpe",
    seed: int = 0,
    skip: str | Iterable[str] = "private",
) -> Tokenizer:
    """Train a SentencePiece model with `n_tokens` pieces of text, to be the donor of a `graft`.

    `model_type` is "bpe" or "unigram". The base will have many of the pieces already, so train more than
    you mean to graft. Text is not normalized. The same inputs give the same model; `seed` only chooses the
    sample from a corpus of more than 500,000 lines. `skip` is as in `extend`.

        donor = tokexp.train_donor("example:fi", 4000)
    """
    import sentencepiece

    n_tokens, seed = whole_number("n_tokens", n_tokens), whole_number("seed", seed, minimum=0)
    if not isinstance(model_type, str) or model_type not in ("bpe", "unigram"):
        raise TokexpError(f"model_type must be 'bpe' or 'unigram', not {model_type!r}.")
    skip = quality.checked_skip(skip)
    sentences, sketch = _sample(corpus, seed, skip)
    if not sentences:
        raise TokexpError(
            f"The corpus ({describe(corpus)}) holds only whitespace and skipped strings. Give it some text."
        )
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type=model_type,
            vocab_size=min(n_tokens, MAX_IDS // 2) + _FIXED_PIECES,
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            byte_fallback=True,
            split_digits=True,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # Unigram's sums depend on how the work is divided
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise TokexpError(
            f"SentencePiece could not train {n_tokens:,} pieces on {describe(corpus)}. n_tokens must leave "
            f"room for each of the corpus's characters: raise it, or give more text. It said: {error}"
        ) from error
    trained = load(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()))
    spec = replace(trained.spec, name="donor")
    if quality.PRIVATE in skip and (rare := _rare_pieces(spec, sentences)):
        spec, _ = without(spec, rare)
    count = len(spec.tokens) - _FIXED_PIECES
    warning = f"The corpus gave only {count:,} of the {n_tokens:,} pieces. More text would give more."
    arguments = {"corpus": describe(corpus), "n_tokens": n_tokens, "model_type": model_type, "seed": seed}
    arguments |= {"skip": list(skip), "trained_on": sketch.to_json()}
    warnings = [warning] if count < n_tokens else []
    return finish_edit(trained, spec, Changes("train_donor"), warnings, None, **arguments)


def _rare_pieces(spec: Spec, sentences: list[str]) -> list[int]:
    """The pieces whose text occurs once or twice. No other piece is built from one of them."""
    ids = {spec.token_text(index): index for index in np.flatnonzero(spec.ordinary).tolist()}
    words = Counter(f" {word}" for sentence in sentences for word in sentence.split(" "))
    lattice = Lattice(Model(ids, dict.fromkeys(ids, 0.0), 0.0, True, 0), words)
    return [ids[lattice.texts[token]] for token in np.flatnonzero(lattice.seen < PRIVATE_FREQUENCY)]


def _sample(corpus: CorpusLike, seed: int, skip: tuple[str, ...]) -> tuple[list[str], Sketch]:
    """The corpus's sentences, or a uniform sample of them (reservoir sampling), and its sketch."""
    kept: list[str] = []
    generator, sketch, seen = random.Random(seed), Sketch(), 0
    for chunk in chunks(documents(corpus), 1_000_000):
        sketch |= Sketch.of(chunk)
        text = "\n".join(quality.without(chunk, skip))
        bytemap.utf8(text)  # a lone surrogate gets our message here, not the trainer's later
        for sentence in filter(str.strip, _SENTENCE.findall(text)):
            seen += 1
            if seen <= MAX_SENTENCES:
                kept.append(sentence)
            elif (index := generator.randrange(seen)) < MAX_SENTENCES:
                kept[index] = sentence
    return kept, sketch


def by_merit(donor: Spec) -> list[int]:
    """The ids of a donor's ordinary tokens, best first: by Unigram score, or as BPE learned them."""
    if (scores := donor.scores) is not None:
        order = np.argsort(-scores, kind="stable").tolist()
    else:
        order = [*donor.merges[:, RESULT].tolist(), *range(len(donor.tokens))]
    tokens = [donor.tokens[index] or "" for index in dict.fromkeys(order) if donor.ordinary[index]]
    if donor.rules.has_merges:
        tokens = _with_symbols_in_place(tokens, donor.vocab)
    return [donor.vocab[token] for token in tokens]


def _with_symbols_in_place(tokens: list[str], ids: Mapping[str, int]) -> list[str]:
    """BPE ranks no single symbol, so each goes just before the first token that is made of it.

    SentencePiece lists its characters after its merges, the most frequent first. Those ahead of a symbol in
    that list are at least as frequent, so they come with it.
    """
    symbols = {token for token in tokens if len(token) == 1}
    first_merged = min((ids[token] for token in tokens if len(token) > 1), default=0)
    by_frequency = deque(sorted((each for each in symbols if ids[each] > first_merged), key=ids.__getitem__))
    placed = []
    for token in tokens:
        for symbol in filter(symbols.__contains__, token):
            while by_frequency and ids[by_frequency[0]] <= ids[symbol]:
                placed.append(by_frequency.popleft())
            placed.append(symbol)
        placed.append(token)
    return list(dict.fromkeys(placed))


def respell(donor: Spec, base: Spec) -> tuple[dict[int, str], dict[int, str]]:
    """By donor id, best first: each token as `base` would spell it, and why the others have no spelling."""
    spelled: dict[int, str] = {}
    unspelled = {index: NOT_TEXT for index, token in enumerate(donor.tokens) if token is not None}
    # A Unigram model can be byte-level too, which only its pre-tokenizer tells.
    steps = hf_stages.steps(donor.pipeline.get("pre_tokenizer"))
    byte_level = donor.rules.byte_level or any(step["type"] == "ByteLevel" for step in steps)
    for index in by_merit(donor):
        try:
            data = bytemap.to_bytes(donor.tokens[index] or "") if byte_level else donor.token_bytes(index)
            spelled[index] = base.rules.spell_bytes(data)
            del unspelled[index]
        except TokexpError:
            unspelled[index] = NOT_BYTES
        except UnicodeDecodeError:
            unspelled[index] = FRAGMENT
    return spelled, unspelled
