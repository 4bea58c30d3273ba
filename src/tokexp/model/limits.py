"""Edits after which a model would still run, but wrongly. They are refused before anything is changed."""

import re
from typing import Any

from tokexp.errors import TokexpError
from tokexp.model import settings
from tokexp.model.identity import MAX_IDS_WITHOUT_ROWS
from tokexp.model.rows import RowPlan
from tokexp.tokenizer import Tokenizer

_NO_TIMESTAMPS = "<|notimestamps|>"
# Configs often keep their class's default for these, whatever the tokenizer says.
_OFTEN_STALE = ("bos_token_id", "eos_token_id", "pad_token_id", "sep_token_id")


def require_workable(model: Any, new: Tokenizer, plan: RowPlan) -> None:
    """Refuse an edit that this model cannot follow, however its tensors are resized."""
    special = {token.id for token in new.spec.added if token.special}
    ordinary = {index for index in plan.pieces if index not in special}
    _refuse_timestamps(model, new, plan, ordinary)
    _refuse_reserved_ids(model, new, plan, ordinary)
    _refuse_hashed_ids(model, plan)
    _refuse_shifted_positions(model, plan)
    _refuse_short_head(model, plan)


def _refuse_timestamps(model: Any, new: Tokenizer, plan: RowPlan, ordinary: set[int]) -> None:
    last = getattr(getattr(model, "generation_config", None), "no_timestamps_token_id", None)
    if isinstance(last, int):
        last = plan.kept.get(last, last)
    elif model.config.model_type == "whisper":
        last = new.token_to_id(_NO_TIMESTAMPS)
    if last is not None and (late := [index for index in ordinary if index > last]):
        raise TokexpError(
            f"{type(model).__name__} reads every id past {_NO_TIMESTAMPS} ({last:,}) as a timestamp, so "
            f"transcripts would lose the {len(late):,} ordinary tokens that new has there, such as "
            f"{new.spec.token_text(min(late))!r}. This model needs a vocabulary of the same size. Use "
            "tokexp.replace, which gives new tokens the ids of old ones."
        )


def _refuse_reserved_ids(model: Any, new: Tokenizer, plan: RowPlan, ordinary: set[int]) -> None:
    """A config can give a meaning, such as the place of an image, to an id that the tokenizer lacks."""
    for config, name, index in settings.named_ids(model):
        if index >= plan.old_size and index in ordinary and not name.endswith(_OFTEN_STALE):
            raise TokexpError(
                f"{type(model).__name__} reserves the id {index:,} as its {name}, and new gives that id to "
                f"{new.spec.token_text(index)!r}. Edit a tokenizer that has the model's own token there, or "
                f"set {name} in its {type(config).__name__} to the id of a special token."
            )


def _refuse_hashed_ids(model: Any, plan: RowPlan) -> None:
    if all(old == new for old, new in plan.kept.items()):
        return
    names = (name for config in settings.configs(model) for name in vars(config))
    if not any(re.search("(ngram|hash).*vocab", name) for name in names):
        return
    for path, module in model.named_modules():
        if hasattr(module, "num_embeddings") and re.search("ngram|hash", path):
            raise TokexpError(
                f"{type(model).__name__} finds the rows of {path} by hashing runs of ids, so it would find "
                "the wrong ones once tokens are renumbered. Give an edit that keeps the old ids, such as "
                "tokexp.extend without tokexp.prune."
            )


def _refuse_shifted_positions(model: Any, plan: RowPlan) -> None:
    for path, index in settings.positions_by_padding(model):
        if plan.kept.get(index, index) != index:
            raise TokexpError(
                f"{type(model).__name__} lays out its positions ({path}) by the id of its padding token, "
                f"which this edit moves from {index:,} to {plan.kept[index]:,}. Give an edit that keeps that "
                "id, such as tokexp.extend without tokexp.prune."
            )


def _refuse_short_head(model: Any, plan: RowPlan) -> None:
    """Rows for many ids that the model only reads would take probability from those that it writes."""
    rows = getattr(model.get_output_embeddings(), "out_features", plan.old_size)
    if plan.old_size - rows > MAX_IDS_WITHOUT_ROWS:
        raise TokexpError(
            f"{type(model).__name__} reads {plan.old_size:,} ids but predicts only the first {rows:,}. "
            "tokexp resizes only models with one vocabulary."
        )
