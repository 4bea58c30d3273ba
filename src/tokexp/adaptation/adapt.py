"""From a model and some text to a model with a new vocabulary, and a verdict on it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from tokexp.adaptation import texts
from tokexp.corpus import CorpusLike
from tokexp.errors import TokexpError, require
from tokexp.model.comparison import compare_models
from tokexp.model.resize import resize_embeddings
from tokexp.model.runner import runner_for
from tokexp.model.tasks import Records, read_tasks
from tokexp.model.verdict import judge
from tokexp.tokenizer import TokenizerLike, load

if TYPE_CHECKING:
    from torch import nn

    from tokexp.adaptation.result import Adaptation

_REPLY_TOKENS = 16


def adapt(
    model: str | os.PathLike[str] | nn.Module,
    corpus: texts.Corpora | None = None,
    *,
    n_tokens: int | None = None,
    tokenizer: TokenizerLike | None = None,
    base: TokenizerLike | None = None,
    test: texts.Corpora | None = None,
    tasks: Mapping[str, Records] | None = None,
    split: str | None = None,
    protect: CorpusLike | None = None,
    runtime: str | None = None,
    effort: float = 1.0,
    keep_tied: bool | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
) -> Adaptation:
    """Give a model a new vocabulary, train the rows that need it, and judge the result against the base.

        result = tokexp.adapt("HuggingFaceTB/SmolLM2-135M", "hindi.txt", test="hindi-news.txt")
        print(result)
        result.save("outputs/hindi")

    - `model`: a Hub id, a folder, a SentenceTransformer, or a transformers model with its tokenizer as
      `base`. An object is left as it is; the result shares its unchanged weights.
    - `corpus`: text to learn from, or a dict of corpora by language. Some of it is held out.
    - `n_tokens`, `split`, `protect`: as in `extend`. The first two are chosen from the corpus by default.
    - `tokenizer`: use this one, and extend nothing: the result of any edit, or another model's.
    - `test`: text from another source than `corpus`, or a dict of such corpora, for the verdict to rest on.
    - `tasks`: records to score, as in `compare_models`.
    - `runtime`: "llama.cpp" allows only a result that exports to GGUF.
    - `effort`: multiplies the text that is trained on and scored, and so the time.
    - `keep_tied`, `checkpoints`: as in `resize_embeddings`.
    """
    require("torch", "model")
    from tokexp.adaptation import choosing, loading
    from tokexp.adaptation.result import Adaptation
    from tokexp.model.tensors import is_tied, shared_copy, transformer_of

    if corpus is None and tokenizer is None:
        raise TokexpError(
            "Give adapt a corpus to learn new tokens from, or an edited tokenizer as tokenizer=."
        )
    if tokenizer is not None and any(each is not None for each in (n_tokens, split, protect)):
        raise TokexpError(
            "n_tokens, split and protect are for the tokenizer that adapt makes. With tokenizer=, give them "
            "to the edit that makes that one."
        )
    choices: dict[str, str] = {}  # each step records what it chose, and why
    text = texts.read(corpus, test, choices)
    new = None if tokenizer is None else load(tokenizer)
    before, base = loading.load_model(model, base, choices)
    runner = runner_for(before, base)
    records = read_tasks(tasks, [runner])
    if new is None:
        new = choosing.extension(base, text, n_tokens, split, protect, runtime, choices)
    keep_tied = choosing.tie(runner.outputs.model, new, runtime, keep_tied, choices)

    after = resize_embeddings(
        shared_copy(before),
        base,
        new,
        init="distill",
        corpus=text.train if len(text.train) > 1 else next(iter(text.train.values()), None),
        effort=effort,
        keep_tied=keep_tied,
        multiple_of=loading.row_count(tokenizer, new, choices),
        checkpoints=checkpoints,
    )
    if keep_tied is None and is_tied(runner.outputs.model) and not is_tied(transformer_of(after)):
        choices["keep_tied"] = "False, since a head of its own learns new tokens much better"

    evidence = texts.evidence(runner, new, text, effort)
    comparison = compare_models(
        {"base": (before, base), "adapted": (after, new)},
        evidence.corpora,
        tasks=records or None,
        terms=evidence.terms or None,
        generate_tokens=_REPLY_TOKENS,
    )
    verdict = judge(
        comparison,
        runner.outputs.kind,
        old=texts.OLD,
        ignored=evidence.ignored,
        with_new_tokens=evidence.with_new_tokens,
    )
    old_size, size = (sum(each.numel() for each in one.parameters()) for one in (before, after))
    sizes = (old_size, size), (len(base), len(new))
    return Adaptation(
        after, new, comparison, *verdict, evidence.scope, choices, *sizes, loading.hub_id(before)
    )
