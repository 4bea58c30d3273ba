"""Does this model have the rows that this tokenizer needs, and no more than padding explains?"""

from typing import Any

from tokexp.errors import TokexpError
from tokexp.formats import hf_config
from tokexp.model import ownership, settings
from tokexp.model.assignments import Assignment
from tokexp.model.ownership import STAMP, WAY_OUT, digest, stamp_on
from tokexp.tokenizer import Tokenizer

MAX_IDS_WITHOUT_ROWS = 256

# Published models pad by up to a few hundred rows at will, and by a few thousand to reach a round size.
_FREE_PADDING, _ROUND_PADDING, _ROUND_SHARE, _ROUND_SIZE = 256, 1_024, 0.05, 64


def stamp(model: Any, base: Tokenizer, new: Tokenizer, keeps_ids: bool) -> Assignment:
    """A record in the config of which vocabulary the rows belong to. It survives `save_pretrained`."""
    earlier = [*stamp_on(model).get("extends", []), digest(base, len(base))] if keeps_ids else []
    return Assignment(
        model.config, STAMP, {"ids": len(new), "sha256": digest(new, len(new)), "extends": earlier}
    )


def require_match(model: Any, tok: Tokenizer, argument: str, *, whole: bool) -> None:
    """Refuse a model whose rows do not belong to `tok`, which the caller knows as `argument`.

    Unless `whole`, the model may also have rows for tokens that were appended to `tok`.
    """
    rows = len(model.get_input_embeddings().weight)
    label = ownership.label(tok, argument)
    if rows < len(tok) and not _may_lack_rows(model, tok, rows):
        raise TokexpError(
            f"The model has {rows:,} embedding rows, too few for {label}. As {argument}, give the tokenizer "
            "that the model has now. To give it rows for an edited one, call "
            "tokexp.resize_embeddings(model, its_tokenizer, the_edited_one)."
        )
    rows = settings.row_count(model)
    round_limit = max(_ROUND_PADDING, _ROUND_SHARE * len(tok)) if rows % _ROUND_SIZE == 0 else 0
    if whole and not stamp_on(model) and rows - len(tok) > max(_FREE_PADDING, round_limit):
        raise TokexpError(
            f"The model has {rows:,} embedding rows, more than padding explains for {label}. {WAY_OUT} If "
            f"the rows past the last id are unused, run model.resize_token_embeddings({len(tok)})."
        )
    ownership.require_own(model, tok, argument, whole=whole)


def _may_lack_rows(model: Any, tok: Tokenizer, rows: int) -> bool:
    """Whether the ids past the last row are a few special tokens that a text model can do without.

    Gemma 3 1B shares its tokenizer with larger models, and has no row for their image token.
    """
    table = model.get_input_embeddings()
    if any(table.children()):
        raise TokexpError(
            f"{type(model).__name__} keeps the rows of the ids from {rows:,} on in a second table inside its "
            f"{type(table).__name__}. tokexp handles only models whose input rows are in one table."
        )
    named = hf_config.settings(tok.spec)
    needed = [named.get(role) for role in ("bos_token", "eos_token", "unk_token")]
    spare = {token.id for token in tok.spec.added if token.special and token.content not in needed}
    return len(tok) - rows <= MAX_IDS_WITHOUT_ROWS and spare.issuperset(range(rows, len(tok)))
