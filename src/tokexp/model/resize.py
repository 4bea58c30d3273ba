"""Giving a model the rows of an edited tokenizer."""

from numbers import Real
from typing import Any, TypeVar

from tokexp.errors import TokexpError, require, true_or_false, warn, whole_number
from tokexp.model import checks, settings
from tokexp.model.assignments import Assignment, applied
from tokexp.model.fit import sample
from tokexp.model.rows import RowPlan, plan_rows
from tokexp.spec import MAX_IDS
from tokexp.tokenizer import Tokenizer, load

Model = TypeVar("Model")

_INITS = ("mean", "pieces", "fit", "distill")
_PASSAGE_TOKENS = 512
_MOST_EFFORT = 1_000


def resize_embeddings(
    model: Model,
    base: Any,
    new: Any,
    *,
    init: str = "pieces",
    corpus: Any = None,
    fit_tokens: int = 20_000,
    effort: float = 1.0,
    keep_tied: bool = False,
    multiple_of: int = 1,
) -> Model:
    """Change a transformers model that reads `base` into one that reads `new`, in place, and return it.

        resize_embeddings(model, base, new, init="distill", corpus=[Path("el.txt"), Path("en.txt")])

    `base` and `new` are anything that `load` takes, and `new` may be any number of edits away. Kept tokens
    keep their rows bit for bit, and the ids in the config and the generation config follow them. If anything
    fails, the model is left as it was.

    - `init="mean"`: each new row is the mean of the old ones, as in transformers.
    - `init="pieces"`: the mean of the rows of the old tokens that spell the new one.
    - `init="fit"`: as "pieces", and then the head's new rows are fitted to about `fit_tokens` of `corpus`.
    - `init="distill"`: the best and the slowest. The new input rows learn to act as their pieces do, and
      the head's are fitted too. `effort` is any positive number, and multiplies the text read and the time.

    `corpus` is anything that `Corpus` takes, and should hold some of the old language too. "fit" and
    "distill" untie a tied head, unless "distill" is given `keep_tied=True`, at some cost in quality.
    The number of rows is rounded up to `multiple_of`. New tokens use up padding rows before any are added.
    """
    torch = require("torch", "model")
    from tokexp.model import meta, tensors

    keep_tied = true_or_false("keep_tied", keep_tied)
    _check_init(init, corpus, effort, keep_tied)
    fit_tokens, multiple_of = whole_number("fit_tokens", fit_tokens), whole_number("multiple_of", multiple_of)
    if multiple_of > MAX_IDS:
        raise TokexpError(f"multiple_of must be at most {MAX_IDS:,}, such as 64, not {multiple_of:,}.")
    given, model = model, tensors.transformer_of(model)
    base, new = load(base), load(new)
    checks.require_match(model, base, "base", whole=True)
    plan = plan_rows(base, new, tensors.empty_rows(model, base.spec.added_by_id))
    old_rows = settings.row_count(model)
    checks.require_workable(model, new, plan)
    rows = tensors.new_row_count(model, plan, multiple_of)
    changes = [
        *settings.updated(model, base, new, plan),
        *tensors.new_tokenizer(given, new),
        *settings.new_sizes(model, old_rows, rows, len(new)),
        checks.stamp(model, base, new, plan.in_place),
    ]
    changes += meta.derived_settings(model, changes)
    base_copy = tensors.shared_copy(model)
    with torch.inference_mode(False):  # tensors made in that mode could never be trained
        if init in ("mean", "pieces") or not plan.pieces:
            changes += tensors.resized(model, plan, rows, use_pieces=init != "mean", untie=False)
            with applied(changes):
                checks.require_same_outputs(base_copy, model, base, new, plan)
        elif init == "fit":
            _resize_and_fit(model, new, plan, rows, changes, corpus, fit_tokens)
        else:
            _resize_and_distill(model, new, plan, rows, changes, corpus, float(effort), keep_tied)
    return given


def _check_init(init: Any, corpus: Any, effort: Any, keep_tied: bool) -> None:
    if not isinstance(init, str) or init not in _INITS:
        raise TokexpError(f"init must be 'mean', 'pieces', 'fit' or 'distill', not {init!r}.")
    if init in ("fit", "distill") and corpus is None:
        raise TokexpError(
            f"init={init!r} needs a corpus: text in the new language, with some of the old one."
        )
    if isinstance(effort, bool) or not isinstance(effort, Real) or not 0 < float(effort) <= _MOST_EFFORT:
        raise TokexpError(
            f"effort must be a number above 0 and at most {_MOST_EFFORT:,}, such as 2, not {effort!r:.80}."
        )
    if effort != 1 and init != "distill":
        raise TokexpError(f"effort has no effect under init={init!r}. Use init='distill', or leave it out.")
    if keep_tied and init == "fit":
        raise TokexpError("init='fit' always unties the head. For keep_tied=True, use init='distill'.")


def _resize_and_fit(
    model: Any, new: Tokenizer, plan: RowPlan, rows: int, changes: list[Assignment], corpus: Any, budget: int
) -> None:
    from tokexp.model import forward, tensors
    from tokexp.model.fit import head, states

    _require_causal(model, "fit")
    length = min(_PASSAGE_TOKENS, forward.context_length(model) or _PASSAGE_TOKENS)
    text = sample.draw(new, plan.pieces, corpus, budget, length)
    layer, was_tied, new_ids = model.get_output_embeddings(), tensors.is_tied(model), list(plan.pieces)
    resized = tensors.resized(model, plan, rows, use_pieces=True, untie=True)
    first_pieces = head.first_pieces(layer, plan)
    with applied([*changes, *resized]), applied(tensors.untied(model)):
        if was_tied:
            _warn_of_untying(model, "fit")
        read = states.read_states(model, text.read, new_ids, forward.start_id(model, new))
        layer.weight.data[new_ids] = head.fitted_rows(layer, first_pieces, new, plan, text, read).to(
            layer.weight
        )


def _resize_and_distill(
    model: Any,
    new: Tokenizer,
    plan: RowPlan,
    rows: int,
    changes: list[Assignment],
    corpus: Any,
    effort: float,
    keep_tied: bool,
) -> None:
    from tokexp.model import tensors
    from tokexp.model.fit import distill, head

    _require_causal(model, "distill")
    if any(each.is_inference() for each in model.parameters()):
        raise TokexpError(
            "init='distill' needs gradients, but the model was made under torch.inference_mode(). Load it "
            "outside of that block."
        )
    text = distill.draw(model, new, plan, corpus, effort)
    table, layer, new_ids = model.get_input_embeddings(), model.get_output_embeddings(), list(plan.pieces)
    unties = tensors.is_tied(model) and not keep_tied
    resized = tensors.resized(model, plan, rows, use_pieces=True, untie=unties)
    # The old rows are taken now, since an edit may have removed some of the new tokens' pieces.
    old_table, first_pieces = table.weight.detach(), head.first_pieces(layer, plan)
    with applied([*changes, *resized]), applied(tensors.untied(model) if unties else []):
        if unties:
            _warn_of_untying(model, "distill")
        inputs, outputs = distill.distilled_rows(model, old_table, first_pieces, new, plan, text, effort)
        table.weight.data[new_ids] = inputs.to(table.weight)
        layer.weight.data[new_ids] = outputs.to(layer.weight)


def _require_causal(model: Any, init: str) -> None:
    from tokexp.model import forward

    forward.require_language_model(model, f"init={init!r}")
    if model.config.is_encoder_decoder:
        raise TokexpError(
            f"init={init!r} learns from plain text, but {type(model).__name__}'s decoder predicts from a "
            "source text too. Use init='pieces', and train on your task."
        )


def _warn_of_untying(model: Any, init: str) -> None:
    cost = model.get_output_embeddings().weight.numel()
    warn(
        f"init={init!r} unties the head from the input embeddings. That adds {cost:,} parameters "
        f"({cost / (model.num_parameters() - cost):.0%}), and sets tie_word_embeddings to False. "
        "To keep it tied, use init='distill' with keep_tied=True."
    )
