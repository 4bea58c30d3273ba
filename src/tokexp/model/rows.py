"""Where each new row comes from. Tokens are matched by name and not by id, so any chain of edits works."""

from collections.abc import Container, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from tokexp.encoding import reference
from tokexp.encoding.batch import Pieces
from tokexp.errors import TokexpError
from tokexp.spec import RESERVED_NAME
from tokexp.tokenizer import Tokenizer, encoder_of


class RowPlan(NamedTuple):
    """How the ids of two tokenizers correspond."""

    kept: dict[int, int]  # old id to new id
    pieces: dict[int, list[int]]  # a new token's id to the old ids that spell it; empty if none can
    old_size: int  # the base's ids, without any padding rows
    in_place: bool  # every old token keeps its id
    new_size: int  # the new tokenizer's ids
    # New special tokens that take over an old one's role, and its exact row: new id to old id.
    copies: Mapping[int, int] = MappingProxyType({})

    @property
    def keeps_ids(self) -> bool:
        """Whether no kept token has moved."""
        return all(old == new for old, new in self.kept.items())


def plan_rows(base: Tokenizer, new: Tokenizer, untrained: Container[int] = ()) -> RowPlan:
    """A renamed token keeps its row, unless its old name or `untrained` says that the row holds nothing."""
    if base.spec.kind != new.spec.kind:
        raise TokexpError(
            f"new ({new!r}) is another kind of tokenizer than base ({base!r}). Give an edit of base."
        )
    old_tokens = _under_new_names(base, new)
    old_ids = {token: index for index, token in enumerate(old_tokens)}
    kept: dict[int, int] = {}
    pieces: dict[int, list[int]] = {}
    for index, token in enumerate(new.spec.tokens):
        if token is None:
            continue
        old = old_ids.get(token)
        if old is not None and (old_name := base.id_to_token(old)) != token:
            kept[old] = index
            if old in untrained or RESERVED_NAME.fullmatch(old_name):
                pieces[index] = _old_pieces(base, new.token_bytes(index))
        # An added token is plain text, so "é" added to a byte-level vocabulary is not the byte 0xE9's entry.
        elif old is not None and (old == index or base.token_bytes(old) == new.token_bytes(index)):
            kept[old] = index
        else:
            pieces[index] = _old_pieces(base, new.token_bytes(index))
    in_place = all(token is None or kept.get(index) == index for index, token in enumerate(old_tokens))
    return RowPlan(kept, pieces, len(base), in_place, len(new))


def _under_new_names(base: Tokenizer, new: Tokenizer) -> Sequence[str | None]:
    """The tokens of `base`, after each renaming that lies between it and `new`."""
    tokens = base.spec.tokens
    for step in new.recipe[len(base.recipe) :]:
        if step.get("edit") == "rename_special_tokens":
            tokens = tuple(step["names"].get(token, token) for token in tokens)
    return tokens


def _old_pieces(base: Tokenizer, data: bytes) -> list[int]:
    """The ids that the model has seen for these bytes."""
    spec, text = base.spec, data.decode(errors="ignore")
    ids = base.encode(text)
    if b"".join(map(spec.token_bytes, ids)) != data:
        # Encoding added a dummy prefix or normalized, or the token holds part of a character.
        token = spec.rules.spell_bytes(data if spec.rules.byte_level else text.encode())
        if spec.rules.has_merges:
            ids = reference.bpe(spec, token, whole=spec.rules.byte_level)
        elif spec.unk_id in (
            as_it_is := encoder_of(base).encode_pieces(Pieces.from_bytes([token.encode()]))[0]
        ):
            ids = [index for index in ids if spec.token_bytes(index).strip()]  # the normalizer may help
        else:
            ids = as_it_is
    return [index for index in ids if index != spec.unk_id]
