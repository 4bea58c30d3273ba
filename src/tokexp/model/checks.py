"""Checks around a resize: the model has this tokenizer's rows, can follow the edit, and behaves as before."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokexp.errors import TokexpError
from tokexp.formats import hf_config, manifest
from tokexp.model import settings
from tokexp.model.assignments import Assignment
from tokexp.model.rows import RowPlan
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, load

if TYPE_CHECKING:
    from transformers import PreTrainedModel

MAX_IDS_WITHOUT_ROWS = 256

# Published models pad by up to a few hundred rows at will, and by a few thousand to reach a round size.
_FREE_PADDING, _ROUND_PADDING, _ROUND_SHARE, _ROUND_SIZE = 256, 1_024, 0.05, 64
STAMP = "tokexp_vocabulary"  # the key of config.json under which a resize records the vocabulary
_ADVICE = "Give the tokenizer that the model has now, or load the model again."

# Up to this share of ids may differ from the model's own tokenizer, since reserved tokens get renamed.
_DIFFERING_SHARE = 0.01
_NO_TIMESTAMPS = "<|notimestamps|>"
# Configs often keep their class's default for these, whatever the tokenizer says.
_OFTEN_STALE = ("bos_token_id", "eos_token_id", "pad_token_id", "sep_token_id")


def stamp(model: PreTrainedModel, base: Tokenizer, new: Tokenizer, keeps_ids: bool) -> Assignment:
    """A record in the config of which vocabulary the rows belong to. It survives `save_pretrained`."""
    earlier = [*stamp_on(model).get("extends", []), digest(base, len(base))] if keeps_ids else []
    return Assignment(
        model.config, STAMP, {"ids": len(new), "sha256": digest(new, len(new)), "extends": earlier}
    )


def require_match(model: PreTrainedModel, tok: Tokenizer, argument: str, *, whole: bool) -> None:
    """Refuse a model whose rows do not belong to `tok`, which the caller knows as `argument`.

    Unless `whole`, the model may also have rows for tokens that were appended to `tok`.
    """
    rows = len(model.get_input_embeddings().weight)
    label = _label(tok, argument)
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
            f"The model has {rows:,} embedding rows, more than padding explains for {label}. {_ADVICE} If "
            f"the rows past the last id are unused, run model.resize_token_embeddings({len(tok)})."
        )
    require_own(model, tok, argument, whole=whole)


def _may_lack_rows(model: PreTrainedModel, tok: Tokenizer, rows: int) -> bool:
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


def require_own(model: PreTrainedModel, tok: Tokenizer, argument: str, *, whole: bool) -> None:
    """Refuse a model that is known to have another tokenizer than `tok`, or unless `whole` its extension."""
    if record := stamp_on(model):
        if is_stamp_of(record, tok) or (not whole and digest(tok, len(tok)) in record.get("extends", [])):
            return
        raise TokexpError(
            f"The model was already resized for a tokenizer of {record.get('ids')} ids, and "
            f"{_label(tok, argument)} is not that one. {_ADVICE} If its rows have changed since, run: "
            f"del model.config.{STAMP}"
        )
    differences = []
    for own in _own_tokenizers(model):
        differences.append(own and _differing_tokens(own.spec, tok.spec))
        if not differences[-1]:
            return
    if differences:
        raise TokexpError(
            f"The model came with another tokenizer than {_label(tok, argument)}: {differences[0]}. "
            f'{_ADVICE} If you moved its rows by other means, set model.config.name_or_path = "".'
        )


def _differing_tokens(own: Spec, spec: Spec) -> str | None:
    pairs = list(zip(own.tokens, spec.tokens, strict=False))
    differing = [index for index, (theirs, ours) in enumerate(pairs) if theirs != ours]
    if len(differing) <= _DIFFERING_SHARE * len(pairs):
        return None
    theirs, ours = pairs[differing[0]]
    example = f"{differing[0]}, which is {theirs!r} to the model and {ours!r} here"
    return f"{len(differing):,} ids differ, such as {example}"


def _label(tok: Tokenizer, argument: str) -> str:
    return f"{argument} ({tok.spec.name}, {len(tok):,} ids)"


def is_stamp_of(record: Mapping[str, Any], tok: Tokenizer) -> bool:
    return isinstance(size := record.get("ids"), int) and record.get("sha256") == digest(tok, size)


def stamp_on(model: PreTrainedModel) -> Mapping[str, Any]:
    record = getattr(model.config, STAMP, None)
    return record if isinstance(record, dict) else {}


def digest(tok: Tokenizer, size: int) -> str:
    """A hash of the first `size` tokens only, so that tokens appended by other tools raise no alarm."""
    return hashlib.sha256(json.dumps(tok.spec.tokens[:size]).encode()).hexdigest()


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
    special = {token.id for token in new.spec.added if token.special}
    ordinary = {index for index in plan.pieces if index not in special}
    _refuse_timestamps(model, new, plan, ordinary)
    _refuse_reserved_ids(model, new, plan, ordinary)
    _refuse_hashed_ids(model, plan)
    _refuse_shifted_positions(model, plan)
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
            f"transcripts would lose the {len(late):,} ordinary tokens that new has there, such as "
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


def _refuse_shifted_positions(model: PreTrainedModel, plan: RowPlan) -> None:
    for path, index in settings.positions_by_padding(model):
        if index < plan.old_size and plan.kept.get(index) != index:
            raise TokexpError(
                f"{type(model).__name__} lays out its positions ({path}) by the id of its padding token, "
                f"{index:,}, which the new tokenizer does not keep. Give one that keeps that id, such as the "
                "result of tokexp.extend without tokexp.prune."
            )


def _refuse_short_head(model: PreTrainedModel, plan: RowPlan) -> None:
    """Rows for many ids that the model only reads would take probability from those that it writes."""
    rows = getattr(model.get_output_embeddings(), "out_features", plan.old_size)
    if plan.old_size - rows > MAX_IDS_WITHOUT_ROWS:
        raise TokexpError(
            f"{type(model).__name__} reads {plan.old_size:,} ids but predicts only the first {rows:,}. "
            "tokexp resizes only models with one vocabulary."
        )


def require_same_outputs(
    base_copy: PreTrainedModel, model: PreTrainedModel, base: Tokenizer, new: Tokenizer, plan: RowPlan
) -> None:
    """Refuse a resized `model` whose outputs differ from those of `base_copy` on tokens that were kept."""
    from tokexp.model import probe

    if problem := probe.difference(base_copy, model, base, new, plan):
        raise TokexpError(
            f"The resized {type(model).__name__} would not work as before: {problem}. It uses token "
            "ids in a way that tokexp cannot update, so it was left unchanged. Use an edit that keeps the "
            "ids and the special tokens, such as tokexp.extend, or tokexp.replace, which keeps the size too."
        )
