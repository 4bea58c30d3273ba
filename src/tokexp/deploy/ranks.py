"""A rank file for tiktoken, written only if it must give the tokenizer's ids."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokexp.deploy.probing import probe_texts
from tokexp.errors import TokexpError, true_or_false
from tokexp.formats import rank_file
from tokexp.runtimes.ranks import merge_conflict, missing_feature, run_export
from tokexp.tokenizer import encoder_of, load
from tokexp.util import atomic
from tokexp.util.report import Report

if TYPE_CHECKING:
    import pandas as pd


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
        import pandas as pd

        return pd.DataFrame(list(self.special_tokens.items()), columns=["token", "id"])

    def _headline(self) -> str:
        return f"{self.path.name}: a verified rank file, with {len(self.special_tokens):,} special tokens"

    def _notes(self) -> list[str]:
        return [f"pattern: {self.pattern}"]


def export_tiktoken(
    tok: Any, path: str | os.PathLike[str], *, corpus: Any = None, overwrite: bool = False
) -> RankFile:
    """Write a rank file with which tiktoken gives the same ids, or refuse and say why.

    The merges are checked token by token. Then tiktoken runs the file on probe texts, and on `corpus`.

    `tok` is a Tokenizer or anything that `load` takes. Only `overwrite=True` replaces a file at `path`.

        ranks = tokexp.export_tiktoken("example:llama3", "outputs/llama3.tiktoken")
    """
    target = atomic.as_path(path, "path")
    if target.is_dir():
        raise TokexpError(f"{target} is a folder. Name a file, such as {target / 'tokenizer.tiktoken'}.")
    if not true_or_false("overwrite", overwrite) and target.exists():
        raise TokexpError(f"{target} exists. Choose another name, or pass overwrite=True to replace it.")
    tok = load(tok)
    texts = probe_texts(tok, corpus)
    if (
        reason := missing_feature(tok.spec)
        or merge_conflict(tok.spec)
        or run_export(tok.spec, encoder_of(tok), texts)
    ):
        raise TokexpError(
            f"No rank file was written, because tiktoken cannot stand in for {tok.spec.name}. {reason} "
            "Use the tokenizer.json that save writes."
        )
    atomic.write_file(target, rank_file.to_bytes(rank_file.ranks_of(tok.spec)))
    specials = {token.content: token.id for token in tok.spec.added}
    return RankFile(target, rank_file.pattern_of(tok.spec), specials)
