"""Does a model keep its behaviour under a new vocabulary, and for how much CPU time?

    python benchmarks/recovery.py DATA OUT [--cases chat greek ...] [--runs pieces distill distill@0.25 ...]

DATA holds corpora/ and tasks/. A run is an `init`, or for the case "move" also "last-piece" or "sparse-sum",
and "@" gives its effort. "adapt" runs `tokexp.adapt` and prints its verdict. Each model is saved, loaded
again in plain transformers, and measured there. Results are kept in OUT, and are not computed twice.
"""

import argparse
import json
import multiprocessing
import pickle
import random
import re
import resource
import time
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import recovery_measures as measures
import recovery_transplants
import torch
import transformers
from sentence_transformers import SentenceTransformer

import tokexp
from tokexp.model.fit import distill
from tokexp.util.statistics import ratio_interval

SMOLLM = "HuggingFaceTB/SmolLM2-135M"


class Measure(NamedTuple):
    values: Callable[[str], Any]  # of a saved model, for each item
    against_base: Callable[[Any, Any], tuple[Any, Any]]  # each item's numerator and denominator
    target: str = ""


class Case(NamedTuple):
    model: str
    task: str  # as in AutoModelFor..., or empty for a SentenceTransformer
    new: Callable[[], Any]
    corpus: Any
    measures: dict[str, Measure]
    keep_tied: bool | None = None
    test: Any = None  # for adapt


def change(own: np.ndarray, base: np.ndarray) -> tuple[Any, Any]:
    return own - base, base


def ratio(own: np.ndarray, base: np.ndarray) -> tuple[Any, Any]:
    return own, base


def difference(own: np.ndarray, base: np.ndarray) -> tuple[Any, Any]:
    return own.astype(float) - base, np.ones(len(own))


def mean(own: np.ndarray, _: np.ndarray) -> tuple[Any, Any]:
    return own, np.ones(len(own))


def cosine(own: np.ndarray, base: np.ndarray) -> tuple[Any, Any]:
    return (own * base).sum(1), np.ones(len(own))


def changed_entities(own: list[np.ndarray], base: list[np.ndarray]) -> tuple[Any, Any]:
    """Label 0 is "no entity"."""
    return [((a != b) & (b > 0)).sum() for a, b in zip(own, base, strict=True)], [(b > 0).sum() for b in base]


def sample(path: Path, size: int) -> list[str]:
    """Random documents of a file, up to the first that brings them to `size` bytes."""
    documents = list(tokexp.Corpus(path))
    random.Random(0).shuffle(documents)
    chosen: list[str] = []
    while size > 0 and documents:
        chosen.append(documents.pop())
        size -= len(chosen[-1].encode())
    return chosen


def records(data: Path, name: str) -> list[dict[str, Any]]:
    return list(map(json.loads, (data / f"tasks/{name}.jsonl").read_text("utf-8").split("\n")[:-1]))


def terms_case(data: Path, model: str, task: str, target: str) -> Case:
    """The 100 most frequent words of ten letters or more in PubMedQA that take three tokens or more."""
    base, text = tokexp.load(model), " ".join(each["document"] for each in records(data, "pubmedqa"))
    words = Counter(re.findall(r"\b[a-z]{10,}\b", text)).most_common()
    terms = [word for word, _ in words if len(base.encode(f" {word}")) >= 3][:100]
    says = Measure(partial(measures.says_terms, terms=terms, chat=task == "CausalLM"), ratio, target)
    found = {"Replies with the term": says}
    if task == "CausalLM":
        english = sample(data / "corpora/parallel/en.txt", 20_000)
        found["Bits per byte, English"] = Measure(partial(measures.bits, texts=english), change)
    return Case(model, task, partial(tokexp.add_words, base, terms), None, found)


def embedder_case(data: Path) -> Case:
    model, rows = "sentence-transformers/all-MiniLM-L6-v2", records(data, "pubmedqa")
    train, queries = [row["document"] for row in rows[:700]], [row["query"] for row in rows[700:]]
    found = {"Cosine": Measure(partial(measures.vectors, texts=queries), cosine, "0.98")}
    return Case(model, "", partial(tokexp.extend, model, train, 1_000), train, found, test=queries)


def tagger_case(data: Path) -> Case:
    model = "dslim/bert-base-NER"
    train, test = tokexp.train_test_split(data / "corpora/parallel/en.txt", test_share=0.2)
    found = {
        "Entity words changed": Measure(partial(measures.word_labels, texts=test), changed_entities, "0.02")
    }
    return Case(model, "TokenClassification", partial(tokexp.extend, model, train, 1_000), train, found)


def language_case(data: Path, language: str, split: str, target: str, keep_tied: bool | None = None) -> Case:
    """No English is given."""
    train, news = (
        data / f"corpora/{language}.train.txt",
        sample(data / f"corpora/parallel/{language}.txt", 60_000),
    )
    english = sample(data / "corpora/parallel/en.txt", 20_000)
    found = {
        "Bits per byte, news": Measure(partial(measures.bits, texts=news), change, target),
        "Bits per byte, English": Measure(partial(measures.bits, texts=english), change, "+0.01"),
    }
    for name, count in ("blimp", 200), (f"wordswap.{language}", 100):
        right = partial(measures.right_choices, records=records(data, name)[:count])
        found[f"Accuracy, {name}"] = Measure(right, difference, "0, within the interval")
    new = partial(tokexp.extend, SMOLLM, train, 2_000, split=split)
    return Case(SMOLLM, "CausalLM", new, train, found, keep_tied, test=news)


def trim_case(data: Path, size: int) -> Case:
    model = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    corpus = {language: data / f"corpora/{language}.train.txt" for language in ("hi", "en")}
    found = {"P@1": Measure(partial(measures.retrieved, records=records(data, "tatoeba.hi")), mean)}
    return Case(model, "", partial(tokexp.prune, model, corpus, size=size), corpus, found)


def move_case(data: Path, corpus: str) -> Case:
    """The lines that are scored are left out of the corpus."""
    model, news = "distilbert/distilgpt2", sample(data / "corpora/parallel/en.txt", 40_000)
    found = {"Bits per byte, news": Measure(partial(measures.bits, texts=news), change, "+0.04")}
    scored = set(news)
    train = [line for line in tokexp.Corpus(data / "corpora" / corpus) if line not in scored]
    return Case(model, "CausalLM", partial(tokexp.load, SMOLLM), train, found, test=news)


CASES: dict[str, Callable[[Path], Case]] = {
    "chat": partial(terms_case, model=f"{SMOLLM}-Instruct", task="CausalLM", target="0.95"),
    "t5": partial(terms_case, model="google/flan-t5-small", task="Seq2SeqLM", target="0.9"),
    "embedder": embedder_case,
    "tagger": tagger_case,
    "greek": partial(language_case, language="el", split="keep", target="0"),
    "hindi": partial(language_case, language="hi", split="marks", target="-0.071"),
    "greek-tied": partial(language_case, language="el", split="keep", target="+0.10", keep_tied=True),
    "hindi-tied": partial(language_case, language="hi", split="marks", target="-0.03", keep_tied=True),
    **{f"trim-{size}": partial(trim_case, size=size) for size in (4_000, 8_000, 16_000, 32_000)},
    "move": partial(move_case, corpus="parallel/en.txt"),
    "move-general": partial(move_case, corpus="en.train.txt"),
}


def trained(case: Case, run: str, folder: Path) -> dict[str, float]:
    """Make the model, save it, and give the CPU seconds and the peak memory."""
    (method, _, given), new, spent = run.partition("@"), case.new(), [0.0]
    options = {"effort": float(given or 1), "keep_tied": case.keep_tied}

    def timed(*arguments: Any, train: Callable[..., None] = distill.train_rows) -> None:
        spent[0] -= time.process_time()
        train(*arguments)
        spent[0] += time.process_time()

    began = time.process_time()
    with mock.patch.object(distill, "train_rows", timed):
        if method == "adapt":
            result = tokexp.adapt(case.model, case.corpus, tokenizer=new, test=case.test, **options)
            print(result, flush=True)
        else:
            load = getattr(transformers, f"AutoModelFor{case.task}", None)
            model = (
                load.from_pretrained(case.model, dtype="float32") if load else SentenceTransformer(case.model)
            )
            init = method if method in ("mean", "fit", "distill") else "pieces"
            corpus = case.corpus if init in ("fit", "distill") else None
            tokexp.resize_embeddings(model, case.model, new, init=init, corpus=corpus, **options)
            if method in recovery_transplants.METHODS:
                recovery_transplants.transplant(model, case.model, SMOLLM, method)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    cost = {"seconds": time.process_time() - began, "training": spent[0], "gb": peak}
    if method == "adapt":
        result.save(folder, overwrite=True)
    else:
        model.save_pretrained(str(folder))
        new.save(folder, overwrite=True)
    return cost


def performed(data: Path, out: Path, name: str, run: str) -> dict[str, Any]:
    warnings.simplefilter("ignore", tokexp.TokexpWarning)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    case, folder = CASES[name](data), out / f"{name}_{run}"
    cost = {} if run == "base" else trained(case, run, folder)
    source = case.model if run == "base" else str(folder)
    return cost | {"values": {title: measure.values(source) for title, measure in case.measures.items()}}


def result(data: Path, out: Path, name: str, run: str) -> dict[str, Any]:
    """Each run has a process of its own, so that its peak memory is its own."""
    path = out / f"{name.partition('-')[0] if run == 'base' else name}_{run}.pickle"
    if not path.exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            path.write_bytes(pickle.dumps(pool.submit(performed, data, out, name, run).result()))
    return pickle.loads(path.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--runs", nargs="+", default=["pieces", "distill"])
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.cases:
        for run in options.runs:
            own, base = (result(options.data, options.out, name, each) for each in (run, "base"))
            print("{} {}: {seconds:.0f} CPU s, {training:.0f} training, {gb:.1f} GB".format(name, run, **own))
            for title, measure in CASES[name](options.data).measures.items():
                values = own["values"][title], base["values"][title]
                value, low, high = ratio_interval(*measure.against_base(*values))
                means = (
                    ""
                    if np.ndim(values[1][0])
                    else f"  mean {values[0].mean():.3f}, base {values[1].mean():.3f}"
                )
                target = measure.target and f"  target {measure.target}"
                print(f"  {title}: {value:.4f} ({low:.4f} to {high:.4f}){means}{target}", flush=True)


if __name__ == "__main__":
    main()
