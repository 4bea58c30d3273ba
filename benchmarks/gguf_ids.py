"""Extend each base with Hindi, export it to GGUF, and compare llama-tokenize's ids on every test corpus.

python benchmarks/gguf_ids.py CORPORA [--qwen qwen.tiktoken]

llama-tokenize must be on the PATH. Qwen's rank file comes in the dashscope package.
"""

import argparse
import json
import subprocess
import tempfile
import unicodedata
import warnings
from pathlib import Path

import tokexp

BASES = {"Llama 3": "example:llama3", "SmolLM2": "HuggingFaceTB/SmolLM2-135M", "Mistral": "example:mistral"}
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def llama_ids(file: Path, text: str) -> list[int]:
    flags = ["--stdin", "--ids", "--no-bos", "--no-escape", "--no-parse-special", "--log-disable"]
    return json.loads(subprocess.check_output(["llama-tokenize", "-m", file, *flags], input=text.encode()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--qwen", type=Path)
    parser.add_argument("--tokens", type=int, default=2_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", tokexp.TokexpWarning)
    bases = {"Qwen": tokexp.load(options.qwen, pattern=QWEN_PATTERN)} if options.qwen else {}
    bases |= {name: tokexp.load(source) for name, source in BASES.items()}
    text = "".join(path.read_bytes().decode() for path in sorted(options.corpora.glob("*.test.txt")))
    text = unicodedata.normalize("NFC", text)  # as Qwen's tokenizer.json would, and llama.cpp does not
    tame = text.replace("~", "")

    print(f"{len(text.encode()):,} bytes of text\n")
    print(
        "| Base | `split` | Pre-tokenizer | Tokens in tokexp | In llama.cpp | Same ids |\n" + "|---" * 6 + "|"
    )
    for name, base in bases.items():
        for split in "keep", "marks":
            train = options.corpora / "hi.train.txt"
            tok = tokexp.extend(base, train, options.tokens, split=split, runtime="llama.cpp")
            with tempfile.TemporaryDirectory() as folder:
                file = tokexp.export_gguf(tok.save(Path(folder, "saved")), Path(folder, "vocabulary.gguf"))
                ours, theirs = tok.encode(text), llama_ids(file.path, text)
                same = "yes" if ours == theirs else "no"
                if ours != theirs and tok.encode(tame) == llama_ids(file.path, tame):
                    same += f"; yes without the {text.count('~')} tildes"
            cells = f"`{file.pre_tokenizer}` | {len(ours):,} | {len(theirs):,}"
            print(f"| {name} | `{split}` | {cells} | {same} |", flush=True)


if __name__ == "__main__":
    main()
