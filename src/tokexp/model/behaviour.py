"""Whether a model still does what its base did. docs/comparing-models.md defines each measure."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from tokexp.model import forward, terms
from tokexp.model.alignment import aligned_spans
from tokexp.model.outputs import Example, start_id
from tokexp.model.score import Reading, Runner
from tokexp.tokenizer import Tokenizer
from tokexp.util import statistics
from tokexp.util.progress import progress

_ALIGNED_TOKENS = 512  # of a document; aligning takes quadratic time where two tokenizers normalize apart
_PROMPT_TOKENS = _REPLY_TOKENS = 16
_MASK_EVERY = 6
_PROMPTS_AT_ONCE, _QUERIES_AT_ONCE = 36, 512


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


def measure(base: Runner, other: Runner, before: list[Reading], after: list[Reading]) -> dict[str, Scores]:
    """The measures for this kind of model, given each model's reading of the same documents."""
    found = {
        "same tokens": _hits([_kept(base.tok, other.tok, *each) for each in zip(before, after, strict=True)])
    }
    if base.outputs.kind == "causal":
        pairs = (_next_tokens(base.tok, other.tok, *each) for each in zip(before, after, strict=True))
        return found | {"same prediction": _hits(list(pairs))}
    return found | _measure_texts(base, other, [reading.text for reading in before])


def _measure_texts(base: Runner, other: Runner, texts: Sequence[str]) -> dict[str, Scores]:
    """The measures for any kind but a causal model."""
    if base.outputs.kind == "embedder":
        return _embedder(base, other, texts)
    if base.outputs.per_token:
        texts = [cut(base.tok, text, min(base.window, _ALIGNED_TOKENS) // 2) for text in texts]
    return (_labeller if base.outputs.head is None else _predictor)(base, other, texts)


def cut(tok: Tokenizer, text: str, tokens: int) -> str:
    """The start of a text, of up to about so many tokens. It ends with a word if a space is near."""
    start = text[: 20 * tokens]
    size = max(1, len(start) * tokens // max(len(tok.encode(start)), tokens))
    space = text.rfind(" ", size // 2 + 1, size + 1)
    return text[: space if size < len(text) and space > 0 else size]


def _hits(documents: Sequence[Sequence[bool]]) -> Scores:
    return Scores([sum(each) for each in documents], items=[len(each) for each in documents])


def _kept(base: Tokenizer, tok: Tokenizer, before: Reading, after: Reading) -> list[bool]:
    ours, theirs = Counter(map(base.token_bytes, before.ids)), Counter(map(tok.token_bytes, after.ids))
    return [True] * (ours & theirs).total() + [False] * (ours - theirs).total()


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


def _run(runner: Runner, examples: Sequence[Example], keep: Callable[[Tensor], Tensor]) -> list[Tensor]:
    return forward.run(runner.outputs, examples, runner.batch_tokens, lambda _, final: keep(final).cpu())


def finals(runner: Runner, texts: Sequence[str]) -> Tensor:
    """A row of class scores, or a vector, for each text."""
    return torch.stack(
        _run(runner, [runner.outputs.example(runner.tok, text) for text in texts], torch.clone)
    )


def vectors(runner: Runner, texts: Sequence[str]) -> Tensor:
    return torch.nn.functional.normalize(finals(runner, texts), dim=-1)


def nearest(queries: Tensor, index: Tensor, *, skip_own: bool = False) -> NDArray[np.int64]:
    """For each query, the number of the nearest vector in the index; with `skip_own`, never its own."""
    found = []
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        cosines = queries[start : start + _QUERIES_AT_ONCE] @ index.T
        if skip_own:
            cosines.diagonal(start).fill_(-2)
        found.append(cosines.argmax(-1))
    return torch.cat(found).numpy()


def _embedder(base: Runner, other: Runner, texts: Sequence[str]) -> dict[str, Scores]:
    texts = list(dict.fromkeys(texts))
    index, own = vectors(base, texts), vectors(other, texts)
    if index.shape != own.shape:
        return {}
    sizes = np.clip(base.tok.encode_batch(texts).lengths // 2, 1, _PROMPT_TOKENS).tolist()
    queries = [cut(base.tok, text, size) for text, size in zip(texts, sizes, strict=True)]
    found = [nearest(vectors(each, queries), index) == np.arange(len(texts)) for each in (other, base)]
    return {"cosine": Scores((index * own).sum(-1).double().numpy()), "retrieval": Scores(*found)}


def _labeller(base: Runner, other: Runner, texts: Sequence[str]) -> dict[str, Scores]:
    """Classifiers, rerankers, taggers and question answering all choose among labels, once or many times."""
    if base.outputs.config.num_labels != other.outputs.config.num_labels:
        return {}
    inputs: list[tuple[str, ...]] = [(text,) for text in texts]
    if base.outputs.takes_pairs:  # a text with its own opening words, and every second one with another's
        openings = [cut(base.tok, text, _PROMPT_TOKENS // 2) for text in texts]
        inputs = [(openings[number - number % 2], text) for number, text in enumerate(texts)]
    examples = [[each.outputs.example(each.tok, *one) for one in inputs] for each in (base, other)]
    logits = _run(base, examples[0], torch.clone), _run(other, examples[1], torch.clone)
    labels, overlaps = [], []
    for ours, theirs, *pair in zip(*examples, *logits, strict=True):
        spans = aligned_spans(base.tok, ours.ids, other.tok, theirs.ids) if base.outputs.per_token else []
        before, after = (_probabilities(base, pair[side], [span[side] for span in spans]) for side in (0, 1))
        counted = torch.ones(len(before), dtype=torch.bool)
        if spans and not base.outputs.takes_pairs:  # Most tokens are no entity, which would hide the flips.
            outside = base.outputs.config.label2id.get("O", -1)
            counted = torch.tensor([len(one) != len(two) for one, two in spans])
            counted |= (before.argmax(-1) != outside) | (after.argmax(-1) != outside)
        labels.append((before.argmax(-1) == after.argmax(-1))[counted].tolist())
        overlaps.append(torch.minimum(before, after).sum(-1).mean().item())
    return {"same label": _hits(labels), "same probabilities": Scores(overlaps)}


def _probabilities(base: Runner, logits: Tensor, spans: Sequence[range]) -> Tensor:
    """A row for each choice that the model makes."""
    if base.outputs.per_token and base.outputs.takes_pairs:  # where an answer starts, and where it ends
        return torch.stack([logits[span.start : span.stop].logsumexp(0) for span in spans], -1).softmax(-1)
    if base.outputs.per_token:
        return logits[[span[0] for span in spans]].softmax(-1)
    if len(logits) == 1 or base.outputs.config.problem_type == "multi_label_classification":
        return torch.stack([-logits, logits], -1).sigmoid()
    return logits[None].softmax(-1)


def _predictor(base: Runner, other: Runner, texts: Sequence[str]) -> dict[str, Scores]:
    """A masked model fills in tokens that both tokenizers share. A decoder follows the base's own reply."""
    is_masked = not base.outputs.can_write
    seconds = [None] * len(texts) if is_masked else _replies(base, texts, _REPLY_TOKENS, chat=False)
    examples: tuple[list[Example], list[Example]] = [], []
    places = []
    for text, second in zip(texts, seconds, strict=True):
        ours, theirs = (each.outputs.example(each.tok, text, second) for each in (base, other))
        ids = ours.ids[ours.second :]
        spans = aligned_spans(base.tok, ids, other.tok, theirs.ids[theirs.second :])
        if is_masked:
            spans = [(a, b) for a, b in spans if len(a) == len(b) == 1 and base.tok.spec.ordinary[ids[a[0]]]]
            spans = spans[::_MASK_EVERY]
        places.append([(a[-1], b[-1]) for a, b in spans])
        examples[0].append(base.outputs.with_masks(base.tok, ours, [a for a, _ in places[-1]]))
        examples[1].append(other.outputs.with_masks(other.tok, theirs, [b for _, b in places[-1]]))
    best = [
        _run(*each, lambda logits: logits.argmax(-1)) for each in zip((base, other), examples, strict=True)
    ]
    hits = [
        [_agree(base.tok, int(before[a]), other.tok, int(after[b])) for a, b in pairs]
        for pairs, before, after in zip(places, *best, strict=True)
    ]
    return {"same prediction": _hits(hits)}


def _write(runner: Runner, prompts: Sequence[Example], tokens: int) -> list[list[int]]:
    spec = runner.tok.spec
    special = {token.id for token in spec.added if token.special}
    written, starts = [], range(0, len(prompts), _PROMPTS_AT_ONCE)
    with forward.frozen(runner.outputs.whole), progress("Generating", " batches", starts) as bar:
        for start in bar:
            written += runner.outputs.write(prompts[start : start + _PROMPTS_AT_ONCE], tokens)
    # A padding row has no token to decode.
    return [
        [each for each in ids if each not in special and any(spec.tokens[each : each + 1])] for ids in written
    ]


def _replies(runner: Runner, prompts: Sequence[str], tokens: int, *, chat: bool) -> list[str]:
    """The model's greedy reply to each prompt, through its chat template if `chat`."""
    outputs, tok = runner.outputs, runner.tok
    examples = [
        outputs.chat(tok, [{"role": "user", "content": prompt}]) if chat else outputs.example(tok, prompt)
        for prompt in prompts
    ]
    return tok.decode_batch(_write(runner, examples, tokens))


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
        found = {name: _measure_texts(base, other, prompts) for name, other in others}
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


def new_tokens_used(base: Runner, other: Runner, after: list[Reading], tokens: int) -> Mapping[str, Scores]:
    """Of the new tokens that encode what the model writes, those that it wrote whole and not in pieces."""
    tok, new = other.tok, terms.new_ids(base.tok, other.tok)
    texts = [each.text for each in after if not new.isdisjoint(each.ids)][: statistics.MIN_DOCUMENTS]
    if len(texts) < min(len(after), statistics.MIN_DOCUMENTS):
        return {}
    prompts = [other.outputs.example(tok, cut(tok, text, _PROMPT_TOKENS)) for text in texts]
    hits = [
        [index in ids for index in tok.encode(tok.decode(ids)) if index in new]
        for ids in _write(other, prompts, tokens)
    ]
    return {"new tokens used": _hits(hits)}


def work(runner: Runner, tokens: int, texts: Sequence[str]) -> int:
    """A job to time: write `tokens` tokens, or else read `texts`. It gives the number of tokens."""
    outputs, tok = runner.outputs, runner.tok
    if not outputs.can_write:
        _run(runner, [outputs.example(tok, text) for text in texts], torch.sum)
        return len(tok.encode_batch(texts).ids)
    tokens, start = min(tokens, (outputs.limit or tokens + 1) - 1), start_id(outputs.model, tok)
    with forward.frozen(outputs.whole):
        return len(outputs.write([Example([start])], tokens, min_length=tokens + 1, pad_token_id=start)[0])
