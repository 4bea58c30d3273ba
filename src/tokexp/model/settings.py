"""The token ids and sizes that a model's config and generation config hold."""

from collections.abc import Iterator, Mapping
from typing import Any

from tokexp.errors import TokexpError, warn
from tokexp.formats import hf_config
from tokexp.model.assignments import Assignment
from tokexp.tokenizer import Tokenizer

# Settings are recognised by how their names end. The model cannot do without a token that these name:
_NEEDED = ("_token_id", "_token_ids", "_token_index", "_token_offset", "forced_decoder_ids")
# These list tokens, or sequences of them, and may lose some:
_LISTS = ("suppress_tokens", "bad_words_ids", "force_words_ids")
# These are dicts from a name to a token's id, such as Whisper's `lang_to_id`:
_MAPS = ("_to_id", "vocabulary_map")
# These may count anything, such as layers. They name a token if their value is the id of an added token:
_AMBIGUOUS = ("_id", "_ids", "_index")
_OF_AUDIO_CODES = ("codec_", "codebook_")  # how names begin whose ids are not the tokenizer's

_ROLES = ("bos_token", "eos_token", "pad_token", "sep_token", "cls_token", "mask_token", "unk_token")

_SIZES = ("vocab_size", "decoder_vocab_size", "encoder_vocab_size", "src_vocab_size", "tgt_vocab_size")
_PARTIAL_SIZES = ("vocab_size_per_layer_input",)  # These may stop short of the last id, until a resize.
_UNPADDED_SIZES = ("unpadded_vocab_size", "output_vocab_size")  # The model cuts its logits off at these.


def row_count(model: Any) -> int:
    """The size of the model's vocabulary with its padding, but without rows that serve another purpose."""
    rows = len(model.get_input_embeddings().weight)
    stated = getattr(model.config.get_text_config(), "vocab_size", None)
    return min(stated, rows) if isinstance(stated, int) else rows


def configs(model: Any) -> list[Any]:
    """Every config that speaks of the tokenizer's ids, once each.

    T5's two stacks have copies, and a composite model has one config for each part. A part with a
    vocabulary of another size, such as an image or audio codec, has ids of its own and is left out.
    """
    found = [model.config, model.config.get_text_config(), getattr(model, "generation_config", None)]
    found += [getattr(module, "config", None) for module in model.modules()]
    sizes = (None, row_count(model))
    return [
        config
        for config in {id(each): each for each in found if hasattr(each, "to_dict")}.values()
        if config is model.config or vars(config).get("vocab_size") in sizes
    ]


def new_sizes(model: Any, old_rows: int, rows: int, n_ids: int | None = None) -> Iterator[Assignment]:
    """Every setting that counts rows. `n_ids` is the count without padding, where that is less."""
    for config in configs(model):
        own_name = getattr(config, "attribute_map", {}).get("vocab_size")  # XLM, for one, says `n_words`.
        for name, value in vars(config).items():
            if not isinstance(value, int):
                continue
            if name in _UNPADDED_SIZES:
                yield Assignment(config, name, n_ids or rows)
            elif name in _PARTIAL_SIZES or (name in (*_SIZES, own_name) and value == old_rows):
                yield Assignment(config, name, rows)


def named_ids(model: Any) -> Iterator[tuple[Any, str, int]]:
    """Each setting that names one token which the model needs: its config, its name and the id."""
    for config, name, value in _settings(model):
        if name.endswith(_NEEDED) and isinstance(value, int):
            yield config, name, value


def moved_ids(model: Any, base: Tokenizer, kept: Mapping[int, int]) -> Iterator[Assignment]:
    """Every setting that names a token whose id has changed."""
    gone = {index for index, token in enumerate(base.spec.tokens) if token and index not in kept}

    def stays(ids: Any) -> bool:
        return all(map(stays, ids)) if isinstance(ids, list | tuple) else ids not in gone

    def move(ids: Any) -> Any:
        return type(ids)(map(move, ids)) if isinstance(ids, list | tuple) else kept.get(ids, ids)

    def needed(config: Any, name: str, ids: Any) -> Any:
        if stays(ids):
            return move(ids)
        token = base.id_to_token(next(index for index in _flat(ids) if index in gone))
        raise TokexpError(
            f"The model's {name} is {ids}, the token {token!r}, which the new tokenizer lacks. Set "
            f"{name} in its {type(config).__name__} to a token that stays, or to None."
        )

    def thinned(name: str, value: Any, left: Any) -> Any:
        if len(left) < len(value):
            warn(f"The model's {name} named tokens that the new tokenizer lacks, which it now omits.")
        return left or None

    for config, name, value in _settings(model):
        moved: Any
        if name == "sequence_bias":
            pairs = value.items() if isinstance(value, dict) else value
            moved = thinned(name, value, type(value)([move(ids), bias] for ids, bias in pairs if stays(ids)))
        elif name.endswith(_MAPS) and isinstance(value, dict):
            moved = thinned(name, value, {key: move(index) for key, index in value.items() if stays(index)})
        elif not all(isinstance(index, int | None) for index in _flat(value)):
            continue
        elif name == "forced_decoder_ids":
            moved = [[position, needed(config, name, index)] for position, index in value]
        elif name.endswith(_NEEDED) and (isinstance(value, int) or not any(map(stays, value))):
            moved = needed(config, name, value)
        elif name.endswith(_NEEDED + _LISTS) and not isinstance(value, int):
            moved = thinned(name, value, move(type(value)(filter(stays, value))))
        elif name.endswith(_AMBIGUOUS) and all(index in base.spec.added_by_id for index in _flat(value)):
            moved = needed(config, name, value)
        else:
            continue
        if moved != value:
            yield Assignment(config, name, moved)


def new_roles(model: Any, base: Tokenizer, new: Tokenizer, kept: Mapping[int, int]) -> Iterator[Assignment]:
    """The settings for each role, such as `pad_token`, that the edits gave to another token."""
    before, after = hf_config.settings(base.spec), hf_config.settings(new.spec)
    for role in _ROLES:
        old, index = (
            tok.token_to_id(config.get(role) or "") for tok, config in ((base, before), (new, after))
        )
        if not after.get(role) or index is None or (old is not None and kept.get(old) == index):
            continue
        if role == "pad_token" and any(positions_by_padding(model)):
            warn(
                f"{type(model).__name__} lays out its positions by its pad_token_id, so that stays as it is. "
                "Pad this model's batches with the old token."
            )
            continue
        for config in configs(model):
            if role == "eos_token" and config is getattr(model, "generation_config", None):
                # Until it is trained again, the model ends its texts as it used to.
                stops = [kept[each] for each in _flat(model.generation_config.eos_token_id) if each in kept]
                yield Assignment(config, "eos_token_id", list(dict.fromkeys([index, *stops])))
            elif hasattr(config, f"{role}_id"):
                yield Assignment(config, f"{role}_id", index)


def positions_by_padding(model: Any) -> Iterator[tuple[str, int]]:
    """RoBERTa's family, and others from fairseq, number positions from the padding token's id."""
    for path, module in model.named_modules():
        index = getattr(module, "padding_idx", None)
        if index is not None and "position" in (path + type(module).__name__).lower():
            yield path, index


def _settings(model: Any) -> Iterator[tuple[Any, str, Any]]:
    """The settings that could hold an id of the tokenizer."""
    for config in configs(model):
        for name, value in vars(config).items():
            holds_something = type(value) is int or (isinstance(value, list | tuple | dict) and value)
            if holds_something and not name.startswith(_OF_AUDIO_CODES):
                yield config, name, value


def _flat(value: Any) -> list[Any]:
    return [each for item in value for each in _flat(item)] if isinstance(value, list | tuple) else [value]
