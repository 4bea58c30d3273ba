"""Whether a model still does what its base did. docs/comparing-models.md defines each measure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import countOf
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from tokexp.model import terms
from tokexp.model.alignment import aligned_spans
from tokexp.model.rows import special_ids
from tokexp.model.runner import Reading, Runner
from tokexp.tokenizer import Tokenizer
from tokexp.util import statistics

_ALIGNED_TOKENS = 512  # of a document; aligning takes quadratic time where two tokenizers normalize apart
_PROMPT_TOKENS = _REPLY_TOKENS = 16
_MASK_EVERY = 6
_QUERIES_AT_ONCE = 512


class Scores(NamedTuple):
    """One entry for each document. Whole numbers count the hits among a document's `items`."""

    own: ArrayLike
    baseline: ArrayLike | None = None  # by default every item is a hit, since the base agrees with itself
    items: ArrayLike | None = None  # by default one

    def columns(self, seed: int) -> dict[str, float]:
        """The mean score and its paired difference from the baseline's, with their intervals."""
        own = np.asarray(self.own) * 1
        items = np.ones(len(own), int) if self.items is None else np.asarray(self.items)
        baseline = items if self.baseline is None else np.asarray(self.baseline) * 1
        total, gains = int(items.sum()), own - baseline
        row = {"documents": len(own), **statistics.ratio_interval(own, items, seed=seed).columns("score")}
        row |= {"baseline": baseline.sum() / total if total else np.nan}
        row |= statistics.paired("change", gains, items, seed=seed)
        if own.dtype.kind != "i" or not total:
            return row

        def margin(count: int) -> float:
            return statistics.rate_interval(int(count), total).high - count / total

        # A bootstrap takes no miss in 30 for certainty, so no interval is narrower than the exact one.
        for name, zero, downs, ups in (
            ("score", 0, total - own.sum(), own.sum()),
            ("change", row["baseline"], -gains[gains < 0].sum(), gains[gains > 0].sum()),
        ):
            low = np.minimum(row[f"{name}_low"], row[name] - margin(downs))
            high = np.maximum(row[f"{name}_high"], row[name] + margin(ups))
            row[f"{name}_low"], row[f"{name}_high"] = np.clip([low, high], -zero, 1 - zero)
        return row


def measure(
    base: Runner, other: Runner, before: list[Reading], after: list[Reading], tokens: int = 0
) -> dict[str, Scores]:
    """The measures for this kind of model, given each one's reading. A causal one also writes `tokens`."""
    pairs, texts = list(zip(before, after, strict=True)), [reading.text for reading in before]
    found = _tokens(base.tok, other.tok, pairs)
    if base.outputs.kind == "causal":
        found["same prediction"] = _hits([_next_tokens(base.tok, other.tok, *each) for each in pairs])
        return found | (_new_tokens_used(base, other, after, tokens) if tokens else {})
    if base.outputs.kind == "embedder":
        return found | _embedder(base, other, texts)
    if base.outputs.per_token:
        texts = [cut(base.tok, text, min(base.window, _ALIGNED_TOKENS) // 2) for text in texts]
    return found | (_labeller if base.outputs.head is None else _predictor)(base, other, texts)


def cut(tok: Tokenizer, text: str, tokens: int) -> str:
    """The start of a text, of up to about so many tokens. It ends with a word if a space is near."""
    start = text[: 20 * tokens]
    size = max(1, len(start) * tokens // max(len(tok.encode(start)), tokens))
    space = text.rfind(" ", size // 2 + 1, size + 1)
    return text[: space if size < len(text) and space > 0 else size]


def _hits(documents: Sequence[Sequence[bool]]) -> Scores:
    return Scores([sum(each) for each in documents], items=[len(each) for each in documents])


def _tokens(base: Tokenizer, tok: Tokenizer, pairs: Sequence[tuple[Reading, Reading]]) -> dict[str, Scores]:
    sizes, kept, gaps = np.array([len(before.ids) for before, _ in pairs]), [], []
    for before, after in pairs:
        ours, theirs = Counter(map(base.token_bytes, before.ids)), Counter(map(tok.token_bytes, after.ids))
        kept.append((ours & theirs).total())
        # Where only one model has the unknown token, its loss is too low, and agreeing with it is no merit.
        gaps.append(abs(countOf(before.ids, base.spec.unk_id) - countOf(after.ids, tok.spec.unk_id)))
    unknown = {"same unknown tokens": Scores((sizes - gaps).clip(0), items=sizes)} if any(gaps) else {}
    return {"same tokens": Scores(kept, items=sizes), **unknown}


def _agree(base: Tokenizer, ours: int, tok: Tokenizer, theirs: int) -> bool:
    """Whether one token starts with the other, as " appendicitis" does with " app"."""
    if ours >= len(base) or theirs >= len(tok):  # a padding row
        return ours == theirs
    short, long = sorted([base.spec.token_bytes(ours), tok.spec.token_bytes(theirs)], key=len)
    return long.startswith(short)


def _next_tokens(base: Tokenizer, tok: Tokenizer, before: Reading, after: Reading) -> list[bool]:
    spans = aligned_spans(base, before.ids[:_ALIGNED_TOKENS], tok, after.ids[:_ALIGNED_TOKENS])
    return [
        _agree(base, before.predicted[ours[0]], tok, after.predicted[theirs[0]]) for ours, theirs in spans
    ]


def nearest(queries: np.ndarray, index: np.ndarray, *, skip_own: bool = False) -> np.ndarray:
    """For each query, the number of the nearest vector in the index; with `skip_own`, never its own."""
    found = []
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        cosines = queries[start : start + _QUERIES_AT_ONCE] @ index.T
        if skip_own:
            np.fill_diagonal(cosines[:, start:], -2)
        found.append(cosines.argmax(-1))
    return np.concatenate(found)


def _embedder(base: Runner, other: Runner, texts: Sequence[str]) -> dict[str, Scores]:
    texts = list(dict.fromkeys(texts))
    index, own = base.vectors(texts), other.vectors(texts)
    if index.shape != own.shape:
        return {}
    sizes = np.clip(base.tok.encode_batch(texts).lengths // 2, 1, _PROMPT_TOKENS).tolist()
    queries = [cut(base.tok, text, size) for text, size in zip(texts, sizes, strict=True)]
    found = [nearest(each.vectors(queries), index) == np.arange(len(texts)) for each in (other, base)]
    return {"cosine": Scores((index * own).sum(-1, dtype=float)), "retrieval": Scores(*found)}


def _labeller(base: Runner, other: Runner, texts: Sequence[str]) -> dict[str, Scores]:
    """Classifiers, rerankers, taggers and question answering all choose among labels, once or many times."""
    if base.outputs.config.num_labels != other.outputs.config.num_labels:
        return {}
    inputs: list[tuple[str, ...]] = [(text,) for text in texts]
    if base.outputs.takes_pairs:  # a text with its own opening words, and every second one with another's
        openings = [cut(base.tok, text, _PROMPT_TOKENS // 2) for text in texts]
        inputs = [(openings[number - number % 2], text) for number, text in enumerate(texts)]
    examples = [[each.example(*one) for one in inputs] for each in (base, other)]
    logits = base.finals(examples[0]), other.finals(examples[1])
    labels, overlaps = [], []
    for ours, theirs, *pair in zip(*examples, *logits, strict=True):
        spans = aligned_spans(base.tok, ours.ids, other.tok, theirs.ids) if base.outputs.per_token else []
        before, after = (_probabilities(base, pair[side], [span[side] for span in spans]) for side in (0, 1))
        old, new = before.argmax(-1), after.argmax(-1)
        same = old == new
        if spans and not base.outputs.takes_pairs:  # Most tokens are no entity, which would hide the flips.
            outside = base.outputs.config.label2id.get("O", -1)
            same = same[(old != outside) | (new != outside) | [len(one) != len(two) for one, two in spans]]
        labels.append(same.tolist())
        overlaps.append(float(np.minimum(before, after).sum(-1).mean()))
    return {"same label": _hits(labels), "same probabilities": Scores(overlaps)}


def _probabilities(base: Runner, logits: np.ndarray, spans: Sequence[range]) -> np.ndarray:
    """A row for each choice that the model makes."""
    if base.outputs.per_token and base.outputs.takes_pairs:  # where an answer starts, and where it ends
        logits = np.stack([np.logaddexp.reduce(logits[span]) for span in spans], -1)
    elif base.outputs.per_token:
        logits = logits[[span[0] for span in spans]]
    elif len(logits) == 1 or base.outputs.config.problem_type == "multi_label_classification":
        logits = np.stack([np.zeros_like(logits), logits], -1)  # no or yes, for each label
    return special.softmax(np.atleast_2d(logits), axis=-1)


def _predictor(base: Runner, other: Runner, texts: Sequence[str]) -> dict[str, Scores]:
    """A masked model fills in tokens that both tokenizers share. A decoder follows the base's own reply."""
    is_masked = not base.outputs.can_write
    seconds = [None] * len(texts) if is_masked else _replies(base, texts, _REPLY_TOKENS, chat=False)
    places, old, new = [], [], []
    for text, second in zip(texts, seconds, strict=True):
        ours, theirs = base.example(text, second), other.example(text, second)
        ids = ours.ids[ours.second :]
        spans = aligned_spans(base.tok, ids, other.tok, theirs.ids[theirs.second :])
        if is_masked:
            spans = [(a, b) for a, b in spans if len(a) == len(b) == 1 and base.tok.spec.ordinary[ids[a[0]]]]
            spans = spans[::_MASK_EVERY]
        places.append([(a[-1], b[-1]) for a, b in spans])
        old.append(base.outputs.with_masks(base.tok, ours, [a for a, _ in places[-1]]))
        new.append(other.outputs.with_masks(other.tok, theirs, [b for _, b in places[-1]]))
    hits = [
        [_agree(base.tok, before[a], other.tok, after[b]) for a, b in pairs]
        for pairs, (_, before), (_, after) in zip(places, base.predict(old), other.predict(new), strict=True)
    ]
    return {"same prediction": _hits(hits)}


def _text_ids(tok: Tokenizer, written: list[list[int]]) -> list[list[int]]:
    """Without special tokens, or padding rows, which have no token to decode."""
    tokens, skip = tok.spec.tokens, special_ids(tok)
    return [[each for each in ids if each not in skip and any(tokens[each : each + 1])] for ids in written]


def _replies(runner: Runner, prompts: Sequence[str], tokens: int, *, chat: bool) -> list[str]:
    """The model's greedy reply to each prompt, through its chat template if `chat`."""
    tok = runner.tok
    examples = [
        runner.writer.chat(tok, [{"role": "user", "content": prompt}]) if chat else runner.example(prompt)
        for prompt in prompts
    ]
    return tok.decode_batch(_text_ids(tok, runner.write(examples, tokens)))


def ask_about(
    words: Sequence[str], runners: Mapping[str, Runner], tokens: int
) -> tuple[pd.DataFrame, dict[str, dict[str, Scores]]]:
    """Every reply to prompts about `words`, and by name the measures of each model but the first.

    A model that cannot write reads the prompts as documents.
    """
    (first, base), *others = runners.items()
    asked = terms.prompts(words, base.outputs.kind)
    prompts, rows, kept, found = [prompt for _, prompt in asked], [], {}, {}
    if asked and not base.outputs.can_write:
        found = {
            name: measure(base, other, base.read(prompts), other.read(prompts)) for name, other in others
        }
    elif asked and tokens:
        chat = all(map(terms.is_chat, runners.values()))
        for name, runner in runners.items():
            written = list(zip(asked, _replies(runner, prompts, tokens, chat=chat), strict=True))
            kept[name] = [term.casefold() in reply.casefold() for (term, _), reply in written]
            rows += [
                (name, *pair, reply, hit) for (pair, reply), hit in zip(written, kept[name], strict=True)
            ]
        found = {name: {"terms kept": Scores(kept[name], kept[first])} for name, _ in others}
    return pd.DataFrame(rows, columns=["model", "term", "prompt", "reply", "kept"]), found


def _new_tokens_used(base: Runner, other: Runner, after: list[Reading], tokens: int) -> dict[str, Scores]:
    """Of the new tokens that encode what the model writes, those that it wrote whole and not in pieces."""
    tok, new = other.tok, terms.new_ids(base.tok, other.tok)
    texts = [each.text for each in after if not new.isdisjoint(each.ids)][: statistics.MIN_DOCUMENTS]
    if len(texts) < min(len(after), statistics.MIN_DOCUMENTS):
        return {}
    prompts = [other.example(cut(tok, text, _PROMPT_TOKENS)) for text in texts]
    hits = [
        [index in ids for index in tok.encode(tok.decode(ids)) if index in new]
        for ids in _text_ids(tok, other.write(prompts, tokens))
    ]
    return {"new tokens used": _hits(hits)}
