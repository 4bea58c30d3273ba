"""A rank file for tiktoken, written only if it must give the tokenizer's ids."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tokexp.corpus import CorpusLike
from tokexp.deploy.check import probe_texts
from tokexp.errors import TokexpError, plural
from tokexp.formats import rank_file
from tokexp.runtimes.base import disagreement
from tokexp.runtimes.ranks import Tiktoken, merge_conflict, missing_feature
from tokexp.tokenizer import TokenizerLike, encoder_of, load
from tokexp.util import atomic
from tokexp.util.report import Report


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
    if (
        reason := missing_feature(tok.spec)
        or merge_conflict(tok.spec)
        or disagreement(encoder_of(tok), Tiktoken(rank_file.to_tiktoken(tok.spec)), texts)
    ):
        raise TokexpError(
            f"No rank file was written, because tiktoken cannot give the ids of {tok.spec.name}. {reason} "
            "Use the tokenizer.json that save writes."
        )
    atomic.write_file(target, rank_file.to_bytes(rank_file.ranks_of(tok.spec)))
    specials = {token.content: token.id for token in tok.spec.added}
    return RankFile(target, rank_file.pattern_of(tok.spec), specials)
