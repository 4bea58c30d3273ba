"""Encoding speed and memory, beside the fastest peers. Linux only; run it on a quiet machine.

    python benchmarks/speed.py CORPORA [--repeats 5] [--only cells threads ...] [--against CHECKOUT]

CORPORA is a folder with <language>.train.txt for en, code, el, et, hi, ko, vi and zh. Every timing is a
fresh process pinned to its cores, with kernels compiled and the pre-token cache cold. Rivals take turns,
and their ids are compared before any time counts.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

import tokexp
from tokexp.formats import example_files
from tokexp.util.statistics import timing_ratio

PEERS = {
    "llama3": ["gigatoken", "fastokens", "tiktoken", "tokenizers"],
    "mistral": ["gigatoken", "fastokens", "sentencepiece", "tokenizers"],
}
TEXTS = ["en", "code", "mixed"]
Runs = dict[str, list[dict[str, Any]]]


@dataclass
class Bench:
    corpora: str
    work: Path
    repeats: int
    skip: list[str]
    clock: str
    against: Path | None  # another checkout of tokexp

    def checkouts(self) -> dict[str, dict[str, str]]:
        """The environment that runs each tokexp."""
        other = {"against": {"PYTHONPATH": str(self.against.resolve() / "src")}} if self.against else {}
        return other | {"tokexp": {}}

    def folder(self, base: str, language: str = "", split: str = "") -> str:
        """The saved files of a base tokenizer, or of that base extended by 8,000 tokens."""
        folder = self.work / f"{base}{language}{split}"
        if not folder.exists():
            tok = tokexp.load(f"example:{base}")
            if language:
                tok = tokexp.extend(tok, Path(self.corpora, f"{language}.train.txt"), 8000, split=split)
            tok.save(folder)
            original = example_files.tokenizer_file(base)
            if base == "llama3":
                settings = {"file": str(original), "pattern": example_files.llama_settings(base)[0]}
                (folder / "tiktoken.json").write_text(json.dumps(settings))
            elif not language:
                shutil.copyfile(original, folder / "tokenizer.model")
        return str(folder)

    def job(self, job: str, environment: dict[str, str] | None = None, **arguments: Any) -> dict[str, Any]:
        command = [sys.executable, str(Path(__file__).with_name("speed_jobs.py")), job, json.dumps(arguments)]
        quiet = {"RAYON_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TIKTOKEN_CACHE_DIR": ""}
        started = time.perf_counter()
        done = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | quiet | (environment or {})
        )
        if done.returncode:
            raise RuntimeError(done.stderr.strip().splitlines()[-1])
        return json.loads(done.stdout) | {"process": time.perf_counter() - started}

    def in_turn(self, job: str, rivals: dict[str, dict[str, Any]], same_ids: bool = True) -> Runs:
        """Interleaved repeats. Our ids must equal the first rival's; a peer's that do not are reported."""
        runs: Runs = {name: [] for name in rivals}
        first = next(iter(rivals))
        for repeat in range(self.repeats):
            for name, arguments in rivals.items():
                runs[name].append(self.job(job, **arguments))
                if same_ids and name != "copy" and runs[name][-1]["ids"] != runs[first][0]["ids"]:
                    complaint = f"{name}'s ids differ from {first}'s for {arguments}"
                    if arguments.get("name", "tokexp") == "tokexp":
                        raise RuntimeError(complaint)
                    if not repeat:
                        print(f"{complaint}; it still counts as a rival.", file=sys.stderr)
        return runs

    def seconds(self, runs: list[dict[str, Any]]) -> float:
        return median(run[self.clock] for run in runs)

    def speed(self, runs: list[dict[str, Any]]) -> str:
        return f"{runs[0]['bytes'] / self.seconds(runs) / 1e6:,.1f}"

    def peak(self, runs: list[dict[str, Any]]) -> int:
        return round(median(run["peak"] for run in runs) / 2**20)

    def ratio(self, top: list[dict[str, Any]], bottom: list[dict[str, Any]], clock: str = "") -> str:
        """Time over time, with its 95% interval."""
        value, low, high = timing_ratio(
            *([run[clock or self.clock] for run in runs] for runs in (top, bottom))
        )
        return f"{value:.2f} ({low:.2f} to {high:.2f})"


def cells(bench: Bench) -> list[dict[str, Any]]:
    """MB/s on one thread, and how many times as fast as the fastest peer. Target: 1.5.

    For Llama 3 on English and on code, the target is 1.2.
    """
    rows = []
    for base, peers in PEERS.items():
        # The source's own library goes first: everyone's ids are held to it.
        names = [name for name in [peers[2], "tokexp", *peers, "copy"] if name not in bench.skip]
        for text in TEXTS:
            common = {"folder": bench.folder(base), "corpora": bench.corpora, "text": text}
            rivals = {name: common | {"name": name} for name in names}
            for name, environment in bench.checkouts().items():
                rivals[name] = common | {"name": "tokexp", "environment": environment}
            runs = bench.in_turn("encode", rivals)
            best = min(set(peers) & set(runs), key=lambda name: bench.seconds(runs[name]))
            speeds = {name: bench.speed(runs[name]) for name in runs}
            speeds |= {f"{name} peak MB": str(bench.peak(runs[name])) for name in bench.checkouts()}
            rows.append({"cell": f"{base} {text}", "ratio": bench.ratio(runs[best], runs["tokexp"])} | speeds)
    return rows


def threads(bench: Bench) -> list[dict[str, Any]]:
    """Two threads against one. Target: 1.75."""
    rows = []
    for base in PEERS:
        for text, copies in product(("en", "mixed"), (1, 5)):
            common = {"name": "tokexp", "folder": bench.folder(base), "corpora": bench.corpora}
            common |= {"text": text, "copies": copies}
            runs = bench.in_turn("encode", {"1 thread": common, "2 threads": common | {"threads": 2}})
            speeds = {name: bench.speed(runs[name]) for name in runs}
            rows.append({"cell": f"{base} {text} x {copies}", "ratio": bench.ratio(*runs.values())} | speeds)
    return rows


def extended(bench: Bench) -> list[dict[str, Any]]:
    """An extended tokenizer's speed as a share of its base's, on the language it learned. Target: 0.5."""
    rows = []
    cases = [("el", "keep"), ("hi", "marks"), ("hi", "phrases"), ("vi", "phrases")]
    for base, language, split in [(base, *case) for base in PEERS for case in cases]:
        common = {"name": "tokexp", "corpora": bench.corpora, "text": language}
        folders = {"base": bench.folder(base), "extended": bench.folder(base, language, split)}
        runs = bench.in_turn("encode", {name: common | {"folder": f} for name, f in folders.items()}, False)
        speeds = {name: bench.speed(runs[name]) for name in runs}
        rows.append({"cell": f"{base} {language} {split}", "ratio": bench.ratio(*runs.values())} | speeds)
    return rows


def calls(bench: Bench) -> list[dict[str, Any]]:
    """Our time over a peer's, with Llama 3. Targets: sentence 1.0, decode 1.0, load 2.0."""
    rows = []
    for job, peer in ("sentence", "tiktoken"), ("decode", "tiktoken"), ("load", "tokenizers"):
        common = {"folder": bench.folder("llama3")} | ({"corpora": bench.corpora} if job == "decode" else {})
        runs = bench.in_turn(job, {name: common | {"name": name} for name in (peer, "tokexp")})
        times = {"peer s": bench.seconds(runs[peer]), "tokexp s": bench.seconds(runs["tokexp"])}
        rows.append({"job": job, "ratio": bench.ratio(runs["tokexp"], runs[peer]), "peer": peer} | times)
    return rows


def start(bench: Bench) -> list[dict[str, Any]]:
    """Seconds to import (target: 1) and to run every encoding kernel once (target: 30, the first time)."""
    folders = [bench.folder("llama3", "vi", "phrases"), bench.folder("mistral")]
    with tempfile.TemporaryDirectory() as cache:
        runs = {
            state: bench.job("start", {"NUMBA_CACHE_DIR": cache}, folders=folders)
            for state in ("empty", "full")
        }
    return [{"numba cache": state} | run for state, run in runs.items()]


def example(bench: Bench) -> list[dict[str, Any]]:
    """The README's example: seconds, and peak MB. Targets against commit 48b5ac1: 0.5 empty, 0.6 full.

    "process" also counts Python's start and exit.
    """
    runs: dict[str, Runs] = {state: {name: [] for name in bench.checkouts()} for state in ("empty", "full")}
    for _ in range(bench.repeats):
        with tempfile.TemporaryDirectory() as caches:
            for state, (name, environment) in product(runs, bench.checkouts().items()):
                cache = {"NUMBA_CACHE_DIR": str(Path(caches, name))}
                runs[state][name].append(bench.job("example", environment | cache, threads=2))
    if len({run["ids"] for each in runs.values() for listed in each.values() for run in listed}) > 1:
        raise RuntimeError("The example's ids differ between two runs.")
    rows = []
    for state, each in runs.items():
        row: dict[str, Any] = {"numba cache": state}
        for name, listed in each.items():
            row |= {f"{name} s": bench.seconds(listed), f"{name} MB": bench.peak(listed)}
        if bench.against:
            pair = each["tokexp"], each["against"]
            row |= {"ratio": bench.ratio(*pair), "process": bench.ratio(*pair, clock="process")}
        rows.append(row)
    return rows


def trie(bench: Bench) -> list[dict[str, Any]]:
    """MB/s of `Trie.greedy` with Llama 3's tokens, and how many times as fast as a dict in plain Python."""
    common = {"folder": bench.folder("llama3"), "corpora": bench.corpora}
    runs = bench.in_turn("greedy", {name: common | {"name": name} for name in ("dict", "tokexp")})
    return [{"ratio": bench.ratio(*runs.values())} | {name: bench.speed(runs[name]) for name in runs}]


def scale(bench: Bench) -> list[dict[str, Any]]:
    """Time for ten times the input (target: 15), and MB beyond input and output (target: 200)."""
    rows = []
    for base in PEERS:
        for unit, size in [("en", 1), *((char, 1_000_000) for char in "a 7漢")]:
            common = {"folder": bench.folder(base), "corpora": bench.corpora, "unit": unit, "threads": 2}
            runs = bench.in_turn("scale", {n: common | {"size": int(n) * size} for n in ("10", "1")}, False)
            extra = max(run["extra"] for run in runs["10"]) / 1e6
            row = {"input": f"{base} {unit!r} x {10 * size:,}", "ratio": bench.ratio(*runs.values())}
            rows.append(row | {"seconds": bench.seconds(runs["10"]), "extra MB": round(extra)})
    return rows


def main() -> None:
    every = cells, threads, extended, calls, start, example, trie, scale
    sections = {section.__name__: section for section in every}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--skip", nargs="+", default=[], help="peers to leave out of the cells")
    parser.add_argument("--against", type=Path, help="another checkout, to time in the cells and the example")
    parser.add_argument("--work", type=Path, help="a folder in which to keep the tokenizers between runs")
    parser.add_argument(
        "--clock", choices=["seconds", "cpu"], default="seconds", help="cpu: for a busy machine"
    )
    options = parser.parse_args()
    if not (options.corpora / "en.train.txt").is_file():
        parser.error(f"{options.corpora} has no en.train.txt")
    if options.against and not (options.against / "src" / "tokexp").is_dir():
        parser.error(f"{options.against} is no checkout of tokexp")
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(
            str(options.corpora),
            options.work or Path(work),
            options.repeats,
            options.skip,
            options.clock,
            options.against,
        )
        for name in options.only:
            table = pd.DataFrame(sections[name](bench)).to_string(
                index=False, na_rep="-", float_format="%.3g"
            )
            print(f"\n{sections[name].__doc__}\n{table}", flush=True)


if __name__ == "__main__":
    main()
