"""Mistral's mistral-common, which reads tekken.json. transformers prefers it for Mistral's models."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokexp import bytemap
from tokexp.errors import TokexpError, library_errors, require
from tokexp.formats import live_objects, sources, tekken
from tokexp.runtimes import ranks
from tokexp.runtimes.base import Library, NotApplicable, Runtime, RuntimeCheck
from tokexp.spec import Spec
from tokexp.util.forks import cached_property

_MODULE = "mistral_common.tokens.tokenizers.tekken"


class MistralCommon(Library):
    name = "mistral-common"

    def __init__(self, tekkenizer: Any) -> None:
        self._tekkenizer = tekkenizer
        self.added_ids = range(tekkenizer.num_special_tokens)
        self.size = tekkenizer.n_words

    def encode_lists(self, texts: list[str], threads: int = -1) -> list[list[int]]:
        return [self._tekkenizer.encode(text, False, False) for text in texts]

    def decode_batch(self, batch: Iterable[list[int]]) -> list[str]:
        return list(map(self._tekkenizer.decode, batch))

    @cached_property
    def _tiktoken(self) -> Library:
        return ranks.Tiktoken(self._tekkenizer._model)

    def run_model(self, pre_token: str) -> list[int]:
        return [rank + len(self.added_ids) for rank in self._tiktoken.run_model(pre_token)]

    def token(self, token_id: int) -> str:
        if token_id in self.added_ids:
            return self._tekkenizer.id_to_piece(token_id)
        return bytemap.to_unicode(self._tekkenizer.id_to_byte_piece(token_id))

    def numbering_problem(self, spec: Spec) -> str | None:
        ids = len(spec.tokens)
        return None if self.size == ids else f"It has {self.size:,} ids instead of {ids:,}."


class MistralCommonRuntime(Runtime):
    name = MistralCommon.name

    def applies_to(self, spec: Spec) -> bool:
        return tekken.PRESET in spec.presets

    def open_saved(self, check: RuntimeCheck) -> Library:
        if not (path := check.folder / tekken.NAME).is_file():
            reason = unsupported_reason(check.spec) or "Tokenizer.save writes one."
            raise NotApplicable(f"The folder has no {tekken.NAME}. {reason}")
        try:
            require(_MODULE, "examples")
        except TokexpError:
            raise NotApplicable(f"It is not installed, so {tekken.NAME} was not tried.") from None
        if not check.is_saving:
            sources.read(path)  # our reader goes first: it says what is wrong with a damaged file
        return from_file(path)

    def files(self, spec: Spec) -> dict[str, bytes]:
        return {tekken.NAME: tekken.to_bytes(spec)} if not unsupported_reason(spec) else {}

    def exported(self, spec: Spec) -> Library:
        if reason := unsupported_reason(spec):
            raise TokexpError(reason)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, tekken.NAME)).write_bytes(tekken.to_bytes(spec))
            return from_file(path)


def behind(source: object) -> Library | None:
    """mistral-common's tokenizer, if this object is one or wraps one, as transformers' can."""
    inner = live_objects.inside_mistral(source)
    return MistralCommon(inner) if live_objects.is_tekkenizer(inner) else None


def unsupported_reason(spec: Spec) -> str | None:
    """Why no tekken.json can give the tokenizer's ids, or None. Inside, mistral-common runs tiktoken."""
    return ranks.missing_feature(spec) or tekken.layout_problem(spec) or ranks.merge_conflict(spec)


def from_file(path: Path) -> Library:
    module = require(_MODULE, "examples")
    with library_errors(f"mistral-common cannot load {path.name}. Upgrade it, or check the base's file"):
        return MistralCommon(module.Tekkenizer.from_file(path))
