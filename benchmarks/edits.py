"""The edits other than a plain extend at full scale, each checked with `tokenizers` and in its own process.

python benchmarks/edits.py CORPORA [--only graft donors repair words prune replace languages]

CORPORA holds LANG.train.txt and LANG.test.txt for el, en, et, hi, ka, ta, th and zh, and the news in
parallel/LANG.txt, with one document on each line.
"""

import argparse
import math
import multiprocessing
import resource
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path

from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor

import tokexp
from tokexp.editing.core.draft import INTERMEDIATE, Draft
from tokexp.editing.repair import two_piece_pass
from tokexp.formats.hf_json import to_tokenizers

LLAMA3 = "example:llama3"


@contextmanager
def measured(label: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{label}: {wall:.1f} s ({cpu:.1f} s of CPU), peak {peak:,.0f} MB")


def unreachable(tok: tokexp.Tokenizer, first: int = 0) -> int:
    model = to_tokenizers(tok.spec).model
    model.ignore_merges = False
    ids = [index for index in range(first, len(tok)) if tok.spec.ordinary[index]]
    return sum([token.id for token in model.tokenize(tok.id_to_token(index))] != [index] for index in ids)


def lines(corpora: Path, name: str) -> list[str]:
    return list(tokexp.Corpus(corpora / f"{name}.txt"))


def growth(base: tokexp.Tokenizer, new: tokexp.Tokenizer, texts: list[str]) -> float:
    return len(new.encode_batch(texts).ids) / len(base.encode_batch(texts).ids) - 1


def intermediates(tok: tokexp.Tokenizer) -> int:
    return sum(row.reason == INTERMEDIATE for row in tok.changes.rows)


def fewest_intermediates(base: tokexp.Tokenizer, new: tokexp.Tokenizer) -> int:
    """A lower bound on the intermediates that any appended merges need for the tokens that `new` built.

    It is the linear relaxation of: choose a binary tree over the parts of each token, and pay once for each
    inner node that is no token. It ignores that one token's merges can get in the way of another's.
    """
    from scipy.optimize import linprog
    from scipy.sparse import dok_array

    draft = Draft(base.spec)
    built = [row for row in new.changes.rows if row.action in ("added", "repaired")]
    wanted = dict.fromkeys(row.token for row in built if row.reason != INTERMEDIATE)
    columns: dict[object, int] = {}  # a join of two spans in one token's tree, or a paid string
    balances, roots, limits = [], [], []

    def weights(keys: list, sign: int) -> dict[int, int]:
        return {columns.setdefault(key, len(columns)): sign for key in keys}

    for token in wanted:
        parts = draft.parts(token)
        for start, end in combinations(range(len(parts) + 1), 2):
            if made := weights([(token, start, cut, end) for cut in range(start + 1, end)], 1):
                used = [(token, start, end, later) for later in range(end + 1, len(parts) + 1)]
                used += [(token, earlier, start, end) for earlier in range(start)]
                balances.append(made | weights(used, -1))
                roots.append(not used)
                if (text := "".join(parts[start:end])) not in draft.ids and text not in wanted:
                    limits.append(made | weights([text], -1))

    def matrix(rows: list[dict[int, int]]) -> dok_array:
        result = dok_array((len(rows), len(columns)))
        for number, row in enumerate(rows):
            for column, weight in row.items():
                result[number, column] = weight
        return result

    costs = [isinstance(key, str) for key in columns]
    return math.ceil(linprog(costs, matrix(limits), [0] * len(limits), matrix(balances), roots).fun - 1e-6)


def graft(_: Path) -> None:
    donor = SentencePieceProcessor(
        model_file=hf_hub_download("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    )
    with measured("100,000 tokens from XLM-R onto Llama 3, loading included"):
        base = tokexp.load(LLAMA3)
        new = tokexp.graft(base, donor, 100_000)
    with tempfile.TemporaryDirectory() as folder:
        with measured("  saving it"):
            new.save(folder)
        new = tokexp.load(folder)
    old_ids, new_ids = (to_tokenizers(tok.spec).get_vocab() for tok in (base, new))
    moved = sum(new_ids[token] != index for token, index in old_ids.items())
    print(f"  {len(new) - len(base):,} rows, {intermediates(new):,} of them intermediate")
    print(f"  {unreachable(new, len(base))} unreachable, {moved} moved, BOS {new_ids['<|begin_of_text|>']}")


def donors(corpora: Path) -> None:
    base = tokexp.load(LLAMA3)
    print("8,000 tokens onto Llama 3 from a BPE donor of 32,000")
    for language in ("el", "et", "hi", "zh"):
        donor = tokexp.train_donor(corpora / f"{language}.train.txt", 32_000)
        copied = tokexp.graft(base, donor, 8_000, repair=False)
        results = {
            "no repair": copied,
            "two-piece pass": two_piece_pass(copied),
            "graft": tokexp.graft(base, donor, 8_000),
        }
        if language == "hi":
            results["graft, marks"] = tokexp.graft(base, donor, 8_000, split="marks")
        for name, tok in results.items():
            saving = -growth(base, tok, lines(corpora, f"{language}.test"))
            rows, dead = len(tok) - len(base), unreachable(tok, len(base))
            print(f"  {language}, {name}: {rows:,} rows, {dead:,} unreachable, saves {saving:.1%}")


def repair(corpora: Path) -> None:
    base = tokexp.load(LLAMA3)
    cases = {"Llama 3": base}
    for model_type in ("bpe", "unigram"):
        donor = tokexp.train_donor(corpora / "et.train.txt", 16_000, model_type=model_type)
        cases[f"Llama 3 with 8,000 copied et {model_type} tokens"] = tokexp.graft(
            base, donor, 8_000, repair=False
        )
    for name, damaged in cases.items():
        new = tokexp.repair(damaged)
        print(f"Repair of {name}: unreachable {unreachable(damaged):,} to {unreachable(new):,}")
        print(f"  {intermediates(new):,} intermediates, lower bound {fewest_intermediates(damaged, new):,}")


def words(corpora: Path) -> None:
    terms, english = list(tokexp.Corpus("example:drugs")), lines(corpora, "en.test")
    for source in ("HuggingFaceTB/SmolLM2-135M", LLAMA3, "example:mistral"):
        base = tokexp.load(source)
        new = tokexp.add_words(base, terms)
        before, after = (
            sum(len(library.encode(f"a {term}", add_special_tokens=False).ids) == 2 for term in terms)
            for library in (to_tokenizers(base.spec), to_tokenizers(new.spec))
        )
        changed = sum(map(list.__ne__, base.encode_batch(english), new.encode_batch(english)))
        print(f"{len(terms)} drug names on {source}: single tokens {before} to {after}")
        print(f"  {len(new) - len(base):,} rows; {changed} of {len(english):,} English lines change")
        print(f"  {intermediates(new):,} intermediates, lower bound {fewest_intermediates(base, new):,}")


def prune(corpora: Path) -> None:
    base = tokexp.load(LLAMA3)
    with measured("48,000 tokens from Llama 3"):
        new = tokexp.prune(base, corpora / "en.train.txt", 48_000)
    print(f"  unreachable {unreachable(base)} to {unreachable(new)}")
    grown = tokexp.extend(new, corpora / "et.train.txt", 48_000)
    for name, tok in {"pruned": new, f"extended on et to {len(grown):,} ids": grown}.items():
        changes = (
            f"{code} {growth(base, tok, lines(corpora, f'{code}.test')):+.2%}" for code in ("en", "et", "el")
        )
        print(f"  {name}: {', '.join(changes)}")


def replace(corpora: Path) -> None:
    base, estonian = tokexp.load(LLAMA3), corpora / "et.train.txt"
    with measured("replace 8,000 tokens of Llama 3 with Estonian ones, keeping English"):
        new = tokexp.replace(base, estonian, 8_000, keep=corpora / "en.train.txt")
    over_extend = growth(tokexp.extend(base, estonian, 8_000), new, lines(corpora, "parallel/et"))
    model, reused = to_tokenizers(new.spec).model, new.changes.successors["id"].tolist()
    model.ignore_merges = False
    dead = sum([each.id for each in model.tokenize(new.id_to_token(index))] != [index] for index in reused)
    print(f"  {over_extend:+.2%} over extend on Estonian news (target 1%), {dead} dead, {len(new):,} ids")
    for code in "en", "el", "zh":
        print(f"  {code} news {growth(base, new, lines(corpora, f'parallel/{code}')):+.2%}")


def languages(corpora: Path) -> None:
    base, codes = tokexp.load(LLAMA3), ["hi", "ta", "th", "ka", "el"]
    corpus = {code: corpora / f"{code}.train.txt" for code in codes}
    news = {code: lines(corpora, f"parallel/{code}") for code in ["en", *codes]}
    runs = {
        "pooled": (list(corpus.values()), None),
        "equal weights": (corpus, None),
        "steered": (corpus, {code: each[::2] for code, each in news.items()}),
    }
    tokexp.extend(base, corpus["ka"], 100, split="marks")  # loads the kernels
    for name, (text, parallel) in runs.items():
        with measured(f"10,000 rows, {name}"):
            new = tokexp.extend(base, text, 10_000, split="marks", parallel=parallel)
        tokens = {code: len(new.encode_batch(each[1::2]).ids) for code, each in news.items()}
        ratios = ", ".join(f"{code} {tokens[code] / tokens['en']:.3f}" for code in codes)
        print(f"  over English on the odd lines: {ratios}; rows {new.changes.languages['rows'].tolist()}")


def main() -> None:
    cases = {case.__name__: case for case in (graft, donors, repair, words, prune, replace, languages)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    arguments = parser.parse_args()
    quiet = {"initializer": warnings.simplefilter, "initargs": ("ignore", tokexp.TokexpWarning)}
    for name in arguments.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), **quiet) as process:
            process.submit(cases[name], arguments.corpora).result()


if __name__ == "__main__":
    main()
