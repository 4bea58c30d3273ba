"""A tokenizer's original files in their own libraries, and the stage at which such a library differs."""

import os
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from tokexp.encoding import stages
from tokexp.encoding.batch import TokenBatch, changed_documents
from tokexp.errors import TokexpError
from tokexp.formats import example_files, hub
from tokexp.runtimes import from_file, live
from tokexp.runtimes.base import Library
from tokexp.spec import SPACE, USER_DEFINED, Spec
from tokexp.tokenizer import Tokenizer, encoder_of

_CONTEXT_TOKENS = 6
_FILE_NAMES = ["tokenizer.json", "*.model", "tokenizer.model.v*", "*.tiktoken", "tekken*.json"]


def originals(source: object, spec: Spec) -> list[Library]:
    """A live object, or every tokenizer file of a path, Hub id or example, each in its own library."""
    if (library := live(source)) is not None:
        return [library]
    if not isinstance(source, str | os.PathLike):
        raise TokexpError(
            "against must be a path, a Hub id, an example or a live object of tokenizers, transformers, "
            f"sentencepiece or tiktoken, not {source!r:.80}. For a tokexp tokenizer, pass its to_hf()."
        )
    name = os.fspath(source)
    if name.startswith("example:"):
        return [from_file(example_files.tokenizer_file(name), example_files.read(name))]
    if not (found := [from_file(path, spec) for path in _files_of(name)]):
        raise TokexpError(
            f"{name} has no tokenizer.json, SentencePiece model or rank file. "
            "Load it with its own library, and pass that object as against."
        )
    return found


def _files_of(name: str) -> Iterator[Path]:
    path = Path(os.path.expanduser(name))
    if not os.path.exists(path):
        path = hub.download(name, _FILE_NAMES)
    if path.is_dir():
        for pattern in _FILE_NAMES:
            yield from sorted(path.glob(pattern))
    elif path.name not in ("vocab.json", "merges.txt", "vocab.txt"):  # no library runs these alone
        yield path


class Mismatch(NamedTuple):
    stage: str  # "added tokens", "normalizer", "pre-tokenizer" or "model"
    position: int  # of the first token that differs
    context: str  # the text around it
    ours: str | None  # vocabulary entries; None where that side has ended
    theirs: str | None
    our_id: int | None
    their_id: int | None


class MismatchFinder:
    """Finds and explains the mismatches between a tokenizer and one library."""

    def __init__(self, tok: Tokenizer, library: Library, source: str) -> None:
        self._tok, self.library, self.source = tok, library, source
        self._added_ids = {*tok.spec.added_by_id, *tok.spec.ids_of_type(USER_DEFINED)}
        self.found: dict[int, Mismatch] = {}  # by document

    def check(self, texts: list[str], ours: TokenBatch, first: int) -> None:
        """Compare the documents from number `first` on."""
        theirs = self.library.encode_batch(texts)
        for at in changed_documents(ours, theirs).nonzero()[0].tolist():
            self.found[first + at] = self._explain(texts[at], ours[at], theirs[at])

    def _explain(self, text: str, ours: list[int], theirs: list[int]) -> Mismatch:
        pairs = enumerate(zip_longest(ours, theirs))
        position, (our_id, their_id) = next((at, pair) for at, pair in pairs if pair[0] != pair[1])
        around = ours[max(0, position - _CONTEXT_TOKENS) : position + _CONTEXT_TOKENS]
        return Mismatch(
            self._stage(text, ours, theirs),
            position,
            b"".join(map(self._tok.token_bytes, around)).decode(errors="ignore") or text[:40],
            None if our_id is None else self._tok.id_to_token(our_id),
            None if their_id is None else self.library.token(their_id),
            our_id,
            their_id,
        )

    def _stage(self, text: str, ours: list[int], theirs: list[int]) -> str:
        """The library's model is given our pre-tokens. If it then agrees, the cause lies before it."""
        spec, library = self._tok.spec, self.library
        # The unknown token may be listed as added, but it comes from the model.
        added = [each for each in ours if each in self._added_ids and each != spec.unk_id]
        if added != [each for each in theirs if each in library.added_ids and each != spec.unk_id]:
            return "added tokens"
        pre_tokens = encoder_of(self._tok).pre_tokens([text]).tolist()
        modelled = [each for piece in pre_tokens for each in library.run_model(piece.decode())]
        if self._from_model(modelled) != self._from_model(ours):
            return "model"
        normalized = [stages.normalize(spec, text), library.normalize(text)]
        if (spec.pipeline.get("pre_tokenizer") is not None) != library.has_pre_tokenizer:
            # One side marks spaces and adds the first in its normalizer, the other in its pre-tokenizer.
            normalized = [each.replace(SPACE, " ").lstrip(" ") for each in normalized]
        if normalized[0] != normalized[1]:
            return "normalizer"
        # With the same tokens found, only the spaces that they take or leave around them can differ.
        return "added tokens" if added and self._agree_apart(text, added) else "pre-tokenizer"

    def _from_model(self, ids: list[int]) -> list[int]:
        return [each for each in ids if each not in self._added_ids]

    def _agree_apart(self, text: str, added: list[int]) -> bool:
        """Whether both sides agree on each stretch of text between the added tokens."""
        stretches = re.split("|".join(re.escape(self._tok.id_to_token(each)) for each in added), text)
        return list(self._tok.encode_batch(stretches)) == self.library.encode_lists(stretches)
