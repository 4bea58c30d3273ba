"""The two methods that recovery.py sets beside `init="distill"`. Each learns one free row for each token.

They start from `init="pieces"`, and run on distill's own reader, so that neither pays more for a token.
"""

import random
import time
from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import nn

import tokexp
from tokexp.model import forward
from tokexp.model.fit import course, head, inputs, reader, sample, states
from tokexp.model.rows import plan_rows

INPUT_RATE, OUTPUT_RATE = 0.02, 0.003
# The share of its time that last_layer leaves for the head, and about how fast the head's fit reads.
HEAD_SHARE, HEAD_TOKENS_PER_SECOND = 0.3, 250


def descend(
    groups: list[dict[str, Any]], batches: list[Any], loss_of: Callable[[Any], Any], end: float
) -> None:
    """Adam, with rates that fall to zero as the CPU clock reaches `end`."""
    adam, began = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True), time.process_time()
    rates, parameters = [group["lr"] for group in groups], [group["params"][0] for group in groups]
    random.Random(0).shuffle(batches)
    for batch in cycle(batches):
        if (left := (end - time.process_time()) / (end - began)) <= 0:
            return
        for group, rate in zip(adam.param_groups, rates, strict=True):
            group["lr"] = rate * left
        adam.zero_grad()
        with torch.enable_grad():
            loss_of(batch).backward(inputs=parameters)
        adam.step()


def resized(model: Any, base: Any, new: Any) -> tuple[Any, list[int]]:
    """Resize from the pieces, and untie the head, as distill does."""
    tokexp.resize_embeddings(model, base, new)
    layer, plan = model.get_output_embeddings(), plan_rows(base, new)
    layer.weight = nn.Parameter(layer.weight.detach().clone())
    return plan, list(plan.pieces)


def next_token(model: Any, base: Any, new: Any, corpus: list[str], seconds: float) -> None:
    """Next-token training of the new input and output rows, through the frozen model."""
    end = time.process_time() + seconds
    plan, new_ids = resized(model, base, new)
    table, layer = model.get_input_embeddings().weight.data, model.get_output_embeddings().weight.data
    rows_in, rows_out, start = (
        nn.Parameter(table[new_ids]),
        nn.Parameter(layer[new_ids]),
        forward.start_id(model, new),
    )
    text = sample.draw(new, new_ids, corpus, 500_000, 192)
    finish = states.read_states(model, [text.read[0][:8]], new_ids, start).finish
    batches = list(forward.batches([forward.Window(0, ids.tolist()) for ids in text.read], 384))
    with reader.reading(model, list(plan.pieces), start) as read:

        def loss_of(batch: list[forward.Window]) -> Any:
            passages = [list(window.ids) for window in batch]
            hidden, old_mass = course.read(read, finish, rows_in, course.Batch(passages, None))
            true = torch.from_numpy(np.concatenate(passages))
            columns = read.column[true]
            true_rows = torch.where(columns[:, None] >= 0, rows_out[columns], layer[true])
            log_total = torch.logaddexp(old_mass, finish(hidden @ rows_out.T).logsumexp(1))
            return (log_total - finish((hidden * true_rows).sum(1))).mean()

        groups = [{"params": [rows_in], "lr": INPUT_RATE}, {"params": [rows_out], "lr": OUTPUT_RATE}]
        descend(groups, batches, loss_of, end)
    table[new_ids], layer[new_ids] = rows_in.detach(), rows_out.detach()


def last_layer(model: Any, base: Any, new: Any, corpus: list[str], seconds: float) -> None:
    """Our version of Token Distillation (Dobler et al.): squared error on the last layer's states.

    That gives input rows only, so the head's then come from the fit of `init="fit"`, on the same clock.
    """
    end = time.process_time() + (1 - HEAD_SHARE) * seconds
    plan, new_ids = resized(model, base, new)
    table, layer = model.get_input_embeddings().weight.data, model.get_output_embeddings()
    rows, start = nn.Parameter(table[new_ids]), forward.start_id(model, new)
    text = sample.draw(new, new_ids, corpus, round(HEAD_SHARE * seconds * HEAD_TOKENS_PER_SECOND), 192)
    lessons = sorted(inputs.lessons(text.counted, plan, 1_000)[:10_000], key=lambda each: len(each.teacher))
    with reader.reading(model, new_ids, start) as read:

        def loss_of(batch: list[inputs.Lesson]) -> Any:
            old_ids, ids = (
                read.padded([each.teacher for each in batch]),
                read.padded([e.student for e in batch]),
            )
            with torch.no_grad():
                taught = read.states(old_ids, table[old_ids])
            found = read.states(ids, read.looked_up(ids, rows))
            errors = [
                found[at, 1 : len(each.ends) + 1] - taught[at, each.ends] for at, each in enumerate(batch)
            ]
            return torch.cat(errors).square().mean()

        batches = [lessons[at : at + 14] for at in range(0, len(lessons), 14)]
        descend([{"params": [rows], "lr": INPUT_RATE}], batches, loss_of, end)
    table[new_ids] = rows.detach()
    with reader.reading(model, new_ids, start) as read, read.precision():
        seen = states.read_states(model, text.read, new_ids, start)
    layer.weight.data[new_ids] = head.fitted_rows(
        layer, head.first_pieces(layer, plan), new, plan, text, seen
    )


METHODS = {"next-token": next_token, "last-layer": last_layer}
