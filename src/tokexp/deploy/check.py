"""Will each runtime give a saved tokenizer's ids?"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tokexp.corpus import CorpusLike, chunks, documents
from tokexp.errors import TokexpError
from tokexp.formats import files, hf_json, hub, model_config
from tokexp.formats.sentencepiece_gaps import Gaps
from tokexp.runtimes import probes, runtimes_for
from tokexp.runtimes.base import RuntimeCheck, Verdict
from tokexp.runtimes.llama_cpp import converter
from tokexp.tokenizer import Tokenizer, encoder_of, load
from tokexp.util import atomic
from tokexp.util.report import Report

_CORPUS_CHARS = 2_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Deployment(Report):
    """Which runtimes give a saved tokenizer's ids.

    `table` has a row for each `runtime`, with a `reason`. Its `verdict` is "same", "different",
    "conditional" or "not applicable". Its `basis` is "run", or "inferred" from how the runtime is written.
    """

    name: str
    table: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def verdicts(self) -> dict[str, str]:
        """The verdict on each runtime."""
        return dict(zip(self.table["runtime"], self.table["verdict"], strict=True))

    def _headline(self) -> str:
        same = [runtime for runtime, verdict in self.verdicts.items() if verdict == "same"]
        return f"{self.name}: the same ids in {', '.join(same) or 'no runtime'}"

    def _shown(self) -> pd.DataFrame:
        return self.table

    def _shown_as_text(self) -> list[str]:
        return ["{}: {} ({}). {}".format(*row) for row in self.table.itertuples(index=False)]


def check_deployment(
    folder: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] | None = None,
    corpus: CorpusLike | None = None,
    llama_cpp: str | os.PathLike[str] | None = None,
) -> Deployment:
    """Say whether tokenizers, AutoTokenizer, sentencepiece, tiktoken and llama.cpp give a folder's ids.

    - `model`: the Hub id, folder or config.json of the model that the tokenizer will lie beside, which can
      change what AutoTokenizer does. By default it is the folder's own config.json.
    - `corpus`: text to compare on, besides the built-in probe; its first two million characters are read.
    - `llama_cpp`: a checkout of llama.cpp, whose converter is then run on the vocabulary.

    The report's `notes` say where that config.json disagrees with the tokenizer on size or special ids, and
    where a runtime would drop the model's untied head. Nothing in the folder changes.

        print(tokexp.check_deployment("outputs/hindi"))
    """
    path, checkout = saved_folder(folder), converter.checkout_path(llama_cpp)
    config_file = path / "config.json" if model is None else _config_file(model)
    config, tok = files.read_settings(config_file), load(path)
    texts = probe_texts(tok, corpus)
    if tok.spec.sentencepiece is not None:
        texts += Gaps(tok.spec, hf_json.to_tokenizers(tok.spec)).probes()
    check = RuntimeCheck(tok.spec, encoder_of(tok), texts, path, config_file, checkout, bool(tok.recipe))
    verdicts = [(runtime.name, *runtime.verdict(check)) for runtime in runtimes_for(check.spec)]
    notes = model_config.findings(tok.spec, tok.recipe, config)
    if not config:
        notes = ["The folder has no config.json. A model's can change what AutoTokenizer does: pass model=."]
    table = pd.DataFrame(verdicts, columns=["runtime", *Verdict._fields])
    return Deployment(tok.spec.name, table, tuple(notes))


def saved_folder(folder: object) -> Path:
    """Check the argument `folder`."""
    if not os.path.isdir(path := atomic.as_path(folder, "folder")):
        raise TokexpError(f"{path} is not a folder. Give the folder that a tokenizer was saved to.")
    return path


def probe_texts(tok: Tokenizer, corpus: CorpusLike | None = None) -> list[str]:
    """The texts that `save` checks (hard strings, old and new tokens), and the start of `corpus`."""
    given = [] if corpus is None else next(chunks(documents(corpus), _CORPUS_CHARS))
    return probes.probe_texts(tok.spec, tok.changes) + given


def _config_file(model: str | os.PathLike[str]) -> Path:
    path = atomic.as_path(model, "model")
    if not path.exists() and isinstance(model, str):
        path = hub.download(model, ["config.json"])
    path = path / "config.json" if path.is_dir() else path
    if not path.is_file():
        raise TokexpError(f"model={os.fspath(model)!r} has no config.json. Give a model's Hub id or folder.")
    return path
