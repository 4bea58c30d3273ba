"""Where each new row comes from. Tokens are matched by their text, so any two tokenizers can be paired."""

from collections.abc import Container, Mapping, Sequence
from itertools import pairwise
from types import MappingProxyType
from typing import NamedTuple

from tokexp.encoding import reference
from tokexp.encoding.batch import Pieces
from tokexp.formats import hf_config, hf_stages
from tokexp.spec import MAX_IDS, RESERVED_NAME
from tokexp.tokenizer import Tokenizer, encoder_of

# The roles that can stand in for one that the base lacks. EOS has the first choice of a row.
_STAND_INS = {
    "eos_token": ("sep_token",),
    "bos_token": ("cls_token", "eos_token"),
    "sep_token": ("eos_token",),
    "cls_token": ("bos_token",),
}
_SHUFFLED = 0.1  # Edits keep the order of tokens. Two trainings reverse nearly half of all neighbours.


class RowPlan(NamedTuple):
    """How the ids of two tokenizers correspond."""

    kept: dict[int, int]  # old id to new id
    pieces: dict[int, list[int]]  # a new token's id to the old ids that spell it; empty if none can
    old_size: int  # the base's ids, without any padding rows
    in_place: bool  # every old token keeps its id
    new_size: int  # the new tokenizer's ids
    # New special tokens that take over an old one's role, and with it its exact row: new id to old id.
    copies: Mapping[int, int] = MappingProxyType({})
    is_foreign: bool = False  # the new tokenizer is another model's, and no edit of the base

    @property
    def keeps_ids(self) -> bool:
        """Whether no kept token has moved."""
        return all(old == new for old, new in self.kept.items())


def plan_rows(base: Tokenizer, new: Tokenizer, untrained: Container[int] = ()) -> RowPlan:
    """Match tokens by name, and for another model's tokenizer also by their role or their bytes.

    A renamed token keeps its row, unless its old name or `untrained` says that the row holds nothing.
    """
    old_tokens = _under_new_names(base, new)
    kept, reset = _match_names(base, new, old_tokens, untrained)
    old_roles, new_roles = role_ids(base), role_ids(new)
    reversed_pairs = sum(left > right for left, right in pairwise(kept))
    is_foreign = (
        base.spec.kind != new.spec.kind
        or reversed_pairs > _SHUFFLED * len(kept)
        or any(old not in kept for old in old_roles.values())
    )
    if is_foreign:
        _match_bytes(base, new, kept)
    matched, copies = set(kept.values()) - reset, dict[int, int]()
    # The model reads these in every input, or to fill a gap, so they must mean what the old ones did.
    read = {*with_template(new, []), new_roles.get("mask_token")}
    for role, index in new_roles.items():
        old = next((old_roles[each] for each in (role, *_STAND_INS.get(role, ())) if each in old_roles), None)
        if old is None or index in matched:
            continue
        if is_foreign and old not in kept and index not in reset:
            kept[old] = index
            matched.add(index)
        elif index in read or (is_foreign and role in _STAND_INS):
            copies.setdefault(index, old)
    pieces = {
        index: [copies[index]] if index in copies else pieces_of(base, new.token_bytes(index))
        for index, token in enumerate(new.spec.tokens)
        if token is not None and index not in matched
    }
    in_place = all(token is None or kept.get(index) == index for index, token in enumerate(old_tokens))
    return RowPlan(kept, pieces, len(base), in_place, len(new), copies, is_foreign)


def _under_new_names(base: Tokenizer, new: Tokenizer) -> Sequence[str | None]:
    """The tokens of `base`, after each renaming that lies between it and `new`."""
    tokens = base.spec.tokens
    for step in new.recipe[len(base.recipe) :]:
        if step.get("edit") == "rename_special_tokens":
            tokens = tuple(step["names"].get(token, token) for token in tokens)
    return tokens


def _match_names(
    base: Tokenizer, new: Tokenizer, old_tokens: Sequence[str | None], untrained: Container[int]
) -> tuple[dict[int, int], set[int]]:
    """Old id to new id, in the new order, and the new ids of renamed tokens whose rows hold nothing."""
    old_ids = {token: index for index, token in enumerate(old_tokens) if token is not None}
    kept, reset = {}, set()
    for index, token in enumerate(new.spec.tokens):
        if token is None or (old := old_ids.get(token)) is None:
            continue
        if (old_name := base.id_to_token(old)) != token:
            kept[old] = index
            if old in untrained or RESERVED_NAME.fullmatch(old_name):
                reset.add(index)
            continue
        # An added token is plain text, so "é" added to a byte-level vocabulary is not the byte 0xE9's entry.
        is_same_entry = old == index and base.spec.kind == new.spec.kind
        if is_same_entry or base.token_bytes(old) == new.token_bytes(index):
            kept[old] = index
    return kept, reset


def _match_bytes(base: Tokenizer, new: Tokenizer, kept: dict[int, int]) -> None:
    old_ids, matched = ids_by_bytes(base), set(kept.values())
    for data, index in ids_by_bytes(new).items():
        if data in old_ids and index not in matched:
            kept.setdefault(old_ids[data], index)


def ids_by_bytes(tok: Tokenizer) -> dict[bytes, int]:
    """The id of each token that stands for text. `A` wins over the byte token `<0x41>`."""
    spec = tok.spec
    plain = [token.id for token in spec.added if not token.special]
    ids = (*spec.byte_pieces, *spec.ordinary.nonzero()[0].tolist(), *plain)
    return {spec.token_bytes(index): index for index in ids}


def role_ids(tok: Tokenizer) -> dict[str, int]:
    """The id of each role that the tokenizer names, such as `eos_token`."""
    names = hf_config.settings(tok.spec)
    ids = {role: tok.token_to_id(names[role]) for role in (*_STAND_INS, *hf_config.ROLES) if names.get(role)}
    return {role: index for role, index in ids.items() if index is not None}


def special_ids(tok: Tokenizer) -> set[int]:
    return {token.id for token in tok.spec.added if token.special}


def with_template(tok: Tokenizer, ids: Sequence[int]) -> list[int]:
    """These ids with the special tokens that the post-processor puts around a text."""
    layout = hf_stages.layout(tok.spec.pipeline.get("post_processor"), MAX_IDS, None)
    return [index for each in layout for index in (ids if each == MAX_IDS else [each])]


def pieces_of(tok: Tokenizer, data: bytes) -> list[int]:
    """The ids that spell these bytes in the middle of a text."""
    spec, text = tok.spec, data.decode(errors="ignore")
    ids = tok.encode(text)
    if b"".join(map(spec.token_bytes, ids)) != data:
        # Encoding added a dummy prefix or normalized, or the bytes hold part of a character.
        token = spec.rules.spell_bytes(data if spec.rules.byte_level else text.encode())
        if text.encode() != data and not spec.rules.byte_level and spec.byte_pieces:
            ids = [spec.vocab[each] for each in map(spec.rules.byte_token, data) if each in spec.vocab]
        elif spec.rules.has_merges:
            ids = reference.bpe(spec, token, whole=spec.rules.byte_level)
        elif spec.unk_id in (raw := encoder_of(tok).encode_pieces(Pieces.from_bytes([token.encode()]))[0]):
            ids = [index for index in ids if spec.token_bytes(index).strip()]  # the normalizer may help
        else:
            ids = raw
    return [index for index in ids if index != spec.unk_id]
