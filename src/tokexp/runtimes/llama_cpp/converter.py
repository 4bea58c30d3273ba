"""Running llama.cpp's convert_hf_to_gguf.py, as it comes or with tokexp's vocabulary in place of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokexp.errors import TokexpError, require
from tokexp.formats import files, gguf_vocabulary
from tokexp.runtimes.auto import copied_files
from tokexp.runtimes.base import RuntimeCheck
from tokexp.runtimes.llama_cpp import program
from tokexp.util import atomic

SCRIPT = "convert_hf_to_gguf.py"


def checkout_path(llama_cpp: object) -> Path | None:
    """Check the argument `llama_cpp`."""
    checkout = None if llama_cpp is None else atomic.as_path(llama_cpp, "llama_cpp")
    if checkout is not None and not os.path.isfile(checkout / SCRIPT):
        raise TokexpError(
            f"llama_cpp={str(checkout)!r} has no {SCRIPT}. Give the top folder of a llama.cpp checkout, or "
            "leave it out."
        )
    return checkout


def knows(checkout: Path, architecture: str) -> bool:
    """Whether the converter's source names a model class. None of it is run."""
    paths = [checkout / SCRIPT, *files.matching(checkout / "conversion", "*.py")]
    return any(f'"{architecture}"'.encode() in path.read_bytes() for path in paths)


def stock_problem(check: RuntimeCheck, checkout: Path) -> str | None:
    """Run the converter as it comes, on the vocabulary alone. None if its file gives the tokenizer's ids."""
    from transformers import LlamaConfig

    with copied_files(check) as folder:
        if not (folder / "config.json").exists():  # the converter needs some architecture
            size = len(check.spec.tokens)
            LlamaConfig(vocab_size=size, architectures=["LlamaForCausalLM"]).save_pretrained(folder)
        if message := _run(checkout, folder, file := folder / "vocabulary.gguf", {"stock": True}):
            return f"By itself, {SCRIPT} stops ({message})."
        try:
            is_same = program.gives_same_ids(check, file)
        except TokexpError as error:
            return f"{SCRIPT} writes a file by itself, but its ids were not checked. {error}"
    return None if is_same else f"By itself, {SCRIPT} writes a file that gives other ids, without a warning."


def convert(
    checkout: Path, folder: Path, target: Path, encoding: Mapping[str, Any], settings: Mapping[str, Any]
) -> None:
    """Have a checkout's converter write the folder's weights to `target`, with these vocabulary fields."""
    name, config = encoding[gguf_vocabulary.PREFIX + "pre"], files.read_settings(folder / "config.json")
    config = inner | config if isinstance(inner := config.get("text_config"), dict) else config
    job = {
        "name": name,
        "by_merges": name == gguf_vocabulary.BY_MERGES,
        "untied": config.get("tie_word_embeddings") is False,
        "encoding": gguf_vocabulary.writer_calls(encoding),
        "settings": gguf_vocabulary.writer_calls(settings),
    }
    if message := _run(checkout, folder, target, job):
        raise TokexpError(
            f"The {SCRIPT} in {checkout} stopped on {folder} ({message}). If the cause is not in the folder, "
            "try a newer checkout and install its requirements, or leave llama_cpp out to write the "
            "vocabulary alone."
        )


def _run(checkout: Path, folder: Path, target: Path, job: Mapping[str, Any]) -> str | None:
    """The converter's last words if it wrote no file."""
    require("torch", "model")
    paths = {"script": checkout / SCRIPT, "folder": folder, "outfile": target}
    job = {**job, **{key: str(path.resolve()) for key, path in paths.items()}}
    driver = Path(__file__).with_name("converter_driver.py")
    with tempfile.TemporaryDirectory() as work:
        Path(work, "job.json").write_text(json.dumps(job), encoding="utf-8")
        # -B leaves no bytecode in the checkout, and -P keeps our modules from hiding any of its own.
        done = subprocess.run(
            [sys.executable, "-B", "-P", str(driver), "job.json"],
            cwd=work,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "TQDM_DISABLE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    if done.returncode == 0 and target.is_file():
        return None
    *_, last = done.stderr.decode(errors="replace").strip().splitlines() or ["no message"]
    return f"exit status {done.returncode}: {last:.400}"
