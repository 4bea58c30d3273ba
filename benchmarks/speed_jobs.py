"""Single measurements. `speed.py` runs each in a fresh process and reads the JSON that it prints.

Everything is imported inside the jobs, so that no library shares a process with a rival.
"""

import hashlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

MIXED = ["el", "hi", "zh", "ko", "vi", "et"]
SENTENCE = "The committee met on Tuesday to discuss next year's budget."


def documents(corpora: str, text: str) -> list[str]:
    """Documents of 20 lines from a language's training text, or from each of the mixed languages'."""
    files = [Path(corpora, f"{language}.train.txt") for language in (MIXED if text == "mixed" else [text])]
    every = [file.read_bytes().decode().split("\n") for file in files]
    return ["\n".join(lines[at : at + 20]) for lines in every for at in range(0, len(lines), 20)]


def _tiktoken(folder: Path) -> Any:
    import tiktoken
    from tiktoken.load import load_tiktoken_bpe

    settings = json.loads((folder / "tiktoken.json").read_text())
    ranks = load_tiktoken_bpe(settings["file"])
    return tiktoken.Encoding("base", pat_str=settings["pattern"], mergeable_ranks=ranks, special_tokens={})


def _encoder(
    name: str, folder: Path, threads: int
) -> tuple[Callable[[list[str]], Any], Callable[[Any], Any]]:
    """Each library's fastest public call from a list of str, and how to get flat ids from its result."""
    import numpy as np

    file, model = str(folder / "tokenizer.json"), folder / "tokenizer.model"
    if name == "tokexp":
        import tokexp

        tok = tokexp.load(model if model.exists() else file)
        return lambda texts: tok.encode_batch(texts, threads=threads), lambda batch: batch.ids
    if name == "gigatoken":
        import awkward
        import gigatoken

        giga = gigatoken.Tokenizer.from_sentencepiece(model) if model.exists() else gigatoken.Tokenizer(file)
        return lambda texts: giga.encode_batch(texts, parallel=False), awkward.flatten
    if name == "fastokens":
        import fastokens

        fast = fastokens.Tokenizer.from_file(file)
        return fast.encode_batch_flat, lambda result: np.frombuffer(result[0], np.uint32)
    if name == "tiktoken":
        encoding = _tiktoken(folder)
        return lambda texts: [
            encoding.encode_to_numpy(t, disallowed_special=()) for t in texts
        ], np.concatenate
    if name == "tokenizers":
        import tokenizers

        hf = tokenizers.Tokenizer.from_file(file)
        hf.encode_special_tokens = True
        return (
            lambda texts: [each.ids for each in hf.encode_batch_fast(texts, add_special_tokens=False)],
            lambda lists: list(chain.from_iterable(lists)),
        )
    if name == "sentencepiece":
        import sentencepiece

        processor = sentencepiece.SentencePieceProcessor(model_file=str(model), num_threads=1)
        return processor.encode, lambda lists: list(chain.from_iterable(lists))
    return lambda texts: b"".join(map(str.encode, texts)), lambda data: []  # the plain copy


def _timed(work: Callable[[], Any]) -> tuple[Any, dict[str, Any]]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, {"seconds": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def _digest(ids: Any) -> str:
    import numpy as np

    return hashlib.sha256(np.asarray(ids).astype(np.int64).tobytes()).hexdigest()


def encode(
    name: str, folder: str, corpora: str, text: str, threads: int = 1, copies: int = 1
) -> dict[str, Any]:
    run, flat = _encoder(name, Path(folder), threads)
    run(["warm", "é"])  # loads the kernels, and leaves the cache all but empty
    texts = documents(corpora, text) * copies
    result, times = _timed(lambda: run(texts))
    times["peak"] = _resident("VmHWM")
    return times | {"ids": _digest(flat(result)), "bytes": sum(len(each.encode()) for each in texts)}


def _single(name: str, folder: str) -> Any:
    if name == "tiktoken":
        return _tiktoken(Path(folder))
    import tokexp

    return tokexp.load(folder)


def sentence(name: str, folder: str, calls: int = 100_000) -> dict[str, Any]:
    tok = _single(name, folder)
    run = tok.encode_ordinary if name == "tiktoken" else tok.encode
    ids = run(SENTENCE)
    _, times = _timed(lambda: all(run(SENTENCE) for _ in range(calls)))
    return {key: value / calls for key, value in times.items()} | {"ids": _digest(ids)}


def decode(name: str, folder: str, corpora: str) -> dict[str, Any]:
    """Python lists of ids in, as tiktoken needs them; str out."""
    tok, texts = _single(name, folder), documents(corpora, "en")
    lists = list(map(tok.encode_ordinary if name == "tiktoken" else tok.encode, texts))
    run = (lambda rows: list(map(tok.decode, rows))) if name == "tiktoken" else tok.decode_batch
    run(lists[:1])
    decoded, times = _timed(lambda: run(lists))
    return times | {"ids": str(decoded == texts)}


def load(name: str, folder: str) -> dict[str, Any]:
    file = str(Path(folder, "tokenizer.json"))
    library = __import__(name)
    if name == "tokexp":  # numba imports other packages' plug-ins on first use; gigatoken brings one along
        __import__("numba.core.entrypoints").core.entrypoints.init_all()

    def first_ids() -> list[int]:
        if name == "tokexp":
            return library.load(file).encode(SENTENCE)
        return library.Tokenizer.from_file(file).encode(SENTENCE, add_special_tokens=False).ids

    ids, times = _timed(first_ids)
    return times | {"ids": _digest(ids)}


def start(folders: list[str]) -> dict[str, Any]:
    """The import, and then the first use of each tokenizer: with an empty numba cache, a compile."""
    tokexp, times = _timed(lambda: __import__("tokexp"))
    loaded = [tokexp.load(folder) for folder in folders]
    texts = SENTENCE, SENTENCE * 100, "a" * 20_000
    _, first = _timed(lambda: [tok.decode(tok.encode(text)) for tok in loaded for text in texts])
    return {"import": times["seconds"], "first use": first["seconds"]}


def example(threads: int) -> dict[str, Any]:
    """The README's example, from the import to the saved folder. `threads` is only for the pinning."""

    def run() -> tuple[Any, Any]:
        import tokexp

        base = tokexp.load("example:llama3")
        train, held_out = tokexp.train_test_split("example:hi")
        new = tokexp.extend(base, train, 2000, split="marks", protect="example:en")
        print(tokexp.compare({"base": base, "new": new}, {"hi": held_out}), file=sys.stderr)
        new.save(Path(folder, "llama3-hindi"))
        return new, held_out

    with tempfile.TemporaryDirectory() as folder:
        (new, held_out), times = _timed(run)
    return times | {"peak": _resident("VmHWM"), "ids": _digest(new.encode_batch(list(held_out)).ids)}


def _greedy_by_dict(tokens: dict[bytes, int]) -> Callable[[str], list[int]]:
    """What one would write without a trie: a dict of every token's beginnings."""
    known = {token[:end]: -1 for token in tokens for end in range(1, len(token))} | tokens

    def greedy(text: str) -> list[int]:
        data, start, ids = text.encode(), 0, []
        while start < len(data):
            for end in range(start + 1, len(data) + 1):
                if (found := known.get(data[start:end])) is None:
                    break
                if found >= 0:
                    longest, stop = found, end
            ids.append(longest)
            start = stop
        return ids

    return greedy


def greedy(name: str, folder: str, corpora: str) -> dict[str, Any]:
    """Always taking the longest token, on a tenth of the English."""
    import tokexp

    tok, texts = tokexp.load(folder), documents(corpora, "en")[::10]
    tokens = {tok.token_bytes(index): index for index in range(len(tok))}
    run = tokexp.Trie(tokens).greedy if name == "tokexp" else _greedy_by_dict(tokens)
    run("warm")
    lists, times = _timed(lambda: list(map(run, texts)))
    size = sum(len(each.encode()) for each in texts)
    return times | {"ids": _digest(list(chain.from_iterable(lists))), "bytes": size}


def _resident(field: str) -> int:
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return 1024 * int(line.split()[1])


def scale(folder: str, corpora: str, unit: str, size: int, threads: int) -> dict[str, Any]:
    """Time, and peak memory beyond input and output: for `size` copies of a character or of the text."""
    import tokexp

    tok = tokexp.load(folder)
    tok.encode_batch(["warm"])
    tok.encode("\0" * 20_000)  # loads the kernels for long pieces
    texts = documents(corpora, unit) * size if len(unit) > 1 else [unit * size]
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = _resident("VmRSS")
    batch, times = _timed(lambda: tok.encode_batch(texts, threads=threads))
    return times | {"extra": _resident("VmHWM") - before - batch.ids.nbytes - batch.offsets.nbytes}


if __name__ == "__main__":
    job, arguments = sys.argv[1], json.loads(sys.argv[2])
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[-arguments.get("threads", 1) :])
    print(json.dumps(globals()[job](**arguments)))
