"""Mistral's mistral-common, which reads tekken.json. transformers prefers it for Mistral's models."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokexp import bytemap
from tokexp.errors import TokexpError, library_errors, require
from tokexp.formats import files, live_objects, sources, tekken
from tokexp.runtimes import ranks
from tokexp.runtimes.base import (
    Difference,
    Library,
    Runtime,
    Trial,
    Verdict,
    disagreement,
    refusal,
    run_verdict,
    unequal,
)
from tokexp.spec import Spec
from tokexp.util.forks import cached_property

_MODULE = "mistral_common.tokens.tokenizers.tekken"


class MistralCommon(Library):
    name = "mistral-common"
    has_pre_tokenizer = True

    def __init__(self, tekkenizer: Any) -> None:
        self._tekkenizer = tekkenizer
        self.added_ids = range(tekkenizer.num_special_tokens)
        self.size = tekkenizer.n_words

    def encode_lists(self, texts: list[str], threads: int = -1) -> list[list[int]]:
        return [self._tekkenizer.encode(text, False, False) for text in texts]

    def decode_batch(self, batch: Iterable[list[int]]) -> list[str]:
        return list(map(self._tekkenizer.decode, batch))

    def normalize(self, text: str) -> str:
        return text

    @cached_property
    def _tiktoken(self) -> Library:
        return ranks.Tiktoken(self._tekkenizer._model)

    def run_model(self, pre_token: str) -> list[int]:
        return [rank + len(self.added_ids) for rank in self._tiktoken.run_model(pre_token)]

    def token(self, token_id: int) -> str:
        if token_id in self.added_ids:
            return self._tekkenizer.id_to_piece(token_id)
        return bytemap.to_unicode(self._tekkenizer.id_to_byte_piece(token_id))


class MistralCommonRuntime(Runtime):
    name = MistralCommon.name

    def applies_to(self, spec: Spec) -> bool:
        return tekken.PRESET in spec.presets

    def verdict(self, trial: Trial) -> Verdict:
        if not (path := trial.folder / tekken.NAME).is_file():
            reason = obstacle(trial.spec) or "Tokenizer.save writes one."
            return Verdict("not applicable", "inferred", f"The folder has no {tekken.NAME}. {reason}")
        if not _is_installed():
            return Verdict("conditional", "inferred", f"It is not installed, so {tekken.NAME} was not tried.")
        try:
            sources.read(path)  # our reader goes first: it says what is wrong with a damaged file
            library = _opened(path)
            if len(library) != len(trial.spec.tokens):
                return run_verdict(
                    trial, f"It has {len(library):,} ids instead of {len(trial.spec.tokens):,}."
                )
            return run_verdict(trial, disagreement(trial.encoder, library, trial.texts))
        except TokexpError as error:
            return run_verdict(trial, str(error))

    def files(self, spec: Spec) -> dict[str, bytes]:
        return {tekken.NAME: tekken.to_bytes(spec)} if not obstacle(spec) else {}

    def notes(self, trial: Trial) -> list[str]:
        if (trial.folder / tekken.NAME).is_file():
            return []
        return [
            f"No {tekken.NAME} was written for {trial.spec.name}, so mistral-common cannot load it. "
            f"{obstacle(trial.spec)} Use tokenizer.json instead."
        ]

    def verify(self, trial: Trial) -> list[Difference]:
        if (path := trial.folder / tekken.NAME).is_file() and _is_installed():
            ours, theirs = trial.encoder.encode_batch(trial.texts), _opened(path).encode_batch(trial.texts)
            for first in unequal(trial.texts, ours, theirs):
                raise refusal(trial.spec, self.name, *first)
        return []

    def exported(self, spec: Spec) -> Library:
        if reason := obstacle(spec):
            raise TokexpError(reason)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, tekken.NAME)).write_bytes(tekken.to_bytes(spec))
            return _opened(path)

    def opened(self, path: Path, data: bytes, spec: Spec) -> Library | None:
        if b'"default_vocab_size"' not in data or not tekken.looks_like(files.parse_json(data, path)):
            return None
        sources.read(path)
        return _opened(path)

    def live(self, source: Any) -> Library | None:
        return behind(source)


def behind(source: Any) -> Library | None:
    """mistral-common's tokenizer, if this object is one or wraps one, as transformers' can."""
    inner = live_objects.inside_mistral(source)
    return MistralCommon(inner) if live_objects.is_tekkenizer(inner) else None


def obstacle(spec: Spec) -> str | None:
    """Why no tekken.json can give the tokenizer's ids, or None. Inside, mistral-common runs tiktoken."""
    return ranks.missing_feature(spec) or tekken.layout_fault(spec) or ranks.merge_conflict(spec)


def _is_installed() -> bool:
    try:
        require(_MODULE, "examples")
    except TokexpError:
        return False
    return True


def _opened(path: Path) -> Library:
    module = require(_MODULE, "examples")
    with library_errors(
        f"mistral-common cannot load {path.name}. Upgrade it, or check the base's {tekken.NAME}"
    ):
        return MistralCommon(module.Tekkenizer.from_file(path))
