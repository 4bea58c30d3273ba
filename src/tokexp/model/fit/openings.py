"""Keeping the new input rows fit to open a text.

A model gives the first position of a text a state that is far larger than any other, and later positions
park their spare attention on it: the "attention sink". Old rows bring that state about, but a row that
learns only after a start token can lose the ability. Where the tokenizer adds no BOS, a prompt that opens
with such a row is then continued with nonsense.
"""

from typing import Any

import numpy as np
import torch

from tokexp.model.fit.reader import Reader

# Chosen with SmolLM2-135M, on Greek.
_DEPTH = 0.5  # the share of the layers by which the large state has formed
_OLD_ROWS, _NEW_ROWS = 64, 24  # how many are tried: once, and at each step
_RETRIED, _FAR_SHORT = 12, 0.2  # this many that fall short by this much, in logarithms, are tried again
_WEIGHT = 0.05


class Openings:
    """A loss on the new rows, which is zero if each leaves as large a first state as old rows do."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.random, self.depth = reader, np.random.default_rng(0), reader.depth(_DEPTH)
        old_ids = self._some(torch.where(reader.column < 0)[0], _OLD_ROWS)
        self.least = self._log_sizes(old_ids, reader.table.weight.detach()[old_ids].float()).quantile(0.1)
        self.new_ids = torch.where(reader.column >= 0)[0]
        self.failed = self.new_ids[:0]

    def loss(self, new_rows: Any) -> Any:
        ids = torch.cat([self.failed, self._some(self.new_ids, _NEW_ROWS)])
        shortfalls = (self.least - self._log_sizes(ids, self.reader.looked_up(ids, new_rows))).relu()
        self.failed = ids[shortfalls > _FAR_SHORT][-_RETRIED:]
        return _WEIGHT * shortfalls.square().mean()

    def _some(self, ids: Any, count: int) -> Any:
        return ids[self.random.choice(len(ids), min(count, len(ids)), replace=False)]

    def _log_sizes(self, ids: Any, rows: Any) -> Any:
        """The logarithm of the state's length, for each token as a text of its own."""
        states = self.reader.states(ids[:, None], rows[:, None], self.depth)
        return states[:, 0].norm(dim=1).clamp(min=1e-12).log()
