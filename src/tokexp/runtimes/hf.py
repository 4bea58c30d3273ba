"""Hugging Face's `tokenizers`, which reads tokenizer.json."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers

from tokexp import bytemap
from tokexp.encoding.batch import TokenBatch
from tokexp.encoding.encoder import Encoder
from tokexp.errors import TokexpError, library_errors
from tokexp.formats import hf_json, hf_stages, sources
from tokexp.formats.sentencepiece_gaps import Gaps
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
from tokexp.runtimes.probes import marked_texts
from tokexp.spec import Spec
from tokexp.util.forks import cached_property

SPECIAL_IN_TEXT = "even with split_special_tokens, its model finds a special token that its vocabulary lists"
PINNED_IN_TEXT = "with ignore_merges, its model finds an added token that is listed only to keep its id"


class HuggingFace(Library):
    name = "tokenizers"

    def __init__(self, backend: Any) -> None:
        """Takes `backend` over, and changes its settings."""
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        self._backend = backend
        self.added_ids = backend.get_added_tokens_decoder().keys()
        self.size = max(backend.get_vocab().values(), default=-1) + 1
        self.has_pre_tokenizer = backend.pre_tokenizer is not None

    def encode_lists(self, texts: list[str], threads: int = -1) -> list[list[int]]:
        return [each.ids for each in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode_batch(self, batch: Iterable[list[int]]) -> list[str]:
        return self._backend.decode_batch(list(batch), skip_special_tokens=False)

    def normalize(self, text: str) -> str:
        return text if self._backend.normalizer is None else self._backend.normalizer.normalize_str(text)

    @cached_property
    def _byte_level(self) -> bool:
        stages = filter(None, (self._backend.normalizer, self._backend.pre_tokenizer))
        steps = (step for stage in stages for step in hf_stages.steps(json.loads(stage.__getstate__())))
        return any(step["type"] == "ByteLevel" for step in steps)

    def run_model(self, pre_token: str) -> list[int]:
        spelled = bytemap.to_unicode(pre_token) if self._byte_level else pre_token
        return [token.id for token in self._backend.model.tokenize(spelled)]

    def token(self, token_id: int) -> str:
        return self._backend.id_to_token(token_id)


class TokenizersRuntime(Runtime):
    name = "tokenizers"

    def verdict(self, trial: Trial) -> Verdict:
        if not (path := trial.folder / "tokenizer.json").is_file():
            reason = "The folder has no tokenizer.json. Tokenizer.save writes one."
            return Verdict("not applicable", "inferred", reason)
        try:
            with library_errors("It cannot load tokenizer.json"):
                backend = tokenizers.Tokenizer.from_file(str(path))
            return run_verdict(trial, fault_of(trial, backend))
        except TokexpError as error:
            return run_verdict(trial, str(error))

    def files(self, spec: Spec) -> dict[str, bytes]:
        return {"tokenizer.json": hf_json.to_text(spec).encode()}

    def verify(self, trial: Trial) -> list[Difference]:
        return known_differences(trial.spec, trial.encoder, reloaded(trial), trial.texts)

    def exported(self, spec: Spec) -> Library:
        return HuggingFace(hf_json.to_tokenizers(spec))

    def opened(self, path: Path, data: bytes, spec: Spec) -> Library | None:
        if not sources.is_json(path, data):
            return None
        sources.read(path)  # our reader goes first: it refuses damaged files on which this library aborts
        with library_errors(f"Its own library cannot load {path}. Leave it out of against"):
            return HuggingFace(tokenizers.Tokenizer.from_file(str(path)))

    def live(self, source: Any) -> Library | None:
        backend = getattr(source, "backend_tokenizer", source)
        if not isinstance(backend, tokenizers.Tokenizer | tokenizers.implementations.BaseTokenizer):
            return None
        with library_errors("Cannot copy this live tokenizer. Remove its custom Python stages"):
            return HuggingFace(tokenizers.Tokenizer.from_str(backend.to_str()))


def reloaded(trial: Trial) -> Any:
    """The tokenizer.json that is being saved. Two runtimes need it, and it takes a second to parse."""
    if "tokenizers" not in trial.loaded:
        with library_errors(f"tokenizers cannot reload {trial.spec.name}, so nothing was saved"):
            trial.loaded["tokenizers"] = tokenizers.Tokenizer.from_file(str(trial.folder / "tokenizer.json"))
    return trial.loaded["tokenizers"]


def ids_of(backend: Any, texts: list[str], allow_special: bool) -> TokenBatch:
    """Changes `backend`'s settings."""
    backend.no_padding()
    backend.no_truncation()
    backend.encode_special_tokens = not allow_special
    with library_errors("tokenizers fails on the probe texts. Check the source's tokenizer.json"):
        return TokenBatch.from_lists(
            [each.ids for each in backend.encode_batch_fast(texts, add_special_tokens=False)]
        )


def misnumbered(spec: Spec, backend: Any) -> tuple[str, int | None, int | None] | None:
    """The first token whose id differs, with our id and the backend's. Plain text never shows special ids."""
    # Asking for each id takes a quarter of the time in which `get_vocab` builds its dict.
    agree = [backend.token_to_id(token) == at for at, token in enumerate(spec.tokens) if token is not None]
    if all(agree) and backend.get_vocab_size() == len(agree):
        return None
    expected = {token: index for index, token in enumerate(spec.tokens) if token is not None}
    if (found := backend.get_vocab()) == expected:
        return None
    token = min(found.items() ^ expected.items(), key=lambda item: item[::-1])[0]
    return token, expected.get(token), found.get(token)


def fault_of(trial: Trial, backend: Any) -> str | None:
    """A sentence on how a backend differs from the tokenizer, or None. Changes `backend`'s settings."""
    token, ours, theirs = misnumbered(trial.spec, backend) or ("", None, None)
    if ours is not None:
        return f"It gives {token!r} the id {theirs} instead of {ours}."
    fault = disagreement(trial.encoder, HuggingFace(backend), trial.texts)
    return fault or (None if theirs is None else f"It adds {token!r}, with the id {theirs}.")


def known_differences(spec: Spec, encoder: Encoder, backend: Any, probe: list[str]) -> list[Difference]:
    """The shortest example of each difference that cannot be helped. Changes `backend`'s settings."""
    if wrong := misnumbered(spec, backend):
        raise refusal(spec, "tokenizers", *wrong)
    gaps = None if spec.sentencepiece is None else Gaps(spec, backend)
    found: dict[str, Difference] = {}
    texts, marked = probe + (gaps.probes() if gaps else []), marked_texts(spec)
    for text, ids, hf_ids in unequal(texts, encoder.encode_batch(texts), ids_of(backend, texts, False)):
        cause = _listed_in_text(spec, text, ids, hf_ids) or (gaps.cause(text, hf_ids) if gaps else None)
        if cause is None:
            raise refusal(spec, "tokenizers", text, ids, hf_ids)
        found.setdefault(cause, Difference("tokenizers", cause, text, ids, hf_ids))
    for first in unequal(marked, encoder.encode_batch(marked, True), ids_of(backend, marked, True)):
        raise refusal(spec, "tokenizers", *first)
    for text, decoded, hf_decoded, cause in gaps.unequal_decodings(sorted(probe, key=len)) if gaps else ():
        found.setdefault(cause, Difference("tokenizers", cause, text, decoded, hf_decoded))
    return list(found.values())


def _listed_in_text(spec: Spec, text: str, ids: list[int], hf_ids: list[int]) -> str | None:
    """Added tokens may have to be in the vocabulary, where the model can find them.

    Every model looks characters up there. Unigram and `ignore_merges` look up longer text too.
    """
    looks_up_words = spec.sentencepiece is None and (not spec.rules.has_merges or spec.ignore_merges)
    for token in (spec.added_by_id[index] for index in hf_ids if index in spec.added_by_id):
        is_character = len(token.content) == 1 and token.id not in ids
        if token.special and token.content in text and (looks_up_words or is_character):
            return SPECIAL_IN_TEXT
        if spec.ignore_merges and not (token.special or token.in_vocab or token.id in ids):
            return PINNED_IN_TEXT
    return None
