"""Whose rows does a model hold? Weights cannot say, but its config and the files beside it can."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokexp.errors import TokexpError
from tokexp.formats import manifest
from tokexp.tokenizer import Tokenizer, load

STAMP = "tokexp_vocabulary"  # the key of config.json under which a resize records the vocabulary
WAY_OUT = "Give the tokenizer that the model has now, or load the model again."

# Up to this share of ids may differ from the model's own tokenizer, since reserved tokens get renamed.
_DIFFERING_SHARE = 0.01


def require_own(model: Any, tok: Tokenizer, argument: str, *, whole: bool) -> None:
    """Refuse a model that is known to have another tokenizer than `tok`, or unless `whole` its extension."""
    if record := stamp_on(model):
        if is_stamp_of(record, tok) or (not whole and digest(tok, len(tok)) in record.get("extends", [])):
            return
        raise TokexpError(
            f"The model was already resized for a tokenizer of {record.get('ids')} ids, and "
            f"{label(tok, argument)} is not that one. {WAY_OUT} If its rows have changed since, run: "
            f"del model.config.{STAMP}"
        )
    if (own := _own_tokenizer(model)) is not None:
        pairs = list(zip(own.spec.tokens, tok.spec.tokens, strict=False))
        differing = [index for index, (theirs, ours) in enumerate(pairs) if theirs != ours]
        if len(differing) > _DIFFERING_SHARE * len(pairs):
            theirs, ours = pairs[differing[0]]
            raise TokexpError(
                f"The model came with another tokenizer than {label(tok, argument)}: {len(differing):,} ids "
                f"differ, such as {differing[0]}, which is {theirs!r} to the model and {ours!r} here. "
                f'{WAY_OUT} If you moved its rows by other means, set model.config.name_or_path = "".'
            )


def label(tok: Tokenizer, argument: str) -> str:
    return f"{argument} ({tok.spec.name}, {len(tok):,} ids)"


def is_stamp_of(record: Mapping[str, Any], tok: Tokenizer) -> bool:
    return isinstance(size := record.get("ids"), int) and record.get("sha256") == digest(tok, size)


def stamp_on(model: Any) -> Mapping[str, Any]:
    record = getattr(model.config, STAMP, None)
    return record if isinstance(record, dict) else {}


def digest(tok: Tokenizer, size: int) -> str:
    """A hash of the first `size` tokens only, so that tokens appended by other tools raise no alarm."""
    return hashlib.sha256(json.dumps(tok.spec.tokens[:size]).encode()).hexdigest()


def _own_tokenizer(model: Any) -> Tokenizer | None:
    """The tokenizer.json that came with the model, if it is on this machine and not one of tokexp's."""
    from huggingface_hub import try_to_load_from_cache

    if not (name := model.config.name_or_path):
        return None
    try:
        found = (
            Path(name, "tokenizer.json")
            if Path(name).is_dir()
            else try_to_load_from_cache(name, "tokenizer.json")
        )
        if not isinstance(found, str | Path) or Path(found).with_name(manifest.NAME).exists():
            return None
        return load(Path(found))
    except (TokexpError, OSError, ValueError):  # no file, not a Hub id, or a kind that tokexp does not read
        return None
