"""Google's sentencepiece, which reads a .model file."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import sentencepiece

from tokexp.errors import TokexpError, library_errors
from tokexp.formats import files, manifest, rank_file, sentencepiece_model, sources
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
from tokexp.spec import USER_DEFINED, Spec
from tokexp.util.forks import cached_property

ADDED_IN_TEXT = "a .model file cannot match the tokens that were added on top of it"


class SentencePiece(Library):
    name = "sentencepiece"
    has_pre_tokenizer = False

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self.size = processor.get_piece_size()

    @cached_property
    def added_ids(self) -> Collection[int]:  # type: ignore[override]
        pieces = sentencepiece_model.parse(self._processor.serialized_model_proto()).pieces
        return {index for index, piece in enumerate(pieces) if piece.type == USER_DEFINED}

    def encode_lists(self, texts: list[str], threads: int = -1) -> list[list[int]]:
        plain = {"add_bos": False, "add_eos": False, "reverse": False, "enable_sampling": False}
        return self._processor.encode(texts, out_type=int, num_threads=threads, **plain)

    def decode_batch(self, batch: Iterable[list[int]]) -> list[str]:
        return self._processor.decode(list(batch))

    def normalize(self, text: str) -> str:
        return self._processor.normalize(text)

    @cached_property
    def _bare(self) -> Any:
        spec = sentencepiece_model.from_bytes(self._processor.serialized_model_proto(), self.name, self.name)
        return sentencepiece_model.to_bare_processor(spec)

    def run_model(self, pre_token: str) -> list[int]:
        return self._bare.encode(pre_token)

    def token(self, token_id: int) -> str:
        return self._processor.id_to_piece(token_id)


class SentencePieceRuntime(Runtime):
    name = "sentencepiece"

    def verdict(self, trial: Trial) -> Verdict:
        if (path := model_file(trial.folder)) is None:
            byte_level = trial.spec.rules.byte_level
            reason = "It cannot run byte-level BPE." if byte_level else "The folder has no .model file."
            return Verdict("not applicable", "inferred", reason)
        try:
            library = _opened(path, files.read_bytes(path))
            return run_verdict(trial, disagreement(trial.encoder, library, trial.texts))
        except TokexpError as error:
            return run_verdict(trial, str(error))

    def files(self, spec: Spec) -> dict[str, bytes]:
        return {} if spec.sentencepiece is None else {manifest.MODEL: sentencepiece_model.to_bytes(spec)}

    def verify(self, trial: Trial) -> list[Difference]:
        spec, texts = trial.spec, trial.texts
        if spec.sentencepiece is None:
            return []
        with library_errors(f"sentencepiece cannot reload {spec.name}, so nothing was saved"):
            processor = sentencepiece.SentencePieceProcessor(
                model_proto=(trial.folder / manifest.MODEL).read_bytes()
            )
        found = unequal(
            texts, trial.encoder.encode_batch(texts), SentencePiece(processor).encode_batch(texts)
        )
        on_top = {token.id for token in spec.added if not token.special}
        for each in found:
            if on_top.isdisjoint(each.ours):
                raise refusal(spec, self.name, *each)
        return [Difference(self.name, ADDED_IN_TEXT, *each) for each in found[:1]]

    def exported(self, spec: Spec) -> Library:
        if spec.sentencepiece is None:
            raise TokexpError("This tokenizer did not come from a SentencePiece model.")
        return SentencePiece(sentencepiece_model.to_processor(spec))

    def opened(self, path: Path, data: bytes, spec: Spec) -> Library | None:
        return _opened(path, data) if data.startswith(b"\n") and not rank_file.looks_like(data) else None

    def live(self, source: Any) -> Library | None:
        if not isinstance(source, sentencepiece.SentencePieceProcessor):
            return None
        if not source.serialized_model_proto():
            raise TokexpError("This SentencePieceProcessor has no model. Load one into it first.")
        return SentencePiece(source)


def model_file(folder: Path) -> Path | None:
    """A folder's SentencePiece model. The name does not tell: Llama 3's tokenizer.model is a rank file."""
    paths = sorted(files.matching(folder, "*.model"), key=lambda path: path.name != manifest.MODEL)
    return next((path for path in paths if files.read_bytes(path).startswith(b"\n")), None)


def _opened(path: Path, data: bytes) -> Library:
    sources.read(path)  # our reader goes first: it refuses damaged files on which this library aborts
    with library_errors(f"Its own library cannot load {path}. Leave it out of against"):
        return SentencePiece(sentencepiece.SentencePieceProcessor(model_proto=data))
