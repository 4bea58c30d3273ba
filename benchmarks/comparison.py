"""The time and memory of `compare`, and how often its 95% interval holds the truth.

python benchmarks/comparison.py CORPORA scale      100,000 documents by 4 tokenizers
python benchmarks/comparison.py CORPORA live       the same, with each tokenizer run by its own library
python benchmarks/comparison.py CORPORA coverage

CORPORA holds <language>.train.txt and <language>.test.txt, one document per line, "en" and "hi" among them.
"""

import argparse
import random
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tokexp
from tokexp.formats import example_files, rank_file
from tokexp.util import statistics

DOCUMENTS = 100_000
GPT2 = "openai-community/gpt2"
SAMPLE_SIZES = (30, 100)
TRIALS = 1_000


def own_tokenizers(corpora: Path) -> dict[str, Any]:
    base = tokexp.load("example:llama3")
    extended = tokexp.extend(base, corpora / "hi.train.txt", 8_000, split="marks")
    return {"Llama 3": base, "extended": extended, "Mistral": "example:mistral", "GPT-2": GPT2}


def live_tokenizers() -> dict[str, Any]:
    import sentencepiece
    import tiktoken
    import tokenizers

    def processor(name: str) -> Any:
        return sentencepiece.SentencePieceProcessor(str(example_files.tokenizer_file(name)))

    path = example_files.tokenizer_file("llama3")
    pattern, ranks = example_files.llama_settings("llama3")[0], rank_file.parse(path.read_bytes(), path)
    return {
        "Llama 3": tiktoken.Encoding("llama3", pat_str=pattern, mergeable_ranks=ranks, special_tokens={}),
        "Mistral": processor("mistral"),
        "Mistral v3": processor("mistral-v3"),
        "GPT-2": tokenizers.Tokenizer.from_pretrained(GPT2),
    }


def scale(corpora: Path, tokenizers: dict[str, Any]) -> None:
    """The peak is the whole process's, so it includes making the tokenizers."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.txt")
        sample = random.Random(0).sample(list(tokexp.Corpus(str(corpora / "*.train.txt"))), DOCUMENTS)
        path.write_text("\n".join(sample), encoding="utf-8")
        del sample
        megabytes, wall, cpu = path.stat().st_size / 1e6, time.perf_counter(), time.process_time()
        result = tokexp.compare(tokenizers, {"mixed": path})
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(result)
    print(
        f"{DOCUMENTS:,} documents, {megabytes:.0f} MB: {wall:.1f} s ({cpu:.1f} s of CPU), peak {peak:.0f} MB"
    )


def coverage(corpora: Path) -> None:
    """A test file stands for the population, so its own saving is the truth that samples must cover."""
    texts = {language: corpora / f"{language}.test.txt" for language in ("hi", "en")}
    counts = tokexp.compare(own_tokenizers(corpora), texts).documents
    generator, rows = np.random.default_rng(0), {}
    for language, name in [("hi", "extended"), ("en", "Mistral"), ("en", "GPT-2")]:
        before = counts[language]["Llama 3"].to_numpy()
        saved = before - counts[language][name].to_numpy()
        truth = saved.sum() / before.sum()
        shares = {}
        for size in SAMPLE_SIZES:
            samples = enumerate(generator.integers(len(before), size=(TRIALS, size)))
            found = [statistics.ratio_interval(saved[at], before[at], seed=seed) for seed, at in samples]
            shares[size] = np.mean([each.low <= truth <= each.high for each in found])
        rows[f"{name} on {language}"] = shares
    print(pd.DataFrame(rows).T.rename_axis(columns="documents").map("{:.1%}".format))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("job", choices=["scale", "live", "coverage"], nargs="?", default="scale")
    corpora, job = vars(parser.parse_args()).values()
    if job == "coverage":
        coverage(corpora)
    else:
        scale(corpora, own_tokenizers(corpora) if job == "scale" else live_tokenizers())


if __name__ == "__main__":
    main()
