"""Dividing the user's text into what trains and what judges, and choosing how much of it to score."""

import random
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tokexp import examples
from tokexp.corpus import CorpusLike, describe, documents, train_test_split
from tokexp.editing.core.corpora import by_language
from tokexp.errors import TokexpError, by_name, plural
from tokexp.model import terms
from tokexp.model.behaviour import cut
from tokexp.model.runner import Runner
from tokexp.tokenizer import Tokenizer
from tokexp.util.statistics import MIN_DOCUMENTS

Corpora: TypeAlias = CorpusLike | Mapping[str, CorpusLike]

OLD = {"English prose": examples.paragraphs, "code": examples.code}
MAX_CHARACTERS = 100_000_000  # of each corpus, since they are held in memory

_MOST_HELD_OUT = 2_000  # documents
# At effort 1 each model reads as many tokens as cost about the same work, between these bounds.
_WORK, _FEWEST_TOKENS, _MOST_TOKENS = 1e12, 10_000, 100_000
_SHORTEST_PASSAGE, _LONGEST_PASSAGE, _TOKENS_PER_TERM = 32, 128, 150
# A model without a head makes as few as one choice for a passage. Under 72 would not bound its flips at 5%.
_PASSAGES_FOR_CHOICES = 150


class Texts(NamedTuple):
    """Documents by name. A corpus that was given alone has the name ""."""

    train: dict[str, list[str]]
    held_out: dict[str, list[str]]
    test: dict[str, list[str]]
    corpus_source: str  # what to call it in a sentence
    test_source: str


class Evidence(NamedTuple):
    corpora: dict[str, list[str]]
    terms: list[str]
    ignored: list[str]  # the corpora that are shown but not judged
    with_new_tokens: int | None  # how many documents hold a new token, if there are any such tokens
    scope: str  # what the verdict rests on, and so what it speaks for


def read(corpus: Corpora | None, test: Corpora | None, choices: dict[str, str]) -> Texts:
    """Read both arguments, and hold out part of each corpus. No test document is trained on."""
    corpora = by_language(corpus, "corpus") if isinstance(corpus, Mapping) else _alone(corpus)
    tests = by_name("test", test, '{"news": "news.txt"}') if isinstance(test, Mapping) else _alone(test)
    text = Texts({}, {}, {}, *(", ".join(map(describe, each.values())) for each in (corpora, tests)))
    for name, source in tests.items():
        text.test[name] = _documents(source, f"test[{name!r}]" if name else "test", choices)
    tested = {document for each in text.test.values() for document in each}
    for name, source in corpora.items():
        argument = f"corpus[{name!r}]" if name else "corpus"
        found = _documents(source, argument, choices)
        kept = [document for document in found if document not in tested]
        if (distinct := len(set(kept))) < 2:
            raise TokexpError(
                f"{argument} ({describe(source)}) has {plural(distinct, 'distinct document')}"
                f"{' that test lacks' * (kept != found)}, too few to train on some and hold some out. Give "
                "more text, with a paragraph on each line."
            )
        size = min(max(distinct // 10, MIN_DOCUMENTS), max(distinct // 3, 1), _MOST_HELD_OUT)
        text.train[name], text.held_out[name] = train_test_split(kept, test_share=size / distinct)
        shared = f"; {len(found) - len(kept):,} that test holds too are not trained on" * (kept != found)
        choices[f"held-out {name}".strip()] = f"{size:,} of {distinct:,} documents, drawn at random{shared}"
    return text


def _alone(corpus: CorpusLike | None) -> dict[str, CorpusLike]:
    return {} if corpus is None else {"": corpus}


def _documents(source: CorpusLike, argument: str, choices: dict[str, str]) -> list[str]:
    found, size = [], 0
    for document in filter(str.strip, documents(source, name=argument)):
        if size >= MAX_CHARACTERS:
            choices[argument] = f"its first {MAX_CHARACTERS:,} characters, since it is held in memory"
            break
        found.append(document)
        size += len(document)
    if not found:
        raise TokexpError(f"{argument} ({describe(source)}) holds only whitespace. Give some text.")
    return found


def evidence(base: Runner, new: Tokenizer, text: Texts, effort: float) -> Evidence:
    """Passages and terms to score, few enough that scoring takes a fraction of the training's time."""
    model = base.outputs.model
    work = _WORK / max(1, model.num_parameters(exclude_embeddings=not base.outputs.can_write))
    tokens = effort * min(max(work, _FEWEST_TOKENS), _MOST_TOKENS)
    corpora, fewest = {}, _PASSAGES_FOR_CHOICES if base.outputs.head is None else MIN_DOCUMENTS
    for title, named, share in (
        ("test", text.test, 1 / 2 if text.held_out else 3 / 4),
        ("held-out", text.held_out, 1 / 4 if text.test else 3 / 4),
    ):
        for name, found in named.items():
            corpora[f"{title} {name}".strip()] = _passages(
                base.tok, found, tokens * share / len(named), fewest
            )
    # Beside a test, held-out text that is too short for an interval would only make the verdict unclear.
    short = (name for name in corpora if len(corpora[name]) < MIN_DOCUMENTS)
    ignored = [name for name in short if text.test and name.startswith("held-out")]
    has_own_text, added = bool(corpora), terms.new_ids(base.tok, new)
    corpora |= {name: _passages(base.tok, old(), tokens / 8) for name, old in OLD.items()}
    is_trim = bool(text.train) and not added and len(new) < len(base.tok)
    ignored += OLD if is_trim else []

    asks = not has_own_text or terms.are_wanted(base, new)
    words = terms.new_words(base.tok, new, max(terms.PROMPTS, int(tokens / _TOKENS_PER_TERM))) if asks else []
    judged = [passage for name in corpora if name not in ignored for passage in corpora[name]]
    met = sum(not added.isdisjoint(ids) for ids in new.encode_batch(judged))
    return Evidence(corpora, words, ignored, met if added else None, _scope(text, words, is_trim))


def _passages(tok: Tokenizer, found: Sequence[str], tokens: float, fewest: int = MIN_DOCUMENTS) -> list[str]:
    """The starts of documents drawn at random. Many short passages give the narrowest intervals."""
    distinct = list(dict.fromkeys(found))
    pending, passages = deque(random.Random(0).sample(distinct, len(distinct))), list[str]()
    fewest = min(fewest, max(len(distinct), MIN_DOCUMENTS))
    length = int(min(max(tokens / fewest, _SHORTEST_PASSAGE), _LONGEST_PASSAGE))
    while pending and (tokens > 0 or len(passages) < fewest):
        document = pending.popleft()
        passages.append(passage := cut(tok, document, length))
        tokens -= len(tok.encode(passage))
        if len(distinct) < MIN_DOCUMENTS and (rest := document[len(passage) :].strip()):
            pending.append(rest)  # A few long documents give several passages each.
    return passages


def _scope(text: Texts, words: Sequence[str], is_trim: bool) -> str:
    parts = [
        f"test ({text.test_source})" * bool(text.test),
        f"text held out from the corpus ({text.corpus_source})" * bool(text.train),
        f"prompts about {plural(len(words), 'new word')}" * bool(words),
        "tokexp's samples of English prose and code" * (not is_trim),
    ]
    scope = f"The verdict rests on: {'; '.join(filter(None, parts))}."
    if is_trim:
        scope += " A trim gives up text that the corpus lacks, so English prose and code are not judged."
    if text.train and not text.test:
        scope += " Held-out text flatters a model, so it speaks only for text like the corpus."
    if not text.test:
        scope += " Give test= some text from another source to judge the model there."
    return scope
