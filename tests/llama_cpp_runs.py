"""llama.cpp's programs and its converter as a user runs them, with nothing of tokexp in between."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
from tokenizers import pre_tokenizers

import tokexp

QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
HINDI = ["हिन्दी में लिखा वाक्य", "किताबें पढ़ना अच्छा है"] * 5
PLAIN = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "byte_fallback": True}


def program(name):
    return shutil.which(name) or pytest.skip(f"needs llama.cpp's {name} on the PATH (make llama.cpp)")


def checkout():
    if not (folder := os.environ.get("TOKEXP_LLAMA_CPP")):
        pytest.skip("needs a llama.cpp checkout in TOKEXP_LLAMA_CPP (make llama.cpp)")
    return Path(folder)


def llama_ids(file, text, *, special=False, bos=False):
    flags = ["--no-parse-special"] * (not special) + ["--no-bos"] * (not bos)
    command = [program("llama-tokenize"), "-m", file, "--stdin", "--ids", "--no-escape", "--log-disable"]
    return json.loads(subprocess.check_output(command + flags, input=text.encode()))


def generated(file, prompt, count):
    """The prompt and its greedy continuation."""
    command = [program("llama-simple"), "-m", file, "-n", str(count), "-ngl", "0", prompt]
    done = subprocess.run(command, capture_output=True, check=True)
    return done.stdout.decode(errors="replace").removesuffix("\n")


def convert_vocabulary(folder, file):
    """Run the converter as it comes."""
    command = [sys.executable, "-B", checkout() / "convert_hf_to_gguf.py", folder, "--vocab-only"]
    return subprocess.run([*command, "--outfile", file], capture_output=True, text=True)


def trained(texts, *regexes, nfc=False, size=1000):
    """A byte-level tokenizer that `tokenizers` has trained under these regexes."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    splits = [pre_tokenizers.Split(tokenizers.Regex(regex), "isolated") for regex in regexes]
    bytes_ = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*splits, bytes_])
    backend.normalizer = tokenizers.normalizers.NFC() if nfc else None
    backend.decoder = tokenizers.decoders.ByteLevel()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    backend.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(vocab_size=size, **options))
    backend.add_special_tokens(["<|endoftext|>"])
    return tokexp.load(backend)
