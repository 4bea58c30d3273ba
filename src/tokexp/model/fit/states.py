"""One pass of the frozen model over a sample: all that fitting the head needs to know about the rest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tokexp.errors import TokexpError
from tokexp.model import forward
from tokexp.model.fit.sample import Ids
from tokexp.util.progress import progress

_BATCH_TOKENS = 1_024


class Finish(NamedTuple):
    """What a model does to its head's output: Cohere and Granite scale it, and Gemma 2 caps it."""

    scale: float
    cap: float | None

    def __call__(self, raw: Any) -> Any:
        return self.scale * raw if self.cap is None else self.cap * torch.tanh(self.scale / self.cap * raw)


class States(NamedTuple):
    hidden: Any  # what the head reads, at each position
    old_mass: Any  # the log-sum-exp of the logits that fitting leaves alone
    finish: Finish


def read_states(model: Any, passages: Sequence[Ids], new_ids: Sequence[int], start: int) -> States:
    head, seen, finish = model.get_output_embeddings(), [], None
    pending = [forward.Window(at, ids.tolist()) for at, ids in enumerate(passages)]
    hidden, old_mass = {}, {}
    with (
        forward.frozen(model),
        head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])),
        progress("Reading the corpus", " tokens", total=sum(map(len, passages))) as bar,
    ):
        for batch in forward.batches(pending, _BATCH_TOKENS):
            logits = forward.logits_of(model, batch, start)
            if len(seen) != 1 or seen[0].shape[:-1] != logits.shape[:-1]:
                raise _unusual_head(model)
            inputs = seen.pop()
            finish = finish or _finish(model, head.forward(inputs[0, :8]), logits[0, :8])
            logits[..., new_ids] = -torch.inf
            for row, window in enumerate(batch):
                hidden[window.document] = inputs[row, : len(window.ids)].float()
                old_mass[window.document] = logits[row, : len(window.ids)].float().logsumexp(-1)
                bar.update(len(window.ids))
    assert finish is not None
    order = range(len(passages))
    states = States(
        torch.cat([hidden[at] for at in order]), torch.cat([old_mass[at] for at in order]), finish
    )
    if not states.old_mass.isfinite().all():
        raise TokexpError(
            f"The model's logits are not finite in {model.dtype}. Check its weights, or use float32."
        )
    return states


def _finish(model: Any, raw: Any, logits: Any) -> Finish:
    """Configs name the scale in many ways, so it is measured, and the result checked."""
    config, raw, logits = model.config.get_text_config(), raw.float(), logits.float()
    cap = getattr(config, "final_logit_softcapping", None) or getattr(config, "logits_soft_cap", None)
    uncapped = cap * torch.atanh(logits / cap) if cap else logits
    finish = Finish(float((uncapped / raw).nanmedian()), cap or None)
    if (finish(raw) - logits).norm() > 0.02 * logits.norm():
        raise _unusual_head(model)
    return finish


def _unusual_head(model: Any) -> TokexpError:
    return TokexpError(
        f"tokexp cannot follow how {type(model).__name__} makes logits from its head. Use init='pieces'."
    )
