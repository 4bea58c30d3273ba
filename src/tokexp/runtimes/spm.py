"""Google's sentencepiece, which reads a .model file."""

from collections.abc import Collection, Iterable
from pathlib import Path

import sentencepiece

from tokexp.errors import library_errors
from tokexp.formats import files, manifest, sentencepiece_model
from tokexp.runtimes.base import Library, NotApplicable, Runtime, RuntimeCheck, Unequal
from tokexp.spec import USER_DEFINED, Spec
from tokexp.util.forks import cached_property

ADDED_IN_TEXT = "a .model file cannot match the tokens that were added on top of it"


class SentencePiece(Library):
    name = "sentencepiece"
    has_pre_tokenizer = False

    def __init__(self, processor: sentencepiece.SentencePieceProcessor) -> None:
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
    def _bare(self) -> sentencepiece.SentencePieceProcessor:
        spec = sentencepiece_model.from_bytes(self._processor.serialized_model_proto(), self.name, self.name)
        return sentencepiece_model.to_bare_processor(spec)

    def run_model(self, pre_token: str) -> list[int]:
        return self._bare.encode(pre_token)

    def token(self, token_id: int) -> str:
        return self._processor.id_to_piece(token_id)


class SentencePieceRuntime(Runtime):
    name = "sentencepiece"

    def files(self, spec: Spec) -> dict[str, bytes]:
        return {} if spec.sentencepiece is None else {manifest.MODEL: sentencepiece_model.to_bytes(spec)}

    def open_saved(self, check: RuntimeCheck) -> Library:
        if (path := model_file(check.folder)) is None:
            byte_level = check.spec.rules.byte_level
            raise NotApplicable("It cannot run byte-level BPE." if byte_level else "There is no .model file.")
        return from_file(path, check.is_saving)

    def known_cause(self, spec: Spec, found: Unequal) -> str | None:
        added = (spec.added_by_id[index] for index in found.ours if index in spec.added_by_id)
        return None if all(token.special for token in added) else ADDED_IN_TEXT

    def exported(self, spec: Spec) -> Library:
        return SentencePiece(sentencepiece_model.to_processor(spec))


def model_file(folder: Path) -> Path | None:
    """A folder's SentencePiece model. The name does not tell: Llama 3's tokenizer.model is a rank file."""
    paths = sorted(files.matching(folder, "*.model"), key=lambda path: path.name != manifest.MODEL)
    return next((path for path in paths if files.read_bytes(path).startswith(b"\n")), None)


def from_file(path: Path, is_ours: bool = False) -> Library:
    data = files.read_bytes(path)
    if not is_ours:  # our reader refuses damaged files on which this library aborts
        sentencepiece_model.from_bytes(data, path.name, path)
    with library_errors(f"sentencepiece cannot load {path.name}"):
        return SentencePiece(sentencepiece.SentencePieceProcessor(model_proto=data))
