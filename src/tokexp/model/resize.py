"""Giving a model the rows of another tokenizer."""

from __future__ import annotations

import os
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from tokexp.corpus import CorpusLike
from tokexp.errors import TokexpError, require, true_or_false, warn, whole_number
from tokexp.model import checks, settings
from tokexp.model.assignments import applied
from tokexp.model.fit import sample
from tokexp.model.rows import plan_rows
from tokexp.spec import MAX_IDS
from tokexp.tokenizer import TokenizerLike, load

if TYPE_CHECKING:
    from torch import nn

Model = TypeVar("Model", bound="nn.Module")

_INITS = ("mean", "pieces", "fit", "distill")
_MOST_EFFORT = 1_000


def resize_embeddings(
    model: Model,
    base: TokenizerLike,
    new: TokenizerLike,
    *,
    init: Literal["mean", "pieces", "fit", "distill"] | None = None,
    corpus: CorpusLike | None = None,
    fit_tokens: int = 20_000,
    effort: float = 1.0,
    keep_tied: bool | None = None,
    multiple_of: int = 1,
    checkpoints: str | os.PathLike[str] | None = None,
) -> Model:
    """Change a model that reads `base` into one that reads `new`, in place, and return it.

        resize_embeddings(model, base, new, corpus="greek.txt")

    `model` is a transformers model or a SentenceTransformer. `new` is any number of edits away from `base`,
    or another model's tokenizer. The ids in the configs follow their tokens. If anything fails, the model is
    left as it was.

    - `init="mean"`: each new row is the mean of the old ones, as in transformers.
    - `init="pieces"`, the default without a corpus: it is made from the old tokens that spell the new one.
    - `init="fit"`: as "pieces", and then the head's new rows are fitted to about `fit_tokens` of `corpus`.
    - `init="distill"`, the default with a corpus: the base model teaches the new rows, which takes minutes.
      It works for any kind of model, and also without a corpus. `effort` multiplies the text read and the
      time.

    Kept tokens keep their rows bit for bit, unless they now spell removed tokens that `corpus` often has, or
    that another model's tokenizer lacks.
    A tied head is untied only for a new language or vocabulary in a causal model, unless `keep_tied` says
    True or False. With a folder as `checkpoints`, the same call resumes a run that was killed. The number of
    rows is rounded up to `multiple_of`. New tokens use up padding rows before any are added. So
    `multiple_of=` another model's `vocab_size` gives a draft model exactly as many rows.
    """
    torch = require("torch", "model")
    from tokexp.model import meta, probe, tensors
    from tokexp.model.fit import distill

    init = ("pieces" if corpus is None else "distill") if init is None else init
    keep_tied = None if keep_tied is None else true_or_false("keep_tied", keep_tied)
    _check_init(init, corpus, effort, keep_tied, checkpoints)
    fit_tokens, multiple_of = whole_number("fit_tokens", fit_tokens), whole_number("multiple_of", multiple_of)
    if multiple_of > MAX_IDS:
        raise TokexpError(f"multiple_of must be at most {MAX_IDS:,}, such as 64, not {multiple_of:,}.")
    inner = tensors.transformer_of(model)
    base, new = load(base), load(new)
    checks.require_match(inner, base, "base", whole=True)
    plan = plan_rows(base, new, tensors.empty_rows(inner, base.spec.added_by_id))
    old_rows = settings.row_count(inner)
    checks.require_workable(inner, new, plan)
    rows = tensors.new_row_count(inner, plan, multiple_of)
    changes = [
        *settings.updated(inner, base, new, plan),
        *tensors.new_tokenizer(model, new),
        *settings.new_sizes(inner, old_rows, rows, len(new)),
        checks.stamp(inner, base, new, plan.in_place),
    ]
    changes += meta.derived_settings(inner, changes)
    text = sample.draw(base, new, plan, corpus) if init in ("fit", "distill") else sample.NOTHING
    unties = bool(text.trained) and distill.should_untie(model, plan, text, init, keep_tied)
    with torch.inference_mode(False):  # tensors made in that mode could never be trained
        base_model = tensors.shared_copy(model)
        changes += tensors.resized(inner, plan, rows, use_pieces=init != "mean", untie=unties)
        with applied(changes), applied(tensors.untied(inner) if unties else []):
            probe.require_same_outputs(tensors.transformer_of(base_model), inner, base, new, plan)
            if unties:
                cost = inner.get_output_embeddings().weight.numel()
                warn(
                    f"init={init!r} unties the head from the input embeddings, which adds {cost:,} "
                    f"parameters ({cost / (inner.num_parameters() - cost):.0%}). To keep it tied, distill "
                    "with keep_tied=True."
                )
            if text.trained:
                folder = None if checkpoints is None else Path(checkpoints).expanduser()
                options = distill.Options(float(effort), fit_tokens if init == "fit" else None, folder)
                distill.train_rows(base_model, model, base, new, plan, text, options)
    return model


def _check_init(
    init: str, corpus: object, effort: float, keep_tied: bool | None, checkpoints: object
) -> None:
    if not isinstance(init, str) or init not in _INITS:
        raise TokexpError(f"init must be 'mean', 'pieces', 'fit' or 'distill', not {init!r}.")
    if init == "fit" and corpus is None:
        raise TokexpError("init='fit' needs a corpus. Give one, or use init='distill', which needs none.")
    if isinstance(effort, bool) or not isinstance(effort, Real) or not 0 < float(effort) <= _MOST_EFFORT:
        raise TokexpError(
            f"effort must be a number above 0 and at most {_MOST_EFFORT:,}, such as 2, not {effort!r:.80}."
        )
    if not isinstance(checkpoints, str | os.PathLike | None):
        raise TokexpError(f"checkpoints must be a folder's path, not {checkpoints!r:.80}.")
    if init != "distill" and (effort != 1 or checkpoints is not None):
        name = "effort" if effort != 1 else "checkpoints"
        raise TokexpError(f"{name} has no effect under init={init!r}. Use init='distill', or leave it out.")
    if keep_tied and init == "fit":
        raise TokexpError("init='fit' always unties the head. For keep_tied=True, use init='distill'.")
