"""How near to the base model does each way of making the new rows come, and for how much CPU time?

    python benchmarks/recovery.py CORPORA OUT [--languages el hi en] [--runs fit distill distill@0.25 ...]

CORPORA holds LANGUAGE.train.txt, LANGUAGE.test.txt and parallel/LANGUAGE.txt (news), with "en" among the
languages. A run is mean, pieces, fit, distill, tied (distill with keep_tied), next-token or last-layer,
and "@" gives its effort. The last two are baselines, and get the CPU time that distill took at that effort.
Scores are kept in the folder OUT, and a run that is there already is not repeated.
"""

import argparse
import copy
import multiprocessing
import pickle
import random
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import recovery_baselines
import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM

import tokexp
from tokexp.model import forward
from tokexp.model.comparison import compared
from tokexp.model.fit import reader

SPLITS = {"el": "keep", "hi": "marks", "en": "phrases"}
# The most by which the default may be worse than the base model.
TARGETS = {
    "el": {"held-out": 0.0, "news": 0.08, "English": 0.01},
    "hi": {"held-out": 0.0, "news": 0.0, "English": 0.01},
    "en": {"news": 0.10},
}
MINUTES_TARGET, GB_TARGET = 15, 4
OLD_LANGUAGE_BYTES = 1_000_000
OPENINGS, OPENING_TOKENS = 30, 24


def sample(path: Path, size: int) -> list[str]:
    """Random documents of a file, up to the first that brings them to `size` bytes."""
    documents = list(tokexp.Corpus(path))
    random.Random(0).shuffle(documents)
    chosen: list[str] = []
    while size > 0 and documents:
        chosen.append(documents.pop())
        size -= len(chosen[-1].encode())
    return chosen


def load_model(name: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def training_text(corpora: Path, language: str) -> list[str]:
    """The language's training file, and some of the English one."""
    english = [] if language == "en" else sample(corpora / "en.train.txt", OLD_LANGUAGE_BYTES)
    return [*tokexp.Corpus(corpora / f"{language}.train.txt"), *english]


def scored(model: Any, tok: Any, texts: dict[str, list[str]]) -> dict[str, Any]:
    """In bfloat16 where that is fast. It is the type in which SmolLM2 is published."""
    model = copy.deepcopy(model).bfloat16() if reader.has_fast_bfloat16() else model
    return {name: tokexp.bits_per_byte(model, tok, lines) for name, lines in texts.items()}


def cost_of_no_start(model: Any, tok: Any, texts: list[str]) -> float:
    """How much the loss on the texts' openings rises without a start token, which many tokenizers omit."""
    losses = [0.0, 0.0]
    for ids, has_start in product((tok.encode(text)[:OPENING_TOKENS] for text in texts), (False, True)):
        inputs = torch.tensor([forward.start_id(model, tok)] * has_start + ids)
        with torch.no_grad():
            logits = model(inputs[None]).logits[0, has_start:-1]
        losses[has_start] += float(cross_entropy(logits, inputs[has_start + 1 :], reduction="sum"))
    return losses[False] / losses[True] - 1


def performed(options: argparse.Namespace, language: str, run: str, allowed: float | None) -> dict[str, Any]:
    """The scores and the cost of one run. A baseline may use `allowed` CPU seconds."""
    warnings.simplefilter("ignore", tokexp.TokexpWarning)
    torch.set_num_threads(1)
    if options.float32:
        reader.has_fast_bfloat16 = lambda: False
    texts = {
        "held-out": sample(options.corpora / f"{language}.test.txt", options.test_bytes),
        "news": sample(options.corpora / f"parallel/{language}.txt", options.test_bytes),
    }
    if language != "en":
        texts["English"] = sample(options.corpora / "parallel/en.txt", options.test_bytes // 3)
    base, model, (method, _, effort) = (
        tokexp.load(options.model),
        load_model(options.model),
        run.partition("@"),
    )

    def judged(tok: Any) -> dict[str, Any]:
        no_start = cost_of_no_start(model, tok, texts["news"][:OPENINGS])
        return {"scores": scored(model, tok, texts), "no_start": no_start}

    if method == "base":
        return judged(base)
    split = options.split or SPLITS.get(language, "keep")
    new = tokexp.extend(base, options.corpora / f"{language}.train.txt", options.n_tokens, split=split)
    corpus, began = training_text(options.corpora, language), time.process_time()
    if allowed:
        recovery_baselines.METHODS[method](model, base, new, corpus, allowed)
    else:
        init, tied = ("distill", True) if method == "tied" else (method, False)
        tokexp.resize_embeddings(
            model, base, new, init=init, corpus=corpus, effort=float(effort or 1), keep_tied=tied
        )
    seconds = time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return judged(new) | {"seconds": seconds, "gb": peak}


def result(options: argparse.Namespace, language: str, run: str) -> dict[str, Any]:
    """Each run has a process of its own, so that its peak memory is its own."""
    settings = Path(options.model).name, language, options.split, options.n_tokens, options.test_bytes
    path = options.out / f"{'_'.join(map(str, [*settings, options.float32, run]))}.pickle"
    if not path.exists():
        method, at, effort = run.partition("@")
        is_baseline = method in recovery_baselines.METHODS
        allowed = result(options, language, f"distill{at}{effort}")["seconds"] if is_baseline else None
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            path.write_bytes(pickle.dumps(pool.submit(performed, options, language, run, allowed).result()))
    return pickle.loads(path.read_bytes())


def report(language: str, run: str, base: dict[str, Any], own: dict[str, Any]) -> None:
    print(
        f"{language} {run}: {own['seconds'] / 60:.1f} CPU minutes (target {MINUTES_TARGET}); the process has "
        f"peaked at {own['gb']:.1f} GB (target {GB_TARGET}). Without a start token, the loss on openings "
        f"changes by {own['no_start']:+.1%}, and the base's by {base['no_start']:+.1%}."
    )
    scores = {name: {"base": base["scores"][name], run: own["scores"][name]} for name in base["scores"]}
    for row in compared(scores, None).table.query("model != 'base'").itertuples():
        target = TARGETS.get(language, {}).get(row.corpus)
        verdict = (
            "" if target is None else f"  target {target:+.0%}: {'met' if row.change <= target else 'MISSED'}"
        )
        print(
            f"  {row.corpus:8} {base['scores'][row.corpus].value:.3f} -> {row.bits_per_byte:.3f}  "
            f"{row.change:+.1%} ({row.change_low:+.1%} to {row.change_high:+.1%})  "
            f"{1 - row.tokens / base['scores'][row.corpus].table['tokens'].sum():.0%} fewer tokens{verdict}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--languages", nargs="+", default=list(SPLITS))
    parser.add_argument("--runs", nargs="+", default=["distill"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--n-tokens", type=int, default=2_000)
    parser.add_argument("--split")
    parser.add_argument("--test-bytes", type=int, default=60_000)
    parser.add_argument("--float32", action="store_true", help="multiply in float32, as older CPUs must")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for language in options.languages:
        for run in options.runs:
            report(language, run, result(options, language, "base"), result(options, language, run))


if __name__ == "__main__":
    main()
