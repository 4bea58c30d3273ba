"""llama.cpp's convert_hf_to_gguf.py: what it makes of a folder by itself, and running it with our help.

For byte-level BPE it encodes a probe text, hashes the ids, and looks the hash up to name a built-in regex;
it never reads the saved one. For SentencePiece it copies the pieces and scores of tokenizer.model.
"""

import ast
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tokexp.errors import TokexpError, library_errors, require
from tokexp.formats import files, gguf_vocabulary, hf_config, manifest
from tokexp.runtimes import auto
from tokexp.runtimes.base import Trial
from tokexp.runtimes.llama_cpp import builtins
from tokexp.spec import USER_DEFINED, Spec

SCRIPT = "convert_hf_to_gguf.py"

_SOURCES = ("conversion/base.py", SCRIPT)
# How many ordinary tokens the published vocabulary of each name has.
_PUBLISHED = {"gpt-2": 50_256, "smollm": 49_135, "llama-bpe": 128_000, "qwen2": 151_643}
_KEEP_PROBE_IDS = {"add_special_tokens", "add_id_families", "rename_special_tokens"}  # edits
_NEED_MODEL_FILE = ("gemma", "gemma2")  # model types, as are the next
_DROP_HEAD = ("gemma", "gemma2")


class Converter(NamedTuple):
    """What a llama.cpp checkout recognises pre-tokenizers by."""

    probe: str
    names: dict[str, str]  # by hash

    def recognise(self, trial: Trial) -> str | None:
        """The name that it gives a byte-level tokenizer, or None where it stops."""
        try:
            ids = auto.loaded(trial, "AutoTokenizer fails").encode(self.probe)
        except TokexpError:
            return None
        return self.names.get(hashlib.sha256(str(ids).encode()).hexdigest())


def read_converter(checkout: Path) -> Converter:
    """The probe and the hashes, read from the source as text. None of it is run."""
    for path in filter(Path.is_file, (checkout / name for name in _SOURCES)):
        source = files.as_text(files.read_bytes(path), path)
        probe = re.search(
            r"""^ *chktxt = ('(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")\s*$""", source, re.MULTILINE
        )
        names = re.findall(r'chkhsh == "([0-9a-f]{64})":\s*(?:#.*\n\s*)*res = "([^"]+)"', source)
        if probe and names:
            with library_errors(f"Cannot read the probe text in {path}. Leave llama_cpp out"):
                return Converter(ast.literal_eval(probe[1]), dict(names))
    raise TokexpError(
        f"llama_cpp={str(checkout)!r} has no {' or '.join(_SOURCES)} with a list of pre-tokenizer "
        "hashes. Give the top folder of a llama.cpp checkout, or leave it out."
    )


def byte_level_fault(trial: Trial, recognised: str | None) -> str | None:
    """Why the converter alone may name the wrong pre-tokenizer, or none.

    `recognised` is the name that it gives, if the trial has a checkout.
    """
    name = builtins.name_of(trial.spec)
    was_split = any(step.get("split", "keep") != "keep" for step in trial.recipe)
    if trial.checkout is not None:
        if recognised is None:
            return f"{SCRIPT} will stop, as it does not recognise this tokenizer's hash."
        if builtins.same_rules(recognised, name) if name else not was_split:
            return None
        return f"{SCRIPT} will pick {recognised!r} without a warning, which is not this pre-tokenizer."
    if was_split:
        return f"{SCRIPT} will either stop or pick the base's pre-tokenizer without a warning."
    is_published = trial.spec.ordinary.sum() == _PUBLISHED.get(name or "")
    if is_published and all(step["edit"] in _KEEP_PROBE_IDS for step in trial.recipe):
        return None
    # A folder that transformers has saved again has no recipe, so its regex may be a changed one too.
    otherwise = "" if trial.recipe else ", and otherwise picks the base's pre-tokenizer without a warning"
    return (
        f"{SCRIPT} knows a tokenizer by the ids of a probe text. It stops if an edit has changed any of "
        f"them{otherwise}; pass a checkout as llama_cpp to find out."
    )


def character_fault(trial: Trial, spec: Spec) -> str | None:
    """Why the converter alone loses something of a character-level BPE. `spec` has the scores, if any fit."""
    model_type, has_file = _model_type(trial.model_config), (trial.folder / manifest.MODEL).is_file()
    if model_type.startswith("gemma4"):
        return None if spec.sentencepiece is None else f"{SCRIPT} reads Gemma 4's merges, and not its scores."
    if not has_file:
        if model_type in _NEED_MODEL_FILE:
            return f"Without a {manifest.MODEL}, {SCRIPT} stops for this architecture."
        if model_type.startswith("gemma3"):
            return f"Without a {manifest.MODEL}, {SCRIPT} takes Gemma 3 for byte-level BPE, and stops."
        return f"Without a {manifest.MODEL}, {SCRIPT} gives every piece one score, unless this is Gemma 4."
    if (model := spec.sentencepiece) is None:
        return f"{SCRIPT} reads the folder's {manifest.MODEL}, which differs from tokenizer.json."
    config = files.read_settings(trial.folder / hf_config.CONFIG)
    listed = {str(index) for index in files.read_settings(trial.folder / "added_tokens.json").values()}
    listed |= set(config.get("added_tokens_decoder") or ())
    whole = spec.ids_of_type(USER_DEFINED) + [token.id for token in spec.added if not token.special]
    if lost := [spec.tokens[index] for index in whole if str(index) not in listed]:
        return f"{SCRIPT} lets {lost[0]!r} fall apart, as the folder does not list it as an added token."
    adds_prefix = not model_type.startswith("gemma") and config.get("add_prefix_space") is not False
    if adds_prefix != model.add_dummy_prefix:
        return f"{SCRIPT} turns the dummy prefix {'on' if adds_prefix else 'off'}, unlike this tokenizer."
    return None


def head_fault(model_config: Path) -> str | None:
    if _model_type(model_config) in _DROP_HEAD and _is_untied(model_config):
        return "llama.cpp drops this architecture's output head, and the model's is not tied. Tie the head."
    return None


def text_config(model_config: Path) -> dict[str, Any]:
    """A model's settings, with those of its text part on top."""
    config = files.read_settings(model_config)
    return config | inner if isinstance(inner := config.get("text_config"), dict) else config


def _model_type(model_config: Path) -> str:
    return str(files.read_settings(model_config).get("model_type"))


def _is_untied(model_config: Path) -> bool:
    config = text_config(model_config) | files.read_settings(model_config)
    return config.get("tie_word_embeddings") is False


def convert(
    checkout: Path, folder: Path, target: Path, encoding: Mapping[str, Any], settings: Mapping[str, Any]
) -> None:
    """Have a checkout's converter write the folder's weights to `target`, with these vocabulary fields."""
    require("torch", "model")
    name = encoding[gguf_vocabulary.PREFIX + "pre"]
    job = {
        "script": str((checkout / SCRIPT).resolve()),
        "folder": str(folder.resolve()),
        "outfile": str(target.resolve()),
        "name": name,
        "by_merges": name == gguf_vocabulary.BY_MERGES,
        "untied": _is_untied(folder / "config.json"),
        "encoding": gguf_vocabulary.writer_calls(encoding),
        "settings": gguf_vocabulary.writer_calls(settings),
    }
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
    if done.returncode or not target.is_file():
        *_, last = done.stderr.decode(errors="replace").strip().splitlines() or ["It gave no message."]
        raise TokexpError(
            f"No GGUF file was written, because the {SCRIPT} in {checkout} stopped on {folder} (exit status "
            f"{done.returncode}): {last:.400} If the cause is not in the folder, try a newer checkout and "
            "install its requirements, or leave llama_cpp out to write the vocabulary alone."
        )
