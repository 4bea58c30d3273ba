"""Checks before a resize: the model has this tokenizer's rows, and can follow the edit."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tokexp.errors import TokexpError, plural
from tokexp.formats import hf_config, manifest, model_config
from tokexp.model import settings
from tokexp.model.assignments import Assignment
from tokexp.model.rows import RowPlan, role_ids, special_ids
from tokexp.tokenizer import Tokenizer, load

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_ADVICE = "Give the tokenizer that the model has now, or load the model again."
_NO_TIMESTAMPS = "<|notimestamps|>"
# Configs often keep their class's default for these, whatever the tokenizer says.
_OFTEN_STALE = ("bos_token_id", "eos_token_id", "pad_token_id", "sep_token_id")


def stamp(model: PreTrainedModel, base: Tokenizer, new: Tokenizer, keeps_ids: bool) -> Assignment:
    """A record in the config of which vocabulary the rows belong to. It survives `save_pretrained`."""
    record = model_config.stamp(model.config.to_dict(), base.spec, new.spec, keeps_ids)
    return Assignment(model.config, model_config.STAMP, record)


def require_match(model: PreTrainedModel, tok: Tokenizer, argument: str, *, whole: bool) -> None:
    """Refuse a model whose rows do not belong to `tok`, which the caller knows as `argument`.

    Unless `whole`, the model may also have rows for tokens that were appended to `tok`.
    """
    table, config = model.get_input_embeddings(), model.config.to_dict()
    rows, label = len(table.weight), f"{argument} ({tok.spec.name}, {len(tok):,} ids)"
    if rows < len(tok) and any(table.children()):
        raise TokexpError(
            f"{type(model).__name__} keeps the rows of the ids from {rows:,} on in a second table inside its "
            f"{type(table).__name__}. tokexp handles only models whose input rows are in one table."
        )
    if rows < len(tok) and not model_config.may_lack_rows(tok.spec, rows):
        raise TokexpError(
            f"The model has {rows:,} embedding rows, too few for {label}. As {argument}, give the tokenizer "
            "that the model has now. To give it rows for an edited one, call "
            "tokexp.resize_embeddings(model, its_tokenizer, the_edited_one)."
        )
    if record := model_config.stamp_of(config):
        if model_config.is_stamp_of(record, tok.spec, tok.recipe, or_extension=not whole):
            return
        raise TokexpError(
            f"The model was already resized for a tokenizer of {record.get('ids')} ids, and {label} is not "
            f"that one. {_ADVICE} If its rows have changed since, run: del model.config.{model_config.STAMP}"
        )
    if whole and model_config.exceeds_padding(rows := settings.row_count(model), len(tok)):
        raise TokexpError(
            f"The model has {rows:,} embedding rows, more than padding explains for {label}. {_ADVICE} If "
            f"the rows past the last id are unused, run model.resize_token_embeddings({len(tok)})."
        )
    if message := model_config.renumbered_pieces(tok.spec, config):
        raise TokexpError(message)
    differences = [
        own and model_config.differing_tokens(own.spec, tok.spec) for own in _own_tokenizers(model)
    ]
    if differences and all(differences):
        raise TokexpError(
            f"The model came with another tokenizer than {label}: {differences[0]}. {_ADVICE} If you moved "
            'its rows by other means, set model.config.name_or_path = "".'
        )


def _own_tokenizers(model: PreTrainedModel) -> Iterator[Tokenizer | None]:
    """The tokenizer.json of each folder here that the model may be from. None where that shows nothing.

    A model does not record its revision, so any cached revision with weights may be the one.
    """
    from huggingface_hub import constants

    name = model.config.name_or_path
    cached = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
    folders = [Path(name)] if name and os.path.isdir(name) else sorted(cached.glob("*"))
    with_weights = [each for each in folders if any(each.glob("*.safetensors")) or any(each.glob("*.bin"))]
    for folder in with_weights or folders:
        try:
            yield None if (folder / manifest.NAME).exists() else load(folder / "tokenizer.json")
        except TokexpError:  # no such file, or a kind that tokexp does not read
            yield None


def require_workable(model: PreTrainedModel, new: Tokenizer, plan: RowPlan) -> None:
    """Refuse an edit that this model cannot follow, however its tensors are resized."""
    ordinary = plan.pieces.keys() - special_ids(new)
    _refuse_timestamps(model, new, plan, ordinary)
    _refuse_reserved_ids(model, new, plan, ordinary)
    _refuse_hashed_ids(model, plan)
    _refuse_shifted_positions(model, new, plan)
    _refuse_short_head(model, plan)


def _refuse_timestamps(model: PreTrainedModel, new: Tokenizer, plan: RowPlan, ordinary: set[int]) -> None:
    last = getattr(getattr(model, "generation_config", None), "no_timestamps_token_id", None)
    if isinstance(last, int):
        last = plan.kept.get(last, last)
    elif model.config.model_type == "whisper":
        last = new.token_to_id(_NO_TIMESTAMPS)
    if last is not None and (late := [index for index in ordinary if index > last]):
        raise TokexpError(
            f"{type(model).__name__} reads every id past {_NO_TIMESTAMPS} ({last:,}) as a timestamp, so "
            f"transcripts would lose the {plural(len(late), 'ordinary token')} that new has there, such as "
            f"{new.spec.token_text(min(late))!r}. This model needs a vocabulary of the same size. Use "
            "tokexp.replace, which gives new tokens the ids of old ones."
        )


def _refuse_reserved_ids(model: PreTrainedModel, new: Tokenizer, plan: RowPlan, ordinary: set[int]) -> None:
    """A config can give a meaning, such as the place of an image, to an id that the tokenizer lacks."""
    for config, name, index in settings.named_ids(model):
        if index >= plan.old_size and index in ordinary and not name.endswith(_OFTEN_STALE):
            raise TokexpError(
                f"{type(model).__name__} reserves the id {index:,} as its {name}, and new gives that id to "
                f"{new.spec.token_text(index)!r}. Edit a tokenizer that has the model's own token there, or "
                f"set {name} in its {type(config).__name__} to the id of a special token."
            )


def _refuse_hashed_ids(model: PreTrainedModel, plan: RowPlan) -> None:
    if plan.keeps_ids:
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


def _refuse_shifted_positions(model: PreTrainedModel, new: Tokenizer, plan: RowPlan) -> None:
    for path, index in settings.positions_by_padding(model):
        # Another padding token counts as text, which is harmless only after the real tokens.
        pads_left = hf_config.settings(new.spec).get("padding_side") == "left"
        is_replaced = pads_left and role_ids(new).get("pad_token") in plan.pieces
        if is_replaced or (index < plan.old_size and plan.kept.get(index) != index):
            raise TokexpError(
                f"{type(model).__name__} lays out its positions ({path}) by the id of its padding token, "
                f"{index:,}, which the new tokenizer does not keep. Give one that keeps that id, such as the "
                "result of tokexp.extend without tokexp.prune."
            )


def _refuse_short_head(model: PreTrainedModel, plan: RowPlan) -> None:
    """Rows for many ids that the model only reads would take probability from those that it writes."""
    rows = getattr(model.get_output_embeddings(), "out_features", plan.old_size)
    if plan.old_size - rows > model_config.MAX_IDS_WITHOUT_ROWS:
        raise TokexpError(
            f"{type(model).__name__} reads {plan.old_size:,} ids but predicts only the first {rows:,}. "
            "tokexp resizes only models with one vocabulary."
        )
