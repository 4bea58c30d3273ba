"""A LoRA configuration that also trains the rows of new tokens, and of no others."""

from __future__ import annotations

import inspect
from collections import defaultdict
from typing import TYPE_CHECKING

from tokexp.errors import TokexpError, library_errors, require
from tokexp.model import checks
from tokexp.model.rows import plan_rows
from tokexp.tokenizer import TokenizerLike, load

if TYPE_CHECKING:
    from peft import LoraConfig
    from transformers import PreTrainedModel

    from tokexp.model.tensors import Slot

# By the end of a class's name. PEFT trains and saves such a head only if it is told the task.
_TASKS_WITH_A_NEW_HEAD = {
    "ForSequenceClassification": "SEQ_CLS",
    "ForMultipleChoice": "SEQ_CLS",
    "ForTokenClassification": "TOKEN_CLS",
    "ForQuestionAnswering": "QUESTION_ANS",
}


def lora_config(
    model: PreTrainedModel, base: TokenizerLike, new: TokenizerLike, **options: object
) -> LoraConfig:
    """A `peft.LoraConfig` that also trains the input and output rows of the new tokens, and no old row.

    `model` is a transformers model that `resize_embeddings` has taken from `base` to `new`, with a tied head
    or an untied one. It is not changed. `base` and `new` are tokenizers, or anything that `load` takes.
    `options` are those of `peft.LoraConfig`, such as `r` and `target_modules`.

        model = peft.get_peft_model(model, tokexp.lora_config(model, base, new, r=16))
    """
    require("torch", "train")
    peft = require("peft", "train")
    from tokexp.model import tensors

    if "trainable_token_indices" in options:
        raise TokexpError(
            "lora_config sets trainable_token_indices to the new tokens. Leave that option out."
        )
    if unknown := options.keys() - inspect.signature(peft.LoraConfig).parameters.keys():
        raise TokexpError(
            f"peft.LoraConfig has no option {min(unknown)}. Use its own, such as r or lora_alpha."
        )
    model = tensors.transformer_of(model)
    base, new = load(base), load(new)
    checks.require_match(model, new, "new", whole=True)
    # PEFT cannot train part of a bias.
    tables = [slot for slot in tensors.find_slots(model) if slot.name == "weight" and slot.axis == 0]
    rows = _trained_rows(model, tables, list(plan_rows(base, new).pieces))
    defaults = _task(model) | ({} if "target_modules" in options else _usual_targets(model))
    with library_errors("peft.LoraConfig refuses these options"):
        config = peft.LoraConfig(**defaults | options, trainable_token_indices=rows or None)
    _refuse_old_rows(config, [slot.path for slot in tables])
    return config


def _trained_rows(model: PreTrainedModel, tables: list[Slot], new_ids: list[int]) -> dict[str, list[int]]:
    """For each module that PEFT must be told of, by its name, the rows to train."""
    from tokexp.model import ranges

    if not new_ids:
        return {}
    if any(len(slot.tensor) <= new_ids[-1] for slot in tables):
        raise TokexpError(
            f"The model has no row for the new id {new_ids[-1]:,}. First call "
            "tokexp.resize_embeddings(model, base, new)."
        )
    table = model.get_input_embeddings()
    _require_plain_tying(model, tables)
    # PEFT itself finds the modules that are tied to the input table, and lets them share its trained rows.
    rows = {slot.path: new_ids for slot in tables if slot.tensor is not table.weight}
    rows[next(path for path, module in model.named_modules() if module is table)] = new_ids
    for each in ranges.find(model):
        if inside := [index - each.ids.start for index in new_ids if index in each.ids]:
            rows[f"{each.path}.embedding"] = inside
    return rows


def _require_plain_tying(model: PreTrainedModel, tables: list[Slot]) -> None:
    """PEFT knows one kind of tying, that of the head to the input table, and it goes by the config."""
    from tokexp.model import tensors

    table, head, is_tied = model.get_input_embeddings(), model.get_output_embeddings(), tensors.is_tied(model)
    sharers: dict[int, dict[object, str]] = defaultdict(dict)  # for each matrix, its modules and their names
    for slot in tables:
        sharers[id(slot.tensor)][slot.module] = slot.path
    for modules in sharers.values():
        if len(modules) > 1 and not (table in modules and (is_tied or head is None)):
            raise TokexpError(
                f"{type(model).__name__} shares one matrix among {', '.join(modules.values())}, and PEFT can "
                "keep only a head and the input table in step. Train this model without PEFT."
            )
    if head is not None and is_tied != bool(getattr(model.config, "tie_word_embeddings", False)):
        advice = f"Set model.config.tie_word_embeddings = {is_tied}."
        if not tensors.can_untie(model):
            advice = "Resize it with keep_tied=True, or train without PEFT."
        raise TokexpError(
            f"The model's head is {'' if is_tied else 'not '}tied to its input table, but its config says "
            f"otherwise, and PEFT would believe that. {advice}"
        )


def _task(model: PreTrainedModel) -> dict[str, str]:
    for ending, task in _TASKS_WITH_A_NEW_HEAD.items():
        if any(kind.__name__.endswith(ending) for kind in type(model).__mro__):
            return {"task_type": task}
    if model.can_generate() and model.main_input_name == "input_ids":
        return {"task_type": "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"}
    return {}


def _usual_targets(model: PreTrainedModel) -> dict[str, object]:
    """PEFT's choice for the architecture, which it fails to apply to a mixture of experts unless told."""
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as USUAL_TARGETS

    targets = {"target_modules": USUAL_TARGETS.get(model.config.model_type, "all-linear")}
    # Mamba's fused kernel reads the weight of out_proj itself, so PEFT refuses an adapter there.
    is_mamba = any(path.endswith(".conv1d") for path, _ in model.named_modules())
    return targets | ({"exclude_modules": ["out_proj"]} if is_mamba else {})


def _refuse_old_rows(config: LoraConfig, paths: list[str]) -> None:
    from peft.tuners.tuners_utils import check_target_module_exists

    for path in paths:
        # Saving a module's parent trains the module too.
        is_saved = any(f".{name}." in f".{path}." for name in config.modules_to_save or ())
        with library_errors("target_modules must be names of modules, or a regular expression"):
            is_target = bool(config.target_modules and check_target_module_exists(config, path))
        if is_saved or is_target:
            option = "modules_to_save" if is_saved else "target_modules"
            raise TokexpError(
                f"{option} names {path}, which would train the old tokens' rows too. Leave it out, since the "
                "new rows are trained already. To train all rows, use peft.LoraConfig itself."
            )
