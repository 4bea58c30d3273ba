"""Keeping tied rows from being predicted in the old language.

What a tied row learns as an input also moves its logits, by much and in directions that the sample does not
show. Unchecked, new tokens then win at one position in seven of English. Losing on the states that were read
does not carry over to others, so each row must instead lose by many times the spread of its logit.
"""

from collections.abc import Sequence
from typing import Any

import torch

from tokexp.model import forward
from tokexp.model.fit.course import Batch, read
from tokexp.model.fit.reader import Reader
from tokexp.model.fit.sample import Ids, first_passages
from tokexp.model.fit.states import Finish

# Chosen with SmolLM2-135M, on held-out Greek and English.
_OLD_TOKENS, _BATCH_TOKENS = 4_000, 384
_SPREADS, _MARGIN, _LOGIT_WEIGHT = 9.0, 5.0, 0.01  # so many spreads, because a logit's tails are heavy
_FREE_LENGTH, _LENGTH_WEIGHT = 1.1, 0.3  # the first is relative to an old row's length


class Restraint:
    """A loss on tied rows that grow long, or that could be predicted in the `old` passages."""

    def __init__(self, reader: Reader, finish: Finish, rows: Any, bias: Any, old: Sequence[Ids]) -> None:
        old_ids = torch.where(reader.column < 0)[0]
        some_old = reader.table.weight.detach()[old_ids[:: max(1, len(old_ids) // 4_096)]].float()
        self.length, self.scale, self.bias = some_old.norm(dim=1).median(), finish.scale, bias
        windows = [forward.Window(0, ids.tolist()) for ids in first_passages(list(old), _OLD_TOKENS)]
        # A logit, less the old tokens' mass, is the product of these with the row and -1.
        terms = [
            torch.column_stack(read(reader, finish, rows, Batch([list(each.ids) for each in group], None)))
            for group in forward.batches(windows, _BATCH_TOKENS)
        ]
        self.moments = (torch.cat(terms).mean(0), torch.cat(terms).T.cov(correction=0)) if terms else None

    def loss(self, new_rows: Any) -> Any:
        loss = _LENGTH_WEIGHT * (new_rows.norm(dim=1) / self.length - _FREE_LENGTH).relu().square().mean()
        if self.moments is None:
            return loss
        mean, covariance = self.moments
        factors = torch.column_stack([self.scale * new_rows, -new_rows.new_ones(len(new_rows))])
        spread = ((factors @ covariance) * factors).sum(1).clamp(min=1e-6).sqrt()
        highest = factors @ mean + self.scale * self.bias + _SPREADS * spread
        return loss + _LOGIT_WEIGHT * (highest + _MARGIN).relu().square().mean()
