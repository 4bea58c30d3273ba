"""How many tokens `extend` saves, beside bpe-continue and `graft`, and what its defaults cost.

python benchmarks/tokens.py CORPORA [--only peers protect runtime ...] [--languages hi vi]

CORPORA holds LANG.train.txt and LANG.test.txt, and text from another domain as parallel/LANG.txt, with one
document on each line. `switch` and `fragments` weigh defaults, so they use only the training text and hold
out its last tenth. `runtime` also measures Qwen if CORPORA has its rank file, qwen.tiktoken, which comes in
the dashscope package.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any

import pandas as pd
import sentencepiece
import tokenizers

import tokexp
from tokexp.counting.splits import recut
from tokexp.encoding.patterns import FAMILIES
from tokexp.encoding.scripts import main_scripts
from tokexp.formats.hf_json import to_tokenizers

LLAMA3, MISTRAL, GPT2 = "example:llama3", "example:mistral", "openai-community/gpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M"
N_TOKENS = 8_000
PROTECTED_BYTES = 4_000_000
# The split that each language needs on Llama 3
SPLITS = {"hi": "marks", "ta": "marks", "th": "marks", "vi": "phrases"}
SPLITS |= dict.fromkeys(["el", "et", "ko", "zh", "ka"], "keep")

Rows = Iterator[dict[str, Any]]
load = cache(tokexp.load)


def read(corpora: Path, name: str) -> list[str]:
    return list(tokexp.Corpus(corpora / f"{name}.txt"))


def train_and_tuning(corpora: Path, language: str) -> tuple[list[str], list[str]]:
    lines = read(corpora, f"{language}.train")
    return lines[: len(lines) * 9 // 10], lines[len(lines) * 9 // 10 :]


def length(tok: tokexp.Tokenizer, texts: list[str]) -> int:
    return len(tok.encode_batch(texts).ids)


def library_ids(library: tokenizers.Tokenizer, texts: list[str]) -> list[list[int]]:
    return [each.ids for each in library.encode_batch_fast(texts, add_special_tokens=False)]


def peers(corpora: Path, language: str) -> Rows:
    """Tokens on the other domain, for Llama 3 with 8,000 more"""
    from bpe_continue import continue_training

    base, train, split = load(LLAMA3), read(corpora, f"{language}.train"), SPLITS.get(language, "keep")
    texts, donor = read(corpora, f"parallel/{language}"), tokexp.train_donor(train, 4 * N_TOKENS)
    size = len(base) + N_TOKENS
    peer = continue_training(to_tokenizers(base.spec), texts=train, vocab_size=size, show_progress=False)
    yield {
        "base": length(base, texts),
        "bpe-continue": sum(map(len, library_ids(peer, texts))),
        "graft": length(tokexp.graft(base, donor, N_TOKENS, split=split), texts),
        "its split": split,
    } | {
        each: length(tokexp.extend(base, train, N_TOKENS, split=each), texts)
        for each in ("keep", "marks", "phrases")
    }


def protect(corpora: Path, language: str) -> Rows:
    """Changed lines of English, without protection and with 4 MB protected, and the cost in tokens"""
    english, unseen = read(corpora, "en.train"), read(corpora, "en.test")
    sizes = accumulate(len(line.encode()) + 1 for line in english)
    protected = english[: len(list(takewhile(lambda size: size <= PROTECTED_BYTES, sizes)))]
    train, test = read(corpora, f"{language}.train"), read(corpora, f"{language}.test")
    for source in LLAMA3, MISTRAL:
        base, split = load(source), SPLITS.get(language, "keep")
        free, bound = (
            tokexp.extend(base, train, N_TOKENS, split=split, protect=each) for each in (None, protected)
        )
        yield {
            "base": base.spec.name,
            "split": split,
            f"of {len(unseen):,} unseen: without": changed(base, free, unseen),
            "with": changed(base, bound, unseen),
            f"of {len(protected):,} protected": changed(base, bound, protected),
            "cost": f"{length(bound, test) / length(free, test) - 1:+.2%}",
        }


def changed(base: tokexp.Tokenizer, new: tokexp.Tokenizer, texts: list[str]) -> int:
    return sum(old != ids for old, ids in zip(base.encode_batch(texts), new.encode_batch(texts), strict=True))


def runtime(corpora: Path, language: str) -> Rows:
    """split="marks" with runtime="llama.cpp": the share of the saving that it keeps, and other text's cost"""
    train, texts = read(corpora, f"{language}.train"), read(corpora, f"parallel/{language}")
    others = {name: read(corpora, f"{name}.test") for name in ("en", "code")}
    bases = {source: load(source) for source in (SMOLLM, LLAMA3, GPT2)}
    if (qwen := corpora / "qwen.tiktoken").exists():
        bases["Qwen"] = load(qwen, pattern=FAMILIES["qwen"])
    for name, base in bases.items():
        plain, adopted = (
            tokexp.extend(base, train, N_TOKENS, split="marks", runtime=each) for each in (None, "llama.cpp")
        )
        before, with_plain, with_adopted = (length(tok, texts) for tok in (base, plain, adopted))
        regex_alone = tokexp.Tokenizer(recut(base.spec, "marks", runtime="llama.cpp"))
        yield {
            "base": name,
            "tokens": before,
            "marks": with_plain,
            "with runtime": with_adopted,
            "saving kept": f"{(before - with_adopted) / (before - with_plain):.1%}",
        } | {
            f"{other}: tokens, lines": f"{length(regex_alone, lines) / length(base, lines) - 1:+.2%}, "
            f"{changed(base, regex_alone, lines) / len(lines):.1%}"
            for other, lines in others.items()
        }


def switch(corpora: Path, language: str) -> Rows:
    """Tokens with phrases ranked by gain, and how many more if a fixed share of the budget is words"""
    base, (train, tuning) = load(LLAMA3), train_and_tuning(corpora, language)
    by_gain = length(tokexp.extend(base, train, N_TOKENS, split="phrases"), tuning)
    words, scripts = tokexp.extend(base, train, N_TOKENS, split="marks"), main_scripts(train)
    row: dict[str, Any] = {"by gain": by_gain}
    for share in 0, 0.5, 0.75, 0.9:
        n_words = min(round(share * N_TOKENS), len(words) - len(base))  # a corpus can run out of words
        first = tokexp.with_budget(words, n_words) if n_words else base
        joining = tokexp.Tokenizer(recut(first.spec, "phrases", scripts))  # "keep" now merges anything
        new = tokexp.extend(joining, train, len(base) + N_TOKENS - len(first))
        row[f"{share:.0%}"] = f"{length(new, tuning) / by_gain - 1:+.1%}"
    yield row | {"100%": f"{length(words, tuning) / by_gain - 1:+.1%}"}


def fragments(corpora: Path, language: str) -> Rows:
    """How many more tokens the default needs than mixed_fragments=True"""
    (train, tuning), row = train_and_tuning(corpora, language), {}
    for source in LLAMA3, GPT2:
        default, mixed = (
            length(tokexp.extend(load(source), train, N_TOKENS, mixed_fragments=allowed), tuning)
            for allowed in (False, True)
        )
        row[source] = f"{default / mixed - 1:+.2%}"
    yield row


def agreement(corpora: Path, language: str) -> Rows:
    """Extended Mistral: tokens on the test text, and the lines on which its two saved files disagree"""
    base, texts = load(MISTRAL), read(corpora, f"{language}.test")
    for split in "keep", "phrases":
        new = tokexp.extend(base, corpora / f"{language}.train.txt", N_TOKENS, split=split)
        with tempfile.TemporaryDirectory() as scratch:
            folder = new.save(Path(scratch, "new"))
            model = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(texts)
            fast = library_ids(tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")), texts)
        yield {
            "split": split,
            "base": length(base, texts),
            "extended": sum(map(len, model)),
            "lines": len(texts),
            "disagree": sum(one != other for one, other in zip(model, fast, strict=True)),
        }


def main() -> None:
    listed: list[Callable[[Path, str], Rows]] = [peers, protect, switch, fragments, agreement, runtime]
    cases = {case.__name__: case for case in listed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--languages", nargs="+", default=list(SPLITS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", tokexp.TokexpWarning)
    for case in map(cases.__getitem__, arguments.only):
        every = ((each, case(arguments.corpora, each)) for each in arguments.languages)
        table = pd.DataFrame({"language": language} | row for language, rows in every for row in rows)
        print(case.__doc__, table.to_string(index=False), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
