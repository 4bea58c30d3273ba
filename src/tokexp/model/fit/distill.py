"""`init="distill"`: the input rows learn from their pieces, and then both kinds of row from the next token.

1. `inputs.distill_inputs` gives the input rows their meaning.
2. The model reads a little text with them, and the head's rows are fitted to its states.
3. It reads the rest. After each batch, the head's rows learn from a draw of all the recent states. Where
   most tokens are new, the next-token loss also goes back through the frozen model to the input rows.

A tied row cannot be the best for both uses. It starts as the head's, after step 2, and most of step 1 then
follows, with the head's loss and a `Restraint` added to hold it in place.

The work is a fixed count of tokens, never a time, so that a second run gives the same rows.
"""

from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from tokexp.model import forward, tensors
from tokexp.model.fit import sample
from tokexp.model.fit.course import Batch, Belief, Course, Memory, read
from tokexp.model.fit.head import OutputRows, Targets, biases
from tokexp.model.fit.inputs import InputRows, distill_inputs
from tokexp.model.fit.openings import Openings
from tokexp.model.fit.reader import reading
from tokexp.model.fit.restraint import Restraint
from tokexp.model.fit.sample import Sample
from tokexp.model.fit.states import read_states
from tokexp.model.rows import RowPlan
from tokexp.tokenizer import Tokenizer
from tokexp.util.progress import progress

# Chosen with SmolLM2-135M, on held-out Greek and English. The first three are for an effort of 1.
_READ_TOKENS = 60_000
_INPUT_WORK = 65_000  # in tokens passed once through the whole model
_SPARED_WORK = 75_000  # what step 3 saves without a backward pass, which then goes to step 1
_PASSAGE_TOKENS, _BATCH_TOKENS = 192, 384
_MOSTLY_NEW = 0.4  # with a smaller share of new tokens, next-token loss tells the input rows mostly noise
_WARM_SHARE = 0.15  # of the batches, for step 2
_MOST_EPOCHS = 3
_TIED_FIRST = 0.3  # of step 1's work, which comes before step 2 when the head stays tied
_FEWEST_TIED_BATCHES = 60  # each change of a tied row changes the states, and the two take time to settle
_WHITENING_STATES = 10_000
_HEAD_STEPS, _LAST_PACE = 60, 0.3


def draw(model: Any, tok: Tokenizer, plan: RowPlan, corpus: Any, effort: float) -> Sample:
    """The text to learn from."""
    length = min(_PASSAGE_TOKENS, forward.context_length(model) or _PASSAGE_TOKENS)
    return sample.draw(
        tok, plan.pieces, corpus, max(length, round(effort * _READ_TOKENS)), length, varied=True
    )


def distilled_rows(
    model: Any, old_table: Any, first: Any, tok: Tokenizer, plan: RowPlan, text: Sample, effort: float
) -> tuple[Any, Any]:
    """The new input and output rows for `model`, which is resized and now has the pieces' means in both.

    `old_table` is its input table from before, and `first` has the old head's row for each first piece.
    """
    new_ids, start, tied = list(plan.pieces), forward.start_id(model, tok), tensors.is_tied(model)
    finish = read_states(model, [text.read[0][:8]], new_ids, start).finish
    head_start = model.get_output_embeddings().weight.detach()[new_ids].float()
    ordinary = [ids for ids, is_old in zip(text.read, text.is_old, strict=True) if not is_old]
    mostly_new = bool(np.isin(np.concatenate(ordinary), new_ids).mean() >= _MOSTLY_NEW)
    # A tied row's changes for the head also change what the model reads, so those must be followed back.
    backward = mostly_new or tied
    with reading(model, new_ids, start) as reader:
        inputs = InputRows(reader.table.weight.detach()[new_ids].float(), old_table, tok, plan)
        work = effort * (_INPUT_WORK + (0 if backward else _SPARED_WORK))
        openings, early = Openings(reader), work * (_TIED_FIRST if tied else 1)
        distill_inputs(reader, inputs, old_table, plan, text.counted, early, [openings.loss])

        batches = _batches(text, round(effort * _READ_TOKENS), _FEWEST_TIED_BATCHES if tied else 1)
        warm = max(1, round(_WARM_SHARE * len(batches)))
        targets, distilled = Targets(tok, new_ids, text, reader.device), inputs().detach()
        memory = Memory(len(targets.true), head_start.shape[1])
        with progress("Fitting the new rows", " batches", total=len(batches)) as bar:
            for batch in batches[:warm]:
                memory.add(*read(reader, finish, distilled, batch), batch.positions)
                bar.update()
            hidden = memory.draw(_WHITENING_STATES, targets.random, reader.device)[0]
            bias = biases(model.get_output_embeddings(), new_ids)
            outputs = OutputRows(head_start, bias, first, tok, plan, text, hidden, finish)
            belief = None if mostly_new else _belief(model, first, plan, text)
            course = Course(reader, inputs, outputs, targets, memory, finish=finish, belief=belief, tied=tied)
            course.fit_head(_HEAD_STEPS, pace=1.0)
            losses = [openings.loss]
            if course.tied:
                losses.append(Restraint(reader, finish, distilled, bias, text.old).loss)
                held = [course.head_loss, *losses]
                distill_inputs(reader, course.tied, old_table, plan, text.counted, work - early, held)
            course.learn(batches[warm:], bar, losses, backward=backward)
            if not tied:
                course.fit_head(_HEAD_STEPS, _LAST_PACE)
        return course.rows()


def _batches(text: Sample, budget: int, fewest: int) -> list[Batch]:
    """The passages to read, in random order. A corpus that is smaller than `budget` is read again."""
    firsts = np.cumsum([0, *map(len, text.read)])
    batches = []
    for language in (False, True):  # apart, since the old language's batches need no backward pass
        passages = [
            forward.Window(at, ids.tolist())
            for at, ids in enumerate(text.read)
            if text.is_old[at] == language
        ]
        for group in forward.batches(passages, _BATCH_TOKENS):
            positions = [np.arange(firsts[each.document], firsts[each.document + 1]) for each in group]
            batches.append(Batch([list(each.ids) for each in group], np.concatenate(positions)))
    shuffled = [batches[at] for at in np.random.default_rng(0).permutation(len(batches))]
    count = round(len(batches) * np.clip(budget / firsts[-1], 1, _MOST_EPOCHS))
    return list(islice(cycle(shuffled), max(fewest, count)))


def _belief(model: Any, first_rows: Any, plan: RowPlan, text: Sample) -> Belief:
    """How often a first piece goes on to be each new token is counted in all of the sample."""
    head, new_ids = model.get_output_embeddings(), list(plan.pieces)
    counts = np.bincount(np.concatenate(text.counted), minlength=len(head.weight)) + 0.5
    firsts = np.array([pieces[0] if pieces else plan.old_size for pieces in plan.pieces.values()])
    begun = np.bincount(firsts, counts[new_ids], minlength=plan.old_size + 1).astype(np.float64)
    begun[list(plan.kept)] += counts[list(plan.kept.values())]
    goes_on = counts[new_ids] / begun[firsts] * (firsts < plan.old_size)
    # A removed piece's bias is gone, and the new token's own, the mean of its pieces', stands in.
    with_bias = [plan.kept.get(first, index) for first, index in zip(firsts.tolist(), new_ids, strict=True)]
    return Belief(first_rows, biases(head, with_bias), torch.from_numpy(goes_on).to(first_rows))
