"""A GGUF file for llama.cpp or a rank file for tiktoken, written only if that gives the tokenizer's ids."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from tokexp.corpus import CorpusLike
from tokexp.deploy.check import probe_texts, saved_folder
from tokexp.errors import TokexpError, plural, require, warn
from tokexp.formats import files, gguf_vocabulary, model_config, rank_file
from tokexp.runtimes.base import RuntimeCheck, disagreement
from tokexp.runtimes.llama_cpp import builtins, converter, program, with_scores
from tokexp.runtimes.ranks import Tiktoken, merge_conflict, missing_feature
from tokexp.tokenizer import Tokenizer, TokenizerLike, encoder_of, load
from tokexp.util import atomic
from tokexp.util.report import Report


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


class GGUFSupport(NamedTuple):
    problem: str | None  # why `export_gguf` would refuse
    keep_tied: bool  # llama.cpp would drop an untied output head


def gguf_support(
    tok: TokenizerLike,
    config: model_config.Config | None = None,
    llama_cpp: str | os.PathLike[str] | None = None,
) -> GGUFSupport:
    """What is known of an export before any training. Nothing is run, and the model need not be resized."""
    config, architectures = config or {}, (config or {}).get("architectures") or ()
    try:
        require("gguf", "gguf")
        problem, checkout = builtins.unsupported_reason(load(tok).spec), converter.checkout_path(llama_cpp)
    except TokexpError as error:
        problem, checkout = str(error), None
    if not problem and checkout and architectures and not converter.knows(checkout, architectures[0]):
        problem = f"The {converter.SCRIPT} in {checkout} has no {architectures[0]}. Try a newer checkout."
    return GGUFSupport(problem, model_config.needs_tied_head(config))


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
    source, target = saved_folder(folder), atomic.output_file(path, overwrite, "model.gguf")
    checkout = converter.checkout_path(llama_cpp)
    is_inside = target.exists() and target.parent.samefile(source)
    if is_inside and target.suffix != ".gguf":
        raise TokexpError(f"{target} is one of the files to convert. Choose a name that ends in .gguf.")
    require("gguf", "gguf")
    tok = load(source)
    try:
        return _export(tok, source, target, checkout)
    except TokexpError as error:
        stale = _handle_stale(source, target, is_inside)
        raise TokexpError(f"GGUF export of {tok.spec.name} failed. {error}{stale}") from error


def _export(tok: Tokenizer, folder: Path, target: Path, checkout: Path | None) -> GGUFFile:
    check = RuntimeCheck(tok.spec, encoder_of(tok), probe_texts(tok), folder, folder / "config.json")
    check = replace(check, spec=with_scores(check))
    spec, name = check.spec, builtins.nearest_name(check.spec)
    if (reason := builtins.unsupported_reason(spec)) or name is None:
        raise TokexpError(reason)
    _check_model(tok, folder, checkout is not None)
    encoding, settings = gguf_vocabulary.encoding_fields(spec, name), gguf_vocabulary.setting_fields(spec)
    run = program.compare(check, encoding) if program.is_installed() else None
    if run and run.problem:
        raise TokexpError(
            f"llama.cpp tokenizes it differently. {run.problem} Edit the base again without the tokens in "
            "that text, or use another runtime."
        )
    with atomic.staged_files(target.parent) as staging:
        staged = staging / "model.gguf"  # The converter would fill in any braces in the user's name.
        if checkout is None:
            gguf_vocabulary.write(staged, settings | encoding)
        else:
            converter.convert(checkout, folder, staged, encoding, settings)
            if run and not program.gives_same_ids(check, staged):
                raise TokexpError(
                    "The converted model gives other ids than its vocabulary alone. llama.cpp has rules of "
                    "its own for some names, such as 'phi-3', so try the folder under another name."
                )
        staged.rename(staging / target.name)

    notes = [caveat.sentence for caveat in program.caveats(spec)]
    for gap in run.gaps if run else program.unchecked(spec):
        warn(gap)
        notes.append(gap)
    if run is None:
        notes.append(f"To have the ids checked, put {program.PROGRAM} on the PATH.")
    return GGUFFile(target, name, checkout is not None, "run" if run else "inferred", tuple(notes))


def _check_model(tok: Tokenizer, folder: Path, with_weights: bool) -> None:
    config = files.read_settings(folder / "config.json")
    if problem := model_config.wrong_rows(tok.spec, tok.recipe, config):
        raise TokexpError(problem)
    if not with_weights:
        return
    if not config or not files.matching(folder, "*.safetensors"):
        raise TokexpError(
            f"{folder} has no model as config.json and safetensors (tokexp unpickles no weights). Save one "
            "there with save_pretrained, or leave llama_cpp out to write the vocabulary alone."
        )
    if problem := model_config.missing_rows(tok.spec, config) or model_config.dropped_head(config):
        raise TokexpError(problem)
    if doubt := model_config.spare_rows(tok.spec, tok.recipe, config):
        warn(doubt)


def _handle_stale(folder: Path, target: Path, is_inside: bool) -> str:
    """An export from before the folder was saved must not pass for its own. Returns a sentence on it."""
    with suppress(OSError, TokexpError):
        saved = [*files.matching(folder, "tokenizer.*"), *files.matching(folder, "*.safetensors")]
        newest = max(map(os.path.getmtime, saved), default=0)
        if files.starts_with(target, b"GGUF") and os.path.getmtime(target) < newest:
            if not is_inside:
                return f" {target} is an earlier export, older than the files in {folder}."
            names = (Path(f"{folder.resolve()}.earlier-{number}.gguf") for number in count(1))
            moved = target.rename(next(name for name in names if not os.path.lexists(name)))
            return f" The earlier {target.name} is older than the files beside it, and was moved to {moved}."
    return ""


@dataclass(frozen=True, repr=False)
class RankFile(Report):
    """An exported rank file, and the two things that `tiktoken.Encoding` needs besides."""

    path: Path
    pattern: str
    special_tokens: Mapping[str, int]

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @property
    def table(self) -> pd.DataFrame:
        """The special tokens and their ids."""
        return pd.DataFrame(list(self.special_tokens.items()), columns=["token", "id"])

    def _headline(self) -> str:
        specials = plural(len(self.special_tokens), "special token")
        return f"{self.path.name}: a verified rank file, with {specials}"

    def _notes(self) -> list[str]:
        return [f"pattern: {self.pattern}"]


def export_tiktoken(
    tok: TokenizerLike,
    path: str | os.PathLike[str],
    *,
    corpus: CorpusLike | None = None,
    overwrite: bool = False,
) -> RankFile:
    """Write a rank file with which tiktoken gives the same ids, or refuse and say why.

    The merges are checked token by token. Then tiktoken runs the file on probe texts, and on `corpus`.

    `tok` is a Tokenizer or anything that `load` takes. Only `overwrite=True` replaces a file at `path`.

        ranks = tokexp.export_tiktoken("example:llama3", "outputs/llama3.tiktoken")
    """
    target = atomic.output_file(path, overwrite, "tokenizer.tiktoken")
    tok = load(tok)
    texts = probe_texts(tok, corpus)
    reason = missing_feature(tok.spec) or merge_conflict(tok.spec)
    if reason := reason or disagreement(encoder_of(tok), Tiktoken(rank_file.to_tiktoken(tok.spec)), texts):
        raise TokexpError(
            f"No rank file was written, because tiktoken cannot give the ids of {tok.spec.name}. {reason} "
            "Use the tokenizer.json that save writes."
        )
    atomic.write_file(target, rank_file.to_bytes(rank_file.ranks_of(tok.spec)))
    return RankFile(target, rank_file.pattern_of(tok.spec), dict(tok.spec.added_ids))
