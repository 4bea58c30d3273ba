"""Training the head's rows to predict tokens.

The states that the head reads are kept, so most of this needs no pass through the model.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tokexp.errors import TokexpError
from tokexp.model.fit.sample import Ids
from tokexp.model.outputs import Outputs
from tokexp.tokenizer import Tokenizer

_KEPT_STATES = 80_000
_LIKELY_TOKENS = 2_048  # untrained tokens through which a gradient passes
_SMOOTHING = {True: 0.85, False: 0.3}  # the followers' share of a target, in a new language and otherwise
_FOLLOWER_WEIGHTS, _DRAWS, _HALF_TRUST = (0.2, 0.25, 0.55), 8, 3
_DRAWN_ROWS = 2_048  # With more trained rows than this, each step scores a sample of them.
NO_CONTEXT = -1


class Positions(NamedTuple):
    """Places at which the head predicts a token."""

    hidden: Tensor
    rest: Tensor  # the log-sum-exp of the untrained tokens' logits
    ids: Tensor  # the true token, the one before it and the one before that, or NO_CONTEXT for those two


class ReplayBuffer(nn.Module):
    """The latest positions, in a ring of fixed size that is kept off the model's device."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        size = min(size, _KEPT_STATES)
        self.hidden = nn.Buffer(torch.zeros(size, width, dtype=torch.bfloat16))
        self.rest = nn.Buffer(torch.zeros(size, dtype=torch.float32))
        self.ids, self.added = nn.Buffer(torch.zeros(size, 3, dtype=torch.long)), nn.Buffer(torch.tensor(0))

    def __len__(self) -> int:
        return min(int(self.added), len(self.ids))

    def add(self, positions: Positions) -> None:
        where = (self.added + torch.arange(len(positions.ids))) % max(1, len(self.ids))
        for kept, values in zip((self.hidden, self.rest, self.ids), positions, strict=True):
            kept[where] = values.detach().to(kept)
        self.added += len(where)

    def draw(self, count: int, random: np.random.Generator, device: torch.device) -> Positions:
        where = random.choice(len(self), size=min(count, len(self)), replace=False)
        return Positions(self.hidden[where].to(device).float(), self.rest[where].to(device), self.ids[where])


class Followers:
    """What follows the same last four bytes, last token and last two tokens elsewhere in the corpus.

    The model can read only a little of a corpus. Mixing these into its targets brings in the rest.
    """

    def __init__(
        self, tok: Tokenizer, passages: Sequence[Sequence[int]], start: int, is_language: bool
    ) -> None:
        self.smoothing = _SMOOTHING[is_language]
        tails = np.array([tok.spec.token_bytes(index)[-4:] for index in range(len(tok))], dtype=object)
        self.tails, self.size = np.unique(tails, return_inverse=True)[1], len(tok)
        following, last, before = (
            np.array(
                [index for ids in passages for index in ([start] * by + list(ids))[: len(ids)]], np.int64
            )
            for by in range(3)
        )
        keys = self._keys(last, before).T.ravel()
        order = np.argsort(keys, kind="stable")
        self.keys, self.following = keys[order], np.append(np.tile(following, 3)[order], 0)

    def _keys(self, last: Ids, before: Ids) -> Ids:
        return np.column_stack([self.tails[last], self.size + last, (2 + last) * self.size + before])

    def targets(self, ids: Ids, random: np.random.Generator) -> tuple[Ids, np.ndarray]:
        """For each position, the true token and some followers, with shares of the target that sum to 1."""
        keys = self._keys(ids[:, 1], ids[:, 2])
        first = np.searchsorted(self.keys, keys)
        count = (np.searchsorted(self.keys, keys + 1) - first) * (ids[:, 1:2] != NO_CONTEXT)
        drawn = first[..., None] + (random.random((*first.shape, _DRAWS)) * count[..., None]).astype(np.int64)
        trust = self.smoothing * np.array(_FOLLOWER_WEIGHTS) / _DRAWS * count / (count + _HALF_TRUST)
        shares = np.column_stack([np.full(len(ids), 1 - self.smoothing), trust.repeat(_DRAWS, axis=1)])
        tokens = np.column_stack([ids[:, 0], self.following[drawn].reshape(len(ids), 3 * _DRAWS)])
        return tokens, shares / shares.sum(1, keepdims=True)


class Logits:
    """How a model makes logits from its head's states."""

    def __init__(self, model: Outputs, tok: Tokenizer) -> None:
        assert model.head is not None
        self.weight = model.head.weight
        # Cohere and Granite scale the head's output, Gemma 2 caps it, and BART adds a bias of its own.
        # Configs name these in many ways, so they are measured, and the result is checked.
        config = model.config
        self.cap = getattr(config, "final_logit_softcapping", None) or getattr(
            config, "logits_soft_cap", None
        )
        probe = model.example(tok, "One, two.", "Three, four.")
        logits = model.final([probe])[0].to(self.weight.device, torch.float32)
        raw = self.product(model.states([probe])[0][-len(logits) :], self.weight)[:, : logits.shape[1]]
        uncapped = self.cap * torch.atanh((logits / self.cap).clamp(-0.9999, 0.9999)) if self.cap else logits
        spread, raw_spread = uncapped - uncapped.mean(0), raw - raw.mean(0)
        self.scale = float((spread * raw_spread).sum() / raw_spread.square().sum())
        unused = (0, len(self.weight) - logits.shape[1])  # Some models cut off their padding rows' logits.
        self.bias = nn.functional.pad((uncapped - self.scale * raw).mean(0), unused, value=-1e4)
        if not (self.finish(raw, slice(logits.shape[1])) - logits).norm() <= 0.02 * logits.norm():
            raise TokexpError(
                f"tokexp cannot follow how {type(model.model).__name__} makes logits from its head. "
                "Use init='pieces'."
            )

    def __call__(self, hidden: Tensor, ids: Tensor | slice = slice(None)) -> Tensor:
        return self.finish(self.product(hidden, self.weight[ids]), ids)

    def product(self, hidden: Tensor, rows: Tensor) -> Tensor:
        return nn.functional.linear(hidden.to(rows), rows).float()

    def finish(self, raw: Tensor, ids: Tensor | slice) -> Tensor:
        """The logits of these tokens, from the products of states and rows."""
        logits = torch.add(self.bias[ids], raw, alpha=self.scale)
        return self.cap * torch.tanh(logits / self.cap) if self.cap else logits


class Head:
    """A model's head, with other rows for the trained tokens."""

    def __init__(self, logits: Logits, trained: Sequence[int], followers: Followers, counts: Ids) -> None:
        """`counts` says how often the corpus has each trained token."""
        self.logits, self.weight, self.followers = logits, logits.weight, followers
        self.trained = torch.tensor(trained, device=self.weight.device)
        chances = _DRAWN_ROWS * np.maximum(1 / len(counts), counts / max(1, counts.sum()))
        self.chances = torch.tensor(chances.clip(max=1), dtype=torch.float32, device=self.weight.device)
        self.column = torch.full((len(self.weight),), -1, device=self.weight.device)
        self.column[self.trained] = torch.arange(len(trained), device=self.weight.device)

    def positions(self, hidden: Tensor, ids: Tensor) -> Positions:
        hidden = hidden.to(self.weight.device)
        with torch.no_grad():
            logits = self.logits(hidden)
            logits[:, self.trained] = -torch.inf
            largest = logits.amax(1, keepdim=True)
            shares = logits.sub_(largest).exp_()
            total = shares.sum(1, keepdim=True)
        rest = (largest + total.log())[:, 0]
        if hidden.requires_grad:
            # A log-sum-exp's gradient is that of its logits, each weighted by its share, and few have any.
            likely = shares.div_(total).sum(0).topk(min(_LIKELY_TOKENS, shares.shape[1])).indices
            logits = self.logits(hidden, likely)
            rest = rest + (shares[:, likely] * (logits - logits.detach())).sum(1)
        return Positions(hidden, rest, ids)

    def losses(self, at: Positions, rows: Callable[[Tensor], Tensor], random: np.random.Generator) -> Tensor:
        """The cross-entropy at each position. `rows(i)` is the row of the ith trained token."""
        tokens, weights = self.followers.targets(at.ids.numpy(), random)
        ids, shares = self.column.new_tensor(tokens), at.rest.new_tensor(weights.astype(np.float32))
        columns = self.column[ids]
        # A sampled softmax: a row that is drawn with a chance of one in ten stands for ten.
        chances = self.chances.index_fill(0, columns[columns >= 0], 1)
        is_drawn = chances.new_tensor(random.random(len(chances), np.float32)) < chances
        drawn = is_drawn.nonzero()[:, 0]
        logits = self.logits.finish(self.logits.product(at.hidden, rows(drawn)), self.trained[drawn])
        wanted = logits.gather(1, (is_drawn.cumsum(0) - 1)[columns].clamp(min=0))
        others = torch.zeros_like(wanted)  # No row can change these logits, but a state can.
        if at.hidden.requires_grad:
            others = self.logits.finish(torch.einsum("pd,pkd->pk", at.hidden, self.weight[ids].float()), ids)
        log_total = torch.logaddexp(at.rest, (logits - chances[drawn].log()).logsumexp(1))
        return log_total - (shares * torch.where(columns >= 0, wanted, others)).sum(1)
