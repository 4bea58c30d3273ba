"""SentencePiece's .model file."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tokexp import merges
from tokexp.errors import TokexpError, library_errors
from tokexp.formats import files
from tokexp.spec import CONTROL, MAX_IDS, UNKNOWN, AddedToken, SentencePieceData, Spec

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

MAX_MODEL_BYTES = 64 * 2**20  # parsed, a model can take thirty times its size
_KINDS = {1: "unigram", 2: "BPE", 3: "word", 4: "char"}


def parse(data: bytes) -> "ModelProto":
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto.FromString(data)


def from_bytes(data: bytes, name: str, source: object) -> Spec:
    """Check and read a model. Its control and unknown pieces become special added tokens."""
    proto = _checked_proto(data, source)
    tokens = tuple(piece.piece for piece in proto.pieces)
    scores = np.array([piece.score for piece in proto.pieces], dtype=np.float32)
    types = np.array([piece.type for piece in proto.pieces], dtype=np.uint8)
    if undecoded := [token for token in tokens if not isinstance(token, str)]:  # protobuf gives bytes
        raise files.damaged(source, f"the piece {undecoded[0]!r:.80} is not UTF-8")
    for check in files.check_distinct, files.check_tokens, files.check_split_work:
        check(tokens, source)
    if not np.isfinite(scores).all():
        raise files.damaged(source, f"the piece {tokens[np.isfinite(scores).argmin()]!r} has no finite score")
    _processor(data, source)
    proto.ClearField("pieces")
    # SentencePiece would refuse an edited model that fails the old samples. Newer versions drop the field.
    if hasattr(proto, "self_test_data"):
        proto.ClearField("self_test_data")
    proto.DiscardUnknownFields()
    normalizer, trainer = proto.normalizer_spec, proto.trainer_spec
    model = SentencePieceData(
        settings=proto.SerializeToString(deterministic=True),
        scores=scores,
        types=types,
        add_dummy_prefix=normalizer.add_dummy_prefix,
        remove_extra_whitespaces=normalizer.remove_extra_whitespaces,
        escape_whitespaces=normalizer.escape_whitespaces,
        whitespace_as_suffix=trainer.treat_whitespace_as_suffix,
        precompiled=bool(normalizer.precompiled_charsmap or proto.denormalizer_spec.precompiled_charsmap),
    )
    special_ids = np.flatnonzero((types == CONTROL) | (types == UNKNOWN)).tolist()
    added = tuple(AddedToken(index, tokens[index], in_vocab=True) for index in special_ids)
    unk_id = int(np.argmax(types == UNKNOWN))
    roles = {"bos_token": trainer.bos_piece, "eos_token": trainer.eos_piece, "pad_token": trainer.pad_piece}
    config = {role: piece for role, piece in roles.items() if any(piece == each.content for each in added)}
    is_bpe = _KINDS[trainer.model_type] == "BPE"
    return Spec(
        "chars" if is_bpe else "unigram",
        "sentencepiece",
        name,
        tokens,
        merges.from_scores(tokens, model) if is_bpe else np.empty((0, 4), dtype=np.int32),
        added,
        byte_fallback=trainer.byte_fallback,
        unk_id=unk_id,
        fuse_unk=True,
        config=config | {"unk_token": tokens[unk_id]},
        sentencepiece=model,
    )


def _checked_proto(data: bytes, source: object) -> "ModelProto":
    from google.protobuf.message import DecodeError

    if len(data) > MAX_MODEL_BYTES:
        raise files.over_limit(source, f"more than {MAX_MODEL_BYTES // 2**20} MB of SentencePiece model")
    try:
        proto = parse(data)
    except DecodeError:
        raise files.damaged(source, "it is cut off, or not a SentencePiece model") from None
    if len(proto.pieces) > MAX_IDS:
        raise files.over_limit(source, f"more than {MAX_IDS:,} tokens")
    # The settings come last, so a file cut between two pieces parses, as a Unigram model.
    if not (proto.HasField("trainer_spec") and proto.HasField("normalizer_spec")):
        raise files.damaged(source, "it is cut off: a SentencePiece model ends with settings that it lacks")
    if (kind := _KINDS[proto.trainer_spec.model_type]) not in ("BPE", "unigram"):
        raise TokexpError(f"Cannot load {source}: it is a SentencePiece {kind} model. Use BPE or Unigram.")
    return proto


def with_control_rows(spec: Spec) -> Spec:
    """Give the tokens that were added after the model's last piece their scores and types."""
    if (model := spec.sentencepiece) is None:
        return spec
    rows = (0, len(spec.tokens) - len(model.types))
    scores, types = np.pad(model.scores, rows), np.pad(model.types, rows, constant_values=CONTROL)
    return replace(spec, sentencepiece=replace(model, scores=scores, types=types))


def to_proto(spec: Spec) -> "ModelProto":
    if (model := spec.sentencepiece) is None:
        raise TokexpError("This tokenizer did not come from a SentencePiece model.")
    proto = parse(model.settings)
    for token, score, kind in zip(spec.tokens, model.scores.tolist(), model.types.tolist(), strict=True):
        proto.pieces.add(piece=token, score=score, type=kind)
    trainer = proto.trainer_spec
    trainer.vocab_size = len(spec.tokens)
    for role in ("unk", "bos", "eos", "pad"):  # pruning moves them, and converters read these fields
        if (token_id := spec.added_ids.get(getattr(trainer, f"{role}_piece"))) is not None:
            setattr(trainer, f"{role}_id", token_id)
    return proto


def to_bytes(spec: Spec) -> bytes:
    """The .model file of a tokenizer whose origin is SentencePiece."""
    return to_proto(spec).SerializeToString(deterministic=True)


def to_processor(spec: Spec) -> "SentencePieceProcessor":
    return _processor(to_bytes(spec), spec.name)


def to_bare_processor(spec: Spec) -> "SentencePieceProcessor":
    """A processor for text that is normalized already: it adds no dummy prefix and changes nothing."""
    proto = to_proto(spec)
    proto.ClearField("normalizer_spec")
    normalizer = proto.normalizer_spec
    normalizer.add_dummy_prefix = normalizer.remove_extra_whitespaces = normalizer.escape_whitespaces = False
    return _processor(proto.SerializeToString(), spec.name)


def _processor(data: bytes, source: object) -> "SentencePieceProcessor":
    import sentencepiece

    with library_errors(f"Cannot load {source}: sentencepiece refuses it. Get a fresh copy"):
        processor = sentencepiece.SentencePieceProcessor(model_proto=data)
        processor.encode("a")  # a damaged normalizer only shows on first use
    return processor
