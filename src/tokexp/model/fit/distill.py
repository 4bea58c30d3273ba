"""`init="distill"`: the base model teaches its own new rows.

1. The teacher reads short windows in the old tokens, and the student in the new ones, through the lower
   layers. The input rows learn to leave the teacher's states.
2. If the model has a head, the student reads a little text, and the head's rows learn from its states.
3. Both read whole examples through the whole model. The input rows learn from the last states, the final
   outputs and the head's loss, while the head's rows learn from all the recent states.
4. After a move to another tokenizer, the rows that spell removed tokens learn to read and to write them.
   This comes last, since a corpus that lacks those tokens would undo it.

A tied row gives up some directions to the head, so most of step 1 then comes after step 2.
`init="fit"` is steps 2 and 3 for the head alone.
"""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tokexp.errors import TokexpError
from tokexp.model import tensors
from tokexp.model.fit import removed, student
from tokexp.model.fit.examples import FORWARD
from tokexp.model.fit.run import Run
from tokexp.model.fit.sample import Sample
from tokexp.model.fit.schedule import Schedule
from tokexp.model.fit.trainer import HEAD_STEP_WORK, Trainer
from tokexp.model.outputs import Outputs, outputs_for
from tokexp.model.rows import RowPlan
from tokexp.tokenizer import Tokenizer
from tokexp.util.progress import progress

# At an effort of 1. A model with fewer parameters than the second reads more, by up to the third.
_WORK, _PARAMETERS, _MOST_GAIN = 170_000, 135e6, 10
_WORK_PER_TOKEN = 1_500  # A few tokens need no more than this each.
_TIED_WORK = 0.88  # A whole language's tied rows make each step slower, so it takes fewer.
_WARM_SHARE, _TIED_FIRST = 0.08, 0.3  # of the batches of step 3 and of step 1, which come before step 2's fit
_HEAD_STEPS = 60


class Options(NamedTuple):
    effort: float
    fit_tokens: int | None  # set for init="fit"
    checkpoints: Path | None


def should_untie(model: nn.Module, plan: RowPlan, text: Sample, init: str, keep_tied: bool | None) -> bool:
    """Whether the head gets rows of its own. A model that cannot be trained so is refused."""
    outputs = outputs_for(model)
    if init == "fit" and outputs.head is None:
        raise TokexpError(
            f"init='fit' trains the head that predicts tokens, and {type(model).__name__} has none. "
            "Use init='distill'."
        )
    if init == "distill" and any(each.is_inference() for each in model.parameters()):
        raise TokexpError(
            "init='distill' needs gradients, but the model was made under torch.inference_mode(). Load it "
            "outside of that block."
        )
    if outputs.head is None or not tensors.is_tied(outputs.model):
        return False
    if keep_tied is None and init == "distill":
        is_much = text.is_language or plan.is_foreign
        return is_much and outputs.kind == "causal" and tensors.can_untie(outputs.model)
    return not keep_tied


@torch.no_grad()
def train_rows(
    base_model: nn.Module,
    model: nn.Module,
    base: Tokenizer,
    new: Tokenizer,
    plan: RowPlan,
    text: Sample,
    options: Options,
) -> None:
    """Train the rows `text.trained` of `model`, which is `base_model` resized."""
    effort, fit_tokens, checkpoints = options
    head_only, old_ids = fit_tokens is not None, {index: [old] for old, index in plan.kept.items()}
    spellings = {index: plan.pieces.get(index, old_ids.get(index, [])) for index in text.trained}
    with student.frozen_copies(base_model, model) as (teacher, reader):
        if not teacher.final([teacher.example(base, "One, two.")])[0].isfinite().all():
            raise TokexpError("The model's outputs are not finite. Check its weights, or load it in float32.")
        scale = student.batch_scale(reader)
        is_tied = tensors.is_tied(reader.model)
        is_move = plan.is_foreign and reader.kind == "causal" and not (is_tied or head_only)
        share = _TIED_WORK if text.is_language and is_tied else 1
        tokens = len(spellings) + is_move * (len(base) - len(plan.kept))
        work = fit_tokens or share * scale * effort * _work(reader, tokens)
        inputs = _digest(teacher, reader, new, text, [work, scale, head_only]) if checkpoints else ""
        with progress("Training the new rows", " tokens", total=round(work), smoothing=0.05) as bar:
            run = Run(bar, scale, checkpoints, inputs)
            steps = Schedule(teacher, base, new, text, work, run, head_only, is_move)
            trainer = Trainer(reader, spellings, steps, run)
            _run_stages(trainer)
            _write_rows(trainer, model)
            if is_move:
                removed.teach_spellings(trainer, plan)
            run.save()


def _write_rows(trainer: Trainer, model: nn.Module) -> None:
    inner = tensors.transformer_of(model)
    for layer, rows in (
        (inner.get_input_embeddings, None if trainer.plan.head_only else trainer.inputs),
        (inner.get_output_embeddings, trainer.both or trainer.outputs),
    ):
        if rows is not None:
            layer().weight.data[trainer.plan.text.trained] = rows().to(layer().weight)


def _run_stages(trainer: Trainer) -> None:
    steps, bar, has_head = trainer.plan, trainer.run.bar, trainer.has_head
    first = round(_TIED_FIRST * len(steps.shallow)) if trainer.tied else len(steps.shallow)
    warm = has_head * max(1, round(_WARM_SHARE * len(steps.whole)))
    head_steps = has_head * min(_HEAD_STEPS, 10 * len(steps.whole))
    last_steps = head_steps * (3 if steps.head_only else not trainer.tied)
    work = steps.shallow_cost.of(steps.shallow) + steps.whole_cost.of(steps.whole[warm:])
    reading = FORWARD.of(steps.whole[:warm] + steps.old)
    bar.total = bar.n + round(
        work + steps.spelling_work + reading + (head_steps + last_steps) * HEAD_STEP_WORK
    )

    trainer.train(steps.shallow[:first], shallow=True)
    if has_head:
        trainer.start_head(steps.whole[:warm])
        trainer.train_head(head_steps, 1.0)
    trainer.train(steps.shallow[first:], shallow=True)
    trainer.train(steps.whole[warm:], shallow=False)
    if last_steps:
        trainer.train_head(last_steps, 1.0 if steps.head_only else 0.3)


def _work(model: Outputs, tokens: int) -> float:
    tables = [each for each in model.model.modules() if isinstance(each, nn.Embedding)]
    outside = {id(each.weight) for each in (*tables, model.head) if each is not None}
    layers = sum(each.numel() for each in model.model.parameters() if id(each) not in outside)
    # A token passes through the encoder or the decoder, and never both.
    used = layers / (1 + (model.kind == "seq2seq")) + (model.head.weight.numel() if model.head else 0)
    return min(_WORK * min(_MOST_GAIN, max(1, _PARAMETERS / max(1, used))), _WORK_PER_TOKEN * tokens)


def _digest(teacher: Outputs, model: Outputs, new: Tokenizer, text: Sample, options: list[float]) -> str:
    """A hash of all that decides the result. Of each weight it reads a thousand numbers."""
    digest = hashlib.sha256(
        json.dumps([text, new.spec.tokens, options, tensors.is_tied(model.model)]).encode()
    )
    digest.update(new.encode_batch(text.passages).ids.tobytes() + new.spec.merges.tobytes())
    weights: list[Tensor] = [*teacher.whole.parameters(), *model.whole.parameters()]
    for weight in filter(lambda each: not each.is_meta, weights):
        digest.update(weight.flatten()[:: weight.numel() // 1_000 + 1].float().cpu().numpy().tobytes())
    return digest.hexdigest()
