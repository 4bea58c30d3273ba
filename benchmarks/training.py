"""How fast `extend` is: against bpe-continue, on a gigabyte, and when it is interrupted.

python benchmarks/training.py CORPORA [--only peer scale interrupt] [--repeats 5]

CORPORA holds LANG.train.txt for el, hi, zh, ko, vi and et, with one document on each line. `scale` uses
every *.train.txt there, and writes 1.1 GB to the temporary folder. Each timing has a process of its own.
"""

import argparse
import multiprocessing
import random
import resource
import signal
import statistics
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tokexp

BASE = "example:llama3"
MIXED = ["el", "hi", "zh", "ko", "vi", "et"]
N_TOKENS = 32_000
NEW_LINE_EVERY = 10  # in the large corpora, one line in so many is made of new words


class Timing(NamedTuple):
    seconds: float
    cpu: float
    peak_mb: float


def timed(job: Callable[[], Any]) -> Timing:
    wall, cpu = time.perf_counter(), time.process_time()
    job()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Timing(time.perf_counter() - wall, time.process_time() - cpu, peak)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    quiet = {"initializer": warnings.simplefilter, "initargs": ("ignore", tokexp.TokexpWarning)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), **quiet) as process:
        return process.submit(function, *arguments).result()


def warmed_up(source: Any) -> tokexp.Tokenizer:
    """The base, ready to encode, with every kernel compiled."""
    base = tokexp.load(source)
    for split in "keep", "phrases":
        tokexp.extend(base, ["a warmup"] * 3, 1, split=split).encode("a warmup")
    return base


def mixed_text(corpora: Path) -> list[str]:
    every = [list(tokexp.Corpus(corpora / f"{language}.train.txt")) for language in MIXED]
    return ["\n".join(lines[at : at + 20]) for lines in every for at in range(0, len(lines), 20)]


def with_tokexp(folder: Path, corpora: Path) -> Timing:
    base, texts = warmed_up(folder), mixed_text(corpora)
    return timed(lambda: tokexp.extend(base, texts, N_TOKENS).encode(texts[0]))


def with_peer(folder: Path, corpora: Path) -> Timing:
    from bpe_continue import continue_training
    from tokenizers import Tokenizer

    base, texts = Tokenizer.from_file(str(folder / "tokenizer.json")), mixed_text(corpora)
    options = {"vocab_size": base.get_vocab_size() + N_TOKENS, "show_progress": False}
    return timed(lambda: continue_training(base, texts=texts, **options).encode(texts[0]))


def save_base(folder: Path) -> Path:
    return tokexp.load(BASE).save(folder)


def peer(corpora: Path, scratch: Path, repeats: int) -> None:
    folder = in_fresh_process(save_base, scratch / "base")  # a child's peak memory starts at this process's
    trainers = {"tokexp": with_tokexp, "bpe-continue": with_peer}
    rounds = [[in_fresh_process(each, folder, corpora) for each in trainers.values()] for _ in range(repeats)]
    size = sum(len(text.encode()) for text in mixed_text(corpora))
    print(f"{N_TOKENS:,} tokens from {size / 1e6:.1f} MB, ready to encode; medians of {repeats} rounds")
    for name, timings in zip(trainers, zip(*rounds, strict=True), strict=True):
        seconds, cpu, peak = np.median(timings, axis=0)
        print(f"  {name}: {seconds:.2f} s ({cpu:.2f} s of CPU), peak {peak:,.0f} MB")
    for label, field in ("time", "seconds"), ("CPU time", "cpu"):
        ratios = [getattr(theirs, field) / getattr(ours, field) for ours, theirs in rounds]
        print(f"  ratio of {label}: {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})")


def write_varied(corpora: Path, path: Path, size: int) -> None:
    """The corpora over and over. On each pass other lines have their letters swapped in another way."""
    languages = [list(tokexp.Corpus(file)) for file in sorted(corpora.glob("*.train.txt"))]
    alphabets = [
        [letter for letter, _ in Counter("".join(lines)).most_common(60) if letter.isalpha()]
        for lines in languages
    ]
    generator = random.Random(0)
    with path.open("wb") as file:
        for turn in count():
            for lines, letters in zip(languages, alphabets, strict=True):
                swap = dict(zip(map(ord, letters), generator.sample(letters, len(letters)), strict=True))
                varied, chosen = lines.copy(), slice(turn % NEW_LINE_EVERY, None, NEW_LINE_EVERY)
                varied[chosen] = [line.translate(swap) for line in lines[chosen]]
                data = ("\n".join(varied) + "\n").encode()
                if file.tell() + len(data) >= size:
                    file.write(data[: data.find(b"\n", size - file.tell() - 1) + 1])
                    return
                file.write(data)


def on_file(path: Path, split: str) -> Timing:
    base = warmed_up(BASE)
    return timed(lambda: tokexp.extend(base, path, N_TOKENS, split=split))


def scale(corpora: Path, scratch: Path, _: int) -> None:
    paths = {size: scratch / f"{size}.txt" for size in (100, 1000)}
    for size, path in paths.items():
        in_fresh_process(write_varied, corpora, path, size * 10**6)
    for split in "keep", "phrases":
        small, large = timings = [in_fresh_process(on_file, path, split) for path in paths.values()]
        for size, (seconds, cpu, peak) in zip(paths, timings, strict=True):
            print(f"{size:,} MB, {split}: {seconds:.1f} s ({cpu:.1f} s of CPU), peak {peak:,.0f} MB")
        print(
            f"  ratio of time: {large.seconds / small.seconds:.1f}; of CPU time: {large.cpu / small.cpu:.1f}"
        )


def longest_wait(path: Path, split: str) -> Timing:
    """The longest stretch in which Python handles no signal, which is the worst wait for an interrupt."""
    base, handled = warmed_up(BASE), []
    signal.signal(signal.SIGALRM, lambda *_: handled.append((time.perf_counter(), time.thread_time())))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    whole = timed(lambda: tokexp.extend(base, path, N_TOKENS, split=split))
    signal.setitimer(signal.ITIMER_REAL, 0)
    return Timing(*np.diff(handled, axis=0).max(axis=0), whole.peak_mb)


def interrupt(corpora: Path, scratch: Path, _: int) -> None:
    path = scratch / "interrupted.txt"
    in_fresh_process(write_varied, corpora, path, 400 * 10**6)  # enough to reach the cap on pre-tokens
    for split in "keep", "phrases":
        seconds, cpu, peak = in_fresh_process(longest_wait, path, split)
        print(f"400 MB, {split}: longest wait {seconds:.2f} s ({cpu:.2f} s of CPU), peak {peak:,.0f} MB")


def main() -> None:
    cases = {case.__name__: case for case in (peer, scale, interrupt)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            cases[name](arguments.corpora, Path(scratch), arguments.repeats)


if __name__ == "__main__":
    main()
