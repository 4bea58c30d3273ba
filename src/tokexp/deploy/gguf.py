"""A GGUF file for llama.cpp, written only if llama.cpp gives the tokenizer's ids."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from tokexp.deploy.probing import probe_texts
from tokexp.errors import TokexpError, require, true_or_false, warn
from tokexp.formats import files, gguf_vocabulary, model_config
from tokexp.runtimes.base import Trial
from tokexp.runtimes.llama_cpp import builtins, converter, program, with_scores
from tokexp.tokenizer import Tokenizer, encoder_of, load
from tokexp.util import atomic
from tokexp.util.report import Report

_RECHECKED_TEXTS = 500
_REFUSED = "No GGUF file was written, because"


@dataclass(frozen=True, repr=False)
class GGUFFile(Report):
    """An exported GGUF file, which works as a path.

    `pre_tokenizer` is the name that llama.cpp will run it under. `basis` is "run" if llama-tokenize gave
    the tokenizer's ids, and "inferred" if that program is not on the PATH.
    """

    path: Path
    pre_tokenizer: str
    has_weights: bool
    basis: Literal["run", "inferred"]
    notes: tuple[str, ...]

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def _headline(self) -> str:
        content = "a model" if self.has_weights else "a vocabulary without weights"
        check = f"checked with {program.PROGRAM}" if self.basis == "run" else "not run"
        return f"{self.path.name}: {content}, with the pre-tokenizer {self.pre_tokenizer!r}, {check}"


def export_gguf(
    folder: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    llama_cpp: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> GGUFFile:
    """Write a GGUF file with which llama.cpp gives the same ids, or refuse and say why.

    - `folder`: where the tokenizer was saved and, for `llama_cpp`, the model too, as safetensors.
    - `path`: the file to write. One that exists is replaced only with `overwrite=True`.
    - `llama_cpp`: a checkout of llama.cpp, whose converter then writes the weights. Without it, the file
      holds the vocabulary alone.

    Where `llama-tokenize` is on the PATH, it is run on probe texts first. It needs the `gguf` extra.

        tokexp.export_gguf("outputs/greek", "greek.gguf", llama_cpp="~/llama.cpp")
    """
    source, target = atomic.as_path(folder, "folder"), atomic.as_path(path, "path")
    checkout = None if llama_cpp is None else atomic.as_path(llama_cpp, "llama_cpp")
    _check_paths(source, target, checkout, true_or_false("overwrite", overwrite))
    require("gguf", "gguf")
    tok = load(source)
    trial = Trial(tok.spec, encoder_of(tok), tok.recipe, probe_texts(tok), source, source / "config.json")
    trial = replace(trial, spec=with_scores(trial))
    spec, name = trial.spec, builtins.nearest_name(trial.spec)
    if (obstacle := builtins.unsupported_reason(spec)) or name is None:
        raise TokexpError(f"No GGUF file was written for {spec.name}. {obstacle}")
    if checkout is not None:
        _check_model(tok, source)
    encoding, settings = gguf_vocabulary.encoding_fields(spec, name), gguf_vocabulary.setting_fields(spec)
    run = _compared(trial, encoding) if program.is_installed() else None

    with atomic.staged_files(target.parent) as staging:
        staged = staging / "model.gguf"  # The converter would fill in any braces in the user's name.
        if checkout is None:
            gguf_vocabulary.write(staged, settings | encoding)
        else:
            converter.convert(checkout, source, staged, encoding, settings)
            if run:
                _check_converted(trial, staged, run.agreed)
        staged.rename(staging / target.name)

    notes = [caveat.sentence for caveat in program.caveats(spec)]
    for gap in run.gaps if run else program.unchecked(spec):
        warn(gap)
        notes.append(gap)
    if run is None:
        notes.append(f"To have the ids checked, put {program.PROGRAM} on the PATH.")
    return GGUFFile(target, name, checkout is not None, "run" if run else "inferred", tuple(notes))


def _check_paths(source: Path, target: Path, checkout: Path | None, overwrite: bool) -> None:
    with files.reading(source):
        if not source.is_dir():
            raise TokexpError(f"{source} is not a folder. Give the folder that a tokenizer was saved to.")
    if os.path.isdir(target):
        raise TokexpError(f"{target} is a folder. Name a file, such as {target / 'model.gguf'}.")
    if os.path.lexists(target) and not overwrite:
        raise TokexpError(f"{target} exists. Choose another name, or pass overwrite=True to replace it.")
    if os.path.lexists(target) and target.suffix != ".gguf" and target.parent.samefile(source):
        raise TokexpError(f"{target} is one of the files to convert. Choose a name that ends in .gguf.")
    if checkout is not None and not os.path.isfile(checkout / converter.SCRIPT):
        raise TokexpError(
            f"llama_cpp={str(checkout)!r} has no {converter.SCRIPT}. Give the top folder of a llama.cpp "
            "checkout, or leave it out to write the vocabulary alone."
        )


def _check_model(tok: Tokenizer, folder: Path) -> None:
    config = converter.text_config(folder / "config.json")
    if not config or not files.matching(folder, "*.safetensors"):
        raise TokexpError(
            f"{_REFUSED} {folder} has no model as config.json and safetensors (tokexp unpickles no weights). "
            "Save one there with save_pretrained, or leave llama_cpp out to write the vocabulary alone."
        )
    spec, recipe = tok.spec, tok.recipe
    if problem := (
        model_config.wrong_rows(spec, recipe, config)
        or model_config.missing_rows(spec, config)
        or model_config.dropped_head(config)
    ):
        raise TokexpError(f"{_REFUSED} {problem}")


def _compared(trial: Trial, encoding: dict[str, Any]) -> program.Comparison:
    try:
        run = program.compare(trial, encoding)
    except TokexpError as error:
        raise TokexpError(
            f"{_REFUSED} {error} Install llama.cpp's build {builtins.BUILD} or a newer one, or take the "
            "program off the PATH to export without the check."
        ) from error
    if run.fault:
        raise TokexpError(
            f"{_REFUSED} llama.cpp cuts {trial.spec.name} otherwise. {run.fault} Edit the base again without "
            "the tokens in that text, or use another runtime."
        )
    return run


def _check_converted(trial: Trial, file: Path, texts: list[str]) -> None:
    """The vocabulary is ours, but llama.cpp also reads rules off the model's architecture and name."""
    text = "\n".join(texts[:: len(texts) // _RECHECKED_TEXTS + 1])
    try:
        found = program.tokenize(file, text)
    except TokexpError as error:
        raise TokexpError(
            f"{_REFUSED} {error} Use a checkout and a {program.PROGRAM} of the same age, or take the program "
            "off the PATH to export without the check."
        ) from error
    if found != trial.encoder.encode(text):
        raise TokexpError(
            f"{_REFUSED} the converted model gives other ids than its vocabulary alone. llama.cpp has rules "
            "of its own for some names, such as 'phi-3', so try the folder under another name."
        )
