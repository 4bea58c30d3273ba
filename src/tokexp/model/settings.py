"""The token ids and sizes that a model's config and generation config hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tokexp.errors import TokexpError, warn
from tokexp.formats import hf_config
from tokexp.model.assignments import Assignment
from tokexp.model.bans import Ids, Respeller
from tokexp.model.rows import RowPlan, role_ids
from tokexp.tokenizer import Tokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# Settings are recognised by how their names end. The model cannot do without a token that these name:
_NEEDED = ("_token_id", "_token_ids", "_token_index", "_token_offset", "forced_decoder_ids")
# These are dicts from a name to a token's id, such as Whisper's `lang_to_id`:
_MAPS = ("_to_id", "vocabulary_map")
# These may count anything, such as layers. They name a token if their value is the id of an added token:
_AMBIGUOUS = ("_id", "_ids", "_index")
_OF_AUDIO_CODES = ("codec_", "codebook_")  # how names begin whose ids are not the tokenizer's

_SIZES = ("vocab_size", "decoder_vocab_size", "encoder_vocab_size", "src_vocab_size", "tgt_vocab_size")
_PARTIAL_SIZES = ("vocab_size_per_layer_input",)  # These may stop short of the last id, until a resize.
_UNPADDED_SIZES = ("unpadded_vocab_size", "output_vocab_size")  # The model cuts its logits off at these.


def row_count(model: PreTrainedModel) -> int:
    """The size of the model's vocabulary with its padding, but without rows that serve another purpose."""
    rows = len(model.get_input_embeddings().weight)
    stated = getattr(model.config.get_text_config(), "vocab_size", None)
    return min(stated, rows) if isinstance(stated, int) else rows


def configs(model: PreTrainedModel) -> list[object]:
    """Every config that holds the tokenizer's ids, once each.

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


def new_sizes(
    model: PreTrainedModel, old_rows: int, rows: int, n_ids: int | None = None
) -> Iterator[Assignment]:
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


def named_ids(model: PreTrainedModel) -> Iterator[tuple[object, str, int]]:
    """Each setting that names one token which the model needs: its config, its name and the id."""
    for config, name, value in _settings(model):
        if name.endswith(_NEEDED) and isinstance(value, int):
            yield config, name, value


def updated(model: PreTrainedModel, base: Tokenizer, new: Tokenizer, plan: RowPlan) -> list[Assignment]:
    """Every setting that names tokens, as the new tokenizer needs it."""
    changes = {(id(each.owner), each.name): each for each in _new_roles(model, base, new, plan)}
    gone = {index for index, token in enumerate(base.spec.tokens) if token and index not in plan.kept}
    respeller = Respeller(base, new, plan)
    moved: object
    for config, name, value in _settings(model):
        if (id(config), name) in changes:
            continue
        if name == "sequence_bias":
            biases: dict[Ids, float] = defaultdict(float)
            for ids, bias in value.items() if isinstance(value, dict) else value:
                for each in respeller.sequences(ids):
                    biases[each] += bias
            moved = dict(biases) if isinstance(value, dict) else [[list(a), b] for a, b in biases.items()]
        elif name.endswith("bad_words_ids"):
            moved = list(map(list, dict.fromkeys(each for ids in value for each in respeller.sequences(ids))))
        elif name.endswith("suppress_tokens"):
            moved = respeller.tokens(value, first_only=name.startswith("begin"))
        else:
            moved = _moved(config, name, value, base, plan.kept, gone)
        if moved != value:
            changes[id(config), name] = Assignment(config, name, moved if moved == 0 else moved or None)
    return [*changes.values(), *_false_stops(model, base, new, plan, changes.values())]


def _moved(
    config: object, name: str, value: Any, base: Tokenizer, kept: Mapping[int, int], gone: set[int]
) -> Any:
    """A setting's JSON value with its ids renumbered. A list may lose tokens, with a warning."""

    def stays(ids: object) -> bool:
        return gone.isdisjoint(_flat(ids))

    def move(ids: Any) -> Any:
        if isinstance(ids, list | tuple):
            return type(ids)(map(move, ids))
        if ids in gone:
            raise TokexpError(
                f"The model's {name} is {value}, the token {base.id_to_token(ids)!r}, which the new "
                f"tokenizer lacks. Set it in the {type(config).__name__} to a token that stays, or to None."
            )
        return kept.get(ids, ids)

    left: Any
    if name.endswith(_MAPS) and isinstance(value, dict):
        left = {key: move(index) for key, index in value.items() if stays(index)}
    elif not all(isinstance(index, int | None) for index in _flat(value)):
        return value
    elif name == "forced_decoder_ids":
        return [[position, move(index)] for position, index in value]
    elif name.endswith(_NEEDED) and (isinstance(value, int) or not any(map(stays, value))):
        return move(value)
    elif name.endswith((*_NEEDED, "force_words_ids")) and not isinstance(value, int):
        left = move(type(value)(filter(stays, value)))
    elif name.endswith(_AMBIGUOUS) and all(index in base.spec.added_by_id for index in _flat(value)):
        return move(value)
    else:
        return value
    if len(left) < len(value):
        warn(f"The model's {name} named tokens that the new tokenizer lacks, which it now omits.")
    return left


def _new_roles(
    model: PreTrainedModel, base: Tokenizer, new: Tokenizer, plan: RowPlan
) -> Iterator[Assignment]:
    """The settings for each role, such as `pad_token`, that another token has now."""
    before, after = role_ids(base), role_ids(new)
    generation = getattr(model, "generation_config", None)
    for role in hf_config.ROLES:
        name, index = f"{role}_id", after.get(role)
        is_changed = plan.is_foreign or index not in (None, plan.kept.get(before.get(role, -1)))
        if role == "pad_token" and any(positions_by_padding(model)):
            continue  # A new id would shift every position. Masked padding works with any token.
        for config in configs(model):
            if not hasattr(config, name):
                continue
            old = getattr(config, name)
            if is_changed and name == "eos_token_id" and config is generation and not plan.is_foreign:
                # Until it is trained again, the model ends its texts as it used to.
                stops = [plan.kept[each] for each in _flat(old) if each in plan.kept]
                yield Assignment(config, name, list(dict.fromkeys([index, *stops])))
            elif is_changed or (name == "eos_token_id" and index and _pools_at_highest_id(model, base, old)):
                yield Assignment(config, name, index)


def _pools_at_highest_id(model: PreTrainedModel, base: Tokenizer, eos: object) -> bool:
    """CLIP's family takes the placeholder `eos_token_id=2` to mean that EOS is the highest id in a text."""
    has_copy = any(vars(module).get("eos_token_id") == 2 for module in model.modules())
    return eos == 2 and has_copy and bool(base.spec.ordinary[2])


def _false_stops(
    model: PreTrainedModel, base: Tokenizer, new: Tokenizer, plan: RowPlan, changes: Iterable[Assignment]
) -> Iterator[Assignment]:
    """A token that shares the row of EOS is just as likely, but `generate` would not stop at it."""
    config, eos = getattr(model, "generation_config", None), role_ids(base).get("eos_token")
    if config is None or eos is None or eos not in plan.copies.values():
        return
    now = vars(config) | {name: value for owner, name, value in changes if owner is config}
    sharers = {plan.kept.get(eos, -1), *(index for index, old in plan.copies.items() if old == eos)}
    if sharers := sharers - {-1, *_flat(now["eos_token_id"]), role_ids(new).get("eos_token")}:
        yield Assignment(config, "suppress_tokens", sorted(sharers.union(now["suppress_tokens"] or ())))


def positions_by_padding(model: PreTrainedModel) -> Iterator[tuple[str, int]]:
    """RoBERTa's family, and others from fairseq, number positions from the padding token's id."""
    for path, module in model.named_modules():
        index = getattr(module, "padding_idx", None)
        if index is not None and "position" in (path + type(module).__name__).lower():
            yield path, index


def _settings(model: PreTrainedModel) -> Iterator[tuple[object, str, Any]]:
    """The settings that could hold an id of the tokenizer."""
    for config in configs(model):
        for name, value in vars(config).items():
            holds_something = type(value) is int or (isinstance(value, list | tuple | dict) and value)
            if holds_something and not name.startswith(_OF_AUDIO_CODES):
                yield config, name, value


def _flat(value: object) -> list[Any]:
    return [each for item in value for each in _flat(item)] if isinstance(value, list | tuple) else [value]
