"""Hugging Face's `tokenizers`, which reads tokenizer.json."""

import json
from collections.abc import Iterable

import tokenizers

from tokexp import bytemap
from tokexp.encoding.encoder import Encoder
from tokexp.errors import library_errors
from tokexp.formats import hf_json, hf_stages
from tokexp.formats.sentencepiece_gaps import Gaps
from tokexp.runtimes import base
from tokexp.runtimes.base import Difference, Library, NotApplicable, Runtime, RuntimeCheck, Unequal
from tokexp.runtimes.probes import marked_texts
from tokexp.spec import Spec
from tokexp.util.forks import cached_property

SPECIAL_IN_TEXT = "even with split_special_tokens, its model finds a special token that its vocabulary lists"
PINNED_IN_TEXT = "with ignore_merges, its model finds an added token that is listed only to keep its id"


class HuggingFace(Library):
    name = "tokenizers"

    def __init__(self, backend: tokenizers.Tokenizer, allow_special: bool = False) -> None:
        """Changes the settings of `backend`."""
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = not allow_special
        self._backend = backend
        self.added_ids = backend.get_added_tokens_decoder().keys()
        self.has_pre_tokenizer = backend.pre_tokenizer is not None

    @cached_property
    def size(self) -> int:  # type: ignore[override]
        return max(self._backend.get_vocab().values(), default=-1) + 1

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

    def numbering_problem(self, spec: Spec) -> str | None:
        if (wrong := misnumbered(spec, self._backend)) is None:
            return None
        token, ours, theirs = wrong
        if ours is None:
            return f"It adds {token!r}, with the id {theirs}."
        return f"It gives {token!r} the id {theirs} instead of {ours}."


class TokenizersRuntime(Runtime):
    name = "tokenizers"

    def open_saved(self, check: RuntimeCheck) -> Library:
        if not (check.folder / "tokenizer.json").is_file():
            raise NotApplicable("The folder has no tokenizer.json. Tokenizer.save writes one.")
        return HuggingFace(reloaded(check))

    def files(self, spec: Spec) -> dict[str, bytes]:
        return {"tokenizer.json": hf_json.to_text(spec).encode()}

    def verify(self, check: RuntimeCheck) -> list[Difference]:
        return known_differences(check.spec, check.encoder, reloaded(check), check.texts)

    def exported(self, spec: Spec) -> Library:
        return HuggingFace(hf_json.to_tokenizers(spec))


def reloaded(check: RuntimeCheck) -> tokenizers.Tokenizer:
    """The folder's tokenizer.json. Two runtimes need it, and it takes a second to parse."""
    if "tokenizers" not in check.loaded:
        with library_errors(f"tokenizers cannot load the tokenizer.json of {check.spec.name}"):
            check.loaded["tokenizers"] = tokenizers.Tokenizer.from_file(str(check.folder / "tokenizer.json"))
    return check.loaded["tokenizers"]


def misnumbered(spec: Spec, backend: tokenizers.Tokenizer) -> tuple[str, int | None, int | None] | None:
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


def known_differences(
    spec: Spec, encoder: Encoder, backend: tokenizers.Tokenizer, probe: list[str]
) -> list[Difference]:
    """The shortest example of each difference that cannot be helped. Changes `backend`'s settings."""
    if wrong := misnumbered(spec, backend):
        raise base.refusal(spec, "tokenizers", wrong)
    gaps = None if spec.sentencepiece is None else Gaps(spec, backend)

    def cause(found: Unequal) -> str | None:
        return _listed_in_text(spec, *found) or (gaps.cause(found.text, found.theirs) if gaps else None)

    found = base.explain(spec, encoder, HuggingFace(backend), probe + (gaps.probes() if gaps else []), cause)
    marked = marked_texts(spec)
    theirs = HuggingFace(backend, allow_special=True).encode_batch(marked)
    for first in base.unequal(marked, encoder.encode_batch(marked, True), theirs):
        raise base.refusal(spec, "tokenizers", first)
    decoded = next(gaps.unequal_decodings(sorted(probe, key=len)), None) if gaps else None
    return found + ([Difference("tokenizers", *decoded)] if decoded else [])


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
